"""The width of the processor's vectors, and the sizes in memory that follow from it."""

import numba
from numba.core.codegen import get_host_cpu_features

_chosen: str | None = getattr(numba.config, "CPU_FEATURES")  # noqa: B009
FEATURES: str = get_host_cpu_features() if _chosen is None else _chosen  # type: ignore[no-untyped-call]


def _lanes(features: list[str]) -> int:
    if "+avx512f" in features:
        return 16
    if "+avx" in features or "+avx2" in features:
        return 8
    # NEON and SSE.
    return 4


LANES = _lanes(FEATURES.split(","))
VECTOR_BYTES = 4 * LANES
# A sample is one complex number of each line in a strip: a vector of real parts and one of imaginary parts.
SAMPLE_BYTES = 2 * VECTOR_BYTES


def strips_of(lines: int) -> int:
    """Returns how many strips hold this many lines."""
    return -(-lines // LANES)


def strip_bytes(samples: int) -> int:
    """Returns the size of a strip of this many samples, which is stored as whole squares of `LANES`."""
    return strips_of(samples) * LANES * SAMPLE_BYTES
