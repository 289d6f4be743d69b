"""Free space between two planes.

A hop leaves the chirps before and after its transform to its caller, which merges them with the plane's
transmission once, not at every frame.
"""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.fft

from labctl.errors import LabctlError
from labctl.optics import kernels
from labctl_drivers.sim.grid import ComplexSamples, RowColumn, SampleGrid, cells_to_cover

MAX_MEMORY_BYTES = 3e9
# Measured: what a plane keeps for each of its samples, and what computing a kernel takes for each of its own.
PLANE_SAMPLE_BYTES = 64
KERNEL_SAMPLE_BYTES = 80
MAX_THREADS = 4
# Few enough to stay in the cache, and enough that the threads seldom wait for the interpreter.
BLOCK_LINES = 80
# Transforms are quickest at lengths that are rich in twos.
LENGTH_STEP = 8
# The single transform repeats its output periodically. Light may cross at most this share of the period.
MAX_SHARE_OF_PERIOD = 0.66
# Beyond this much padding, a convolution is the cheaper.
MAX_PADDING = 6
MAX_PARAXIAL_ERROR_RAD = 0.02


@dataclass(frozen=True)
class LazyField:
    """A field that is computed a few lines at a time, as they are asked for.

    The end of one hop, the next plane and the start of the next hop then all handle a line while it is in the
    processor's cache. There are `count` lines, and `lines` computes a slice of them.
    """

    count: int
    lines: Callable[[slice], ComplexSamples]
    # Whether the lines are the plane's columns.
    transposed: bool = False


class LineThreads:
    """Threads that share the lines of an array. Unlike OpenMP's, they do not spin on a busy machine."""

    def __init__(self) -> None:
        self.count = min(MAX_THREADS, os.cpu_count() or 1)
        self._pool = ThreadPoolExecutor(self.count, "sim-optics")

    def share(self, lines: int, work: Callable[[slice], None]) -> None:
        """Calls `work` on slices that together cover `lines` lines, and returns when all are done."""
        blocks = iter([slice(top, top + BLOCK_LINES) for top in range(0, lines, BLOCK_LINES)])

        def run_blocks() -> None:
            for block in blocks:
                work(block)

        helpers = [self._pool.submit(run_blocks) for _ in range(self.count - 1)]
        run_blocks()
        for helper in helpers:
            if not helper.cancel():
                helper.result()

    def close(self) -> None:
        """Ends the threads."""
        self._pool.shutdown()


class FresnelHop:
    """The Fresnel integral as one FFT an axis.

    Args:
        source: The plane that the light leaves.
        target: The plane that it reaches. The product of the two pitches must be λz / `length`.
        length: The length of the FFT.
        lambda_z_m2: The wavelength times the distance, in square metres.
        threads: The threads to compute on.
    """

    kernel_samples = 0

    def __init__(
        self, source: SampleGrid, target: SampleGrid, length: int, lambda_z_m2: float, threads: LineThreads
    ) -> None:
        self.target = target
        self._length = length
        self._threads = threads
        self.entry_chirps = []
        self.exit_chirps = []
        for axis in (0, 1):
            start = source.positions_m(axis)
            end = target.positions_m(axis)
            chirp = np.exp(1j * math.pi / lambda_z_m2 * start * (start - 2 * end[0]))
            self.entry_chirps.append(chirp * source.pitch_m / math.sqrt(lambda_z_m2))
            exit_m2 = end**2 - 2 * start[0] * (end - end[0])
            self.exit_chirps.append(np.exp(1j * math.pi / lambda_z_m2 * exit_m2))
        self._buffer = np.empty(0, np.complex64)

    def carry(self, incoming: LazyField, screen: ComplexSamples) -> LazyField:
        """Returns the field on the target, which is valid until the next call.

        `incoming` is first multiplied by `screen`, (rows, columns), which includes the entry chirps.
        """
        screen = screen.T if incoming.transposed else screen
        first, second = self.target.shape if incoming.transposed else self.target.shape[::-1]

        def first_axis(block: slice) -> ComplexSamples:
            return self._transform(incoming.lines(block), screen[block])

        def second_axis(block: slice) -> ComplexSamples:
            return self._transform(halfway[block])[:, :second]

        halfway = self._transposed(incoming.count, first, first_axis)
        return LazyField(first, second_axis, transposed=not incoming.transposed)

    def carry_pixels(self, pixels: ComplexSamples, repeats: int) -> LazyField:
        """Returns the field on the target, for square `pixels` of `repeats` samples a side.

        The entry chirps are applied here, and the equal rows within a pixel are transformed only once.
        """
        down, along = (chirp.astype(np.complex64) for chirp in self.entry_chirps)
        rows, columns = self.target.shape

        def along_rows(block: slice) -> ComplexSamples:
            return self._transform(pixels[block].repeat(repeats, axis=1), along)

        def down_columns(block: slice) -> ComplexSamples:
            return self._transform(halfway[block].repeat(repeats, axis=1), down)[:, :rows]

        halfway = self._transposed(len(pixels), columns, along_rows)
        return LazyField(columns, down_columns, transposed=True)

    def _transposed(self, count: int, kept: int, lines: Callable[[slice], ComplexSamples]) -> ComplexSamples:
        """Returns the first `kept` values of each of `count` lines, with the lines as columns."""
        if self._buffer.size < kept * count:
            self._buffer = np.empty(kept * count, np.complex64)
        turned = self._buffer[: kept * count].reshape(kept, count)

        def work(block: slice) -> None:
            turned[:, block] = lines(block)[:, :kept].T

        self._threads.share(count, work)
        return turned

    def _transform(self, lines: ComplexSamples, factor: ComplexSamples | None = None) -> ComplexSamples:
        count, width = lines.shape
        padded = np.zeros((count, self._length), np.complex64)
        if factor is None:
            padded[:, :width] = lines
        else:
            np.multiply(lines, factor, out=padded[:, :width])
        spectrum: ComplexSamples = scipy.fft.fft(padded, overwrite_x=True)
        return spectrum


