"""Frames a second that the simulated benches compute, through the service and in this process.

python benchmarks/sim_rate.py [--frames 600] [--against CHECKOUT] [BENCH ...]

With --against, each bench is timed in another checkout of labctl and then in this one, each by its own copy
of this script, and the ratio is printed.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from labctl.acquire.corrections import Corrections
from labctl.devices.bench import Bench
from labctl.devices.bench_file import load_bench
from labctl.devices.config import BenchConfig
from labctl.devices.control import BenchControl
from labctl.devices.levels import layer_pattern
from labctl.learning.datasets import load_dataset
from labctl.measuring.photometer import Photometer
from labctl.service.connection import connect

ROUNDS = 3
ROUTES: dict[str, Callable[[BenchConfig], AbstractContextManager[BenchControl]]] = {
    "through the service": connect,
    "in this process": Bench,
}
SCRIPT = Path("benchmarks", "sim_rate.py")


def rates(bench: BenchControl, frames: int) -> list[float]:
    """As a measurement does it: each digit is resized, encoded and shown, and its detectors are summed."""
    config, random = bench.status().config, np.random.default_rng(0)
    phases = [random.uniform(0, 2 * np.pi, config.neurons) for _ in config.layers]
    bench.show([bench.upload(layer_pattern(config, *layer)) for layer in enumerate(phases)])
    photometer = Photometer(bench, config.geometry(), Corrections.of(bench))
    digits = load_dataset("demo").train.images
    images = digits[np.arange(frames) % len(digits)]
    exposure_s = photometer.imager.within_range(0.05)
    list(photometer.read(images[:10], exposure_s))
    found = []
    for _ in range(ROUNDS):
        start_s = time.perf_counter()
        count = sum(1 for _ in photometer.read(images, exposure_s))
        found.append(count / (time.perf_counter() - start_s))
    return found


def report(name: str, frames: int) -> None:
    """Prints the rates of one bench, by each route."""
    for route, opened in ROUTES.items():
        with opened(load_bench(name)) as bench:
            found = rates(bench, frames)
        spread = f"({min(found):.1f} to {max(found):.1f})"
        print(f"{name:<12} {route:<20} {statistics.median(found):6.1f} {spread}")


def report_of(checkout: Path, name: str, frames: int) -> dict[str, str]:
    """Runs a checkout's own copy of this script, and returns the rates that it prints for each route."""
    packages = os.pathsep.join(str(checkout / folder) for folder in (".", "drivers", "calibration"))
    command = [sys.executable, str(checkout / SCRIPT), "--frames", str(frames), name]
    printed = subprocess.check_output(command, text=True, env=os.environ | {"PYTHONPATH": packages})
    return dict(re.findall(rf"({'|'.join(ROUTES)}) +(.+)", printed))


def compare(other: Path, name: str, frames: int) -> None:
    """Prints the rates of one bench in the `other` checkout and in this one, and their ratio."""
    there = report_of(other.resolve(), name, frames)
    here = report_of(Path(__file__).resolve().parents[1], name, frames)
    for route in ROUTES:
        ratio = float(here[route].split()[0]) / float(there[route].split()[0])
        print(f"{name:<12} {route:<20} there {there[route]:<24} here {here[route]:<24} {ratio:.1f}x")


def main() -> None:
    """Times the benches that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benches", nargs="*", default=["sim", "sim-harsh", "sim-ideal", "sim-folded"])
    parser.add_argument("--frames", type=int, default=600)
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="the folder of another checkout")
    arguments = parser.parse_args()
    if arguments.against and not (arguments.against / SCRIPT).is_file():
        parser.error(f"{arguments.against} has no {SCRIPT}")
    print(f"Simulated frames/s on {os.cpu_count()} cores: median (least to most) of {ROUNDS} rounds")
    with tempfile.TemporaryDirectory() as home:
        os.environ["LABCTL_HOME"] = home
        for name in arguments.benches:
            if not load_bench(name).simulated:
                parser.error(f"{name} is not a simulated bench")
            if arguments.against:
                compare(arguments.against, name, arguments.frames)
            else:
                report(name, arguments.frames)


if __name__ == "__main__":
    main()
