"""Recognises the images that a mask has met in a dataset that may have grown or changed since."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from labctl.array_files import Array, Shape
from labctl.learning.datasets.dataset import Split, fingerprints_of
from labctl.learning.datasets.pixels import USUAL_FULL_SCALES, black_and_white, fitted, scaled, to_8_bits


def at_size(split: Split, shape: Shape) -> Split:
    """Returns `split` with its images fitted into (rows, columns), from their originals if it has them."""
    if split.images.shape[1:] == shape:
        return split
    if split.originals is None:
        return replace(split, images=fitted(split.images, shape))
    levels = [to_8_bits(image) for image in split.originals.images]
    return replace(split, images=fitted(levels, shape))


def has_other_number_types(split: Split) -> bool:
    """Returns whether any image was read from something other than 8-bit levels."""
    if split.originals is None:
        return False
    return any(image.dtype != np.uint8 for image in split.originals.images)


def shared_scale_fingerprints(split: Split) -> list[NDArray[np.uint64]]:
    """Returns fingerprints that labctl 0.1.0 may have given these images: one array for each grey scale.

    That version scaled all images of one number type by their common range, which changes as a dataset
    grows. So the present range is tried, and each of the usual full scales. `split` is the whole dataset.
    """
    if split.originals is None:
        return []
    originals = split.originals.images
    ranges: dict[np.dtype, tuple[float, float]] = {}
    for image in originals:
        darkest, brightest = ranges.get(image.dtype, (0.0, 0.0))
        ranges[image.dtype] = min(darkest, float(image.min())), max(brightest, float(image.max()))

    shape = split.images.shape[1:]
    own_scale = fingerprints_of(split.images)
    candidates = np.tile(own_scale, (len(USUAL_FULL_SCALES) + 1, 1))
    for index, image in enumerate(originals):
        brightest = float(image.max())
        if image.dtype == np.uint8 and brightest > 1:
            continue
        candidates[0, index] = _fingerprint(image, black_and_white(*ranges[image.dtype]), shape)
        for row, full_scale in enumerate(USUAL_FULL_SCALES, start=1):
            if brightest <= full_scale:
                candidates[row, index] = _fingerprint(image, (0, full_scale), shape)
    return list(candidates)


def _fingerprint(image: Array, scale: tuple[float, float], shape: Shape) -> np.uint64:
    return np.uint64(fingerprints_of(fitted([scaled(image, *scale)], shape))[0])
