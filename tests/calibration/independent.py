"""A second simulated table, written without sight of the built-in simulator or of the calibration.

Keep it that way: it shows that calibration works on physics that it was not written around.

Positions are (row, column) from the optical axis. The input plane defines that axis and the grid's
orientation, so offsets and rotations are relative to it. Lateral errors scale with the plane's side.
"""

import hashlib
import math
from itertools import pairwise

import cv2
import numpy as np
from scipy import fft, sparse

from labctl.devices.protocols import DeviceError

SAMPLES_PER_PIXEL = 3
# Layers are drawn finer still and then low-passed, or a turned pixel lattice would beat with the grid.
LAYER_OVERSAMPLING = 2
# In sides of the plane.
WINDOW = 1.36
IRIS_DIAMETER = 1.34
MAX_LAYER_OFFSET = 0.075
MAX_CAMERA_OFFSET = 0.04
SENSOR_SHAPE = (1.24, 1.30)

# Shares of a step that the liquid crystal has yet to make.
STILL_MOVING = 0.05
SETTLED = 0.001

CAMERA_PITCH_M = 27.6e-6
SATURATION_LEVEL = 4095
EXPOSURE_RANGE_S = (20e-6, 0.1)
EXPOSURE_STEP_S = 10e-6
READOUT_S = 0.008
PLAIN_BEAM_COUNTS_PER_S = 10_000
ELECTRONS_PER_COUNT = 2.6
READ_NOISE_COUNTS = 2.3


def centred(count, step=1.0):
    return ((np.arange(count) - (count - 1) / 2) * step).astype(np.float32)


def turned(rows, columns, angle_rad):
    cos, sin = math.cos(angle_rad), math.sin(angle_rad)
    return cos * rows - sin * columns, sin * rows + cos * columns


def phasor(phase_rad):
    # Several times faster than a complex exponential.
    result = np.empty(phase_rad.shape, np.complex64)
    result.real, result.imag = np.cos(phase_rad), np.sin(phase_rad)
    return result


def random_sign(rng):
    return int(rng.choice([-1, 1]))


class Grid:
    """The square window in which the field is kept, and the smooth flaws drawn on it."""

    def __init__(self, config):
        self.side_m = max(config.neurons) * config.neuron_pitch_um * 1e-6
        self.pixel_m = min(pixel_pitch_m(config, region) for region in config.regions())
        self.step_m = self.pixel_m / SAMPLES_PER_PIXEL
        self.size = SAMPLES_PER_PIXEL * round(WINDOW * self.side_m / self.pixel_m)
        self.axis = centred(self.size, self.step_m / self.side_m)
        self.rows, self.columns = self.axis[:, None], self.axis[None, :]
        self.in_plane = (np.abs(self.rows) < 0.5) & (np.abs(self.columns) < 0.5)

    def unit_rms(self, surface):
        inside = surface[self.in_plane]
        return ((surface - inside.mean()) / inside.std()).astype(np.float32)

    def bumps(self, rng, width):
        centres = np.arange(-WINDOW / 2, WINDOW / 2 + width, width)
        profiles = np.exp(-(((self.rows - centres) / width) ** 2))
        return self.unit_rms(profiles @ rng.normal(size=(len(centres), len(centres))) @ profiles.T)

    def aberration(self, rng):
        """Zernike terms from defocus to spherical, with polishing marks. Its rms over the plane is 1."""
        position = (self.columns + 1j * self.rows) * math.sqrt(2)
        radius2 = np.abs(position) ** 2
        terms = [
            (2 * radius2 - 1, 1.0),
            (position**2, 1.4),
            ((3 * radius2 - 2) * position, 0.8),
            (position**3, 0.8),
            (6 * radius2**2 - 6 * radius2 + 1, 0.3),
        ]
        figure = sum((term * weight * complex(*rng.normal(size=2))).real for term, weight in terms)
        return self.unit_rms(self.unit_rms(figure) + 0.35 * self.bumps(rng, 0.12))

    def iris(self, rng):
        row, column = rng.uniform(-0.005, 0.005, 2).tolist()
        inside = IRIS_DIAMETER / 2 - np.hypot(self.rows - row, self.columns - column)
        return np.clip(inside * self.side_m / self.pixel_m + 0.5, 0, 1)


