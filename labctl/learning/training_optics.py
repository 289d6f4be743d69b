"""The optical table that a training imagines."""

import math
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from labctl.learning.imperfections import MAX_PHASE_RAD, imperfect_transmission
from labctl.learning.recipes import Recipe
from labctl.learning.scoring import transmission_of
from labctl.optics.geometry import Geometry
from labctl.optics.light_path import LightPath
from labctl.optics.system import OpticalSystem

# Faults grow to their full strength over this share of the steps: a flat mask learns little under them.
RAMP_SHARE = 0.3


class TrainingOptics(Protocol):
    """The optics that a `Trainer` trains through: the model, or the twin of one table.

    Attributes:
        path: Carries images through the layers' transmissions to the detectors.
    """

    path: LightPath

    def first_phase(self, rng: np.random.Generator) -> Tensor:
        """Returns the (layers, rows, columns) phases to start from, in radians, on the training's device."""

    def transmission(self, phase_rad: Tensor, progress: float, rng: np.random.Generator) -> Tensor:
        """Returns what the phases do to light, as `path` takes it. `progress` runs from 0 to 1."""

    def constrain(self, phase_rad: Tensor) -> None:
        """Brings the phases, in place, within what the table can show."""


class NominalOptics:
    """The model itself, or with a recipe's `imperfection` another randomly faulty table at each step.

    Args:
        geometry: The optics and the detectors.
        image_shape: The height and width of the images, in pixels.
        recipe: Gives the kind of start and the strength of the faults.
        device: The torch device to compute on.
    """

    def __init__(
        self, geometry: Geometry, image_shape: tuple[int, ...], recipe: Recipe, device: str = "cpu"
    ) -> None:
        self.path = LightPath(OpticalSystem.of(geometry), image_shape, device=device)
        self._shape = (geometry.layers, *geometry.shape)
        self._recipe = recipe
        self._device = device

    def first_phase(self, rng: np.random.Generator) -> Tensor:
        """Returns flat or random (layers, rows, columns) phases in radians, as the recipe's `start` says."""
        if self._recipe.start == "flat":
            return torch.zeros(self._shape, dtype=torch.float32, device=self._device)
        phase_rad = rng.uniform(0, math.tau, self._shape)
        if self._recipe.imperfection:
            phase_rad -= math.pi
        return torch.tensor(phase_rad, dtype=torch.float32, device=self._device)

    def transmission(self, phase_rad: Tensor, progress: float, rng: np.random.Generator) -> Tensor:
        """Returns the complex (layers, rows, columns) transmissions, whose faults grow with `progress`."""
        if not self._recipe.imperfection:
            return transmission_of(phase_rad)
        strength = self._recipe.imperfection * min(1, (progress + 0.01) / RAMP_SHARE)
        return imperfect_transmission(phase_rad, strength, rng)

    def constrain(self, phase_rad: Tensor) -> None:
        """Keeps the phases inside one turn, in place, if the recipe has faults."""
        if self._recipe.imperfection:
            phase_rad.clamp_(-MAX_PHASE_RAD, MAX_PHASE_RAD)
