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


class Table(Protocol):
    path: LightPath

    def first_phase(self, rng: np.random.Generator) -> Tensor: ...

    def transmission(self, phase_rad: Tensor, progress: float, rng: np.random.Generator) -> Tensor:
        """On the grid of `path`."""

    def constrain(self, phase_rad: Tensor) -> None:
        """Brings the phases, in place, within what the table can show."""


class NominalTable:
    """The model itself, or with a recipe's `imperfection` another randomly faulty table at each step."""

    def __init__(
        self, geometry: Geometry, image_shape: tuple[int, ...], recipe: Recipe, device: str = "cpu"
    ) -> None:
        self.path = LightPath(OpticalSystem.of(geometry), image_shape, device=device)
        self._recipe, self._device = recipe, device

    def first_phase(self, rng: np.random.Generator) -> Tensor:
        system = self.path.system
        phase = rng.uniform(0, math.tau, (len(system.layers), *system.input.shape)) * (
            self._recipe.start == "random"
        )
        if self._recipe.imperfection and self._recipe.start == "random":
            phase -= math.pi
        return torch.tensor(phase, dtype=torch.float32, device=self._device)

    def transmission(self, phase_rad: Tensor, progress: float, rng: np.random.Generator) -> Tensor:
        if not self._recipe.imperfection:
            return transmission_of(phase_rad)
        strength = self._recipe.imperfection * min(1, (progress + 0.01) / RAMP_SHARE)
        return imperfect_transmission(phase_rad, strength, rng)

    def constrain(self, phase_rad: Tensor) -> None:
        if self._recipe.imperfection:
            phase_rad.clamp_(-MAX_PHASE_RAD, MAX_PHASE_RAD)
