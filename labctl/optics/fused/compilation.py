"""Compiles the interpreter, once for each processor and version, and keeps it in the user's cache folder."""

import hashlib
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import platformdirs
from filelock import FileLock
from numba.core import event

from labctl.optics.fused import butterflies, factors, instructions, interpreter, lanes, processor
from labctl.progress import Progress, no_progress

STAGE = "Compiling for this processor, once"
# numba itself notices a change only in the file of the function that it is given.
COMPILED_MODULES = (butterflies, factors, instructions, interpreter, lanes, processor)

_lock = threading.Lock()
_loaded: list[Callable[..., None]] = []


def load_kernel(progress: Progress = no_progress) -> Callable[..., None]:
    """Returns the compiled `interpreter.run_sweeps`, which releases Python's lock while it runs.

    If it is not in the cache, it is compiled, which takes some seconds and is reported to `progress`. A
    second process waits for the first, and loads its result. Where the cache cannot be written, each process
    compiles for itself.
    """
    with _lock:
        if not _loaded:
            with event.install_listener("numba:compile", _Announcer(progress)):
                _loaded.append(_from_cache_or_compiled())
        return _loaded[0]


def cache_folder() -> Path:
    """Returns the folder for this processor, this numba and this source code."""
    digest = hashlib.sha256(f"{numba.__version__} {processor.FEATURES}".encode())
    for module in COMPILED_MODULES:
        digest.update(Path(str(module.__file__)).read_bytes())
    return platformdirs.user_cache_path("labctl", appauthor=False) / "kernels" / digest.hexdigest()[:16]


def _from_cache_or_compiled() -> Callable[..., None]:
    folder = cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):
            return _compile(folder)
    except OSError:
        return _compile(None)


def _compile(folder: Path | None) -> Callable[..., None]:
    tables = (instructions.SWEEP, instructions.INSTRUCTION, instructions.PLACE)
    arrays = [numba.from_dtype(table)[::1] for table in tables]
    signature = numba.void(*arrays, *[numba.int64] * 4)
    settings: Any = numba.config
    # numba reads this setting when a function is decorated, so other users of numba keep their own folder.
    usual_folder = settings.CACHE_DIR
    settings.CACHE_DIR = str(folder)
    try:
        kernel: Any = numba.njit(nogil=True, cache=folder is not None, error_model="numpy")(
            interpreter.run_sweeps
        )
    finally:
        settings.CACHE_DIR = usual_folder
    kernel.compile(signature)
    kernel.disable_compile()
    compiled: Callable[..., None] = kernel
    return compiled


class _Announcer(event.Listener):
    """numba tells its listeners of a compilation, but not of loading one from the cache."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def on_start(self, event: Any) -> None:
        self._report(event, done=0)

    def on_end(self, event: Any) -> None:
        self._report(event, done=1)

    def _report(self, event: Any, done: int) -> None:
        if event.data["dispatcher"].py_func is interpreter.run_sweeps:
            self._progress(STAGE, done, 1)
