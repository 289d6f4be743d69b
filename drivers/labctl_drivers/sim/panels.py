"""From grey levels to what a modulator does to light: response, settling, crosstalk, shift, aberration."""

import math
from dataclasses import dataclass

import numpy as np
import scipy.fft
from numpy.polynomial.legendre import legvander
from numpy.typing import NDArray

from labctl.devices.config import BenchConfig, Region
from labctl.devices.protocols import Levels
from labctl_drivers.sim import grid as sampling
from labctl_drivers.sim.grid import Field, Grid, Pair
from labctl_drivers.sim.settings import Simulation

Values = NDArray[np.float32]

SETTLED_SHARE = 0.02
# The last half percent of a change is dropped, so that a frame taken later owes nothing to earlier patterns.
FORGOTTEN_SHARE = 0.005
# exp(i phase) has finer detail than the phase, so it is formed on a grid this much finer, then filtered.
OVERSAMPLING = 2
ABERRATION_ORDERS = range(2, 5)


class Cells:
    """The pixels of one plane. Each relaxes exponentially to the value that its grey level stands for."""

    def __init__(
        self, config: BenchConfig, region: Region, response: Values, border_px: int, settling_s: float
    ) -> None:
        self.slm = region.slm
        self.pitch_m = pixel_pitch_m(config, region)
        self._response = response
        self._time_constant_s = settling_s / -math.log(SETTLED_SHARE)
        self._rows, self._columns = (
            np.clip(np.arange(span.start - border_px, span.stop + border_px), 0, side - 1)[
                :: -1 if flip else 1
            ]
            for span, side, flip in zip(
                config.box(region).slices,
                config.slms[region.slm].shape_px,
                (region.flip_rows, region.flip_columns),
                strict=True,
            )
        )
        self.shape = len(self._rows), len(self._columns)
        self._levels: Levels = np.zeros(self.shape, np.uint8)
        self._start = self._end = response[self._levels]
        self._changed_s = self.still_from_s = -math.inf

    def show(self, panel: Levels, now_s: float) -> None:
        levels = panel[self._rows].take(self._columns, axis=1)
        if not np.array_equal(levels, self._levels):
            self._start, self._end = self.at(now_s), self._response.take(levels, mode="clip")
            self._levels, self._changed_s = levels, now_s
            self.still_from_s = now_s - self._time_constant_s * math.log(FORGOTTEN_SHARE)

    def at(self, time_s: float) -> Values:
        """Once the pixels are still, this is the same object each time."""
        if time_s >= self.still_from_s:
            return self._end
        remaining = math.exp(-max(0.0, time_s - self._changed_s) / self._time_constant_s)
        return self._end + remaining * (self._start - self._end)


@dataclass(frozen=True)
class Printed:
    """Stands where `Cells` would, for a layer that never changes."""

    phase_rad: Values
    pitch_m: float

    @property
    def shape(self) -> tuple[int, ...]:
        return self.phase_rad.shape

    def at(self, time_s: float) -> Values:
        return self.phase_rad


def pixel_pitch_m(config: BenchConfig, region: Region) -> float:
    """As the relay images it onto the plane."""
    return config.slms[region.slm].pitch_um * region.magnification / 1e6


def hidden_shift_m(simulation: Simulation, name: str, pitch_m: float) -> Pair:
    down, right = simulation.random(f"shift of {name}").uniform(-1, 1, 2) * simulation.shift_px * pitch_m
    return float(down), float(right)


def border_px(config: BenchConfig, simulation: Simulation, pitch_m: float) -> int:
    """How many pixels around a plane can affect the light that its stop passes."""
    margin_px = simulation.stop_margin_neurons * config.neuron_pitch_um / 1e6 / pitch_m
    blur_px = sampling.CROSSTALK_REACH * max(simulation.crosstalk_px)
    return math.ceil(margin_px + simulation.shift_px + blur_px) + sampling.LANCZOS_LOBES


def phase_cells(config: BenchConfig, simulation: Simulation, region: Region) -> Cells:
    slm = config.slms[region.slm]
    turns = np.arange(slm.top_level + 1) / (slm.two_pi_level or slm.top_level + 1)
    stroke_draw, bow_draw = simulation.random(f"response of {region.slm}").uniform(-1, 1, 2)
    phase_rad = math.tau * (1 + simulation.stroke_error * stroke_draw) * turns
    phase_rad += math.copysign(simulation.nonlinearity_rad, bow_draw) * np.sin(math.pi * turns)
    border = border_px(config, simulation, pixel_pitch_m(config, region))
    response = (slm.phase_sign * phase_rad).astype(np.float32)
    return Cells(config, region, response, border, simulation.settling_ms / 1e3)


