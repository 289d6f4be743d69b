"""Retraining a mask for one table: through its twin, and then if asked with the bench in the loop."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from labctl.acquire.corrections import Corrections
from labctl.devices.control import BenchControl
from labctl.errors import LabctlError
from labctl.learning.datasets import Split
from labctl.learning.electronics import StoredElectronics
from labctl.learning.fitting import fit
from labctl.learning.network_path import NetworkPath
from labctl.learning.recipes import Recipe
from labctl.learning.trainer import Trainer
from labctl.measuring.pass_reader import PassReader
from labctl.optics.geometry import Geometry
from labctl.optics.printing import NEW_PRINT, relief_rad
from labctl.progress import Progress
from labctl.store.origin import KeptSettings
from labctl_calibration.twin.adaptation_stages import AdaptationStage, in_loop_stage, twin_stages
from labctl_calibration.twin.forward_model import TwinForwardModel, mounted_layers
from labctl_calibration.twin.model import load_twin_loops

IN_LOOP_IMAGES = 40
STEPS_BETWEEN_CHECKS = 4


@dataclass(frozen=True, eq=False)
class Weights:
    """All that adapting changes.

    Attributes:
        phase_rad: The (layers, rows, columns) phases of the cells, with the layers of each pass in turn.
        electronics: The head's and the nonlinearity's parameters, by name.
    """

    phase_rad: NDArray[np.float32]
    electronics: StoredElectronics


@dataclass(frozen=True, eq=False, kw_only=True)
class Adaptation:
    """The retraining of one network for one table.

    Attributes:
        corrections: All of the bench's, with its twin.
        geometry: The adapted network's. Its `prints` name those that stay, and "new" ones are trained.
        train: The training images.
        kept: The settings that the parent was trained with, as far as they are kept.
        effort: Scales the number of steps.
        seed: Draws the batches.
        device: The torch device to train on.
        progress: Is told of each step.
    """

    corrections: Corrections
    geometry: Geometry
    train: Split
    kept: KeptSettings
    effort: float
    seed: int
    device: str
    progress: Progress

    def through_twin(self, weights: Weights, checkpoints: Path) -> Weights:
        """Returns the weights after training from `weights`, with no frames.

        It goes on from any checkpoints in the folder `checkpoints`, which the caller removes afterwards.
        """
        geometry = self.geometry
        phase_rad = weights.phase_rad.copy()
        for layer, name in enumerate(geometry.prints or ()):
            if name == NEW_PRINT:
                phase_rad[layer] = relief_rad(phase_rad[layer]) - math.pi
        weights = Weights(phase_rad, weights.electronics)
        changing_rad = np.delete(phase_rad, mounted_layers(geometry), axis=0)
        fitted_twin = self.corrections.calibration.model
        assert fitted_twin
        crosstalk = float(fitted_twin.crosstalk_widths().max())
        for stage in twin_stages(geometry, changing_rad, crosstalk):
            model = self._model(weights, stage)
            checkpoint = checkpoints / f"{stage.samples}.pt"
            recipe = self._recipe(stage)
            fitted = fit(model, self.train, recipe, self.seed, checkpoint, self.progress, weights.electronics)
            weights = Weights(fitted.phase_rad, fitted.electronics)
        return weights

    def in_loop(self, weights: Weights, bench: BenchControl) -> tuple[Weights, int]:
        """Returns the weights after more training with an open `bench` in the loop, and the frames it took.

        Each step adds to the twin's loss on many images what the bench makes of a few. That term is the loss
        of the measured readings less the twin's own on the same images, and its gradient goes back through
        the twin. So the few images correct the twin without adding their own noise. The shutter must be open.

        Raises:
            LabctlError: The table has a fault, or every frame of a batch is dark or saturated.
        """
        stage = in_loop_stage(self.geometry)
        model = self._model(weights, stage)
        trainer = Trainer(model, self.train, self._recipe(stage), self.seed, weights.electronics)
        rng = np.random.default_rng(self.seed)
        reader = PassReader(
            bench, self.corrections, self.geometry, weights.phase_rad, weights.electronics, self.train
        )

        def correction(phase: Tensor, transmission: Tensor) -> Tensor:
            count = min(len(self.train), IN_LOOP_IMAGES)
            batch = self.train.take(rng.choice(len(self.train), count, replace=False))
            taken = reader.read(phase.numpy(force=True), trainer.electronics, batch.images)
            if not taken.sound.any():
                raise LabctlError(
                    "Every frame of a batch was dark or saturated. Check the laser and the beam."
                )
            measured = [phase.new_tensor(counts[taken.sound]) for counts in (*taken.frames, taken.counts)]
            return _loss_on_bench_less_twin(
                trainer, model.path, transmission, batch.where(taken.sound), measured
            )

        while trainer.steps_done < trainer.recipe.steps:
            trainer.step(correction)
            if trainer.steps_done % STEPS_BETWEEN_CHECKS == 0 or trainer.steps_done == trainer.recipe.steps:
                reader.require_sound()
            self.progress("Training in the loop", trainer.steps_done, trainer.recipe.steps)
        return Weights(trainer.phase_rad, trainer.electronics), reader.frames_used

    def _model(self, weights: Weights, stage: AdaptationStage) -> TwinForwardModel:
        load_twin_loops(self.device, self.progress)
        return TwinForwardModel(
            self.corrections,
            self.geometry,
            self.train.images.shape[1:],
            weights.phase_rad,
            stage.samples,
            self.device,
            onto_levels=stage.onto_levels,
        )

    def _recipe(self, stage: AdaptationStage) -> Recipe:
        steps = max(1, round(self.effort * stage.recipe.steps))
        return stage.recipe.changed(steps=steps, **self.kept)


def _loss_on_bench_less_twin(
    trainer: Trainer, path: NetworkPath, transmission: Tensor, batch: Split, measured: list[Tensor]
) -> Tensor:
    """`measured` has the counts of each pass: its frames, and at last the detectors' readings."""
    of_passes = iter(measured)

    def as_measured(expected: Tensor) -> Tensor:
        """Returns the next pass's counts, at the twin's brightness and with the twin's gradient."""
        counts = next(of_passes).clamp_min(0).flatten(1)
        scale = expected.flatten(1).sum(1, keepdim=True) / counts.sum(1, keepdim=True)
        return expected + ((scale * counts).view_as(expected) - expected).detach()

    device = transmission.device
    pixels = path.first.source.encode(torch.tensor(batch.images, device=device) / 255)
    labels = torch.tensor(batch.labels, device=device)
    in_twin = path.readings(transmission, pixels, trainer.live_electronics)
    on_bench = in_twin
    if path.system.passes > 1:
        on_bench = path.readings(transmission, pixels, trainer.live_electronics, as_measured)
    return trainer.task_loss(as_measured(on_bench), labels) - trainer.task_loss(in_twin, labels)
