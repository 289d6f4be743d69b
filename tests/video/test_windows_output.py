"""The questions put to Windows about an output, on a stand-in with the structures of wingdi.h."""

import ctypes

import pytest

from labctl_drivers.display.win32 import device_path, output_fault

WORD = ctypes.c_uint32


class PathInfo(ctypes.Structure):
    _fields_ = (
        ("sourceAdapter", WORD * 2),
        ("sourceId", WORD),
        ("sourceModeAndStatus", WORD * 2),
        ("targetAdapter", WORD * 2),
        ("targetId", WORD),
        ("targetModeTechnologyRotationScaling", WORD * 4),
        ("refreshRate", WORD * 2),
        ("scanLinesAvailableStatus", WORD * 3),
        ("flags", WORD),
    )


class User32:
    """DISPLAY1 is an HDR monitor. DISPLAY2 has the given flags, encoding and bits, or does not tell."""

    def __init__(self, colour):
        self.colours = {101: (3, 0, 10), 102: colour}

    def GetDisplayConfigBufferSizes(self, flags, path_count, mode_count):
        path_count[0], mode_count[0] = 2, 4
        return 0

    def QueryDisplayConfig(self, flags, path_count, paths, mode_count, modes, topology):
        assert len(modes) == 4 * 64
        for number, path in enumerate((PathInfo * 2).from_buffer(paths), start=1):
            path.sourceId, path.targetId = number, 100 + number
        return 0

    def EnumDisplayDevicesW(self, adapter, index, device, flags):
        """Lists an unused monitor, then the SLM. The offsets are those of DISPLAY_DEVICEW."""
        assert (WORD.from_buffer(device).value, flags) == (840, 1)
        WORD.from_buffer(device, 324).value = index
        device[328:344] = ("DEL4100\0", "HOE0001\0")[index].encode("utf-16-le")
        return 1

    def DisplayConfigGetDeviceInfo(self, packet):
        words = (WORD * (len(packet) // 4)).from_buffer(packet)
        request, size, subject = words[0], words[1], words[4]
        if (request, size) == (1, 84):
            packet[20:44] = rf"\\.\DISPLAY{subject}".encode("utf-16-le")
        elif (request, size) == (9, 32) and self.colours[subject]:
            words[5:8] = self.colours[subject]
        else:
            return 87
        return 0


@pytest.mark.parametrize(
    ("colour", "fault"),
    [
        ((1, 0, 8), None),
        (None, None),
        ((1, 0, 10), "sends 10 bits a channel"),
        ((0, 2, 8), "sends YCbCr"),
        ((3, 0, 8), "has HDR or automatic colour management switched on"),
    ],
)
def test_an_output_that_alters_levels_is_found_among_others(colour, fault):
    assert output_fault(User32(colour), r"\\.\DISPLAY2") == fault


def test_an_output_is_named_after_its_active_monitor():
    assert device_path(User32(None), r"\\.\DISPLAY2") == "HOE0001"
