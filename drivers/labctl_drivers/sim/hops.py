"""Free space between two planes, as steps for the propagation kernel.

A hop is a transform between two chirps. Each chirp is one factor for the rows and one for the columns, as a
stop is too. All such factors on a plane are therefore applied at once, where the hop before it picks out the
samples that it keeps.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.fft
from scipy.sparse import eye_array

from labctl.errors import LabctlError
from labctl.optics import kernels
from labctl.optics.fused.steps import LineMatrix, PathStep, convolution_2d, fourier_transform, selection
from labctl_drivers.sim.grid import AxisFactors, RowColumn, SampleGrid, cells_to_cover, widened
from labctl_drivers.sim.lens_hops import LensHop

MAX_MEMORY_BYTES = 3e9
# Measured: what a plane keeps for each of its samples, and what computing a kernel takes for each of its own.
PLANE_SAMPLE_BYTES = 64
KERNEL_SAMPLE_BYTES = 80
# Transforms are quickest at lengths that are rich in twos.
LENGTH_STEP = 8
# The single transform repeats its output periodically. Light may cross at most this share of the period.
MAX_SHARE_OF_PERIOD = 0.66
# Beyond this much padding, a convolution is the cheaper.
MAX_PADDING = 6
MAX_PARAXIAL_ERROR_RAD = 0.02


class FresnelHop:
    """The Fresnel integral as one FFT an axis.

    Args:
        source: The plane that the light leaves.
        target: The plane that it reaches. The product of the two pitches must be λz / `length`.
        length: The length of the FFT.
        lambda_z_m2: The wavelength times the distance, in square metres.
    """

    kernel_samples = 0

    def __init__(self, source: SampleGrid, target: SampleGrid, length: int, lambda_z_m2: float) -> None:
        self.target = target
        self._source = source
        self._length = length
        self.entry_chirps = []
        self._exit_chirps = []
        for axis in (0, 1):
            start = source.positions_m(axis)
            end = target.positions_m(axis)
            chirp = np.exp(1j * math.pi / lambda_z_m2 * start * (start - 2 * end[0]))
            self.entry_chirps.append(chirp * source.pitch_m / math.sqrt(lambda_z_m2))
            exit_m2 = end**2 - 2 * start[0] * (end - end[0])
            self._exit_chirps.append(np.exp(1j * math.pi / lambda_z_m2 * exit_m2))

    def steps(self, then: AxisFactors) -> list[PathStep]:
        """Returns the steps that carry a field to the target, and multiply it by `then` there.

        The field must have been multiplied by `entry_chirps` already.
        """
        steps: list[PathStep] = []
        for axis in (0, 1):
            weights = self._exit_chirps[axis] * then[axis]
            steps += fourier_transform(axis, self._source.shape[axis], self._length, len(weights), weights)
        return steps


class ConvolutionHop:
    """Free space by the training model's kernel, which holds at any distance and angle.

    `source` and `target` have the same pitch, and lengths are in metres. `kernel_samples` is the size of the
    grid on which the kernel will be computed.
    """

    def __init__(self, source: SampleGrid, target: SampleGrid, wavelength_m: float, distance_m: float):
        self.target = target
        self._source = source
        self.entry_chirps = [np.ones(count, np.complex128) for count in source.shape]
        rows, columns = map(max, source.shape, target.shape)
        self._kernel = kernels.FreeSpaceKernel(wavelength_m, source.pitch_m, (rows, columns), distance_m)
        # A short hop's kernel is computed on a grid four times as wide as the plane, a long hop's twice.
        spread = wavelength_m * distance_m / (2 * source.pitch_m**2)
        widening = 2 if spread > 1.5 * max(rows, columns) else 4
        self.kernel_samples = (widening * max(rows, columns)) ** 2 if distance_m else 0

    def steps(self, then: AxisFactors) -> list[PathStep]:
        """Returns the steps that carry a field to the target, and multiply it by `then` there."""
        padding: list[PathStep] = []
        cropping: list[PathStep] = []
        for axis, side in enumerate(self._kernel.shape):
            before = self._source.shape[axis]
            after = self.target.shape[axis]
            if before < side:
                padding.append(LineMatrix(axis, eye_array(side, before, k=(before - side) // 2)))
            cropping.append(selection(axis, side, np.arange(after) + (side - after) // 2, then[axis]))
        return [*padding, *self._convolution, *cropping]

    @cached_property
    def _convolution(self) -> list[PathStep]:
        """Computed when first needed, so that a bench's size can be refused before any memory is spent."""
        kernel = self._kernel
        if not kernel.distance_m:
            return []
        return convolution_2d(kernel.shape, kernel.spectrum_2d().astype(np.complex64))


