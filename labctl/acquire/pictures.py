"""Comparing pictures and readings in a way that the laser's flicker does not affect."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

TINY = 1e-30


def shrunk(picture: NDArray[np.float32], max_side: int) -> NDArray[np.float32]:
    """Returns a picture averaged down to at most `max_side` pixels a side, which quiets its noise."""
    scale = max_side / max(picture.shape)
    if scale >= 1:
        return picture
    size = [max(1, round(side * scale)) for side in picture.shape[::-1]]
    return np.asarray(cv2.resize(picture, size, interpolation=cv2.INTER_AREA))


def brightest_spot(smooth: NDArray[np.float32]) -> NDArray[np.float64]:
    """Returns the (row, column) of the middle of a smooth picture's highest peak."""
    above_half = smooth - smooth.max() / 2
    blobs, _ = ndimage.label(above_half > 0)
    if not blobs.any():
        return np.asarray((np.array(smooth.shape) - 1) / 2)
    return np.array(ndimage.center_of_mass(above_half * (blobs == blobs.flat[smooth.argmax()])))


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
