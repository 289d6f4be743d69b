"""The optical system as data: planes, the hops between them, a head, and whether it is linear.

A network's `Geometry` and a bench file are two ways to type one. The model, the twin and the simulator read
the system, and `deploy` compares two of them.
"""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from labctl.errors import LabctlError
from labctl.optics.elements.element import Element, Kernel
from labctl.optics.elements.free_space import FreeSpace
from labctl.optics.geometry import Box, Geometry
from labctl.optics.heads import Head


@dataclass(frozen=True)
class Plane:
    """A grid of (rows, columns) neurons, `pitch_m` apart and centred on the beam."""

    shape: tuple[int, int]
    pitch_m: float


@dataclass(frozen=True)
class InputPlane(Plane):
    """Where an image becomes the field's amplitude. It is resized to `lit_shape`, or else fills the plane."""

    lit_shape: tuple[int, int] | None = None
    resize: Literal["bilinear", "nearest"] = "bilinear"


@dataclass(frozen=True)
class LayerPlane(Plane):
    """A phase mask. One that is printed has the hash of its phases, and one on an SLM has None."""

    print_hash: str | None = None


@dataclass(frozen=True)
class OutputPlane(Plane):
    """Where the light is read. A bench's has no detectors, since a camera can stand for any."""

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

    def free_space_m(self, reader: str) -> float:
        """Returns the hop's length, for a `reader` that knows free space alone.

        Raises:
            LabctlError: The hop has another element, which that reader would silently leave out.
        """
        for element in self.elements:
            if not isinstance(element, FreeSpace):
                raise LabctlError(f"{reader} cannot take a hop with the element {type(element).__name__}.")
        return self.length_m

    def kernel(self, wavelength_m: float, plane: Plane) -> Kernel:
        """Returns the hop's action on a field that is sampled as `plane` is.

        Raises:
            LabctlError: It has several elements, and one of them is not separable.
        """
        kernels = tuple(element.kernel(wavelength_m, plane.pitch_m, plane.shape) for element in self.elements)
        if len(kernels) == 1:
            return kernels[0]
        if not all(kernel.separable for kernel in kernels):
            raise LabctlError("A hop of several elements must be at angles small enough to be separable.")
        return _KernelChain(kernels, plane.shape)


@dataclass(frozen=True)
class OpticalSystem:
    """All that the light meets, in order.

    Attributes:
        wavelength_m: Of the one coherent beam.
        input: The first plane.
        layers: The phase masks.
        output: The last plane.
        hops: One after the input, and one after each layer.
        head: Turns the detectors' readings into a class.
        is_linear: Whether the field on the output plane is linear in the image. It is stated, and never
            inferred, since the quick ways to train and to score are exact only if it holds.
    """

    wavelength_m: float
    input: InputPlane
    layers: tuple[LayerPlane, ...]
    output: OutputPlane
    hops: tuple[Hop, ...]
    head: Head
    is_linear: bool

    @classmethod
    def of(cls, geometry: Geometry) -> Self:
        """Returns the system that a network's geometry describes."""
        shape = geometry.shape
        pitch_m = geometry.pitch_m
        hops = []
        for distance_m in geometry.distances_m:
            hops.append(
                Hop((FreeSpace(distance_m, geometry.propagation, geometry.sampling, geometry.padding),))
            )
        return cls(
            wavelength_m=geometry.wavelength_m,
            input=InputPlane(shape, pitch_m, geometry.input_shape, geometry.resize),
            layers=(LayerPlane(shape, pitch_m),) * geometry.layers,
            output=OutputPlane(shape, pitch_m, geometry.detectors, geometry.readout),
            hops=tuple(hops),
            head=geometry.head,
            is_linear=True,
        )

    @property
    def planes(self) -> tuple[Plane, ...]:
        """The input, the layers and the output. Hop i leads from plane i to plane i + 1."""
        return (self.input, *self.layers, self.output)

    @property
    def has_quadratic_readings(self) -> bool:
        """Whether each detector's reading is a quadratic form of the image."""
        return self.is_linear and self.output.readout == "intensity"

    def kernels(self) -> list[Kernel]:
        """Returns the action of each hop on the plane that it starts from."""
        return [
            hop.kernel(self.wavelength_m, plane) for hop, plane in zip(self.hops, self.planes, strict=False)
        ]

    def in_true_free_space(self) -> Self:
        """Returns the system with every approximation of free space replaced by the real thing."""
        hops = []
        for hop in self.hops:
            elements = [
                FreeSpace(each.length_m) if isinstance(each, FreeSpace) else each for each in hop.elements
            ]
            hops.append(Hop(tuple(elements)))
        return replace(self, hops=tuple(hops))


@dataclass(frozen=True)
class _KernelChain:
    kernels: tuple[Kernel, ...]
    shape: tuple[int, int]
    separable: bool = True

    def matrix(self, axis: int) -> NDArray[np.complex128]:
        return reduce(np.matmul, [kernel.matrix(axis) for kernel in reversed(self.kernels)])
