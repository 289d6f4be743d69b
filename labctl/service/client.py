"""A bench behind a service: driven under the lease, or watched without it."""

import math
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from pydantic import ValidationError

from labctl.array_files import Array
from labctl.devices.batches import Chunker, new_acquisition_id
from labctl.devices.config import BenchConfig
from labctl.devices.control import BenchStatus, Frame, NoShutter, Pattern, Timing
from labctl.devices.panel import checked_pattern
from labctl.devices.protocols import Camera, Laser, PowerMeter, Shutter, Slm, Stage
from labctl.errors import LabctlError
from labctl.optics.geometry import Box
from labctl.service import messages
from labctl.service.device_calls import RemoteDevice
from labctl.service.link import ServiceLink, Target
from labctl.service.messages import Holder, PatternPlace, ServiceRestarted, State
from labctl.service.session import Session
from labctl.service.wire import Received
from labctl.settings import first_difference

# One chunk is exposed while the next waits, so the bench never idles for the network.
CHUNKS_IN_FLIGHT = 2


def require_same(target: Target, ours: Any, theirs: Any) -> None:
    """Raises `LabctlError`, naming the key, if a service's settings are not the client's."""
    if key := first_difference(ours, theirs):
        raise LabctlError(
            f"{target.name} was started with another `{key}` than the bench file has now. "
            "Stop that service and start it again, or undo the edit."
        )


class RemoteBench:
    """Implements `BenchControl` through a service, for one thread at a time. `connect` makes one.

    Besides the bench's own errors, any call may raise `ServiceLost`, `ServiceRestarted` or `LeaseLost`.
    """

    def __init__(self, config: BenchConfig, target: Target) -> None:
        self.config = config
        self._target = target
        # The service on which this client last knew patterns to be up, and the one that it talks to now.
        self._shown_on: str | None = None
        self._instance: str | None = None
        self._session = Session(target, self._verify)
        devices = {name: RemoteDevice(config, name, self._session) for name in config.devices()}
        self.camera: Camera = devices["camera"]
        self.shutter: Shutter = devices.get("shutter") or NoShutter()
        self.laser: Laser | None = devices.get("laser")
        self.stage: Stage | None = devices.get("stage")
        self.meter: PowerMeter | None = devices.get("meter")
        self.slms: dict[str, Slm] = {name: devices[name] for name in config.slms}

    def close(self, quietly: bool = False) -> None:
        """Gives the lease back. Raises `DeviceError` if the shutter did not close, unless `quietly`."""
        self._session.close(quietly)

    def _verify(self, state: State) -> None:
        # Each PC's workspace has its own name for the bench.
        require_same(self._target, self.config.portable(), state.settings | {"name": self.config.name})
        self._instance = state.instance
        if any(_bench_status(self.config, state).shown.values()) and self._shown_on is None:
            self._shown_on = state.instance

    def status(self) -> BenchStatus:
        """Returns the bench's settings, its devices' identities and what it shows."""
        state: State = self._session.ask(messages.Status()).body
        if not state.yours:
            raise self._session.lease_lost()
        return _bench_status(self.config, state)

    def clear_interlock(self) -> None:
        """Ends the latch of an interlock trip. Raises `InterlockTripped` if the trip lasts."""
        self._session.ask(messages.ClearInterlock())

    def calibration(self) -> bytes | None:
        """Returns the document of the current calibration, or None."""
        return _document(self._session.ask(messages.GetCalibration()))

    def adopt(self, calibration_id: str | None, timing: Timing | None = None, document: bytes = b"") -> None:
        """Makes a calibration current, as `BenchControl.adopt` describes."""
        arrays = [np.frombuffer(document, np.uint8)] if document else []
        self._session.ask(_checked(messages.Adopt, id=calibration_id, timing=timing), arrays)

    def upload(self, pattern: Pattern) -> str:
        """Keeps a pattern in the service for `show`, and returns its id."""
        pattern = checked_pattern(self.config, pattern)
        return str(self._session.ask(messages.Upload(at=_placement(pattern)), [pattern.levels]).body.value)

    def show(self, pattern_ids: Sequence[str], label: str | None = None) -> None:
        """Puts uploaded patterns up, as `BenchControl.show` describes."""
        self._session.ask(_checked(messages.Show, pattern_ids=list(pattern_ids), label=label))
        self._shown_on = self._instance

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
        if not math.isfinite(exposure_s) or (regions is not None and not len(regions)):
            raise LabctlError("A batch needs a finite exposure, and at least one region if it names any.")
        boxes = [] if regions is None else [np.array(regions, np.int64).reshape(len(regions), 4)]
        batch = {
            "exposure_s": float(exposure_s),
            "acquisition_id": acquisition_id or new_acquisition_id(),
            "crop": tuple(map(int, crop)) if crop else None,
            "summed": regions is not None,
            "timing": timing,
        }
        self._session.hold_lease()
        if self._shown_on not in (None, self._instance):
            raise ServiceRestarted(f"{self._target.name} has restarted, so the masks must be shown again.")
        lease = self._session.link.lease
        chunker = Chunker(self.config, patterns)
        in_flight: deque[int] = deque()

        def collect() -> list[Frame]:
            frames = _frames(self._session.wait(in_flight.popleft()))
            chunker.returned(frames)
            return frames

        try:
            for first, chunk in chunker:
                if self._session.link.lease != lease:
                    raise messages.LeaseLost("The lease ended during the batch.")
                places = [_placement(pattern) if pattern else None for pattern in chunk]
                body = _checked(messages.Expose, patterns=places, first=first, **batch)
                arrays = [pattern.levels for pattern in chunk if pattern]
                in_flight.append(self._session.submit(body, arrays + boxes))
                if len(in_flight) >= CHUNKS_IN_FLIGHT:
                    yield from collect()
            while in_flight:
                yield from collect()
            if chunker.count > 1:
                self._session.ask(messages.ConfirmLight())
        finally:
            for request_id in in_flight:
                self._session.link.abandon(request_id)


