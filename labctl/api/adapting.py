"""What a calibrated bench's twin is for: adapting a mask, and predicting its accuracy."""

import hashlib
import shutil
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from labctl.acquire.corrections import Corrections, no_twin_error
from labctl.api.adaptable import adapted_geometry, print_hashes, require_something_to_adapt, table_with_prints
from labctl.api.adaptation_images import with_training_images
from labctl.api.benches import BenchLike, opened
from labctl.api.calibrating import require_effort
from labctl.api.measuring import fitting_bench
from labctl.devices.config import BenchConfig
from labctl.devices.control import BenchControl
from labctl.displayed import Displayed
from labctl.errors import LabctlError
from labctl.files import home
from labctl.learning.datasets import Dataset, Split
from labctl.measuring.images import Sample, draw_sample
from labctl.progress import Progress, no_progress
from labctl.store.catalogue import require_free_name
from labctl.store.mask import Mask
from labctl.store.masks import save_mask
from labctl.store.origin import AdaptedOrigin

if TYPE_CHECKING:
    from labctl_calibration.twin.uncertainty import Prediction


@dataclass(frozen=True, kw_only=True)
class InLoopCheck:
    """How the camera judged what the loop made of a mask.

    Attributes:
        changed: What was changed and kept: "nothing", the "head", or the whole "network".
        images: How many training images were held back to judge by.
        accuracy_before: The camera's on those, after adapting through the twin.
        accuracy_after: The camera's on those, with what was kept.
    """

    changed: str
    images: int
    accuracy_before: float
    accuracy_after: float


@dataclass(frozen=True)
class Adapted(Displayed):
    """The result of `adapt`: the new mask's name, and the bench and calibration that it was made for."""

    name: str
    parent: str
    bench: str
    simulated: bool
    calibration: str
    # Exposures taken with the bench in the loop. Through the twin alone there are none.
    frames: int
    # The twin's, on the test images, with the camera's noise and the twin's own errors.
    predicted_accuracy: float
    # Its 95 % interval, from how the twin did on detector readings that it was not fitted to.
    predicted_interval: tuple[float, float]
    seconds: float
    head: str = "max"
    # How many trained numbers are applied behind the camera.
    head_size: int = 0
    # The parent's test accuracy with the same kind of head behind flat masks. None for `head=max`.
    flat_accuracy: float | None = None
    # After `next_print`, the hash of each layer that is to be printed, by its number from 1.
    new_prints: dict[int, str] = field(default_factory=dict)
    # None unless the bench was in the loop.
    in_loop: InLoopCheck | None = None


def adapt(
    mask: Mask | str,
    bench: BenchLike = None,
    *,
    name: str,
    dataset: str | Path | Dataset | None = None,
    in_loop: bool = False,
    next_print: bool = False,
    effort: float = 1,
    seed: int = 0,
    device: str = "auto",
    progress: Progress = no_progress,
) -> Adapted:
    """Retrains a mask through the bench's twin, and stores the result as a new mask.

    The layers on SLMs, in every pass, and the electronics are trained together. Mounted prints stay as they
    are. The bench is free for others while the twin trains. The same call after an interruption goes on from
    the last checkpoint.

    Args:
        mask: The mask to start from, or its name.
        bench: A bench with a whole calibration.
        name: What to call the new mask.
        dataset: Where the training images are, if not where the mask's own dataset was.
        in_loop: Whether to go on from the camera's own readings of training images, which takes about 1,100
            frames a pass.
        next_print: Whether to train the printed layers too, which must then be printed again.
        effort: Scales the number of training steps.
        seed: Draws the batches.
        device: The torch device to train on: "auto", "cpu" or "cuda".
        progress: Is told each stage's name, the units done and the units in all.

    Raises:
        LabctlError: The name is taken, the mask does not fit the bench, the bench has no twin, nothing
            can change, or the training images cannot be found.
    """
    started_s = time.perf_counter()
    require_free_name(name)
    require_effort(effort)
    if seed < 0:
        raise LabctlError(f"The seed must be 0 or more, not {seed}.")
    parent, config = fitting_bench(mask, bench)
    require_something_to_adapt(parent, config, in_loop=in_loop, next_print=next_print)
    with opened(bench, config) as control:
        corrections = corrections_for(parent, control, config)
        status = control.status()
    shown_rad = corrections.layers(parent)[1]
    parent, train = with_training_images(parent, dataset)

    from labctl.learning.fitting import choose_device
    from labctl_calibration.twin.adaptation import Adaptation, Weights

    calibration_id = corrections.calibration.id
    job = (name, parent.content_hash, calibration_id, effort, seed, next_print)
    checkpoints = _checkpoint_folder(job, train)
    adaptation = Adaptation(
        corrections=corrections,
        geometry=adapted_geometry(parent, config, next_print),
        train=train,
        kept=parent.origin.kept_settings(),
        fits_already=parent.adapted and not next_print,
        effort=effort,
        seed=seed,
        device=choose_device(device),
        progress=progress,
    )
    weights = adaptation.through_twin(Weights(shown_rad, parent.electronics), checkpoints)
    frames = 0
    detector_gains = None
    check = None
    if in_loop:
        from labctl_calibration.twin.in_loop import train_in_loop

        with opened(bench, config) as control:
            looped = train_in_loop(adaptation, weights, control)
        weights = looped.weights
        frames = looped.frames
        detector_gains = looped.detector_gains
        check = InLoopCheck(
            changed=looped.changed,
            images=looped.images,
            accuracy_before=looped.accuracy_before,
            accuracy_after=looped.accuracy_after,
        )
    parent_head = {key: values.tolist() for key, values in parent.parent_head.parameters.items()}
    origin = AdaptedOrigin(
        parent=parent.name,
        parent_hash=parent.content_hash,
        bench=config.name,
        simulated=config.simulated,
        calibration=calibration_id,
        table=corrections.table,
        placements=corrections.layout.planes[1:],
        seed=seed,
        effort=effort,
        frames=frames,
        detector_gains=detector_gains,
        parent_head=parent_head or None,
        **adaptation.kept | {"temperature": weights.temperature},
    )
    adapted = replace(
        parent,
        name=name,
        phase_rad=weights.phase_rad,
        geometry=adaptation.geometry,
        origin=origin,
        electronics=weights.electronics,
    )
    # Rounded to the panels' levels.
    adapted = replace(adapted, phase_rad=corrections.layers(adapted)[1])
    readings, predicted = _held_out_predictions(corrections, adapted, adaptation.device)
    new_prints = print_hashes(adapted) if next_print else {}
    origin = origin.changed(
        predicted_accuracy=predicted.accuracy, table=table_with_prints(status, new_prints)
    )
    save_mask(replace(adapted, origin=origin, twin_readings=readings))
    shutil.rmtree(checkpoints, ignore_errors=True)
    return Adapted(
        name=name,
        parent=parent.name,
        bench=config.name,
        simulated=config.simulated,
        calibration=calibration_id,
        frames=frames,
        predicted_accuracy=predicted.accuracy,
        predicted_interval=predicted.interval,
        seconds=time.perf_counter() - started_s,
        head=adapted.geometry.head,
        head_size=adapted.electronics_size,
        flat_accuracy=adapted.flat_accuracy,
        new_prints=new_prints,
        in_loop=check,
    )


