"""The compiled loops. Each works on one strip, and `run_sweeps` calls them as a table of instructions says.

Nothing here checks an address: `program.py` and `path.py` answer for them.
"""

from typing import Any

from numba.np.numpy_support import carray

from labctl.optics.fused import butterflies, lanes
from labctl.optics.fused.instructions import Operation
from labctl.optics.fused.lanes import inlined
from labctl.optics.fused.processor import LANES, SAMPLE_BYTES, VECTOR_BYTES

# numba wants a length for each table, but never looks at it.
UNCHECKED_LENGTH = 1 << 30

_first_stage = lanes.stage_of(butterflies.transform_and_twiddle, padded=True)
_stage = lanes.stage_of(butterflies.transform_and_twiddle)
_last_stage = lanes.stage_of(butterflies.transform)
_filter_stage = lanes.stage_of(butterflies.filtered)
_last_stage_adjoint = lanes.stage_of(butterflies.inverse)
_stage_adjoint = lanes.stage_of(butterflies.untwiddle_and_inverse)


@inlined
def _read(array: int, strip: int, samples: int, stride: int, lines: int, is_real: bool) -> None:
    """Copies `lines` columns of a NumPy array into a strip."""
    for index in range(samples):
        source = array + index * stride
        target = strip + index * SAMPLE_BYTES
        if lines < LANES:
            # A whole vector would reach past the array's end.
            lanes.copy_bytes(source, target, lines * (4 if is_real else 8))
            source = target
        lanes.store(target, lanes.load_real(source) if is_real else lanes.load_complex(source))


@inlined
def _write(strip: int, array: int, samples: int, stride: int, lines: int, as_intensity: bool) -> None:
    """Copies a strip into `lines` columns of a NumPy array. It may overwrite the strip."""
    for index in range(samples):
        source = strip + index * SAMPLE_BYTES
        target = array + index * stride
        sample = lanes.load(source)
        # A whole vector would overwrite the start of the next row.
        staged = source if lines < LANES else target
        if as_intensity:
            lanes.store_real(staged, sample * lanes.conjugate(sample))
        else:
            lanes.store_complex(staged, sample)
        if lines < LANES:
            lanes.copy_bytes(staged, target, lines * (4 if as_intensity else 8))


