"""What every element offers: a description, and its action on rays and on a sampled field."""

from dataclasses import dataclass
from functools import reduce
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from labctl.optics.rays import RayMatrix


class Kernel(Protocol):
    """A linear map from the field on one sampled plane to that on the next, for any array library."""

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and columns of the plane that the light leaves."""

    @property
    def separable(self) -> bool:
        """Whether it is one operator on the rows and one on the columns, which `matrix` gives."""

    def matrix(self, axis: int) -> NDArray[np.complex128]:
        """Returns one axis of a separable kernel: the field goes to `matrix(0) @ field @ matrix(1).T`."""


class Element(Protocol):
    """One part of a hop. It must be immutable and hashable."""

    @property
    def length_m(self) -> float:
        """How much of the beam's path it takes up."""

    @property
    def ray_matrix(self) -> RayMatrix:
        """What it does to a paraxial ray, on either axis."""

    def kernel(self, wavelength_m: float, pitch_m: float, shape: tuple[int, int]) -> Kernel:
        """Returns its action on a field that keeps `shape` samples, `pitch_m` apart, all along the hop."""


@dataclass(frozen=True, eq=False)
class ScreenKernel:
    """Multiplies the field by fixed, complex (rows, columns) `values`."""

    values: NDArray[np.complex128]
    separable: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        """The plane's rows and columns."""
        return self.values.shape[0], self.values.shape[1]

    def matrix(self, axis: int) -> NDArray[np.complex128]:
        """Raises TypeError, since a screen is not separable."""
        raise TypeError("A screen has no matrix for one axis.")


@dataclass(frozen=True, eq=False)
class KernelChain:
    """Several kernels, in the order in which the light meets them."""

    parts: tuple[Kernel, ...]

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and columns of the plane that the light leaves."""
        return self.parts[0].shape

    @property
    def separable(self) -> bool:
        """Whether every part is."""
        return all(part.separable for part in self.parts)

    def matrix(self, axis: int) -> NDArray[np.complex128]:
        """Returns one axis of a separable chain."""
        return reduce(np.matmul, [part.matrix(axis) for part in reversed(self.parts)])


def chained(kernels: list[Kernel]) -> Kernel:
    """Returns one kernel that does what these do in turn."""
    parts = [part for kernel in kernels for part in parts_of(kernel)]
    return parts[0] if len(parts) == 1 else KernelChain(tuple(parts))


def parts_of(kernel: Kernel) -> tuple[Kernel, ...]:
    """Returns a chain's parts, or any other kernel by itself."""
    return kernel.parts if isinstance(kernel, KernelChain) else (kernel,)