class Hop:
    """Angular-spectrum propagation, one axis at a time so that the padding's corner is never transformed.

    Splitting the axes drops a cross term, which is 0.04 rad at the pixel lattice's first diagonal order.
    """

    def __init__(self, grid, wavelength_m, distance_m, shift_m=(0, 0)):
        self._size = grid.size
        # The band ends just past the lattice's first order, and the padding holds all that it can carry.
        band_orders = 1.27
        walk_m = band_orders * wavelength_m * distance_m / grid.pixel_m
        reach = math.ceil((grid.size + (grid.side_m + 2 * walk_m) / grid.step_m) / 2)
        self._padded = fft.next_fast_len(max(reach, grid.size), real=True)
        frequency = fft.fftfreq(self._padded, grid.step_m)
        taper = np.sin(np.pi / 2 * np.clip((band_orders - np.abs(frequency) * grid.pixel_m) / 0.15, 0, 1))
        waves = distance_m * (np.sqrt(wavelength_m**-2 - frequency**2) - 1 / wavelength_m)
        self._down, self._across = (
            (taper**2 * np.exp(2j * np.pi * (waves + frequency * shift))).astype(np.complex64)
            for shift in shift_m
        )
        # Reused, because fresh arrays of this size cost more in page faults than in arithmetic.
        self._halfway, self.field = np.zeros((2, grid.size, grid.size), np.complex64)

    def propagate(self, field):
        self._along_rows(field, self._across, self._halfway.T)
        self._along_rows(self._halfway, self._down, self.field.T)

    def _along_rows(self, field, transfer, result):
        """Works in strips, which stay in the processor's cache."""
        strip = np.empty((48, self._padded), np.complex64)
        for top in range(0, self._size, len(strip)):
            rows = field[top : top + len(strip)]
            padded = strip[: len(rows)]
            padded[:, : self._size], padded[:, self._size :] = rows, 0
            spectrum = fft.fft(padded, overwrite_x=True)
            spectrum *= transfer
            result[top : top + len(rows)] = fft.ifft(spectrum, overwrite_x=True)[:, : self._size]


def pixel_pitch_m(config, region):
    return config.slms[region.slm].pitch_um * 1e-6 * region.magnification


def fringing_field(positions_px, pixel_count, rms_px, skew):
    """Each electrode's share of the voltage at each position. It falls off exponentially, and unevenly."""
    before, after = (rms_px * share / math.hypot(1 - skew, 1 + skew) for share in (1 - skew, 1 + skew))
    past_edge = positions_px[:, None] - (np.arange(pixel_count + 1) - 0.5)
    step_response = np.where(
        past_edge < 0,
        before / (before + after) * np.exp(-np.abs(past_edge) / before),
        1 - after / (before + after) * np.exp(-np.abs(past_edge) / after),
    )
    shares = -np.diff(step_response, axis=1)
    shares[shares < 1e-3] = 0
    shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1e-3)
    return sparse.csr_array(shares.astype(np.float32))


