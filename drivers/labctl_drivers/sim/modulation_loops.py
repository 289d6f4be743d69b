"""The compiled loops behind `modulation.py`. Only compiling imports this file.

Arrays are bare pointers to their first number, and nothing here checks an index. Each inner loop runs along a
row in single precision, so that the compiler turns it into vector instructions.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

from numba.extending import register_jitable
from numba.np.numpy_support import carray
from numpy import float32, int32, uintp

Function = TypeVar("Function", bound=Callable[..., Any])

# Taylor's series, in powers of the angle's square from the highest down. They hold to 1e-7 within ±π/2.
SINE_SERIES = tuple(float32((-1) ** n / math.factorial(2 * n + 1)) for n in range(5, -1, -1))
COSINE_SERIES = tuple(float32((-1) ** n / math.factorial(2 * n)) for n in range(6, -1, -1))
# The same for the exponential, in powers of its argument. It holds to 1e-6 within ±0.7.
EXPONENTIAL_SERIES = tuple(float32(1 / math.factorial(n)) for n in range(8, -1, -1))
# The slope of Keys's cubic interpolation one sample from its centre, as OpenCV has it.
CUBIC_SLOPE = float32(-0.75)
ONE = float32(1)
TWO = float32(2)


def _compiled(function: Function) -> Function:
    """For functions that are compiled as part of `filter_light`."""
    options = {"fastmath": {"contract"}, "forceinline": True, "error_model": "numpy"}
    compiled: Function = register_jitable(**options)(function)
    return compiled


@_compiled
def _series(coefficients: Any, square: Any) -> Any:
    total = float32(0)
    for coefficient in coefficients:
        total = total * square + coefficient
    return total


@_compiled
def _half_angle(angle_rad: Any) -> tuple[Any, Any]:
    """Returns the sine and the cosine of half an angle. Both may have the wrong sign."""
    turns = angle_rad * float32(1 / math.tau)
    whole_turns = float32(int32(turns + math.copysign(float32(0.5), turns)))
    half_rad = (turns - whole_turns) * float32(math.pi)
    square = half_rad * half_rad
    return half_rad * _series(SINE_SERIES, square), _series(COSINE_SERIES, square)


@_compiled
def _modulate(phases: Any, light: Any, count: int, depth: Any, loss_rate: Any) -> None:
    """Writes the light for `count` phases, with real and imaginary parts in turn."""
    for index in range(count):
        sine, cosine = _half_angle(phases[index])
        amplitude = ONE
        if depth:
            dimming, _ = _half_angle(phases[index] * loss_rate)
            amplitude -= depth * dimming * dimming
        light[2 * index] = amplitude * (ONE - TWO * sine * sine)
        light[2 * index + 1] = amplitude * TWO * sine * cosine


@_compiled
def _absorb(phases: Any, light: Any, count: int, absorption_per_rad: Any) -> None:
    """Multiplies the light of `count` phases by exp(-`absorption_per_rad` x phase)."""
    for index in range(count):
        # The series is taken where it converges quickly, and raised to the sixteenth power.
        share = _series(EXPONENTIAL_SERIES, -absorption_per_rad * phases[index] * float32(1 / 16))
        for _ in range(4):
            share *= share
        light[2 * index] *= share
        light[2 * index + 1] *= share


@_compiled
def _passed_between_gaps(angle_rad: Any, harmonics: Any) -> Any:
    """Returns the amplitude that a row of pixels passes. The angle grows by 2π from one gap to the next."""
    half_sine, _ = _half_angle(angle_rad)
    cosine = ONE - TWO * half_sine * half_sine
    return ONE + harmonics[0] * cosine + harmonics[1] * (TWO * cosine * cosine - ONE)


@_compiled
def _darken_gaps(light: Any, count: int, start: tuple[float, float], constants: Any) -> None:
    """Darkens the gaps in a line of light. `start` is its (row, column), in samples from a pixel's corner."""
    sample_rad = constants[5]
    harmonics = (float32(constants[6]), float32(constants[7]))
    down_rad = float32(start[0] * sample_rad)
    right_rad = float32(start[1] * sample_rad)
    down_step_rad = float32(constants[0] * sample_rad)
    right_step_rad = float32(constants[1] * sample_rad)
    for index in range(count):
        steps = float32(int32(index))
        passed = _passed_between_gaps(down_rad + steps * down_step_rad, harmonics)
        passed *= _passed_between_gaps(right_rad + steps * right_step_rad, harmonics)
        light[2 * index] *= passed
        light[2 * index + 1] *= passed


@_compiled
def _cubic_weights(share: Any) -> tuple[Any, Any, Any, Any]:
    """Returns the weights of four samples, at a point `share` of the way from the second to the third."""
    rest = ONE - share
    first = CUBIC_SLOPE * share * rest * rest
    fourth = CUBIC_SLOPE * share * share * rest
    second = rest * rest * (ONE + TWO * share) - fourth
    return first, second, ONE - first - second - fourth, fourth


