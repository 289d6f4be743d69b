"""Translates sweeps into the tables that the interpreter carries out."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from labctl.optics.fused.factors import frequency_order, radices_of, twiddles
from labctl.optics.fused.instructions import INSTRUCTION, SWEEP, Area, Operation
from labctl.optics.fused.processor import LANES, SAMPLE_BYTES, strip_bytes, strips_of
from labctl.optics.fused.steps import Convolution, LineMatrix, LineStep, Transform, on_quick_length
from labctl.optics.fused.sweeps import PlacedScreen, Sweep

# A longer strip is transformed in blocks of at most this size, each of which stays in the nearest cache.
BLOCK_BYTES = 42_000


class Operand(NamedTuple):
    """A place in memory. `instructions.OPERAND` explains it."""

    area: int
    offset: int = 0
    per_strip: int = 0

    def moved(self, samples: int) -> "Operand":
        """Returns the place that is this many samples further along the strip."""
        return self._replace(offset=self.offset + samples * SAMPLE_BYTES)


class Program:
    """The instructions for a list of sweeps.

    Args:
        sweeps: What to do.
        read: The operation that fetches a field from `Area.INPUT`, or None if that is in strips already.
        write: The operation that delivers it to `Area.OUTPUT`, or None if it is not wanted. `COPY` delivers
            strips, and `TURN` strips of the other axis.
        screen: The operation for the screens that are not fixed.

    Attributes:
        sweeps: The array of `SWEEP`.
        instructions: The array of `INSTRUCTION`.
        lines_bytes: The size that `Area.LINES` must have.
        planes_bytes: The size that `Area.PLANES` must have.
    """

    def __init__(
        self,
        sweeps: Sequence[Sweep],
        read: Operation | None,
        write: Operation | None,
        screen: Operation = Operation.SCREEN,
    ) -> None:
        self._screen_operation = screen
        self._rows: list[NDArray[Any]] = []
        # The instructions hold these tables' addresses, so they must live as long.
        self._constants: list[NDArray[Any]] = []
        plane_bytes = max(
            (strips_of(each.lines) * strip_bytes(each.samples) for each in sweeps[1:]), default=0
        )
        self._line_bytes = strip_bytes(max(map(_longest_line, sweeps)))
        self.lines_bytes = 2 * self._line_bytes
        self.planes_bytes = 2 * plane_bytes
        self.sweeps = np.zeros(len(sweeps), SWEEP)
        for number, sweep in enumerate(sweeps):
            first = len(self._rows)
            # Where the strip is at present, and how many samples it has.
            self._strip = Operand(Area.PLANES, number % 2 * plane_bytes, strip_bytes(sweep.samples))
            self._samples = sweep.samples
            if number == 0:
                self._read(read, sweep.lines)
            for step in sweep.steps:
                self._apply(step)
            if number + 1 < len(sweeps):
                self._turn(Area.PLANES, (number + 1) % 2 * plane_bytes, sweep.lines)
            elif write is not None:
                self._write(write, sweep.lines)
            self.sweeps[number] = (first, len(self._rows), sweep.lines)
        self.instructions = np.concatenate(self._rows, dtype=INSTRUCTION)

    def _add(self, operation: Operation, **arguments: int | Operand) -> None:
        row = np.zeros(1, INSTRUCTION)
        row["operation"] = operation
        for name, value in arguments.items():
            row[name] = value
        self._rows.append(row)

    def _constant(self, table: NDArray[Any]) -> Operand:
        table = np.ascontiguousarray(table)
        self._constants.append(table)
        return Operand(Area.CONSTANTS, table.ctypes.data)

    def _other_line(self) -> Operand:
        """Returns a working strip that is not the present one."""
        first = Operand(Area.LINES)
        return Operand(Area.LINES, self._line_bytes) if self._strip == first else first

    def _read(self, operation: Operation | None, lines: int) -> None:
        if operation is None:
            self._strip = Operand(Area.INPUT, per_strip=strip_bytes(self._samples))
            return
        item_bytes = 4 if operation == Operation.READ_REAL else 8
        array = Operand(Area.INPUT, per_strip=LANES * item_bytes)
        self._strip = Operand(Area.LINES)
        self._add(
            operation, source=array, target=self._strip, samples=self._samples, stride=lines * item_bytes
        )

    def _write(self, operation: Operation, lines: int) -> None:
        if operation == Operation.TURN:
            self._turn(Area.OUTPUT, 0, lines)
            return
        if operation == Operation.COPY:
            strips = Operand(Area.OUTPUT, per_strip=strip_bytes(self._samples))
            self._add(operation, source=self._strip, target=strips, samples=self._samples)
            return
        item_bytes = 4 if operation == Operation.WRITE_INTENSITY else 8
        array = Operand(Area.OUTPUT, per_strip=LANES * item_bytes)
        self._add(
            operation, source=self._strip, target=array, samples=self._samples, stride=lines * item_bytes
        )

    def _turn(self, area: Area, offset: int, lines: int) -> None:
        plane = Operand(area, offset, per_strip=LANES * SAMPLE_BYTES)
        stride = strip_bytes(lines)
        self._add(Operation.TURN, source=self._strip, target=plane, samples=self._samples, stride=stride)

    def _apply(self, step: LineStep | PlacedScreen) -> None:
        if isinstance(step, PlacedScreen):
            self._screen(step)
            return
        if isinstance(step, LineMatrix):
            self._matrix(step)
        elif isinstance(step, Convolution):
            spectrum = on_quick_length(step.spectrum, 0, step.side)
            reordered = spectrum[frequency_order(len(spectrum))] / len(spectrum)
            self._transform(len(spectrum), reordered.astype(np.complex64))
        elif isinstance(step, Transform):
            self._transform(step.length, None)
        else:
            self._inverse_stages(radices_of(step.transform.length), start=0, blocks=1)
        self._samples = step.sides[1]

    def _screen(self, screen: PlacedScreen) -> None:
        per_strip = strip_bytes(self._samples)
        operation = self._screen_operation
        if screen.offset is None:
            is_adjoint = operation in (Operation.SCREEN_ADJOINT, Operation.SCREEN_GRADIENT)
            operation = Operation.SCREEN_ADJOINT if is_adjoint else Operation.SCREEN
        self._add(
            operation,
            target=self._strip,
            factors=Operand(Area.SCREENS + screen.number, 0, 0 if screen.is_line else per_strip),
            kept=Operand(Area.KEPT, screen.offset or 0, per_strip),
            gradient=Operand(Area.GRADIENTS, screen.offset or 0, per_strip),
            samples=self._samples,
        )

    def _matrix(self, step: LineMatrix) -> None:
        matrix = sparse.csr_array(step.matrix)
        counts = np.diff(matrix.indptr)
        # Shorter rows are filled up with weights of zero.
        used = np.arange(max(1, counts.max())) < counts[:, None]
        weights = np.zeros(used.shape, np.complex64)
        weights[used] = matrix.data
        columns = np.zeros(used.shape, np.int32)
        columns[used] = matrix.indices
        target = self._other_line()
        self._add(
            Operation.MATRIX,
            source=self._strip,
            target=target,
            factors=self._constant(weights),
            columns=self._constant(columns),
            samples=len(used),
            width=used.shape[1],
        )
        self._strip = target

    def _transform(self, length: int, spectrum: NDArray[np.complex64] | None) -> None:
        """Adds a forward transform. With a `spectrum`, it adds the product and the inverse transform too.

        The forward stages split by frequency and the inverse ones by time, so nothing needs reordering.
        """
        radix, *rest = radices_of(length)
        source = self._strip
        if source.area != Area.LINES:
            self._strip = self._other_line()
        self._stage(Operation.FIRST_STAGE, [radix, *rest], 0, 1, source=source, samples=self._samples)
        if rest:
            self._later_stages(rest, 0, radix, spectrum)
        elif spectrum is not None:
            self._matrix(LineMatrix(0, np.diag(spectrum)))
        if spectrum is not None:
            self._stage(Operation.STAGE_ADJOINT, [radix, *rest], start=0, blocks=1)

    def _later_stages(
        self, radices: list[int], start: int, blocks: int, spectrum: NDArray[np.complex64] | None
    ) -> None:
        """Transforms `blocks` blocks from sample `start` on, each as long as the product of `radices`."""
        if len(radices) == 1 and spectrum is None:
            self._stage(Operation.LAST_STAGE, radices, start, blocks)
        elif len(radices) == 1 and spectrum is not None:
            self._stage(Operation.FILTER_STAGE, radices, start, blocks, table=spectrum[start:])
        else:
            for first, count in _groups(radices, start, blocks):
                self._stage(Operation.STAGE, radices, first, count)
                self._later_stages(radices[1:], first, count * radices[0], spectrum)
                if spectrum is not None:
                    self._stage(Operation.STAGE_ADJOINT, radices, first, count)

    def _inverse_stages(self, radices: list[int], start: int, blocks: int) -> None:
        if len(radices) == 1:
            self._stage(Operation.LAST_STAGE_ADJOINT, radices, start, blocks)
            return
        for first, count in _groups(radices, start, blocks):
            self._inverse_stages(radices[1:], first, count * radices[0])
            self._stage(Operation.STAGE_ADJOINT, radices, first, count)

    def _stage(
        self,
        operation: Operation,
        radices: list[int],
        start: int,
        blocks: int,
        table: NDArray[np.complex64] | None = None,
        **arguments: int | Operand,
    ) -> None:
        """Adds the stage of the first of `radices`. Its factors are `table`, or else its twiddles."""
        butterflies = math.prod(radices[1:])
        self._add(
            operation,
            target=self._strip.moved(start),
            factors=self._constant(twiddles(radices[0], butterflies) if table is None else table),
            width=radices[0],
            butterflies=butterflies,
            blocks=blocks,
            **arguments,
        )


def _groups(radices: list[int], start: int, blocks: int) -> list[tuple[int, int]]:
    """Returns the first sample and the number of blocks of each group that fits the cache."""
    length = math.prod(radices)
    size = max(1, BLOCK_BYTES // (length * SAMPLE_BYTES))
    return [(start + block * length, min(size, blocks - block)) for block in range(0, blocks, size)]


def _longest_line(sweep: Sweep) -> int:
    longest = sweep.samples
    for step in sweep.steps:
        if isinstance(step, Convolution):
            longest = max(longest, len(on_quick_length(step.spectrum, 0, step.side)))
        elif not isinstance(step, PlacedScreen):
            longest = max(longest, *step.sides)
    return longest
