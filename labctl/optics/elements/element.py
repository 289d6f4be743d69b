"""What every element offers: a description, and its action on a sampled field."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray


class Kernel(Protocol):
    """A linear map from the field on one sampled plane to that on the next, for any array library."""

    @property
    def shape(self) -> tuple[int, int]:
        """The planes' rows and columns."""

    @property
    def separable(self) -> bool:
        """Whether it is one operator on the rows and one on the columns, which `matrix` gives."""

    def matrix(self, axis: int) -> NDArray[np.complex128]:
        """Returns one axis of a separable kernel: the field goes to `matrix(0) @ field @ matrix(1).T`."""


class Element(Protocol):
    """One part of a hop. It must be immutable and hashable, since equal hops share their kernels."""

    @property
    def length_m(self) -> float:
        """How much of the beam's path it takes up."""

    def kernel(self, wavelength_m: float, pitch_m: float, shape: tuple[int, int]) -> Kernel:
        """Returns its action on a field of `shape` samples that lie `pitch_m` apart."""
