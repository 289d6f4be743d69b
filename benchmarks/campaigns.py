"""How busy a campaign keeps its bench, and how its commands cope with 10,000 measurements.

    python benchmarks/campaigns.py busy [--masks 3] [--images 1000]
    python benchmarks/campaigns.py scale [--measurements 10000]

Each works in a temporary workspace.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

import labctl
from labctl.campaign.file import read_campaign
from labctl.campaign.journal import Journal
from labctl.campaign.plan import make_plan
from labctl.campaign.runner import start
from labctl.devices.bench import Bench
from labctl.service.hosting import serve_bench
from labctl.store.database import writing
from labctl.store.masks import save_mask
from labctl.store.measurement_format import MEASUREMENTS
from labctl.store.measurements import database_path, insert_measurement


def trained_masks(count):
    """One brief training under several names: neither figure depends on how good a mask is."""
    labctl.train("demo", "roughness", name="m0", start="flat", steps=10, basis_size=(12, 12), two_pi="none")
    mask = labctl.load_mask("m0")
    for number in range(1, count):
        save_mask(replace(mask, name=f"m{number}"))
    return [f"m{number}" for number in range(count)]


def command(*arguments):
    """Its wall time, its processor time and its peak memory in GB."""
    started_s, peak, cpu_s = time.perf_counter(), 0, 0
    words = [sys.executable, "-m", "labctl", "campaign", *map(str, arguments)]
    with psutil.Popen(words, stdout=subprocess.DEVNULL) as job:
        while job.poll() is None:
            try:
                peak, cpu_s = max(peak, job.memory_info().rss), sum(job.cpu_times()[:2])
            except psutil.Error:
                break
            time.sleep(0.02)
    assert job.returncode == 0
    return time.perf_counter() - started_s, cpu_s, peak / 1e9


def busy(folder, options):
    """The service runs here, and counts the time in which it shows, settles and exposes."""
    file, spans = folder / "busy.toml", []
    file.write_text(f"mask = {json.dumps(trained_masks(options.masks))}\nimages = {options.images}\n")

    def timed(method):
        def run(*arguments):
            started_s = time.perf_counter()
            try:
                return method(*arguments)
            finally:
                spans.append((started_s, time.perf_counter()))

        return run

    Bench.expose, Bench.show = timed(Bench.expose), timed(Bench.show)
    with serve_bench(labctl.load_bench("sim")):
        wall_s, cpu_s, _ = command("run", file)
    busy_s, attended_s = sum(end - begin for begin, end in spans), spans[-1][1] - spans[0][0]
    print(f"The simulated bench was busy for {busy_s:.1f} s, and the runner used {cpu_s:.1f} s of a core.")
    print(f"  {busy_s / attended_s:.1%} of the {attended_s:.1f} s from its first frame to its last")
    print(f"  {busy_s / wall_s:.1%} of the command's {wall_s:.1f} s, starting Python included")


def scale(folder, options):
    """The measurements are made up: each of another mask, on one of three benches."""
    (name,) = trained_masks(1)
    file = folder / "large.toml"
    file.write_text(f'mask = "{name}"\nrepeats = {options.measurements}\n')
    journal = Journal.called("large")
    start(journal, "large", make_plan(read_campaign(file)))
    real, rng = labctl.measure(name, "sim-ideal", images=1000), np.random.default_rng(0)
    settings, steps = labctl.load_mask(name).origin.settings, []
    # In one transaction each, since ten thousand would take minutes.
    with writing(database_path(), MEASUREMENTS) as database:
        for number in range(options.measurements):
            roughness, (noise, margin, jumps) = rng.uniform(1e4, 8e4), rng.random(3).tolist()
            gap, readings = roughness / 1e5 + 0.1 * noise, rng.random((2, 1000, 10), np.float32)
            made_up = replace(
                real,
                uid=f"{number:032x}",
                mask_hash=str(number),
                bench=f"bench {number % 3}",
                roughness=roughness,
                displayed_roughness=roughness * (1 + noise),
                efficiency=margin * jumps,
                gap=gap,
                gap_interval=(gap - 0.03, gap + 0.03),
                bench_accuracy=1 - gap,
                sim_readings=readings[0],
                bench_readings=readings[1],
            )
            facts = {"two_pi_jumps": jumps, "margin": margin, "twin_gap": gap + margin / 9, "seed": 0}
            facts |= {"recipe": "roughness", "roughness_before_two_pi": roughness, "model_accuracy": 0.9}
            facts["settings"] = settings | {
                "roughness_weight": number // 100,
                "efficiency_weight": number % 10,
            }
            measurement_id = insert_measurement(database, made_up, None)
            steps.append((measurement_id, made_up.uid, json.dumps(facts), number + 1))
    with journal._writing() as database:
        query = (
            "UPDATE steps SET state = 'done', seconds = 1, measurement = ?, measurement_uid = ?, facts = ? "
            "WHERE id = ?"
        )
        database.executemany(query, steps)
        database.execute(
            "INSERT INTO checks (bench, epoch, mask, measurement, measurement_uid, change, drifted, seconds) "
            "SELECT bench, 0, 'm0', measurement, measurement_uid, 0.01, 0, 1 FROM steps WHERE id % 5 = 0"
        )
    print(f"{options.measurements:,} measurements take {database_path().stat().st_size / 1e6:.0f} MB")
    print("| Command | Seconds | Processor seconds | Peak GB |\n|---|---|---|---|")
    for title, arguments in {
        "status": ["status", "large"],
        "report": ["report", "large"],
        "export to CSV": ["export", "large", folder / "large.csv"],
        "export to netCDF": ["export", "large", folder / "large.nc"],
    }.items():
        print("| {} | {:.1f} | {:.1f} | {:.2f} |".format(title, *command(*arguments)), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["busy", "scale"])
    parser.add_argument("--masks", type=int, default=3)
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--measurements", type=int, default=10_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LABCTL_HOME"] = folder
        {"busy": busy, "scale": scale}[options.part](Path(folder), options)
