"""The processor to compile for, the width of its vectors, and the sizes in memory that follow from it."""

import os
from typing import Any

from llvmlite import binding as llvm

# numba's own variables, with which another processor can stand in for this one.
NAME: str = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()


def _features() -> str:
    if "NUMBA_CPU_FEATURES" in os.environ:
        return os.environ["NUMBA_CPU_FEATURES"]
    try:
        return str(llvm.get_host_cpu_features().flatten())
    except RuntimeError:
        # LLVM cannot list them on every system, and then goes by the processor's name.
        return ""


def _lanes(features: list[str]) -> int:
    if "+avx512f" in features:
        return 16
    if "+avx" in features or "+avx2" in features:
        return 8
    # NEON and SSE.
    return 4


FEATURES = _features()
LANES = _lanes(FEATURES.split(","))
VECTOR_BYTES = 4 * LANES
# A sample is one complex number of each line in a strip: a vector of real parts and one of imaginary parts.
SAMPLE_BYTES = 2 * VECTOR_BYTES
# Real matrices are multiplied in tiles of ROWS x WIDTH sums, which take 12 registers, for so many images.
ROWS = 6
WIDTH = 2 * LANES
BLOCK_IMAGES = 128


def strips_of(lines: int) -> int:
    """Returns how many strips hold this many lines."""
    return -(-lines // LANES)


def strip_bytes(samples: int) -> int:
    """Returns the size of a strip of this many samples, which is stored as whole squares of `LANES`."""
    return strips_of(samples) * LANES * SAMPLE_BYTES


def target_machine() -> Any:
    """Returns LLVM's description of the processor, with the settings that numba uses for code in memory."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    is_x86 = llvm.get_process_triple().startswith("x86")
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=NAME, features=FEATURES, opt=3, reloc="static" if is_x86 else "default", jit=True
    )
