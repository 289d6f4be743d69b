"""Coherent OBIS LX and LS lasers, alone or behind an OBIS Remote."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from pydantic import Field

from labctl.devices.config import DeviceConfig
from labctl.devices.protocols import DeviceError, DeviceSetup, InterlockTripped
from labctl_drivers.links.laser import SerialLaser, fault_error
from labctl_drivers.links.link import Framing, Link, Parsed, SerialOptions
from labctl_drivers.links.replies import flag, hex_word, name_bits, nothing, number, printable

FRAMING = Framing(
    instrument="Coherent OBIS",
    command_end="\r\n",
    reply_end=r"(OK|ERR-?[0-9]+)\r\n",
    marker="*IDN?",
    marker_reply=r"Coherent, Inc[ -~]*OBIS[ -~]*",
    greeting=("SYST:COMM:PROM?", "SYST:COMM:HAND ON", "SYST:COMM:PROM OFF"),
)
# Bits of the status word.
FAULT = 1 << 0
EMISSION = 1 << 1
DELAY = 1 << 4
WARMING_UP = 1 << 8
KEY_OFF = 1 << 25
INTERLOCK_OPEN = 1 << 26
# Set in both words by a Remote, healthy or not.
FROM_CONTROLLER = 1 << 31
CONTROLLER_MODELS = re.compile("controller|remote|laserbox", re.IGNORECASE)
FAULTS = {
    0: "baseplate temperature",
    1: "diode temperature",
    2: "internal temperature",
    3: "power supply",
    5: "over-current",
    15: "fatal error",
    20: "over-power",
}
REFUSALS = {
    100: "unknown command",
    102: "syntax error",
    109: "missing parameter",
    200: "command out of order",
    203: "protected command",
    220: "invalid parameter",
    221: "settings conflict",
    241: "no laser on that channel",
    350: "error queue full",
}


class ObisOptions(SerialOptions):
    """The options of the driver `obis`."""

    # In a box of several lasers.
    channel: int | None = Field(None, ge=1, le=6)


def unwrap(reply: str) -> str:
    """Returns the value before a reply's closing OK, or raises `ValueError` with a refusal's meaning."""
    if refusal := re.search(r"ERR-?([0-9]{1,4})$", reply):
        raise ValueError(REFUSALS.get(int(refusal[1]), "the laser refused it"))
    if not (match := re.fullmatch(r"(?:(.*)\r\n)?OK", reply)):
        raise ValueError("not one value and OK")
    return match[1] or ""


def _text(reply: str) -> str:
    return printable(unwrap(reply))


class ObisLaser(SerialLaser):
    """The driver `obis`. Opening turns handshaking on, and raises `DeviceError` unless an OBIS answers."""

    def __init__(self, setup: DeviceSetup[DeviceConfig]) -> None:
        options = setup.options(ObisOptions)
        super().__init__(Link.over_serial(FRAMING, options), setup)
        self._channel = options.channel or ""
        with self._link.closed_on_error():
            self._identity = {
                **self._identify(),
                "wavelength_nm": self._ask("SYST:INF:WAV?", printable),
                "emission_delay": self._ask("SYST:CDRH?", printable),
                "autostart": self._ask("SYST:AUT?", printable),
            }
            self._lowest_w = self._ask("SOUR:POW:LIM:LOW?", number)
            self._highest_w = self._ask("SOUR:POW:LIM:HIGH?", number)

    def check(self) -> None:
        """Asks the laser whether it is fit for use.

        Raises:
            InterlockTripped: A Remote reports that the key is off or the interlock open.
            DeviceError: The laser has a fault, or does not answer.
        """
        self._healthy_status()

    def is_emitting(self) -> bool:
        """Returns whether emission is switched on, even if the laser is still warming up."""
        return self._ask("SOUR:AM:STAT?", flag)

    def _identify(self) -> dict[str, str]:
        """Returns the laser's model and serial number, and never gives a controller's in their place."""
        model = self._ask("SYST:INF:MOD?", printable)
        serial = self._ask("SYST:INF:SNUM?", printable)
        identity = {"model": model, "serial": serial, "firmware": self._link.identity}
        if CONTROLLER_MODELS.search(self._link.identity):
            identity["controller"] = identity.pop("firmware")
        if not CONTROLLER_MODELS.search(model):
            return identity
        identity = {"model": "Coherent OBIS", "controller": self._link.identity, "controller_serial": serial}
        # A Remote for one laser may answer for that laser on channel 1.
        with suppress(DeviceError):
            if not self._channel and "MINI" in model.upper():
                model = self._link.ask("SYST1:INF:MOD?", _text)
            if not CONTROLLER_MODELS.search(model):
                identity |= {"model": model, "serial": self._link.ask("SYST1:INF:SNUM?", _text)}
        return identity

    def _start(self) -> None:
        if not self._in_constant_power():
            self._ask("SOUR:AM:INT CWP", nothing)
        self._ask("SOUR:AM:STAT ON", nothing)

    def _has_started(self) -> bool:
        return self._healthy_status() & (EMISSION | DELAY | WARMING_UP) == EMISSION

    def _stop(self) -> None:
        self._ask("SOUR:AM:STAT OFF", nothing)

    def _in_constant_power(self) -> bool:
        return self._ask("SOUR:AM:SOUR?", printable) == "CWP"

    def _write_setpoint(self, power_w: float) -> None:
        if not self._lowest_w <= power_w <= self._highest_w:
            span = f"{self._lowest_w * 1e3:g} to {self._highest_w * 1e3:g} mW"
            raise DeviceError(f"The laser gives {span}, not {power_w * 1e3:g} mW.")
        self._ask(f"SOUR:POW:LEV:IMM:AMPL {power_w:.5f}", nothing)

    def _read_setpoint_w(self) -> float:
        return self._ask("SOUR:POW:LEV:IMM:AMPL?", number)

    def _healthy_status(self) -> int:
        word = partial(hex_word, digits=8)
        status = self._ask("SYST:STAT?", word)
        # With the key off the interlock's bit is set as well.
        if status & KEY_OFF:
            raise InterlockTripped("The laser's key is off.")
        if status & INTERLOCK_OPEN:
            raise InterlockTripped("The laser's interlock is open.")
        if status & FAULT:
            causes = name_bits(self._ask("SYST:FAUL?", word) & ~FROM_CONTROLLER, FAULTS) or "no cause given"
            raise fault_error(causes)
        return status

    def _ask(self, command: str, parse: Callable[[str], Parsed]) -> Parsed:
        addressed = command.replace(":", f"{self._channel}:", 1)
        return self._link.ask(addressed, lambda reply: parse(unwrap(reply)))
