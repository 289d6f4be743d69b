"""Simulated devices that go wrong without a word, from one frame to another."""

import math
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from labctl_drivers.sim.devices import SimCamera, SimLaser, SimMeter, SimSlm

PANEL_KINDS = ("frozen", "blank", "lagging", "covered", "unsettled", "gain")
KINDS = {"camera": PANEL_KINDS, "laser": ("blank", "gain"), "meter": ("frozen", "blank", "gain")}


@dataclass(frozen=True)
class Fault:
    device: str
    kind: str
    # In captures of the camera.
    start: float
    length: float = math.inf
    # From 0 to 1: how long the lag, how much is covered, how slow the panel, how large the gain.
    size: float = 0.5

    @property
    def lag(self):
        return 1 + min(7, int(8 * self.size))

    @property
    def gain(self):
        return 0.4 + self.size if self.size < 0.4 else 0.9 + 2 * self.size


@dataclass
class Schedule:
    """What the devices share. Tests set `fault`, and read `captures`."""

    fault: Fault | None = None
    captures: int = 0
    devices: dict = field(default_factory=dict)

    def on(self, device):
        fault = self.fault
        if fault and fault.device == device and fault.start <= self.captures < fault.start + fault.length:
            return fault
        return None

    def begin(self, device, kind, length=math.inf, size=0.5):
        self.fault = Fault(device, kind, self.captures, length, size)


SCHEDULE = Schedule()


def fresh_schedule():
    SCHEDULE.fault = None
    SCHEDULE.captures = 0
    return SCHEDULE


def random_fault(rng, config):
    """All but its start, as arguments of `Schedule.begin`. Half of the faults pass, after 1 to 100 frames."""
    devices = ["camera", "camera", config.input.slm, config.input.slm]
    devices += [layer.slm for layer in config.layers] + [
        name for name in ("laser", "meter") if getattr(config, name)
    ]
    device = str(rng.choice(devices))
    length = math.inf if rng.random() < 0.5 else round(100 ** rng.random())
    return device, str(rng.choice(KINDS.get(device, PANEL_KINDS))), length, float(rng.random())


def with_faulty_devices(config):
    values = config.model_dump()
    for slm in values["slms"].values():
        slm["driver"] = f"{__name__}:Slm"
    for name in KINDS:
        if values[name]:
            values[name]["driver"] = f"{__name__}:{name.capitalize()}"
    return config.parse(values, "test")


def cover(values, box, share, level):
    """Sets the left part of a box."""
    covered = values.copy()
    covered[box.top : box.top + box.height, box.left : box.left + round(share * box.width)] = level
    return covered


class Slm(SimSlm):
    def __init__(self, setup):
        super().__init__(setup)
        config = setup.bench.config
        self.name, self.clock = setup.name, setup.bench.clock
        self.boxes = [config.box(region) for region in config.regions() if region.slm == setup.name]
        self.sent = deque(maxlen=9)
        self.shown = None
        self.shown_at_s = 0.0
        SCHEDULE.devices[setup.name] = self

    def show(self, levels):
        self.sent.append(levels.copy())
        self.sent_at_s = self.clock.now_s()
        if not SCHEDULE.on(self.name):
            self.shown = self.sent[-1]
            super().show(levels)

    def before_capture(self):
        wanted, fault = self.sent[-1], SCHEDULE.on(self.name)
        match fault and fault.kind:
            case "frozen":
                wanted = wanted if self.shown is None else self.shown
            case "blank":
                wanted = np.zeros_like(wanted)
            case "lagging":
                wanted = self.sent[max(0, len(self.sent) - 1 - fault.lag)]
            case "covered" if self.boxes:
                wanted = cover(wanted, self.boxes[0], 0.3 + 0.4 * fault.size, 0)
            case "gain":
                wanted = (wanted * min(fault.gain, 1 / fault.gain)).astype(wanted.dtype)
            case "unsettled" if self.shown is not None:
                waited_s = self.clock.now_s() - max(self.sent_at_s, self.shown_at_s)
                left = math.exp(-waited_s / (0.05 + 0.4 * fault.size))
                wanted = np.rint(wanted + left * (self.shown - wanted.astype(float))).astype(wanted.dtype)
        if wanted is not self.shown:
            self.shown = wanted
            super().show(wanted)
            # The simulator's own settling has no part in this.
            self.clock.sleep(0.2)
        self.shown_at_s = self.clock.now_s()


class Camera(SimCamera):
    def __init__(self, setup):
        super().__init__(setup)
        self.names = list(setup.bench.config.devices())
        self.taken = deque(maxlen=9)
        self.last = None

    def capture(self):
        for name in self.names:
            if name in SCHEDULE.devices:
                SCHEDULE.devices[name].before_capture()
        frame, fault = super().capture(), SCHEDULE.on("camera")
        self.taken.append(frame)
        match fault and fault.kind:
            case "frozen" if self.last is not None:
                frame = self.last
            case "blank":
                frame = np.full_like(frame, frame.min())
            case "lagging":
                frame = self.taken[max(0, len(self.taken) - 1 - fault.lag)]
            case "covered":
                frame = frame.copy()
                frame[:, : round((0.3 + 0.3 * fault.size) * frame.shape[1])] = frame.min()
            case "gain":
                frame = np.minimum(frame * fault.gain, self.saturation_level).astype(frame.dtype)
            case "unsettled" if self.last is not None:
                frame = (frame + (0.2 + 0.6 * fault.size) * (self.last - frame.astype(float))).astype(
                    frame.dtype
                )
        self.last = frame
        SCHEDULE.captures += 1
        return frame.copy()


class Laser(SimLaser):
    def __init__(self, setup):
        super().__init__(setup)
        self.full_w = setup.config.max_power_mw / 1e3
        SCHEDULE.devices["laser"] = self

    def before_capture(self):
        fault, share = SCHEDULE.on("laser"), 1
        if fault:
            share = 0 if fault.kind == "blank" else min(fault.gain, 1 / fault.gain)
        if super().power_setpoint_w() != share * self.full_w:
            self.set_power(share * self.full_w)

    def power_setpoint_w(self):
        return self.full_w


class Meter(SimMeter):
    last_w = 0.0

    def read_w(self):
        fault = SCHEDULE.on("meter")
        match fault and fault.kind:
            case "frozen":
                pass
            case "blank":
                self.last_w = 0.0
            case "gain":
                self.last_w = super().read_w() * fault.gain
            case _:
                self.last_w = super().read_w()
        return self.last_w
