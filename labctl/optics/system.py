"""The optical system as data: planes, the hops between them, and whether it is linear.

A network's `Geometry` and a bench file are two ways to type one. The model, the twin and the simulator read
the system, and `deploy` compares two of them.
"""

import math
from dataclasses import KW_ONLY, dataclass, replace
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from labctl.errors import LabctlError
from labctl.optics.elements.element import Element, Kernel, chained
from labctl.optics.elements.free_space import FreeSpace
from labctl.optics.elements.iris import Iris
from labctl.optics.elements.lens import ThinLens
from labctl.optics.geometry import Box, Geometry
from labctl.optics.paraxial import Axes, ParaxialHop, SampledAxis
from labctl.optics.parts import IrisPart, LensPart
from labctl.optics.passes import BIN_NEURONS, frame_shape
from labctl.optics.rays import RayMatrix, SampledLine


def open_neurons(shape: tuple[int, int], own_shape: tuple[int, int]) -> NDArray[np.bool_]:
    """Returns which of (rows, columns) neurons belong to a centred plane of `own_shape`."""
    margins = np.subtract(shape, own_shape) // 2
    return np.pad(np.ones(own_shape, bool), margins[:, None])


@dataclass(frozen=True)
class Plane:
    """A grid of (rows, columns) neurons, `pitch_m` apart and centred on the beam.

    Attributes:
        opening: The rows and columns, in the middle of `shape`, that pass light. None is all.
        incidence_deg: Its tilt along the rows and along the columns.
    """

    shape: tuple[int, int]
    pitch_m: float
    _: KW_ONLY
    opening: tuple[int, int] | None = None
    incidence_deg: tuple[float, float] = (0, 0)

    @property
    def own_shape(self) -> tuple[int, int]:
        """The rows and columns that pass light."""
        return self.opening or self.shape

    @property
    def foreshortening(self) -> tuple[float, float]:
        """The share of their size that the neurons seem to have from the beam, on each axis."""
        down, across = (math.cos(math.radians(angle_deg)) for angle_deg in self.incidence_deg)
        return down, across

    @property
    def lines(self) -> tuple[SampledLine, SampledLine]:
        """Its samples along each axis, as the beam sees them."""
        down, across = self.foreshortening
        return SampledLine(self.shape[0], self.pitch_m * down), SampledLine(
            self.shape[1], self.pitch_m * across
        )


@dataclass(frozen=True)
class InputPlane(Plane):
    """Where an image becomes the field. It is resized to `lit_shape`, or else fills the plane.

    Attributes:
        white_phase_rad: The phase of a white pixel. None means that pixels set the amplitude.
        exponent: Pixel values from 0 to 1 are raised to it first.
        offset: The image's move from the centre, in neurons.
    """

    lit_shape: tuple[int, int] | None = None
    resize: Literal["bilinear", "nearest"] = "bilinear"
    white_phase_rad: float | None = None
    exponent: float = 1
    offset: tuple[int, int] = (0, 0)


@dataclass(frozen=True)
class LayerPlane(Plane):
    """A phase mask. `print_name` is its entry in `Geometry.prints`, which is None on an SLM."""

    print_name: str | None = None
    carrier_periods_m: tuple[float, float] = (0, 0)


@dataclass(frozen=True)
class OutputPlane(Plane):
    """Where the light is read."""

    detectors: tuple[Box, ...] = ()
    readout: Literal["intensity", "amplitude"] = "intensity"