@_compiled
def _weighted(weights: Any, values: Any, first: int, spacing: int) -> Any:
    """Returns the weighted sum of four `values` that lie `spacing` apart."""
    total = weights[0] * values[first] + weights[1] * values[first + spacing]
    return total + weights[2] * values[first + 2 * spacing] + weights[3] * values[first + 3 * spacing]


@_compiled
def _steps_within_cell(share: float, step: float, most: int) -> int:
    """Returns how many of `share`, `share + step` and so on lie from 0 to 1, up to `most`."""
    room = 1 - share if step > 0 else share
    if room >= abs(step) * (most - 1):
        return most
    return int(room / abs(step)) + 1


@_compiled
def _along_line(
    plane: Any, width: int, start: tuple[float, float], step: tuple[float, float], line: Any, count: int
) -> None:
    """Interpolates `plane` at `count` points, from `start` on. That and the `step` are (row, column).

    The line is nearly a row. It is cut into runs, in each of which neighbouring points use neighbouring
    samples.
    """
    row, column = start
    sine, cosine = step
    done = 0
    while done < count:
        top = int(row + done * sine)
        left = int(column + done * cosine)
        down = row + done * sine - top
        right = column + done * cosine - left
        run = _steps_within_cell(right, cosine - 1, _steps_within_cell(down, sine, count - done))
        corner = (top - 1) * width + left - 1
        for index in range(run):
            steps = float32(int32(index))
            across = _cubic_weights(float32(right) + steps * float32(cosine - 1))
            weights = _cubic_weights(float32(down) + steps * float32(sine))
            total = weights[0] * _weighted(across, plane, corner + index, 1)
            total += weights[1] * _weighted(across, plane, corner + index + width, 1)
            total += weights[2] * _weighted(across, plane, corner + index + 2 * width, 1)
            total += weights[3] * _weighted(across, plane, corner + index + 3 * width, 1)
            # An unsigned index needs no test for counting from the end.
            line[uintp(done + index)] = total
        done += run


@_compiled
def _add_lines(lines: Any, count: int, weights: Any, entry: int, target: Any, first: int) -> None:
    """Adds four lines of `count` numbers, with the weights of an `entry`, to `target` from `first` on."""
    four = (weights[4 * entry], weights[4 * entry + 1], weights[4 * entry + 2], weights[4 * entry + 3])
    for index in range(count):
        target[first + index] += _weighted(four, lines, index, count)


def filter_light(
    padded_rad: Any,
    constants: Any,
    filter_starts: Any,
    filter_rows: Any,
    filter_weights: Any,
    phase_lines: Any,
    light_lines: Any,
    light: Any,
    phase_rad: Any,
    with_phase: int,
    rows: int,
    columns: int,
    padding: int,
    first_column: int,
    count: int,
) -> None:
    """Turns and modulates `count` columns of a plane, and filters them from row to row.

    Four rows at a time are finished while they are in the processor's cache, and are added to those rows of
    the result that they have a part in.

    Args:
        padded_rad: The phases, `rows` by `columns` with `padding` more beyond each edge.
        constants: The rotation's sine and cosine, the loss's depth, π over the dimmest phase, the absorption
            for each radian, 2π over the samples a pixel, and the two `gap_harmonics`.
        filter_starts: Where the entries of each four rows start in the next two arrays.
        filter_rows: Each entry's row in the result.
        filter_weights: Each entry's four weights.
        phase_lines: Room for four lines of `count` phases.
        light_lines: The same for their light, which has two numbers a sample.
        light: The result, which is added to.
        phase_rad: The same for the filtered phase. It is used only `with_phase`.
    """
    sine = constants[0]
    cosine = constants[1]
    width = columns + 2 * padding
    right = first_column - (columns - 1) / 2
    lines = carray(phase_lines, (4, count))
    lines_of_light = carray(light_lines, (4, 2 * count))
    for block in range((rows + 3) // 4):
        for place in range(4):
            # Rows beyond the last have no weight.
            row = min(4 * block + place, rows - 1)
            if padding:
                down = row - (rows - 1) / 2
                from_row = padding + (rows - 1) / 2 + down * cosine + right * sine
                from_column = padding + (columns - 1) / 2 + right * cosine - down * sine
                _along_line(padded_rad, width, (from_row, from_column), (sine, cosine), lines[place], count)
            else:
                for index in range(count):
                    lines[place, index] = padded_rad[row * width + first_column + index]
        _modulate(phase_lines, light_lines, 4 * count, float32(constants[2]), float32(constants[3]))
        if constants[4]:
            _absorb(phase_lines, light_lines, 4 * count, float32(constants[4]))
        if constants[6]:
            for place in range(4):
                down = 4 * block + place - (rows - 1) / 2
                start = (rows / 2 + down * cosine + right * sine, columns / 2 + right * cosine - down * sine)
                _darken_gaps(lines_of_light[place], count, start, constants)
        for entry in range(filter_starts[block], filter_starts[block + 1]):
            first = filter_rows[entry] * columns + first_column
            _add_lines(light_lines, 2 * count, filter_weights, entry, light, 2 * first)
            if with_phase:
                _add_lines(phase_lines, count, filter_weights, entry, phase_rad, first)
