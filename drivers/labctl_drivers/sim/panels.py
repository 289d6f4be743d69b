"""From grey levels to the state of a modulator's pixels, and the fixed optics around it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.fft
from numpy.typing import NDArray

from labctl.devices.config import BenchConfig
from labctl.devices.plane_config import PlaneConfig, Region
from labctl.devices.protocols import Levels
from labctl.optics.fused.steps import PathStep, convolution_2d
from labctl_drivers.sim import grid as sampling
from labctl_drivers.sim import surfaces
from labctl_drivers.sim.grid import AxisFactors, RowColumn, SampleGrid
from labctl_drivers.sim.mount import Mount
from labctl_drivers.sim.settings import Simulation

RealSamples = NDArray[np.float32]

SETTLED_SHARE = 0.02
# The last half percent of a change is dropped, so that a frame taken later owes nothing to earlier patterns.
DROPPED_SHARE = 0.005


class Moment(NamedTuple):
    """A time on the bench's clock, and the share of an exposure that it stands for."""

    time_s: float
    share: float


class PanelCells:
    """The pixels of one plane. Each relaxes exponentially to the value that its grey level stands for.

    Args:
        config: The bench.
        region: Where the plane lies on its panel.
        mount: Its misalignment.
        response: For each grey level, the phase in radians or the amplitude.
        border_px: How many pixels around the plane are simulated too.
        settling_s: The seconds until a pixel is within 2 % of its final value.

    Attributes:
        stroke_shares: What each pixel's value is multiplied by, (rows, columns), or None if all are alike.
    """

    def __init__(
        self,
        config: BenchConfig,
        region: Region,
        mount: Mount,
        response: RealSamples,
        border_px: int,
        settling_s: float,
    ) -> None:
        self.slm = region.slm
        self.mount = mount
        self.pitch_m = pixel_pitch_m(config, region)
        self.response = response
        self.stroke_shares: RealSamples | None = None
        self._settling_s = settling_s
        self._time_constant_s = settling_s / -math.log(SETTLED_SHARE)

        self._carrier_period_px = config.slms[region.slm].carrier_period_px
        # Whether the panel's rows and columns run with the table's, at 1, or against them, at -1.
        self._steps = np.where(np.not_equal((region.flip_rows, region.flip_columns), mount.flips), -1, 1)

        def in_the_beam(axis: int) -> NDArray[np.intp]:
            span = config.box(region).slices[axis]
            step = int(self._steps[axis])
            pixels = np.arange(span.start - border_px, span.stop + border_px)[::step]
            last = config.slms[region.slm].shape_px[axis] - 1
            return np.asarray(np.clip(pixels - step * mount.whole_px[axis], 0, last))

        self._rows = in_the_beam(0)
        columns = in_the_beam(1)
        self.shape = len(self._rows), len(columns)
        # Only this span of each row is copied out of the panel, and the columns count from its start.
        self._span = slice(columns.min(), columns.max() + 1)
        self._columns = columns - columns.min()
        self._levels: Levels = np.zeros(self.shape, np.uint8)
        self._start = self._end = response[self._levels]
        self._changed_s = self.still_from_s = -math.inf

    def first_order_rad(self, grid: SampleGrid) -> RealSamples:
        """Returns the phase on `grid` of the plane wave that is the true first order of the carrier."""
        turns_per_px = [1 / period_px if period_px else 0 for period_px in self._carrier_period_px]
        down, across = np.sign(self.response[-1]) * self._steps * turns_per_px / self.pitch_m
        angle_rad = math.radians(self.mount.rotation_deg)
        rows_m, columns_m = (grid.positions_m(axis) / self.mount.foreshortening[axis] for axis in (0, 1))
        turns = (down * math.cos(angle_rad) - across * math.sin(angle_rad)) * rows_m[:, None]
        turns = turns + (down * math.sin(angle_rad) + across * math.cos(angle_rad)) * columns_m
        return np.asarray(math.tau * (turns % 1), np.float32)

    def show(self, panel: Levels, now_s: float) -> None:
        """Starts the pixels towards the whole panel's grey levels, at the time `now_s`."""
        levels = panel[self._rows, self._span].take(self._columns, axis=1)
        if not np.array_equal(levels, self._levels):
            self._start = self.at(now_s)
            self._end = self.response.take(levels, mode="clip")
            if self.stroke_shares is not None:
                self._end *= self.stroke_shares
            self._levels = levels
            self._changed_s = now_s
            self.still_from_s = now_s - self._time_constant_s * math.log(DROPPED_SHARE)

    def at(self, time_s: float) -> RealSamples:
        """Returns the pixels' values at a time, (rows, columns). Once still, it is always the same object."""
        if time_s >= self.still_from_s:
            return self._end
        return self._end + self._remaining(time_s) * (self._start - self._end)

    def mean_and_deviation(self, moments: Sequence[Moment]) -> RealSamples:
        """Returns the pixels' mean over an exposure and their signed standard deviation, (2, rows, columns).

        All the pixels move in step. So if they are amplitudes, the exposure's mean intensity on any later
        plane is exactly the sum of the intensities that these two fields give.
        """
        shares = [moment.share for moment in moments]
        remaining = np.array([self._remaining(moment.time_s) for moment in moments])
        mean = float(np.average(remaining, weights=shares))
        deviation = math.sqrt(np.average((remaining - mean) ** 2, weights=shares))
        change = self._start - self._end
        return np.stack([self._end + mean * change, deviation * change])

    def typical_moment_s(self, start_s: float, exposure_s: float) -> float | None:
        """Returns the time at which the pixels equal their mean over an exposure.

        It is infinite if they are still, and None if they have yet to settle when the exposure starts.
        """
        if start_s >= self.still_from_s:
            return math.inf
        if start_s < self._changed_s + self._settling_s:
            return None
        ratio = exposure_s / self._time_constant_s
        moment_s = start_s + self._time_constant_s * math.log(ratio / -math.expm1(-ratio))
        return moment_s if moment_s < self.still_from_s else math.inf

    def _remaining(self, time_s: float) -> float:
        """Returns the share of the last change that the pixels have yet to make."""
        if time_s >= self.still_from_s:
            return 0
        return math.exp(-max(0.0, time_s - self._changed_s) / self._time_constant_s)