@dataclass(frozen=True)
class Hop:
    """The way from one plane to the next: its elements, in the order in which the light meets them."""

    elements: tuple[Element, ...]

    @property
    def length_m(self) -> float:
        """The distance between the two planes."""
        return sum(element.length_m for element in self.elements)

    @property
    def is_free_space(self) -> bool:
        """Whether it has nothing in it."""
        return all(isinstance(element, FreeSpace) for element in self.elements)

    @property
    def ray_matrix(self) -> RayMatrix:
        """What it does to a paraxial ray."""
        matrix = np.eye(2)
        for element in self.elements:
            matrix = element.ray_matrix @ matrix
        return matrix

    def paraxial(self, wavelength_m: float, source: Axes, target: Plane) -> ParaxialHop | None:
        """Returns the hop as a paraxial one, or None if its elements can act on one unchanging grid.

        Raises:
            LabctlError: It reproduces another simulator's sampling, and its two planes' pitches differ.
        """
        pitches_m = {line.pitch_m for line in (source[0].line, source[1].line, *target.lines)}
        has_one_grid = len(pitches_m) == 1 and not any(axis.curvature_per_m for axis in source)
        if any(isinstance(element, FreeSpace) and element.keeps_its_grid for element in self.elements):
            if not has_one_grid:
                raise LabctlError(
                    "Planes with their own pitch or a tilt need sampling=band-limited, and cannot have "
                    "propagation=fraunhofer."
                )
            return None
        if has_one_grid and self.is_free_space:
            return None
        return ParaxialHop(self.elements, wavelength_m, source)


@dataclass(frozen=True)
class OpticalSystem:
    """All that the light meets, in order.

    Attributes:
        wavelength_m: Of the one coherent beam.
        input: The first plane.
        layers: The phase masks.
        output: The last plane.
        hops: One after the input, and one after each layer.
        passes: How many times the light goes through all this, with the camera and a nonlinearity between.
        is_linear: Whether the field on the output plane is linear in the encoded image. It is stated, and
            never inferred, since the quick ways to train and to score are exact only if it holds.
    """

    wavelength_m: float
    input: InputPlane
    layers: tuple[LayerPlane, ...]
    output: OutputPlane
    hops: tuple[Hop, ...]
    is_linear: bool
    passes: int = 1

    @classmethod
    def of(cls, geometry: Geometry) -> Self:
        """Returns the system that a network's geometry describes."""
        layers = []
        for layer in range(geometry.layers):
            plane = LayerPlane(**_plane_of(geometry, layer + 1))
            if geometry.prints:
                plane = replace(plane, print_name=geometry.prints[layer])
            if geometry.carrier_periods_m:
                plane = replace(plane, carrier_periods_m=geometry.carrier_periods_m[layer])
            layers.append(plane)
        output_pitch_m = geometry.plane_pitches_m[-1] if geometry.plane_pitches_m else geometry.pitch_m
        return cls(
            wavelength_m=geometry.wavelength_m,
            input=InputPlane(
                **_plane_of(geometry, 0),
                lit_shape=geometry.input_shape,
                resize=geometry.resize,
                white_phase_rad=geometry.input_phase_rad if geometry.input_encoding == "phase" else None,
                exponent=geometry.input_exponent,
                offset=geometry.input_offset,
            ),
            layers=tuple(layers),
            output=OutputPlane(geometry.shape, output_pitch_m, geometry.detectors, geometry.readout),
            hops=tuple(_hop_of(geometry, index) for index in range(geometry.layers + 1)),
            is_linear=geometry.passes == 1,
            passes=geometry.passes,
        )

    def one_pass(self, index: int) -> Self:
        """Returns the linear system of one pass, counted from 0.

        A later pass's image fills the input, and every pass but the last has one detector: the whole frame.
        """
        system = replace(self, is_linear=True, passes=1) if self.passes > 1 else self
        if index > 0:
            system = replace(system, input=replace(self.input, lit_shape=None, exponent=1, offset=(0, 0)))
        if index < self.passes - 1:
            binned = Box(0, 0, *(BIN_NEURONS * side for side in frame_shape(self.output.shape)))
            system = replace(system, output=replace(self.output, detectors=(binned,)))
        return system

    @property
    def planes(self) -> tuple[Plane, ...]:
        """The input, the layers and the output. Hop i leads from plane i to plane i + 1."""
        return (self.input, *self.layers, self.output)

    @property
    def has_quadratic_readings(self) -> bool:
        """Whether each detector's reading is a quadratic form of the image."""
        return self.is_linear and self.output.readout == "intensity"

    def paraxial_hops(self) -> list[ParaxialHop | None]:
        """Returns what `Hop.paraxial` does for each hop, with the wavefront's curvature handed along."""
        down, across = self.input.lines
        axes = (SampledAxis(down), SampledAxis(across))
        hops = []
        for hop, target in zip(self.hops, self.planes[1:], strict=True):
            paraxial = hop.paraxial(self.wavelength_m, axes, target)
            if paraxial:
                axes = paraxial.axes_on(target.lines)
            hops.append(paraxial)
        return hops

    def kernels(self) -> list[Kernel]:
        """Returns the action of each hop, which begins with the opening of the plane that it leaves."""
        kernels = []
        hops = zip(self.hops, self.paraxial_hops(), pairwise(self.planes), strict=True)
        for hop, paraxial, (source, target) in hops:
            grid = (self.wavelength_m, source.lines[0].pitch_m, source.shape)
            parts: list[Kernel] = []
            if source.own_shape != source.shape:
                sides_m = (source.own_shape[0] * grid[1], source.own_shape[1] * grid[1])
                parts.append(Iris(sides_m, is_round=False).kernel(*grid))
            if paraxial:
                parts.append(paraxial.kernel_onto(target.lines))
            else:
                parts += [element.kernel(*grid) for element in hop.elements]
            kernels.append(chained(parts))
        return kernels

    def ray_matrix(self, start: int, end: int | None = None) -> RayMatrix:
        """Returns what happens to a paraxial ray between two planes. With no `end`, that is the output."""
        return Hop(tuple(element for hop in self.hops[start:end] for element in hop.elements)).ray_matrix

    def in_true_free_space(self) -> Self:
        """Returns the system with every approximation of free space replaced by the real thing."""
        hops = []
        for hop in self.hops:
            elements = [
                FreeSpace(each.length_m) if isinstance(each, FreeSpace) else each for each in hop.elements
            ]
            hops.append(Hop(tuple(elements)))
        return replace(self, hops=tuple(hops))


