"""Telling monitors apart by what they are, since their numbers change from one day to the next."""

import ctypes
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from labctl.errors import LabctlError
from labctl_drivers.display.win32 import device_path


class Monitor(NamedTuple):
    """A connected monitor. Its shape and its corner on the desktop are in pixels, rows first."""

    # Everything that it answers to, the most specific last.
    names: tuple[str, ...]
    shape_px: tuple[int, int]
    corner_px: tuple[int, int]
    channel_bits: tuple[int, int, int]
    refresh_hz: int
    primary: bool

    def __str__(self) -> str:
        names = " or ".join(f'"{name}"' for name in self.names)
        note = ", primary" if self.primary else ""
        return f"{names} ({self.shape_px[1]} x {self.shape_px[0]}{note})"

    def overlaps(self, other: "Monitor") -> bool:
        """Returns whether the two monitors show a part of the desktop in common."""
        return all(
            -self.shape_px[axis] < self.corner_px[axis] - other.corner_px[axis] < other.shape_px[axis]
            for axis in (0, 1)
        )


def choose_monitor(
    monitors: Sequence[Monitor], name: str, shape_px: tuple[int, int], allow_primary: bool
) -> int:
    """Returns the index of the one monitor of that name, if it can show a frame pixel for pixel.

    Args:
        monitors: All that are connected.
        name: One of the monitor's names, in any letter case.
        shape_px: The rows and columns that it must have.
        allow_primary: Whether it may be the main screen.

    Raises:
        LabctlError: It is missing, ambiguous or mirrored, or it has another shape or depth.
    """
    wanted = name.strip().casefold()
    matches = [index for index, each in enumerate(monitors) if wanted in map(str.casefold, each.names)]
    if len(matches) != 1:
        subject = "Several monitors are" if matches else "No monitor is"
        problem = f'{subject} called "{name}". ' if wanted else ""
        connected = "; ".join(map(str, monitors)) or "none is connected"
        raise LabctlError(f"{problem}Set options.monitor to one of these: {connected}.")
    monitor = monitors[matches[0]]
    if monitor.primary and not allow_primary:
        raise LabctlError(
            f"{monitor} is the main screen, where notifications appear. Make another screen the main one,"
            " or set options.allow_primary = true."
        )
    if monitor.shape_px != shape_px:
        raise LabctlError(
            f"{monitor} is not at the panel's {shape_px[1]} x {shape_px[0]}. Set that resolution, unrotated"
            " and at 100 % scale, or correct shape_px (rows, columns) or options.signal_columns."
        )
    if monitor.channel_bits != (8, 8, 8):
        raise LabctlError(f"{monitor} has {monitor.channel_bits} bits of red, green and blue. Set 8 each.")
    for index, other in enumerate(monitors):
        if index != matches[0] and monitor.overlaps(other):
            raise LabctlError(f"{monitor} mirrors {other}. Extend the desktop instead.")
    return matches[0]


def read_monitor(glfw: Any, handle: Any, primary: bool) -> Monitor:
    """Returns the present state of the monitor with GLFW's `handle`. `primary` marks the main screen."""
    mode = glfw.get_video_mode(handle)
    left, top = glfw.get_monitor_pos(handle)
    names: tuple[str, ...] = (glfw.get_monitor_name(handle).decode(errors="replace"),)
    if sys.platform == "win32":
        names += names_in_device_path(device_path(ctypes.windll.user32, glfw.get_win32_adapter(handle)))
    shape_px = (mode.size.height, mode.size.width)
    return Monitor(names, shape_px, (top, left), tuple(mode.bits), mode.refresh_rate, primary)


def names_in_device_path(path: str) -> tuple[str, ...]:
    """Returns the model code in a Windows device path, and that code with its port.

    Windows calls most monitors "Generic PnP Monitor", so only these tell them apart. A path of another form
    gives no names.
    """
    parts = path.split("#")
    return (parts[1], f"{parts[1]}#{parts[2]}") if len(parts) > 2 else ()