class Panel:
    """The liquid crystal under one plane. Voltages run from 0 to 1, in proportion to grey level."""

    def __init__(self, config, region, grid, rng):
        self.slm = region.slm
        self._top_level = config.slms[region.slm].top_level
        self._pixel_m = pixel_pitch_m(config, region)
        self._flips = random_sign(rng), random_sign(rng)
        self._crosstalk_px = rng.permutation([0.30, 0.36]) * rng.uniform(0.92, 1.08, 2)
        self._crosstalk_skew = rng.uniform(-0.25, 0.25, 2)
        self._live_width = math.sqrt(rng.uniform(0.91, 0.95))
        # The field drives the molecules up, but only elasticity brings them back.
        self._rise_s, self._fall_s = rng.uniform(0.007, 0.010), rng.uniform(0.013, 0.018)

        box = config.box(region)
        centre = box.top + (box.height - 1) / 2, box.left + (box.width - 1) / 2
        reach = (WINDOW / 2 + MAX_LAYER_OFFSET + 0.01) * grid.side_m / self._pixel_m + 3
        self._lit = tuple(
            slice(max(0, math.floor(middle - reach)), min(count, math.ceil(middle + reach) + 1))
            for middle, count in zip(centre, config.slms[region.slm].shape_px, strict=True)
        )
        self._centre_px = [middle - lit.start for middle, lit in zip(centre, self._lit, strict=True)]
        self._start = self._target = np.zeros([lit.stop - lit.start for lit in self._lit], np.float32)
        self._changes = 0
        self._changed_s = -math.inf
        self._drawn_state = self._drawn = None

    def show(self, levels, now_s):
        target = levels[self._lit].astype(np.float32) / self._top_level
        if not np.array_equal(target, self._target):
            self._start = self._voltage(*self._remaining(now_s, now_s))
            self._target, self._changed_s = target, now_s
            self._changes += 1

    def moving_until_s(self):
        return self._changed_s - self._fall_s * math.log(STILL_MOVING)

    def state(self, start_s, end_s):
        """Equal states have equal transmissions."""
        return self._changes, *self._remaining(start_s, end_s)

    def transmission(self, state):
        if state != self._drawn_state:
            self._drawn, self._drawn_state = self._draw(self._voltage(*state[1:])), state
        return self._drawn

    def _remaining(self, start_s, end_s):
        """The share of a rising and of a falling step yet to be made, averaged over an interval."""
        shares = []
        for time_constant_s in (self._rise_s, self._fall_s):
            span = max(end_s - start_s, 1e-9) / time_constant_s
            share = math.exp((self._changed_s - start_s) / time_constant_s) * -math.expm1(-span) / span
            shares.append(share if share > SETTLED else 0.0)
        return shares

    def _voltage(self, rising, falling):
        step = self._target - self._start
        return self._target - rising * np.maximum(step, 0) - falling * np.minimum(step, 0)

    def _to_pixels(self, position_m, axis):
        return self._centre_px[axis] + self._flips[axis] * position_m / self._pixel_m

    def _spread(self, positions_px, axis):
        count = self._target.shape[axis]
        return fringing_field(positions_px, count, self._crosstalk_px[axis], self._crosstalk_skew[axis])

    def _live(self, positions_px, axis, harmonics):
        """Electrodes between absorbing gaps, as a Fourier series because a gap is finer than any grid."""
        profile = self._live_width + sum(
            2
            * math.sin(math.pi * n * self._live_width)
            / (math.pi * n)
            * np.cos(2 * np.pi * n * positions_px)
            for n in range(1, harmonics + 1)
        )
        return profile * ((positions_px > -0.5) & (positions_px < self._target.shape[axis] - 0.5))


class AmplitudePanel(Panel):
    """A cell between crossed polarisers, together with the beam that lights it."""

    def __init__(self, config, region, grid, rng):
        super().__init__(config, region, grid, rng)
        rows, columns = (self._to_pixels(grid.axis * grid.side_m, axis) for axis in (0, 1))
        self._down, self._across = self._spread(rows, 0), self._spread(columns, 1)

        opening = np.linspace(0, 1, 4096) ** rng.uniform(0.8, 1.3)
        amplitude = np.sin(opening * rng.uniform(0.88, 0.98) * np.pi / 2)
        leak = rng.uniform(200, 500) ** -0.5
        coupled_rad = random_sign(rng) * rng.uniform(0.2, 0.5) * opening
        self._response = ((amplitude + 1j * leak) * np.exp(1j * coupled_rad)).astype(np.complex64)

        row, column = rng.uniform(-0.08, 0.08, 2).tolist()
        along, across = turned(grid.rows - row, grid.columns - column, rng.uniform(0, np.pi))
        beam = np.exp(-((along / rng.uniform(0.8, 0.95)) ** 2) - (across / rng.uniform(0.95, 1.15)) ** 2)
        beam *= 1 + 0.02 * grid.bumps(rng, 0.04)
        gaps = np.outer(self._live(rows, 0, harmonics=1), self._live(columns, 1, harmonics=1))
        self._illumination = beam * gaps * grid.iris(rng) * phasor(0.2 * grid.aberration(rng))
        open_amplitude = abs(self._response[-1]) * self._live_width**2
        self.plain_throughput = float(np.mean(beam[grid.in_plane] ** 2) * open_amplitude**2)

    def _draw(self, voltage):
        spread = self._down @ (self._across @ (voltage.T * (len(self._response) - 1) + 0.5)).T
        field = self._response.take(spread.astype(np.intp), mode="clip")
        field *= self._illumination
        return field