class Observer:
    """Looks at a bench that anyone, or nobody, is driving."""

    def __init__(self, config: BenchConfig, target: Target) -> None:
        self.address = target.endpoint.address
        self._config = config
        self._link = ServiceLink(target)
        self._seen = 0
        # When the frame last returned was taken, on this PC's monotonic clock.
        self.frame_taken_s = 0.0

    def close(self) -> None:
        """Ends the connection."""
        self._link.close()

    def status(self) -> tuple[BenchStatus, Holder | None]:
        """Returns the bench's status, and who holds its lease, if anyone does."""
        state: State = self._link.ask(messages.Status()).body
        return _bench_status(self._config, state), state.holder

    def calibration(self) -> bytes | None:
        """Returns the document of the current calibration, or None."""
        return _document(self._link.ask(messages.GetCalibration()))

    def new_frame(self) -> Frame | None:
        """The whole sensor's newest frame, unless it has been returned before."""
        reply = self._link.ask(messages.Latest(seen=self._seen))
        frames = _frames(reply)
        if not frames:
            return None
        self._seen = frames[0].sequence
        self.frame_taken_s = time.monotonic() - reply.body.age_s
        return frames[0]

    def panels(self) -> dict[str, Array]:
        """The grey levels around each SLM's planes, thinned out."""
        return dict(zip(self._config.slms, self._link.ask(messages.Panels()).arrays, strict=False))


def _checked(model: type[messages.Body], **values: Any) -> messages.Body:
    try:
        return model(**values)
    except ValidationError as error:
        first = error.errors()[0]
        raise LabctlError(f"{first['loc'][0]}: {first['msg']}.") from error


def _bench_status(config: BenchConfig, state: State) -> BenchStatus:
    if state.bench is None:
        raise LabctlError("The service at that address has a single device, not a whole bench.")
    # The client's own config, whose paths are right for this PC.
    return BenchStatus.parse({**state.bench, "config": config}, "the service's status")


def _document(reply: Received) -> bytes | None:
    return reply.arrays[0].tobytes() if reply.arrays else None


def _placement(pattern: Pattern) -> PatternPlace:
    return PatternPlace(slm=pattern.slm, top_px=int(pattern.top_px), left_px=int(pattern.left_px))


def _frames(reply: Received) -> list[Frame]:
    frames = []
    for tags, counts in zip(reply.body.frames, reply.arrays, strict=True):
        saturated = tags.saturated
        if saturated is None and counts.ndim == 1:
            # Sums with no saturated pixel travel without their zeros.
            saturated = (0,) * len(counts)
        frame = Frame(
            counts=counts,
            saturated_by_region=saturated,
            sequence=tags.sequence,
            shown=tags.shown,
            exposure_s=tags.exposure_s,
            saturation_level=tags.saturation_level,
            power_w=tags.power_w,
        )
        frames.append(frame)
    return frames
