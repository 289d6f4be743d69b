"""Keeping a service independent of its terminal, which may be paused, closed or told to stop at any time."""

import ctypes
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from queue import Full, Queue
from typing import Any, Literal

from labctl.devices.log import wait_for_log

# Output that nobody reads is kept up to this many lines. Later ones are dropped.
MAX_WAITING_LINES = 10_000
MAX_LINE_BYTES = 4096
# How long a service that has stopped waits for its last lines to be written.
LAST_LINES_S = 0.5
POLL_S = 0.05
# Windows' console events after which it ends the process as soon as the handler returns.
CTRL_CLOSE_EVENT = 2
CTRL_LOGOFF_EVENT = 5
CTRL_SHUTDOWN_EVENT = 6


@contextmanager
def unblocked_output() -> Iterator[None]:
    """Prints labctl's log, and lets no write to standard output or error block or fail.

    It works on the file descriptors, so it also covers a driver or a vendor's library that prints.
    """
    for descriptor in (0, 1, 2):
        try:
            os.fstat(descriptor)
        except OSError:
            # This takes the lowest free number. Otherwise a device's port would, and be printed to.
            os.open(os.devnull, os.O_RDWR)
    with _buffered("stdout", descriptor=1), _buffered("stderr", descriptor=2):
        handler = logging.StreamHandler(sys.stderr)
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        logger = logging.getLogger("labctl")
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        try:
            yield
        finally:
            wait_for_log(LAST_LINES_S)
            logger.removeHandler(handler)


@contextmanager
def _buffered(name: Literal["stdout", "stderr"], descriptor: int) -> Iterator[None]:
    """Puts a pipe in place of a stream. One thread always empties it, and another writes the lines on."""
    original = getattr(sys, name)
    destination = os.dup(descriptor)
    read_end, write_end = os.pipe()
    os.dup2(write_end, descriptor)
    os.close(write_end)
    lines: Queue[bytes | None] = Queue(MAX_WAITING_LINES)

    def collect() -> None:
        with os.fdopen(read_end, "rb") as pipe:
            while line := pipe.readline(MAX_LINE_BYTES):
                with suppress(Full):
                    lines.put_nowait(line)
        lines.put(None)

    def write_on() -> None:
        with os.fdopen(destination, "wb", buffering=0, closefd=False) as output:
            for line in iter(lines.get, None):
                with suppress(OSError):
                    output.write(line)

    writer = threading.Thread(target=write_on, name=f"labctl {name}", daemon=True)
    writer.start()
    threading.Thread(target=collect, name=f"labctl {name}", daemon=True).start()
    encoding = getattr(original, "encoding", None)
    stream = os.fdopen(descriptor, "w", buffering=1, encoding=encoding, errors="replace", closefd=False)
    setattr(sys, name, stream)
    try:
        yield
    finally:
        stream.flush()
        os.dup2(destination, descriptor)
        setattr(sys, name, original)
        writer.join(LAST_LINES_S)


class StopRequests:
    """Notes Ctrl-C, a signal or the closing of the console, for the length of a `with` block.

    The block must end only when the table is dark. Windows ends a process as soon as it has told it that its
    console is closing, so that news is held up until then.

    Args:
        kernel32: Windows' library of that name. By default the system's own, where there is one.
    """

    def __init__(self, kernel32: Any = None) -> None:
        if kernel32 is None and sys.platform == "win32":
            kernel32 = ctypes.WinDLL("kernel32")
        self._kernel32 = kernel32
        # A plain flag, because a signal handler must take no lock.
        self._asked = False
        self._dark = threading.Event()
        self._undo = ExitStack()
        callback_type = getattr(ctypes, "WINFUNCTYPE", ctypes.CFUNCTYPE)(ctypes.c_int, ctypes.c_uint32)
        self._console_handler = callback_type(self._on_console_event)

    def __enter__(self) -> "StopRequests":
        # A signal only leaves a note, so that a second one cannot cut the closing of the shutter short.
        for name in ("SIGINT", "SIGTERM", "SIGBREAK", "SIGQUIT"):
            self._handle(name, self._on_signal)
        if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
            self._handle("SIGHUP", self._on_signal)
        # Ctrl-Z, or printing from the background, would freeze the watch with the shutter open.
        for name in ("SIGTSTP", "SIGTTOU"):
            self._handle(name, signal.SIG_IGN)
        if self._kernel32:
            self._kernel32.SetConsoleCtrlHandler(self._console_handler, True)
            self._undo.callback(self._kernel32.SetConsoleCtrlHandler, self._console_handler, False)
        return self

    def __exit__(self, *exception: object) -> None:
        self._dark.set()
        self._undo.close()

    def wait(self) -> None:
        """Returns once the service has been asked to stop."""
        while not self._asked:
            time.sleep(POLL_S)

    def _handle(self, name: str, handler: Any) -> None:
        if hasattr(signal, name):
            number = getattr(signal, name)
            self._undo.callback(signal.signal, number, signal.signal(number, handler))

    def _on_signal(self, number: int, frame: object) -> None:
        self._asked = True

    def _on_console_event(self, event: int) -> bool:
        if event not in (CTRL_CLOSE_EVENT, CTRL_LOGOFF_EVENT, CTRL_SHUTDOWN_EVENT):
            # Ctrl-C and Ctrl-Break go on to Python, which makes signals of them.
            return False
        self._asked = True
        self._dark.wait()
        return True
