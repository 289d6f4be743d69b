"""Thorlabs SC10 shutter controller. Its one command to move the shutter is a toggle."""

from collections.abc import Callable
from contextlib import suppress

from pydantic import PositiveInt

from labctl.devices.config import DeviceConfig
from labctl.devices.protocols import DeviceError, DeviceSetup, InterlockTripped
from labctl_drivers.links.link import Framing, Link, Parsed, SerialOptions, action_timeout_s, wait_until
from labctl_drivers.links.replies import flag, nothing, number

FRAMING = Framing(
    instrument="Thorlabs SC10",
    command_end="\r",
    reply_end=">",
    marker="id?",
    marker_reply=r"THORLABS SC10[ .0-9A-Z]*",
    greeting=("mode?",),
)
MANUAL_MODE = 1
# A shutter takes tens of milliseconds.
LONGEST_TRAVEL_S = 1


class Sc10Options(SerialOptions):
    """The options of the driver `sc10`."""

    baud: PositiveInt = 9600


def unwrap(reply: str, command: str) -> str:
    """Returns a reply without its echo and prompt. Raises `ValueError` unless it answers `command`."""
    echo, _, value = reply.removesuffix(">").partition("\r")
    if "CMD_" in value:
        raise ValueError("the controller refused it")
    if echo != command:
        raise ValueError("the echo is of another command")
    return value.strip()


class Sc10Shutter:
    """The driver `sc10`. Opening moves nothing. Every call raises `DeviceError` if no SC10 answers."""

    def __init__(self, setup: DeviceSetup[DeviceConfig]) -> None:
        self._travel_s = min(LONGEST_TRAVEL_S, action_timeout_s(setup.config))
        self._link = Link.over_serial(FRAMING, setup.options(Sc10Options))

    def identity(self) -> dict[str, str]:
        """Returns the model and its firmware."""
        return {"model": "Thorlabs SC10", "firmware": self._link.identity}

    def check(self) -> None:
        """Raises `InterlockTripped` if the controller's interlock is open."""
        if self._ask("interlock?", flag):
            raise InterlockTripped("The shutter's interlock is open.")

    def set_open(self, is_open: bool) -> None:
        """Opens or closes the shutter, and returns once the controller confirms the blade's position.

        Raises:
            InterlockTripped: It cannot open because of the interlock or the key.
            DeviceError: The blade did not move in time.
        """
        if not is_open:
            self._shut()
            return
        self.check()
        if self._ask("mode?", number) != MANUAL_MODE:
            # Enabled in a timed or gated mode, it would open on the change of mode.
            self._shut()
            self._ask(f"mode={MANUAL_MODE}", nothing)
        try:
            self._open()
        except BaseException:
            # An opening that was reported as failed must not happen later.
            with suppress(DeviceError):
                self._enable(False)
            raise

    def is_open(self) -> bool:
        """Returns whether the blade is open, as the controller senses it."""
        return not self._ask("closed?", flag)

    def close(self) -> None:
        """Releases the port, and leaves the shutter as it is."""
        self._link.close()

    def _open(self) -> None:
        self._enable(True)
        if not wait_until(self.is_open, self._travel_s):
            self.check()
            if not self._ask("ens?", flag):
                raise InterlockTripped("The shutter's controller cannot be enabled. Is its key off?")
            raise DeviceError("The shutter did not open. Is its head plugged in?")

    def _shut(self) -> None:
        self._enable(False)
        if not wait_until(lambda: not self.is_open(), self._travel_s):
            raise DeviceError("The shutter did not close. Block the beam another way.")

    def _enable(self, enabled: bool) -> None:
        # The state is never remembered: a toggle whose reply was lost may or may not have happened.
        if self._ask("ens?", flag) != enabled:
            self._ask("ens", nothing)

    def _ask(self, command: str, parse: Callable[[str], Parsed]) -> Parsed:
        return self._link.ask(command, lambda reply: parse(unwrap(reply, command)))