@inlined
def _turn(strip: int, plane: int, samples: int, stride: int) -> None:
    """Stores each square of `LANES` samples, transposed, in another strip of a plane."""
    for square in range((samples + LANES - 1) // LANES):
        source = strip + square * LANES * SAMPLE_BYTES
        target = plane + square * stride
        lanes.transpose(source, target)
        lanes.transpose(source + VECTOR_BYTES, target + VECTOR_BYTES)


@inlined
def _matrix(source: int, target: int, weights: int, columns: int, samples: int, width: int) -> None:
    """Applies a sparse matrix that has `width` weights in each row, each with the number of its column."""
    for row in range(samples):
        first = row * width
        sample = lanes.load(source + lanes.load_integer(columns + 4 * first) * SAMPLE_BYTES)
        total = sample * lanes.broadcast(weights + 8 * first)
        for entry in range(first + 1, first + width):
            sample = lanes.load(source + lanes.load_integer(columns + 4 * entry) * SAMPLE_BYTES)
            total = total + sample * lanes.broadcast(weights + 8 * entry)
        lanes.store(target + row * SAMPLE_BYTES, total)


@inlined
def _screen(strip: int, screen: int, kept: int, samples: int, keep: bool) -> None:
    """Multiplies a strip by a screen. With `keep`, it first saves the light that arrives."""
    for offset in range(0, samples * SAMPLE_BYTES, SAMPLE_BYTES):
        sample = lanes.load(strip + offset)
        if keep:
            lanes.store(kept + offset, sample)
        lanes.store(strip + offset, sample * lanes.load(screen + offset))


@inlined
def _screen_adjoint(strip: int, screen: int, kept: int, gradient: int, samples: int, add: bool) -> None:
    """Multiplies a strip by a screen's conjugate. With `add`, it first adds to the screen's gradient."""
    for offset in range(0, samples * SAMPLE_BYTES, SAMPLE_BYTES):
        sample = lanes.load(strip + offset)
        if add:
            term = sample * lanes.conjugate(lanes.load(kept + offset))
            lanes.store(gradient + offset, lanes.load(gradient + offset) + term)
        lanes.store(strip + offset, sample * lanes.conjugate(lanes.load(screen + offset)))


@inlined
def _address(operand: Any, places: Any, field: int, strip: int) -> int:
    place = places[operand.area]
    address: int = place.address + field * place.per_field + operand.offset + strip * operand.per_strip
    return address


@inlined
def _run_stage(step: Any, places: Any, field: int, strip: int) -> None:
    source = _address(step.source, places, field, strip)
    target = _address(step.target, places, field, strip)
    factors = _address(step.factors, places, field, strip)
    if step.operation == Operation.FIRST_STAGE:
        _first_stage(step.width, source, target, factors, step.butterflies, 0, 1, step.samples)
    elif step.operation == Operation.STAGE:
        _stage(step.width, source, target, factors, step.butterflies, 0, step.blocks, 0)
    elif step.operation == Operation.LAST_STAGE:
        _last_stage(step.width, source, target, factors, 1, 0, step.blocks, 0)
    elif step.operation == Operation.FILTER_STAGE:
        _filter_stage(step.width, source, target, factors, 1, 1, step.blocks, 0)
    elif step.operation == Operation.LAST_STAGE_ADJOINT:
        _last_stage_adjoint(step.width, source, target, factors, 1, 0, step.blocks, 0)
    else:
        _stage_adjoint(step.width, source, target, factors, step.butterflies, 0, step.blocks, 0)


@inlined
def _run_other(step: Any, places: Any, field: int, strip: int, lines: int) -> None:
    operation = step.operation
    source = _address(step.source, places, field, strip)
    target = _address(step.target, places, field, strip)
    factors = _address(step.factors, places, field, strip)
    kept = _address(step.kept, places, field, strip)
    if operation <= Operation.READ_REAL:
        _read(source, target, step.samples, step.stride, lines, operation == Operation.READ_REAL)
    elif operation <= Operation.WRITE_INTENSITY:
        _write(source, target, step.samples, step.stride, lines, operation == Operation.WRITE_INTENSITY)
    elif operation == Operation.COPY:
        lanes.copy_bytes(source, target, step.samples * SAMPLE_BYTES)
    elif operation == Operation.TURN:
        _turn(source, target, step.samples, step.stride)
    elif operation == Operation.MATRIX:
        columns = _address(step.columns, places, field, strip)
        _matrix(source, target, factors, columns, step.samples, step.width)
    elif operation <= Operation.SCREEN_AND_KEEP:
        _screen(target, factors, kept, step.samples, operation == Operation.SCREEN_AND_KEEP)
    else:
        gradient = _address(step.gradient, places, field, strip)
        _screen_adjoint(target, factors, kept, gradient, step.samples, operation == Operation.SCREEN_GRADIENT)


def run_sweeps(
    sweep_table: Any,
    instruction_table: Any,
    place_table: Any,
    sweep_count: int,
    first_field: int,
    end_field: int,
    claimed: int,
    finished: int,
) -> None:
    """Takes the fields `first_field` up to `end_field` through every sweep.

    The three tables point to arrays of `SWEEP`, `INSTRUCTION` and `PLACE`. `claimed` and `finished` are the
    addresses of two counters of strips, which start at zero. Threads that are given the same counters share
    the work: each claims the next strip that is free, so none waits for a thread that has yet to wake.
    """
    sweeps = carray(sweep_table, UNCHECKED_LENGTH)
    instructions = carray(instruction_table, UNCHECKED_LENGTH)
    places = carray(place_table, UNCHECKED_LENGTH)
    earlier_strips = 0
    claim = lanes.count_up(claimed)
    for field in range(first_field, end_field):
        for number in range(sweep_count):
            sweep = sweeps[number]
            strips = (sweep.lines + LANES - 1) // LANES
            while claim < earlier_strips + strips:
                # A strip is made from all those of the sweep before.
                while lanes.read_count(finished) < earlier_strips:
                    pass
                strip = claim - earlier_strips
                lines = min(LANES, sweep.lines - strip * LANES)
                for index in range(sweep.first, sweep.end):
                    step = instructions[index]
                    if step.operation >= Operation.FIRST_STAGE:
                        _run_stage(step, places, field, strip)
                    else:
                        _run_other(step, places, field, strip, lines)
                lanes.count_up(finished)
                claim = lanes.count_up(claimed)
            earlier_strips += strips
