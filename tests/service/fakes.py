"""A table of fake devices in real time. Its state is files in a folder, so that any process can see it.

The camera looks straight at the SLM. A file called `DEVICE.METHOD` makes that call misbehave.
"""

import json
import os
import random
import threading
import time
from pathlib import Path

import numpy as np

from labctl.devices.bench_file import load_bench
from labctl.devices.control import Pattern
from labctl.devices.protocols import DeviceError, DisplayChanged, InterlockTripped

SHAPE = (16, 32)
INPUT = np.s_[:, :16]
ERRORS = {"fail": DeviceError, "trip": InterlockTripped, "display": DisplayChanged, "bug": ZeroDivisionError}
BENCH_FILE = """
name = "table"
wavelength_nm = 532
neurons = [16, 16]
neuron_pitch_um = 8
distances_mm = [100, 100]
input = { slm = "panel", left_px = 0 }
layers = [{ slm = "panel", left_px = 16 }]
slms.panel = { driver = "tests.service.fakes:Slm", shape_px = [16, 32], pitch_um = 8, settle_ms = 0 }
camera.driver = "tests.service.fakes:Camera"
"""
OPTIONAL = {
    "shutter": 'shutter.driver = "tests.service.fakes:Shutter"',
    "laser": 'laser = { driver = "tests.service.fakes:Laser", max_power_mw = 5 }',
    "meter": 'meter.driver = "tests.service.fakes:Meter"',
}


def wait_until(condition, timeout_s=30):
    end_s = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < end_s, "waited in vain"
        time.sleep(0.01)


def numbered(number):
    """An input pattern that spells its number."""
    levels = np.zeros((16, 16), np.uint8)
    levels[0, :4] = list(number.to_bytes(4))
    return Pattern("panel", levels)


def number_in(frame):
    return int.from_bytes(frame.counts[0, :4].astype(np.uint8).tobytes())


def mask(level=7):
    return Pattern("panel", np.full((16, 16), level, np.uint8), left_px=16)


class Table:
    """The test's view of the fakes."""

    def __init__(self, folder):
        self.folder = folder
        self.file = folder / "my table.toml"
        folder.mkdir()

    def write(self, *lines, devices=("shutter", "laser")):
        base = self.folder / "base.toml"
        base.write_text("\n".join([BENCH_FILE, *(OPTIONAL[name] for name in devices)]))
        self.file.write_text("\n".join(['extends = "base.toml"', 'name = "table"', *lines]))
        return load_bench(self.file)

    def spoil(self, call, fault):
        """`fault` is a key of ERRORS, "trip once", "hang", "unplug" or a kind of bad frame."""
        (self.folder / "partial").write_text(fault)
        (self.folder / "partial").replace(self.folder / call)

    def mend(self, call):
        (self.folder / call).unlink()

    def log(self):
        return [json.loads(line) for line in (self.folder / "log").read_text().splitlines()]

    def calls(self, name):
        return [arguments for call, _, *arguments in self.log() if call == name]

    @property
    def shutter_open(self):
        return (self.folder / "open").exists()

    @property
    def laser_on(self):
        return not (self.folder / "off").exists()


class Fake:
    """With the option `fault_rate`, it misbehaves at random instead, and keeps no log."""

    def __init__(self, setup):
        self.name, self.options, self.shared = setup.name, setup.config.options, setup.bench.shared
        self.folder = Path(setup.bench.config.folder)
        self.timeout_s = setup.config.timeout_s
        self.random = self.shared.setdefault(f"{self.name} random", random.Random(self.name))
        self.thread = threading.get_ident()
        self.enter("open")

    def enter(self, method, *arguments, random_faults=()):
        assert threading.get_ident() == self.thread
        if "FAKES_CHATTER" in os.environ:
            # As vendors' libraries do, through Python and past it.
            print(self.name, method, flush=True)
            os.write(2, b"." * 1000 + b"\n")
        switch = self.folder / f"{self.name}.{method}"
        if "fault_rate" in self.options:
            unlucky = random_faults and self.random.random() < self.options["fault_rate"]
            fault = self.random.choice(random_faults) if unlucky else None
        else:
            with (self.folder / "log").open("a") as log:
                log.write(json.dumps([switch.name, time.perf_counter(), *arguments]) + "\n")
            try:
                fault = switch.read_text()
            except FileNotFoundError:
                fault = None
        if fault == "trip once":
            switch.unlink()
            fault = "trip"
        if fault == "late":
            time.sleep(1.2 * self.timeout_s)
        while fault == "hang" and switch.exists():
            time.sleep(0.01)
        if fault in ERRORS:
            raise ERRORS[fault](f"it met a {fault}")
        return fault

    def identity(self):
        return {"model": f"fake {self.name}"}

    def check(self):
        self.enter("check")

    def close(self):
        self.enter("close")

    def set_flag(self, name, value):
        (self.folder / name).touch() if value else (self.folder / name).unlink(missing_ok=True)


class Slm(Fake):
    def __init__(self, setup):
        super().__init__(setup)
        self.shared["panel"] = np.zeros(SHAPE, np.uint8)
        self.lost = False

    def show(self, levels):
        # After a display change, showing seems to work while the desktop is on the panel.
        self.lost |= self.enter("show", random_faults=("fail", "bug", "unplug")) == "unplug"
        self.shared["panel"] = np.full(SHAPE, 99, np.uint8) if self.lost else levels.copy()
        if self.options.get("through_file"):
            np.save(self.folder / "panel.npy", levels)

    def check(self):
        super().check()
        if self.lost:
            raise DisplayChanged("the monitor was unplugged")


class Camera(Fake):
    shape = SHAPE
    saturation_level = 4095
    exposure_range_s = (1e-4, 1)

    def set_exposure(self, exposure_s):
        self.enter("set_exposure", exposure_s)
        return round(exposure_s, 4)

    def capture(self):
        through_file = self.options.get("through_file")
        frame = (np.load(self.folder / "panel.npy") if through_file else self.shared["panel"]).astype(
            np.uint16
        )
        frame[frame == 255] = self.options.get("white", 255)
        fault = self.enter("capture", random_faults=("fail", "bug", "colour", "small") * 4 + ("late",))
        spoilt = {"colour": np.dstack([frame] * 3), "narrow": frame.astype(np.uint8), "small": frame[1:]}
        return spoilt.get(fault, frame)


class Shutter(Fake):
    def set_open(self, is_open):
        self.enter("open_up" if is_open else "shut")
        self.set_flag("open", is_open)

    def is_open(self):
        return (self.folder / "open").exists()


class Laser(Fake):
    def __init__(self, setup):
        super().__init__(setup)
        self.power_w = self.options.get("power_w", 0.001)

    def set_emission(self, on):
        self.enter("set_emission", on)
        self.set_flag("off", not on)

    def is_emitting(self):
        return not (self.folder / "off").exists()

    def set_power(self, power_w):
        self.enter("set_power", power_w)
        self.power_w = power_w

    def power_setpoint_w(self):
        return self.power_w


class Meter(Fake):
    def read_w(self):
        self.enter("read_w")
        return float(self.shared["panel"][0, 3])