class PhasePanel(Panel):
    def __init__(self, config, region, grid, rng):
        super().__init__(config, region, grid, rng)
        self._size = grid.size
        self.offset_m = (rng.uniform(-1, 1, 2) * MAX_LAYER_OFFSET * grid.side_m).tolist()
        self.rotation_rad = math.radians(rng.uniform(-0.4, 0.4))
        self.stroke_rad = random_sign(rng) * 2 * math.pi * (1 + random_sign(rng) * rng.uniform(0.06, 0.18))
        self._overdrive = rng.uniform(0.15, 0.35), rng.uniform(1.1, 1.5)
        self._cover_reflection = math.sqrt(rng.uniform(0.003, 0.008)) * phasor(rng.uniform(0, 2 * np.pi, 1))
        self._screen = grid.iris(rng) * phasor(rng.uniform(0.45, 0.55) * grid.aberration(rng))
        self.plain_throughput = float(abs(self._live_width**2 + self._cover_reflection[0]) ** 2)

        # Every other fine sample is one of the grid's, so cropping the spectrum shifts nothing.
        fine_size, fine_step_m = grid.size * LAYER_OVERSAMPLING, grid.step_m / LAYER_OVERSAMPLING
        axis_m = centred(fine_size, fine_step_m) + (LAYER_OVERSAMPLING - 1) / 2 * fine_step_m
        on_panel_m = turned(
            axis_m[:, None] - self.offset_m[0], axis_m[None, :] - self.offset_m[1], self.rotation_rad
        )
        rows, columns = (self._to_pixels(on_panel_m[axis], axis) for axis in (0, 1))
        self._gaps = self._live(rows, 0, harmonics=2) * self._live(columns, 1, harmonics=2)
        thickness = cv2.resize(1 + 0.015 * grid.bumps(rng, 0.5), (fine_size, fine_size))
        self._local_stroke_rad = self.stroke_rad * thickness

        # The voltage is spread along the panel's own axes, then looked up at the turned positions.
        per_pixel = SAMPLES_PER_PIXEL * LAYER_OVERSAMPLING
        self._down, self._across = (
            self._spread(np.arange(count * per_pixel) / per_pixel - 0.5, axis)
            for axis, count in enumerate(self._target.shape)
        )
        self._lookup = (columns + 0.5) * per_pixel, (rows + 0.5) * per_pixel

    def _retardance(self, voltage):
        """From 0 to 1. Past threshold, the sine of the molecules' tilt follows tanh of the overdrive."""
        low, high = self._overdrive
        least, most = math.tanh(low) ** 2, math.tanh(high) ** 2
        return (np.tanh(low + (high - low) * voltage) ** 2 - least) / (most - least)

    def _draw(self, voltage):
        spread = cv2.remap(self._down @ (self._across @ voltage.T).T, *self._lookup, cv2.INTER_LINEAR)
        fine = phasor(self._local_stroke_rad * self._retardance(spread))
        fine *= self._gaps
        kept = np.r_[: (self._size + 1) // 2, -(self._size // 2) : 0]
        for axis in (1, 0):
            fine = fft.fft(fine, axis=axis, norm="forward", overwrite_x=True).take(kept, axis=axis)
        return (fft.ifft2(fine, norm="forward", overwrite_x=True) + self._cover_reflection) * self._screen


class Sensor:
    """A bare sensor, mounted any way up."""

    def __init__(self, grid, rng):
        self.shape = tuple(2 * math.ceil(side * grid.side_m / CAMERA_PITCH_M / 2) for side in SENSOR_SHAPE)
        self.offset_m = (rng.uniform(-1, 1, 2) * MAX_CAMERA_OFFSET * grid.side_m).tolist()
        self.rotation_rad = math.radians(90 * rng.integers(4) + rng.uniform(-2, 2))
        self.mirror = random_sign(rng)
        pitch = CAMERA_PITCH_M / grid.step_m
        rows, columns = turned(
            centred(self.shape[0], pitch)[:, None],
            centred(self.shape[1], pitch * self.mirror)[None, :],
            self.rotation_rad,
        )
        self._lookup = columns + (grid.size - 1) / 2, rows + (grid.size - 1) / 2
        taps = centred(2 * math.ceil((pitch - 1) / 2) + 1)
        overlap = np.clip((pitch + 1) / 2 - np.abs(taps), 0, 1)
        self._aperture = overlap / overlap.sum()
        self._gain = rng.normal(1, 0.01, self.shape).astype(np.float32)
        self._dark_counts = rng.normal(rng.uniform(30, 70), 0.6, self.shape).astype(np.float32)

    def collect(self, field):
        intensity = np.abs(field)
        intensity *= intensity
        averaged = cv2.sepFilter2D(intensity, -1, self._aperture, self._aperture)
        return self._gain * cv2.remap(averaged, *self._lookup, cv2.INTER_LINEAR)

    def read(self, counts, rng):
        # Shot noise is drawn as Gaussian: where too few electrons arrive for that, read noise hides it.
        deviation = np.sqrt(counts / ELECTRONS_PER_COUNT + READ_NOISE_COUNTS**2)
        noisy = counts + self._dark_counts + deviation * rng.standard_normal(self.shape, np.float32)
        return np.clip(np.rint(noisy), 0, SATURATION_LEVEL).astype(np.uint16)


class Table:
    def __init__(self, config):
        _, *layers = config.regions()
        if config.simulation is None or config.input.kind != "amplitude" or len(layers) < len(config.layers):
            raise DeviceError("This table needs [simulation], an amplitude input and an SLM for each layer.")
        self.seed = config.simulation.get("seed", 0)
        spacing_rng, sensor_rng, input_rng, *layer_rngs = np.random.default_rng(self.seed).spawn(
            3 + len(layers)
        )
        grid = Grid(config)
        self.sensor = Sensor(grid, sensor_rng)
        self.panels = [AmplitudePanel(config, config.input, grid, input_rng)] + [
            PhasePanel(config, layer, grid, rng) for layer, rng in zip(layers, layer_rngs, strict=True)
        ]
        self.distances_m = [mm * 1e-3 * spacing_rng.uniform(0.988, 1.012) for mm in config.distances_mm]
        # The last hop centres the window on the sensor.
        shifts_m = [(0, 0)] * len(layers) + [self.sensor.offset_m]
        self._hops = [
            Hop(grid, config.wavelength_nm * 1e-9, distance_m, shift_m)
            for distance_m, shift_m in zip(self.distances_m, shifts_m, strict=True)
        ]
        self._counts_per_s = PLAIN_BEAM_COUNTS_PER_S / math.prod(p.plain_throughput for p in self.panels)
        self._states = [None] * len(self.panels)
        self._modulated = np.empty_like(self._hops[0].field)
        self._image = None

    @classmethod
    def of(cls, bench):
        if __name__ not in bench.shared:
            bench.shared[__name__] = cls(bench.config)
        return bench.shared[__name__]

    def expose(self, start_s, exposure_s):
        """Counts without noise. While a panel is far from settled, the exposure is summed in slices."""
        moving_s = min(max(panel.moving_until_s() for panel in self.panels) - start_s, exposure_s)
        edges_s = {0, exposure_s}
        if moving_s > 0:
            slices = min(3, math.ceil(moving_s / 0.004))
            # The first slices are the shortest, as the crystal moves fastest then.
            edges_s |= {moving_s * (index / slices) ** 1.5 for index in range(1, slices + 1)}
        return sum(
            self._mean_image(start_s + begin_s, start_s + end_s) * float(end_s - begin_s)
            for begin_s, end_s in pairwise(sorted(edges_s))
        )

    def _mean_image(self, start_s, end_s):
        """Counts a second. Only the hops after the first panel that changed are computed again."""
        changed = False
        for index, (panel, hop) in enumerate(zip(self.panels, self._hops, strict=True)):
            state = panel.state(start_s, end_s)
            changed = changed or state != self._states[index]
            if changed:
                field = panel.transmission(state)
                if index:
                    field = np.multiply(field, self._hops[index - 1].field, out=self._modulated)
                hop.propagate(field)
                self._states[index] = state
        if changed:
            self._image = self._counts_per_s * self.sensor.collect(self._hops[-1].field)
        return self._image


class Device:
    simulated = True

    def __init__(self, setup):
        self._name = setup.name
        self._bench = setup.bench
        self._table = Table.of(setup.bench)

    def identity(self):
        return {"model": f"independent {type(self).__name__}", "serial": f"{self._name}-{self._table.seed}"}

    def check(self):
        pass

    def close(self):
        pass


class Slm(Device):
    def show(self, levels):
        for panel in self._table.panels:
            if panel.slm == self._name:
                panel.show(levels, self._bench.clock.now_s())


class Camera(Device):
    saturation_level = SATURATION_LEVEL
    exposure_range_s = EXPOSURE_RANGE_S

    def __init__(self, setup):
        super().__init__(setup)
        self.shape = self._table.sensor.shape
        self._exposure_s = 0.01

    def set_exposure(self, exposure_s):
        shortest_s, longest_s = EXPOSURE_RANGE_S
        stepped_s = round(exposure_s / EXPOSURE_STEP_S) * EXPOSURE_STEP_S
        self._exposure_s = min(max(stepped_s, shortest_s), longest_s)
        return self._exposure_s

    def capture(self):
        counts = self._table.expose(self._bench.clock.now_s(), self._exposure_s)
        self._bench.clock.sleep(self._exposure_s + READOUT_S)
        digest = hashlib.sha256(f"{self._table.seed}/{self._bench.acquisition_id}".encode()).digest()
        return self._table.sensor.read(counts, np.random.default_rng(int.from_bytes(digest, "big")))
