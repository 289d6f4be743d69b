"""Paraxial rays through free space and thin lenses, along one axis.

A ray is a position in metres and an angle in radians. A ray matrix, [[A, B], [C, D]], takes both from one
plane to another. A wavefront's curvature, in 1/m, is the angle that it adds for each metre of position.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

RayMatrix = NDArray[np.float64]
RAYS_A_SIDE = 41


def free_space_matrix(length_m: float) -> RayMatrix:
    """Returns the ray matrix of empty space."""
    return np.array([[1, length_m], [0, 1.0]])


def curving_matrix(curvature_per_m: float) -> RayMatrix:
    """Returns the ray matrix that adds a curvature. A lens adds minus one over its focal length."""
    return np.array([[1, 0], [curvature_per_m, 1.0]])


@dataclass(frozen=True)
class SampledLine:
    """One axis of a sampled plane: `count` samples that lie `pitch_m` apart, around `centre_m`."""

    count: int
    pitch_m: float
    centre_m: float = 0

    @property
    def positions_m(self) -> NDArray[np.float64]:
        """Each sample's distance from the optical axis."""
        return np.asarray((np.arange(self.count) - (self.count - 1) / 2) * self.pitch_m + self.centre_m)

    @property
    def width_m(self) -> float:
        """The width that the samples cover."""
        return self.count * self.pitch_m

    @property
    def reach_m(self) -> float:
        """How far from the optical axis the farthest sample lies."""
        return abs(self.centre_m) + (self.count - 1) / 2 * self.pitch_m

    def steepest_rad(self, wavelength_m: float) -> float:
        """Returns the largest angle that these samples can hold."""
        return wavelength_m / (2 * self.pitch_m)


@dataclass(frozen=True, eq=False)
class RayBundle:
    """The rays that a plane's light could take, as a (2, rays) array of positions and angles."""

    rays: NDArray[np.float64]

    @classmethod
    def leaving(cls, line: SampledLine, wavelength_m: float, curvature_per_m: float = 0) -> Self:
        """Returns rays from all over a line, at every angle that it holds about a curved wavefront."""
        shares = np.linspace(-1, 1, RAYS_A_SIDE)
        positions_m, angles_rad = np.meshgrid(
            line.centre_m + shares * line.width_m / 2, shares * line.steepest_rad(wavelength_m)
        )
        return cls(curving_matrix(curvature_per_m) @ np.array([positions_m.ravel(), angles_rad.ravel()]))

    def through(self, matrix: RayMatrix) -> Self:
        """Returns the rays after a ray matrix."""
        return type(self)(matrix @ self.rays)

    def within(self, centre_m: float, width_m: float) -> Self:
        """Returns the rays that pass an opening. If it is too small to catch any, they are the nearest."""
        aside_m = np.abs(self.rays[0] - centre_m)
        reach_m = max(width_m / 2, np.sort(aside_m)[: RAYS_A_SIDE + 1][-1])
        return type(self)(self.rays[:, aside_m <= reach_m * (1 + 1e-9)])

    @property
    def reach_m(self) -> float:
        """How far from the optical axis the farthest ray lies."""
        return float(np.abs(self.rays[0]).max())

    @property
    def curvature_per_m(self) -> float:
        """The curvature of the wavefront that the rays follow most nearly."""
        positions_m, angles_rad = self.rays
        return float(positions_m @ angles_rad / (positions_m @ positions_m + 1e-300))

    def angles_rad(self, curvature_per_m: float) -> NDArray[np.float64]:
        """Returns the size of each ray's angle against a wavefront of this curvature."""
        return np.asarray(np.abs(self.rays[1] - curvature_per_m * self.rays[0]))
