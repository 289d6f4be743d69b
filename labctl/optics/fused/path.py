"""A list of steps, ready to run on batches of fields."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labctl.optics.fused.instructions import Area, Operation
from labctl.optics.fused.program import Program
from labctl.optics.fused.running import Bytes, aligned_zeros, run_program
from labctl.optics.fused.steps import LineScreen, PathStep, Screen
from labctl.optics.fused.sweeps import PlacedScreen, Sweep, SweepPlan, adjoint_sweeps

Fields = NDArray[np.complex64]


@dataclass(frozen=True)
class PackedScreen:
    """A screen's values as strips. `FusedPath.pack` makes it, and it serves for any number of runs."""

    place: PlacedScreen
    strips: Bytes


class FusedPath:
    """Takes fields of `shape`, (rows, columns), through `steps`, in single precision.

    Attributes:
        input_shape: The same as `shape`.
        output_shape: The rows and columns of the fields at the end.
        kept_bytes: What `forward` keeps of each field for the screens' gradients.

    Raises:
        ValueError: A step does not fit the field that reaches it. Methods raise it for such arrays too.

    Example:
        >>> hop = [Convolution(axis, 200, spectrum) for axis in (0, 1)]
        >>> path = FusedPath((200, 200), [*hop, Screen(), *hop])
        >>> path.forward(fields, [path.pack(0, mask)], threads=2).shape
        (30, 200, 200)
    """

    def __init__(self, shape: tuple[int, int], steps: Sequence[PathStep]) -> None:
        self._plan = SweepPlan(shape, steps)
        self._steps = list(steps)
        self.input_shape = shape
        self.output_shape = self._plan.output_shape
        self.kept_bytes = self._plan.kept_bytes
        self._programs: dict[tuple[Operation | None, ...], Program] = {}
        self._variable: list[PlacedScreen] = []
        self._fixed: list[PackedScreen] = []
        screens = [step for step in steps if isinstance(step, Screen | LineScreen)]
        for screen, place in zip(screens, self._plan.screens, strict=True):
            if isinstance(screen, LineScreen) or screen.fixed is None:
                self._variable.append(place)
            else:
                self._fixed.append(self._packed(place, screen.fixed))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is built anew, since programs hold addresses that only this object keeps valid."""
        return FusedPath, (self.input_shape, self._steps)

    def pack(self, index: int, values: NDArray[Any]) -> PackedScreen:
        """Returns the complex (rows, columns) `values` of the `index`-th screen that is not fixed, packed.

        For a `LineScreen`, they are one line.
        """
        place = self._variable[index]
        if place.is_line:
            values = np.repeat(values[:, None], place.shape[1], axis=1)
        return self._packed(place, values)

    def room_to_keep(self, count: int) -> Bytes:
        """Returns memory in which `forward` can keep `count` fields. It may be sliced, and used again."""
        return aligned_zeros(count, self.kept_bytes)

    def forward(
        self,
        fields: NDArray[Any],
        screens: Sequence[PackedScreen] = (),
        threads: int = 1,
        kept: Bytes | None = None,
    ) -> Fields:
        """Returns the (count, rows, columns) fields at the end of the path.

        Args:
            fields: The (count, rows, columns) fields at its start, real or complex.
            screens: One for each screen that is not fixed, from `pack`.
            threads: The most threads to compute on.
            kept: If given, from `room_to_keep`, it is filled with what `adjoint` needs.
        """
        result = np.empty((len(fields), *self.output_shape), np.complex64)
        self._forward(fields, screens, threads, kept, result)
        return result

    def intensity(
        self, fields: NDArray[Any], screens: Sequence[PackedScreen] = (), threads: int = 1
    ) -> NDArray[np.float32]:
        """Returns the squared magnitude of what `forward` returns."""
        result = np.empty((len(fields), *self.output_shape), np.float32)
        self._forward(fields, screens, threads, None, result)
        return result

    def adjoint(
        self,
        gradient: NDArray[Any],
        screens: Sequence[PackedScreen] = (),
        threads: int = 1,
        kept: Bytes | None = None,
        to_input: bool = True,
    ) -> tuple[Fields | None, list[Fields]]:
        """Sends a gradient back along the path. Gradients are d/d(real) + i d/d(imaginary), as in torch.

        Args:
            gradient: The (count, rows, columns) gradient of a real number with respect to `forward`'s result.
            screens: Those that `forward` was given.
            threads: The most threads to compute on. The same number gives the same result to the last bit.
            kept: What `forward` kept. Without it, the screens get no gradients.
            to_input: Whether the gradient of the input fields is wanted.

        Returns:
            The gradient of the input fields, or None; and that of each `Screen` that is not fixed, summed
            over the fields, or an empty list.
        """
        count = len(gradient)
        each_field: dict[int, NDArray[Any]] = {
            Area.INPUT: _checked(gradient, (count, *self.output_shape), np.complex64)
        }
        shared = self._screen_areas(screens)
        has_gradients = kept is not None and self.kept_bytes > 0
        if not has_gradients and not to_input:
            return None, []
        for_input = None
        if to_input:
            for_input = np.empty((count, *self.input_shape), np.complex64)
            each_field[Area.OUTPUT] = for_input
        if kept is not None:
            each_field[Area.KEPT] = self._checked_room(kept, count)
            shared[Area.GRADIENTS] = aligned_zeros(self.kept_bytes)
        write = Operation.WRITE_COMPLEX if to_input else None
        screen = Operation.SCREEN_GRADIENT if has_gradients else Operation.SCREEN_ADJOINT
        program = self._program(Operation.READ_COMPLEX, write, screen)
        run_program(program, count, threads, each_field, shared)
        if not has_gradients:
            return for_input, []
        places = [place for place in self._variable if not place.is_line]
        return for_input, [self._unpacked(place, shared[Area.GRADIENTS]) for place in places]

    def _forward(
        self,
        fields: NDArray[Any],
        screens: Sequence[PackedScreen],
        threads: int,
        kept: Bytes | None,
        result: NDArray[Any],
    ) -> None:
        count = len(fields)
        is_complex = np.iscomplexobj(fields)
        fields = _checked(fields, (count, *self.input_shape), np.complex64 if is_complex else np.float32)
        each_field: dict[int, NDArray[Any]] = {Area.INPUT: fields, Area.OUTPUT: result}
        if kept is not None:
            each_field[Area.KEPT] = self._checked_room(kept, count)
        program = self._program(
            read=Operation.READ_COMPLEX if is_complex else Operation.READ_REAL,
            write=Operation.WRITE_COMPLEX if np.iscomplexobj(result) else Operation.WRITE_INTENSITY,
            screen=Operation.SCREEN if kept is None else Operation.SCREEN_AND_KEEP,
        )
        run_program(program, count, threads, each_field, self._screen_areas(screens))

    def _program(self, read: Operation, write: Operation | None, screen: Operation) -> Program:
        if (read, write, screen) not in self._programs:
            sweeps = self._plan.sweeps
            if screen in (Operation.SCREEN_ADJOINT, Operation.SCREEN_GRADIENT):
                sweeps = adjoint_sweeps(sweeps, to_input=write is not None)
            self._programs[read, write, screen] = Program(sweeps, read, write, screen)
        return self._programs[read, write, screen]

    def _screen_areas(self, screens: Sequence[PackedScreen]) -> dict[int, NDArray[Any]]:
        if [screen.place for screen in screens] != self._variable:
            raise ValueError(f"This path needs its own {len(self._variable)} packed screens, in order.")
        return {Area.SCREENS + screen.place.number: screen.strips for screen in (*screens, *self._fixed)}

    def _checked_room(self, kept: Bytes, count: int) -> Bytes:
        if kept.shape != (count, self.kept_bytes) or not kept.flags.c_contiguous:
            raise ValueError(f"The room to keep fields in must come from room_to_keep({count}).")
        return kept

    def _packed(self, place: PlacedScreen, values: NDArray[Any]) -> PackedScreen:
        strips = aligned_zeros(place.size)
        areas: dict[int, NDArray[Any]] = {
            Area.INPUT: _checked(values, place.shape, np.complex64),
            Area.OUTPUT: strips,
        }
        run_program(_packing(place.shape, place.axis), 1, 1, {}, areas)
        return PackedScreen(place, strips)

    def _unpacked(self, place: PlacedScreen, gradients: Bytes) -> Fields:
        values = np.empty(place.shape, np.complex64)
        areas: dict[int, NDArray[Any]] = {Area.INPUT: gradients[place.offset :], Area.OUTPUT: values}
        run_program(_unpacking(place.shape, place.axis), 1, 1, {}, areas)
        return values


@cache
def _packing(shape: tuple[int, int], axis: int) -> Program:
    """Returns the program that copies a NumPy array into strips along `axis`."""
    sweep = Sweep(lines=shape[1], samples=shape[0])
    return Program([sweep], Operation.READ_COMPLEX, Operation.TURN if axis else Operation.COPY)


@cache
def _unpacking(shape: tuple[int, int], axis: int) -> Program:
    """Returns the program that copies strips along `axis` into a NumPy array. It may overwrite the strips."""
    sweeps = [Sweep(lines=shape[1], samples=shape[0])]
    if axis:
        sweeps.insert(0, Sweep(lines=shape[0], samples=shape[1]))
    return Program(sweeps, None, Operation.WRITE_COMPLEX)


def _checked(array: NDArray[Any], shape: tuple[int, ...], dtype: type) -> NDArray[Any]:
    if array.shape != shape:
        raise ValueError(f"An array of {shape} is needed here, not one of {array.shape}.")
    return np.ascontiguousarray(array, dtype)
