"""Keeping a bench's SLMs showing what has been drawn on them."""

import math

from labctl.devices.config import overlap
from labctl.devices.control import Pattern
from labctl.devices.device_set import DeviceSet
from labctl.devices.panel import Panel, box_of
from labctl.devices.plane_config import Region
from labctl.devices.safety import SafetyMonitor


class Displays:
    """The picture that each SLM should show, and whether it is known to be there."""

    def __init__(self, devices: DeviceSet, safety: SafetyMonitor) -> None:
        config = devices.config
        self.panels = {name: Panel(config.slms[name]) for name in devices.slms}
        # When each SLM last took a picture, on the bench's clock.
        self.shown_at_s = dict.fromkeys(devices.slms, -math.inf)
        # What the patterns on the layers are called, until one is drawn over.
        self.label: str | None = None
        self._devices = devices
        self._safety = safety
        self._layers = [(at.slm, config.box(at)) for at in config.layers if isinstance(at, Region)]

    def draw(self, pattern_id: str, pattern: Pattern) -> None:
        """Draws a checked pattern on its panel's picture. Nothing reaches the SLM before `send`."""
        if self.label:
            box = box_of(pattern)
            if any(slm == pattern.slm and overlap(box, layer) for slm, layer in self._layers):
                self.label = None
        self.panels[pattern.slm].draw(pattern_id, pattern)

    def send(self) -> None:
        """Sends what has changed, and what an SLM that failed may have lost. Raises `DeviceError`."""
        for name in self.panels:
            if not self._is_up(name):
                self._send_one(name)

    def shown(self) -> dict[str, tuple[str, ...]]:
        """Returns, for each SLM, the ids of the patterns that are known to be whole on it."""
        return {name: panel.pattern_ids if self._is_up(name) else () for name, panel in self.panels.items()}

    def shown_label(self) -> str | None:
        """Returns the label, if every layer's SLM is known to show its picture."""
        return self.label if all(self._is_up(slm) for slm, _ in self._layers) else None

    def _is_up(self, name: str) -> bool:
        return self.panels[name].sent_at_failures == self._devices.slms[name].failures

    def _send_one(self, name: str) -> None:
        panel = self.panels[name]
        worker = self._devices.slms[name]
        failures = worker.failures
        with self._safety.guard():
            worker.run(lambda slm: slm.show(panel.levels))
        panel.sent_at_failures = failures
        self.shown_at_s[name] = self._devices.context.clock.now_s()
