"""The one torch model of a panel. A twin fits its values to a table, and `robust` draws them at random.

A panel's cells are drawn on a finer grid, as square pixels that crosstalk blurs. The light that stays within
the angles of the light's own grid is brought onto that grid, and then meets the panel's aberrations.
Lengths are in neurons, and positions are measured from the middle of a plane.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from labctl.optics.panel_bands import Band, blended_field, phasor

# A panel is drawn with this many samples a neuron, so that the edges of its pixels are resolved.
DRAWN_SAMPLES = 3
# This many steps count on each side of the nearest.
STEP_REACH = 2


@dataclass(frozen=True, eq=False)
class PanelModel:
    """All that is known of one panel in the beam, apart from the pattern that it shows.

    Attributes:
        rows: How much each row of cells counts in each row of the drawing, from `cell_band`.
        columns: The same for the columns.
        to_light_grid: Brings (count, rows, columns) drawn fields onto the light's grid.
        fixed_optics: The complex factor, on the light's grid, that no pattern changes.
        unmodulated: The field that the panel passes on whatever it shows.
        reads_steps: Whether the bands come from `with_step_band`, so that rising and falling edges differ.
    """

    rows: Band
    columns: Band
    to_light_grid: Callable[[Tensor], Tensor]
    fixed_optics: Tensor
    unmodulated: Tensor | None = None
    reads_steps: bool = False

    def transmission(self, cells: Tensor) -> Tensor:
        """Returns the complex (rows, columns) factor by which the panel multiplies the light.

        Args:
            cells: A (1 or 2, rows + 2, columns + 2) stack: the phase in radians that each cell gives the
                light, and then its amplitude, unless that is 1. The outermost cells stand for all the
                panel around the region in use.
        """
        drawn = blended_field(cells, self.rows, self.columns, self.reads_steps)
        field = self.to_light_grid(drawn[None])[0]
        if self.unmodulated is not None:
            field = field + self.unmodulated
        return field * self.fixed_optics


def sample_positions(
    count: int, width: float, device: torch.device | str = "cpu", dtype: torch.dtype = torch.float32
) -> Tensor:
    """Returns the middles of `count` equal parts of a line that is `width` neurons long."""
    return (torch.arange(count, device=device, dtype=dtype) - (count - 1) / 2) * (width / count)


def cell_band(positions: Tensor, cells: int, reach: int, weigh: Callable[[Tensor], Tensor]) -> Band:
    """Returns how much each cell of a line counts at each of `positions`.

    Args:
        positions: Where the samples lie, (..., samples).
        cells: The line's cells. The band also has one more at each end, which stands for all beyond it.
        reach: How many cells count on each side of the nearest.
        weigh: Returns the weights for the samples' (..., samples, taps) offsets from those cells.
    """
    places = positions[..., None] + (cells - 1) / 2
    near = places.detach().round().long() + torch.arange(-reach, reach + 1, device=positions.device)
    return Band(sources=(near + 1).clamp(0, cells + 1), weights=weigh(places - near))


def with_step_band(band: Band, positions: Tensor, cells: int, weigh: Callable[[Tensor], Tensor]) -> Band:
    """Returns a `cell_band` in which the size of each step between two cells counts too.

    `weigh` returns the weights for the samples' offsets from the steps. The rest is as for `cell_band`.
    """
    of_steps = cell_band(positions, cells + 1, STEP_REACH, weigh)
    return Band(
        sources=torch.cat([band.sources, of_steps.sources + cells + 2], dim=-1),
        weights=torch.cat([band.weights, of_steps.weights], dim=-1),
    )


def blurred_pixel(offsets: Tensor, crosstalk_cdf: Callable[[Tensor], Tensor]) -> Tensor:
    """Returns a square pixel's weight at `offsets` from its middle, given its blur's cumulative share."""
    return crosstalk_cdf(offsets + 0.5) - crosstalk_cdf(offsets - 0.5)


def cubic(offsets: Tensor) -> Tensor:
    """Returns the weights of Keys' cubic interpolation, which draws a panel without its square pixels."""
    distance = offsets.abs().clamp_max(2)
    near = (1.5 * distance - 2.5) * distance.square() + 1
    far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    return torch.where(distance < 1, near, far)


def legendre_basis(places: NDArray[np.floating], degree: int) -> NDArray[np.float64]:
    """Returns (places, degree + 1) Legendre polynomials, each with an rms of 1 from -1 to 1.

    Beyond that range they keep their last value, or they would soar.
    """
    values = np.polynomial.legendre.legvander(np.clip(places, -1, 1), degree)
    return np.asarray(values * np.sqrt(2 * np.arange(degree + 1) + 1))


def aberration(wavefront_rad: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """Returns the complex (..., rows, columns) factor of a wavefront that is a sum of polynomials.

    Args:
        wavefront_rad: The (..., degrees, degrees) coefficient of each product of `down` and `across`.
        down: The (rows, degrees) values of `legendre_basis`.
        across: The same, (columns, degrees).
    """
    return phasor(down @ wavefront_rad @ across.T)
