"""Shows images on a bench and reads its detectors, without the dark level and the sensor's gain."""

import math
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from labctl.acquire.corrections import Corrections
from labctl.acquire.exposure import MAX_HOT_SHARE, FoundExposure, hot_pixels
from labctl.acquire.imager import Imager
from labctl.acquire.references import Reading
from labctl.devices.control import BenchControl, Frame, Pattern, Timing
from labctl.errors import LabctlError
from labctl.measuring.detectors import detector_map, plane_on_sensor
from labctl.optics.encoding import values_on
from labctl.optics.geometry import Geometry
from labctl.optics.system import OpticalSystem

DARK_FRAMES = 8
NEURONS_RESIZED_AT_ONCE = 1 << 20
# Half the range leaves room for images twice as bright as the brightest that set the exposure.
TARGET_FILL = 0.5

# Is given an image's position, the frame that gave its reading, and the dark frame, both cut to `crop`.
FrameKeeper = Callable[[int, Frame, NDArray[np.float32]], None]


@dataclass(frozen=True, eq=False)
class DarkLevel:
    """What the detectors read with no light, at one exposure."""

    # The mean of the detectors' crop, and of each one's reading.
    counts: NDArray[np.float32]
    readings: NDArray[np.float64]
    # How many saturated pixels a frame may report with no light to blame.
    hot_pixels: int
    flooded: bool
    # The standard deviation of each detector's reading.
    noise: NDArray[np.float64]
    # The mean of the photometer's crop, which may be larger than the detectors'.
    picture: NDArray[np.float32]


