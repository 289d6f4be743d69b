"""From grey levels to the state of a modulator's pixels, and the fixed optics around it."""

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
from labctl_drivers.sim.mount import Mount
from labctl_drivers.sim.settings import Simulation

Values = NDArray[np.float32]

SETTLED_SHARE = 0.02
# The last half percent of a change is dropped, so that a frame taken later owes nothing to earlier patterns.
FORGOTTEN_SHARE = 0.005
ABERRATION_ORDERS = range(2, 5)


class Cells:
    """The pixels of one plane. Each relaxes exponentially to the value that its grey level stands for."""

    def __init__(
        self,
        config: BenchConfig,
        region: Region,
        mount: Mount,
        response: Values,
        border_px: int,
        settling_s: float,
    ) -> None:
        self.slm, self.mount = region.slm, mount
        self.pitch_m = pixel_pitch_m(config, region)
        self.response = response
        self._settling_s = settling_s
        self._time_constant_s = settling_s / -math.log(SETTLED_SHARE)

        def in_the_beam(axis: int) -> NDArray[np.intp]:
            span, typed_flip = config.box(region).slices[axis], (region.flip_rows, region.flip_columns)[axis]
            step = -1 if typed_flip != mount.flips[axis] else 1
            pixels = np.arange(span.start - border_px, span.stop + border_px)[::step]
            last = config.slms[region.slm].shape_px[axis] - 1
            return np.asarray(np.clip(pixels - step * mount.whole_px[axis], 0, last))

        self._rows, self._columns = in_the_beam(0), in_the_beam(1)
        self.shape = len(self._rows), len(self._columns)
        self._levels: Levels = np.zeros(self.shape, np.uint8)
        self._start = self._end = response[self._levels]
        self._changed_s = self.still_from_s = -math.inf

    def show(self, panel: Levels, now_s: float) -> None:
        levels = panel[self._rows].take(self._columns, axis=1)
        if not np.array_equal(levels, self._levels):
            self._start, self._end = self.at(now_s), self.response.take(levels, mode="clip")
            self._levels, self._changed_s = levels, now_s
            self.still_from_s = now_s - self._time_constant_s * math.log(FORGOTTEN_SHARE)

    def at(self, time_s: float) -> Values:
        """Once the pixels are still, this is the same object each time."""
        if time_s >= self.still_from_s:
            return self._end
        remaining = math.exp(-max(0.0, time_s - self._changed_s) / self._time_constant_s)
        return self._end + remaining * (self._start - self._end)

    def typical_moment_s(self, start_s: float, exposure_s: float) -> float | None:
        """When the pixels are as they are on average over an exposure. None if they have yet to settle."""
        if start_s >= self.still_from_s:
            return math.inf
        if start_s < self._changed_s + self._settling_s:
            return None
        ratio = exposure_s / self._time_constant_s
        moment_s = start_s + self._time_constant_s * math.log(ratio / -math.expm1(-ratio))
        return moment_s if moment_s < self.still_from_s else math.inf


@dataclass(frozen=True)
class Printed:
    """Stands where `Cells` would, for a layer that never changes."""

    phase_rad: Values
    pitch_m: float
    mount: Mount

    @property
    def shape(self) -> tuple[int, ...]:
        return self.phase_rad.shape

    def at(self, time_s: float) -> Values:
        return self.phase_rad


def pixel_pitch_m(config: BenchConfig, region: Region) -> float:
    """As the relay images it onto the plane."""
    return config.slms[region.slm].pitch_um * region.magnification / 1e6


def border_px(config: BenchConfig, simulation: Simulation, pitch_m: float) -> int:
    """How many pixels around a plane can affect the light that its stop passes."""
    margin_px = simulation.stop_margin_neurons * config.neuron_pitch_um / 1e6 / pitch_m
    blur_px = sampling.CROSSTALK_REACH * max(simulation.crosstalk_px)
    half_width_px = max(config.neurons) * config.neuron_pitch_um / 2e6 / pitch_m
    astray_px = 0.5 + simulation.wander_px + math.radians(simulation.rotation_deg) * half_width_px
    return math.ceil(margin_px + astray_px + blur_px) + sampling.LANCZOS_LOBES


def phase_cells(config: BenchConfig, simulation: Simulation, region: Region, name: str) -> Cells:
    slm = config.slms[region.slm]
    turns = np.arange(slm.top_level + 1) / (slm.two_pi_level or slm.top_level + 1)
    stroke_draw, bow_draw = simulation.random(f"response of {region.slm}").uniform(-1, 1, 2)
    phase_rad = math.tau * simulation.stroke * (1 + simulation.stroke_error * stroke_draw) * turns
    phase_rad -= simulation.s_curve_rad * np.sin(math.tau * turns)
    phase_rad += math.copysign(simulation.nonlinearity_rad, bow_draw) * np.sin(math.pi * turns)
    border = border_px(config, simulation, pixel_pitch_m(config, region))
    backwards = simulation.random_orientations and simulation.random(f"sign of {region.slm}").integers(2)
    response = (slm.phase_sign * (-1 if backwards else 1) * phase_rad).astype(np.float32)
    mount = Mount.drawn(simulation, name)
    return Cells(config, region, mount, response, border, simulation.settling_ms / 1e3)


def amplitude_cells(config: BenchConfig, simulation: Simulation) -> Cells:
    region = config.input
    share = np.linspace(0, 1, config.slms[region.slm].top_level + 1, dtype=np.float32)
    mount = Mount.drawn(simulation, "input")
    if region.kind == "dmd":
        return Cells(config, region, mount, (share > 0.5).astype(np.float32), 0, settling_s=0)
    intensity = share ** (simulation.input_gamma * (1 if region.level_sets == "intensity" else 2))
    leak = 1 / simulation.input_contrast if simulation.input_contrast else 0
    response = np.sqrt(leak + (1 - leak) * intensity)
    return Cells(config, region, mount, response, 0, simulation.settling_ms / 1e3)


def beam_amplitude(simulation: Simulation, grid: Grid, plane_m: Pair) -> Values:
    radius_m = (simulation.light.beam_radius or math.inf) * max(plane_m) / 2
    rows, columns = (np.exp(-np.square(grid.positions_m(axis) / radius_m)) for axis in (0, 1))
    return np.outer(rows, columns).astype(np.float32)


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
