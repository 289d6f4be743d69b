"""Byte streams to an instrument. Opening one raises `DeviceError`; losing one raises `OSError`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol

from labctl.devices.protocols import DeviceError

# Changing a serial port's timeout sets the whole port up again, so long waits are made of short ones.
READ_SLICE_S = 0.02


class Port(Protocol):
    """A stream of bytes to and from one instrument."""

    def write(self, data: bytes) -> None:
        """Sends all of `data`, or raises `OSError`."""

    def read(self, deadline_s: float) -> bytes:
        """Returns at least one byte, or raises `TimeoutError` once `time.monotonic()` passes `deadline_s`."""

    def close(self) -> None:
        """Releases the port, and never raises."""


class SerialPort:
    """A `Port` through pyserial, with 8 data bits, no parity and 1 stop bit, for this process alone.

    Args:
        name: A port such as COM4, or a URL such as socket://HOST:PORT.
        baud: The line's speed.
        write_timeout_s: How many seconds a write may block.
        xon_xoff: Whether to use software flow control.
    """

    def __init__(self, name: str, baud: int, write_timeout_s: float, xon_xoff: bool = False) -> None:
        import serial
        from serial.tools.list_ports import comports

        try:
            timeouts_s = {"timeout": READ_SLICE_S, "write_timeout": write_timeout_s}
            self._serial = serial.serial_for_url(name, baud, xonxoff=xon_xoff, exclusive=True, **timeouts_s)
        except (OSError, ValueError) as error:
            advice = "Is it plugged in, and not held by another program?"
            if "://" not in name:
                advice += f" Ports here: {', '.join(sorted(port.device for port in comports())) or 'none'}."
            raise DeviceError(f"Cannot open {name}: {_one_line(error)}. {advice}") from error

    def write(self, data: bytes) -> None:
        """Sends all of `data`, or raises `OSError`."""
        self._serial.write(data)

    def read(self, deadline_s: float) -> bytes:
        """Returns the bytes that have come, or raises `TimeoutError` if none has by `deadline_s`."""
        while not (data := self._serial.read(self._serial.in_waiting or 1)):
            if time.monotonic() > deadline_s:
                raise TimeoutError
        return bytes(data)

    def close(self) -> None:
        """Releases the port, and never raises."""
        with suppress(OSError):
            self._serial.close()


class VisaPort:
    """A `Port` through VISA. It never lists resources, because that broadcasts on the network.

    Args:
        name: The resource's name.
        library: The VISA library, "@py" for pyvisa-py, or "" for the default.
        open_timeout_s: How many seconds opening may take.
        advice: Sentences that end the message if it cannot be opened.
    """

    def __init__(self, name: str, library: str, open_timeout_s: float, advice: str) -> None:
        import pyvisa

        try:
            # The manager is shared by the whole process, so it is never closed here.
            manager = pyvisa.ResourceManager(library)
            if manager.resource_info(name).interface_type == pyvisa.constants.InterfaceType.unknown:
                raise ValueError("a VISA resource's name looks like USB0::0x1313::0x8078::SERIAL::INSTR")
            timeout_ms = round(open_timeout_s * 1e3)
            self._resource: Any = manager.open_resource(name, open_timeout=timeout_ms, read_termination="\n")
        # pyvisa-py raises plain Exception for a connection that fails.
        except Exception as error:
            raise DeviceError(f"Cannot open {name}: {_one_line(error)}. {advice}") from error

    def write(self, data: bytes) -> None:
        """Sends all of `data`, or raises `OSError`."""
        with _visa_errors():
            self._resource.write_raw(data)

    def read(self, deadline_s: float) -> bytes:
        """Returns up to one line, or raises `TimeoutError` if none has come by `deadline_s`."""
        with _visa_errors():
            self._resource.timeout = max(1, (deadline_s - time.monotonic()) * 1e3)
            return bytes(self._resource.read_bytes(1024, break_on_termchar=True))

    def close(self) -> None:
        """Releases the resource, and never raises."""
        with suppress(OSError), _visa_errors():
            self._resource.close()


@contextmanager
def _visa_errors() -> Iterator[None]:
    import pyvisa

    try:
        yield
    except pyvisa.Error as error:
        if getattr(error, "error_code", None) == pyvisa.constants.StatusCode.error_timeout:
            raise TimeoutError from error
        raise OSError(_one_line(error)) from error


def _one_line(error: Exception) -> str:
    return " ".join(str(getattr(error, "strerror", None) or error).split()).rstrip(".")
