"""Frames a second that the simulated benches compute, through the service and in this process.

python benchmarks/sim_rate.py [--frames 600] [BENCH ...]
"""

import argparse
import os
import statistics
import tempfile
import time

import numpy as np

from labctl.acquire.corrections import Corrections
from labctl.devices.bench import Bench
from labctl.devices.bench_file import load_bench
from labctl.devices.control import BenchControl
from labctl.devices.levels import layer_pattern
from labctl.learning.datasets import load_dataset
from labctl.measuring.photometer import Photometer
from labctl.service.connection import connect

ROUNDS = 3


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benches", nargs="*", default=["sim", "sim-ideal", "sim-folded"])
    parser.add_argument("--frames", type=int, default=600)
    arguments = parser.parse_args()
    print(f"Simulated frames/s on {os.cpu_count()} cores: median (least to most) of {ROUNDS} rounds")
    with tempfile.TemporaryDirectory() as home:
        os.environ["LABCTL_HOME"] = home
        for name in arguments.benches:
            config = load_bench(name)
            if not config.simulated:
                parser.error(f"{name} is not a simulated bench")
            for route, opened in (("through the service", connect), ("in this process", Bench)):
                with opened(config) as bench:
                    found = rates(bench, arguments.frames)
                spread = f"({min(found):.1f} to {max(found):.1f})"
                print(f"{name:<12} {route:<20} {statistics.median(found):6.1f} {spread}")


if __name__ == "__main__":
    main()
