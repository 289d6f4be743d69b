"""The optical table that a training imagines."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from labctl.learning.imperfections import MAX_PHASE_RAD, imperfect_transmission
from labctl.learning.network_path import NetworkPath
from labctl.learning.recipes import Recipe
from labctl.learning.scoring import absorbed, transmission_of
from labctl.optics.geometry import Geometry
from labctl.optics.levels import nearest_level_rad, top_level_rad
from labctl.optics.light_path import LightPath
from labctl.optics.printing import relief_rad
from labctl.optics.system import OpticalSystem

# Faults grow to their full strength over this share of the steps: a flat mask learns little under them.
RAMP_SHARE = 0.3


class TrainingOptics(Protocol):
    """The optics that a `Trainer` trains through: the model, or the twin of one table.

    Attributes:
        geometry: The network's.
        path: Carries images through the layers' transmissions to the detectors.
        frozen_layers: Those that this table cannot change, counted from 0.
    """

    geometry: Geometry
    path: NetworkPath
    frozen_layers: list[int]

    def first_phase(self, rng: np.random.Generator) -> Tensor:
        """Returns the (layers, rows, columns) phases to start from, in radians, on the training's device."""

    def transmission(self, phase_rad: Tensor, progress: float, rng: np.random.Generator) -> Tensor:
        """Returns what the phases do to light, as `path` takes it. `progress` runs from 0 to 1."""

    def constrain(self, phase_rad: Tensor) -> None:
        """Brings the phases, in place, within what the table can show."""

    def nearest_levels(self, phase_rad: Tensor) -> Tensor | None:
        """Returns the nearest phases that layers of few levels can take, or None if they have many."""


class NominalOptics:
    """The model itself, or with a recipe's `imperfection` another randomly faulty table at each step.

    Args:
        geometry: The optics and the detectors.
        image_shape: The height and width of the images, in pixels.
        recipe: Gives the kind of start and the strength of the faults.
        device: The torch device to compute on.
        given_rad: The phases that some layers start from, by their index.
    """

    def __init__(
        self,
        geometry: Geometry,
        image_shape: tuple[int, ...],
        recipe: Recipe,
        device: str = "cpu",
        given_rad: Mapping[int, NDArray[np.float32]] | None = None,
    ) -> None:
        self.geometry = geometry
        self.path = NetworkPath(OpticalSystem.of(geometry), image_shape, partial(LightPath, device=device))
        self.frozen_layers = list(geometry.mounted_prints)
        self._recipe = recipe
        self._device = device
        self._given_rad = given_rad or {}
        # A jump of a whole turn would scatter light on a panel, and change what a print absorbs.
        self._in_one_turn = bool(recipe.imperfection or geometry.printed_layers)

    def first_phase(self, rng: np.random.Generator) -> Tensor:
        """Returns flat or random (layers, rows, columns) phases in radians, but for those that were given."""
        phase_rad = np.zeros(self.geometry.phase_shape)
        if self._recipe.start == "random":
            phase_rad = rng.uniform(0, math.tau, phase_rad.shape)
            if self._in_one_turn:
                phase_rad -= math.pi
        for layer, given_rad in self._given_rad.items():
            phase_rad[layer] = given_rad
            if self._in_one_turn and np.abs(given_rad).max() > math.pi:
                phase_rad[layer] = relief_rad(given_rad) - math.pi
        return torch.tensor(phase_rad, dtype=torch.float32, device=self._device)

    def transmission(self, phase_rad: Tensor, progress: float, rng: np.random.Generator) -> Tensor:
        """Returns the complex (layers, rows, columns) transmissions, whose faults grow with `progress`."""
        if self._recipe.imperfection:
            strength = self._recipe.imperfection * min(1, (progress + 0.01) / RAMP_SHARE)
            clear = imperfect_transmission(phase_rad, self.path.system, strength, rng)
        else:
            clear = transmission_of(phase_rad)
        return absorbed(clear, phase_rad, self.geometry)

    def constrain(self, phase_rad: Tensor) -> None:
        """Keeps the phases inside one turn, in place, if the recipe has faults or a layer is printed."""
        if self._in_one_turn:
            levels = self.geometry.levels
            top_rad = min(MAX_PHASE_RAD, top_level_rad(levels)) if levels else MAX_PHASE_RAD
            phase_rad.clamp_(-top_rad, top_rad)

    def nearest_levels(self, phase_rad: Tensor) -> Tensor | None:
        """Returns the nearest of the geometry's levels, or None if it has none."""
        levels = self.geometry.levels
        return nearest_level_rad(phase_rad, levels) if levels else None
