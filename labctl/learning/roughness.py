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

_ALL = slice(None)
_BUT_FIRST = slice(1, None)
_BUT_LAST = slice(None, -1)


def neighbour_pairs(neighbours: Neighbours) -> Iterator[tuple[Window, Window]]:
    """Yields two indices for each direction, which together pick every pair of neighbours once."""
    yield (..., _ALL, _BUT_LAST), (..., _ALL, _BUT_FIRST)
    yield (..., _BUT_LAST, _ALL), (..., _BUT_FIRST, _ALL)
    if neighbours == 8:
        yield (..., _BUT_LAST, _BUT_LAST), (..., _BUT_FIRST, _BUT_FIRST)
        yield (..., _BUT_LAST, _BUT_FIRST), (..., _BUT_FIRST, _BUT_LAST)


def border_neighbours(shape: tuple[int, ...], neighbours: Neighbours) -> NDArray[np.float32]:
    """Returns, for each pixel of a (rows, columns) mask, how many of its neighbours lie outside the mask."""
    outside = np.full(shape, neighbours, np.float32)
    for one, other in neighbour_pairs(neighbours):
        outside[one] -= 1
        outside[other] -= 1
    return outside


def roughness_map(phase_rad: Phase, neighbours: Neighbours = 8) -> Phase:
    """Returns, for each pixel, the mean absolute difference from its neighbours' phases, in radians.

    Args:
        phase_rad: The (..., rows, columns) phases, as an array or a tensor. The result has their shape and
            type. Pixels outside the mask count as 0, and differences are not wrapped.
        neighbours: 4 for the pixels that share a side, or 8 to include the diagonal ones.
    """
    outside = border_neighbours(phase_rad.shape[-2:], neighbours)
    weights = outside if isinstance(phase_rad, np.ndarray) else phase_rad.new_tensor(outside)
    total: Phase = abs(phase_rad) * weights
    for one, other in neighbour_pairs(neighbours):
        difference = abs(phase_rad[one] - phase_rad[other])
        total[one] += difference
        total[other] += difference
    total /= neighbours
    return total


def roughness(phase_rad: Phase, neighbours: Neighbours = 8) -> Phase:
    """Returns how much the phase changes between neighbouring pixels, as one number in radians.

    Each pixel's mean absolute difference from its neighbours is summed over a layer, and the sums are
    averaged over the layers. Pixels outside the mask count as 0, and differences are not wrapped.

    Args:
        phase_rad: The (layers, rows, columns) or (rows, columns) phases. An array gives a NumPy scalar, and
            a tensor gives a scalar tensor that can be added to a loss.
        neighbours: 4 for the pixels that share a side, or 8 to include the diagonal ones.
    """
    score: Phase = roughness_map(phase_rad, neighbours).sum((-2, -1)).mean()
    return score


def displayed_roughness(phase_rad: NDArray[np.floating], levels: int = 256) -> float:
    """Returns the `roughness` of (layers, rows, columns) phases as a panel shows them, in radians.

    The panel is taken to be linear, with `levels` steps to 2π.
    """
    step = math.tau / levels
    shown = [np.rint(fit_to_stroke(layer, math.tau - step) / step) * step for layer in phase_rad]
    return float(roughness(np.stack(shown)))
