"""The process that owns one window. GLFW needs a main thread, and the window must outlast a busy service.

It reads a `WindowSpec` as a line of JSON, then requests: SHOW and a frame's bytes, or CHECK. It answers each
with a line of JSON. When its input ends, so does it.
"""

import json
import os
import queue
import signal
import threading
from contextlib import ExitStack, suppress
from typing import Any, BinaryIO

from labctl.errors import LabctlError
from labctl_drivers.display.window import CHECK, SlmWindow, WindowSpec
from labctl_drivers.libraries import reporting

INSPECT_EVERY_S = 0.05


def serve(window: SlmWindow, frame_bytes: int, requests: BinaryIO, replies: BinaryIO) -> None:
    """Answers requests until their stream ends, and inspects the window while none is waiting.

    Args:
        window: The open window.
        frame_bytes: How many bytes follow each SHOW.
        requests: The pipe from the driver.
        replies: The pipe to the driver.
    """
    # A frame, no bytes for a check, or None at the end.
    waiting: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()

    def receive() -> None:
        while kind := requests.read(1):
            size = 0 if kind == CHECK else frame_bytes
            if len(levels := requests.read(size)) < size:
                break
            waiting.put(levels)
        waiting.put(None)

    threading.Thread(target=receive, daemon=True).start()
    while True:
        try:
            levels = waiting.get(timeout=INSPECT_EVERY_S)
        except queue.Empty:
            window.inspect()
            continue
        if levels is None:
            return
        if levels and not window.change:
            window.show(levels)
        window.inspect()
        reply(replies, {"error": f"The display changed: {window.change}."} if window.change else {})


def reply(replies: BinaryIO, message: dict[str, Any]) -> None:
    """Writes `message` to the driver as one line of JSON."""
    # A dead pipe, which on Windows gives EINVAL, means that the service has gone and the input ends next.
    with suppress(OSError):
        replies.write(json.dumps(message).encode() + b"\n")


def main() -> None:
    """Opens the window that standard input describes, and serves it. A failure becomes the last reply."""
    # On Ctrl+C the service closes the shutter first, and only then this window.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "wb", buffering=0)
    # Graphics drivers print, and that must not be taken for a reply.
    os.dup2(2, 1)
    spec = WindowSpec(**json.loads(requests.readline()))
    try:
        with reporting("The window failed"), ExitStack() as resources:
            import glfw
            import moderngl

            glfw.ERROR_REPORTING = "raise"
            glfw.NORMALIZE_GAMMA_RAMPS = False
            glfw.init()
            # This also puts the gamma ramp and the screen saver back.
            resources.callback(glfw.terminate)
            window = SlmWindow(glfw, moderngl, spec)
            reply(replies, {"identity": window.identity()})
            serve(window, spec.rows * spec.columns * spec.bytes_per_level, requests, replies)
    except LabctlError as error:
        reply(replies, {"error": str(error)})


if __name__ == "__main__":
    main()
