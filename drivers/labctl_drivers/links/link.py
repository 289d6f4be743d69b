"""Commands and replies, kept in step through timeouts, partial replies and lost connections.

These instruments answer in order, and most do not say what they are answering. So after any failure the link
is dirty: before its next command it sends a marker, an identity query whose reply looks like no other, and
drops everything ahead of that reply. No other command is ever repeated.
"""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Self, TypeVar

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from labctl.devices.config import DeviceConfig
from labctl.devices.protocols import DeviceError
from labctl.settings import Settings
from labctl_drivers.links.ports import Port, SerialPort

Parsed = TypeVar("Parsed")

MAX_REPLY_BYTES = 4096
POLL_S = 0.02


class LinkOptions(Settings):
    """The options of any driver on a `Link`: the wait for a reply, and the least time between commands."""

    reply_timeout_s: PositiveFloat = 1
    command_gap_ms: NonNegativeFloat = 0


class SerialOptions(LinkOptions):
    """The options of a driver on a serial port. `port` is a name such as COM4, or a pyserial URL."""

    port: str = Field(min_length=1)
    baud: PositiveInt = 115200


@dataclass(frozen=True)
class Framing:
    """How an instrument's commands and replies are delimited and told apart.

    Attributes:
        instrument: Its name, for messages.
        command_end: The text that is sent after each command.
        reply_end: A regular expression for the end of a reply.
        marker_reply: A regular expression that matches the reply to `marker`, and no other reply.
        marker: A query for the instrument's identity.
        greeting: Commands that are sent on connecting, with their replies ignored.
        xon_xoff: Whether the serial line uses software flow control.
    """

    instrument: str
    command_end: str
    # These two are matched in any letter case.
    reply_end: str
    marker_reply: str
    marker: str
    # The first also flushes a half-received command.
    greeting: tuple[str, ...] = ()
    xon_xoff: bool = False


