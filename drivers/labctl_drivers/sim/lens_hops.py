"""Hops with lenses or irises, or between planes that differ, as steps for the propagation kernel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from labctl.optics.collins import CollinsKernel
from labctl.optics.elements.element import Element, parts_of
from labctl.optics.elements.free_space import FreeSpace
from labctl.optics.elements.iris import Iris
from labctl.optics.elements.lens import ThinLens
from labctl.optics.fused.hops import hop_steps
from labctl.optics.fused.steps import PathStep, selection
from labctl.optics.paraxial import ParaxialHop, SampledAxis
from labctl.optics.rays import RayMatrix
from labctl.optics.system import Hop
from labctl_drivers.sim.grid import AxisFactors, SampleGrid
from labctl_drivers.sim.settings import Simulation

# A ray's position in metres and its angle in radians, each along the rows and along the columns: (2, 2).
Ray = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class BuiltHop:
    """A hop as it truly stands on the table.

    A lens that is off centre does what a centred one does, about a ray that it has bent. So the hop is
    described along that ray.

    Attributes:
        elements: What the light meets, with each iris placed relative to the ray.
        exit_ray: Where the ray that entered along the optical axis leaves.
    """

    elements: tuple[Element, ...]
    exit_ray: Ray

    @classmethod
    def drawn(cls, hop: Hop, simulation: Simulation, number: int, stretch: float) -> "BuiltHop":
        """Returns the hop `number` with the errors of its lenses, and `stretch` times as long as typed."""
        lengths_m = [stretch * element.length_m for element in hop.elements]
        shifts_m: dict[int, NDArray[np.float64]] = {}
        for place, element in enumerate(hop.elements):
            if isinstance(element, ThinLens):
                random = simulation.random(f"lens {len(shifts_m) + 1} of hop {number}")
                heading_rad = random.uniform(0, math.tau)
                heading = np.array([math.sin(heading_rad), math.cos(heading_rad)])
                shifts_m[place] = simulation.lens_shift_mm / 1e3 * heading
                # Free space lies on both sides of every lens, though it may have no length.
                along_m = simulation.lens_defocus_mm / 1e3 * random.choice([-1, 1])
                along_m = float(np.clip(along_m, -lengths_m[place - 1], lengths_m[place + 1]))
                lengths_m[place - 1] += along_m
                lengths_m[place + 1] -= along_m
        ray = np.zeros((2, 2))
        elements = []
        for place, typed in enumerate(hop.elements):
            element = typed
            if isinstance(typed, FreeSpace):
                element = FreeSpace(lengths_m[place])
            elif isinstance(typed, Iris):
                down_m, across_m = np.subtract(typed.offset_m, ray[0]).tolist()
                element = replace(typed, offset_m=(down_m, across_m))
            ray = element.ray_matrix @ ray
            if isinstance(typed, ThinLens):
                ray[1] += shifts_m[place] / typed.focal_length_m
            elements.append(element)
        return cls(tuple(elements), ray)

    @property
    def length_m(self) -> float:
        """The distance between its two planes."""
        return Hop(self.elements).length_m

    @property
    def ray_matrix(self) -> RayMatrix:
        """What it does to a paraxial ray, apart from adding `exit_ray`."""
        return Hop(self.elements).ray_matrix

    def lengthened(self, extra_m: float) -> "BuiltHop":
        """Returns the hop to a plane that lies `extra_m` farther on, but never before the last part."""
        last_m = self.elements[-1].length_m
        length_m = max(0.0, last_m + extra_m)
        exit_ray = FreeSpace(length_m - last_m).ray_matrix @ self.exit_ray
        return BuiltHop((*self.elements[:-1], FreeSpace(length_m)), exit_ray)


def paraxial_from(source: SampleGrid, hop: BuiltHop, wavelength_m: float) -> ParaxialHop:
    """Returns the light's way through a hop. Raises `LabctlError` if an iris needs too many samples."""
    down, across = (SampledAxis(source.line(axis), source.curvatures_per_m[axis]) for axis in (0, 1))
    return ParaxialHop(hop.elements, wavelength_m, (down, across))


class LensHop:
    """Carries the light between any two grids by the training model's paraxial kernel.

    Args:
        source: The plane that the light leaves.
        target: The plane that it reaches. The attribute also has the curvature that its samples leave out.
        hop: What lies between them.
        wavelength_m: Of the light.
    """

    def __init__(self, source: SampleGrid, target: SampleGrid, hop: BuiltHop, wavelength_m: float) -> None:
        self.entry_chirps = [np.ones(count, np.complex128) for count in source.shape]
        self._paraxial = paraxial_from(source, hop, wavelength_m)
        aside_m, angles_rad = hop.exit_ray
        self._lines = []
        for axis in (0, 1):
            line = target.line(axis)
            self._lines.append(replace(line, centre_m=line.centre_m - aside_m[axis]))
        down, across = self._paraxial.axes_on(self._lines)
        self.target = replace(target, curvatures_per_m=(down.curvature_per_m, across.curvature_per_m))
        self._exit_factors = []
        for axis in (0, 1):
            # The kernel's samples stand for the root of power, and the simulator's for amplitude.
            scale = math.sqrt(source.line(axis).pitch_m / target.line(axis).pitch_m)
            # The curvature that is left out is centred on the axis, and no longer on the ray.
            tilt_rad = angles_rad[axis] - self.target.curvatures_per_m[axis] * aside_m[axis]
            turns = tilt_rad * target.line(axis).positions_m / wavelength_m
            self._exit_factors.append(scale * np.exp(1j * math.tau * turns))
        self._kernel = self._paraxial.kernel_onto(self._lines)

    @property
    def kernel_samples(self) -> int:
        """The size of the largest grid that the light passes through."""
        sides = [1, 1]
        for part in parts_of(self._kernel):
            if isinstance(part, CollinsKernel):
                for axis, transforms in enumerate(part.transforms):
                    sides[axis] = max(sides[axis], *(len(each.target) for each in transforms))
        return math.prod(sides)

    def steps(self, then: AxisFactors) -> list[PathStep]:
        """Returns the steps that carry a field to the target, and multiply it by `then` there."""
        steps = list(self._kernel_steps)
        for axis, count in enumerate(self.target.shape):
            steps.append(selection(axis, count, np.arange(count), self._exit_factors[axis] * then[axis]))
        return steps

    @cached_property
    def _kernel_steps(self) -> Sequence[PathStep]:
        return hop_steps(self._kernel)
