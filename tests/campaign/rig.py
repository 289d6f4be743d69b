"""A small simulated table, masks for it, and campaign files."""

import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np

from labctl.analysis.results import results_of
from labctl.campaign.journal import Journal
from labctl.devices.bench_file import load_bench
from labctl.store.masks import save_mask
from labctl.store.measurements import database_path, list_measurements, load_measurements
from tests.measuring.tables import LASER_AND_METER, NOISY_CAMERA, bench_file, mask_for

# Noisy and imperfect, so that results agree only if the same frames are taken.
SIMULATION = {
    "camera": NOISY_CAMERA,
    "light": {"photons_per_pixel_s": 2e5, "meter_noise": 0.001},
    "aberration_rad": 0.3,
}


def table(folder, name="table", **changes):
    return load_bench(bench_file(folder, name, simulation=SIMULATION, **LASER_AND_METER | changes))


def store_masks(config, count=3, images=120):
    """Called m0, m1, ... They give the same readings, but differ in their offset and so in their hash."""
    # With a typical gap stored, a runner needs no torch, and so starts sooner.
    base = replace(mask_for(config.geometry(), images), typical_gap=0.1)
    for number in range(count):
        save_mask(replace(base, name=f"m{number}", phase_rad=base.phase_rad + np.float32(number / 7)))
    return [f"m{number}" for number in range(count)]


def campaign_file(folder, stem="study", reference=(), sweeps=(), **values):
    def lines(table):
        return "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items() if value is not None)

    text = lines({"bench": "table.toml", "images": 30, "batch_images": 10} | values)
    text += "[reference]\n" + lines({"images": 10, "every": 2} | dict(reference))
    text += "".join("[[sweep]]\n" + lines(sweep) for sweep in sweeps)
    (folder / f"{stem}.toml").write_text(text, "utf-8")
    return folder / f"{stem}.toml"


def results(name="study"):
    return results_of(Journal.existing(name))


def events(name="study"):
    return "\n".join(text for _, text in Journal.existing(name).events())


def everything_stored():
    """Every row of the workspace, references included, apart from when it was taken and for how long."""
    with closing(sqlite3.connect(database_path())) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    return [
        each.report() | {"uid": 0, "taken_at": 0, "seconds": 0, "readings": each.bench_readings.tobytes()}
        for each in load_measurements(each.id for each in list_measurements())
    ]
