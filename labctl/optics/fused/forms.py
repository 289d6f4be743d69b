"""Many quadratic forms of many vectors, and their gradient. Symmetry saves half of the arithmetic."""

import math

import numpy as np
from numpy.typing import NDArray

from labctl.optics.fused.compilation import evaluate_forms, sum_outer_products
from labctl.optics.fused.processor import BLOCK_IMAGES, ROWS, WIDTH
from labctl.optics.fused.running import aligned_zeros, share

Reals = NDArray[np.float32]

# Waking a thread takes about as long as this many multiply-adds.
LEAST_WORK_PER_THREAD = 20_000_000


def values_of(forms: Reals, vectors: Reals, threads: int = 1) -> Reals:
    """Returns the (count, classes) values xᵀQx, computed on at most `threads` threads.

    Args:
        forms: The symmetric (classes, size, size) matrices Q.
        vectors: The (count, size) vectors x.
        threads: The most threads to compute on. The result does not depend on it.

    Raises:
        ValueError: The sizes differ.
    """
    count, size = vectors.shape
    classes = len(forms)
    if forms.shape != (classes, size, size):
        raise ValueError(f"Forms of {forms.shape} do not fit vectors of {size}.")
    forms = np.ascontiguousarray(forms, np.float32)
    vectors = np.ascontiguousarray(vectors, np.float32)
    values = np.empty((count, classes), np.float32)
    parts = _parts(count * forms.size, threads)

    def work(part: int) -> None:
        own = slice(count * part // parts, count * (part + 1) // parts)
        scratch = _zeros(BLOCK_IMAGES * (size + 1) + ROWS * WIDTH)
        evaluate_forms(forms, vectors[own], values[own], scratch, classes, size, own.stop - own.start)

    share(work, parts)
    return values


def gradient_of(vectors: Reals, weights: Reals, threads: int = 1) -> Reals:
    """Returns the (classes, size, size) gradient of the forms, which is the sum of w xxᵀ over the vectors.

    Args:
        vectors: The (count, size) vectors x.
        weights: The (count, classes) gradients w of what `values_of` returned.
        threads: The most threads to compute on. The result does not depend on it.

    Raises:
        ValueError: The counts differ.
    """
    count, size = vectors.shape
    classes = weights.shape[1]
    if weights.shape != (count, classes):
        raise ValueError(f"Weights of {weights.shape} do not fit {count} vectors.")
    weights = np.ascontiguousarray(weights, np.float32)
    # The loops work in whole tiles, which reach past the last vector and past the sums' edges.
    padded = np.concatenate([vectors.ravel(), np.zeros(WIDTH)], dtype=np.float32)
    height = size + ROWS
    width = WIDTH * math.ceil(size / WIDTH)
    sums = _zeros(classes, height, width)
    parts = _parts(count * classes * size**2, threads)

    def work(part: int) -> None:
        scratch = _zeros(BLOCK_IMAGES * WIDTH)
        sum_outer_products(padded, weights, sums, scratch, classes, size, count, height, width, part, parts)

    share(work, parts)
    lower = sums[:, :size, :size]
    return np.where(np.tri(size, dtype=bool), lower, lower.mT)


def _parts(work: int, threads: int) -> int:
    return max(1, min(threads, work // LEAST_WORK_PER_THREAD))


def _zeros(*shape: int) -> Reals:
    return aligned_zeros(4 * math.prod(shape)).view(np.float32).reshape(shape)
