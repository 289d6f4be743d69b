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
from labctl_drivers.sim.grid import Field, Grid, Pair, cells_to_cover

MAX_SAMPLES = 20_000_000
MAX_MEMORY_BYTES = 3e9
# Measured: what a plane keeps for each of its samples, and what computing a kernel takes for each of its own.
PLANE_BYTES_PER_SAMPLE = 64
KERNEL_BYTES_PER_SAMPLE = 80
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
class Beam:
    """A field that is computed a few lines at a time, as they are asked for.

    So the end of one hop, the screen and the start of the next all meet a line while it is in the cache.
    """

    count: int
    lines: Callable[[slice], Field]
    # Whether the lines are the plane's columns.
    transposed: bool = False


class Threads:
    """Shares out the lines of an array. Unlike OpenMP's threads, these do not spin on a busy machine."""

    def __init__(self) -> None:
        self.count = min(MAX_THREADS, os.cpu_count() or 1)
        self._pool = ThreadPoolExecutor(self.count, "sim-optics")

    def share(self, lines: int, work: Callable[[slice], None]) -> None:
        blocks = iter([slice(top, top + BLOCK_LINES) for top in range(0, lines, BLOCK_LINES)])

        def drain() -> None:
            for block in blocks:
                work(block)

        helpers = [self._pool.submit(drain) for _ in range(self.count - 1)]
        drain()
        for helper in helpers:
            if not helper.cancel():
                helper.result()

    def close(self) -> None:
        self._pool.shutdown()


class FresnelTransform:
    """The Fresnel integral as one FFT an axis, which ties the two pitches: their product is λz / length."""

    kernel_samples = 0

    def __init__(self, source: Grid, target: Grid, length: int, lambda_z_m2: float, threads: Threads) -> None:
        self.target = target
        self._length, self._threads = length, threads
        self.entry_chirps, self.exit_chirps = [], []
        for axis in (0, 1):
            start, end = source.positions_m(axis), target.positions_m(axis)
            chirp = np.exp(1j * math.pi / lambda_z_m2 * start * (start - 2 * end[0]))
            self.entry_chirps.append(chirp * source.pitch_m / math.sqrt(lambda_z_m2))
            self.exit_chirps.append(
                np.exp(1j * math.pi / lambda_z_m2 * (end**2 - 2 * start[0] * (end - end[0])))
            )
        self._buffer = np.empty(max(source.shape) * max(target.shape), np.complex64)

    def carry(self, beam: Beam, screen: Field) -> Beam:
        """The result holds until the next call."""
        screen = screen.T if beam.transposed else screen
        first, second = self.target.shape if beam.transposed else self.target.shape[::-1]
        halfway = self._across(beam.count, first, lambda at: self._transform(beam.lines(at), screen[at]))
        return Beam(first, lambda at: self._transform(halfway[at])[:, :second], not beam.transposed)

    def carry_pixels(self, pixels: Field, repeats: int) -> Beam:
        """For pixels of `repeats` samples a side, entry chirps included. Equal rows are done once."""
        down, along = (chirp.astype(np.complex64) for chirp in self.entry_chirps)
        rows, columns = self.target.shape
        halfway = self._across(
            len(pixels), columns, lambda at: self._transform(pixels[at].repeat(repeats, axis=1), along)
        )
        return Beam(
            columns, lambda at: self._transform(halfway[at].repeat(repeats, axis=1), down)[:, :rows], True
        )

    def _across(self, count: int, kept: int, lines: Callable[[slice], Field]) -> Field:
        """The starts of the lines, as columns."""
        turned = self._buffer[: kept * count].reshape(kept, count)

        def work(block: slice) -> None:
            turned[:, block] = lines(block)[:, :kept].T

        self._threads.share(count, work)
        return turned

    def _transform(self, lines: Field, factor: Field | None = None) -> Field:
        count, width = lines.shape
        padded = np.zeros((count, self._length), np.complex64)
        if factor is None:
            padded[:, :width] = lines
        else:
            np.multiply(lines, factor, out=padded[:, :width])
        spectrum: Field = scipy.fft.fft(padded, overwrite_x=True)
        return spectrum


