"""What a request does to a bench, or to a single device."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from labctl.array_files import Array
from labctl.devices.bench import Bench
from labctl.devices.control import Frame, Pattern
from labctl.devices.guarded import OpenDevices
from labctl.devices.panel import checked_pattern
from labctl.devices.readout import MAX_REGIONS, FrameReducer
from labctl.errors import LabctlError
from labctl.optics.geometry import Box
from labctl.service import messages
from labctl.service.device_calls import answer_call
from labctl.service.messages import Body, Frames, FrameTags, PatternPlace, ValueReply
from labctl.service.wire import MAX_MESSAGE_BYTES

Answered = tuple[Body, Sequence[Array]]


class Operations:
    """Turns requests into calls on what is served. A service for single devices takes only `call`."""

    def __init__(self, served: Bench | OpenDevices) -> None:
        self._bench = served if isinstance(served, Bench) else None
        self.devices = served.devices if isinstance(served, Bench) else served
        self.settings = self.devices.config.portable()
        self._readout: tuple[object, FrameReducer] | None = None
        self._failed_batch: str | None = None

    def bench_status(self) -> dict[str, Any] | None:
        """Returns the bench's status as JSON without its settings, or None for single devices."""
        return self._bench.status().model_dump(mode="json", exclude={"config"}) if self._bench else None

    def latest(self, seen: int) -> Answered:
        """Answers with the newest whole frame, or with none if its sequence number is `seen`."""
        if self._bench is None:
            return _frames([])
        frame = self._bench.latest
        if frame is None or frame.sequence == seen:
            return _frames([])
        return _frames([frame], age_s=time.monotonic() - self._bench.latest_at_s)

    def previews(self) -> Answered:
        """Answers with each SLM's grey levels around its planes."""
        return ValueReply(), self._bench.previews() if self._bench else []

    def calibration(self) -> Answered:
        """Answers with the document of the current calibration, if there is one."""
        document = self._bench.calibration() if self._bench else None
        return ValueReply(), [np.frombuffer(document, np.uint8)] if document else []

    def run(self, body: Body, arrays: list[Array]) -> Answered:
        """Runs a request that drives the bench, and returns its reply. Raises `LabctlError`."""
        if self._bench and isinstance(body, messages.Expose):
            return self._expose(self._bench, body, arrays)
        if isinstance(body, messages.Call):
            result = answer_call(self.devices.by_name, body, arrays)
            if isinstance(result, np.ndarray):
                return ValueReply(), [result]
            return ValueReply(value=result), []
        if self._bench is None:
            raise LabctlError(f"This service has only the device {', '.join(self.devices.by_name)}.")
        match body:
            case messages.Upload():
                _expect_arrays(arrays, 1)
                return ValueReply(value=self._bench.upload(_pattern(body.at, arrays[0]))), []
            case messages.Show():
                self._bench.show(body.pattern_ids, body.label)
            case messages.Adopt():
                _expect_arrays(arrays, 0 if body.id is None else 1)
                self._bench.adopt(body.id, body.timing, b"".join(array.tobytes() for array in arrays))
            case messages.ConfirmLight():
                self._bench.confirm_light()
            case messages.ClearInterlock():
                self._bench.clear_interlock()
        return ValueReply(), []

    def _expose(self, bench: Bench, body: messages.Expose, arrays: list[Array]) -> Answered:
        # The client sent this chunk before it could learn that the one before had failed.
        if body.first and body.acquisition_id == self._failed_batch:
            raise LabctlError("An earlier part of this batch failed.")
        self._failed_batch = body.acquisition_id
        placements = [at for at in body.patterns if at]
        _expect_arrays(arrays, len(placements) + (1 if body.summed else 0))
        levels = iter(arrays)
        patterns = [
            checked_pattern(bench.config, _pattern(at, next(levels))) if at else None for at in body.patterns
        ]
        crop = Box(*body.crop) if body.crop else None
        readout = self._readout_for(bench, crop, regions=next(levels, None))
        if len(patterns) * readout.max_bytes > MAX_MESSAGE_BYTES:
            raise LabctlError(f"{len(patterns)} such frames are too many for one message.")
        frames = bench.expose(
            patterns, body.exposure_s, readout, body.acquisition_id, body.first, body.timing
        )
        self._failed_batch = None
        return _frames(frames)

    def _readout_for(self, bench: Bench, crop: Box | None, regions: Array | None) -> FrameReducer:
        if regions is not None and (regions.shape[1:] != (4,) or len(regions) > MAX_REGIONS):
            raise LabctlError(f"Regions are up to {MAX_REGIONS:,} rows of top, left, height and width.")
        key = (crop, None if regions is None else regions.astype(np.int64).tobytes())
        if self._readout is None or self._readout[0] != key:
            boxes = None if regions is None else [Box(*row) for row in regions.tolist()]
            self._readout = key, FrameReducer(bench.camera_shape, crop, boxes)
        return self._readout[1]


def _expect_arrays(arrays: list[Array], count: int) -> None:
    if len(arrays) != count:
        raise LabctlError(f"The request needs {count} arrays, not {len(arrays)}.")


def _pattern(at: PatternPlace, levels: Array) -> Pattern:
    return Pattern(at.slm, levels, at.top_px, at.left_px)


def _frames(frames: Sequence[Frame], age_s: float = 0) -> Answered:
    tags = [
        FrameTags(
            saturated=frame.saturated_by_region if any(frame.saturated_by_region or ()) else None,
            sequence=frame.sequence,
            shown=frame.shown,
            exposure_s=frame.exposure_s,
            saturation_level=frame.saturation_level,
            power_w=frame.power_w,
        )
        for frame in frames
    ]
    return Frames(frames=tags, age_s=age_s), [frame.counts for frame in frames]
