"""Newport SMC100 controller with a linear stage, whose unit is the millimetre. Every move is absolute."""

import time
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from typing import NamedTuple

from pydantic import Field, PositiveFloat, PositiveInt

from labctl.devices.config import DeviceConfig
from labctl.devices.protocols import DeviceError, DeviceSetup
from labctl_drivers.links.link import Framing, Link, Parsed, SerialOptions, action_timeout_s, wait_until
from labctl_drivers.links.replies import hex_word, name_bits, number, printable

# The controller may miss a command that follows a setter too closely.
SETTER_PAUSE_S = 0.06
LIMIT_SWITCHES = 0b11
ERRORS = {
    0: "negative limit",
    1: "positive limit",
    2: "peak current",
    3: "RMS current",
    4: "short circuit",
    5: "following error",
    6: "homing timeout",
    7: "wrong stage",
    8: "low voltage",
    9: "output power",
}
REFUSALS = {
    "A": "unknown command",
    "B": "wrong address",
    "C": "bad parameter",
    "D": "not allowed",
    "E": "already homing",
    "G": "beyond the limits",
    "H": "not homed",
    "I": "being configured",
    "J": "disabled",
    "K": "already homed",
    "L": "homing",
    "M": "moving",
}


class Smc100Options(SerialOptions):
    """The options of the driver `smc100`."""

    baud: PositiveInt = 57600
    controller: int = Field(1, ge=1, le=31)
    tolerance_um: PositiveFloat = 5


class StageState(Enum):
    """The controller's states, each with the codes that stand for it."""

    NOT_HOMED = range(0x0A, 0x12)
    CONFIGURING = range(0x14, 0x15)
    HOMING = range(0x1E, 0x20)
    MOVING = range(0x28, 0x29)
    READY = range(0x32, 0x36)
    DISABLED = range(0x3C, 0x3F)
    JOGGING = range(0x46, 0x48)


class StageStatus(NamedTuple):
    """The controller's state, and the word of its errors, whose bits `ERRORS` names."""

    state: StageState
    error_bits: int

    def __str__(self) -> str:
        errors = f" ({name_bits(self.error_bits, ERRORS)})" if self.error_bits else ""
        return self.state.name.lower().replace("_", " ") + errors


def parse_status(text: str) -> StageStatus:
    """Returns the status in the six hexadecimal digits of a reply to TS, or raises `ValueError`."""
    error_bits, code = divmod(hex_word(text, 6), 0x100)
    for state in StageState:
        if code in state.value:
            return StageStatus(state, error_bits)
    raise ValueError("not a known state")


def unwrap(reply: str, command: str) -> str:
    """Returns a reply without the command that it repeats. Raises `ValueError` unless that is `command`."""
    prefix = command.removesuffix("?")
    if not reply.startswith(prefix):
        raise ValueError("the reply is to another command")
    return reply.removeprefix(prefix).strip()


