"""Which images to show twice, to catch a fault that comes and goes between two references.

This only chooses where to look. The verdict is whether the second reading repeats the first, and a reading
that does is kept however wrong its answer is.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

# A fault spoils several images in a row, which stand out together where none does alone.
WINDOW = 5
FLOOR = 1e-3


def suspects(
    readings: NDArray[np.floating], expected: NDArray[np.floating] | None, eligible: NDArray[np.bool_]
) -> list[int]:
    """Returns up to three images whose readings are the most likely to be spoilt.

    They are the oddest image, the oddest of the oddest run, and the one most like the image before it.

    Args:
        readings: (images, detectors), in the order taken.
        expected: Any forecast of those readings, on any scale, or None.
        eligible: Which images may be chosen.
    """
    if not eligible.any():
        return []
    seen = _shares(readings)
    residuals = seen if expected is None else seen - _shares(expected)
    # What all images share is the table's, such as one detector that is always dim.
    oddness = np.linalg.norm(residuals - np.median(residuals, axis=0), axis=1)
    oddness = np.where(eligible, oddness, 0)
    middle = int(ndimage.uniform_filter1d(oddness, WINDOW, mode="constant").argmax())
    in_run = np.abs(np.arange(len(seen)) - middle) <= 1
    steps = np.linalg.norm(np.diff(seen, axis=0, prepend=np.inf), axis=1)
    chosen = {
        int(oddness.argmax()),
        int((oddness * in_run).argmax()),
        int(np.where(eligible, steps, np.inf).argmin()),
    }
    return [index for index in sorted(chosen) if eligible[index]]


def _shares(readings: NDArray[np.floating]) -> NDArray[np.float64]:
    """The root of each detector's share of the light, in which a dim detector counts too."""
    lit = np.maximum(readings, 0, dtype=np.float64)
    totals = np.maximum(lit.sum(axis=1, keepdims=True), np.finfo(np.float64).tiny)
    return np.asarray(np.sqrt(lit / totals + FLOOR))
