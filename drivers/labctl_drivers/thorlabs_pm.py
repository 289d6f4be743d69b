"""Thorlabs PM100D, PM100A, PM100USB, PM101 and PM400 power meters, through VISA."""

import re
import time
from functools import partial
from typing import NamedTuple

from pydantic import Field

from labctl.devices.config import DeviceConfig
from labctl.devices.protocols import DeviceError, DeviceSetup
from labctl_drivers.links.link import Framing, Link, LinkOptions, action_timeout_s, wait_until
from labctl_drivers.links.ports import VisaPort
from labctl_drivers.links.replies import flag, number, printable

FRAMING = Framing(
    instrument="Thorlabs PM100D, PM100A, PM100USB, PM101 or PM400",
    command_end="\n",
    reply_end=r"\n",
    marker="*IDN?",
    marker_reply=r"Thorlabs,(PM100(D|A|USB)|PM101[A-Z]?|PM400),[^,]*,[ -~]*",
    greeting=("*CLS",),
)
NOT_FOUND_ADVICE = (
    "Check the cable and the serial number. On Windows, VISA cannot see a meter that is bound to Thorlabs' "
    "own driver: change that with their Driver Switcher."
)
# On the PM100D. The PM400 is faster.
SAMPLE_S = 0.003
# Overrange is sent as a number, about 9.9e37.
OVERRANGE_W = 1e12
MEASURES_POWER = 1
WAVELENGTH_SETTABLE = 32
MAX_QUEUED_ERRORS = 64
RECHECK_S = 1


class ThorlabsPmOptions(LinkOptions):
    """The options of the driver `thorlabs-pm`."""

    resource: str = Field(min_length=1)
    # Empty: the installed VISA library if there is one, else pyvisa-py ("@py").
    visa_library: str = ""
    averages: int = Field(10, ge=1, le=1000)


class MeterSensor(NamedTuple):
    """The sensor that is plugged into a meter: its name, serial number, date of calibration and abilities."""

    name: str
    serial: str
    calibrated: str
    flags: int


def parse_sensor(text: str) -> MeterSensor:
    """Returns the sensor in a reply to SYST:SENS:IDN?, or raises `ValueError` if there is none."""
    fields = [field.strip('" ') for field in printable(text).split(",")]
    if fields[0].lower() == "no sensor":
        raise ValueError("no sensor is plugged in")
    if len(fields) != 6:
        raise ValueError("not a sensor's description")
    return MeterSensor(fields[0], fields[1], fields[2], int(number(fields[5])))


def parse_power_w(text: str) -> float:
    """Returns a reading in watts, or raises `ValueError` if it is overrange or not a number."""
    if re.fullmatch(r"[+-]?(inf(inity)?|nan)", text, re.IGNORECASE) or abs(number(text)) >= OVERRANGE_W:
        raise ValueError("the light is beyond the sensor's range")
    return number(text)


def parse_error(text: str) -> str:
    """Returns an entry of the error queue, or "" for no error. Raises `ValueError` for any other text."""
    if not (match := re.fullmatch(r"([+-]?[0-9]{1,6}),.*", printable(text))):
        raise ValueError("not an entry of the error queue")
    return text if int(match[1]) else ""


