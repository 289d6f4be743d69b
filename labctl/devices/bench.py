"""Show, settle, expose: a bench in this process."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from operator import methodcaller
from typing import Any, NamedTuple, Self

from labctl.devices.adopted import Adopted, table_key
from labctl.devices.batches import Chunker, new_acquisition_id
from labctl.devices.checks import checked_frame, checked_number, checked_panel
from labctl.devices.config import BenchConfig, Region, overlap
from labctl.devices.control import BenchStatus, Frame, Pattern, Timing
from labctl.devices.panel import Panel, PatternStore, box_of, checked_pattern, previewed_box
from labctl.devices.protocols import Camera, DisplayChanged, InterlockTripped, Levels, PowerMeter
from labctl.devices.proxies import DeviceProxy, Instruments
from labctl.devices.rack import Rack, capture_s
from labctl.devices.readout import Readout
from labctl.devices.registry import Driver
from labctl.errors import LabctlError
from labctl.optics.geometry import Box


class Exposure(NamedTuple):
    asked_s: float
    achieved_s: float
    camera_failures: int


class Bench(Instruments):
    """Implements `BenchControl`, for one thread at a time. It opens with the shutter closed."""

    def __init__(self, config: BenchConfig, remote: Driver | None = None) -> None:
        config = config.in_workspace()
        super().__init__(config, self.call)
        self.config = config
        # The newest frame, uncut, for those who watch.
        self.latest: Frame | None = None
        self.latest_at_s = 0.0
        self._panels = {name: Panel(slm) for name, slm in config.slms.items()}
        self._layers = [(at.slm, config.box(at)) for at in config.layers if isinstance(at, Region)]
        self._uploads = PatternStore()
        self._label: str | None = None
        self._exposure: Exposure | None = None
        self._shown_at_s = dict.fromkeys(config.slms, -math.inf)
        self._typed_timing = Timing.typed(config)
        self._sequence = 0
        self.rack = Rack(config, remote=remote)
        self.context = self.rack.context
        self._clock = self.context.clock
        try:
            self._identities = {name: dict[str, str]() for name in config.devices()}
            for name in self._identities:
                with suppress(InterlockTripped):
                    self._identities[name] = DeviceProxy(name, self.call).identity()
            self.camera_shape = self.camera.shape
            self._saturation_level = self.camera.saturation_level
            self._exposure_range_s = self.camera.exposure_range_s
            self._send_panels()
            self._adopted = Adopted(config.state_dir, table_key(self._devices_status()))
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.rack.close()

    def status(self) -> BenchStatus:
        """Touches no device, so any thread may ask at any time."""
        calibration = {"calibration": self._adopted.id, "calibration_set_aside": self._adopted.set_aside}
        return self._devices_status().model_copy(update=calibration)

    def previews(self) -> list[Levels]:
        """Of each SLM, for those who watch. One may catch a pattern half drawn."""
        return [panel.preview(previewed_box(self.config, name)) for name, panel in self._panels.items()]

    def calibration(self) -> bytes | None:
        return self._adopted.document

    def adopt(self, calibration_id: str | None, timing: Timing | None = None, document: bytes = b"") -> None:
        self._adopted.replace(calibration_id, timing and self._checked(timing), document)

    def _checked(self, timing: Timing) -> Timing:
        if timing.settle_ms.keys() != self._panels.keys():
            raise LabctlError(f"A timing must give the settle_ms of just these: {', '.join(self._panels)}.")
        return timing

    def _devices_status(self) -> BenchStatus:
        known = {name for name in self._panels if self._is_up(name)}
        return BenchStatus.model_construct(
            config=self.config,
            identities=self._identities,
            camera_shape=self.camera_shape,
            saturation_level=self._saturation_level,
            exposure_range_s=self._exposure_range_s,
            shown={name: panel.pattern_ids if name in known else () for name, panel in self._panels.items()},
            label=self._label if all(slm in known for slm, _ in self._layers) else None,
            interlock=self.rack.interlock,
            faults={name: fault for name, worker in self.rack.workers.items() if (fault := worker.fault)},
        )

    def clear_interlock(self) -> None:
        self.rack.clear_interlock()

    def call(self, name: str, method: str, argument: Any = None) -> Any:
        """One method of one device, with the bench's account of its state kept true."""
        if method == "show" and name in self._panels:
            self._draw(new_acquisition_id(), Pattern(name, checked_panel(self.config, name, argument)))
            return self._send_panels()
        if method == "set_exposure":
            self._exposure = None
        elif method == "set_open" and argument is True:
            # An SLM that failed may be showing the desktop.
            self._send_panels()
        elif method in ("capture", "read_w"):
            self.context.acquisition_id = new_acquisition_id()
        return self.rack.call(name, method, argument)

    def upload(self, pattern: Pattern) -> str:
        return self._uploads.add(checked_pattern(self.config, pattern))

    def show(self, pattern_ids: Sequence[str], label: str | None = None) -> None:
        for pattern_id, pattern in [(name, self._uploads.get(name)) for name in pattern_ids]:
            self._draw(pattern_id, pattern)
        self._send_panels()
        self._label = label or self._label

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
        readout = Readout(self.camera_shape, crop, regions)
        acquisition_id = acquisition_id or new_acquisition_id()
        chunker = Chunker(self.config, patterns)
        for first, chunk in chunker:
            frames = self.expose(chunk, exposure_s, readout, acquisition_id, first, timing)
            chunker.returned(frames)
            yield from frames
        if chunker.count > 1:
            self.confirm_light()

    def confirm_light(self) -> None:
        """Ends a batch: a trip in its last moments may have come after the watch's last look."""
        self.rack.check_light()
        self.rack.raise_fault()

    def expose(
        self,
        patterns: Iterable[Pattern | None],
        exposure_s: float,
        readout: Readout,
        acquisition_id: str,
        first: int,
        timing: Timing | None = None,
    ) -> list[Frame]:
        """One chunk of checked patterns. No frame leaves until every SLM has vouched for its output."""
        self.rack.raise_fault()
        timing = self._checked(timing or self._adopted.timing or self._typed_timing)
        achieved_s = self._set_exposure(exposure_s)
        failures = {name: self.rack.workers[name].failures for name in self._panels}
        frames = []
        for index, pattern in enumerate(patterns, first):
            self.context.acquisition_id = f"{acquisition_id}/{index}"
            if pattern is not None:
                self._draw(self.context.acquisition_id, pattern)
            self._send_panels()
            sensor, power_w = self._capture(achieved_s, timing)
            self.rack.raise_fault()
            self._sequence += 1
            shown = {name: panel.pattern_ids for name, panel in self._panels.items()}
            tags = (self._sequence, shown, achieved_s, self._saturation_level, power_w)
            counts, saturated = readout(sensor, self._saturation_level)
            frames.append(Frame(counts, saturated, *tags))
            self.latest_at_s, self.latest = time.monotonic(), Frame(sensor, None, *tags)
        for name, before in failures.items():
            self.rack.check(name)
            if self.rack.workers[name].failures != before:
                self.rack.raise_fault()
                raise DisplayChanged(f"{name}: it failed during the batch, so the frames are void.")
        return frames

    def _draw(self, pattern_id: str, pattern: Pattern) -> None:
        box = box_of(pattern)
        if self._label and any(slm == pattern.slm and overlap(box, layer) for slm, layer in self._layers):
            self._label = None
        self._panels[pattern.slm].draw(pattern_id, pattern)

    def _is_up(self, name: str) -> bool:
        return self._panels[name].sent_at_failures == self.rack.workers[name].failures

    def _send_panels(self) -> None:
        """Sends what has changed, and what an SLM that failed may have lost."""
        for name, panel in self._panels.items():
            if not self._is_up(name):
                failures = self.rack.workers[name].failures
                self.rack.run(name, methodcaller("show", panel.levels))
                panel.sent_at_failures = failures
                self._shown_at_s[name] = self._clock.now_s()

    def _set_exposure(self, exposure_s: float) -> float:
        failures = self.rack.workers["camera"].failures
        known = self._exposure
        if known is None or (known.asked_s, known.camera_failures) != (exposure_s, failures):
            shortest_s, longest_s = self._exposure_range_s
            if not shortest_s * (1 - 1e-9) <= exposure_s <= longest_s * (1 + 1e-9):
                raise LabctlError(
                    f"camera: it exposes for {shortest_s:g} to {longest_s:g} s, not {exposure_s:g} s."
                )
            achieved_s = self.camera.set_exposure(min(max(exposure_s, shortest_s), longest_s))
            known = self._exposure = Exposure(exposure_s, achieved_s, failures)
        return known.achieved_s

    def _wait_until(self, time_s: float) -> None:
        if (left_s := time_s - self._clock.now_s()) > 0:
            self._clock.sleep(left_s)

    def _capture(self, exposure_s: float, timing: Timing) -> tuple[Levels, float | None]:
        discarded = timing.discard_frames
        settled_at_s = max(at_s + timing.settle_ms[name] / 1e3 for name, at_s in self._shown_at_s.items())
        wait_s = max(settled_at_s - self._clock.now_s(), 0) + (1 + discarded) * capture_s(exposure_s)

        # Each waits on its own thread, so that no hand-over falls between settling and exposing.
        def capture(camera: Camera) -> Levels:
            self._wait_until(settled_at_s)
            for _ in range(discarded):
                camera.capture()
            return checked_frame(camera.capture(), self.camera_shape, self._saturation_level)

        def read(meter: PowerMeter) -> float:
            self._wait_until(settled_at_s)
            return checked_number(meter.read_w())

        if self.meter is None:
            return self.rack.run("camera", capture, wait_s), None
        if self.config.simulated:
            # Two threads on one virtual clock would make a rerun differ.
            return self.rack.run("camera", capture, wait_s), self.rack.run("meter", read)
        sensor: list[Levels] = []
        camera = self.rack.workers["camera"]
        power_w = self.rack.run(
            "meter", read, wait_s, meanwhile=lambda: sensor.append(camera.run(capture, wait_s))
        )
        return sensor[0], power_w