def _plane_of(geometry: Geometry, number: int) -> dict[str, Any]:
    """Returns the fields of the `Plane` that is the input, at number 0, or a layer."""
    opening = geometry.plane_shapes[number] if geometry.plane_shapes else geometry.shape
    return {
        "shape": geometry.shape,
        "pitch_m": geometry.plane_pitches_m[number] if geometry.plane_pitches_m else geometry.pitch_m,
        "opening": None if opening == geometry.shape else opening,
        "incidence_deg": geometry.incidence_deg[number] if geometry.incidence_deg else (0, 0),
    }


def _hop_of(geometry: Geometry, after_layer: int) -> Hop:
    def space(length_m: float) -> FreeSpace:
        return FreeSpace(length_m, geometry.propagation, geometry.sampling, geometry.padding)

    every_part: list[LensPart | IrisPart] = [*geometry.lenses, *geometry.irises]
    parts = [part for part in every_part if part.after_layer == after_layer]
    elements: list[Element] = []
    reached_m = 0.0
    for part in sorted(parts, key=lambda part: part.distance_m):
        elements += [space(part.distance_m - reached_m), _element_of(part)]
        reached_m = part.distance_m
    return Hop((*elements, space(max(0, geometry.distances_m[after_layer] - reached_m))))


def _element_of(part: LensPart | IrisPart) -> Element:
    if isinstance(part, LensPart):
        return ThinLens(part.focal_length_m)
    if part.sides_m:
        return Iris(part.sides_m, is_round=False, offset_m=part.offset_m)
    assert part.diameter_m
    return Iris((part.diameter_m, part.diameter_m), is_round=True, offset_m=part.offset_m)
