"""Retraining a mask for one table: through its twin, and then if asked with the bench in the loop."""

from dataclasses import dataclass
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
from labctl_calibration.twin.forward_model import TwinForwardModel
from labctl_calibration.twin.model import load_twin_loops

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
FINE = COARSE.changed(name="through the twin, finely", steps=45, learning_rate=0.06, basis_size=(72, 90))
FINE_SAMPLES = 2
IN_LOOP = FINE.changed(name="in the loop", steps=20, learning_rate=0.015, basis_size=(90, 90))
IN_LOOP_IMAGES = 40
STEPS_BETWEEN_CHECKS = 4
# In radians a pixel. A rougher mask has to be smoothed before crosstalk lets it learn anything.
TOO_ROUGH = 1.3


@dataclass(frozen=True, eq=False, kw_only=True)
class Adaptation:
    """The retraining of one network for one table.

    Attributes:
        corrections: All of the bench's, with its twin.
        geometry: The network's.
        train: The training images.
        effort: Scales the number of steps.
        seed: Draws the batches.
        device: The torch device to train on.
        progress: Is told of each step.
    """

    corrections: Corrections
    geometry: Geometry
    train: Split
    effort: float
    seed: int
    device: str
    progress: Progress

    def through_twin(self, phase_rad: Phases, checkpoints: Path) -> Phases:
        """Returns the cells' (layers, rows, columns) phases after training from `phase_rad`, with no frames.

        It goes on from any checkpoints in the folder `checkpoints`, which the caller removes afterwards.
        """
        centred_rad = phase_rad - phase_rad.mean(axis=(1, 2), keepdims=True)
        coarse = COARSE
        if roughness(centred_rad) > TOO_ROUGH * phase_rad[0].size:
            coarse = COARSE.changed(start="random", learning_rate=0.3)
        for recipe, samples in ((coarse, 1), (FINE, FINE_SAMPLES)):
            model = self._model(phase_rad, samples)
            checkpoint = checkpoints / f"{samples}.pt"
            phase_rad = fit(
                model, self.train, self._scaled(recipe), self.seed, checkpoint, self.progress
            ).phase_rad
        return phase_rad

    def in_loop(self, phase_rad: Phases, photometer: Photometer) -> Phases:
        """Returns the phases after more training, with the bench that `photometer` reads in the loop.

        Each step adds to the twin's loss on thousands of images what the bench makes of a few. That term is
        the loss of the measured readings less the twin's own on the same images, and its gradient goes back
        through the twin. So the few images correct the twin without adding their own noise.

        Raises:
            LabctlError: The table has a fault, or every frame of a batch is dark or saturated.
        """
        bench = photometer.imager.bench
        model = self._model(phase_rad, FINE_SAMPLES)
        trainer = Trainer(model, self.train, self._scaled(IN_LOOP), self.seed)
        rng = np.random.default_rng(self.seed)
        proof = show_on_proved_table(photometer, self._patterns(phase_rad), None)
        baseline = take_baseline(photometer, proof, self.train)

        def show(phases: Phases) -> None:
            bench.show([bench.upload(pattern) for pattern in self._patterns(phases)])

        def correction(phase: Tensor, transmission: Tensor) -> Tensor:
            show(phase.numpy(force=True))
            batch = rng.choice(len(self.train), min(len(self.train), IN_LOOP_IMAGES), replace=False)
            taken = list(photometer.read(self.train.images[batch], baseline.exposure_s))
            sound = np.array([not reading.saturated and reading.counts.sum() > 0 for reading in taken])
            if not sound.any():
                raise LabctlError(
                    "Every frame of a batch was dark or saturated. Check the laser and the beam."
                )
            measured = phase.new_tensor(np.array([reading.counts for reading in taken])[sound]).clamp_min(0)
            labels = torch.tensor(self.train.labels[batch[sound]], device=phase.device)
            pixels = model.path.first.source.encode(phase.new_tensor(self.train.images[batch[sound]]) / 255)
            expected = model.path.readings(transmission, pixels, trainer.live_electronics)
            measured *= (expected.sum(1, keepdim=True) / measured.sum(1, keepdim=True)).detach()
            corrected = expected + (measured - expected).detach()
            return trainer.task_loss(corrected, labels) - trainer.task_loss(expected, labels)

        while trainer.steps_done < trainer.recipe.steps:
            trainer.step(correction)
            if trainer.steps_done % STEPS_BETWEEN_CHECKS == 0 or trainer.steps_done == trainer.recipe.steps:
                # The references were read through the mask as it was at the start.
                show(phase_rad)
                baseline.references.require_sound(reader(photometer, baseline.exposure_s), photometer.imager)
            self.progress("Training in the loop", trainer.steps_done, trainer.recipe.steps)
        return trainer.phase_rad

    def _model(self, phase_rad: Phases, samples: int) -> TwinForwardModel:
        load_twin_loops(self.device, self.progress)
        image_shape = self.train.images.shape[1:]
        return TwinForwardModel(self.corrections, self.geometry, image_shape, phase_rad, samples, self.device)

    def _patterns(self, phase_rad: Phases) -> list[Pattern]:
        return [self.corrections.layer_pattern(index, phase) for index, phase in enumerate(phase_rad)]

    def _scaled(self, recipe: Recipe) -> Recipe:
        return recipe.changed(steps=max(1, round(self.effort * recipe.steps)))
