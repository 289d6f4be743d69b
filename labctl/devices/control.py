"""Driving a bench. A bench in this process and one behind a service offer the same operations."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from labctl.devices.config import BenchConfig
from labctl.devices.protocols import Camera, Laser, Levels, PowerMeter, Shutter, Stage
from labctl.errors import LabctlError
from labctl.optics.geometry import MAX_LAYERS, Box
from labctl.settings import Settings


@dataclass(frozen=True, eq=False)
class Pattern:
    """Grey levels for part of a panel. The rest of the panel keeps what it shows."""

    slm: str
    levels: Levels
    top_px: int = 0
    left_px: int = 0


@dataclass(frozen=True, eq=False)
class Frame:
    """One exposure of the camera, in raw counts, with what the bench knew when it was taken."""

    # The sensor, a crop of it, or one sum for each region asked for.
    counts: NDArray[Any]
    # None for a sensor or a crop, where the counts themselves tell.
    saturated_by_region: tuple[int, ...] | None
    sequence: int
    # For each SLM, the ids of the patterns that are whole on it. One sent with `acquire` goes by the
    # name of its acquisition.
    shown: dict[str, tuple[str, ...]]
    exposure_s: float
    saturation_level: int
    # The meter's reading at the time, if the bench has one.
    power_w: float | None

    @property
    def saturated(self) -> tuple[int, ...]:
        """Saturated pixels in each region, or one count for the whole of `counts`."""
        return self.saturated_by_region or (int(np.count_nonzero(self.counts >= self.saturation_level)),)


class Timing(Settings):
    """How long each SLM is given to settle, and how many frames are thrown away before each one kept."""

    settle_ms: dict[str, Annotated[float, Field(ge=0, le=60_000)]] = Field(max_length=MAX_LAYERS + 1)
    discard_frames: int = Field(ge=0, le=100)

    @classmethod
    def typed(cls, config: BenchConfig) -> Self:
        """Returns the timing that the bench file states, which holds until one is calibrated."""
        settle_ms = {name: slm.settle_ms for name, slm in config.slms.items()}
        return cls(settle_ms=settle_ms, discard_frames=config.camera.discard_frames)


class BenchStatus(Settings):
    """What a bench is and what it shows, as known without asking any device."""

    config: BenchConfig
    identities: dict[str, dict[str, str]]
    camera_shape: tuple[int, int]
    saturation_level: int
    exposure_range_s: tuple[float, float]
    shown: dict[str, tuple[str, ...]]
    # What `show` called the patterns on the layers, such as a mask's name.
    label: str | None
    # What tripped the interlock, until a person clears it.
    interlock: str | None = None
    # Who last ran `labctl laser off`, and when.
    last_switch_off: str | None = None
    # For each device whose latest call failed, the cause.
    faults: dict[str, str] = Field(default_factory=dict)
    # The current calibration's id; or, if there is one that does not fit this table, why not.
    calibration: str | None = None
    calibration_set_aside: str | None = None


class NoShutter:
    """Stands in for the shutter of a table that has none. It is always open, and false in an `if`."""

    def __bool__(self) -> bool:
        return False

    def set_open(self, is_open: bool) -> None:
        """Opening does nothing. Closing raises `LabctlError`, since the beam would still pass."""
        if not is_open:
            raise LabctlError("This bench has no [shutter] to close. Test for one with `if bench.shutter:`.")

    def is_open(self) -> bool:
        """Returns True."""
        return True

    def identity(self) -> dict[str, str]:
        """Returns nothing, as there is no device."""
        return {}

    def check(self) -> None:
        """Does nothing."""

    def close(self) -> None:
        """Does nothing."""


class BenchControl(Protocol):
    """An open bench. Its safety rules apply to each of its devices, and an optional one may be absent."""

    @property
    def camera(self) -> Camera:
        """The camera. `acquire` is the way to take frames of patterns."""

    @property
    def shutter(self) -> Shutter:
        """The shutter. On a table that has none, a `NoShutter`, which is false in an `if`."""

    @property
    def laser(self) -> Laser | None:
        """The laser, or None if labctl does not control it."""

    @property
    def stage(self) -> Stage | None:
        """The camera's stage, or None."""

    @property
    def meter(self) -> PowerMeter | None:
        """The power meter, or None."""

    def status(self) -> BenchStatus:
        """Returns the bench's settings, its devices' identities and what it shows."""

    def upload(self, pattern: Pattern) -> str:
        """Keeps a pattern on the bench's side, and returns its id, a hash of its content."""

    def show(self, pattern_ids: Sequence[str], label: str | None = None) -> None:
        """Puts uploaded patterns up, in order. They stay until something is shown over them."""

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
        """Show, settle, expose: one frame for each pattern, in order. None exposes what is up.

        Frame i is acquisition f"{acquisition_id}/{i}"; with no id given, the bench makes a new one.
        `timing` stands in for the calibration's, or the bench file's.
        The shutter is left as it is. The bench works ahead of the loop that reads its frames, so a
        change made inside that loop has no fixed place among them. A batch that raises is void.
        """

    def calibration(self) -> bytes | None:
        """Returns the document of the current calibration, or None if there is none."""

    def adopt(self, calibration_id: str | None, timing: Timing | None = None, document: bytes = b"") -> None:
        """Makes a calibration current, for every client and after a restart. None ends the current one."""

    def clear_interlock(self) -> None:
        """Ends the latch of an interlock trip. For a person to ask for, never for a retry loop."""
