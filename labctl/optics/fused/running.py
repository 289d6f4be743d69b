"""Runs a program on a batch of fields, on several threads."""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labctl.optics.fused.compilation import run_sweeps
from labctl.optics.fused.instructions import PLACE, Area
from labctl.optics.fused.program import Program

Bytes = NDArray[np.uint8]

CACHE_LINE_BYTES = 64
# Waking a thread takes about as long as sweeping this much of a plane.
LEAST_BYTES_PER_THREAD = 250_000
# Past this size of the two planes, threads share each field, so that memory does not grow with their number.
MOST_BYTES_PER_THREAD = 6_000_000

# Its threads start when they are first needed, and sleep while they wait.
_pool = ThreadPoolExecutor(os.cpu_count(), "labctl-optics")
# Working memory is kept from one run to the next, since fresh pages are slow.
_spare: list[Bytes] = []


def aligned_zeros(*shape: int) -> Bytes:
    """Returns an array of zero bytes that starts on a cache line, where vectors are quickest."""
    size = math.prod(shape)
    memory = np.zeros(size + CACHE_LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE_BYTES
    return memory[start : start + size].reshape(shape)


def share(work: Callable[[int], None], parts: int) -> None:
    """Calls `work` with each number below `parts`, on as many threads, and returns when all are done."""
    futures = [_pool.submit(work, part) for part in range(1, parts)]
    try:
        work(0)
        for part, future in enumerate(futures, start=1):
            # On a busy machine, a part that has not started yet is done sooner here.
            if future.cancel():
                work(part)
            else:
                future.result()
    finally:
        # Even after Ctrl-C, no thread may go on writing into memory that is about to be freed.
        wait([future for future in futures if not future.cancel()])


def run_program(
    program: Program,
    count: int,
    threads: int,
    each_field: Mapping[int, NDArray[Any]],
    shared: Mapping[int, NDArray[Any]],
) -> None:
    """Takes `count` fields through `program`, on at most `threads` threads.

    `each_field` and `shared` give the array for each `Area`. Those in `each_field` have one entry for
    each field along their first axis. `Area.GRADIENTS` is added to, in an order that depends only on the
    program, `count` and `threads`.
    """
    places = np.zeros(max(Area.SCREENS, *shared, *each_field) + 1, PLACE)
    for area, array in shared.items():
        places[area] = (array.ctypes.data, 0)
    for area, array in each_field.items():
        places[area] = (array.ctypes.data, array.strides[0])
    sharers = max(1, min(threads, program.planes_bytes // 2 // LEAST_BYTES_PER_THREAD))
    is_large = program.planes_bytes > MOST_BYTES_PER_THREAD
    if sharers > 1 and (count < sharers or is_large):
        _share_strips(program, places, count, sharers)
    else:
        work_bytes = count * len(program.sweeps) * program.planes_bytes // 2
        parts = max(1, min(threads, count, work_bytes // LEAST_BYTES_PER_THREAD))
        _share_fields(program, places, count, parts, shared.get(Area.GRADIENTS))


def _share_fields(
    program: Program, places: NDArray[Any], count: int, parts: int, gradients: Bytes | None
) -> None:
    """Each thread takes whole fields from start to end, and has its own planes and its own sums."""
    gradient_bytes = 0 if gradients is None else gradients.size
    working_bytes = program.lines_bytes + program.planes_bytes
    with _borrowed(parts, working_bytes + gradient_bytes) as memory:

        def work(part: int) -> None:
            own = places.copy()
            own[Area.LINES] = (memory[part].ctypes.data, 0)
            own[Area.PLANES] = (memory[part].ctypes.data + program.lines_bytes, 0)
            if part and gradient_bytes:
                memory[part, working_bytes:] = 0
                own[Area.GRADIENTS] = (memory[part].ctypes.data + working_bytes, 0)
            first = count * part // parts
            end = count * (part + 1) // parts
            _run(program, own, first, end, _new_counters())

        share(work, parts)
        if gradients is not None:
            total = gradients.view(np.float32)
            # The spare lanes of the last strip may hold anything.
            with np.errstate(all="ignore"):
                for sums in memory[1:, working_bytes:]:
                    total += sums.view(np.float32)


def _share_strips(program: Program, places: NDArray[Any], count: int, parts: int) -> None:
    """The threads take each field together, and each claims one strip after another."""
    with _borrowed(1, program.planes_bytes + parts * program.lines_bytes) as memory:
        places[Area.PLANES] = (memory.ctypes.data, 0)
        own = np.tile(places, (parts, 1))
        lines = memory.ctypes.data + program.planes_bytes
        own["address"][:, Area.LINES] = lines + program.lines_bytes * np.arange(parts)
        counters = _new_counters()
        share(lambda part: _run(program, own[part], 0, count, counters), parts)


def _new_counters() -> NDArray[np.int64]:
    """Returns room for two counters, which lie in different cache lines."""
    return np.zeros((2, CACHE_LINE_BYTES // 8), np.int64)


def _run(program: Program, places: NDArray[Any], first: int, end: int, counters: NDArray[np.int64]) -> None:
    claimed = counters.ctypes.data
    finished = claimed + CACHE_LINE_BYTES
    run_sweeps(
        program.sweeps, program.instructions, places, len(program.sweeps), first, end, claimed, finished
    )


@contextmanager
def _borrowed(parts: int, size: int) -> Iterator[Bytes]:
    try:
        memory = _spare.pop()
    except IndexError:
        memory = aligned_zeros(0)
    if memory.size < parts * size:
        memory = aligned_zeros(parts * size)
    try:
        yield memory[: parts * size].reshape(parts, size)
    finally:
        _spare.append(memory)
