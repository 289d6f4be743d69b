"""Retraining a mask for one table, through its twin."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from labctl.acquire.corrections import Corrections
from labctl.learning.datasets import Split
from labctl.learning.electronics import StoredElectronics
from labctl.learning.fitting import fit
from labctl.learning.recipes import MAX_READING_NOISE, Recipe
from labctl.optics.geometry import Geometry
from labctl.optics.printing import NEW_PRINT, relief_rad
from labctl.progress import Progress
from labctl.store.origin import KeptSettings
from labctl_calibration.twin.adaptation_stages import (
    AdaptationStage,
    coarse_stage,
    fine_stage,
    touch_up_stage,
)
from labctl_calibration.twin.forward_model import TwinForwardModel, mounted_layers
from labctl_calibration.twin.layer_ranges import LayerRanges
from labctl_calibration.twin.model import load_twin_loops
from labctl_calibration.twin.prediction import detector_areas
from labctl_calibration.twin.uncertainty import reading_error

# With less, starting afresh would not learn as much as the parent knows, whether it is rough or adapted.
LEAST_EFFORT_AFRESH = 0.5


@dataclass(frozen=True, eq=False)
class Weights:
    """All that adapting changes.

    Attributes:
        phase_rad: The (layers, rows, columns) phases of the cells, with the layers of each pass in turn.
        electronics: The head's and the nonlinearity's parameters, by name.
        temperature: The loss's that suits them, if it is known. A short training has no time to find it.
    """

    phase_rad: NDArray[np.float32]
    electronics: StoredElectronics
    temperature: float | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Adaptation:
    """The retraining of one network for one table.

    Attributes:
        corrections: All of the bench's, with its twin.
        geometry: The adapted network's. Its `prints` name those that stay, and "new" ones are trained.
        train: The training images.
        kept: The settings that the parent was trained with, as far as they are kept.
        fits_already: Whether the parent was adapted to this table, and keeps its prints.
        effort: Scales the number of steps.
        seed: Draws the batches.
        device: The torch device to train on.
        progress: Is told of each step.
    """

    corrections: Corrections
    geometry: Geometry
    train: Split
    kept: KeptSettings
    fits_already: bool = False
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
        weights = replace(weights, phase_rad=phase_rad)
        fitted_twin = self.corrections.calibration.model
        assert fitted_twin
        crosstalk = float(fitted_twin.crosstalk_widths().max())
        for choose_stage in self._stage_choosers():
            changing_rad = np.delete(weights.phase_rad, mounted_layers(geometry), axis=0)
            stage = choose_stage(geometry, changing_rad, crosstalk)
            if stage.starts_flat and self.effort >= LEAST_EFFORT_AFRESH:
                weights = replace(weights, phase_rad=self._flattened(weights.phase_rad))
            model = self.model(weights, stage)
            checkpoint = checkpoints / f"{stage.samples:g}.pt"
            recipe = self.recipe(stage, weights)
            fitted = fit(model, self.train, recipe, self.seed, checkpoint, self.progress, weights.electronics)
            weights = Weights(fitted.phase_rad, fitted.electronics, fitted.temperature)
        return weights

    def model(self, weights: Weights, stage: AdaptationStage) -> TwinForwardModel:
        """Returns the twin as a model to train through in `stage`, starting from `weights`."""
        load_twin_loops(self.device, self.progress)
        return TwinForwardModel(
            self.corrections,
            self.geometry,
            self.train.images.shape[1:],
            weights.phase_rad,
            stage.samples,
            self.device,
            onto_levels=stage.onto_levels,
            jitter=stage.jitter,
        )

    def recipe(self, stage: AdaptationStage, weights: Weights) -> Recipe:
        """Returns the recipe by which `stage` trains `weights`, with this adaptation's effort and settings.

        Its noise on the readings grows by the twin's own error, so that no answer rests on less than that.
        """
        steps = max(1, round(self.effort * stage.recipe.steps))
        unsure = reading_error(self.corrections, float(detector_areas(self.geometry).mean()))
        noise = min(math.hypot(stage.recipe.reading_noise, unsure), MAX_READING_NOISE)
        recipe = stage.recipe.changed(steps=steps, reading_noise=noise, **self.kept)
        if stage.finds_temperature:
            return recipe
        return recipe.changed(temperature=weights.temperature or recipe.temperature)

    def _stage_choosers(self) -> list[Callable[[Geometry, NDArray[np.float32], float], AdaptationStage]]:
        if self.fits_already and self.effort < LEAST_EFFORT_AFRESH:
            return [touch_up_stage]
        return [coarse_stage, partial(fine_stage, effort=self.effort)]

    def _flattened(self, phase_rad: NDArray[np.float32]) -> NDArray[np.float32]:
        """Returns the phases with every layer that can change at the middle of its range."""
        flat_rad = LayerRanges(self.corrections).middles(phase_rad)
        mounted = mounted_layers(self.geometry)
        flat_rad[mounted] = phase_rad[mounted]
        return flat_rad
