"""Hops as steps of a fused path."""

import math

import numpy as np
from scipy import fft, sparse

from labctl.optics.collins import ChirpTransform, CollinsKernel
from labctl.optics.elements.element import Kernel, ScreenKernel, parts_of
from labctl.optics.fused.factors import quick_length
from labctl.optics.fused.steps import Convolution, LineMatrix, PathStep, Screen, convolution_2d
from labctl.optics.kernels import as_convolution


def hop_steps(kernel: Kernel) -> list[PathStep]:
    """Returns the steps that carry a field over a hop."""
    return [step for part in parts_of(kernel) for step in _part_steps(part)]


def _part_steps(kernel: Kernel) -> list[PathStep]:
    if isinstance(kernel, ScreenKernel):
        return [Screen(kernel.values)]
    if isinstance(kernel, CollinsKernel):
        steps: list[PathStep] = []
        for axis, transforms in enumerate(kernel.transforms):
            for transform in transforms:
                steps += _chirp_steps(axis, transform)
        return steps
    space = as_convolution(kernel)
    if space is None:
        return [LineMatrix(axis, kernel.matrix(axis)) for axis in (0, 1)]
    if space.distance_m == 0:
        return []
    if space.separable:
        return [Convolution(axis, space.shape[axis], space.spectrum(axis)) for axis in (0, 1)]
    return convolution_2d(space.shape, space.spectrum_2d())


def _chirp_steps(axis: int, transform: ChirpTransform) -> list[PathStep]:
    """Bluestein's method: since 2ij = i² + j² - (j - i)², the sum is a convolution between two chirps."""
    source = transform.source
    target = transform.target
    side = max(len(source), len(target))
    source_step = np.ptp(source) / max(1, len(source) - 1)
    target_step = np.ptp(target) / max(1, len(target) - 1)
    chirp_rate = math.pi * transform.rate * source_step * target_step
    before_rad = chirp_rate * np.arange(len(source)) ** 2 + math.tau * transform.rate * target[0] * source
    after_rad = chirp_rate * np.arange(len(target)) ** 2
    after_rad += math.tau * transform.rate * source[0] * (target - target[0])
    offsets = np.arange(1 - len(source), len(target))
    kernel = np.zeros(quick_length(len(offsets)), complex)
    kernel[offsets] = np.exp(1j * chirp_rate * offsets**2)
    before = transform.before * np.exp(-1j * before_rad)
    after = transform.after * np.exp(-1j * after_rad)
    return [
        LineMatrix(axis, sparse.diags_array(before, shape=(side, len(source)))),
        Convolution(axis, side, fft.fft(kernel)),
        LineMatrix(axis, sparse.diags_array(after, shape=(len(target), side))),
    ]