def amplitude_cells(config: BenchConfig, simulation: Simulation) -> Cells:
    region = config.input
    share = np.linspace(0, 1, config.slms[region.slm].top_level + 1, dtype=np.float32)
    if region.kind == "dmd":
        return Cells(config, region, (share > 0.5).astype(np.float32), 0, settling_s=0)
    response = np.sqrt(share) if region.level_sets == "intensity" else share
    return Cells(config, region, response, 0, simulation.settling_ms / 1e3)


class PhaseScreen:
    """A plane's transmission on its grid, times a factor that never changes. Redrawn only when it must be."""

    def __init__(
        self, cells: Cells | Printed, simulation: Simulation, name: str, grid: Grid, factor: Field
    ) -> None:
        self._cells, self._factor = cells, factor
        shift_m = hidden_shift_m(simulation, name, cells.pitch_m)
        widths_px = simulation.crosstalk_px if isinstance(cells, Cells) else (0, 0)
        parts = 1
        if simulation.square_pixels:
            parts = OVERSAMPLING * max(1, round(cells.pitch_m / grid.pitch_m))
        part_m = cells.pitch_m / parts
        self._blur, self._resample = [], []
        for axis, count in enumerate(cells.shape):
            at_px = sampling.centred(count * parts) / parts
            self._blur.append(
                sampling.crosstalk_weights(at_px, count, widths_px[axis], simulation.crosstalk_form)
            )
            at_parts = (grid.positions_m(axis) - shift_m[axis]) / part_m
            self._resample.append(sampling.low_pass_weights(at_parts, count * parts, grid.pitch_m / part_m))
        self._drawn: Values | None = None
        self._screen = np.empty(grid.shape, np.complex64)

    def at(self, time_s: float, by_columns: bool = False) -> Field:
        """`by_columns` asks for the layout in memory in which the caller will read it fastest."""
        if by_columns != self._screen.flags.f_contiguous:
            self._screen = np.asarray(self._screen, order="F" if by_columns else "C")
        values = self._cells.at(time_s)
        if values is not self._drawn:
            # Transposed twice, so that both products run along whole rows.
            phase_rad = sampling.apply(self._blur[::-1], values.T).T
            self._screen.real = sampling.apply(self._resample, np.cos(phase_rad))
            self._screen.imag = sampling.apply(self._resample, np.sin(phase_rad))
            self._screen *= self._factor
            self._drawn = values
        return self._screen


def stop(grid: Grid, window_m: Pair) -> Values:
    """A rectangular opening on the optical axis."""
    rows, columns = (
        sampling.overlap(grid.positions_m(axis) / grid.pitch_m, window_m[axis] / grid.pitch_m)
        for axis in (0, 1)
    )
    return np.outer(rows, columns).astype(np.float32)


def aberration_rad(simulation: Simulation, name: str, grid: Grid, plane_m: Pair) -> Values:
    """A random polynomial from defocus and astigmatism up to fourth order, of the set rms over the plane."""
    degrees = np.arange(max(ABERRATION_ORDERS) + 1)
    weights = simulation.random(f"aberration of {name}").standard_normal((len(degrees),) * 2)
    weights *= np.isin(degrees[:, None] + degrees, ABERRATION_ORDERS)
    weights *= simulation.aberration_rad / np.linalg.norm(weights)
    rows, columns = (
        legvander(2 * grid.positions_m(axis) / plane_m[axis], degrees[-1]) * np.sqrt(2 * degrees + 1)
        for axis in (0, 1)
    )
    surface_rad: Values = np.einsum("ri,ci->rc", rows @ weights, columns).astype(np.float32)
    return surface_rad


def through_iris(field: Field, pitch_m: float, highest_per_m: float) -> Field:
    """What a relay makes of a field when a round iris in its Fourier plane passes only the zero order."""
    rows, columns = (scipy.fft.fftfreq(scipy.fft.next_fast_len(count + 32), pitch_m) for count in field.shape)
    spectrum = scipy.fft.fft2(field, (len(rows), len(columns)))
    spectrum *= rows[:, None] ** 2 + columns**2 <= highest_per_m**2
    filtered: Field = scipy.fft.ifft2(spectrum, overwrite_x=True)[: field.shape[0], : field.shape[1]]
    return filtered
