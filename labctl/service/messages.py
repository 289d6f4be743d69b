"""The one schema of what clients ask and services answer. No field names a module or a path."""

from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from labctl.devices.batches import MAX_CHUNK_FRAMES
from labctl.devices.control import Timing
from labctl.devices.protocols import DeviceError, DisplayChanged, InterlockTripped, SwitchedOff
from labctl.errors import LabctlError

MAX_SHOWN = 1024


class ServiceError(LabctlError):
    """The trouble is with the service or the connection, not with a device."""


class ServiceLost(ServiceError):
    """The service does not answer."""


class ServiceRestarted(ServiceError):
    """The service is a new process, with blank SLMs and no uploads. The connection works again."""


class LeaseLost(ServiceError):
    """The shutter has closed, and another client may have used the bench. The next call asks anew."""


class BenchBusy(ServiceError):
    """Another client holds the lease."""


# The most particular come first.
ERRORS: dict[str, type[LabctlError]] = {
    "interlock": InterlockTripped,
    "display": DisplayChanged,
    "device": DeviceError,
    "switched_off": SwitchedOff,
    "lease": LeaseLost,
    "refused": LabctlError,
}


def _printable(text: str) -> str:
    """Other people's terminals show it."""
    return "".join(character if character.isprintable() else "?" for character in text)


Text = Annotated[str, Field(max_length=256)]
Shown = Annotated[Text, AfterValidator(_printable)]
Index = Annotated[int, Field(ge=0, lt=1 << 31)]


class Body(BaseModel):
    """The content of any request or reply. Unknown keys and numbers that are not finite are refused."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class PatternPlace(Body):
    """Where a pattern's corner lies on an SLM."""

    slm: Text
    top_px: Index
    left_px: Index


class Status(Body):
    """Asks for the service's `State`."""

    op: Literal["status"] = "status"


class Latest(Body):
    """Asks for the newest whole frame, unless its sequence number is `seen`."""

    op: Literal["latest"] = "latest"
    seen: int = 0


class Panels(Body):
    """One array for each SLM comes back: the levels around its planes, thinned out."""

    op: Literal["panels"] = "panels"


class Heartbeat(Body):
    """Keeps the lease alive, and asks for a `Pulse`."""

    op: Literal["heartbeat"] = "heartbeat"


class TakeLease(Body):
    """Asks for the lease. `holder` is the name that other users see."""

    op: Literal["lease"] = "lease"
    holder: Shown


class Release(Body):
    """Gives the lease back, and is answered once the shutter has closed."""

    op: Literal["release"] = "release"


class SwitchOff(Body):
    """Closes the shutter and stops the laser at once, whoever holds the lease."""

    op: Literal["switch_off"] = "switch_off"
    asker: Shown


class Upload(Body):
    """Stores a pattern, whose levels are the one array, and asks for its id."""

    op: Literal["upload"] = "upload"
    at: PatternPlace


class Show(Body):
    """Puts uploaded patterns up, in order."""

    op: Literal["show"] = "show"
    pattern_ids: list[Text] = Field(max_length=MAX_SHOWN)
    label: Shown | None = None


class Expose(Body):
    """The arrays are the levels of each pattern that is not null, then the regions, if `summed`."""

    op: Literal["expose"] = "expose"
    patterns: list[PatternPlace | None] = Field(min_length=1, max_length=MAX_CHUNK_FRAMES)
    exposure_s: float
    acquisition_id: Text
    first: Index = 0
    crop: tuple[int, int, int, int] | None = None
    summed: bool = False
    timing: Timing | None = None


class GetCalibration(Body):
    """The document, if there is one, comes back as the one array."""

    op: Literal["calibration"] = "calibration"


class Adopt(Body):
    """With an id, the one array is the calibration's document."""

    op: Literal["adopt"] = "adopt"
    id: Shown | None
    timing: Timing | None = None


class ConfirmLight(Body):
    """Ends a batch, and fails if the shutter or the laser reports a trip."""

    op: Literal["confirm_light"] = "confirm_light"


class ClearInterlock(Body):
    """Ends the latch of an interlock trip."""

    op: Literal["clear_interlock"] = "clear_interlock"


class Call(Body):
    """Calls one method or property of a device. An SLM's levels travel as the one array."""

    op: Literal["call"] = "call"
    device: Text
    method: Text
    argument: bool | float | None = None


Driving = Upload | Show | Expose | Adopt | ConfirmLight | ClearInterlock | Call
DRIVING = frozenset(get_args(Driving))
RequestBody = Annotated[
    Status | Latest | Panels | GetCalibration | Heartbeat | TakeLease | Release | SwitchOff | Driving,
    Field(discriminator="op"),
]


class Failure(Body):
    """The reply to a request that failed. `error` is a key of `ERRORS`."""

    kind: Literal["error"] = "error"
    error: Literal["interlock", "display", "device", "switched_off", "lease", "refused"]
    message: str


class ValueReply(Body):
    """The reply that carries a result. A camera's frame travels as the one array."""

    kind: Literal["value"] = "value"
    value: Any = None


class Holder(Body):
    """Who has the lease, for how many seconds, and how many seconds ago it was last heard."""

    name: Shown
    held_s: float
    silent_s: float


class State(Body):
    """What a service serves, and who holds it."""

    kind: Literal["state"] = "state"
    # New each time the service starts.
    instance: Text
    timeout_s: float = Field(gt=0)
    holder: Holder | None
    # Whether the lease named in the request is the one in force.
    yours: bool
    settings: dict[str, Any]
    # A BenchStatus without its config. A service for a single device has none.
    bench: dict[str, Any] | None


class Pulse(Body):
    """How many of the lease's turns have arrived, and how many have been answered."""

    kind: Literal["pulse"] = "pulse"
    yours: bool
    accepted: int = 0
    answered: int = 0


class FrameTags(Body):
    """All of a `Frame` but its counts."""

    # For each region. None for pixels, and when nothing is saturated.
    saturated: tuple[int, ...] | None
    sequence: int
    shown: dict[str, tuple[str, ...]]
    exposure_s: float
    saturation_level: int
    power_w: float | None


class Frames(Body):
    """The reply that carries frames, with one array for each."""

    kind: Literal["frames"] = "frames"
    frames: list[FrameTags]
    # Of the frame that `latest` gives.
    age_s: float = 0


Answer = Annotated[Failure | ValueReply | State | Pulse | Frames, Field(discriminator="kind")]


def failure(error: LabctlError) -> Failure:
    """Returns the reply from which a client raises the same kind of error."""
    name = next(name for name, kind in ERRORS.items() if isinstance(error, kind))
    return Failure.model_validate({"error": name, "message": str(error)})
