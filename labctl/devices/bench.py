"""Show, settle, expose: a bench in this process."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Self

from labctl.devices.adopted import ActiveCalibration, table_key
from labctl.devices.batches import Chunker, new_acquisition_id
from labctl.devices.checks import checked_frame, checked_number
from labctl.devices.config import BenchConfig
from labctl.devices.control import BenchStatus, Frame, NoShutter, Pattern, Timing
from labctl.devices.guarded import EXPOSURES_A_CAPTURE, OpenDevices
from labctl.devices.panel import PatternStore, checked_pattern, previewed_box
from labctl.devices.protocols import (
    Camera,
    DisplayChanged,
    InterlockTripped,
    Levels,
    PowerMeter,
    Shutter,
    Slm,
)
from labctl.devices.readout import FrameReducer
from labctl.devices.registry import Driver
from labctl.errors import LabctlError
from labctl.optics.geometry import Box

# Forgives the rounding of an exposure that was computed from a camera's limit.
ROUNDING = 1e-9


class Bench:
    """Implements `BenchControl` in this process, for one thread at a time. It opens with the shutter closed.

    Args:
        config: The bench, as `load_bench` returns it.
        remote: The driver for devices on other PCs, which only a service can give.

    Raises:
        LabctlError: A driver is unknown, or a device cannot be opened.
    """

    def __init__(self, config: BenchConfig, remote: Driver | None = None) -> None:
        self.config = config.in_workspace()
        self.devices = OpenDevices(self.config, remote=remote)
        self.context = self.devices.context
        assert self.devices.camera, "every bench file has a camera"
        self.camera = self.devices.camera
        self.shutter: Shutter = self.devices.shutter or NoShutter()
        self.laser = self.devices.laser
        self.stage = self.devices.stage
        self.meter = self.devices.meter
        self.slms: dict[str, Slm] = dict(self.devices.slms)
        # The newest frame, uncut, and its time on the monotonic clock, for those who watch.
        self.latest: Frame | None = None
        self.latest_at_s = 0.0
        self._safety = self.devices.safety
        self._displays = self.devices.displays
        self._uploads = PatternStore()
        self._typed_timing = Timing.typed(config)
        self._sequence = 0
        self._identities: dict[str, dict[str, str]] = {}
        try:
            for name, device in self.devices.by_name.items():
                self._identities[name] = {}
                with suppress(InterlockTripped):
                    self._identities[name] = device.identity()
            self.camera_shape = self.camera.shape
            self._saturation_level = self.camera.saturation_level
            self._exposure_range_s = self.camera.exposure_range_s
            self._displays.send()
            self._calibration = ActiveCalibration(self.context.state_dir, table_key(self._devices_status()))
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the shutter, and then every device."""
        self.devices.close()

    def status(self) -> BenchStatus:
        """Returns the bench's state. It touches no device, so any thread may ask at any time."""
        active = self._calibration
        calibration = {"calibration": active.id, "calibration_set_aside": active.set_aside}
        return self._devices_status().model_copy(update=calibration)

    def previews(self) -> list[Levels]:
        """Returns each SLM's grey levels around its planes, thinned out. One may be caught half drawn."""
        panels = self._displays.panels
        return [panel.preview(previewed_box(self.config, name)) for name, panel in panels.items()]

    def calibration(self) -> bytes | None:
        """Returns the document of the current calibration, or None."""
        return self._calibration.document

    def adopt(self, calibration_id: str | None, timing: Timing | None = None, document: bytes = b"") -> None:
        """Makes a calibration current, as `BenchControl.adopt` describes."""
        if timing:
            self._check_timing(timing)
        self._calibration.replace(calibration_id, timing, document)

    def clear_interlock(self) -> None:
        """Ends the latch of an interlock trip. Raises `InterlockTripped` if the trip lasts."""
        self._safety.clear_interlock()

    def upload(self, pattern: Pattern) -> str:
        """Keeps a pattern for `show`, and returns its id."""
        return self._uploads.add(checked_pattern(self.config, pattern))

    def show(self, pattern_ids: Sequence[str], label: str | None = None) -> None:
        """Puts uploaded patterns up, as `BenchControl.show` describes."""
        patterns = [self._uploads.get(pattern_id) for pattern_id in pattern_ids]
        for pattern_id, pattern in zip(pattern_ids, patterns, strict=True):
            self._displays.draw(pattern_id, pattern)
        self._displays.send()
        if label:
            self._displays.label = label

    def acquire(
        self,
        patterns: Iterable[Pattern | None],
        exposure_s: float,
        *,
        crop: Box | None = None,
        regions: Sequence[Box] | None = None,
        acquisition_id: str = "",
        timing: Timing | None = None,
    ) -> Iterator[Frame]:
        """Yields one frame for each pattern, as `BenchControl.acquire` describes."""
        readout = FrameReducer(self.camera_shape, crop, regions)
        acquisition_id = acquisition_id or new_acquisition_id()
        chunker = Chunker(self.config, patterns)
        for first, chunk in chunker:
            frames = self.expose(chunk, exposure_s, readout, acquisition_id, first, timing)
            chunker.returned(frames)
            yield from frames
        if chunker.count > 1:
            self.confirm_light()

    def confirm_light(self) -> None:
        """Ends a batch, and raises if it is void: a trip may have come after the watch's last look."""
        self._safety.check_light()
        self._safety.require_ready()

    def expose(
        self,
        patterns: Iterable[Pattern | None],
        exposure_s: float,
        readout: FrameReducer,
        acquisition_id: str,
        first: int,
        timing: Timing | None = None,
    ) -> list[Frame]:
        """Takes one chunk of a batch, whose patterns have been checked and whose first index is `first`.

        No frame leaves until every SLM has confirmed its output. Otherwise `DeviceError` is raised.
        """
        self._safety.require_ready()
        timing = timing or self._calibration.timing or self._typed_timing
        self._check_timing(timing)
        achieved_s = self._set_exposure(exposure_s)
        slms = self.devices.unguarded.slms
        failures_before = {name: worker.failures for name, worker in slms.items()}
        frames = []
        for index, pattern in enumerate(patterns, first):
            frame_id = f"{acquisition_id}/{index}"
            self.devices.begin_reading(frame_id)
            if pattern is not None:
                self._displays.draw(frame_id, pattern)
            self._displays.send()
            with self._safety.guard():
                sensor, power_w = self._capture(achieved_s, timing)
            self._safety.require_ready()
            self._sequence += 1
            whole = Frame(
                counts=sensor,
                saturated_by_region=None,
                sequence=self._sequence,
                shown=self._displays.shown(),
                exposure_s=achieved_s,
                saturation_level=self._saturation_level,
                power_w=power_w,
            )
            counts, saturated = readout(sensor, self._saturation_level)
            frames.append(replace(whole, counts=counts, saturated_by_region=saturated))
            self.latest_at_s = time.monotonic()
            self.latest = whole
        for name, worker in slms.items():
            self._safety.check(worker)
            if worker.failures != failures_before[name]:
                self._safety.require_ready()
                raise DisplayChanged(f"{name}: it failed during the batch, so the frames are void.")
        return frames

    def _check_timing(self, timing: Timing) -> None:
        if timing.settle_ms.keys() != self.slms.keys():
            raise LabctlError(f"A timing must give the settle_ms of just these: {', '.join(self.slms)}.")

    def _devices_status(self) -> BenchStatus:
        return BenchStatus.model_construct(
            config=self.config,
            identities=self._identities,
            camera_shape=self.camera_shape,
            saturation_level=self._saturation_level,
            exposure_range_s=self._exposure_range_s,
            shown=self._displays.shown(),
            label=self._displays.shown_label(),
            interlock=self._safety.interlock,
            last_switch_off=self._safety.last_switch_off,
            faults=self.devices.unguarded.faults(),
        )

    def _set_exposure(self, exposure_s: float) -> float:
        shortest_s, longest_s = self._exposure_range_s
        if not shortest_s * (1 - ROUNDING) <= exposure_s <= longest_s * (1 + ROUNDING):
            raise LabctlError(
                f"camera: it exposes for {shortest_s:g} to {longest_s:g} s, not {exposure_s:g} s."
            )
        exposure_s = min(max(exposure_s, shortest_s), longest_s)
        setting = self.camera.setting
        if setting and setting.asked_s == exposure_s and setting.failures == self.camera.worker.failures:
            return setting.achieved_s
        return self.camera.set_exposure(exposure_s)

    def _wait_until(self, time_s: float) -> None:
        left_s = time_s - self.context.clock.now_s()
        if left_s > 0:
            self.context.clock.sleep(left_s)

    def _capture(self, exposure_s: float, timing: Timing) -> tuple[Levels, float | None]:
        shown_at_s = self._displays.shown_at_s
        settled_at_s = max(at_s + timing.settle_ms[name] / 1e3 for name, at_s in shown_at_s.items())
        settling_s = max(settled_at_s - self.context.clock.now_s(), 0)
        extra_s = settling_s + (1 + timing.discard_frames) * EXPOSURES_A_CAPTURE * exposure_s

        # Each waits on its own thread, so that no hand-over falls between settling and exposing.
        def capture(camera: Camera) -> Levels:
            self._wait_until(settled_at_s)
            for _ in range(timing.discard_frames):
                camera.capture()
            return checked_frame(camera.capture(), self.camera_shape, self._saturation_level)

        def read(meter: PowerMeter) -> float:
            self._wait_until(settled_at_s)
            return checked_number(meter.read_w())

        camera = self.camera.worker
        if self.meter is None:
            return camera.run(capture, extra_s), None
        if self.config.simulated:
            # Two threads on one virtual clock would make a rerun differ.
            return camera.run(capture, extra_s), self.meter.worker.run(read)
        captured: list[Levels] = []

        def capture_meanwhile() -> None:
            captured.append(camera.run(capture, extra_s))

        power_w = self.meter.worker.run(read, extra_s, meanwhile=capture_meanwhile)
        return captured[0], power_w
