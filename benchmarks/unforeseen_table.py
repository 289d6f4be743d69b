"""A simulated table with faults that the twin was not written around. Its bench file is unforeseen.toml.

It is the independent table of the tests, with the kinds of fault that `sim-lab` has, each in another form,
and with five more that ordinary labs have. Do not add those five to the twin by name: this table measures
how the twin copes with what nobody told it of.

- Dust lies on the panels, and diffracts.
- Each panel's cover glass is a wedge, so its reflection leaves at an angle and makes fringes.
- The polarisation is a few degrees off, so some light passes every layer unmodulated, and does not interfere.
- The camera's response flattens towards the top of its range.
- The camera trembles from one frame to the next.
"""

import hashlib
import math
from types import SimpleNamespace

import cv2
import numpy as np

from labctl.optics.fused.path import FusedPath, PackedScreen
from labctl.optics.fused.running import aligned_zeros
from labctl.optics.fused.steps import Convolution, Screen
from tests.calibration import independent
from tests.calibration.independent import SAMPLES_PER_PIXEL, centred, phasor, random_sign, turned

# The faults of sim-lab.
INCIDENCE_DEG = (5, 10)
BEAM_RADII_M = (12, 20)
BACKPLANE_RAD = 1.4
STROKE_RMS = 0.022
FLICKER_RAD = 0.1
# The field of the electrode with the higher voltage wins this share of the way into its neighbour.
EDGE_BIAS = 0.35
# The depth of each of two sets of rings on the sensor, and their period in sides of the plane.
SENSOR_RINGS = ((0.09, 0.15), (0.03, 0.06))
SENSOR_SPECKS = 14
ROOM_LIGHT = 0.03
SATURATION_LEVEL = 255
LONGEST_EXPOSURE_S = 0.25

# The other five.
PANEL_SPECKS = 6
PANEL_SPECK_RADII_M = (15e-6, 60e-6)
GHOST_POWER = 0.005
GHOST_FRINGES = (3, 9)
POLARISATION_ERROR_DEG = 6
RESPONSE_DROOP = 0.03
TREMBLE_M = 4e-6

# The independent sensor counts in 12 bits.
COUNTS_PER_LEVEL = 16
DARK_LEVEL = 5.3


def panel_dust(grid, rng):
    """Returns the amplitude that a panel passes between opaque specks."""
    passed = np.ones((grid.size, grid.size), np.float32)
    for _ in range(PANEL_SPECKS):
        row, column = rng.uniform(-0.55, 0.55, 2).tolist()
        distance_m = np.hypot(grid.rows - row, grid.columns - column) * grid.side_m
        passed *= np.clip((distance_m - rng.uniform(*PANEL_SPECK_RADII_M)) / grid.step_m + 0.5, 0, 1)
    return passed


def backplane(grid, rng):
    """Returns the phasor of a bowed backplane: defocus, and astigmatism at any angle."""
    along, across = turned(grid.rows, grid.columns, rng.uniform(0, np.pi))
    weights = rng.normal(size=2).tolist()
    return phasor(BACKPLANE_RAD * grid.unit_rms(weights[0] * along**2 + weights[1] * across**2))


class Oblique:
    """For a panel that the beam meets from the side."""

    def __init__(self, config, region, grid, rng):
        self._foreshortening = 1, math.cos(math.radians(rng.uniform(*INCIDENCE_DEG)))
        super().__init__(config, region, grid, rng)

    def _to_pixels(self, position_m, axis):
        return super()._to_pixels(position_m / self._foreshortening[axis], axis)


class InputPanel(Oblique, independent.AmplitudePanel):
    """It is lit by a diode's beam, which diverges more along one direction than along the other."""

    def __init__(self, config, region, grid, rng):
        super().__init__(config, region, grid, rng)
        along, across = turned(grid.rows * grid.side_m, grid.columns * grid.side_m, rng.uniform(0, np.pi))
        sag_m = along**2 / (2 * BEAM_RADII_M[0]) + across**2 / (2 * BEAM_RADII_M[1])
        self._illumination *= phasor(math.tau * sag_m / (config.wavelength_nm * 1e-9))
        self._illumination *= backplane(grid, rng) * panel_dust(grid, rng)