def pixel_pitch_m(config: BenchConfig, region: Region) -> float:
    """Returns the pitch of a panel's pixels in metres, as the relay images them onto the plane."""
    return config.slms[region.slm].pitch_um * region.magnification / 1e6


def border_px(
    config: BenchConfig, simulation: Simulation, plane: PlaneConfig, pitch_m: float, mount: Mount
) -> int:
    """Returns how many pixels of this pitch around a plane can affect the light that its stop passes."""
    margin_px = simulation.stop_margin_neurons * config.pitch_um_of(plane) / 1e6 / pitch_m
    blur_px = sampling.CROSSTALK_REACH * max(simulation.crosstalk_px)
    half_width_px = max(config.neurons_of(plane)) * config.pitch_um_of(plane) / 2e6 / pitch_m
    misplaced_px = 0.5 + simulation.wander_px + math.radians(simulation.rotation_deg) * half_width_px
    misplaced_px += (half_width_px + margin_px) * (1 / min(mount.foreshortening) - 1)
    return math.ceil(margin_px + misplaced_px + blur_px) + sampling.LANCZOS_LOBES


def phase_cells(config: BenchConfig, simulation: Simulation, region: Region, name: str) -> PanelCells:
    """Returns the pixels of the phase plane `name`, with the response and misalignment drawn for it."""
    slm = config.slms[region.slm]
    turns = np.arange(slm.top_level + 1) / (slm.two_pi_level or slm.top_level + 1)
    stroke_draw, bow_draw = simulation.random(f"response of {region.slm}").uniform(-1, 1, 2)
    phase_rad = math.tau * simulation.stroke * (1 + simulation.stroke_error * stroke_draw) * turns
    phase_rad -= simulation.s_curve_rad * np.sin(math.tau * turns)
    phase_rad += math.copysign(simulation.nonlinearity_rad, bow_draw) * np.sin(math.pi * turns)
    mount = Mount.of_panel(simulation, name, region)
    border = border_px(config, simulation, region, pixel_pitch_m(config, region), mount)
    backwards = simulation.random_orientations and simulation.random(f"sign of {region.slm}").integers(2)
    response = (slm.phase_sign * (-1 if backwards else 1) * phase_rad).astype(np.float32)
    cells = PanelCells(config, region, mount, response, border, simulation.settling_ms / 1e3)
    if simulation.stroke_variation:
        cells.stroke_shares = surfaces.stroke_shares(simulation, name, cells.shape, border)
    return cells


def amplitude_cells(config: BenchConfig, simulation: Simulation) -> PanelCells:
    """Returns the pixels of an input on an amplitude SLM or a DMD. Their values run from 0 to 1."""
    region = config.input
    share = np.linspace(0, 1, config.slms[region.slm].top_level + 1, dtype=np.float32)
    mount = Mount.of_panel(simulation, "input", region)
    if region.kind == "dmd":
        return PanelCells(config, region, mount, (share > 0.5).astype(np.float32), border_px=0, settling_s=0)
    intensity = share ** (simulation.input_gamma * (1 if region.level_sets == "intensity" else 2))
    leak = 1 / simulation.input_contrast if simulation.input_contrast else 0
    response = np.sqrt(leak + (1 - leak) * intensity)
    return PanelCells(config, region, mount, response, border_px=0, settling_s=simulation.settling_ms / 1e3)


def beam_field(
    simulation: Simulation, grid: SampleGrid, plane_m: RowColumn, wavelength_m: float
) -> AxisFactors:
    """Returns the beam's field on `grid`, 1 on the axis, for a plane whose sides are `plane_m`."""
    light = simulation.light
    radius_m = (light.beam_radius or math.inf) * max(plane_m) / 2
    factors = []
    for axis in (0, 1):
        positions_m = grid.line(axis).positions_m
        field = np.exp(-np.square(positions_m / radius_m))
        if light.wavefront_radius_m:
            field = field * np.exp(1j * math.pi * positions_m**2 / (wavelength_m * light.wavefront_radius_m))
        factors.append(field)
    return factors


def stop(grid: SampleGrid, window_m: RowColumn) -> AxisFactors:
    """Returns the transmission on `grid` of a centred rectangular opening whose sides are `window_m`."""
    pitch_m = grid.pitch_m
    return [sampling.overlap(grid.positions_m(axis) / pitch_m, window_m[axis] / pitch_m) for axis in (0, 1)]


def iris(grid: SampleGrid, highest_per_m: float) -> list[PathStep]:
    """Returns the steps of a relay that images a field on `grid`, with a round iris in its Fourier plane.

    `highest_per_m` is the highest spatial frequency that the iris passes, in cycles a metre.
    """
    lengths = [scipy.fft.next_fast_len(count + 32) for count in grid.shape]
    rows, columns = (scipy.fft.fftfreq(length, grid.pitch_m) for length in lengths)
    passed = rows[:, None] ** 2 + columns**2 <= highest_per_m**2
    return convolution_2d(grid.shape, passed.astype(np.complex64))
