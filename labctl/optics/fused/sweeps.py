"""Groups the steps of a light path into sweeps, with as few changes of axis as possible."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from labctl.optics.fused.processor import LANES, strip_bytes, strips_of
from labctl.optics.fused.steps import LineScreen, LineStep, PathStep, Screen


@dataclass(frozen=True)
class PlacedScreen:
    """A screen as a sweep meets it.

    Attributes:
        number: Its place among the path's screens.
        shape: Its rows and columns.
        axis: The axis along which its strips run.
        offset: Where the light arriving at it, and its gradient, are stored among those of all the screens,
            in bytes. It is None for a screen that has no gradient.
        is_line: Whether it is a `LineScreen`. Its shape and axis are then those of one strip that serves all.
    """

    number: int
    shape: tuple[int, int]
    axis: int
    offset: int | None
    is_line: bool = False

    @property
    def size(self) -> int:
        """The bytes that it takes as strips."""
        return strips_of(self.shape[1 - self.axis]) * strip_bytes(self.shape[self.axis])


@dataclass
class Sweep:
    """The `steps` that are applied together to each of `lines` lines, which start with `samples` samples."""

    lines: int
    samples: int
    steps: list[LineStep | PlacedScreen] = field(default_factory=list)


class SweepPlan:
    """The sweeps that take a field of `shape` through `steps`.

    They run along axes 0 and 1 in turn. The first and the last run along axis 0, where the lanes are
    neighbours in a NumPy array.

    Attributes:
        sweeps: The sweeps, in order.
        screens: Every screen, in order.
        kept_bytes: The size of one field at all the screens that have a gradient.
        output_shape: The rows and columns of the field at the end.

    Raises:
        ValueError: A step does not fit the field that reaches it.
    """

    def __init__(self, shape: tuple[int, int], steps: Sequence[PathStep]) -> None:
        self.sweeps = [Sweep(lines=shape[1], samples=shape[0])]
        self.screens: list[PlacedScreen] = []
        self.kept_bytes = 0
        self._shape = list(shape)
        self._axis = 0
        screen_count = 0
        # Each step waits with the number that it has if it is a screen.
        waiting: list[tuple[LineStep | LineScreen, int]] = []
        for step in steps:
            if isinstance(step, Screen):
                self._add_line_steps(waiting)
                waiting = []
                self._add_screen(step, screen_count)
            else:
                waiting.append((step, screen_count))
            if isinstance(step, Screen | LineScreen):
                screen_count += 1
        self._add_line_steps(waiting)
        self._turn_to(0)
        self.screens.sort(key=lambda screen: screen.number)
        self.output_shape = (self._shape[0], self._shape[1])

    def _add_line_steps(self, steps: list[tuple[LineStep | LineScreen, int]]) -> None:
        # Steps along different axes commute, so those along the present axis go first.
        for step, number in sorted(steps, key=lambda entry: entry[0].axis != self._axis):
            self._turn_to(step.axis)
            if isinstance(step, LineScreen):
                self._place(PlacedScreen(number, (self._shape[step.axis], LANES), 0, None, is_line=True))
                continue
            before, after = step.sides
            if before != self._shape[step.axis] or after < 1:
                raise ValueError(
                    f"A {type(step).__name__} from {before} to {after} samples along axis {step.axis} "
                    f"does not fit a field of {tuple(self._shape)}."
                )
            self._shape[step.axis] = after
            self.sweeps[-1].steps.append(step)

    def _add_screen(self, screen: Screen, number: int) -> None:
        offset = self.kept_bytes if screen.fixed is None else None
        placed = PlacedScreen(number, (self._shape[0], self._shape[1]), self._axis, offset)
        if offset is not None:
            self.kept_bytes += placed.size
        self._place(placed)

    def _place(self, screen: PlacedScreen) -> None:
        self.screens.append(screen)
        self.sweeps[-1].steps.append(screen)

    def _turn_to(self, axis: int) -> None:
        if axis != self._axis:
            self._axis = axis
            self.sweeps.append(Sweep(lines=self._shape[1 - axis], samples=self._shape[axis]))


def adjoint_sweeps(sweeps: Sequence[Sweep], to_input: bool) -> list[Sweep]:
    """Returns the sweeps of the adjoint. Unless it goes `to_input`, it ends with the last gradient."""
    result = []
    for sweep in reversed(sweeps):
        samples = sweep.samples
        steps: list[LineStep | PlacedScreen] = []
        for step in sweep.steps:
            if isinstance(step, PlacedScreen):
                steps.append(step)
            else:
                samples = step.sides[1]
                steps.append(step.adjoint())
        result.append(Sweep(sweep.lines, samples, steps[::-1]))
    while result and not to_input:
        last = result[-1].steps
        if not last:
            result.pop()
        elif isinstance(last[-1], PlacedScreen) and last[-1].offset is not None:
            break
        else:
            last.pop()
    return result