def _checkpoint_folder(settings: tuple[Any, ...], train: Split) -> Path:
    job = repr(settings).encode() + train.fingerprints().tobytes() + train.labels.tobytes()
    return home() / "checkpoints" / hashlib.sha256(job).hexdigest()[:32]


def _held_out_predictions(
    corrections: Corrections, mask: Mask, device: str
) -> tuple[dict[str, Any], "Prediction"]:
    """Returns the twin's readings of each held-out split, and the test accuracy that it expects."""
    from labctl_calibration.twin.prediction import TwinNetwork
    from labctl_calibration.twin.uncertainty import predicted

    assert mask.held_out
    validation = mask.held_out.validation
    test = mask.held_out.test
    network = TwinNetwork.deployed(corrections, mask, test.images.shape[1:], device)
    # Many images cost hardly more than a few, so both splits go through together.
    readings = network.read(np.concatenate([validation.images, test.images]))
    first_test = len(validation)
    noises = network.expected_noises(corrections, validation)
    by_split = {"validation": readings.shares[:first_test], "test": readings.shares[first_test:]}
    return by_split, predicted(network, corrections, test, noises, readings.intensities[first_test:])


def predict(
    mask: Mask | str,
    bench: BenchLike = None,
    dataset: str | Path | Dataset | None = None,
    images: int | None = None,
    seed: int = 0,
) -> float:
    """Returns the accuracy, as a fraction, that the twin expects of `measure` with all corrections.

    It takes no frames, and allows for the camera's noise and for the twin's own errors. `dataset`, `images`
    and `seed` choose the test images as they do for `measure`, except that no `images` means all.

    Raises:
        LabctlError: The mask does not fit the bench, or the bench has no twin.
    """
    if images is not None and images < 1:
        raise LabctlError(f"The number of images must be 1 or more, not {images}.")
    mask, config = fitting_bench(mask, bench)
    with opened(bench, config) as control:
        corrections = corrections_for(mask, control, config)
    return twin_accuracy(corrections, mask, draw_sample(mask, dataset, "test", images, seed))


def twin_corrections(bench: BenchControl, config: BenchConfig) -> Corrections:
    """Returns all of an open bench's corrections, and raises LabctlError if it has no twin."""
    corrections = Corrections.of(bench)
    if corrections.level != "all":
        raise no_twin_error(config)
    return corrections


def corrections_for(mask: Mask, bench: BenchControl, config: BenchConfig) -> Corrections:
    """Returns what `twin_corrections` does, and raises LabctlError if they lack what `mask` needs."""
    corrections = twin_corrections(bench, config)
    if mask.geometry.input_encoding == "phase" and corrections.calibration.input_phase is None:
        raise LabctlError(
            f"Mask {mask.name} has input_encoding=phase, and the calibration of bench {config.name} has not "
            f"measured the input's phase. Run: {config.command('calibrate')}"
        )
    return corrections


def twin_accuracy(corrections: Corrections, mask: Mask, sample: Sample) -> float:
    """Returns the accuracy that the twin expects of a mask on `sample`, with noise and its own errors."""
    from labctl_calibration.twin.prediction import TwinNetwork
    from labctl_calibration.twin.uncertainty import predicted

    network = TwinNetwork.deployed(corrections, mask, sample.split.images.shape[1:])
    noises = network.expected_noises(corrections, sample.validation)
    return predicted(network, corrections, sample.split, noises).accuracy
