"""Free space as steps of a fused path."""

from labctl.optics.fused.steps import Convolution, PathStep, convolution_2d
from labctl.optics.kernels import FreeSpaceKernel


def hop_steps(kernel: FreeSpaceKernel) -> list[PathStep]:
    """Returns the steps that carry a field over a hop that is a convolution."""
    if kernel.distance_m == 0:
        return []
    if kernel.separable:
        return [Convolution(axis, kernel.shape[axis], kernel.spectrum(axis)) for axis in (0, 1)]
    return convolution_2d(kernel.shape, kernel.spectrum_2d())
