"""A fullscreen window that shows levels pixel for pixel, and notices when it no longer can."""

import ctypes
import sys
import time
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, NamedTuple

from labctl.errors import LabctlError
from labctl_drivers.display.monitors import Monitor, choose_monitor, read_monitor
from labctl_drivers.display.win32 import output_fault

SHOW = b"s"
CHECK = b"c"
PLACEMENT_WAIT_S = 2
GL_DITHER = 0x0BD0
VERTEX_SHADER = """#version 330 core
void main() { gl_Position = vec4(gl_VertexID == 1 ? 3 : -1, gl_VertexID == 2 ? 3 : -1, 0, 1); }
"""
# texelFetch neither filters nor scales, so no level is ever mixed with its neighbour.
FRAGMENT_SHADER = """#version 330 core
uniform usampler2D levels;
uniform sampler2D palette;
layout(origin_upper_left) in vec4 gl_FragCoord;
out vec4 colour;
void main() {
    uint level = texelFetch(levels, ivec2(gl_FragCoord.xy), 0).r;
    colour = vec4(texelFetch(palette, ivec2(level, 0), 0).rgb, 1);
}
"""


class WindowSpec(NamedTuple):
    """What the driver tells a window's process. `rows` and `columns` are the panel's, in pixels."""

    monitor: str
    allow_primary: bool
    rows: int
    columns: int
    signal_columns: int
    column_offset_px: int
    bytes_per_level: int
    # Red, green and blue for each level in turn.
    palette_hex: str
    # The only rate at which the encoding holds, if there is one.
    refresh_hz: int | None


