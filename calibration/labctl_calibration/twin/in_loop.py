"""Going on with an adaptation on the bench itself, to win back what the twin has wrong.

From the camera's readings of some training images, labctl learns how they differ from the twin's, and changes
the network to suit. The change is kept only if other training images, held back, read better with it.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from torch import Tensor

from labctl.acquire.light import require_laser_on, shutter_open
from labctl.devices.control import BenchControl
from labctl.errors import LabctlError
from labctl.learning.datasets import Split
from labctl.learning.electronics import label_weights
from labctl.learning.losses import cross_entropy
from labctl.learning.network_path import NetworkPath
from labctl.learning.scoring import read_along
from labctl.learning.trainer import Trainer
from labctl.measuring.pass_reader import PassReader, PassReadings
from labctl.optics.heads import head_with
from labctl_calibration.twin.adaptation import Adaptation, Weights
from labctl_calibration.twin.adaptation_stages import in_loop_stage
from labctl_calibration.twin.forward_model import TwinOptics, twin_in_use
from labctl_calibration.twin.layer_ranges import LayerRanges
from labctl_calibration.twin.reading_map import (
    MappedBatches,
    PathWithGains,
    ReadingMap,
    gains_between,
    gains_of_passes,
)

# At an effort of 1. A map fitted to 500 images was hardly better than one fitted to 200.
FITTED_IMAGES = 200
HELD_BACK_IMAGES = 400
FEWEST_IMAGES = 50
SMALLEST_TRAINING_SET = 30
IMAGES_BETWEEN_CHECKS = 200
# More dark or saturated images than this are a fault of the table, and no chance.
MAX_UNSOUND_SHARE = 0.5
LOG_TEMPERATURES = (-3, 6)

Change = Literal["nothing", "head", "network"]


@dataclass(frozen=True, eq=False, kw_only=True)
class InLoop:
    """What came of adapting with the bench in the loop.

    Attributes:
        weights: Those to keep.
        changed: What differs from the weights that it started with: "nothing", the "head", or the "network".
        frames: How many exposures it took.
        images: How many training images were held back to judge by.
        accuracy_before: The camera's on those, at the start.
        accuracy_after: The camera's on those, with the weights that are kept.
        detector_gains: For those weights, each detector's reading on the camera over that in the twin.
    """

    weights: Weights
    changed: Change
    frames: int
    images: int
    accuracy_before: float
    accuracy_after: float
    detector_gains: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class _Trial:
    """Some weights, and what the camera read of the held-back images with them."""

    changed: Change
    weights: Weights
    taken: PassReadings


def train_in_loop(adaptation: Adaptation, weights: Weights, bench: BenchControl) -> InLoop:
    """Returns the best of `weights` and what can be made of them with an open `bench` in the loop.

    Raises:
        LabctlError: There are too few training images, the bench has been calibrated again, the laser is off,
            the table has a fault, or most frames are dark or saturated.
    """
    status = bench.status()
    if status.calibration != adaptation.corrections.calibration.id:
        raise LabctlError(f"Bench {status.config.name} has been calibrated again meanwhile. Run this again.")
    require_laser_on(bench, status.config)
    fitted, held_back, rest = _divided(adaptation)
    with shutter_open(bench):
        camera = _Camera(adaptation, weights, bench)
        taken = camera.read(weights, fitted, "Reading training images")
        start = _Trial("nothing", weights, camera.read(weights, held_back, "Reading held-back images"))
        counts = taken.counts[taken.sound]
        images = fitted.images[taken.sound]
        path, transmission = _in_twin(adaptation, weights)
        trials = []
        if adaptation.geometry.head == "linear":
            to_twin = ReadingMap.fitted(counts, read_along(path, transmission, images, weights.electronics))
            refitted = replace(weights, electronics=to_twin.before_head(weights.electronics))
            trials.append(_Trial("head", refitted, start.taken))
        frames = [each[taken.sound] for each in taken.frames]
        gains = gains_of_passes(path, transmission, weights.electronics, images, frames)
        expected = read_along(PathWithGains(path, gains), transmission, images, weights.electronics)
        retrained = _retrained(adaptation, weights, rest, gains, ReadingMap.fitted(expected, counts))
        trials.append(_Trial("network", retrained, camera.read(retrained, held_back, "Checking the change")))
    return _best_of(adaptation, start, trials, held_back, camera.frames_used)


def _divided(adaptation: Adaptation) -> tuple[Split, Split, Split]:
    """Returns the images to fit to, those to hold back, and all the training images but the held-back."""
    train = adaptation.train
    if len(train) < SMALLEST_TRAINING_SET:
        raise LabctlError(f"--in-loop needs {SMALLEST_TRAINING_SET} training images, and has {len(train)}.")
    counts = []
    for usual in (FITTED_IMAGES, HELD_BACK_IMAGES):
        counts.append(min(len(train) // 3, max(FEWEST_IMAGES, round(adaptation.effort * usual))))
    fitted, held_back = counts
    order = np.random.default_rng([adaptation.seed, 3]).permutation(len(train))
    return train.take(order[-fitted:]), train.take(order[:held_back]), train.take(order[held_back:])


class _Camera:
    """Reads images through any weights, and checks the table at intervals."""

    def __init__(self, adaptation: Adaptation, weights: Weights, bench: BenchControl) -> None:
        self._progress = adaptation.progress
        self._reader = PassReader(
            bench,
            adaptation.corrections,
            adaptation.geometry,
            weights.phase_rad,
            weights.electronics,
            adaptation.train,
        )

    @property
    def frames_used(self) -> int:
        return self._reader.frames_used

    def read(self, weights: Weights, split: Split, title: str) -> PassReadings:
        parts = []
        for start in range(0, len(split), IMAGES_BETWEEN_CHECKS):
            self._progress(title, start, len(split))
            images = split.images[start : start + IMAGES_BETWEEN_CHECKS]
            parts.append(self._reader.read(weights.phase_rad, weights.electronics, images))
            self._reader.require_sound()
        self._progress(title, len(split), len(split))
        sound = np.concatenate([part.sound for part in parts])
        if 1 - sound.mean() > MAX_UNSOUND_SHARE:
            raise LabctlError("Most frames were dark or saturated. Check the laser and the beam.")
        return PassReadings(
            inputs=[np.concatenate(each) for each in zip(*(part.inputs for part in parts), strict=True)],
            frames=[np.concatenate(each) for each in zip(*(part.frames for part in parts), strict=True)],
            counts=np.concatenate([part.counts for part in parts]),
            sound=sound,
        )


def _in_twin(adaptation: Adaptation, weights: Weights) -> tuple[NetworkPath, Tensor]:
    """Returns the twin's path, and the layers' transmission on it."""
    corrections = adaptation.corrections
    samples = in_loop_stage(adaptation.geometry).samples
    image_shape = adaptation.train.images.shape[1:]
    optics = TwinOptics(
        twin_in_use(corrections), adaptation.geometry, image_shape, samples, adaptation.device
    )
    phase_rad = torch.tensor(weights.phase_rad, device=adaptation.device)
    drives = LayerRanges(corrections, adaptation.device).drives(phase_rad)
    return optics.path, optics.transmission(optics.cells(drives))


def _retrained(
    adaptation: Adaptation, weights: Weights, train: Split, gains: list[Tensor], to_camera: ReadingMap
) -> Weights:
    """Trains through the twin, with the `gains` between its passes and `to_camera` after the last."""
    stage = in_loop_stage(adaptation.geometry)
    model = adaptation.model(weights, stage)
    model.path = PathWithGains(model.path, gains)
    recipe = adaptation.recipe(stage, weights)
    trainer = Trainer(model, train, recipe, adaptation.seed, weights.electronics)
    trainer.batches = MappedBatches(trainer.batches, to_camera)
    while trainer.steps_done < trainer.recipe.steps:
        trainer.step()
        adaptation.progress("Training in the loop", trainer.steps_done, trainer.recipe.steps)
    return Weights(trainer.phase_rad, trainer.electronics, trainer.temperature)


def _best_of(
    adaptation: Adaptation, start: _Trial, trials: list[_Trial], held_back: Split, frames: int
) -> InLoop:
    """Chooses the trial with the least loss, of those that are clearly better than the start."""
    sound = np.all([trial.taken.sound for trial in (start, *trials)], axis=0)
    judged = held_back.where(sound)
    first_accuracy, first_losses = _scored(adaptation, start, sound, judged.labels)
    best = start
    best_accuracy = first_accuracy
    best_gain = 0.0
    for trial in trials:
        accuracy, losses = _scored(adaptation, trial, sound, judged.labels)
        gains = first_losses - losses
        standard_error = gains.std() / math.sqrt(len(gains))
        if accuracy >= first_accuracy and gains.mean() > max(standard_error, best_gain):
            best = trial
            best_accuracy = accuracy
            best_gain = gains.mean()
    expected = read_along(*_in_twin(adaptation, best.weights), judged.images, best.weights.electronics)
    return InLoop(
        weights=best.weights,
        changed=best.changed,
        frames=frames,
        images=len(judged),
        accuracy_before=first_accuracy,
        accuracy_after=best_accuracy,
        detector_gains=tuple(gains_between(expected, best.taken.counts[sound]).round(4).tolist()),
    )


def _scored(
    adaptation: Adaptation, trial: _Trial, sound: NDArray[np.bool_], labels: NDArray[np.integer]
) -> tuple[float, NDArray[np.float64]]:
    """Returns a trial's accuracy, and each image's cross-entropy at the temperature that suits it best.

    A few hundred images can hardly tell two accuracies apart. The loss also counts how near each miss was.
    """
    geometry = adaptation.geometry
    electronics = trial.weights.electronics
    head = head_with(geometry.head, {name: torch.tensor(values) for name, values in electronics.items()})
    readings = torch.tensor(trial.taken.counts[sound], dtype=torch.float32).clamp_min(0)
    image_weights = np.ones(len(labels))
    if adaptation.kept.get("class_weights") == "balanced":
        image_weights = label_weights(labels, geometry.classes)[labels].astype(np.float64)

    def losses(log_temperature: float) -> NDArray[np.float64]:
        each = cross_entropy(head, readings, torch.tensor(labels).long(), math.exp(log_temperature))
        return np.asarray(image_weights * each.numpy())

    found = minimize_scalar(lambda value: losses(value).mean(), bounds=LOG_TEMPERATURES)
    is_right = head.scores(readings).argmax(dim=1).numpy() == labels
    return float(np.average(is_right, weights=image_weights)), losses(found.x)
