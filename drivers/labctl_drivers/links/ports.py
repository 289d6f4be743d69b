"""Byte streams to an instrument. Opening one raises `DeviceError`; losing one raises `OSError`."""

import time
from contextlib import suppress
from typing import Any, Protocol

from labctl.devices.protocols import DeviceError

# Changing a serial port's timeout sets the whole port up again, so long waits are made of short ones.
READ_SLICE_S = 0.02


class Port(Protocol):
    def write(self, data: bytes) -> None: ...

    def read(self, deadline_s: float) -> bytes:
        """At least one byte, or `TimeoutError` once `time.monotonic()` passes the deadline."""

    def close(self) -> None: ...


class SerialPort:
    def __init__(self, name: str, baud: int, write_timeout_s: float, xon_xoff: bool = False) -> None:
        import serial
        from serial.tools.list_ports import comports

        try:
            self._serial = serial.serial_for_url(
                name,
                baud,
                timeout=READ_SLICE_S,
                write_timeout=write_timeout_s,
                xonxoff=xon_xoff,
                exclusive=True,
            )
        except (OSError, ValueError) as error:
            advice = "Is it plugged in, and not held by another program?"
            if "://" not in name:
                advice += f" Ports here: {', '.join(sorted(port.device for port in comports())) or 'none'}."
            raise DeviceError(f"Cannot open {name}: {_one_line(error)}. {advice}") from error

    def write(self, data: bytes) -> None:
        self._serial.write(data)

    def read(self, deadline_s: float) -> bytes:
        while not (data := self._serial.read(self._serial.in_waiting or 1)):
            if time.monotonic() > deadline_s:
                raise TimeoutError
        return bytes(data)

    def close(self) -> None:
        with suppress(OSError):
            self._serial.close()


class VisaPort:
    """Opens one resource by name. It never lists resources, because that broadcasts on the network."""

    def __init__(self, name: str, library: str, open_timeout_s: float, advice: str) -> None:
        import pyvisa

        try:
            # The manager is shared by the whole process, so it is never closed here.
            manager = pyvisa.ResourceManager(library)
            if manager.resource_info(name).interface_type == pyvisa.constants.InterfaceType.unknown:
                raise ValueError("a VISA resource's name looks like USB0::0x1313::0x8078::SERIAL::INSTR")
            self._resource: Any = manager.open_resource(
                name, open_timeout=round(open_timeout_s * 1e3), read_termination="\n"
            )
        # pyvisa-py raises plain Exception for a connection that fails.
        except Exception as error:
            raise DeviceError(f"Cannot open {name}: {_one_line(error)}. {advice}") from error

    def write(self, data: bytes) -> None:
        self._call(self._resource.write_raw, data)

    def read(self, deadline_s: float) -> bytes:
        self._call(setattr, self._resource, "timeout", max(1, (deadline_s - time.monotonic()) * 1e3))
        return bytes(self._call(self._resource.read_bytes, 1024, break_on_termchar=True))

    def close(self) -> None:
        with suppress(OSError):
            self._call(self._resource.close)

    @staticmethod
    def _call(function: Any, *arguments: Any, **keywords: Any) -> Any:
        import pyvisa

        try:
            return function(*arguments, **keywords)
        except pyvisa.Error as error:
            if getattr(error, "error_code", None) == pyvisa.constants.StatusCode.error_timeout:
                raise TimeoutError from error
            raise OSError(_one_line(error)) from error


def _one_line(error: Exception) -> str:
    return " ".join(str(getattr(error, "strerror", None) or error).split()).rstrip(".")
