"""How a twin's panels blur each pixel into its neighbours."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from labctl.optics.panel import blurred_pixel, cell_band, with_step_band
from labctl.optics.panel_bands import Band
from labctl.store.twin_parameters import SHARPEST_EDGE

# In cells.
REACH = 4
# In widths. Farther tails would be denormal, and slow every product.
TAIL = 5


class Crosstalk:
    """Each layer's crosstalk along one axis: a blur of two Gaussians, which may differ from edge to edge.

    Args:
        gaussians: Their two log widths in neurons, and the logit of the second's share, as (layers, 3).
        asymmetry: The two numbers of `TwinParameters.asymmetry`, as (layers, 2).
    """

    def __init__(self, gaussians: Tensor, asymmetry: Tensor) -> None:
        self._widths = gaussians.T[:2, :, None, None].exp() + SHARPEST_EDGE
        self._second_share = gaussians[:, 2, None, None].sigmoid()
        self._asymmetry = asymmetry.T[:, :, None, None]

    def bands(self, positions: Tensor, cells: int, reads_steps: Sequence[bool]) -> list[Band]:
        """Returns, for each layer, the band that draws a line of `cells`.

        Args:
            positions: Where the samples lie, (layers, samples), in cells from the line's middle.
            cells: The line's cells.
            reads_steps: For each layer, whether its rising and falling edges differ.
        """
        alike = cell_band(positions, cells, REACH, self._pixel_weights)
        differing = with_step_band(alike, positions, cells, self._step_weights)
        choices = zip(reads_steps, differing.unstacked(), alike.unstacked(), strict=True)
        return [with_steps if reads else without for reads, with_steps, without in choices]

    def _pixel_weights(self, offsets: Tensor) -> Tensor:
        weights = blurred_pixel(offsets, self._cdf)
        return weights / weights.sum(dim=-1, keepdim=True)

    def _cdf(self, offsets: Tensor) -> Tensor:
        first, second = torch.special.ndtr(self._in_widths(offsets))
        return torch.lerp(first, second, self._second_share)

    def _step_weights(self, offsets: Tensor) -> Tensor:
        """Returns what widening and moving add to a rising edge of height 1, to first order."""
        widening, move = self._asymmetry
        distances = self._in_widths(offsets)
        slopes = (distances.square() / -2).exp() / math.sqrt(math.tau)
        first, second = slopes * (move - widening * distances)
        return torch.lerp(first, second, self._second_share)

    def _in_widths(self, offsets: Tensor) -> Tensor:
        return (offsets / self._widths).clamp(-TAIL, TAIL)
