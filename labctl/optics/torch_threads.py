"""How work is divided: into chunks, and between torch's own threads and those of labctl's compiled loops."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits

# On planes up to this size, waking a second thread for each of torch's operations costs more than it saves.
MOST_NEURONS_FOR_ONE_THREAD = 100_000
# A processor wants chunks that fit its cache. A GPU wants few, since it waits for Python between them.
GPU_CHUNK_SCALE = 8

_this_thread = threading.local()


def chunk_scale(device: torch.device) -> int:
    """Returns how many times as large as on the processor a chunk of work should be on `device`."""
    return 1 if device.type == "cpu" else GPU_CHUNK_SCALE


def kernel_threads() -> int:
    """Returns how many threads the compiled loops may use, which is as many as torch has been given."""
    return getattr(_this_thread, "kernel_threads", None) or torch.get_num_threads()


@contextmanager
def drawing_panels(neurons: tuple[int, int]) -> Iterator[None]:
    """Holds torch to one thread while it draws small panels of (rows, columns) `neurons`.

    The compiled loops keep all their threads, and other Python threads are not affected.
    """
    if math.prod(neurons) > MOST_NEURONS_FOR_ONE_THREAD:
        yield
        return
    _this_thread.kernel_threads = torch.get_num_threads()
    try:
        with threadpool_limits(1, user_api="openmp"):
            yield
    finally:
        _this_thread.kernel_threads = None
