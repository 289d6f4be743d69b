"""Sampled planes, and the one-axis weights that carry values from one sampling to another."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import ndtr

from labctl.optics.rays import SampledLine

ComplexSamples = NDArray[np.complex64]
RowColumn = tuple[float, float]
Positions = NDArray[np.float64]
# A factor for each row of a plane, and one for each column. Their outer product multiplies the plane.
AxisFactors = Sequence[NDArray[Any]]

# The most threads that compute one frame. More would mostly wait for one another.
THREADS = min(4, os.cpu_count() or 1)
LANCZOS_LOBES = 4
# In standard deviations: the exponential form has 1e-5 of its weight beyond.
CROSSTALK_REACH = 8


@dataclass(frozen=True)
class SampleGrid:
    """Evenly spaced samples of a plane: their shape, their pitch, and where their centre lies.

    Attributes:
        foreshortening: Lengths are measured on the plane. If it is tilted, the beam sees this share of them.
        curvatures_per_m: The wavefront's curvature on each axis, which the samples leave out.
    """

    shape: tuple[int, int]
    pitch_m: float
    centre_m: RowColumn = (0, 0)
    foreshortening: RowColumn = (1, 1)
    curvatures_per_m: RowColumn = (0, 0)

    def positions_m(self, axis: int) -> Positions:
        """Returns each sample's distance from the optical axis in metres, along `axis` 0 or 1."""
        return centred(self.shape[axis]) * self.pitch_m + self.centre_m[axis]

    def line(self, axis: int) -> SampledLine:
        """Returns the samples along `axis` 0 or 1 as the beam sees them."""
        share = self.foreshortening[axis]
        return SampledLine(self.shape[axis], share * self.pitch_m, share * self.centre_m[axis])


def widened(grid: SampleGrid, window_m: RowColumn) -> SampleGrid:
    """Returns a grid that just covers a window, with its samples in line with those of `grid`."""
    rows, columns = (
        count + 2 * math.ceil((width_m / grid.pitch_m - count) / 2 - 1e-6)
        for count, width_m in zip(grid.shape, window_m, strict=True)
    )
    return replace(grid, shape=(rows, columns))


def averaging_weights(source: SampleGrid, target: SampleGrid, axis: int) -> csr_array:
    """Returns the weights, (target, source), that average `source` over each cell of `target`."""
    width = target.pitch_m / source.pitch_m
    at = (target.positions_m(axis) - source.centre_m[axis]) / source.pitch_m
    return area_weights(at, source.shape[axis], width) * np.float32(1 / width)


def centred(count: int) -> Positions:
    """Returns `count` positions one apart, symmetric about zero."""
    return np.arange(count, dtype=np.float64) - (count - 1) / 2


def cells_to_cover(width: float) -> int:
    """Returns `width` rounded up to at least 1, ignoring an excess that is only a rounding error."""
    return max(1, math.ceil(width - 1e-6))


def phasor(phase_rad: NDArray[np.float32]) -> ComplexSamples:
    """Returns exp(i `phase_rad`), many times sooner than NumPy's complex exponential does."""
    result = np.empty(phase_rad.shape, np.complex64)
    np.cos(phase_rad, out=result.real)
    np.sin(phase_rad, out=result.imag)
    return result


def crosstalk_weights(at: Positions, count: int, width: float, form: str) -> csr_array:
    """Returns how much each square pixel counts at each position once blurred, (positions, pixels).

    Args:
        at: The positions, in pixels from the middle of the row.
        count: How many pixels the row has.
        width: The blur's standard deviation, in pixels.
        form: "gaussian" or "exponential".
    """
    reach = 0.5 + CROSSTALK_REACH * width
    return _banded(at, count, reach, lambda x: _edge(x + 0.5, width, form) - _edge(x - 0.5, width, form))


def edge_difference_weights(at: Positions, edges: int, widths: RowColumn, form: str) -> csr_array:
    """Returns a unit step at each edge blurred by the first width, less the same by the second.

    The result is (positions, edges). The arguments are as for `crosstalk_weights`.
    """
    reach = CROSSTALK_REACH * max(widths)
    return _banded(at, edges, reach, lambda x: _edge(x, widths[0], form) - _edge(x, widths[1], form))


def _edge(offset: Positions, width: float, form: str) -> Any:
    """Returns a blurred step from 0 to 1, at these offsets from it."""
    if width == 0:
        return np.heaviside(offset, 0.5)
    if form == "gaussian":
        return ndtr(offset / width)
    return 0.5 - 0.5 * np.sign(offset) * np.expm1(-math.sqrt(2) * np.abs(offset) / width)


def low_pass_weights(at: Positions, count: int, spacing: float) -> csr_array:
    """Returns weights, (positions, samples), that interpolate without the detail that would alias.

    Args:
        at: The new positions, counted in samples from the middle.
        count: How many samples there are.
        spacing: How many samples apart the new positions are.
    """
    scale = max(1.0, spacing)

    def lanczos(offset: Positions) -> Any:
        reduced = offset / scale
        weights = np.sinc(reduced) * np.sinc(reduced / LANCZOS_LOBES) * (np.abs(reduced) < LANCZOS_LOBES)
        return weights / weights.sum(axis=1, keepdims=True)

    return _banded(at, count, LANCZOS_LOBES * scale, lanczos)


def area_weights(at: Positions, count: int, width: float) -> csr_array:
    """Returns the share of each of `count` cells in a bin around each position, (positions, cells).

    The positions `at` count from the middle. They and the bins' `width` are in cells.
    """
    return _banded(at, count, (width + 1) / 2, lambda offset: overlap(offset, width))


def overlap(offset: Positions, width: float) -> Positions:
    """Returns the share of a unit cell that lies in an interval of this `width`, centred `offset` away."""
    return np.clip((width + 1) / 2 - np.abs(offset), 0, min(1, width))


def _banded(at: Positions, count: int, reach: float, weigh: Callable[[Positions], Any]) -> csr_array:
    """Returns `weigh(offset)` for the sources within `reach` of each position, as a sparse matrix."""
    position = at[:, None] + (count - 1) / 2
    sources = np.floor(position - reach).astype(np.intp) + np.arange(math.ceil(2 * reach) + 2)
    weights = weigh(position - sources).astype(np.float32)
    kept = (sources >= 0) & (sources < count) & (np.abs(weights) > 1e-7)
    return csr_array((weights[kept], (np.nonzero(kept)[0], sources[kept])), shape=(len(at), count))
