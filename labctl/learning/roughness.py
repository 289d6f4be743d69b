"""How much a mask's phase changes from pixel to pixel. Works on arrays, and on tensors with gradients."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from labctl.optics.wrapping import fit_to_stroke

if TYPE_CHECKING:
    from torch import Tensor

Phase = TypeVar("Phase", NDArray[Any], "Tensor")
Neighbours = Literal[4, 8]
Window = tuple[Any, slice, slice]

_ALL, _BUT_FIRST, _BUT_LAST = slice(None), slice(1, None), slice(None, -1)


def neighbour_pairs(neighbours: Neighbours) -> Iterator[tuple[Window, Window]]:
    """Two indices for each direction, which together pick every pair of neighbours once."""
    yield (..., _ALL, _BUT_LAST), (..., _ALL, _BUT_FIRST)
    yield (..., _BUT_LAST, _ALL), (..., _BUT_FIRST, _ALL)
    if neighbours == 8:
        yield (..., _BUT_LAST, _BUT_LAST), (..., _BUT_FIRST, _BUT_FIRST)
        yield (..., _BUT_LAST, _BUT_FIRST), (..., _BUT_FIRST, _BUT_LAST)


def border_neighbours(shape: tuple[int, ...], neighbours: Neighbours) -> NDArray[np.float32]:
    """How many of each pixel's neighbours lie in the border of zeros around the mask."""
    outside = np.full(shape, neighbours, np.float32)
    for one, other in neighbour_pairs(neighbours):
        outside[one] -= 1
        outside[other] -= 1
    return outside


def roughness_map(phase_rad: Phase, neighbours: Neighbours = 8) -> Phase:
    """Per pixel of (..., rows, columns), the mean of |own phase − neighbour's|."""
    outside = border_neighbours(phase_rad.shape[-2:], neighbours)
    total: Phase = abs(phase_rad) * (
        outside if isinstance(phase_rad, np.ndarray) else phase_rad.new_tensor(outside)
    )
    for one, other in neighbour_pairs(neighbours):
        difference = abs(phase_rad[one] - phase_rad[other])
        total[one] += difference
        total[other] += difference
    total /= neighbours
    return total


def roughness(phase_rad: Phase, neighbours: Neighbours = 8) -> Phase:
    """The roughness map summed over each mask and averaged over the masks."""
    score: Phase = roughness_map(phase_rad, neighbours).sum((-2, -1)).mean()
    return score


def displayed_roughness(phase_rad: NDArray[np.floating], levels: int = 256) -> float:
    """The roughness of (layers, rows, columns) on a linear modulator with `levels` steps to 2π."""
    step = math.tau / levels
    shown = [np.rint(fit_to_stroke(layer, math.tau - step) / step) * step for layer in phase_rad]
    return float(roughness(np.stack(shown)))