class ThorlabsPowerMeter:
    """The driver `thorlabs-pm`. Opening sets absolute readings in watts, at the bench's wavelength.

    It raises `DeviceError` if the sensor does not measure power at that wavelength, and so does every call if
    the meter does not answer.
    """

    def __init__(self, setup: DeviceSetup[DeviceConfig]) -> None:
        options = setup.options(ThorlabsPmOptions)
        self._wavelength_nm = setup.bench.config.wavelength_nm
        self._action_timeout_s = action_timeout_s(setup.config)
        self._reading_s = options.averages * SAMPLE_S
        open_port = partial(
            VisaPort, options.resource, options.visa_library, options.reply_timeout_s, NOT_FOUND_ADVICE
        )
        self._link = Link(FRAMING, options.resource, open_port, options)
        with self._link.closed_on_error():
            self._sensor = self._link.ask("SYST:SENS:IDN?", parse_sensor)
            if not self._sensor.flags & MEASURES_POWER:
                raise DeviceError(f"The meter's sensor, {self._sensor.name}, does not measure power.")
            if self._sensor.flags & WAVELENGTH_SETTABLE:
                self._set_wavelength()
            self._do("SENS:POW:UNIT W")
            # In delta mode readings are relative to an earlier one, until the meter is restarted.
            self._do("SENS:POW:REF:STAT 0")
            self._do("SENS:POW:RANG:AUTO ON")
            self._do(f"SENS:AVER {options.averages}")
            self.check()

    def identity(self) -> dict[str, str]:
        """Returns the meter's model, serial number and firmware, and the details of its sensor."""
        _, model, serial, firmware = self._link.identity.split(",", 3)
        return {
            "model": f"Thorlabs {model}",
            "serial": serial,
            "firmware": firmware,
            "sensor": f"{self._sensor.name} {self._sensor.serial}",
            "sensor_calibrated": self._sensor.calibrated,
        }

    def check(self) -> None:
        """Raises `DeviceError` if someone has changed the sensor, the unit, the mode or the wavelength."""
        if self._link.ask("SYST:SENS:IDN?", parse_sensor) != self._sensor:
            raise DeviceError("The meter's sensor was changed while it was in use.")
        if (unit := self._link.ask("SENS:POW:UNIT?", printable)) != "W":
            raise DeviceError(f"The meter was set to {unit} while it was in use.")
        if self._link.ask("SENS:POW:REF:STAT?", flag):
            raise DeviceError("The meter is in delta mode, so its readings are relative. Switch that off.")
        if self._sensor.flags & WAVELENGTH_SETTABLE:
            set_nm = self._link.ask("SENS:CORR:WAV?", number)
            if abs(set_nm - self._wavelength_nm) >= 1:
                raise DeviceError(f"The meter is set to {set_nm:g} nm, not {self._wavelength_nm:g} nm.")
        self._checked_at_s = time.monotonic()

    def read_w(self) -> float:
        """Returns a new reading in watts. Raises `DeviceError` for overrange, or as `check` does."""
        if time.monotonic() - self._checked_at_s >= RECHECK_S:
            self.check()
        return self._link.ask("MEAS:POW?", parse_power_w, extra_s=self._reading_s)

    def zero(self) -> None:
        """Takes the present light as dark. Raises `DeviceError` if the meter refuses to."""
        self._drain_errors()
        self._link.tell("SENS:CORR:COLL:ZERO")
        if not wait_until(self._has_zeroed, self._action_timeout_s):
            raise DeviceError(f"The meter was still zeroing after {self._action_timeout_s:g} s.")
        if errors := self._drain_errors():
            raise DeviceError(f"The meter could not be zeroed: {errors}. Is the beam blocked?")

    def close(self) -> None:
        """Releases the meter, and leaves its settings as they are."""
        self._link.close()

    def _has_zeroed(self) -> bool:
        return not self._link.ask("SENS:CORR:COLL:ZERO:STAT?", flag)

    def _set_wavelength(self) -> None:
        low_nm, high_nm = (self._link.ask(f"SENS:CORR:WAV? {end}", number) for end in ("MIN", "MAX"))
        if not low_nm <= self._wavelength_nm <= high_nm:
            raise DeviceError(
                f"The meter's sensor, {self._sensor.name}, covers {low_nm:g} to {high_nm:g} nm, "
                f"not the bench's {self._wavelength_nm:g} nm."
            )
        self._do(f"SENS:CORR:WAV {self._wavelength_nm:g}")

    def _do(self, command: str) -> None:
        self._drain_errors()
        self._link.tell(command)
        if errors := self._drain_errors():
            raise DeviceError(f"The meter refused {command!r}: {errors}.")

    def _drain_errors(self) -> str:
        errors: list[str] = []
        while len(errors) < MAX_QUEUED_ERRORS and (error := self._link.ask("SYST:ERR?", parse_error)):
            errors.append(error)
        return "; ".join(dict.fromkeys(errors))
