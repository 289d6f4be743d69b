"""Time on a real table, and on a simulated one, where waiting costs nothing."""

import time
from contextlib import suppress
from pathlib import Path

from labctl.files import write_atomically

# The system's sleep overshoots by up to about this much, so the end of a wait is polled.
POLLED_S = 0.001


class RealClock:
    def now_s(self) -> float:
        return time.perf_counter()

    def sleep(self, duration_s: float) -> None:
        end_s = time.perf_counter() + duration_s
        if duration_s > POLLED_S:
            time.sleep(duration_s - POLLED_S)
        while time.perf_counter() < end_s:
            time.sleep(0)


class VirtualClock:
    """Moves only when slept on. With a file, it goes on from where it was last saved."""

    def __init__(self, file: Path | None = None) -> None:
        self._file = file
        self._now_s = self._saved_s()

    def now_s(self) -> float:
        return self._now_s

    def sleep(self, duration_s: float) -> None:
        self._now_s += max(duration_s, 0)

    def save(self) -> None:
        # Another command may have run the same bench further meanwhile.
        if self._file and self._now_s > self._saved_s():
            with write_atomically(self._file) as file:
                file.write(repr(self._now_s).encode())

    def _saved_s(self) -> float:
        with suppress(FileNotFoundError, ValueError):
            return float(self._file.read_bytes()) if self._file else 0
        return 0
