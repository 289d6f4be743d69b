"""The camera's sensor: where it lies in the beam, and how light becomes counts."""

import math

import numpy as np
from numpy.typing import NDArray

from labctl.devices.config import BenchConfig, Registration
from labctl.devices.protocols import Levels
from labctl.errors import LabctlError
from labctl_drivers.sim import cover_glass
from labctl_drivers.sim import grid as sampling
from labctl_drivers.sim.grid import SampleGrid
from labctl_drivers.sim.mount import Mount
from labctl_drivers.sim.panels import RealSamples
from labctl_drivers.sim.route import LIT_WIDTH
from labctl_drivers.sim.settings import Simulation

MAX_SIDE_PX = 8192


class SimulatedSensor:
    """The camera's sensor. It has a `shape` in pixels and a `saturation_level` in counts.

    Raises:
        LabctlError: The camera's placement needs a sensor of more than 8,192 pixels a side, or of none.
    """

    def __init__(self, config: BenchConfig, simulation: Simulation) -> None:
        self._settings = settings = simulation.camera
        self.saturation_level = (1 << settings.bits) - 1
        placement = settings.placement or config.camera.registration
        if placement is None:
            bordered = [count + 2 * math.ceil(count * (LIT_WIDTH - 1) / 2 - 1e-7) for count in config.neurons]
            rows, columns = settings.shape_px or bordered
            placement = Registration(centre_px=((rows - 1) / 2, (columns - 1) / 2), pixels_per_neuron=1)
        turn_deg = settings.turn_deg * simulation.random("turn of camera").uniform(-1, 1)
        self._placement = placement = placement.changed(rotation_deg=placement.rotation_deg + turn_deg)
        self._pitch_m = config.pitch_um_of(config.output) / 1e6 / placement.pixels_per_neuron
        self._shift_m = np.multiply(Mount.drawn(simulation, "camera").shift_px, self._pitch_m)
        rows, columns = (
            math.ceil(centre + 0.5 + width * placement.pixels_per_neuron * LIT_WIDTH / 2 - 1e-6)
            for centre, width in zip(placement.centre_px, self._turned(config.neurons), strict=True)
        )
        self.shape = settings.shape_px or (rows, columns)
        if not 1 <= min(self.shape) <= max(self.shape) <= MAX_SIDE_PX:
            raise LabctlError(
                f"The camera's registration needs a sensor of {self.shape} pixels; a simulated one has 1 to "
                f"{MAX_SIDE_PX} a side. Check centre_px and pixels_per_neuron."
            )
        self._glass = cover_glass.transmission(simulation, self.shape, placement.pixels_per_neuron)
        random = simulation.random("hot pixels")
        pixels = math.prod(self.shape)
        self._hot_pixels = random.choice(pixels, round(settings.hot_pixel_share * pixels), replace=False)
        # In the longest exposure, from a twentieth of the range to twice the range.
        self._hot_counts_per_s = self.saturation_level * 2 * 40 ** -random.random(len(self._hot_pixels))
        self._hot_counts_per_s /= settings.longest_exposure_ms / 1e3

    def set_grid(self, grid: SampleGrid) -> None:
        """Prepares `collect` for light that is sampled on `grid`."""
        placement = self._placement
        self._steps = -1 if placement.flip_rows else 1, -1 if placement.flip_columns else 1
        rows, columns = (math.ceil(count - 1e-6) for count in self._turned(grid.shape))
        self._canvas = rows, columns
        width = self._pitch_m / grid.pitch_m
        down, right = (step * centre for step, centre in zip(self._steps, grid.centre_m, strict=True))
        angle_rad = math.radians(placement.rotation_deg)
        cosine = math.cos(angle_rad)
        sine = math.sin(angle_rad)
        grid_centre_m = down * cosine - right * sine, down * sine + right * cosine
        self._bins = []
        for axis in (0, 1):
            centres = (np.arange(self.shape[axis]) - placement.centre_px[axis]) * width
            shift = (self._shift_m[axis] - grid_centre_m[axis]) / grid.pitch_m
            # A sensor that is turned is mirrored by the same warp.
            step = 1 if placement.rotation_deg else self._steps[axis]
            weights = sampling.area_weights(step * (centres + shift), self._canvas[axis], width)
            self._bins.append(weights * np.float32(1 / width))

    def collect(self, intensity: RealSamples) -> RealSamples:
        """Returns the mean of `intensity`, given on the grid, over each pixel behind the cover glass."""
        if self._placement.rotation_deg:
            intensity = self._turn(intensity)
        rows, columns = self._bins
        collected: RealSamples = np.ascontiguousarray((columns @ (rows @ intensity).T).T)
        if self._glass is not None:
            collected *= self._glass
        return collected

    def draw_noise(self, random: np.random.Generator) -> RealSamples | None:
        """Returns a standard normal number for each pixel, or None if the sensor has no noise."""
        if self._settings.shot_noise or self._settings.read_noise_electrons:
            return random.standard_normal(self.shape, np.float32)
        return None

    def read_out(self, photons: RealSamples, exposure_s: float, noise: RealSamples | None) -> Levels:
        """Returns a frame of counts, with noise, hot pixels and saturation.

        Args:
            photons: The mean number on each pixel during the exposure, (rows, columns).
            exposure_s: The exposure in seconds, with which the hot pixels grow.
            noise: What `draw_noise` returned.
        """
        settings = self._settings
        electrons: NDArray[np.floating] = photons * settings.quantum_efficiency
        electrons.flat[self._hot_pixels] += self._hot_counts_per_s * exposure_s * settings.electrons_per_count
        if noise is not None:
            # Read noise hides the steps of Poisson's law at counts low enough for them to matter.
            shot_variance = electrons if settings.shot_noise else np.zeros_like(electrons)
            electrons += np.sqrt(shot_variance + settings.read_noise_electrons**2) * noise
        counts = np.rint(electrons / settings.electrons_per_count + settings.dark_level)
        dtype = np.uint8 if settings.bits <= 8 else np.uint16
        levels: Levels = counts.clip(0, self.saturation_level, out=counts).astype(dtype)
        return levels

    def _turned(self, shape: tuple[int, int]) -> tuple[float, float]:
        """Returns the extent of a rectangle along the sensor's axes."""
        angle_rad = math.radians(self._placement.rotation_deg)
        cosine = abs(math.cos(angle_rad))
        sine = abs(math.sin(angle_rad))
        return shape[0] * cosine + shape[1] * sine, shape[0] * sine + shape[1] * cosine

    def _turn(self, intensity: RealSamples) -> RealSamples:
        import cv2

        middle = (np.array(intensity.shape[::-1]) - 1) / 2
        turn = cv2.getRotationMatrix2D((0, 0), self._placement.rotation_deg, 1)[:, :2] * self._steps[::-1]
        shift = (np.array(self._canvas[::-1]) - 1) / 2 - turn @ middle
        matrix = np.column_stack([turn, shift])
        return np.asarray(cv2.warpAffine(intensity, matrix, self._canvas[::-1]), np.float32)
