"""Taking frames from a bench, with their dark frames, and counting them."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from labctl.acquire.exposure import (
    LONGEST_EXPOSURE_S,
    ExposureRange,
    FoundExposure,
    hot_pixels,
    peak_fill,
    search_exposure,
)
from labctl.acquire.patterns import dark_input, white_input
from labctl.devices.config import BenchConfig
from labctl.devices.control import BenchControl, Frame, Pattern, Timing
from labctl.devices.levels import blank_panels
from labctl.devices.protocols import Shutter
from labctl.optics.geometry import Box
from labctl.store.calibration import CameraFacts

# Counts above the dark level, as (rows, columns).
Picture = NDArray[np.float32]

# The most frames by which a camera or an SLM is expected to lag.
MAX_LAG = 8
PATIENT_SETTLE_MS = 1000
MAX_SETTLE_MS = 60_000
# A white input's exposure is shortened by this factor until no more than this share of the pixels saturate.
WHITE_STEP = 8
MAX_SATURATED_WHITE = 0.002


class Imager:
    """Takes a bench's frames under one timing. The shutter must be open.

    Args:
        bench: An open bench.
        timing: How long to wait and how many frames to flush. None waits and flushes enough for any table.
        acquisition_id: Seeds the noise of a simulated bench. With none, every run has other noise.
        config: The bench's settings with its planes moved by a calibration, if they are.
        camera: What the calibration's camera step has measured, if it has run.

    Attributes:
        camera: The same. With no shutter, it says how much of the beam is left in a dark frame.
        frames: How many frames have been taken and used.
        flushed: How many more were thrown away to flush the camera.
    """

    def __init__(
        self,
        bench: BenchControl,
        timing: Timing | None,
        acquisition_id: str = "",
        config: BenchConfig | None = None,
        camera: CameraFacts | None = None,
    ) -> None:
        self.bench = bench
        self.camera = camera
        self.status = bench.status()
        self.config = config or self.status.config
        self.exposures = ExposureRange.of(self.status)
        self.patient = _patient_timing(self.config)
        self.timing = timing or self.patient
        self.frames = 0
        self.flushed = 0
        # Without a shutter, dark frames are taken with a dark input.
        self.shutter: Shutter | None = bench.shutter
        self.acquisition_id = acquisition_id
        self._darks: dict[tuple[float, Box | None], Picture] = {}

    def show(self, patterns: Sequence[Pattern], times: int = 1) -> None:
        """Shows patterns on panels that are otherwise blank, and sends them as many `times`."""
        pattern_ids = [*self._blanks, *map(self.bench.upload, patterns)]
        for _ in range(times):
            self.bench.show(pattern_ids)

    def within_range(self, exposure_s: float) -> float:
        """Returns the nearest exposure that the bench allows."""
        return self.exposures.nearest(exposure_s)

    def raw(
        self,
        patterns: Iterable[Pattern | None],
        exposure_s: float,
        timing: Timing | None = None,
        crop: Box | None = None,
        regions: Sequence[Box] | None = None,
    ) -> Iterator[Frame]:
        """Yields a frame for each pattern, as `BenchControl.acquire` does. None exposes what is up."""
        timing = timing or self.timing
        name = self.acquisition_id and f"{self.acquisition_id}/{self.frames}"
        for frame in self.bench.acquire(
            patterns, exposure_s, crop=crop, regions=regions, acquisition_id=name, timing=timing
        ):
            self.frames += 1
            self.flushed += timing.discard_frames
            yield frame

    def dark_frames(self, count: int, exposure_s: float, crop: Box | None = None) -> NDArray[np.float32]:
        """Returns (count, rows, columns) counts without the beam. Room light stays in them.

        With no shutter, they are taken with a dark input, which is left up. The light that leaks through it
        is in every other frame too, but there it interferes with the rest. So it is taken out of these.
        """
        frames = self._darkest_frames(count, exposure_s, crop)
        if not self.shutter and self.camera and self.camera.input_leak:
            frames -= self.camera.input_leak * self.white_above(frames.mean(axis=0), exposure_s, crop)
        return frames

    def white_above(self, dark: Picture, exposure_s: float, crop: Box | None = None) -> Picture:
        """Returns what a white input panel adds to the counts of a `dark` one, and leaves it dark again.

        If that saturates the camera, it is worked out from a shorter exposure than `exposure_s`.
        """
        sound = ~hot_pixels(dark, self.status.saturation_level)
        taken_s = exposure_s
        while True:
            (white,) = self.raw([white_input(self.config)], taken_s, crop=crop)
            shorter_s = self.within_range(taken_s / WHITE_STEP)
            saturated = sound & (white.counts >= white.saturation_level)
            if saturated.mean() <= MAX_SATURATED_WHITE or shorter_s >= taken_s:
                break
            taken_s = shorter_s
        if taken_s == exposure_s:
            self.bench.show([self.bench.upload(dark_input(self.config))])
        else:
            (dark,) = self._darkest_frames(1, taken_s, crop)
        return np.asarray((white.counts - dark) * (exposure_s / taken_s), np.float32)

    def _darkest_frames(self, count: int, exposure_s: float, crop: Box | None) -> NDArray[np.float32]:
        patterns: list[Pattern | None] = [None] * count
        if not self.shutter:
            patterns[0] = dark_input(self.config)
        else:
            self.shutter.set_open(False)
        frames = list(self.raw(patterns, exposure_s, crop=crop))
        if self.shutter:
            self.shutter.set_open(True)
        return np.array([frame.counts for frame in frames], np.float32)

    def dark(self, exposure_s: float, crop: Box | None = None, count: int = 2) -> Picture:
        """Returns the mean of `count` dark frames, which are taken once for each exposure and crop."""
        if (exposure_s, crop) not in self._darks:
            self._darks[exposure_s, crop] = self.dark_frames(count, exposure_s, crop).mean(axis=0)
        return self._darks[exposure_s, crop]

    def forget_darks(self) -> None:
        """Makes `dark` take its frames again."""
        self._darks.clear()

    def find_exposure(
        self,
        inputs: Sequence[Pattern],
        target_fill: float,
        start_s: float,
        crop: Box | None = None,
        inside: NDArray[np.bool_] | slice = slice(None),
        longest_s: float = LONGEST_EXPOSURE_S,
    ) -> FoundExposure:
        """Searches for the exposure at which the brightest of some inputs fills `target_fill` of the range.

        Only the pixels of `crop` that are marked `inside` count.
        """

        def fill_at(exposure_s: float) -> float:
            dark = self.dark(exposure_s, crop, count=1)[inside]
            frames = self.raw(inputs, exposure_s, crop=crop)
            return max(peak_fill(frame.counts[inside], dark, frame.saturation_level) for frame in frames)

        return search_exposure(fill_at, self.exposures.up_to(longest_s), target_fill, start_s)

    def pictures(
        self,
        patterns: Iterable[Pattern | None],
        camera: CameraFacts,
        exposure_s: float,
        timing: Timing | None = None,
        crop: Box | None = None,
    ) -> Iterator[tuple[Picture, NDArray[np.bool_]]]:
        """Yields counts above dark with the camera's hot pixels filled in, and which pixels are saturated."""
        dark = self.dark(exposure_s, crop)
        hot = np.array(camera.hot_pixels, np.intp).reshape(-1, 2)
        if crop:
            hot -= (crop.top, crop.left)
        rows, columns = hot[((hot >= 0) & (hot < dark.shape)).all(axis=1)].T
        around = np.mgrid[-1:2, -1:2].reshape(2, 9, 1) + np.array([rows, columns])[:, None]
        neighbours = np.ravel_multi_index(around, dark.shape, mode="clip")
        for frame in self.raw(patterns, exposure_s, timing, crop):
            picture = frame.counts - dark
            picture[rows, columns] = np.median(picture.take(neighbours), axis=0)
            saturated = frame.counts >= frame.saturation_level
            saturated[rows, columns] = False
            yield picture, saturated

    @cached_property
    def _blanks(self) -> list[str]:
        return [self.bench.upload(pattern) for pattern in blank_panels(self.config)]


def _patient_timing(config: BenchConfig) -> Timing:
    settle_ms = {}
    for name, slm in config.slms.items():
        settle_ms[name] = min(MAX_SETTLE_MS, max(PATIENT_SETTLE_MS, 3 * slm.settle_ms))
    return Timing(settle_ms=settle_ms, discard_frames=max(MAX_LAG, config.camera.discard_frames))
