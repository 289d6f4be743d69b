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

Value = TypeVar("Value")

MAX_REPLY_BYTES = 4096
POLL_S = 0.02


class LinkOptions(Settings):
    reply_timeout_s: PositiveFloat = 1
    command_gap_ms: NonNegativeFloat = 0


class SerialOptions(LinkOptions):
    port: str = Field(min_length=1)
    baud: PositiveInt = 115200


@dataclass(frozen=True)
class Framing:
    instrument: str
    command_end: str
    # Patterns, matched in any letter case.
    reply_end: str
    marker_reply: str
    marker: str
    # Sent on connecting, with the replies ignored. The first also flushes a half-received command.
    greeting: tuple[str, ...] = ()
    xon_xoff: bool = False


class Link:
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
        # The reply to the first marker.
        self.identity = ""
        with self.closed_on_error():
            self._recover()

    @classmethod
    def over_serial(cls, framing: Framing, options: SerialOptions) -> Self:
        open_port = partial(SerialPort, options.port, options.baud, options.reply_timeout_s, framing.xon_xoff)
        return cls(framing, options.port, open_port, options)

    def ask(self, command: str, parse: Callable[[str], Value], extra_s: float = 0) -> Value:
        """`parse` gets the whole reply, and raises ValueError with the reason if it is not an answer."""
        self._recover()
        self._mark_dirty()
        with self._reporting(command):
            self._write(command)
            deadline_s = time.monotonic() + self._options.reply_timeout_s + extra_s
            while self._find_marker(reply := self._read(deadline_s)):
                pass
        try:
            value = parse(reply)
        except ValueError as error:
            raise DeviceError(f"{command!r} got {_quote(reply)} from {self._name}: {error}.") from error
        self._markers_needed = self._markers_overdue = 0
        return value

    def tell(self, command: str) -> None:
        """For a command that has no reply."""
        self._recover()
        with self._reporting(command):
            self._write(command)

    def close(self) -> None:
        self._closed = True
        self._disconnect()

    @contextmanager
    def closed_on_error(self) -> Iterator[None]:
        """For a driver's constructor, which must not keep the port if it fails."""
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
        try:
            while not (match := self._find_marker(reply := self._read(deadline_s))):
                pass
        except TimeoutError:
            if self.identity or not (heard := reply or self._received):
                raise
            # A whole reply shows that the line works.
            question = (
                "Is it another instrument?" if reply else "Is it another instrument, or at another baud rate?"
            )
            raise DeviceError(
                f"Expected {self._name}, but {self._framing.marker!r} got {_quote(heard)}. {question}"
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
        reply, self._received = self._received[: end.end()], self._received[end.end() :]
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
        port, self._port, self._received = self._port, None, ""
        if port:
            port.close()


def wait_until(done: Callable[[], bool], timeout_s: float) -> bool:
    deadline_s = time.monotonic() + timeout_s
    while not done():
        if time.monotonic() > deadline_s:
            return False
        time.sleep(POLL_S)
    return True


def patience_s(config: DeviceConfig) -> float:
    """How long to wait for an action, leaving time to undo it before the bench gives up on the call."""
    return 0.8 * config.timeout_s


def _quote(reply: str) -> str:
    return ascii(reply[:100])
