"""The gap between two classifiers on the same images, with its uncertainty."""

import math

import numpy as np
from numpy.typing import NDArray

Z_95 = 1.959963984540054
BISECTIONS = 50


def paired_interval(sim_right: NDArray[np.bool_], bench_right: NDArray[np.bool_]) -> tuple[float, float]:
    """Returns a 95 % interval for the model's accuracy minus the bench's, as two fractions.

    Each argument says, for the same (images,), whether that classifier was right.

    This is the score interval of Tango (Statistics in Medicine 17, 1998). Unlike the usual normal
    approximation it keeps a width when the two agree on every image, and it stays within [-1, 1].
    """
    lost = int(np.count_nonzero(sim_right & ~bench_right))
    gained = int(np.count_nonzero(bench_right & ~sim_right))
    low = _bound(lost, gained, len(sim_right), outside=-1.0)
    high = _bound(lost, gained, len(sim_right), outside=1.0)
    return low, high


def _bound(lost: int, gained: int, images: int, outside: float) -> float:
    inside = (lost - gained) / images
    for _ in range(BISECTIONS):
        gap = (inside + outside) / 2
        # The likeliest chance of gaining an image, were this the true gap, is the root of a quadratic.
        linear = (2 * images - lost + gained) * gap - lost - gained
        discriminant = max(0.0, linear**2 + 8 * images * gained * gap * (1 - gap))
        gain_chance = (math.sqrt(discriminant) - linear) / (4 * images)
        variance = images * (2 * gain_chance + gap * (1 - gap))
        if (lost - gained - images * gap) ** 2 <= Z_95**2 * variance:
            inside = gap
        else:
            outside = gap
    return inside