class Link:
    """A connection to one instrument. `identity` is the instrument's reply to the marker.

    Args:
        framing: The instrument's protocol.
        address: Where it is connected, for messages.
        open_port: Opens the port, at first and again after it was lost.
        options: The timing.

    Raises:
        DeviceError: The port cannot be opened, or that instrument does not answer on it.
    """

    def __init__(
        self, framing: Framing, address: str, open_port: Callable[[], Port], options: LinkOptions
    ) -> None:
        self._framing = framing
        self._name = f"the {framing.instrument} on {address}"
        self._open_port = open_port
        self._options = options
        self._port: Port | None = None
        self._closed = False
        self._received = ""
        self._sent_at_s = 0.0
        # The link is dirty until this many marker replies have come.
        self._markers_needed = 0
        # Markers that timed out. Their replies may yet come, ahead of the reply to a later command.
        self._markers_overdue = 0
        self.identity = ""
        with self.closed_on_error():
            self._recover()

    @classmethod
    def over_serial(cls, framing: Framing, options: SerialOptions) -> Self:
        """Returns a link over the serial port in `options`. It raises as the constructor does."""
        open_port = partial(SerialPort, options.port, options.baud, options.reply_timeout_s, framing.xon_xoff)
        return cls(framing, options.port, open_port, options)

    def ask(self, command: str, parse: Callable[[str], Parsed], extra_s: float = 0) -> Parsed:
        """Sends a command once, and returns its parsed reply.

        Args:
            command: The command, without its ending.
            parse: Gets the whole reply, and raises `ValueError` with the reason if it is not an answer.
            extra_s: Seconds to wait beyond `reply_timeout_s`, for a slow command.

        Raises:
            DeviceError: The reply is late or is refused by `parse`, or the connection is lost.
        """
        self._recover()
        self._mark_dirty()
        with self._reporting(command):
            self._write(command)
            deadline_s = time.monotonic() + self._options.reply_timeout_s + extra_s
            reply = self._read(deadline_s)
            # An overdue marker's reply may come first.
            while self._find_marker(reply):
                reply = self._read(deadline_s)
        try:
            value = parse(reply)
        except ValueError as error:
            raise DeviceError(f"{command!r} got {_quote(reply)} from {self._name}: {error}.") from error
        self._markers_needed = self._markers_overdue = 0
        return value

    def tell(self, command: str) -> None:
        """Sends a command that has no reply. Raises `DeviceError` if the connection is lost."""
        self._recover()
        with self._reporting(command):
            self._write(command)

    def close(self) -> None:
        """Releases the port for good. It is safe to call twice."""
        self._closed = True
        self._disconnect()

    @contextmanager
    def closed_on_error(self) -> Iterator[None]:
        """Closes the link if the block raises, so that a driver that fails to open does not keep the port."""
        try:
            yield
        except BaseException:
            self.close()
            raise

    def _mark_dirty(self) -> None:
        self._markers_needed = self._markers_overdue + 1

    def _recover(self) -> None:
        if self._closed:
            raise DeviceError(f"The link to {self._name} is closed.")
        if self._port:
            try:
                return self._synchronise()
            except DeviceError:
                # A dead connection often looks like silence.
                self._disconnect()
        self._port = self._open_port()
        self._mark_dirty()
        for command in self._framing.greeting:
            with self._reporting(command):
                self._write(command)
        return self._synchronise()

    def _synchronise(self) -> None:
        while self._markers_needed:
            self._markers_overdue += 1
            with self._reporting(self._framing.marker):
                self._write(self._framing.marker)
                self._await_marker()
            self._markers_overdue -= 1
            self._markers_needed -= 1

    def _await_marker(self) -> None:
        deadline_s = time.monotonic() + self._options.reply_timeout_s
        reply = ""
        match = None
        try:
            while match is None:
                reply = self._read(deadline_s)
                match = self._find_marker(reply)
        except TimeoutError:
            heard = reply or self._received
            if self.identity or not heard:
                raise
            # A whole reply shows that the line works.
            doubt = "another instrument" if reply else "another instrument, or at another baud rate"
            raise DeviceError(
                f"Expected {self._name}, but {self._framing.marker!r} got {_quote(heard)}. Is it {doubt}?"
            ) from None
        self.identity = self.identity or match[0].strip()
        # Replugging can give a port's name to another instrument.
        if self.identity not in reply:
            raise DeviceError(f"Expected {self._name} to be {self.identity!r}, but it is {_quote(match[0])}.")

    def _find_marker(self, reply: str) -> re.Match[str] | None:
        return re.search(self._framing.marker_reply, reply, re.IGNORECASE)

    def _write(self, command: str) -> None:
        assert self._port
        time.sleep(max(0, self._sent_at_s + self._options.command_gap_ms / 1e3 - time.monotonic()))
        self._port.write((command + self._framing.command_end).encode("ascii"))
        self._sent_at_s = time.monotonic()

    def _read(self, deadline_s: float) -> str:
        assert self._port
        while not (end := re.search(self._framing.reply_end, self._received, re.IGNORECASE)):
            if time.monotonic() > deadline_s:
                raise TimeoutError
            if len(self._received) > MAX_REPLY_BYTES:
                raise OSError("it sends without end")
            self._received += self._port.read(deadline_s).decode("latin-1")
        reply = self._received[: end.end()]
        self._received = self._received[end.end() :]
        return reply.strip()

    @contextmanager
    def _reporting(self, command: str) -> Iterator[None]:
        try:
            yield
        except TimeoutError as error:
            self._markers_needed = self._markers_needed or self._markers_overdue + 1
            raise DeviceError(
                f"No complete reply to {command!r} from {self._name} in {self._options.reply_timeout_s:g} s. "
                "Is it switched on and connected?"
            ) from error
        except OSError as error:
            self._disconnect()
            raise DeviceError(f"Lost the link to {self._name} at {command!r}: {error}.") from error

    def _disconnect(self) -> None:
        if self._port:
            self._port.close()
        self._port = None
        self._received = ""


def wait_until(done: Callable[[], bool], timeout_s: float) -> bool:
    """Polls `done` for up to `timeout_s` seconds, and returns whether it became true."""
    deadline_s = time.monotonic() + timeout_s
    while not done():
        if time.monotonic() > deadline_s:
            return False
        time.sleep(POLL_S)
    return True


def action_timeout_s(config: DeviceConfig) -> float:
    """Returns the seconds to wait for an action, leaving time to undo it within the device's `timeout_s`."""
    return 0.8 * config.timeout_s


def _quote(reply: str) -> str:
    return ascii(reply[:100])