class Smc100Stage:
    """The driver `smc100`. `travel_m` holds the stage's two limits, in metres.

    Opening moves nothing. Every call raises `DeviceError` if the controller does not answer.
    """

    def __init__(self, setup: DeviceSetup[DeviceConfig]) -> None:
        self._options = setup.options(Smc100Options)
        self._action_timeout_s = action_timeout_s(setup.config)
        version = f"{self._options.controller}VE"
        framing = Framing(
            instrument="Newport SMC100",
            command_end="\r\n",
            reply_end=r"\r\n",
            marker=version,
            marker_reply=f"(?<={version})[ -~]+",
            greeting=(f"{self._options.controller}TE",),
            xon_xoff=True,
        )
        self._link = Link.over_serial(framing, self._options)
        with self._link.closed_on_error():
            self._stage = self._ask("ID?", printable)
            self.travel_m = (self._ask("SL?", number) / 1e3, self._ask("SR?", number) / 1e3)

    def identity(self) -> dict[str, str]:
        """Returns the controller's model and firmware, and the stage's name."""
        return {"model": "Newport SMC100", "stage": self._stage, "firmware": self._link.identity}

    def check(self) -> None:
        """Raises `DeviceError` if the controller reports any error but a limit switch."""
        # A stage that is not homed yet holds the camera as well as any.
        status = self._status()
        if status.error_bits & ~LIMIT_SWITCHES:
            raise DeviceError(f"The stage is {status}.")

    def home(self) -> None:
        """Searches for the origin, or moves to it if it is known. Raises `DeviceError` if that fails."""
        state = self._wait_until_stopped().state
        if state is StageState.NOT_HOMED:
            self._travel("OR")
            return
        if state is StageState.DISABLED:
            self._do("MM1")
        # A controller that knows its origin refuses to search for it again.
        self.move_to(min(max(0, self.travel_m[0]), self.travel_m[1]))

    def move_to(self, position_m: float) -> None:
        """Moves to a position in metres, and returns once the stage has stopped there.

        Raises:
            DeviceError: The position is beyond the travel, the stage is not homed, or it did not arrive.
        """
        low_m, high_m = self.travel_m
        if not low_m <= position_m <= high_m:
            travel = f"{low_m * 1e3:g} to {high_m * 1e3:g} mm"
            raise DeviceError(f"The stage travels from {travel}, not to {position_m * 1e3:g} mm.")
        if (status := self._wait_until_stopped()).state is not StageState.READY:
            raise DeviceError(f"The stage is {status}, so it cannot move. Home it first.")
        self._travel(f"PA{position_m * 1e3:.6f}")
        reached_m = self.position_m()
        if abs(reached_m - position_m) > self._options.tolerance_um / 1e6:
            raise DeviceError(f"The stage stopped at {reached_m * 1e3:g} mm, not at {position_m * 1e3:g} mm.")

    def position_m(self) -> float:
        """Returns the position in metres, or raises `DeviceError` if the stage is not homed."""
        if self._status().state is StageState.NOT_HOMED:
            raise DeviceError("The stage is not homed, so its position is unknown. Home it first.")
        return self._ask("TP", number) / 1e3

    def close(self) -> None:
        """Releases the port. The stage stays where it is, and stays homed."""
        self._link.close()

    def _travel(self, command: str) -> None:
        try:
            self._do(command)
            status = self._wait_until_stopped()
        except BaseException:
            with suppress(DeviceError):
                self._do("ST")
            raise
        if status.state is not StageState.READY:
            raise DeviceError(f"The stage did not arrive: it is {status}. Free its path, then home it.")

    def _wait_until_stopped(self) -> StageStatus:
        status = StageStatus(StageState.MOVING, 0)

        def has_stopped() -> bool:
            nonlocal status
            latest = self._status()
            # Reading the errors clears them, so they are gathered over the move.
            status = StageStatus(latest.state, latest.error_bits | status.error_bits)
            return status.state not in (StageState.MOVING, StageState.HOMING)

        if not wait_until(has_stopped, self._action_timeout_s):
            raise DeviceError(
                f"The stage was still {status} after {self._action_timeout_s:g} s. "
                "If it is slow, raise its timeout_s in the bench file."
            )
        return status

    def _status(self) -> StageStatus:
        return self._ask("TS", parse_status)

    def _do(self, command: str) -> None:
        # An error left by an earlier command would be taken for this one's.
        self._ask("TE", printable)
        self._link.tell(f"{self._options.controller}{command}")
        time.sleep(SETTER_PAUSE_S)
        if (letter := self._ask("TE", printable)) != "@":
            raise DeviceError(f"The stage refused {command!r}: {REFUSALS.get(letter, f'error {letter}')}.")

    def _ask(self, query: str, parse: Callable[[str], Parsed]) -> Parsed:
        command = f"{self._options.controller}{query}"
        return self._link.ask(command, lambda reply: parse(unwrap(reply, command)))
