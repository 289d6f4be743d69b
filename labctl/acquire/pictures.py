"""Comparing pictures and readings in a way that the laser's flicker does not affect."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

TINY = 1e-30


def shrunk(picture: NDArray[np.float32], max_side: int) -> NDArray[np.float32]:
    """Returns a picture averaged down to at most `max_side` pixels a side, which quiets its noise."""
    scale = max_side / max(picture.shape)
    if scale >= 1:
        return picture
    size = [max(1, round(side * scale)) for side in picture.shape[::-1]]
    return np.asarray(cv2.resize(picture, size, interpolation=cv2.INTER_AREA))


def unexplained(values: NDArray[Any], base: NDArray[Any]) -> NDArray[np.float64]:
    """Returns, as a flat array, what is left of `values` once the best multiple of `base` is taken away."""
    values = values.ravel().astype(np.float64)
    base = base.ravel().astype(np.float64)
    return np.asarray(values - base * (values * base).sum() / (np.square(base).sum() + TINY))


def unexplained_share(values: NDArray[Any], base: NDArray[Any]) -> float:
    """Returns 0 for two arrays that differ in brightness alone, and 1 for two with nothing in common."""
    return length(unexplained(values, base)) / (length(values) + TINY)


def length(values: NDArray[Any]) -> float:
    """Returns the root of the sum of squares."""
    # A dot product would leave BLAS threads spinning on the cores that the bench needs.
    return float(np.sqrt(np.square(values, dtype=np.float64).sum()))
