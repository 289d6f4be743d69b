"""Cutting a stream of patterns into chunks: large enough to be fast, small enough to be stopped."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence

from labctl.devices.config import BenchConfig
from labctl.devices.control import Frame, Pattern
from labctl.devices.panel import checked_pattern

MAX_CHUNK_FRAMES = 256
CHUNK_BYTES = 8 << 20
CHUNK_S = 0.1
# Begins the id of a batch that its caller did not name.
UNNAMED = "unnamed-"


def new_acquisition_id() -> str:
    """Returns a random name for a batch, which never recurs."""
    return UNNAMED + os.urandom(16).hex()


class Chunker:
    """Starts with one pattern a chunk, and grows as far as the pace of the frames that return allows."""

    def __init__(self, config: BenchConfig, patterns: Iterable[Pattern | None]) -> None:
        self.count = 0
        self._config = config
        self._patterns = patterns
        self._size = 1
        self._last_s = time.perf_counter()

    def __iter__(self) -> Iterator[tuple[int, list[Pattern | None]]]:
        """Each chunk, with the index of its first frame."""
        # A generator may draw its next pattern into the array that it has just handed over.
        may_reuse = not isinstance(self._patterns, list | tuple)
        chunk: list[Pattern | None] = []
        size_bytes = 0
        for pattern in self._patterns:
            if pattern is not None:
                pattern = checked_pattern(self._config, pattern)
                if may_reuse:
                    pattern = Pattern(pattern.slm, pattern.levels.copy(), pattern.top_px, pattern.left_px)
                size_bytes += pattern.levels.nbytes
            chunk.append(pattern)
            self.count += 1
            if len(chunk) >= self._size or size_bytes >= CHUNK_BYTES:
                yield self.count - len(chunk), chunk
                chunk = []
                size_bytes = 0
        if chunk:
            yield self.count - len(chunk), chunk

    def returned(self, frames: Sequence[Frame]) -> None:
        """Notes that a chunk's frames have arrived, and sizes the next chunk by how long they took."""
        elapsed_s = max(time.perf_counter() - self._last_s, 1e-6)
        self._last_s += elapsed_s
        in_time = int(len(frames) * CHUNK_S / elapsed_s)
        in_space = CHUNK_BYTES // frames[0].counts.nbytes
        self._size = max(1, min(4 * len(frames), in_time, in_space, MAX_CHUNK_FRAMES))
