"""A hop with lenses or irises, or between planes that are sampled differently, at small angles.

A lens may leave a wavefront more curved than the next plane's samples can hold. A thin mask and a camera do
not mind that curvature, so it is left out of the samples, and handed to the next hop as a number.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from labctl.errors import LabctlError
from labctl.optics.collins import CollinsKernel, line_transforms
from labctl.optics.elements.element import Element, Kernel, chained
from labctl.optics.elements.iris import Iris
from labctl.optics.rays import RayBundle, RayMatrix, SampledLine, curving_matrix

# An iris's edge makes finer detail than the light that meets it has.
IRIS_OVERSAMPLING = 2
FEWEST_SAMPLES_ACROSS_IRIS = 48
MOST_IRIS_SAMPLES = 4096
# Diffraction carries some light this many times as far from the axis as any ray goes.
DIFFRACTION_REACH = 1.25


@dataclass(frozen=True)
class SampledAxis:
    """One axis of a field's grid, and the wavefront's curvature that its samples leave out."""

    line: SampledLine
    curvature_per_m: float = 0


Axes = tuple[SampledAxis, SampledAxis]


class ParaxialHop:
    """Follows the light through `elements`, from a plane that is sampled as `source` says.

    Raises:
        LabctlError: An iris would need too many samples.
    """

    def __init__(self, elements: Sequence[Element], wavelength_m: float, source: Axes) -> None:
        self._wavelength_m = wavelength_m
        self._kernels: list[Kernel] = []
        # The last plane on which the field is sampled, and what the light has met since.
        self._sampled = source
        self._matrix: RayMatrix = np.eye(2)
        self._rays = [RayBundle.leaving(axis.line, wavelength_m, axis.curvature_per_m) for axis in source]
        for element in elements:
            self._matrix = element.ray_matrix @ self._matrix
            self._rays = [rays.through(element.ray_matrix) for rays in self._rays]
            if isinstance(element, Iris):
                self._pass_iris(element)

    def finest_needed_m(self, widths_m: Sequence[float]) -> float:
        """Returns the pitch that holds every ray which lands on a centred plane of these two widths."""
        steepest_rad = 1e-12
        for rays, width_m in zip(self._rays, widths_m, strict=True):
            landing = rays.within(0, width_m)
            steepest_rad = max(steepest_rad, landing.angles_rad(landing.curvature_per_m).max())
        return self._wavelength_m / (2 * steepest_rad)

    def share_too_steep(self, target: Sequence[SampledLine]) -> float:
        """Returns the share of the rays on a grid that are steeper than it can hold, on its worse axis."""
        shares = []
        for rays, axis in zip(self._rays, self.axes_on(target), strict=True):
            angles_rad = rays.within(0, axis.line.width_m).angles_rad(axis.curvature_per_m)
            shares.append(float(np.mean(angles_rad > 1.01 * axis.line.steepest_rad(self._wavelength_m))))
        return max(shares)

    def kernel_onto(self, target: Sequence[SampledLine]) -> Kernel:
        """Returns the hop's kernel for a grid of these two lines."""
        return chained([*self._kernels, self._kernel_to(self.axes_on(target))])

    def axes_on(self, target: Sequence[SampledLine]) -> Axes:
        """Returns how the field is sampled on a grid of these two lines."""
        axes = []
        for rays, line in zip(self._rays, target, strict=True):
            landing = rays.within(line.centre_m, line.width_m)
            # With no curvature left over, the next hop may be plain free space.
            fits_flat = landing.angles_rad(0).max() <= 1.01 * line.steepest_rad(self._wavelength_m)
            axes.append(SampledAxis(line, 0 if fits_flat else landing.curvature_per_m))
        return axes[0], axes[1]

    def _kernel_to(self, target: Axes) -> CollinsKernel:
        transforms = []
        for start, end in zip(self._sampled, target, strict=True):
            matrix = (
                curving_matrix(-end.curvature_per_m) @ self._matrix @ curving_matrix(start.curvature_per_m)
            )
            transforms.append(line_transforms(matrix, self._wavelength_m, start.line, end.line))
        return CollinsKernel((transforms[0], transforms[1]))

    def _pass_iris(self, iris: Iris) -> None:
        axes = (self._axis_in(iris, 0), self._axis_in(iris, 1))
        self._kernels += [self._kernel_to(axes), iris.screen([axis.line for axis in axes])]
        self._sampled = axes
        self._matrix = np.eye(2)
        self._rays = [self._rays[axis].within(iris.offset_m[axis], iris.sides_m[axis]) for axis in (0, 1)]

    def _axis_in(self, iris: Iris, axis: int) -> SampledAxis:
        """Returns a grid that covers the part of an iris's opening that the light can reach."""
        opening = SampledLine(1, iris.sides_m[axis], iris.offset_m[axis])
        lit_m = 2 * DIFFRACTION_REACH * self._rays[axis].reach_m
        if lit_m < opening.width_m:
            opening = SampledLine(1, lit_m)
        rays = self._rays[axis].within(opening.centre_m, opening.width_m)
        steepest_rad = IRIS_OVERSAMPLING * rays.angles_rad(rays.curvature_per_m).max()
        count = max(
            math.ceil(opening.width_m * 2 * steepest_rad / self._wavelength_m), FEWEST_SAMPLES_ACROSS_IRIS
        )
        if count > MOST_IRIS_SAMPLES:
            raise LabctlError(
                f"An iris of {iris.sides_m[axis] * 1e3:g} mm would need {count:,} samples across, and the "
                f"limit is {MOST_IRIS_SAMPLES:,}. If it blocks no light, leave it out."
            )
        line = replace(opening, count=count + 2, pitch_m=opening.width_m / count)
        return SampledAxis(line, rays.curvature_per_m)
