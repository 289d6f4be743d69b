"""From a plane's phases on a fine grid to its light on a coarser one, without ever holding the fine light."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from labctl.optics.fused.compilation import CompiledFunction
from labctl.optics.fused.path import FusedPath
from labctl.optics.fused.running import share
from labctl.optics.fused.steps import LineMatrix
from labctl_drivers.sim.grid import THREADS, ComplexSamples
from labctl_drivers.sim.panels import RealSamples
from labctl_drivers.sim.surfaces import gap_harmonics

# A plane with fewer samples than this is not worth waking another thread for.
LEAST_SAMPLES_PER_THREAD = 200_000
# Cubic interpolation reads this many samples to each side of a point.
CUBIC_REACH = 2
# The compiled loop takes the fine rows in blocks of this many.
BLOCK_ROWS = 4
# The columns are filtered in bands of this many rows, each of which stays in the processor's cache.
BAND_ROWS = 16

filter_light = CompiledFunction(
    f"{__package__}.modulation_loops",
    "filter_light",
    arrays=[np.float32, np.float64, np.int32, np.int32, *[np.float32] * 5],
    integers=6,
)


def padding_to_turn(shape: tuple[int, int], rotation_deg: float) -> int:
    """Returns how many samples beyond each edge are read to turn a plane of `shape` about its middle."""
    if not rotation_deg:
        return 0
    return math.ceil(abs(math.radians(rotation_deg)) * math.hypot(*shape) / 2) + CUBIC_REACH


@dataclass(frozen=True)
class PhaseLoss:
    """A liquid crystal's amplitude, which falls from 1 at a phase of 0 to 1 - `depth` at `dimmest_rad`.

    A print's material takes away more: the logarithm of the amplitude falls by `absorption_per_rad`.
    """

    depth: float
    dimmest_rad: float
    absorption_per_rad: float = 0


@dataclass(frozen=True)
class PixelGaps:
    """The dark lines between a panel's pixels, on a fine grid that starts at a pixel's corner."""

    fill_factor: float = 1
    samples_per_pixel: int = 1


NO_GAPS = PixelGaps()


class Modulation:
    """Turns a plane of phases, forms the light that they reflect, and filters that onto another grid.

    Args:
        filters: For the rows and for the columns, the (new samples, fine samples) weights.
        rotation_deg: The plane's rotation about its middle, anticlockwise.
        loss: How the amplitude depends on the phase.
        gaps: Where the plane is dark. They turn with it.
    """

    def __init__(
        self, filters: Sequence[csr_array], rotation_deg: float, loss: PhaseLoss, gaps: PixelGaps = NO_GAPS
    ) -> None:
        down, across = filters
        self._shape = down.shape[1], across.shape[1]
        self._padding = padding_to_turn(self._shape, rotation_deg)
        angle_rad = math.radians(rotation_deg)
        loss_rate = math.pi / loss.dimmest_rad
        turning = [math.sin(angle_rad), math.cos(angle_rad)]
        losses = [loss.depth, loss_rate, loss.absorption_per_rad]
        harmonics = gap_harmonics(gaps.fill_factor, gaps.samples_per_pixel)
        self._constants = np.array([*turning, *losses, math.tau / gaps.samples_per_pixel, *harmonics])
        by_fine_row = down.T.tocsr()
        by_fine_row.resize(BLOCK_ROWS * math.ceil(self._shape[0] / BLOCK_ROWS), down.shape[0])
        blocks = by_fine_row.tobsr((BLOCK_ROWS, 1))
        self._down = blocks.indptr.astype(np.int32), blocks.indices.astype(np.int32), blocks.data
        self._new_shape = down.shape[0], across.shape[0]
        self._across = FusedPath((BAND_ROWS, self._shape[1]), [LineMatrix(1, across)])

    def filtered(
        self, padded_rad: RealSamples, with_phase: bool
    ) -> tuple[ComplexSamples, RealSamples | None]:
        """Returns the filtered light and, if `with_phase`, the filtered phase. Both are (rows, columns).

        Args:
            padded_rad: The fine phases, with `padding_to_turn` more samples beyond each edge.
            with_phase: Whether the phase is wanted too.

        Raises:
            ValueError: The phases have another shape.
        """
        rows, columns = self._shape
        if padded_rad.shape != (rows + 2 * self._padding, columns + 2 * self._padding):
            raise ValueError(f"Phases of {padded_rad.shape} are not {self._shape} and their padding.")
        padded_rad = np.ascontiguousarray(padded_rad, np.float32)
        light = np.zeros((math.ceil(self._new_shape[0] / BAND_ROWS), BAND_ROWS, columns), np.complex64)
        phase_rad = np.zeros(light.shape if with_phase else 0, np.float32)
        parts = max(1, min(THREADS, rows * columns // LEAST_SAMPLES_PER_THREAD))

        def filter_down(part: int) -> None:
            first = columns * part // parts
            count = columns * (part + 1) // parts - first
            phase_lines = np.empty((BLOCK_ROWS, count), np.float32)
            light_lines = np.empty((BLOCK_ROWS, 2 * count), np.float32)
            given = (padded_rad, self._constants, *self._down)
            written = (phase_lines, light_lines, light.view(np.float32), phase_rad)
            filter_light(*given, *written, with_phase, rows, columns, self._padding, first, count)

        share(filter_down, parts)
        if not with_phase:
            return self._filtered_across(light), None
        return self._filtered_across(light), self._filtered_across(phase_rad).real

    def _filtered_across(self, bands: RealSamples | ComplexSamples) -> ComplexSamples:
        rows, columns = self._new_shape
        return self._across.forward(bands, threads=THREADS).reshape(-1, columns)[:rows]