class SlmWindow:
    """The window on one monitor. It lives on its process's main thread, until that process ends.

    Args:
        glfw: That module, initialised.
        moderngl: That module.
        spec: The monitor and the panel.

    Raises:
        LabctlError: The monitor cannot show the panel's levels unaltered.
    """

    def __init__(self, glfw: Any, moderngl: Any, spec: WindowSpec) -> None:
        self._glfw = glfw
        self._spec = spec
        # Why the panel's content is no longer known. It is never cleared.
        self.change: str | None = None
        self._monitors = self._read_monitors()
        signal_px = (spec.rows, spec.signal_columns)
        index = choose_monitor(self._monitors, spec.monitor, signal_px, spec.allow_primary)
        self.monitor = self._monitors[index]
        self._handle = glfw.get_monitors()[index]
        # 0 is an unknown rate, and 59.94 Hz is reported as 59 or 60.
        if spec.refresh_hz and self.monitor.refresh_hz and abs(self.monitor.refresh_hz - spec.refresh_hz) > 1:
            raise LabctlError(
                f"{self.monitor} runs at {self.monitor.refresh_hz} Hz, and its encoding is known only"
                f" for {spec.refresh_hz} Hz. Set that rate."
            )
        if sys.platform == "win32":
            fault = output_fault(ctypes.windll.user32, glfw.get_win32_adapter(self._handle))
            if fault:
                raise LabctlError(
                    f"{self.monitor} {fault}, which alters grey levels. Set RGB at 8 bits with no HDR,"
                    " in the display settings and in the graphics card's control panel."
                )
        self._create()
        self._prepare_drawing(moderngl)
        # Wayland has no gamma ramps.
        with suppress(glfw.GLFWError):
            glfw.set_gamma(self._handle, 1.0)
        self._gamma = self._read_gamma()
        self._draw()
        self._await_placement()
        self._watch()

    def identity(self) -> dict[str, str]:
        """Returns the monitor's name and rate, and the graphics card and libraries in use."""
        return {
            "monitor": self.monitor.names[-1],
            "refresh_hz": str(self.monitor.refresh_hz),
            "graphics": f"{self._gl.info['GL_RENDERER']}, OpenGL {self._gl.info['GL_VERSION']}",
            "library": f"GLFW {self._glfw.get_version_string().decode()}",
        }

    def show(self, levels: bytes) -> None:
        """Draws the panel's levels, given row by row, and returns after the buffer swap."""
        spec = self._spec
        self._levels.write(levels, viewport=(spec.column_offset_px, 0, spec.columns, spec.rows))
        self._draw()

    def inspect(self) -> None:
        """Handles waiting events, looks for the changes that send none, and records any in `change`."""
        self._glfw.poll_events()
        if self.change:
            return
        if self._read_monitors() != self._monitors:
            self._record_change("a monitor's resolution, rate or place changed")
        elif self._read_gamma() != self._gamma:
            self._record_change("the gamma ramp changed, as night light or a colour profile does")
        elif problem := self._misplacement():
            self._record_change(problem)

    def _create(self) -> None:
        glfw = self._glfw
        hints = {
            glfw.CONTEXT_VERSION_MAJOR: 3,
            glfw.CONTEXT_VERSION_MINOR: 3,
            glfw.OPENGL_PROFILE: glfw.OPENGL_CORE_PROFILE,
            glfw.OPENGL_FORWARD_COMPAT: True,
            # Any other rate would make GLFW change the video mode.
            glfw.REFRESH_RATE: self.monitor.refresh_hz or glfw.DONT_CARE,
            glfw.DEPTH_BITS: 0,
            glfw.STENCIL_BITS: 0,
            glfw.AUTO_ICONIFY: False,
            glfw.CENTER_CURSOR: False,
        }
        for hint, value in hints.items():
            glfw.window_hint(hint, value)
        rows, columns = self.monitor.shape_px
        self._window = glfw.create_window(columns, rows, "labctl", self._handle, None)
        glfw.set_input_mode(self._window, glfw.CURSOR, glfw.CURSOR_HIDDEN)
        glfw.make_context_current(self._window)
        glfw.swap_interval(1)

    def _prepare_drawing(self, moderngl: Any) -> None:
        spec = self._spec
        # GLFW knows which OpenGL library the window uses; moderngl would guess.
        loader = SimpleNamespace(load_opengl_function=lambda name: self._glfw.get_proc_address(name) or 0)
        moderngl.init_context(loader)
        gl = self._gl = moderngl.get_context()
        gl.disable_direct(GL_DITHER)
        size = (spec.signal_columns, spec.rows)
        blank = bytes(spec.signal_columns * spec.rows * spec.bytes_per_level)
        self._levels = gl.texture(size, 1, blank, dtype=f"u{spec.bytes_per_level}")
        colours = bytes.fromhex(spec.palette_hex)
        self._palette = gl.texture((len(colours) // 3, 1), 3, colours)
        program = gl.program(vertex_shader=VERTEX_SHADER, fragment_shader=FRAGMENT_SHADER)
        for unit, (name, texture) in enumerate({"levels": self._levels, "palette": self._palette}.items()):
            texture.filter = (moderngl.NEAREST, moderngl.NEAREST)
            texture.use(unit)
            program[name] = unit
        self._triangle = gl.vertex_array(program, [])
        gl.viewport = (0, 0, *size)

    def _draw(self) -> None:
        self._triangle.render(vertices=3)
        self._glfw.swap_buffers(self._window)
        # A driver may queue the swap and return. Touching the next buffer waits for it.
        self._gl.clear(viewport=(0, 0, 1, 1))
        self._gl.finish()

    def _await_placement(self) -> None:
        """A window manager makes a window fullscreen in its own time."""
        deadline_s = time.monotonic() + PLACEMENT_WAIT_S
        self._glfw.poll_events()
        while problem := self._misplacement():
            if time.monotonic() > deadline_s:
                raise LabctlError(f"Cannot use {self.monitor}: {problem}.")
            self._glfw.wait_events_timeout(0.05)

    def _watch(self) -> None:
        """Events catch a change that is undone again before the next inspection."""
        glfw = self._glfw
        window = self._window
        glfw.set_monitor_callback(lambda *_: self._record_change("a monitor was connected or disconnected"))
        glfw.set_window_iconify_callback(window, lambda *_: self._record_change("the window was minimised"))
        glfw.set_framebuffer_size_callback(window, lambda *_: self._record_change("the window changed size"))
        glfw.set_window_refresh_callback(window, lambda *_: self._draw())

    def _record_change(self, change: str) -> None:
        self.change = self.change or change

    def _misplacement(self) -> str | None:
        glfw = self._glfw
        columns, rows = glfw.get_framebuffer_size(self._window)
        if (rows, columns) != self.monitor.shape_px:
            return f"the window has {columns} x {rows} pixels, so the desktop is scaling it. Set 100 % scale"
        if not glfw.get_window_attrib(self._window, glfw.VISIBLE):
            return "the window is hidden"
        # Wayland does not tell where a window is.
        with suppress(glfw.GLFWError):
            if glfw.get_window_pos(self._window)[::-1] != self.monitor.corner_px:
                return "the window is not on its monitor"
        return None

    def _read_monitors(self) -> list[Monitor]:
        handles = self._glfw.get_monitors()
        return [read_monitor(self._glfw, handle, primary=index == 0) for index, handle in enumerate(handles)]

    def _read_gamma(self) -> object:
        with suppress(self._glfw.GLFWError):
            return self._glfw.get_gamma_ramp(self._handle)
        return None
