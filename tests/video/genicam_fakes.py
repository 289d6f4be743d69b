"""A stand-in for harvesters, with the trigger and exposure that the simulated producer lacks."""

import time
from collections import deque
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
from genicam import genapi
from harvesters.core import Callback, ImageAcquirer

BUFFERS = 3


class Node(SimpleNamespace):
    stuck = False

    def __setattr__(self, name, value):
        if not (name == "value" and self.stuck):
            super().__setattr__(name, value)


class IntegerNode(Node):
    def __setattr__(self, name, value):
        on_a_step = name != "value" or value in range(self.min, self.max + 1, self.inc)
        if not on_a_step:
            raise genapi.OutOfRangeException(f"Value = {value} must be a multiple of Inc = {self.inc}")
        super().__setattr__(name, value)


class TriggerMode:
    """One value for each position of the selector. Another program has left a hardware trigger armed."""

    symbolics = ("Off", "On")
    stuck = False

    def __init__(self, selector):
        self._selector, self.modes = selector, {"AcquisitionStart": "On", "FrameStart": "Off"}

    @property
    def value(self):
        return self.modes[self._selector.value]

    @value.setter
    def value(self, mode):
        if not self.stuck:
            self.modes[self._selector.value] = mode


class Buffer:
    def __init__(self, camera, memory, frame_id):
        self._camera, self._memory = camera, memory
        self.module = SimpleNamespace(frame_id=frame_id)
        rows, columns = camera.nodes["Height"].value, camera.nodes["Width"].value
        image = SimpleNamespace(data=memory, height=rows, width=columns, x_padding=2 * camera.padding)
        self.payload = SimpleNamespace(components=[image] * (not camera.empty_payloads))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._memory[:] = 4095
        self._camera.free.append(self._memory)


class FakeAcquirer:
    """A frame's pixels are `light` as it was at the exposure. `faults` befall triggers in turn."""

    Events = ImageAcquirer.Events

    def __init__(self):
        selector = Node(value="FrameStart", symbolics=("AcquisitionStart", "FrameStart"))
        self.nodes = {
            "TriggerSelector": selector,
            "TriggerMode": TriggerMode(selector),
            "TriggerSource": Node(value="Line1", symbolics=("Line1", "Software")),
            "TriggerSoftware": Node(execute=self._on_trigger),
            "ExposureAuto": Node(value="Continuous"),
            "ExposureTimeAbs": IntegerNode(value=100, min=20, max=1_000_000, inc=1),
            "Gamma": Node(value=0.7),
            "PixelFormat": Node(value="Mono8", symbolics=("Mono8", "Mono16", "Mono12Packed")),
            "Height": Node(value=4, max=6),
            "Width": Node(value=4, max=10),
            "OffsetX": Node(value=2),
        }
        self.remote_device = SimpleNamespace(node_map=self)
        self.light, self.padding, self.empty_payloads = 1, 0, False
        self.faults, self.free, self._filled, self._late = deque(), deque(), deque(), []
        self.starts = self.triggers = 0
        self.coarse_clock = False
        self._callbacks = {}

    def add_callback(self, event, callback):
        assert isinstance(callback, Callback)
        self._callbacks[event] = callback

    def get_node(self, name):
        if name not in self.nodes:
            raise genapi.LogicalErrorException("Node not existing")
        return self.nodes[name]

    def start(self):
        self.starts += 1
        self._frame_id = 0
        size = self.nodes["Height"].value * (self.nodes["Width"].value + self.padding) + 7
        self.free.extend(np.zeros(size, np.uint16) for _ in range(BUFFERS))

    def stop(self):
        for frames in (self.free, self._filled, self._late):
            frames.clear()

    def expose(self, into=None, complete=True):
        self._frame_id += 1
        if self.free:
            memory = self.free.popleft()
            rows, columns = self.nodes["Height"].value, self.nodes["Width"].value
            memory[:] = 4095
            memory[:-7].reshape(rows, -1)[:, :columns] = self.light
            (self._filled if into is None else into).append((memory, self._frame_id, complete))

    def try_fetch(self, *, timeout):
        assert timeout > 0, "harvesters would wait for ever"
        if not self._filled:
            # harvesters times its wait by time.time(), which on Windows may jump by 15.6 ms at once.
            if not (self.coarse_clock and timeout < 0.0156):
                time.sleep(timeout)
            # These arrive just as the wait runs out, or just after.
            self._filled.extend(self._late)
            self._late.clear()
            return None
        memory, frame_id, complete = self._filled.popleft()
        if complete:
            return Buffer(self, memory, frame_id)
        self.free.append(memory)
        if callback := self._callbacks.get(self.Events.INCOMPLETE_BUFFER):
            callback.emit(context=self)
        return None

    def _on_trigger(self):
        self.triggers += 1
        armed = self.nodes["TriggerMode"].modes == {"AcquisitionStart": "Off", "FrameStart": "On"}
        fault = self.faults.popleft() if self.faults else None
        if not armed or self.nodes["TriggerSource"].value != "Software" or fault == "lost":
            return
        if fault == "skipped":
            self._frame_id += 1
        self.expose(self._late if fault == "late" else None, complete=fault != "incomplete")
        if fault == "double":
            self.expose()


def install(monkeypatch, folder):
    """Returns the camera, and its table for the bench file."""
    camera = FakeAcquirer()
    harvester = SimpleNamespace(
        add_file=lambda path, check_validity: None,
        update=lambda: None,
        device_info_list=[SimpleNamespace(serial_number="7", vendor="Fake", model="Camera")],
        create=lambda index: nullcontext(camera),
    )
    monkeypatch.setattr("harvesters.core.Harvester", lambda: nullcontext(harvester))
    monkeypatch.setattr(genapi, "is_available", lambda node: True)
    monkeypatch.setattr(genapi, "is_writable", lambda node: True)
    (folder / "fake.cti").touch()
    return camera, {"driver": "genicam", "options": {"producer": str(folder / "fake.cti")}}


def run_with_faults(fake, camera, cycles):
    """Changes the light before every capture, and requires each frame to show it."""
    random = np.random.default_rng(0)
    camera._frame_timeout_s = 0.004
    for cycle in range(cycles):
        fake.light = cycle % 4000
        if random.random() < 0.3:
            fake.faults.append(random.choice(["lost", "late", "incomplete", "skipped"]))
        assert (camera.capture() == fake.light).all()
