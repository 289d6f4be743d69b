"""The phases that each layer of a table can take, and the twin's drive for each of them."""

import math
from itertools import cycle
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from labctl.acquire.corrections import Corrections
from labctl.devices.plane_config import FixedLayer
from labctl.learning.imperfections import MAX_PHASE_RAD
from labctl.optics.levels import nearest_level_rad, top_level_rad
from labctl.optics.printing import relief_rad
from labctl_calibration.twin.responses import looked_up

INVERSE_POINTS = 1024


class _LayerRange(Protocol):
    """One layer. Its methods take (rows, columns) phases in radians."""

    limits_rad: tuple[float, float]
    has_few_levels: bool

    def drives(self, phase_rad: Tensor) -> Tensor: ...

    def nearest_levels(self, phase_rad: Tensor) -> Tensor: ...


class _PanelRange:
    """A layer on an SLM whose measured phase at each grey level is `response_rad`."""

    def __init__(self, response_rad: NDArray[np.float32], has_few_levels: bool, device: str) -> None:
        self._stroke_rad = float(response_rad[-1])
        self._top_level = len(response_rad) - 1
        self.limits_rad = (min(0, self._stroke_rad), max(0, self._stroke_rad))
        self.has_few_levels = has_few_levels
        shares = np.linspace(0, 1, INVERSE_POINTS)
        inverse = np.interp(shares, response_rad / self._stroke_rad, np.linspace(0, 1, len(response_rad)))
        self._inverse = torch.tensor(inverse[None], dtype=torch.float32, device=device)
        self._response_rad = self._inverse.new_tensor(response_rad)

    def drives(self, phase_rad: Tensor) -> Tensor:
        drives = looked_up(self._inverse, phase_rad / self._stroke_rad)[0]
        if self.has_few_levels:
            # A gradient says nothing about so large a step, so training moves the pixels onto levels itself.
            return drives
        rounded = (drives * self._top_level).round() / self._top_level
        return drives + (rounded - drives).detach()

    def nearest_levels(self, phase_rad: Tensor) -> Tensor:
        return self._response_rad[(self.drives(phase_rad) * self._top_level).round().long()]


class _PrintRange:
    """A printed layer of `levels` heights. None is any height."""

    def __init__(self, levels: int | None) -> None:
        self._levels = levels
        self.has_few_levels = levels is not None
        top_rad = min(MAX_PHASE_RAD, top_level_rad(levels)) if levels else MAX_PHASE_RAD
        self.limits_rad = (-top_rad, top_rad)

    def drives(self, phase_rad: Tensor) -> Tensor:
        drives: Tensor = relief_rad(phase_rad) / math.tau
        return drives

    def nearest_levels(self, phase_rad: Tensor) -> Tensor:
        assert self._levels
        nearest_rad: Tensor = nearest_level_rad(phase_rad, self._levels)
        return nearest_rad


class LayerRanges:
    """What a bench's layers can show. The methods take the (layers, rows, columns) phases of every pass.

    Args:
        corrections: All of the bench's.
        device: The torch device to compute on.
        print_levels: How many heights a new print may have. None is any.

    Attributes:
        has_few_levels: Whether any layer has so few levels that it must be trained for them.
    """

    def __init__(
        self, corrections: Corrections, device: str = "cpu", print_levels: int | None = None
    ) -> None:
        config = corrections.config
        self._layers: list[_LayerRange] = []
        for index, layer in enumerate(config.layers):
            if isinstance(layer, FixedLayer):
                self._layers.append(_PrintRange(print_levels))
            else:
                response_rad = np.asarray(corrections.response(index))
                self._layers.append(_PanelRange(response_rad, config.slms[layer.slm].has_few_levels, device))
        self.has_few_levels = any(layer.has_few_levels for layer in self._layers)

    def drives(self, phase_rad: Tensor) -> Tensor:
        """Returns the drives, from 0 to 1, that a deploy would choose. They have a gradient."""
        return torch.stack([layer.drives(phases) for layer, phases in zip(cycle(self._layers), phase_rad)])

    def middles(self, phase_rad: NDArray[np.float32]) -> NDArray[np.float32]:
        """Returns flat phases of the same shape, with each layer at the middle of its range."""
        flat_rad = np.empty_like(phase_rad)
        for layer, phases in zip(cycle(self._layers), flat_rad):
            phases[:] = np.mean(layer.limits_rad)
        return flat_rad

    def constrain(self, phase_rad: Tensor) -> None:
        """Brings the phases, in place, within each panel's stroke, and within one turn on a print."""
        for layer, phases in zip(cycle(self._layers), phase_rad):
            phases.clamp_(*layer.limits_rad)

    def nearest_levels(self, phase_rad: Tensor) -> Tensor:
        """Returns the phases with those of each layer of few levels on the nearest of them."""
        nearest_rad = []
        for layer, phases in zip(cycle(self._layers), phase_rad):
            nearest_rad.append(layer.nearest_levels(phases) if layer.has_few_levels else phases)
        return torch.stack(nearest_rad)
