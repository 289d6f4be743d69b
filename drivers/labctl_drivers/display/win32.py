"""What Windows knows of a video output and GLFW does not. GLFW sees only the desktop's 8-bit pixels."""

import ctypes
import struct
from typing import Any

ONLY_ACTIVE_PATHS = 2
GET_SOURCE_NAME = 1
GET_ADVANCED_COLOR_INFO = 9
ADVANCED_COLOR_ENABLED = 0b10
# Of DISPLAYCONFIG_PATH_INFO, the source and the target. Each is an adapter's LUID and an id.
PATH = struct.Struct("<12s8x12s40x")
MODE_BYTES = 64
# DISPLAYCONFIG_DEVICE_INFO_HEADER: the type of request, its size, and a source or a target.
HEADER = struct.Struct("<II12s")
SOURCE_NAME_BYTES = 64
# The rest of DISPLAYCONFIG_GET_ADVANCED_COLOR_INFO: flags, the encoding (0 is RGB) and the bits a channel.
COLOUR = struct.Struct("<III")
# Of DISPLAY_DEVICEW, its size, its state flags and its DeviceID.
DISPLAY_DEVICE = struct.Struct("<I320xI256s256x")
GET_DEVICE_INTERFACE_NAME = 1
DEVICE_ACTIVE = 1


def output_fault(user32: Any, adapter: str) -> str | None:
    r"""Returns a phrase that says why an output would alter grey levels, such as "sends 10 bits a channel".

    Args:
        user32: Windows' library of that name.
        adapter: The output's name, such as `\\.\DISPLAY2`.

    Returns:
        None if the output is 8-bit RGB, or if the graphics driver does not say.
    """
    for source, target in _active_paths(user32):
        if _text(_device_info(user32, GET_SOURCE_NAME, source, SOURCE_NAME_BYTES)) != adapter:
            continue
        colour = _device_info(user32, GET_ADVANCED_COLOR_INFO, target, COLOUR.size)
        flags, encoding, bits = COLOUR.unpack(colour)
        if flags & ADVANCED_COLOR_ENABLED:
            return "has HDR or automatic colour management switched on"
        if bits not in (0, 8):
            return f"sends {bits} bits a channel"
        if encoding:
            return "sends YCbCr"
    return None


def device_path(user32: Any, adapter: str) -> str:
    """Returns the device path of an output's first active monitor, or "". Arguments as for `output_fault`."""
    device = ctypes.create_string_buffer(DISPLAY_DEVICE.pack(DISPLAY_DEVICE.size, 0, b""))
    index = 0
    while user32.EnumDisplayDevicesW(adapter, index, device, GET_DEVICE_INTERFACE_NAME):
        _, state, path = DISPLAY_DEVICE.unpack_from(device)
        if state & DEVICE_ACTIVE:
            return _text(path)
        index += 1
    return ""


def _text(wide_characters: bytes) -> str:
    return wide_characters.decode("utf-16-le", "replace").partition("\0")[0]


def _active_paths(user32: Any) -> list[tuple[bytes, bytes]]:
    path_count = ctypes.pointer(ctypes.c_uint32())
    mode_count = ctypes.pointer(ctypes.c_uint32())
    user32.GetDisplayConfigBufferSizes(ONLY_ACTIVE_PATHS, path_count, mode_count)
    paths = ctypes.create_string_buffer(path_count[0] * PATH.size)
    modes = ctypes.create_string_buffer(mode_count[0] * MODE_BYTES)
    if user32.QueryDisplayConfig(ONLY_ACTIVE_PATHS, path_count, paths, mode_count, modes, None):
        return []
    return list(PATH.iter_unpack(paths.raw[: path_count[0] * PATH.size]))


def _device_info(user32: Any, request: int, subject: bytes, size: int) -> bytes:
    """Returns the `size` bytes of the answer, which stay zero if Windows has none."""
    packet = ctypes.create_string_buffer(HEADER.size + size)
    HEADER.pack_into(packet, 0, request, len(packet), subject)
    user32.DisplayConfigGetDeviceInfo(packet)
    return packet.raw[HEADER.size :]
