"""What a fused light path is made of. Axis 0 runs down the rows of a field, and axis 1 along its columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft, sparse

from labctl.optics.fused.factors import frequency_order, quick_length, transform_cost

ComplexArray = NDArray[np.complexfloating[Any, Any]]


@dataclass(frozen=True, eq=False)
class LineMatrix:
    """Multiplies each line along `axis` by `matrix`, a NumPy or a SciPy sparse array.

    Its cost grows with the number of entries in the fullest row, so it suits resizing, cropping, repeating
    samples and chirps. A dense matrix is slow.
    """

    axis: int
    matrix: Any

    @property
    def sides(self) -> tuple[int, int]:
        """The samples in a line before and after the step."""
        return self.matrix.shape[1], self.matrix.shape[0]

    def adjoint(self) -> "LineMatrix":
        """Returns the step with the conjugate transpose of this one's matrix."""
        return LineMatrix(self.axis, self.matrix.conj().T)


@dataclass(frozen=True, eq=False)
class Convolution:
    """Pads lines of `side` samples to the length of `spectrum`, filters them with it, and keeps their start.

    The spectrum is in NumPy's order, and may have any length from `side` up.
    """

    axis: int
    side: int
    spectrum: ComplexArray

    @property
    def sides(self) -> tuple[int, int]:
        """The samples in a line before and after the step."""
        return self.side, self.side

    def adjoint(self) -> "Convolution":
        """Returns the step with the conjugate transpose of this one's matrix."""
        return Convolution(self.axis, self.side, self.spectrum.conj())


@dataclass(frozen=True)
class Transform:
    """Pads lines of `side` samples to `length`, and leaves their Fourier transform in `frequency_order`.

    The length must be a product of primes up to 11.
    """

    axis: int
    side: int
    length: int

    def __post_init__(self) -> None:
        if self.length < self.side:
            raise ValueError(f"Lines of {self.side} samples do not fit a transform of {self.length}.")

    @property
    def sides(self) -> tuple[int, int]:
        """The samples in a line before and after the step."""
        return self.side, self.length

    def adjoint(self) -> "InverseTransform":
        """Returns the step with the conjugate transpose of this one's matrix."""
        return InverseTransform(self)


@dataclass(frozen=True)
class InverseTransform:
    """Undoes `transform`, but does not divide by its length."""

    transform: Transform

    @property
    def axis(self) -> int:
        """The axis along which the lines run."""
        return self.transform.axis

    @property
    def sides(self) -> tuple[int, int]:
        """The samples in a line before and after the step."""
        return self.transform.length, self.transform.side

    def adjoint(self) -> Transform:
        """Returns the step with the conjugate transpose of this one's matrix."""
        return self.transform


@dataclass(frozen=True, eq=False)
class Screen:
    """Multiplies the field by a complex array of its own shape.

    Without `fixed` values, the array is given at each run, and the adjoint returns its gradient.
    """

    fixed: ComplexArray | None = None


@dataclass(frozen=True)
class LineScreen:
    """Multiplies every line along `axis` by one complex vector, which is given at each run.

    It is numbered among the screens that are not fixed, but has no gradient.
    """

    axis: int


LineStep = LineMatrix | Convolution | Transform | InverseTransform
PathStep = LineStep | LineScreen | Screen


def selection(axis: int, side: int, chosen: NDArray[np.integer[Any]], weights: Any = 1) -> LineMatrix:
    """Returns the step that takes the samples `chosen`, in any order and however often, from lines of `side`.

    They are multiplied by `weights`, which is one complex number or one for each chosen sample.
    """
    entries = np.broadcast_to(np.asarray(weights, np.complex128), len(chosen))
    places = (np.arange(len(chosen)), chosen)
    return LineMatrix(axis, sparse.csr_array((entries, places), shape=(len(chosen), side)))


def fourier_transform(axis: int, side: int, length: int, kept: int, weights: Any = 1) -> list[PathStep]:
    """Returns the steps of `numpy.fft.fft(field, length, axis)`, cropped to its first `kept` frequencies.

    Lines have `side` samples before. The length must be a product of primes up to 11. The result is
    multiplied by `weights`, which is one complex number or one for each kept frequency.
    """
    places = np.argsort(frequency_order(length))
    return [Transform(axis, side, length), selection(axis, length, places[:kept], weights)]


def convolution_2d(shape: tuple[int, int], spectrum: ComplexArray) -> list[PathStep]:
    """Returns the steps that pad a field of `shape` to that of `spectrum`, filter it, and keep its start."""
    for axis in (0, 1):
        spectrum = on_quick_length(spectrum, axis, shape[axis])
    transforms = [Transform(axis, shape[axis], spectrum.shape[axis]) for axis in (0, 1)]
    reordered = spectrum[np.ix_(*map(frequency_order, spectrum.shape))]
    reordered = (reordered / spectrum.size).astype(np.complex64)
    return [*transforms, Screen(reordered), *(transform.adjoint() for transform in transforms)]


def on_quick_length(spectrum: ComplexArray, axis: int, side: int) -> ComplexArray:
    """Returns a spectrum that filters lines of `side` samples exactly as this one does, in the least time.

    Only the kernel's values at offsets within ±(side - 1) reach the samples that are kept. Those can be laid
    out on any length of at least 2 side - 1, including whatever wraps around on the original length.

    Raises:
        ValueError: The spectrum is shorter than the lines.
    """
    given = spectrum.shape[axis]
    if given < side:
        raise ValueError(f"A spectrum of {given} samples cannot filter lines of {side}.")
    length = quick_length(2 * side - 1)
    if given > 1 and transform_cost(given) <= transform_cost(length):
        return spectrum
    offsets = np.arange(1 - side, side)
    kernel = np.moveaxis(fft.ifft(spectrum, axis=axis), axis, 0)
    embedded = np.zeros((length, *kernel.shape[1:]), kernel.dtype)
    embedded[offsets] = kernel[offsets]
    result: ComplexArray = np.moveaxis(fft.fft(embedded, axis=0), 0, axis)
    return result
