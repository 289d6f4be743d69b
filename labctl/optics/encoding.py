"""From an image to the field on the input plane."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from labctl.optics.geometry import Geometry
from labctl.optics.system import InputPlane, OpticalSystem


def resize_matrices(plane: InputPlane, image_shape: tuple[int, ...]) -> list[NDArray[np.float32]]:
    """Returns `rows, columns` such that an image lies on the plane as `rows @ image @ columns.T`."""
    matrices = []
    targets = plane.lit_shape or plane.own_shape
    for source, target, side, offset in zip(image_shape, targets, plane.shape, plane.offset, strict=True):
        if plane.resize == "nearest":
            weights = np.eye(source)[np.arange(target) * source // target]
        else:
            centres = (np.arange(target) + 0.5) * source / target - 0.5
            # Shrinking widens the triangle, so that no image pixel is skipped.
            reach = max(1.0, source / target)
            weights = np.clip(1 - np.abs(centres[:, None] - np.arange(source)) / reach, 0, None)
            weights /= weights.sum(axis=1, keepdims=True)
        before = (side - target) // 2 + offset
        matrices.append(np.pad(weights, ((before, side - target - before), (0, 0))).astype(np.float32))
    return matrices


def input_amplitude(images: NDArray[np.uint8], geometry: Geometry) -> NDArray[np.float32]:
    """Returns (..., height, width) grey images as values from 0 to 1 on a network's input plane."""
    return values_on(OpticalSystem.of(geometry).input, images)


def values_on(plane: InputPlane, images: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Returns (..., height, width) grey images as (..., rows, columns) values from 0 to 1.

    They are amplitudes or, under the phase encoding, shares of a white pixel's phase.
    """
    # Sparse, since a dense product leaves BLAS threads spinning on the cores that the bench needs.
    rows, columns = map(csr_array, resize_matrices(plane, images.shape[-2:]))
    scaled = (images.reshape(-1, *images.shape[-2:]) / np.float32(255)) ** np.float32(plane.exponent)
    resized = np.array([rows @ (columns @ image.T).T for image in scaled], np.float32)
    return resized.reshape(*images.shape[:-2], *plane.shape)


def field_on(plane: InputPlane, images: NDArray[np.uint8]) -> NDArray[Any]:
    """Returns the complex (..., rows, columns) field that (..., height, width) grey images give the light."""
    values = values_on(plane, images)
    if plane.white_phase_rad is None:
        return values.astype(np.complex64)
    return np.asarray(np.exp(1j * plane.white_phase_rad * values), np.complex64)
