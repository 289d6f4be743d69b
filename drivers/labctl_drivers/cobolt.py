"""Cobolt 06-01 series lasers: the short commands in watts, and the newer SCPI-style ones in milliwatts."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from pydantic import NonNegativeFloat

from labctl.devices.config import DeviceConfig
from labctl.devices.protocols import DeviceError, DeviceSetup, InterlockTripped
from labctl_drivers.links.laser import SerialLaser, fault_error
from labctl_drivers.links.link import Framing, Link, Parsed, SerialOptions
from labctl_drivers.links.replies import flag, number, printable

FRAMING = Framing(
    instrument="Cobolt laser",
    command_end="\r",
    reply_end=r"\r\n",
    marker="glm?",
    marker_reply=r"[0-9]{4}-[0-9]{2}-[0-9A-Z]{2}-[-0-9A-Z]+",
    greeting=("?",),
)
KEY_ADVICE = "A laser with a key waits for it to be turned off and on again after the command."
SHORT_FAULTS = {"1": "temperature", "3": "interlock", "4": "constant power not reached"}


class CoboltOptions(SerialOptions):
    """The options of the driver `cobolt`."""

    # As in the maker's library.
    command_gap_ms: NonNegativeFloat = 100


@dataclass(frozen=True)
class CoboltCommands:
    """One family's commands, and the replies that the driver compares with.

    `units_per_w` is 1 for a family that counts in watts, and 1000 for one that counts in milliwatts.
    """

    setpoint: str
    units_per_w: float
    state_query: str
    # Patterns for the state.
    running: str
    faulted: str
    mode_query: str
    constant_power_mode: str
    constant_power: str
    autostart_query: str
    key_query: str
    clear_fault: str


MLD = CoboltCommands(
    setpoint="p",
    units_per_w=1,
    state_query="gom?",
    running="[234]",
    faulted="5",
    mode_query="gam?",
    constant_power_mode="1",
    constant_power="cp",
    autostart_query="@cobas?",
    key_query="@cobasks?",
    clear_fault="cf",
)
DPL = replace(MLD, running="[47]")
SCPI = CoboltCommands(
    setpoint="laser:cp:power:setpoint",
    units_per_w=1e3,
    state_query="state?",
    running=".*LaserOn",
    faulted=".*Fault.*",
    mode_query="laser:runmode?",
    constant_power_mode="ConstantPower",
    constant_power="laser:runmode ConstantPower",
    autostart_query="autostart:enabled?",
    key_query="gkses?",
    clear_fault="fault:clear",
)


def commands_for(model: str) -> CoboltCommands:
    """Returns the commands for a model number such as 0532-06-91-0100-100.

    Raises:
        DeviceError: The laser is of another series.
    """
    for pattern, commands in ((r"-06-.*-1\d{3}(-C)?$", SCPI), ("-06-0[13]-", MLD), (r"-06-[59]\d-", DPL)):
        if re.search(pattern, model):
            return commands
    # Guessing could be wrong by a factor of 1000 in power.
    raise DeviceError(f"The Cobolt {model} is not a 06-MLD or 06-DPL, so its commands are not known.")


def unwrap(reply: str) -> str:
    """Returns a reply as it is, or raises `ValueError` if it is a refusal."""
    if "error" in reply.lower():
        raise ValueError("the laser refused it")
    return reply


def acknowledged(text: str) -> None:
    """Raises `ValueError` unless the reply is OK."""
    if text != "OK":
        raise ValueError("not an acknowledgement")


class CoboltLaser(SerialLaser):
    """The driver `cobolt`. Opening raises `DeviceError` unless a 06-MLD or 06-DPL answers."""

    start_advice = f"{KEY_ADVICE} {SerialLaser.start_advice}"

    def __init__(self, setup: DeviceSetup[DeviceConfig]) -> None:
        super().__init__(Link.over_serial(FRAMING, setup.options(CoboltOptions)), setup)
        self._trip_reported = False
        with self._link.closed_on_error():
            self._commands = commands_for(self._link.identity)
            self._identity = {
                "model": f"Cobolt {self._link.identity}",
                "serial": self._ask("gsn?", printable),
                "firmware": self._ask("gfv?", printable),
            }
            # Without autostart the key is not part of the start.
            self._autostart = self._ask(self._commands.autostart_query, flag)

    def check(self) -> None:
        """Asks the laser whether it is fit for use.

        Raises:
            InterlockTripped: The key is off, or the interlock is open or has been since the last check.
            DeviceError: The laser has another fault, or does not answer.
        """
        # An open interlock, the key or a fault would have stopped it, so one query will do.
        if self._state_is(self._commands.running):
            return
        if self._ask("ilk?", flag):
            self._trip_reported = True
            raise InterlockTripped("The laser's interlock is open.")
        if self._autostart and not self._ask(self._commands.key_query, flag):
            raise InterlockTripped("The laser's key is off.")
        fault = self._fault()
        if fault and "interlock" not in fault.lower():
            raise fault_error(fault)
        # The laser remembers a trip until the next start. Reporting it once lets a person clear the bench.
        if fault and not self._trip_reported:
            self._trip_reported = True
            raise InterlockTripped("The laser's interlock was opened, and the laser stopped.")

    def is_emitting(self) -> bool:
        """Returns whether the laser says that it is on."""
        return self._ask("l?", flag)

    def _start(self) -> None:
        self._do(self._commands.constant_power)
        if self._commands is SCPI:
            self._do("las:paus 0")
        if not (self._state_is(self._commands.running) and self.is_emitting()):
            if self._fault():
                self._do(self._commands.clear_fault)
            self._do("@cob1")
        self._trip_reported = False

    def _has_started(self) -> bool:
        # The key may be off for a moment while it is turned, so only a fault ends the wait early.
        if self._state_is(self._commands.faulted):
            self.check()
        return self._state_is(self._commands.running) and self.is_emitting()

    def _stop(self) -> None:
        self._do("abort" if self._autostart else "l0")

    def _in_constant_power(self) -> bool:
        return self._ask(self._commands.mode_query, printable) == self._commands.constant_power_mode

    def _write_setpoint(self, power_w: float) -> None:
        self._do(f"{self._commands.setpoint} {power_w * self._commands.units_per_w:.6f}")

    def _read_setpoint_w(self) -> float:
        return self._ask(f"{self._commands.setpoint}?", number) / self._commands.units_per_w

    def _state_is(self, pattern: str) -> bool:
        return bool(re.fullmatch(pattern, self._ask(self._commands.state_query, printable), re.IGNORECASE))

    def _fault(self) -> str:
        if self._commands is SCPI:
            # A fault's name may hold the word that marks a refusal.
            return self._link.ask("fault?", printable) if self._ask("fault:state?", flag) else ""
        code = self._ask("f?", printable)
        return "" if code == "0" else SHORT_FAULTS.get(code, f"code {code}")

    def _do(self, command: str) -> None:
        self._ask(command, acknowledged)

    def _ask(self, command: str, parse: Callable[[str], Parsed]) -> Parsed:
        return self._link.ask(command, lambda reply: parse(unwrap(reply)))
