# mypy: allow-untyped-decorators
"""The compiled loops of `panel_bands.py`, which prepares their arguments and answers for their sizes.

A blend works one row of samples at a time, so that a drawn panel's phase and amplitude never leave the cache.
Arrays are flat, and their inner loops are plain enough for the compiler to vectorise.
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

_inlined: Any = register_jitable(error_model="numpy", _nrt=False, fastmath={"contract"})
# A sum is vectorised only if its terms may be reordered.
_inlined_sum: Any = register_jitable(error_model="numpy", _nrt=False, fastmath={"contract", "reassoc", "nsz"})

ZERO = np.float32(0)
HALF = np.float32(0.5)
ONE = np.float32(1)
INVERSE_PI = np.float32(1 / math.pi)
# π in two parts, of which the first is so short that its multiples are exact.
PI_HEAD = np.float32(3.140625)
PI_TAIL = np.float32(math.pi - 3.140625)
# Taylor's series in the square of the angle, highest power first. Within ±π/2 they err by under 1e-7.
COSINE_TERMS = tuple(np.float32((-1) ** n / math.factorial(2 * n)) for n in range(6, -1, -1))
SINE_TERMS = tuple(np.float32((-1) ** n / math.factorial(2 * n + 1)) for n in range(6, -1, -1))


@_inlined
def _cos_sin(angle: Any) -> tuple[Any, Any]:
    half_turns = np.floor(angle * INVERSE_PI + HALF)
    rest = angle - half_turns * PI_HEAD - half_turns * PI_TAIL
    square = rest * rest
    cosine = ZERO
    sine = ZERO
    for term in range(len(SINE_TERMS)):
        cosine = cosine * square + COSINE_TERMS[term]
        sine = sine * square + SINE_TERMS[term]
    sign = ONE if np.floor(half_turns * HALF) == half_turns * HALF else -ONE
    return sign * cosine, sign * sine * rest


@_inlined
def _blend_row(
    values: Any, plane: int, sources: Any, weights: Any, first: int, taps: int, out: Any, at: int, width: int
) -> None:
    """Sets the row at `out[at]` to a weighted sum of the rows of the plane that starts at `values[plane]`."""
    weight = weights[first]
    start = plane + sources[first] * width
    for column in range(width):
        out[at + column] = weight * values[start + column]
    for tap in range(first + 1, first + taps):
        weight = weights[tap]
        start = plane + sources[tap] * width
        for column in range(width):
            out[at + column] += weight * values[start + column]


@_inlined_sum
def _dot(left: Any, left_at: int, right: Any, right_at: int, width: int) -> Any:
    total = ZERO
    for column in range(width):
        total += left[left_at + column] * right[right_at + column]
    return total


def blend(
    values: Any,
    sources: Any,
    weights: Any,
    result: Any,
    scratch: Any,
    count: int,
    height: int,
    width: int,
    samples: int,
    taps: int,
    as_field: int,
) -> None:
    """Applies a (samples, taps) band down each of the (count, height, width) `values`.

    The `result` is (count, samples, width), or `as_field` the complex (samples, width) field whose phase is
    the first plane and whose amplitude is the second. `scratch` holds two rows, and starts as ones.
    """
    for sample in range(samples):
        for plane in range(count):
            start = plane * height * width
            if as_field:
                _blend_row(
                    values, start, sources, weights, sample * taps, taps, scratch, plane * width, width
                )
            else:
                row = (plane * samples + sample) * width
                _blend_row(values, start, sources, weights, sample * taps, taps, result, row, width)
        if as_field:
            row = 2 * sample * width
            for column in range(width):
                cosine, sine = _cos_sin(scratch[column])
                amplitude = scratch[width + column]
                result[row + 2 * column] = amplitude * cosine
                result[row + 2 * column + 1] = amplitude * sine


def blend_adjoint(
    values: Any,
    sources: Any,
    weights: Any,
    gradient: Any,
    scratch: Any,
    for_values: Any,
    for_weights: Any,
    count: int,
    height: int,
    width: int,
    samples: int,
    taps: int,
    as_field: int,
    to_weights: int,
) -> None:
    """Adds to `for_values`, and if asked to `for_weights`, their share of the `gradient` of a blend.

    `scratch` holds four rows, and starts as ones: a phase, an amplitude, and the gradients of both.
    """
    for sample in range(samples):
        first = sample * taps
        if as_field:
            for plane in range(count):
                _blend_row(
                    values,
                    plane * height * width,
                    sources,
                    weights,
                    first,
                    taps,
                    scratch,
                    plane * width,
                    width,
                )
            row = 2 * sample * width
            for column in range(width):
                cosine, sine = _cos_sin(scratch[column])
                real = gradient[row + 2 * column]
                imaginary = gradient[row + 2 * column + 1]
                scratch[2 * width + column] = scratch[width + column] * (cosine * imaginary - sine * real)
                scratch[3 * width + column] = cosine * real + sine * imaginary
        for plane in range(count):
            rows = scratch if as_field else gradient
            row = (2 + plane) * width if as_field else (plane * samples + sample) * width
            for tap in range(first, first + taps):
                weight = weights[tap]
                start = (plane * height + sources[tap]) * width
                for column in range(width):
                    for_values[start + column] += weight * rows[row + column]
                if to_weights:
                    for_weights[tap] += _dot(rows, row, values, start, width)
