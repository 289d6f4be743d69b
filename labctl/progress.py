"""How a long job tells its caller where it is."""

from collections.abc import Callable

# Called with a stage's name, the units done and the units in all.
Progress = Callable[[str, int, int], None]


def no_progress(stage: str, done: int, total: int) -> None:
    pass