class LayerPanel(Oblique, independent.PhasePanel):
    """Its transmission is a pair: the mean, and what a flicker of 1 adds to that."""

    def __init__(self, config, region, grid, rng):
        super().__init__(config, region, grid, rng)
        self._screen *= backplane(grid, rng) * panel_dust(grid, rng)
        self.mirror = self._screen
        thickness = cv2.resize(1 + STROKE_RMS * grid.bumps(rng, 0.35), self._gaps.shape)
        self._local_stroke_rad = self.stroke_rad * thickness
        along, _ = turned(grid.rows, grid.columns, rng.uniform(0, math.tau))
        wedge_rad = math.tau * rng.uniform(*GHOST_FRINGES) * along + 2 * grid.bumps(rng, 0.5)
        self._cover_reflection = math.sqrt(GHOST_POWER) * phasor(wedge_rad)
        self._drive = None

    def _retardance(self, voltage):
        widened = cv2.dilate(voltage, np.ones((3, 3), np.uint8))
        self._drive = cv2.addWeighted(voltage, 1 - EDGE_BIAS, widened, EDGE_BIAS, 0)
        return super()._retardance(self._drive)

    def _draw(self, voltage):
        mean = super()._draw(voltage)
        # A pulse-width drive ripples most at half of its range.
        drive = cv2.resize(self._drive, mean.shape, interpolation=cv2.INTER_AREA)
        return mean, mean * (np.complex64(4j * FLICKER_RAD) * (drive * (1 - drive)))


class Sensor(independent.Sensor):
    """An 8-bit sensor behind a dusty cover glass, in a room with a lamp to one side."""

    def __init__(self, grid, rng):
        super().__init__(grid, rng)
        pixel = independent.CAMERA_PITCH_M / grid.side_m
        rows = centred(self.shape[0], pixel)[:, None]
        columns = centred(self.shape[1], pixel)[None, :]
        for depth, period in SENSOR_RINGS:
            row, column = turned(rng.uniform(0.8, 1.5), 0, rng.uniform(0, math.tau))
            radius2 = (rows - row) ** 2 + (columns - column) ** 2
            self._gain *= 1 + depth * np.cos(np.pi * radius2 / (period * math.hypot(row, column)))
        for _ in range(SENSOR_SPECKS):
            row, column = rng.uniform(-0.6, 0.6, 2).tolist()
            # A speck on the glass lies a little before the pixels, so its shadow has rings.
            radius2 = ((rows - row) ** 2 + (columns - column) ** 2) / rng.uniform(0.008, 0.016) ** 2
            self._gain *= 1 - rng.uniform(0.2, 0.5) * np.cos(radius2) * np.exp(-radius2 / 4)
        slope = 1 + 0.5 * random_sign(rng) * columns
        self._room_counts_per_s = ROOM_LIGHT * independent.PLAIN_BEAM_COUNTS_PER_S * slope

    def read_exposure(self, counts, exposure_s, rng):
        """Returns the frame for the laser's mean `counts`, in 12 bits, during an exposure."""
        right, down = rng.normal(0, TREMBLE_M / independent.CAMERA_PITCH_M, 2)
        # The glass trembles with the pixels, so only the light is moved.
        move = np.array([[1, 0, right], [0, 1, down]])
        counts = cv2.warpAffine(counts / self._gain, move, self.shape[::-1]) * self._gain
        counts = counts + self._room_counts_per_s * exposure_s
        deviation = np.sqrt(counts / independent.ELECTRONS_PER_COUNT + independent.READ_NOISE_COUNTS**2)
        levels = (counts + deviation * rng.standard_normal(self.shape, np.float32)) / COUNTS_PER_LEVEL
        levels *= 1 - RESPONSE_DROOP * np.minimum(levels / SATURATION_LEVEL, 2)
        return np.clip(np.rint(levels + DARK_LEVEL), 0, SATURATION_LEVEL).astype(np.uint8)


def fused_path(grid, hops, screens):
    """Returns the independent table's hops, with `screens` between them, on labctl's quicker kernel."""
    steps = []
    for hop, screen in zip(hops, [None, *screens], strict=True):
        if screen:
            steps.append(screen)
        steps += [Convolution(1, grid.size, hop._across), Convolution(0, grid.size, hop._down)]
    return FusedPath((grid.size, grid.size), steps)


def pixel_means(field):
    """Returns a complex field on the table's grid, averaged over each pixel."""
    side = len(field) // SAMPLES_PER_PIXEL
    parts = field.view(np.float32).reshape(*field.shape, 2)
    return cv2.resize(parts, (side, side), interpolation=cv2.INTER_AREA).view(np.complex64)[..., 0]


