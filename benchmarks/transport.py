"""Times the service beside bare pyzmq, python-microscope's Pyro4 transport and slmsuite's remote classes.

    pip install microscope slmsuite
    python benchmarks/transport.py

Every server runs in a process of its own, on loopback, with devices that take no time. The contenders take
turns, so that they meet the same load, and each figure is the median of its rounds.
"""

import argparse
import logging
import multiprocessing
import os
import socket
import statistics
import tempfile
import time
from collections import deque
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from unittest import mock

import numpy as np
import zmq

from labctl.devices.clock import RealClock
from labctl.devices.config import BenchConfig
from labctl.devices.control import Pattern
from labctl.optics.geometry import default_detectors
from labctl.service.connection import connect
from labctl.service.hosting import serve_bench

RNG = np.random.default_rng(0)
MASK = RNG.integers(0, 256, (1080, 1920), np.uint8)
IMAGE = RNG.integers(0, 256, (200, 200), np.uint8)
FRAME = RNG.integers(0, 4000, (1024, 1024), np.uint16)
DETECTORS = default_detectors((200, 200), 10)
SETTLE_S, EXPOSURE_S = 0.017, 0.002


class Device:
    def __init__(self, setup):
        self.takes_time = setup.config.options.get("takes_time")

    def identity(self):
        return {"model": "benchmark"}

    def check(self):
        pass

    def close(self):
        pass


class Slm(Device):
    def show(self, levels):
        pass


class Camera(Device):
    shape = FRAME.shape
    saturation_level = 4095
    exposure_range_s = (1e-6, 1)

    def set_exposure(self, exposure_s):
        return exposure_s

    def capture(self):
        if self.takes_time:
            RealClock().sleep(EXPOSURE_S)
        return FRAME


def bench_config(takes_time):
    slm = {"driver": "transport:Slm", "shape_px": MASK.shape, "pitch_um": 8}
    values = {
        "name": "timed" if takes_time else "instant",
        "wavelength_nm": 532,
        "neurons": IMAGE.shape,
        "neuron_pitch_um": 8,
        "distances_mm": [100, 100],
        "slms": {"slm": slm | {"settle_ms": SETTLE_S * 1e3 * takes_time}},
        "input": {"slm": "slm", "top_px": 0, "left_px": 0},
        "layers": [{"slm": "slm"}],
        "camera": {"driver": "transport:Camera", "options": {"takes_time": takes_time}},
    }
    return BenchConfig.parse(values, "benchmark")


def serve_labctl(ready, takes_time):
    with serve_bench(bench_config(takes_time)) as address:
        ready.send(address)
        ready.recv()


def serve_pyzmq(ready):
    server = zmq.Context().socket(zmq.REP)
    ready.send(server.bind_to_random_port("tcp://127.0.0.1"))
    while True:
        np.frombuffer(server.recv(copy=False).buffer, np.uint8)
        server.send(FRAME, copy=False)


def serve_pyro(ready):
    # Importing it sets Pyro4 up as microscope's servers have it.
    import microscope.device_server  # noqa: F401
    import Pyro4

    class Devices:
        def apply_pattern(self, pattern):
            pass

        def grab_next_data(self):
            return FRAME

    daemon = Pyro4.Daemon(host="127.0.0.1")
    ready.send(str(daemon.register(Devices())))
    daemon.requestLoop()


def serve_slmsuite(ready):
    from slmsuite.hardware.cameras.camera import Camera
    from slmsuite.hardware.remote import Server
    from slmsuite.hardware.slms.simulated import SimulatedSLM

    logging.disable(logging.WARNING)

    class InstantSlm(SimulatedSLM):
        def _set_phase_hw(self, display):
            pass

    class InstantCamera(Camera):
        def __init__(self):
            super().__init__(FRAME.shape[::-1], bitdepth=12, name="camera")

        def close(self):
            pass

        def _get_exposure_hw(self):
            return EXPOSURE_S

        def _set_exposure_hw(self, exposure_s):
            pass

        def _get_image_hw(self, timeout_s):
            return FRAME

    class LoopbackSocket(socket.socket):
        """slmsuite listens on every interface, and has no setting for it."""

        def bind(self, address):
            super().bind(("127.0.0.1", 0))

        def listen(self, backlog):
            super().listen(backlog)
            ready.send(self.getsockname()[1])

    devices = [
        InstantSlm(MASK.shape[::-1], name="panel"),
        InstantSlm(IMAGE.shape[::-1], name="input"),
        InstantCamera(),
    ]
    with mock.patch("socket.socket", LoopbackSocket):
        Server(devices).listen()


@contextmanager
def server(function, *arguments):
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=function, args=(theirs, *arguments))
    process.start()
    theirs.close()
    try:
        yield ours.recv()
    finally:
        process.terminate()
        process.join()


def repeated(step):
    def run(count):
        for _ in range(count):
            result = step()
        return result

    return run


