"""Retraining a mask for one table: through its twin, and then if asked with the bench in the loop."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from labctl.acquire.corrections import Corrections
from labctl.devices.control import Pattern
from labctl.errors import LabctlError
from labctl.learning.datasets import Split
from labctl.learning.fitting import fit
from labctl.learning.recipes import Recipe
from labctl.learning.roughness import roughness
from labctl.learning.trainer import Trainer
from labctl.measuring.photometer import Photometer
from labctl.measuring.preparation import reader, show_on_proved_table, take_baseline
from labctl.optics.geometry import Geometry
from labctl.progress import Progress
from labctl_calibration.twin.table import TwinTable, as_shown

Phases = NDArray[np.float32]

# Most of the work needs only the model's own angles. The last of it sees the light beyond them too.
COARSE = Recipe(
    name="through the twin",
    start="flat",
    steps=190,
    learning_rate=0.15,
    basis_size=(32, 96),
    roughness_weight=0.08,
)
FINE = COARSE.changed(name="through the twin, finely", steps=45, learning_rate=0.06, basis_size=(72, 96))
FINE_SAMPLES = 2
IN_LOOP = FINE.changed(name="in the loop", steps=20, learning_rate=0.015, basis_size=(96, 96))
IN_LOOP_IMAGES = 40
STEPS_BETWEEN_CHECKS = 4
# In radians a pixel. A rougher mask has to be smoothed before crosstalk lets it learn anything.
TOO_ROUGH = 1.3


def through_twin(
    corrections: Corrections,
    geometry: Geometry,
    phase_rad: Phases,
    train: Split,
    effort: float,
    seed: int,
    checkpoints: Path,
    progress: Progress,
) -> Phases:
    steps_only = phase_rad - phase_rad.mean(axis=(1, 2), keepdims=True)
    rough = roughness(steps_only) > TOO_ROUGH * phase_rad[0].size
    coarse = COARSE.changed(start="random", learning_rate=0.3) if rough else COARSE
    for recipe, samples in ((coarse, 1), (FINE, FINE_SAMPLES)):
        table = TwinTable(corrections, geometry, train.images.shape[1:], phase_rad, samples)
        checkpoint = checkpoints / f"{samples}.pt"
        phase_rad = fit(
            table, as_shown(train, table.twin), _scaled(recipe, effort), seed, checkpoint, progress
        ).phase_rad
    return phase_rad


def in_loop(
    photometer: Photometer,
    geometry: Geometry,
    phase_rad: Phases,
    train: Split,
    effort: float,
    seed: int,
    progress: Progress,
) -> Phases:
    """Each step adds to the twin's loss on thousands of images what the bench makes of a few.

    That term is the loss of the measured readings less the twin's own on the same images, and its gradient
    goes back through the twin. So the few images correct the twin without adding their own noise.
    """
    corrections, bench = photometer.corrections, photometer.imager.bench
    table = TwinTable(corrections, geometry, train.images.shape[1:], phase_rad, FINE_SAMPLES)
    shown = as_shown(train, table.twin)
    trainer, rng = Trainer(table, shown, _scaled(IN_LOOP, effort), seed), np.random.default_rng(seed)

    def layer_patterns(phases: Phases) -> list[Pattern]:
        return [corrections.layer_pattern(index, phase, adapted=True) for index, phase in enumerate(phases)]

    def show(phases: Phases) -> None:
        bench.show([bench.upload(pattern) for pattern in layer_patterns(phases)])

    baseline = take_baseline(
        photometer, show_on_proved_table(photometer, layer_patterns(phase_rad), None), train
    )
    exposure_s = baseline.exposure_s

    def correction(phase: Tensor, transmission: Tensor) -> Tensor:
        show(phase.detach().numpy())
        batch = rng.choice(len(train), min(len(train), IN_LOOP_IMAGES), replace=False)
        taken = list(photometer.read(train.images[batch], exposure_s))
        sound = np.array([not reading.saturated and reading.counts.sum() > 0 for reading in taken])
        if not sound.any():
            raise LabctlError("Every frame of a batch was dark or saturated. Check the laser and the beam.")
        measured = torch.tensor(np.array([reading.counts for reading in taken])[sound]).float().clamp_min(0)
        images, labels = (
            torch.tensor(shown.images[batch[sound]]) / 255,
            torch.tensor(train.labels[batch[sound]]),
        )
        expected = table.path.readings(transmission, images)
        measured *= (expected.sum(1, keepdim=True) / measured.sum(1, keepdim=True)).detach()
        return trainer.task_loss(expected + (measured - expected).detach(), labels) - trainer.task_loss(
            expected, labels
        )

    while trainer.steps_done < trainer.recipe.steps:
        trainer.step(correction)
        if trainer.steps_done % STEPS_BETWEEN_CHECKS == 0 or trainer.steps_done == trainer.recipe.steps:
            # The references were read through the mask as it was at the start.
            show(phase_rad)
            baseline.references.require_sound(reader(photometer, exposure_s), photometer.imager)
        progress("Training in the loop", trainer.steps_done, trainer.recipe.steps)
    return trainer.phase_rad


def _scaled(recipe: Recipe, effort: float) -> Recipe:
    return recipe.changed(steps=max(1, round(effort * recipe.steps)))