class Table(independent.Table):
    def __init__(self, config):
        layers = config.regions()[1:]
        self.seed = config.simulation.get("seed", 0)
        spacing_rng, sensor_rng, input_rng, *layer_rngs = np.random.default_rng(self.seed).spawn(
            3 + len(layers)
        )
        grid = independent.Grid(config)
        self.sensor = Sensor(grid, sensor_rng)
        self.panels = [InputPanel(config, config.input, grid, input_rng)]
        for layer, rng in zip(layers, layer_rngs, strict=True):
            self.panels.append(LayerPanel(config, layer, grid, rng))
        self.distances_m = [mm * 1e-3 * spacing_rng.uniform(0.988, 1.012) for mm in config.distances_mm]
        shifts_m = [(0, 0)] * len(layers) + [self.sensor.offset_m]

        def hops_on(grid):
            hops = []
            for distance_m, shift_m in zip(self.distances_m, shifts_m, strict=True):
                hops.append(independent.Hop(grid, config.wavelength_nm * 1e-9, distance_m, shift_m))
            return hops

        self._path = fused_path(grid, hops_on(grid), [Screen() for _ in layers])
        # The light that no layer modulates has no fine detail, so one sample a pixel holds it.
        coarse = SimpleNamespace(**vars(grid))
        coarse.size = grid.size // SAMPLES_PER_PIXEL
        coarse.step_m = grid.pixel_m
        mirrors = [Screen(pixel_means(panel.mirror)) for panel in self.panels[1:]]
        self._unmodulated_path = fused_path(coarse, hops_on(coarse), mirrors)
        throughput = math.prod(panel.plain_throughput for panel in self.panels)
        self._counts_per_s = independent.PLAIN_BEAM_COUNTS_PER_S / throughput
        self._states = [None] * len(layers)
        self._packed = [None] * len(layers)
        self.flicker = [0.0] * len(layers)
        self._scene = self._image = None

    def _mean_image(self, start_s, end_s):
        # The frames that flush the camera have the flicker of the one that is kept, and so its light.
        scene = [panel.state(start_s, end_s) for panel in self.panels], self.flicker
        if scene != self._scene:
            self._image = self._computed_image(start_s, end_s)
            self._scene = scene
        return self._image

    def _computed_image(self, start_s, end_s):
        input_panel = self.panels[0]
        field = input_panel.transmission(input_panel.state(start_s, end_s))
        screens = [self._screen(index, start_s, end_s) for index in range(len(self._packed))]
        (intensity,) = self._path.intensity(field[None], screens)
        (unmodulated,) = self._unmodulated_path.intensity(pixel_means(field)[None])
        share = math.sin(math.radians(POLARISATION_ERROR_DEG)) ** 2
        total = cv2.addWeighted(intensity, 1 - share, cv2.resize(unmodulated, intensity.shape), share, 0)
        return self._counts_per_s * self.sensor.collect(np.sqrt(total, out=total))

    def _screen(self, index, start_s, end_s):
        panel = self.panels[index + 1]
        state = panel.state(start_s, end_s)
        if state != self._states[index]:
            self._packed[index] = [self._path.pack(index, each) for each in panel.transmission(state)]
            self._states[index] = state
        mean, ripple = self._packed[index]
        strips = aligned_zeros(mean.strips.size)
        # Packing only reorders numbers. The spare lanes of the last strip may hold anything.
        with np.errstate(all="ignore"):
            total = np.multiply(ripple.strips.view(np.float32), self.flicker[index], strips.view(np.float32))
            total += mean.strips.view(np.float32)
        return PackedScreen(mean.place, strips)


class Slm(independent.Slm):
    def __init__(self, setup):
        Table.of(setup.bench)
        super().__init__(setup)


class Camera(independent.Camera):
    saturation_level = SATURATION_LEVEL
    exposure_range_s = independent.EXPOSURE_RANGE_S[0], LONGEST_EXPOSURE_S

    def __init__(self, setup):
        Table.of(setup.bench)
        super().__init__(setup)

    def set_exposure(self, exposure_s):
        self._exposure_s = min(max(exposure_s, self.exposure_range_s[0]), LONGEST_EXPOSURE_S)
        return self._exposure_s

    def capture(self):
        table = self._table
        digest = hashlib.sha256(f"{table.seed}/{self._bench.acquisition_id}".encode()).digest()
        rng = np.random.default_rng(int.from_bytes(digest, "big"))
        table.flicker = np.sin(rng.uniform(0, math.tau, len(table.flicker))).tolist()
        counts = table.expose(self._bench.clock.now_s(), self._exposure_s)
        self._bench.clock.sleep(self._exposure_s + independent.READOUT_S)
        return table.sensor.read_exposure(counts, self._exposure_s, rng)
