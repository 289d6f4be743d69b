"""How a Fourier transform of a given length is split into stages, and which lengths are quick."""

import math
from functools import cache

import numpy as np
from numpy.typing import NDArray

from labctl.optics.fused.processor import LANES

# For each radix, roughly the instructions that a stage takes for each sample.
STAGE_COSTS = {2: 8.0, 3: 10.7, 4: 11.0, 5: 13.6, 6: 15.0, 7: 16.5, 8: 14.5, 9: 18.0, 10: 18.5, 11: 22.0}
RADICES = tuple(STAGE_COSTS)
# AVX2 has 16 registers, where AVX-512 and NEON have 32. Its larger butterflies spill into memory.
SPILL_COST = 2.5 if LANES == 8 else 0
LARGEST_RADIX_WITHOUT_SPILLS = 6


@cache
def _cheapest(length: int) -> tuple[float, tuple[int, ...]]:
    """Returns the least cost for each sample, and the radices that have it. The cost may be infinite."""
    if length == 1:
        return 0, ()
    best: tuple[float, tuple[int, ...]] = (math.inf, ())
    for radix in RADICES:
        if length % radix == 0:
            cost, rest = _cheapest(length // radix)
            cost += STAGE_COSTS[radix] + SPILL_COST * max(0, radix - LARGEST_RADIX_WITHOUT_SPILLS)
            best = min(best, (cost, (radix, *rest)))
    return best


def transform_cost(length: int) -> float:
    """Returns roughly the instructions in one transform. It is infinite if a prime factor is above 11."""
    return length * _cheapest(length)[0]


def radices_of(length: int) -> list[int]:
    """Returns the radix of each stage, in the order in which a forward transform applies them.

    Raises:
        ValueError: The length is below 2, or has a prime factor above 11.
    """
    radices = _cheapest(length)[1]
    if not radices:
        raise ValueError(f"A transform's length must be a product of primes up to 11, and {length} is not.")
    # With the odd radices last, samples are seldom a power of two apart, which caches handle badly.
    return sorted(radices, key=lambda radix: (radix % 2, -radix))


def quick_length(least: int) -> int:
    """Returns the length of the cheapest transform that has at least `least` samples."""
    least = max(least, 2)
    return min(range(least, least + least // 4 + 4), key=transform_cost)


def frequency_order(length: int) -> NDArray[np.int64]:
    """Returns the frequency that a `Transform` leaves at each place, as an index into NumPy's transform."""
    order = np.zeros(1, np.int64)
    for radix in reversed(radices_of(length)):
        order = (np.arange(radix)[:, None] + radix * order).ravel()
    return order


@cache
def twiddles(radix: int, count: int) -> NDArray[np.complex64]:
    """Returns the (count, radix) factors of a stage that has `count` butterflies in each block."""
    turns = np.outer(np.arange(count), np.arange(radix)) / (count * radix)
    return np.asarray(np.exp(-1j * math.tau * turns), np.complex64)
