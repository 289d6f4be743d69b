"""An opening in an opaque screen."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from labctl.optics.elements.element import ScreenKernel
from labctl.optics.rays import RayMatrix, SampledLine


@dataclass(frozen=True)
class Iris:
    """A round or a rectangular opening whose height and width are `sides_m`, centred on `offset_m`."""

    sides_m: tuple[float, float]
    is_round: bool
    offset_m: tuple[float, float] = (0, 0)
    length_m = 0.0

    @property
    def ray_matrix(self) -> RayMatrix:
        """The identity, since the rays that pass are not bent."""
        return np.eye(2)

    def kernel(self, wavelength_m: float, pitch_m: float, shape: tuple[int, int]) -> ScreenKernel:
        """Returns 1 for each sample of the grid whose centre lies in the opening, and 0 for the others."""
        screen = self.screen([SampledLine(side, pitch_m) for side in shape])
        return ScreenKernel((screen.values.real >= 0.5 - 1e-9).astype(complex))

    def screen(self, lines: Sequence[SampledLine]) -> ScreenKernel:
        """Returns the share of each sample that lies in the opening, on the grid of these two lines."""
        down_m = np.abs(lines[0].positions_m - self.offset_m[0])[:, None]
        across_m = np.abs(lines[1].positions_m - self.offset_m[1])
        if self.is_round:
            inside_m = self.sides_m[0] / 2 - np.hypot(down_m, across_m)
            inside = inside_m / max(line.pitch_m for line in lines)
        else:
            inside_rows = (self.sides_m[0] / 2 - down_m) / lines[0].pitch_m
            inside = np.minimum(inside_rows, (self.sides_m[1] / 2 - across_m) / lines[1].pitch_m)
        return ScreenKernel(np.clip(inside + 0.5, 0, 1).astype(complex))
