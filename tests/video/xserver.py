"""A private X server whose screen can be read without asking the program that drew on it."""

import os
import shutil
import struct
import subprocess
from contextlib import contextmanager

import numpy as np
import pytest

# Neither side is a multiple of 4, which would hide a fault in the alignment of rows.
ROWS, COLUMNS = 121, 163
PROGRAMS = ("Xvfb", "xrandr", "xdotool")


class XServer:
    def __init__(self, display, folder):
        self.display, self._dump = display, folder / "Xvfb_screen0"

    def rgb(self):
        """The server's own frame buffer, which it keeps in a file in XWD format."""
        data = self._dump.read_bytes()
        header = struct.unpack(">25I", data[:100])
        start, columns, rows, row_bytes = header[0] + 12 * header[19], header[4], header[5], header[12]
        pixels = np.frombuffer(data, np.uint8, rows * row_bytes, start).reshape(rows, -1, 4)
        return pixels[:, :columns, 2::-1]

    def run(self, *command):
        environment = os.environ | {"DISPLAY": self.display}
        done = subprocess.run(
            list(map(str, command)), env=environment, check=True, capture_output=True, text=True
        )
        return done.stdout.strip()

    def window(self):
        return self.run("xdotool", "search", "--name", "^labctl$")

    def set_mode(self, rows, columns, refresh_hz):
        # A frame of 1000 x 1000 clocks, blanking included, makes the clock in MHz equal the rate in Hz.
        timings = (columns, columns, columns, 1000, rows, rows, rows, 1000)
        self.run("xrandr", "--newmode", "other", refresh_hz, *timings)
        self.run("xrandr", "--addmode", "screen", "other")
        self.run("xrandr", "--output", "screen", "--mode", "other")


@contextmanager
def x_server(folder, rows=ROWS, columns=COLUMNS):
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        verdict = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        verdict(f"{', '.join(missing)} not found: install the packages in tests/system-packages.txt")
    # -retro draws a pointer and a patterned desktop, so that either would show in a mask.
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset", "-retro", "-fbdir", str(folder)]
    command += ["-screen", "0", f"{columns}x{rows}x24"]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process,
        pytest.MonkeyPatch.context() as patch,
    ):
        try:
            server = XServer(f":{int(process.stdout.readline())}", folder)
            patch.setenv("DISPLAY", server.display)
            patch.setenv("XDG_SESSION_TYPE", "x11")
            patch.delenv("WAYLAND_DISPLAY", raising=False)
            patch.setenv("LP_NUM_THREADS", "0")
            yield server
        finally:
            process.terminate()


def display_table(bits=8, shape_px=(ROWS, COLUMNS), **options):
    options = {"monitor": "screen", "allow_primary": True} | options
    panel = {"shape_px": shape_px, "pitch_um": 8, "bits": bits, "settle_ms": 0}
    return {"driver": "display", "timeout_s": 60, "options": options, **panel}