class Photometer:
    """Reads the detectors of a network whose layers are up. The shutter must be open.

    It reads the first pass, and `for_pass` gives any other. In every pass but the last, the detectors are the
    bins of the whole frame.

    Args:
        bench: An open bench.
        geometry: The network's, which gives the detectors and how an image lies on the input.
        corrections: As much of the bench's calibration as is to be used.
        acquisition_id: Seeds the noise of a simulated bench.
        timing: Stands in for the calibration's or the bench file's.
        whole_plane: Widens `crop`, the part of the sensor that is fetched, from the detectors to the whole
            output plane.

    Raises:
        LabctlError: Nothing says where the detectors lie on the camera, or they lie off it.
    """

    def __init__(
        self,
        bench: BenchControl,
        geometry: Geometry,
        corrections: Corrections,
        acquisition_id: str = "",
        timing: Timing | None = None,
        *,
        whole_plane: bool = False,
    ) -> None:
        config = corrections.config
        if not corrections.knows_camera:
            raise LabctlError(
                f"Bench {config.name} does not say where the detectors lie on its camera. Run "
                f"{config.command('calibrate')}, or add [camera.registration] to the bench file, with "
                "centre_px and pixels_per_neuron."
            )
        timing = timing or corrections.calibration.timing_on(config)
        self.imager = Imager(bench, timing, acquisition_id, config, corrections.calibration.camera)
        self.corrections = corrections
        self._geometry = geometry
        self._whole_plane = whole_plane
        self._turn_to(0)

    def for_pass(self, index: int) -> Self:
        """Returns a photometer for a pass, counted from 0, that shares this one's imager."""
        other = copy(self)
        other._turn_to(index)
        return other

    def _turn_to(self, index: int) -> None:
        geometry = self._geometry
        camera = self.corrections.layout.camera
        whole_frame = index < geometry.passes - 1
        sensor_shape = self.imager.status.camera_shape
        self.detectors = detector_map(
            geometry, camera, sensor_shape, whole_frame, self.corrections.sensor_gain
        )
        self.crop = self.detectors.crop
        if self._whole_plane:
            self.crop = plane_on_sensor(geometry.shape, camera, self.imager.status.camera_shape)
        inner = self.detectors.crop
        self._on_detectors = inner._replace(
            top=inner.top - self.crop.top, left=inner.left - self.crop.left
        ).slices
        self._system = OpticalSystem.of(geometry).one_pass(index)
        self._darks: dict[float, DarkLevel] = {}

    @property
    def frames(self) -> int:
        """How many frames it has used."""
        return self.imager.frames

    def read(
        self,
        images: NDArray[np.uint8],
        exposure_s: float,
        timing: Timing | None = None,
        keep: FrameKeeper | None = None,
    ) -> Iterator[Reading]:
        """Yields a reading for each of (count, height, width) images, as the frames arrive.

        `keep` is given each frame before its reading is yielded.
        """
        if exposure_s not in self._darks:
            self._darks[exposure_s] = self._dark_level(exposure_s)
        dark = self._darks[exposure_s]
        patterns = self._patterns(images)
        if self._system.output.readout == "intensity" and self.detectors.boxes and keep is None:
            for frame in self.imager.raw(patterns, exposure_s, timing, regions=self.detectors.boxes):
                light = self.detectors.readings(frame.counts) - dark.readings
                yield _reading(frame, dark, light, light, sum(frame.saturated))
        else:
            for position, frame in enumerate(self.imager.raw(patterns, exposure_s, timing, crop=self.crop)):
                if keep:
                    keep(position, frame, dark.picture)
                yield self._reading_of_crop(replace(frame, counts=frame.counts[self._on_detectors]), dark)

    def find_exposure(self, images: NDArray[np.uint8], start_s: float) -> FoundExposure:
        """Searches for the exposure at which the brightest detector pixel of some images is half full."""
        detectors = self.detectors
        patterns = list(self._patterns(images))
        return self.imager.find_exposure(patterns, TARGET_FILL, start_s, detectors.crop, detectors.inside)

    def picture(self, image: NDArray[np.uint8], exposure_s: float) -> Frame:
        """Returns the whole sensor's frame for one image, as it came."""
        (frame,) = self.imager.raw(self._patterns(image[None]), self.imager.within_range(exposure_s))
        return frame

    def _reading_of_crop(self, frame: Frame, dark: DarkLevel) -> Reading:
        detectors = self.detectors
        light = detectors.read(frame.counts) - dark.readings
        counts = light
        if self._system.output.readout == "amplitude":
            amplitudes = detectors.read_amplitudes(frame.counts - dark.counts)
            # Squared as in the model, so that it grows with exposure and power as an intensity does.
            counts = amplitudes**2 * detectors.areas_px.mean()
        saturated = detectors.times_counted(frame.counts >= frame.saturation_level)
        return _reading(frame, dark, counts, light, saturated)

    def _dark_level(self, exposure_s: float) -> DarkLevel:
        detectors = self.detectors
        pictures = self.imager.dark_frames(DARK_FRAMES, exposure_s, self.crop)
        frames = pictures[:, *self._on_detectors]
        mean = frames.mean(axis=0)
        readings = np.array([detectors.read(frame) for frame in frames])
        hot = detectors.times_counted(hot_pixels(mean, self.imager.status.saturation_level))
        # Pooled over the detectors, and never below what rounding to whole counts adds.
        variances = np.var(readings, axis=0, ddof=1)
        pixel_variance = max(float((variances / detectors.areas_px).mean()), 1 / 12)
        return DarkLevel(
            counts=mean,
            readings=readings.mean(axis=0),
            hot_pixels=hot,
            flooded=hot > MAX_HOT_SHARE * detectors.times_counted(detectors.inside),
            noise=np.sqrt(pixel_variance * detectors.areas_px),
            picture=pictures.mean(axis=0),
        )

    def _patterns(self, images: NDArray[np.uint8]) -> Iterator[Pattern]:
        step = max(1, NEURONS_RESIZED_AT_ONCE // math.prod(self._system.input.shape))
        for start in range(0, len(images), step):
            for values in values_on(self._system.input, images[start : start + step]):
                yield self.corrections.input_pattern(values, self._system.input.white_phase_rad)


def _reading(
    frame: Frame, dark: DarkLevel, counts: NDArray[np.float64], light: NDArray[np.float64], saturated: float
) -> Reading:
    return Reading(
        counts=counts,
        saturated=dark.flooded or bool(saturated > dark.hot_pixels),
        signal_to_noise=float((light / dark.noise).max()),
        exposure_s=frame.exposure_s,
        power_w=frame.power_w,
    )
