"""An ideal thin lens."""

import math
from dataclasses import dataclass

import numpy as np

from labctl.optics.elements.element import ScreenKernel
from labctl.optics.rays import RayMatrix, SampledLine, curving_matrix


@dataclass(frozen=True)
class ThinLens:
    """A lens on the optical axis, wide enough for all the light. A negative `focal_length_m` diverges."""

    focal_length_m: float
    length_m = 0.0

    @property
    def ray_matrix(self) -> RayMatrix:
        """What it does to a paraxial ray."""
        return curving_matrix(-1 / self.focal_length_m)

    def kernel(self, wavelength_m: float, pitch_m: float, shape: tuple[int, int]) -> ScreenKernel:
        """Returns its phase on a grid of `shape` samples that lie `pitch_m` apart."""
        down_m, across_m = np.ix_(*(SampledLine(side, pitch_m).positions_m for side in shape))
        phase_rad = -math.pi * (down_m**2 + across_m**2) / (wavelength_m * self.focal_length_m)
        return ScreenKernel(np.exp(1j * phase_rad))
