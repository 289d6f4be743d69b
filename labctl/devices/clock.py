"""Time on a real table, and on a simulated one, where waiting costs nothing."""

import time
from contextlib import suppress
from pathlib import Path

from labctl.files import write_file

# The system's sleep overshoots by up to about this much, so the end of a wait is polled.
POLLED_S = 0.001


class RealClock:
    """Implements `Clock` for a real table."""

    def now_s(self) -> float:
        """Returns the seconds since an arbitrary start."""
        return time.perf_counter()

    def sleep(self, duration_s: float) -> None:
        """Waits for `duration_s` seconds, and never for less."""
        end_s = time.perf_counter() + duration_s
        if duration_s > POLLED_S:
            time.sleep(duration_s - POLLED_S)
        while time.perf_counter() < end_s:
            time.sleep(0)


class VirtualClock:
    """Implements `Clock`, and moves only when slept on. With a file, it goes on from its last save."""

    def __init__(self, file: Path | None = None) -> None:
        self._file = file
        self._now_s = self._saved_s()

    def now_s(self) -> float:
        """Returns the simulated seconds that have passed on this bench."""
        return self._now_s

    def sleep(self, duration_s: float) -> None:
        """Moves the clock on by `duration_s` seconds, and returns at once."""
        self._now_s += max(duration_s, 0)

    def save(self) -> None:
        """Stores the time in the clock's file, if it has one."""
        # Another command may have run the same bench further meanwhile.
        if self._file and self._now_s > self._saved_s():
            write_file(self._file, repr(self._now_s))

    def _saved_s(self) -> float:
        with suppress(FileNotFoundError, ValueError):
            return float(self._file.read_bytes()) if self._file else 0
        return 0
