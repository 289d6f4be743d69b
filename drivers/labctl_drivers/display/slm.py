"""The display driver, which hands frames to a window in a process of its own."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from itertools import chain
from typing import Any, Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from labctl.devices.config import SlmConfig
from labctl.devices.protocols import DeviceError, DeviceSetup, DisplayChanged, Levels
from labctl.settings import Settings
from labctl_drivers.display.encodings import palette
from labctl_drivers.display.window import CHECK, SHOW, WindowSpec
from labctl_drivers.libraries import LibraryDriver, missing_extra
from labctl_drivers.panel_frames import require_panel_frame
from labctl_drivers.sharing import exclusive

LIBRARIES = ("glfw", "moderngl")
EXIT_WAIT_S = 2


class DisplayOptions(Settings):
    """The options of the driver `display`."""

    # Left out, it is refused with a list of the monitors that are connected.
    monitor: str = ""
    allow_primary: bool = False
    encoding: Literal["grey", "santec"] = "grey"
    # For a panel that is narrower than its video signal.
    signal_columns: PositiveInt | None = None
    column_offset_px: NonNegativeInt = 0


class DisplaySlm(LibraryDriver):
    """The driver `display`. Opening raises `DeviceError` if the monitor cannot show the panel's frames."""

    def __init__(self, setup: DeviceSetup[SlmConfig]) -> None:
        self._panel = setup.config
        spec = _window_spec(setup.options(DisplayOptions), self._panel)
        if not all(map(find_spec, LIBRARIES)):
            raise missing_extra("display", *LIBRARIES)
        self._failure: str | None = None
        with ExitStack() as resources:
            # Pipes have no timeouts on Windows, so a thread does the waiting.
            self._pipe_thread = resources.enter_context(ThreadPoolExecutor(1, f"{setup.name} window"))
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "labctl_drivers.display"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                # A terminal that closes must not take the window down before the shutter has closed.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
            resources.callback(self._end_process)
            reply = self._ask(json.dumps(spec._asdict()).encode() + b"\n")
            if "identity" not in reply:
                raise DeviceError(reply["error"])
            self._identity = reply["identity"]
            monitor = f'The monitor "{self._identity["monitor"]}"'
            resources.enter_context(exclusive(setup, monitor, "Give each SLM its own options.monitor."))
            self._resources = resources.pop_all()

    def show(self, levels: Levels) -> None:
        """Returns once the buffer with `levels`, of the panel's shape and type, has been swapped in.

        Raises:
            DeviceError: The frame does not fit the panel.
            DisplayChanged: As for `check`.
        """
        require_panel_frame(levels, self._panel)
        self._request(SHOW, np.ascontiguousarray(levels).data)

    def check(self) -> None:
        """Raises `DisplayChanged` if the display has changed or the window has failed since opening."""
        self._request(CHECK)

    def close(self) -> None:
        """Ends the window's process, after which the desktop appears on the panel."""
        self._failure = self._failure or "The window is closed."
        super().close()

    def _request(self, *parts: bytes | memoryview) -> None:
        if self._failure is None:
            reply = self._ask(*parts)
            self._failure = reply.get("error")
        if self._failure:
            raise DisplayChanged(self._failure)

    def _ask(self, *parts: bytes | memoryview) -> dict[str, Any]:
        exchange = self._exchange = self._pipe_thread.submit(self._send_and_receive, parts)
        try:
            return exchange.result(self._panel.timeout_s)
        except TimeoutError:
            return {"error": f"The window did not answer within {self._panel.timeout_s:g} s."}
        except (OSError, ValueError):
            return {"error": "The window's process has ended."}

    def _send_and_receive(self, parts: tuple[bytes | memoryview, ...]) -> dict[str, Any]:
        assert self._process.stdin
        assert self._process.stdout
        self._process.stdin.writelines(parts)
        self._process.stdin.flush()
        return dict(json.loads(self._process.stdout.readline()))

    def _end_process(self) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process:
            if self._exchange.done():
                with suppress(OSError, subprocess.TimeoutExpired):
                    self._process.stdin.close()
                    self._process.wait(EXIT_WAIT_S)
            self._process.kill()


def _window_spec(options: DisplayOptions, panel: SlmConfig) -> WindowSpec:
    rows, columns = panel.shape_px
    signal_columns = options.signal_columns or columns
    if options.column_offset_px + columns > signal_columns:
        raise DeviceError(
            f"{columns} columns at column_offset_px = {options.column_offset_px} do not fit in a signal of"
            f" {signal_columns}. Set options.signal_columns to the monitor's width."
        )
    return WindowSpec(
        monitor=options.monitor,
        allow_primary=options.allow_primary,
        rows=rows,
        columns=columns,
        signal_columns=signal_columns,
        column_offset_px=options.column_offset_px,
        bytes_per_level=1 if panel.bits <= 8 else 2,
        palette_hex=bytes(chain.from_iterable(palette(options.encoding, panel.bits))).hex(),
        refresh_hz=60 if options.encoding == "santec" else None,
    )