SimulatedHop = FresnelHop | ConvolutionHop | LensHop


@dataclass(frozen=True)
class HopPlanner:
    """Chooses the method for a hop of free space, and with it the grid of the plane that the hop ends on.

    Lengths are in metres. If `coarsest_pitch_m` is None, the plane keeps the pitch of the one before.
    """

    wavelength_m: float
    neuron_pitch_m: float
    coarsest_pitch_m: float | None

    def hop(self, source: SampleGrid, distance_m: float, window_m: RowColumn) -> SimulatedHop:
        """Returns a hop over `distance_m` from `source` to a grid that covers `window_m`, height first."""
        lambda_z_m2 = self.wavelength_m * distance_m
        if length := self._transform_length(source, distance_m, window_m):
            pitch_m = lambda_z_m2 / (length * source.pitch_m)
            rows, columns = (cells_to_cover(width / pitch_m) for width in window_m)
            if max(rows, columns, *source.shape) <= length:
                target = SampleGrid((rows, columns), pitch_m)
                return FresnelHop(source, target, length, lambda_z_m2)
        return ConvolutionHop(source, widened(source, window_m), self.wavelength_m, distance_m)

    def _transform_length(self, source: SampleGrid, distance_m: float, window_m: RowColumn) -> int | None:
        """Returns the FFT's length for a `FresnelHop`, or None if it would alias, be inexact or be slow."""
        if self.coarsest_pitch_m is None:
            return None
        period_m = self.wavelength_m * distance_m / source.pitch_m
        crossing_m = (max(source.shape) * source.pitch_m + max(window_m)) / 2
        # The first term that the Fresnel integral leaves out, at the steepest angle that neurons can set.
        sine_squared = 2 * (self.wavelength_m / (2 * self.neuron_pitch_m)) ** 2
        error_rad = math.tau / self.wavelength_m * distance_m * sine_squared**2 / 8
        length = cells_to_cover(period_m / self.coarsest_pitch_m)
        if (
            crossing_m > MAX_SHARE_OF_PERIOD * period_m
            or error_rad > MAX_PARAXIAL_ERROR_RAD
            or length > MAX_PADDING * max(source.shape)
        ):
            return None
        return LENGTH_STEP * int(scipy.fft.next_fast_len(math.ceil(length / LENGTH_STEP)))


def require_memory(first: SampleGrid, hops: list[SimulatedHop]) -> None:
    """Raises `LabctlError` if the grid `first` and the `hops` after it would take too much memory."""
    samples = math.prod(first.shape) + sum(math.prod(hop.target.shape) for hop in hops)
    needed = PLANE_SAMPLE_BYTES * samples + KERNEL_SAMPLE_BYTES * max(hop.kernel_samples for hop in hops)
    if needed > MAX_MEMORY_BYTES:
        raise LabctlError(
            f"This bench is too large to simulate: it would take about {needed / 1e9:.1f} GB of memory,"
            f" and the limit is {MAX_MEMORY_BYTES / 1e9:g} GB."
            " Lower samples_per_pixel under [simulation], or neurons."
        )
