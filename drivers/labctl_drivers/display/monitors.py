"""Telling monitors apart by what they are, since their numbers change from one day to the next."""

import ctypes
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from labctl.errors import LabctlError


class Monitor(NamedTuple):
    # Everything that it answers to, the most specific last.
    names: tuple[str, ...]
    shape_px: tuple[int, int]
    corner_px: tuple[int, int]
    channel_bits: tuple[int, int, int]
    refresh_hz: int
    primary: bool

    def __str__(self) -> str:
        names = " or ".join(f'"{name}"' for name in self.names)
        return f"{names} ({self.shape_px[1]} x {self.shape_px[0]}{', primary' * self.primary})"

    def overlaps(self, other: "Monitor") -> bool:
        return all(
            -self.shape_px[axis] < self.corner_px[axis] - other.corner_px[axis] < other.shape_px[axis]
            for axis in (0, 1)
        )


def choose_monitor(
    monitors: Sequence[Monitor], name: str, shape_px: tuple[int, int], allow_primary: bool
) -> int:
    """The index of the one monitor of that name, if it can show a frame pixel for pixel."""
    wanted = name.strip().casefold()
    matches = [index for index, each in enumerate(monitors) if wanted in map(str.casefold, each.names)]
    if len(matches) != 1:
        problem = f'{"Several monitors are" if matches else "No monitor is"} called "{name}". ' * bool(wanted)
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
        raise LabctlError(
            f"{monitor} has {monitor.channel_bits} bits of red, green and blue. Set 8 for each."
        )
    for index, other in enumerate(monitors):
        if index != matches[0] and monitor.overlaps(other):
            raise LabctlError(f"{monitor} mirrors {other}. Extend the desktop instead.")
    return matches[0]


def read_monitor(glfw: Any, handle: Any, primary: bool) -> Monitor:
    mode = glfw.get_video_mode(handle)
    left, top = glfw.get_monitor_pos(handle)
    names: tuple[str, ...] = (glfw.get_monitor_name(handle).decode(errors="replace"),)
    if sys.platform == "win32":
        names += names_in_device_path(_device_path(glfw.get_win32_adapter(handle)))
    shape_px = (mode.size.height, mode.size.width)
    return Monitor(names, shape_px, (top, left), tuple(mode.bits), mode.refresh_rate, primary)


def names_in_device_path(path: str) -> tuple[str, ...]:
    """Windows calls most monitors "Generic PnP Monitor", but the path has their model code and port."""
    parts = path.split("#")
    return (parts[1], f"{parts[1]}#{parts[2]}") if len(parts) > 2 else ()


if sys.platform == "win32":
    EDD_GET_DEVICE_INTERFACE_NAME = 1

    class _DisplayDevice(ctypes.Structure):
        _fields_ = (
            ("cb", ctypes.c_uint32),
            ("DeviceName", ctypes.c_wchar * 32),
            ("DeviceString", ctypes.c_wchar * 128),
            ("StateFlags", ctypes.c_uint32),
            ("DeviceID", ctypes.c_wchar * 128),
            ("DeviceKey", ctypes.c_wchar * 128),
        )

    def _device_path(adapter: str) -> str:
        """Of the adapter's first active monitor. It also lists monitors that are not in use."""
        device, index = _DisplayDevice(cb=ctypes.sizeof(_DisplayDevice)), 0
        enumerate_devices = ctypes.windll.user32.EnumDisplayDevicesW
        while enumerate_devices(adapter, index, ctypes.byref(device), EDD_GET_DEVICE_INTERFACE_NAME):
            if device.StateFlags & 1:
                return str(device.DeviceID)
            index += 1
        return ""
