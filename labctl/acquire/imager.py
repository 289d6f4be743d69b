"""Taking a calibration's frames, and counting them."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from labctl.acquire.lag import MAX_LAG
from labctl.acquire.patterns import even_input
from labctl.devices.control import BenchControl, Frame, Pattern, Timing
from labctl.devices.levels import blank_panels
from labctl.errors import LabctlError
from labctl.optics.geometry import Box
from labctl.store.calibration import CameraFacts

Picture = NDArray[np.float32]

PATIENT_SETTLE_MS = 1000
DARK_FRAMES = 2


class Imager:
    """The shutter must be open. Until `timing` is set, it waits and flushes enough for any table."""

    def __init__(self, bench: BenchControl, timing: Timing | None, acquisition_id: str = "") -> None:
        self.bench, self.status = bench, bench.status()
        self.config = config = self.status.config
        self.patient = Timing(
            settle_ms={
                name: min(60_000, max(PATIENT_SETTLE_MS, 3 * slm.settle_ms))
                for name, slm in config.slms.items()
            },
            discard_frames=max(MAX_LAG, config.camera.discard_frames),
        )
        self.timing = timing or self.patient
        self.frames = self.flushed = 0
        self._acquisition_id = acquisition_id
        self._blanks = [bench.upload(pattern) for pattern in blank_panels(config)]
        self._darks: dict[tuple[float, Box | None], Picture] = {}

    def show(self, patterns: Sequence[Pattern]) -> None:
        """On blank panels."""
        self.bench.show([*self._blanks, *map(self.bench.upload, patterns)])

    def within_range(self, exposure_s: float) -> float:
        shortest_s, longest_s = self.status.exposure_range_s
        return min(max(exposure_s, shortest_s), longest_s)

    def raw(
        self,
        patterns: Iterable[Pattern | None],
        exposure_s: float,
        timing: Timing | None = None,
        crop: Box | None = None,
    ) -> Iterator[Frame]:
        timing = timing or self.timing
        name = self._acquisition_id and f"{self._acquisition_id}/{self.frames}"
        for frame in self.bench.acquire(patterns, exposure_s, crop=crop, acquisition_id=name, timing=timing):
            self.frames += 1
            self.flushed += timing.discard_frames
            yield frame

    def dark_frames(self, count: int, exposure_s: float, crop: Box | None = None) -> Picture:
        """With no shutter, this leaves the input dark."""
        if (shutter := self.bench.shutter) is None:
            frames = list(self.raw([even_input(self.config, 0)] * count, exposure_s, crop=crop))
        else:
            shutter.set_open(False)
            frames = list(self.raw([None] * count, exposure_s, crop=crop))
            shutter.set_open(True)
        return np.array([frame.counts for frame in frames], np.float32)

    def pictures(
        self,
        patterns: Iterable[Pattern | None],
        camera: CameraFacts,
        exposure_s: float,
        timing: Timing | None = None,
        crop: Box | None = None,
    ) -> Iterator[tuple[Picture, NDArray[np.bool_]]]:
        """Counts above dark with hot pixels filled in, and which pixels are saturated."""
        dark = self.dark(exposure_s, crop)
        hot = np.array(camera.hot_pixels, np.intp).reshape(-1, 2) - (crop or (0, 0))[:2]
        rows, columns = hot[((hot >= 0) & (hot < dark.shape)).all(axis=1)].T
        around = np.mgrid[-1:2, -1:2].reshape(2, 9, 1) + np.array([rows, columns])[:, None]
        for frame in self.raw(patterns, exposure_s, timing, crop):
            picture, saturated = frame.counts - dark, frame.counts >= frame.saturation_level
            picture[rows, columns] = np.median(
                picture.take(np.ravel_multi_index(around, dark.shape, "clip")), 0
            )
            saturated[rows, columns] = False
            yield picture, saturated

    def forget_darks(self) -> None:
        self._darks.clear()

    def dark(self, exposure_s: float, crop: Box | None = None) -> Picture:
        if (exposure_s, crop) not in self._darks:
            self._darks[exposure_s, crop] = self.dark_frames(DARK_FRAMES, exposure_s, crop).mean(axis=0)
        return self._darks[exposure_s, crop]


def no_light_error() -> LabctlError:
    return LabctlError(
        "Too little light reaches the camera to calibrate. Check that the laser is on and that nothing "
        "blocks the beam, or raise the power. If the camera lags by over 8 frames, raise discard_frames "
        "under [camera]."
    )


def saturated_error() -> LabctlError:
    return LabctlError(
        "The camera saturates. Lower the laser's power or the camera's gain, or add a filter, and calibrate "
        "from the camera step."
    )
