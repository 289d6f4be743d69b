"""Loads machine code from the user's cache folder, and compiles it if it is not there.

Only compiling imports numba, which takes a third of a second and 80 MB.
"""

import ctypes
import hashlib
import importlib.util
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np
import platformdirs
from filelock import FileLock
from llvmlite import binding as llvm
from numpy.typing import DTypeLike

from labctl.optics.fused import processor
from labctl.optics.fused.instructions import INSTRUCTION, PLACE, SWEEP
from labctl.progress import Progress, no_progress

STAGE = "Compiling for this processor, once"
# The files of this package that shape the machine code.
INLINED = ("butterflies", "factors", "instructions", "lanes", "object_code", "processor")
CHECKSUM_BYTES = hashlib.sha256().digest_size

_lock = threading.Lock()


class CompiledFunction:
    """A function of plain loops that numba compiles, once for each processor. It releases Python's lock.

    It may not allocate, raise or return anything, and it may call only functions of its own module and of
    `lanes.py`. A `range` needs a constant step, since a step of zero would raise. It gets each array as a
    pointer, which it can index or give to `numba.carray`.

    Args:
        module: The full name of its module, which is imported only to compile it.
        name: Its name there.
        arrays: The type of each of its first arguments, which are C-contiguous arrays.
        integers: How many further arguments it has, which are integers.
    """

    def __init__(self, module: str, name: str, arrays: Sequence[DTypeLike], integers: int) -> None:
        self._module = module
        self._name = name
        self._arrays = [np.dtype(each) for each in arrays]
        self._integers = integers
        self._function: Callable[..., None] | None = None
        self._engine: Any = None

    def __call__(self, *arguments: Any) -> None:
        """Runs the function, which checks no index. An array of another type or order is refused."""
        count = len(self._arrays)
        addresses = []
        for array, dtype in zip(arguments[:count], self._arrays, strict=True):
            if array.dtype != dtype or not array.flags.c_contiguous:
                raise TypeError(f"{self._name} needs a C-contiguous array of {dtype}.")
            addresses.append(array.ctypes.data)
        function = self._function or self.load()
        function(*addresses, *arguments[count:])

    def load(self, progress: Progress = no_progress) -> Callable[..., None]:
        """Returns the function as machine code.

        If that is not in the cache, it is compiled, which takes some seconds and is reported to `progress`. A
        second process waits for the first, and loads its result. Where the cache cannot be written, each
        process compiles for itself.
        """
        with _lock:
            if self._function is None:
                # The engine holds the code in memory, so it must live as long as the function.
                self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), processor.target_machine())
                self._engine.add_object_file(llvm.ObjectFileRef.from_data(self._machine_code(progress)))
                self._engine.finalize_object()
                arrays = [ctypes.c_void_p] * len(self._arrays)
                signature = ctypes.CFUNCTYPE(None, *arrays, *[ctypes.c_int64] * self._integers)
                self._function = signature(self._engine.get_function_address(self._name))
            return self._function

    def cache_file(self) -> Path:
        """Returns where the machine code for this processor, this LLVM and this source code is kept."""
        target = (llvm.get_process_triple(), processor.NAME, processor.FEATURES, llvmlite.__version__)
        digest = hashlib.sha256(repr((target, self._arrays, self._integers)).encode())
        for module in (self._module, *(f"{__package__}.{name}" for name in INLINED)):
            found = importlib.util.find_spec(module)
            assert found is not None
            digest.update(Path(str(found.origin)).read_bytes())
        folder = platformdirs.user_cache_path("labctl", appauthor=False) / "kernels"
        return folder / f"{self._name}-{digest.hexdigest()[:16]}"

    def _machine_code(self, progress: Progress) -> bytes:
        file = self.cache_file()
        if code := _stored(file):
            return code
        with ExitStack() as stack:
            with suppress(OSError):
                file.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(file.with_suffix(".lock")))
            if code := _stored(file):
                return code
            progress(STAGE, 0, 1)
            from labctl.optics.fused.object_code import object_code

            function = getattr(importlib.import_module(self._module), self._name)
            code = object_code(function, self._arrays, self._integers)
            with suppress(OSError):
                file.write_bytes(hashlib.sha256(code).digest() + code)
            progress(STAGE, 1, 1)
            return code


def _stored(file: Path) -> bytes | None:
    """Returns the code in `file`, or None if it is missing, half written or damaged."""
    try:
        content = file.read_bytes()
    except OSError:
        return None
    code = content[CHECKSUM_BYTES:]
    return code if hashlib.sha256(code).digest() == content[:CHECKSUM_BYTES] else None


run_sweeps = CompiledFunction(f"{__package__}.interpreter", "run_sweeps", [SWEEP, INSTRUCTION, PLACE], 5)
evaluate_forms = CompiledFunction(f"{__package__}.form_loops", "evaluate_forms", [np.float32] * 4, 3)
sum_outer_products = CompiledFunction(f"{__package__}.form_loops", "sum_outer_products", [np.float32] * 4, 7)


def load_kernel(progress: Progress = no_progress) -> None:
    """Loads all the machine code that training and scoring need, and tells `progress` if it must compile."""
    for function in (run_sweeps, evaluate_forms, sum_outer_products):
        function.load(progress)