def detector_sums(frame):
    return np.array([frame[box.slices].sum() for box in DETECTORS])


def streamed(bench, count):
    """The same cycles as one batch, so that a mask travels while the frame before it does."""
    return deque(bench.acquire([Pattern("slm", MASK)] * count, EXPOSURE_S), maxlen=1)[0].counts


def labctl_batch(bench):
    def run(count):
        images = (Pattern("slm", IMAGE) for _ in range(count))
        return list(bench.acquire(images, EXPOSURE_S, regions=DETECTORS))[-1].counts

    return run


def contenders(stack):
    """For each, a function that runs full cycles and one that measures images, each given a count."""
    stack.enter_context(server(serve_labctl, False))
    bench = stack.enter_context(connect(bench_config(False)))
    cycles = {"labctl": repeated(lambda: [*bench.acquire([Pattern("slm", MASK)], EXPOSURE_S)][0].counts)}  # noqa: RUF015
    cycles["labctl, streamed"] = lambda count: streamed(bench, count)
    batches = {"labctl": labctl_batch(bench)}

    def add(name, exchange):
        cycles[name] = repeated(lambda: exchange(MASK))
        batches[name] = repeated(lambda: detector_sums(exchange(IMAGE)))

    client = stack.enter_context(stack.enter_context(zmq.Context()).socket(zmq.REQ))
    client.connect(f"tcp://127.0.0.1:{stack.enter_context(server(serve_pyzmq))}")

    def over_pyzmq(levels):
        client.send(levels, copy=False)
        return np.frombuffer(client.recv(copy=False).buffer, np.uint16).reshape(FRAME.shape)

    add("bare pyzmq", over_pyzmq)
    if find_spec("microscope"):
        from microscope.clients import Client

        devices = Client(stack.enter_context(server(serve_pyro)))

        def over_pyro(levels):
            devices.apply_pattern(levels)
            return devices.grab_next_data()

        add("microscope (Pyro4)", over_pyro)
    if find_spec("slmsuite"):
        from slmsuite.hardware.cameras.remote import RemoteCamera
        from slmsuite.hardware.slms.remote import RemoteSLM

        logging.disable(logging.WARNING)
        at = {"host": "127.0.0.1", "port": stack.enter_context(server(serve_slmsuite))}
        slms = {MASK.shape: RemoteSLM("panel", **at), IMAGE.shape: RemoteSLM("input", **at)}
        camera = RemoteCamera("camera", **at)

        def over_slmsuite(levels):
            slms[levels.shape].set_phase(levels, phase_correct=False, settle=False)
            return camera.get_image()

        add("slmsuite", over_slmsuite)
    return cycles, batches


def seconds_each(run, count):
    start_s = time.perf_counter()
    run(count)
    return (time.perf_counter() - start_s) / count


def race(runs, expected, rounds, round_s):
    counts = {}
    for name, run in runs.items():
        assert np.array_equal(run(1), expected), name
        counts[name] = 1
        while seconds_each(run, counts[name]) * counts[name] < round_s / 2:
            counts[name] *= 2
    times_s = [{name: seconds_each(run, counts[name]) for name, run in runs.items()} for _ in range(rounds)]
    return {name: statistics.median(one[name] for one in times_s) for name in runs}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--round-seconds", type=float, default=0.5)
    options = parser.parse_args()
    effort = (options.rounds, options.round_seconds)
    with ExitStack() as stack:
        os.environ["LABCTL_HOME"] = stack.enter_context(tempfile.TemporaryDirectory())
        cycles, batches = contenders(stack)
        for missing in (peer for peer in ("microscope", "slmsuite") if not find_spec(peer)):
            print(f"{missing} is not installed, and is left out.")

        print("Send a 1920 x 1080 mask, fetch a 1024 x 1024 16-bit frame")
        cycle_s = race(cycles, FRAME, *effort)
        for name, seconds in cycle_s.items():
            print(f"  {name:20} {seconds * 1e3:9.3f} ms  {seconds / cycle_s['bare pyzmq']:7.2f} x bare pyzmq")

        print("Send 200 x 200 images, get ten detector sums (the others fetch each frame and sum it)")
        image_s = race(batches, detector_sums(FRAME), *effort)
        for name, seconds in image_s.items():
            print(f"  {name:20} {1 / seconds:9.0f} images/s  labctl is {seconds / image_s['labctl']:7.2f} x")

        print(f"The same, with {SETTLE_S * 1e3:g} ms of settling and {EXPOSURE_S * 1e3:g} ms of exposure")
        stack.enter_context(server(serve_labctl, True))
        timed = labctl_batch(stack.enter_context(connect(bench_config(True))))
        seconds = statistics.median(seconds_each(timed, 100) for _ in range(min(options.rounds, 3)))
        share = (SETTLE_S + EXPOSURE_S) / seconds
        print(f"  {'labctl':20} {1 / seconds:9.2f} images/s  {share:.1%} of the limit")


if __name__ == "__main__":
    main()