class ConvolutionHop:
    """Free space by the training model's kernel, which holds at any distance and angle.

    `source` and `target` have the same pitch. Lengths are in metres, and `workers` is the FFT's number of
    threads. `kernel_samples` is the size of the grid on which the kernel will be computed.
    """

    def __init__(
        self, source: SampleGrid, target: SampleGrid, wavelength_m: float, distance_m: float, workers: int
    ):
        self.target = target
        self._workers = workers
        self.entry_chirps = [np.ones(count, np.complex128) for count in source.shape]
        self.exit_chirps = [np.ones(count, np.complex128) for count in target.shape]
        rows, columns = map(max, source.shape, target.shape)
        self._kernel = kernels.FreeSpaceKernel(wavelength_m, source.pitch_m, (rows, columns), distance_m)
        # A short hop's kernel is computed on a grid four times as wide as the plane, a long hop's twice.
        spread = wavelength_m * distance_m / (2 * source.pitch_m**2)
        widening = 2 if spread > 1.5 * max(rows, columns) else 4
        self.kernel_samples = (widening * max(rows, columns)) ** 2 if distance_m else 0
        self._kept = [
            np.arange(after) + (before - after) // 2
            for before, after in zip(source.shape, target.shape, strict=True)
        ]

    @cached_property
    def _transfer(self) -> ComplexSamples:
        """Computed at the first frame, so that a bench's size can be refused before any memory is spent."""
        return self._kernel.spectrum_2d().astype(np.complex64)

    def carry(self, incoming: LazyField, screen: ComplexSamples) -> LazyField:
        """Returns the field on the target, for `incoming` times `screen`, (rows, columns)."""
        field = incoming.lines(slice(None))
        return self._convolve((field.T if incoming.transposed else field) * screen)

    def carry_pixels(self, pixels: ComplexSamples, repeats: int) -> LazyField:
        """Returns the field on the target, for square `pixels` of `repeats` samples a side."""
        return self._convolve(pixels.repeat(repeats, axis=1).repeat(repeats, axis=0))

    def _convolve(self, field: ComplexSamples) -> LazyField:
        for axis in (1, 0):
            field = scipy.fft.fft(field, self._transfer.shape[axis], axis, workers=self._workers)
        field *= self._transfer
        for axis in (0, 1):
            field = scipy.fft.ifft(field, axis=axis, overwrite_x=True, workers=self._workers)
            field = field.take(self._kept[axis], axis, mode="wrap")
        return LazyField(len(field), lambda block: field[block])


SimulatedHop = FresnelHop | ConvolutionHop


@dataclass(frozen=True)
class HopPlanner:
    """Chooses each hop's method, and with it the grid of the plane that the hop ends on.

    Lengths are in metres. If `coarsest_pitch_m` is None, every plane keeps the pitch of the first.
    """

    wavelength_m: float
    neuron_pitch_m: float
    coarsest_pitch_m: float | None
    threads: LineThreads

    def hop(self, source: SampleGrid, distance_m: float, window_m: RowColumn) -> SimulatedHop:
        """Returns a hop over `distance_m` from `source` to a grid that covers `window_m`, height first."""
        lambda_z_m2 = self.wavelength_m * distance_m
        if length := self._transform_length(source, distance_m, window_m):
            pitch_m = lambda_z_m2 / (length * source.pitch_m)
            rows, columns = (cells_to_cover(width / pitch_m) for width in window_m)
            if max(rows, columns, *source.shape) <= length:
                target = SampleGrid((rows, columns), pitch_m)
                return FresnelHop(source, target, length, lambda_z_m2, self.threads)
        # The two grids have their samples in line, so they differ by as many on each side.
        rows, columns = (
            count + 2 * math.ceil((width / source.pitch_m - count) / 2 - 1e-6)
            for count, width in zip(source.shape, window_m, strict=True)
        )
        target = SampleGrid((rows, columns), source.pitch_m, source.centre_m)
        return ConvolutionHop(source, target, self.wavelength_m, distance_m, self.threads.count)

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
