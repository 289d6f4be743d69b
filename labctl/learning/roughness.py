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

ArrayOrTensor = TypeVar("ArrayOrTensor", NDArray[Any], "Tensor")
Neighbours = Literal[4, 8]
Window = tuple[Any, slice, slice]

# The rows down and the columns across from a pixel to a neighbour, for one of each two opposite directions.
NEIGHBOUR_STEPS = ((0, 1), (1, 0), (1, 1), (1, -1))
# For a step along an axis, the pixels from which it stays inside the mask.
_STARTS = {0: slice(None), 1: slice(None, -1), -1: slice(1, None)}


def neighbour_pairs(neighbours: Neighbours) -> Iterator[tuple[Window, Window]]:
    """Yields two indices for each of `NEIGHBOUR_STEPS` in use, which together pick every pair once."""
    for down, across in NEIGHBOUR_STEPS[: neighbours // 2]:
        yield (..., _STARTS[down], _STARTS[across]), (..., _STARTS[-down], _STARTS[-across])


def border_neighbours(shape: tuple[int, ...], neighbours: Neighbours) -> NDArray[np.float32]:
    """Returns, for each pixel of a (rows, columns) mask, how many of its neighbours lie outside the mask."""
    outside = np.full(shape, neighbours, np.float32)
    for one, other in neighbour_pairs(neighbours):
        outside[one] -= 1
        outside[other] -= 1
    return outside


def roughness_map(phase_rad: ArrayOrTensor, neighbours: Neighbours = 8) -> ArrayOrTensor:
    """Returns, for each pixel, the mean absolute difference from its neighbours' phases, in radians.

    Args:
        phase_rad: The (..., rows, columns) phases, as an array or a tensor. The result has their shape and
            type. Pixels outside the mask count as 0, and differences are not wrapped.
        neighbours: 4 for the pixels that share a side, or 8 to include the diagonal ones.
    """
    total = _against_border(phase_rad, neighbours)
    for one, other in neighbour_pairs(neighbours):
        difference = abs(phase_rad[one] - phase_rad[other])
        total[one] += difference
        total[other] += difference
    total /= neighbours
    return total


def roughness(phase_rad: ArrayOrTensor, neighbours: Neighbours = 8) -> ArrayOrTensor:
    """Returns how much the phase changes between neighbouring pixels, as one number in radians.

    Each pixel's mean absolute difference from its neighbours is summed over a layer, and the sums are
    averaged over the layers. Pixels outside the mask count as 0, and differences are not wrapped.

    Args:
        phase_rad: The (layers, rows, columns) or (rows, columns) phases. An array gives a NumPy scalar, and
            a tensor gives a scalar tensor that can be added to a loss.
        neighbours: 4 for the pixels that share a side, or 8 to include the diagonal ones.
    """
    # This is the sum of `roughness_map`, in a form whose gradient is quicker to compute.
    total = _against_border(phase_rad, neighbours).sum((-2, -1))
    for one, other in neighbour_pairs(neighbours):
        total = total + 2 * abs(phase_rad[one] - phase_rad[other]).sum((-2, -1))
    score: ArrayOrTensor = total.mean() / neighbours
    return score


def _against_border(phase_rad: ArrayOrTensor, neighbours: Neighbours) -> ArrayOrTensor:
    """Returns each pixel's summed differences from its neighbours outside the mask."""
    outside = border_neighbours(phase_rad.shape[-2:], neighbours)
    weights = outside if isinstance(phase_rad, np.ndarray) else phase_rad.new_tensor(outside)
    differences: ArrayOrTensor = abs(phase_rad) * weights
    return differences


def displayed_roughness(phase_rad: NDArray[np.floating], levels: int = 256) -> float:
    """Returns the `roughness` of (layers, rows, columns) phases as a panel shows them, in radians.

    The panel is taken to be linear, with `levels` steps to 2π.
    """
    step = math.tau / levels
    shown = [np.rint(fit_to_stroke(layer, math.tau - step) / step) * step for layer in phase_rad]
    return float(roughness(np.stack(shown)))