class Convolution:
    """The model's own free-space kernel, on the source's pitch. It holds at any distance and angle."""

    def __init__(self, source: Grid, target: Grid, wavelength_m: float, distance_m: float, workers: int):
        self.target = target
        self._workers = workers
        self.entry_chirps = [np.ones(count, np.complex128) for count in source.shape]
        self.exit_chirps = [np.ones(count, np.complex128) for count in target.shape]
        rows, columns = map(max, source.shape, target.shape)
        self._kernel = kernels.Hop(wavelength_m, source.pitch_m, (rows, columns), distance_m)
        # A short hop's kernel is computed on a grid four times as wide as the plane, a long hop's twice.
        spread = wavelength_m * distance_m / (2 * source.pitch_m**2)
        widening = 2 if spread > 1.5 * max(rows, columns) else 4
        self.kernel_samples = (widening * max(rows, columns)) ** 2 if distance_m else 0
        self._kept = [
            np.arange(after) + (before - after) // 2
            for before, after in zip(source.shape, target.shape, strict=True)
        ]

    @cached_property
    def _transfer(self) -> Field:
        """Computed at the first frame, so that a bench's size can be refused before any memory is spent."""
        return self._kernel.spectrum_2d().astype(np.complex64)

    def carry(self, beam: Beam, screen: Field) -> Beam:
        field = beam.lines(slice(None))
        return self._convolve((field.T if beam.transposed else field) * screen)

    def carry_pixels(self, pixels: Field, repeats: int) -> Beam:
        return self._convolve(pixels.repeat(repeats, axis=1).repeat(repeats, axis=0))

    def _convolve(self, field: Field) -> Beam:
        for axis in (1, 0):
            field = scipy.fft.fft(field, self._transfer.shape[axis], axis, workers=self._workers)
        field *= self._transfer
        for axis in (0, 1):
            field = scipy.fft.ifft(field, axis=axis, overwrite_x=True, workers=self._workers)
            field = field.take(self._kept[axis], axis, mode="wrap")
        return Beam(len(field), lambda at: field[at])


Hop = FresnelTransform | Convolution


class FreeSpace:
    """Chooses each hop's method, and with it the grid of the plane that the hop ends on."""

    def __init__(self, wavelength_m: float, neuron_pitch_m: float, coarsest_pitch_m: float | None) -> None:
        """With no `coarsest_pitch_m`, every plane keeps the pitch of the first."""
        self._wavelength_m, self._neuron_pitch_m = wavelength_m, neuron_pitch_m
        self._coarsest_pitch_m = coarsest_pitch_m
        self.threads = Threads()

    def hop(self, source: Grid, distance_m: float, window_m: Pair) -> Hop:
        lambda_z_m2 = self._wavelength_m * distance_m
        if length := self._transform_length(source, distance_m, window_m):
            pitch_m = lambda_z_m2 / (length * source.pitch_m)
            rows, columns = (cells_to_cover(width / pitch_m) for width in window_m)
            if max(rows, columns, *source.shape) <= length:
                target = checked(Grid((rows, columns), pitch_m))
                return FresnelTransform(source, target, length, lambda_z_m2, self.threads)
        # The two grids have their samples in line, so they differ by as many on each side.
        rows, columns = (
            count + 2 * math.ceil((width / source.pitch_m - count) / 2 - 1e-6)
            for count, width in zip(source.shape, window_m, strict=True)
        )
        target = checked(Grid((rows, columns), source.pitch_m, source.centre_m))
        return Convolution(source, target, self._wavelength_m, distance_m, self.threads.count)

    def _transform_length(self, source: Grid, distance_m: float, window_m: Pair) -> int | None:
        """None where the single transform would alias, be inexact or be slow."""
        if self._coarsest_pitch_m is None:
            return None
        period_m = self._wavelength_m * distance_m / source.pitch_m
        crossing_m = (max(source.shape) * source.pitch_m + max(window_m)) / 2
        # The first term that the Fresnel integral leaves out, at the steepest angle that neurons can set.
        sine_squared = 2 * (self._wavelength_m / (2 * self._neuron_pitch_m)) ** 2
        error_rad = math.tau / self._wavelength_m * distance_m * sine_squared**2 / 8
        length = cells_to_cover(period_m / self._coarsest_pitch_m)
        if (
            crossing_m > MAX_SHARE_OF_PERIOD * period_m
            or error_rad > MAX_PARAXIAL_ERROR_RAD
            or length > MAX_PADDING * max(source.shape)
        ):
            return None
        return LENGTH_STEP * int(scipy.fft.next_fast_len(math.ceil(length / LENGTH_STEP)))


def require_memory(hops: list[Hop]) -> None:
    """Raises `LabctlError` if simulating these hops would take more than `MAX_MEMORY_BYTES`."""
    needed = PLANE_BYTES_PER_SAMPLE * sum(math.prod(hop.target.shape) for hop in hops)
    needed += KERNEL_BYTES_PER_SAMPLE * max(hop.kernel_samples for hop in hops)
    if needed > MAX_MEMORY_BYTES:
        raise LabctlError(
            f"This bench is too large to simulate: it would take about {needed / 1e9:.1f} GB of memory,"
            f" and the limit is {MAX_MEMORY_BYTES / 1e9:g} GB."
            " Lower samples_per_pixel under [simulation], or neurons."
        )


def checked(grid: Grid) -> Grid:
    if math.prod(grid.shape) > MAX_SAMPLES:
        raise LabctlError(
            f"A simulated plane would have {grid.shape[0]:,} x {grid.shape[1]:,} samples, and the limit is "
            f"{MAX_SAMPLES:,}. Lower samples_per_pixel under [simulation]."
        )
    return grid
