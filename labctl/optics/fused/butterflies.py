"""Fourier transforms of a few values, the butterflies that longer transforms are made of.

These functions run once, while the kernel is compiled. They are given values whose arithmetic writes machine
instructions, so their loops and lists cost nothing afterwards.
"""

import cmath
import math
from collections.abc import Sequence
from typing import Protocol, Self, TypeVar


class Arithmetic(Protocol):
    """What a butterfly needs of its values. Python's own complex numbers qualify."""

    def __add__(self, other: Self, /) -> Self: ...

    def __sub__(self, other: Self, /) -> Self: ...

    def __mul__(self, other: Self | complex, /) -> Self: ...

    def conjugate(self) -> Self:
        """Returns the complex conjugate."""


Value = TypeVar("Value", bound=Arithmetic)


def transform(values: Sequence[Value], _factors: Sequence[Value] = ()) -> list[Value]:
    """Returns the discrete Fourier transform of `values`, with the sign of `numpy.fft.fft`."""
    count = len(values)
    if count == 2:
        return [values[0] + values[1], values[0] - values[1]]
    for parts in range(2, count):
        if count % parts == 0:
            return _transform_in_parts(values, parts)
    return _transform_odd(values)


def inverse(values: Sequence[Value], _factors: Sequence[Value] = ()) -> list[Value]:
    """Returns the adjoint of `transform`, which is its inverse times the number of values."""
    spectrum = transform(values)
    return [spectrum[0], *reversed(spectrum[1:])]


def transform_and_twiddle(values: Sequence[Value], factors: Sequence[Value]) -> list[Value]:
    """Returns the transform of `values` times the twiddle `factors`, of which the first is always 1."""
    spectrum = transform(values)
    for index in range(1, len(values)):
        spectrum[index] = spectrum[index] * factors[index]
    return spectrum


def untwiddle_and_inverse(values: Sequence[Value], factors: Sequence[Value]) -> list[Value]:
    """Returns the adjoint of `transform_and_twiddle`."""
    spectrum = list(values)
    for index in range(1, len(values)):
        spectrum[index] = spectrum[index] * factors[index].conjugate()
    return inverse(spectrum)


def filtered(values: Sequence[Value], factors: Sequence[Value]) -> list[Value]:
    """Returns `values` after a transform, a product with the spectrum `factors`, and `inverse`."""
    return inverse([value * factor for value, factor in zip(transform(values), factors, strict=True)])


def _transform_in_parts(values: Sequence[Value], parts: int) -> list[Value]:
    """Cooley and Tukey's method: transforms every `parts`-th value, and combines the results."""
    count = len(values)
    spectra = [transform(values[part::parts]) for part in range(parts)]
    result = list(values)
    for frequency in range(count // parts):
        twiddled = []
        for part, spectrum in enumerate(spectra):
            twiddled.append(spectrum[frequency] * _root_of_unity(part * frequency, count))
        result[frequency :: count // parts] = transform(twiddled)
    return result


def _transform_odd(values: Sequence[Value]) -> list[Value]:
    """Pairs each value with its mirror image, since the two share a cosine and have opposite sines."""
    count = len(values)
    half = range(1, count // 2 + 1)
    sums = {index: values[index] + values[-index] for index in half}
    differences = {index: values[index] - values[-index] for index in half}
    result = list(values)
    for frequency in half:
        result[0] = result[0] + sums[frequency]
        angle = math.tau * frequency / count
        even = values[0] + sums[1] * math.cos(angle)
        odd = differences[1] * math.sin(angle)
        for index in half[1:]:
            even = even + sums[index] * math.cos(angle * index)
            odd = odd + differences[index] * math.sin(angle * index)
        result[frequency] = even - odd * 1j
        result[-frequency] = even + odd * 1j
    return result


def _root_of_unity(power: int, count: int) -> complex:
    """Rounded, so that a product with 1 or with -i is recognised, and costs nothing."""
    root = cmath.exp(-1j * math.tau * power / count)
    return complex(round(root.real, 12), round(root.imag, 12))
