"""One connection to the bench for all open pages. It asks the service only when a page does."""

import threading
import time
from contextlib import ExitStack
from typing import Any

from labctl.devices.config import BenchConfig
from labctl.devices.control import BenchStatus, Frame
from labctl.devices.panel import previewed_box
from labctl.diagnostics.alignment import LABEL_PREFIX
from labctl.errors import LabctlError
from labctl.service.client import Observer
from labctl.service.connection import observe
from labctl.store.calibration import Calibration
from labctl.web.calibration import StoredCalibration, calibration_state
from labctl.web.pictures import View, panel_picture, shades
from labctl.web.planes import plane_rows
from labctl.web.readings import Scene

FRAMES_PER_S = 30
# A simulated bench runs as fast as the processor lets it, so whatever the page takes is the bench's loss.
THROTTLED_FRAMES_PER_S = 1
WAIT_S = 1
POLL_S = 0.008
IDLE_POLL_S = 0.1
# The commands that the page suggests, which it prints with this bench's --bench.
HINTED_COMMANDS = ("align", "calibrate", "clear-interlock")


class Watcher:
    """Observes one bench for the page. Any thread may call its methods."""

    def __init__(self, config: BenchConfig) -> None:
        self._config = config
        self._turn = threading.Lock()
        self._connection = ExitStack()
        self._observer: Observer | None = None
        self._scene: Scene | None = None
        self._scene_key: object = None
        self._calibration: dict[str, Any] = {}
        self._stored_calibration = StoredCalibration(config)
        self._panels: tuple[object, list[dict[str, Any]]] = (None, [])
        self._throttled = False
        self._newest: tuple[Frame, dict[str, Any]] | None = None
        self._next_ask_s = self._arrived_s = 0.0

    def close(self) -> None:
        """Ends the connection to the service."""
        with self._turn:
            self._disconnect()

    def state(self) -> dict[str, Any]:
        """Returns the bench's state as JSON, or the trouble in reaching it. It connects if it must."""
        commands = {name: self._config.command(name) for name in HINTED_COMMANDS}
        about = {"name": self._config.name, "simulated": self._config.simulated, "commands": commands}
        with self._turn:
            try:
                self._observer = self._observer or self._connection.enter_context(observe(self._config))
                return about | self._state(self._observer)
            except LabctlError as error:
                self._disconnect()
                return about | self._state_without_service() | {"trouble": str(error)}

    def picture(self, view: View) -> tuple[dict[str, Any], bytes] | None:
        """Returns the readings and shades of a frame that the page lacks, or None after a second."""
        end_s = time.monotonic() + WAIT_S
        while (newest := self._look()) is None or newest[1]["number"] == view.after:
            if time.monotonic() > end_s:
                return None
            time.sleep(min(max(self._next_ask_s - time.monotonic(), 0), IDLE_POLL_S))
        frame, facts = newest
        box = view.box(frame.counts.shape)
        top = frame.saturation_level
        pixels = shades(
            frame.counts[box.slices], facts["dark"], top if view.log else facts["white"], top, view.log
        )
        place = {"sensor": frame.counts.shape, "box": box, "shape": pixels.shape}
        return facts | place | {"age_s": time.monotonic() - self._arrived_s}, pixels.tobytes()

    def _look(self) -> tuple[Frame, dict[str, Any]] | None:
        with self._turn:
            if (now_s := time.monotonic()) < self._next_ask_s:
                return self._newest
            pause_s = IDLE_POLL_S if self._throttled or now_s - self._arrived_s > WAIT_S else POLL_S
            try:
                frame = self._observer.new_frame() if self._observer else None
            except LabctlError:
                frame = None
                self._disconnect()
            if frame and self._observer and self._scene:
                # Unlike a sequence number, it never repeats when the service or this server starts again.
                self._newest = frame, self._scene.read(frame) | {"number": time.time_ns() // 1000}
                self._arrived_s = self._observer.frame_taken_s
                pause_s = 1 / (THROTTLED_FRAMES_PER_S if self._throttled else FRAMES_PER_S)
            self._next_ask_s = now_s + pause_s
            return self._newest

    def _disconnect(self) -> None:
        self._connection.close()
        self._observer = self._scene_key = None
        self._panels = None, []

    def _state_without_service(self) -> dict[str, Any]:
        """Returns what the workspace knows of the bench, and where the detectors lay in the last frame."""
        return {
            "planes": plane_rows(self._config),
            "scene": self._scene.description if self._scene else None,
            **self._stored_calibration.state(),
        }

    def _state(self, observer: Observer) -> dict[str, Any]:
        status, holder = observer.status()
        key = (status.label, status.calibration, status.calibration_set_aside, status.camera_shape)
        if self._scene is None or key != self._scene_key:
            calibration = Calibration.from_document(observer.calibration())
            self._scene = Scene(status, calibration)
            self._scene_key = key
            self._calibration = calibration_state(status, calibration)
        if status.shown != self._panels[0]:
            self._panels = status.shown, _panels(status, observer)
        is_aligning = (status.label or "").startswith(LABEL_PREFIX)
        self._throttled = self._config.simulated and not is_aligning
        return {
            "aligning": is_aligning,
            "holder": holder.model_dump() if holder else None,
            "label": status.label,
            "interlock": status.interlock,
            "throttled": self._throttled,
            "devices": [
                {"name": name, "model": identity.get("model", ""), "fault": status.faults.get(name)}
                for name, identity in status.identities.items()
            ],
            "panels": self._panels[1],
            "planes": plane_rows(status.config),
            "scene": self._scene.description,
            **self._calibration,
        }


def _panels(status: BenchStatus, observer: Observer) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "picture": panel_picture(levels, status.config.slms[name].top_level),
            "box": previewed_box(status.config, name),
        }
        for name, levels in observer.panels().items()
    ]
