"""Shows images on a bench and reads its detectors, less the dark level."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import NDArray

from labctl.acquire.corrections import Corrections, calibrate_command
from labctl.acquire.lag import MAX_LAG
from labctl.devices.control import BenchControl, Frame, Pattern, Timing
from labctl.errors import LabctlError
from labctl.measuring.detectors import DetectorMap
from labctl.optics.encoding import input_amplitude
from labctl.optics.geometry import Box, Geometry

DARK_FRAMES = 8
# A pixel that is half full in the dark is hot. With more of them than this, it is stray light.
MAX_HOT_SHARE = 0.01
# A camera may allow minutes, which no measurement of thousands of images can afford.
MAX_EXPOSURE_S = 1.0
NEURONS_RESIZED_AT_ONCE = 1 << 20


@dataclass(frozen=True, eq=False)
class Dark:
    counts: NDArray[np.float32]  # the mean crop
    box_sums: NDArray[np.float64]
    # How many saturated pixels a frame may report with no light to blame.
    hot_pixels: int
    flooded: bool
    # The standard deviation of each detector's reading.
    noise: NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Reading:
    counts: NDArray[np.float64]  # for each detector
    saturated: bool
    # The best detector's light, in standard deviations of a dark reading.
    signal_to_noise: float
    exposure_s: float
    power_w: float | None


class Photometer:
    def __init__(
        self, bench: BenchControl, geometry: Geometry, corrections: Corrections, acquisition_id: str = ""
    ) -> None:
        status = bench.status()
        if not corrections.knows_camera:
            raise LabctlError(
                f"Bench {status.config.name} does not say where the detectors lie on its camera. Run "
                f"{calibrate_command(status.config)}, or add [camera.registration] to the bench file, with "
                "centre_px and pixels_per_neuron."
            )
        self.detectors = DetectorMap(geometry, corrections.layout.camera, status.camera_shape)
        self.shortest_s, longest_s = status.exposure_range_s
        self.longest_s = max(self.shortest_s, min(longest_s, MAX_EXPOSURE_S))
        self.bench, self.acquisition_id, self.frames = bench, acquisition_id, 0
        self.corrections, self._geometry, self._encode = corrections, geometry, corrections.input_pattern
        self._ids = (f"{acquisition_id}/{step}" if acquisition_id else "" for step in count())
        self.flushing: Timing | None = None
        self._darks: dict[float, Dark] = {}

    def flush_from_now(self) -> None:
        """Throws away enough frames before each one kept for any camera that lags."""
        typed = Timing.typed(self.corrections.config)
        self.flushing = typed.changed(discard_frames=max(MAX_LAG, typed.discard_frames))
        self._darks.clear()

    def within_range(self, exposure_s: float) -> float:
        return min(max(exposure_s, self.shortest_s), self.longest_s)

    def read(self, images: NDArray[np.uint8], exposure_s: float) -> Iterator[Reading]:
        if exposure_s not in self._darks:
            self._darks[exposure_s] = self._dark(exposure_s, DARK_FRAMES)
        dark, detectors = self._darks[exposure_s], self.detectors
        # A detector of amplitude needs the root of each pixel, so the service cannot sum for it.
        summed = self._geometry.readout == "intensity"
        patterns = self._patterns(images)
        crop, regions = (None, detectors.boxes) if summed else (detectors.crop, None)
        for frame in self._acquire(patterns, exposure_s, crop, regions):
            if summed:
                counts = light = detectors.readings(frame.counts - dark.box_sums)
                saturated = float(sum(frame.saturated))
            else:
                above = frame.counts - dark.counts
                light = detectors.readings(detectors.box_sums(above))
                roots = detectors.readings(detectors.box_sums(np.sqrt(np.maximum(above, 0))))
                # Squared as in the model, so that it grows with exposure and power as an intensity does.
                counts = (roots / detectors.areas_px) ** 2 * detectors.areas_px.mean()
                saturated = detectors.box_sums(frame.counts >= frame.saturation_level).sum()
            too_bright = dark.flooded or bool(saturated > dark.hot_pixels)
            yield Reading(counts, too_bright, (light / dark.noise).max(), frame.exposure_s, frame.power_w)

    def peak_fill(self, images: NDArray[np.uint8], exposure_s: float) -> float:
        """How much of its range the brightest detector pixel uses; 1 is saturated."""
        dark, fill = self._dark(exposure_s, 1), 0.0
        for frame in self._acquire(self._patterns(images), exposure_s, self.detectors.crop):
            sound = self.detectors.inside & (dark.counts < frame.saturation_level / 2)
            floor = dark.counts[sound]
            fill = ((frame.counts[sound] - floor) / (frame.saturation_level - floor)).max(initial=fill)
        return 1.0 if dark.flooded else float(fill)

    def picture(self, image: NDArray[np.uint8], exposure_s: float) -> Frame:
        """The whole sensor, as it came."""
        (frame,) = self._acquire(self._patterns(image[None]), self.within_range(exposure_s))
        return frame

    def _dark(self, exposure_s: float, frames: int) -> Dark:
        shutter, detectors = self.bench.shutter, self.detectors
        patterns: list[Pattern | None] = [None] * frames
        if shutter is None:
            patterns[0] = self._encode(np.zeros(self._geometry.shape, np.float32))
        else:
            shutter.set_open(False)
        taken = list(self._acquire(patterns, exposure_s, detectors.crop))
        if shutter is not None:
            shutter.set_open(True)

        mean = np.asarray(np.mean([frame.counts for frame in taken], axis=0, dtype=np.float32))
        sums = np.array([detectors.box_sums(frame.counts) for frame in taken])
        hot_pixels = int(detectors.box_sums(mean >= taken[0].saturation_level / 2).sum())
        # Pooled over the detectors, and never below what rounding to whole counts adds.
        variances = np.var([detectors.readings(row) for row in sums], axis=0, ddof=min(1, frames - 1))
        pixel_variance = max(float((variances / detectors.areas_px).mean()), 1 / 12)
        flooded = bool(hot_pixels > MAX_HOT_SHARE * detectors.box_pixels.sum())
        return Dark(
            mean, sums.mean(axis=0), hot_pixels, flooded, np.sqrt(pixel_variance * detectors.areas_px)
        )

    def _patterns(self, images: NDArray[np.uint8]) -> Iterator[Pattern]:
        step = max(1, NEURONS_RESIZED_AT_ONCE // math.prod(self._geometry.shape))
        for start in range(0, len(images), step):
            yield from map(self._encode, input_amplitude(images[start : start + step], self._geometry))

    def _acquire(
        self,
        patterns: Iterable[Pattern | None],
        exposure_s: float,
        crop: Box | None = None,
        regions: list[Box] | None = None,
    ) -> Iterator[Frame]:
        name = next(self._ids)
        for frame in self.bench.acquire(
            patterns, exposure_s, crop=crop, regions=regions, acquisition_id=name, timing=self.flushing
        ):
            self.frames += 1
            yield frame
