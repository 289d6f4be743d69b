"""Times a measurement beside the bare frames that it needs, and the store with 10,000 measurements in it.

    labctl demo
    python benchmarks/measuring.py [--mask run42] [--bench sim]

The measurements go to a temporary workspace.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace

import numpy as np

from labctl.api.measuring import measure
from labctl.devices.levels import input_pattern
from labctl.optics.encoding import input_amplitude
from labctl.service.connection import connect
from labctl.store.masks import load_mask
from labctl.store.measurements import database_path, load_measurement, save_measurement


def timed(job):
    started_s, started_cpu_s = time.perf_counter(), time.process_time()
    result = job()
    return result, time.perf_counter() - started_s, time.process_time() - started_cpu_s


def time_bench(mask, bench_name, images):
    with connect(bench_name) as bench:
        result, measure_s, cpu_s = timed(lambda: measure(mask, bench, images=images))
        config = bench.status().config
        shown = mask.held_out.test.images[result.image_indices]
        patterns = [input_pattern(config, input_amplitude(image, mask.geometry)) for image in shown]
        if bench.shutter:
            bench.shutter.set_open(True)
        frames = bench.acquire(patterns, result.exposure_s, regions=mask.geometry.detectors)
        _, bare_s, _ = timed(lambda: list(frames))
    print(f"Bench {result.bench}{' (simulated)' * result.simulated}, {result.images:,} images")
    print(f"  measure      {result.images / measure_s:8.1f} images/s, from {result.frames:,} frames")
    print(f"  bare frames  {result.images / bare_s:8.1f} images/s")
    print(f"  ratio        {bare_s / measure_s:8.2f}")
    print(f"  client CPU   {1e3 * cpu_s / result.images:8.2f} ms an image")
    return result


def time_store(result, count):
    random = np.random.default_rng(0)

    def save_all():
        for _ in range(count):
            readings = random.random(result.bench_readings.shape, np.float32)
            save_measurement(replace(result, bench_readings=readings, powers_w=readings[:, 0]))

    _, save_s, _ = timed(save_all)
    _, load_s, _ = timed(lambda: [load_measurement(number + 1) for number in range(count)])
    megabytes = database_path().stat().st_size / 1e6
    print(f"Store, {count:,} measurements of {result.images:,} images: {megabytes:.0f} MB")
    print(f"  save         {1e3 * save_s / count:8.2f} ms each")
    print(f"  load         {1e3 * load_s / count:8.2f} ms each")
    for arguments in (["list"], ["list", "--last", "0", "--json"]):
        command = [sys.executable, "-m", "labctl", "measurements", *arguments]
        _, list_s, _ = timed(lambda command=command: subprocess.check_output(command))
        print(f"  {list_s:.2f} s: labctl measurements {' '.join(arguments)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mask", default="run42")
    parser.add_argument("--bench", default="sim")
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--measurements", type=int, default=10_000)
    options = parser.parse_args()
    mask = load_mask(options.mask)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LABCTL_HOME"] = folder
        time_store(time_bench(mask, options.bench, options.images), options.measurements)


if __name__ == "__main__":
    main()
