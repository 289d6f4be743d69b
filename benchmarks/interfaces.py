"""Every command, its Python call and the page, at the usual size and at ten times that.

    PYTHONPATH=. python benchmarks/interfaces.py [WORD ...]

Words choose the rows whose titles have them. A command's time includes starting Python; a call's does not.
Calibrating and adapting are in closing_the_gap.py, and a campaign's results in campaigns.py.
"""

import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from urllib.request import urlopen

import numpy as np

import labctl
from labctl.devices.bench import Bench
from labctl.devices.control import Frame
from labctl.learning.datasets import load_dataset
from labctl.service.hosting import serve_bench
from labctl.store.calibration import Calibration
from labctl.store.calibrations import list_results, save_result
from labctl.store.catalogue import mask_path
from labctl.store.database import writing
from labctl.store.masks import save_mask
from labctl.store.measurement_format import MEASUREMENTS
from labctl.store.measurements import database_path, insert_measurement
from labctl.web.app import serve_page
from labctl.web.pictures import shades
from labctl.web.readings import Scene
from tests.measuring.tables import mask_for


def prepare(scale):
    """A workspace, a dataset, a campaign file, and a mask `sized` with `scale` times the default's pixels."""
    side = round(200 * math.sqrt(scale))
    save_mask(mask := mask_for(labctl.Geometry(), 1000, "m"))
    save_mask(mask_for(labctl.geometry_for(10, shape=(side, side)), 20, "sized"))
    original = mask_path("m")
    for number in range(100 * scale):
        shutil.copy(original, original.with_stem(f"copy{number}"))
    measured = labctl.measure(mask, "sim-ideal", images=100)
    with writing(database_path(), MEASUREMENTS) as database:
        for number in range(1000 * scale):
            insert_measurement(database, replace(measured, uid=f"{number:032x}"), None)
    (result,) = labctl.calibrate("sim", ["camera"]).results
    for number in range(50 * scale):
        save_result(result.changed(id=f"{result.id}{number}"), b"{}", {})
    # Shifted copies, since exact repeats would be dropped.
    digits = load_dataset("demo").train
    shifts = [(down, across) for down in (0, 1, -1, 2) for across in (0, 1, -1, 2)]
    images = np.concatenate([np.roll(digits.images, shift, (1, 2)) for shift in shifts])[: 5000 * scale]
    np.savez("own.npz", images=images, labels=np.resize(digits.labels, len(images)))
    Path("sweep.toml").write_text(f'dataset = "demo"\nseed = {json.dumps(list(range(100 * scale)))}\n')
    labctl.export_mask("sized", "sized.npz")
    return mask, result.id


def rows(scale, mask, result_id):
    """Each title, with the command's words and the same in Python."""
    count, tiled = 1000 * scale, mask.held_out.test.take(np.arange(1000 * scale) % len(mask.held_out.test))
    readings = mask.readings | {"test": np.resize(mask.readings["test"], (count, 10))}
    save_mask(replace(mask, name="many", held_out=replace(mask.held_out, test=tiled), readings=readings))
    return {
        "`--help`": ("--help", None),
        "`recipes`": ("recipes", None),
        "`init`": ("init new.toml", None),
        "`keys`": ("keys", None),
        "`doctor` on `sim`": ("doctor", lambda: labctl.doctor()),
        "`focus` on `sim`": ("focus", lambda: labctl.focus()),
        "`align`, to its first frame": ("align --seconds 1e-9", lambda: next(labctl.align())),
        "`masks list`, of 100": ("masks list", labctl.list_masks),
        "`masks show`, 200 x 200": ("masks show sized", lambda: labctl.load_mask("sized")._repr_html_()),
        "`masks export` to npz": ("masks export sized a.npz", lambda: labctl.export_mask("sized", "b.npz")),
        "`masks export` to STL": (
            "masks export sized a.stl --refractive-index 1.7",
            lambda: labctl.export_mask("sized", "b.stl", refractive_index=1.7),
        ),
        "`masks import`": (
            "masks import sized.npz --name a",
            lambda: labctl.import_mask("sized.npz", name="b"),
        ),
        "`train`, 20 steps on 5,000 images": (
            "train --dataset own.npz --recipe roughness --steps 20 --name c",
            lambda: labctl.train("own.npz", "roughness", steps=20, name="d"),
        ),
        "`deploy` on `sim-ideal`": (
            "deploy --mask m --bench sim-ideal",
            lambda: labctl.deploy("m", "sim-ideal"),
        ),
        "`measure` on `sim-ideal`, 1,000 images": (
            "measure --mask many --bench sim-ideal --images all",
            lambda: labctl.measure("many", "sim-ideal", images="all"),
        ),
        "`measurements list`, all of 1,000": ("measurements list --last 0", labctl.list_measurements),
        "`measurements show`": ("measurements show 1", lambda: labctl.load_measurement(1)),
        "`calibrations list`, of 50": ("calibrations list", list_results),
        "`calibrations show`": (f"calibrations show {result_id}", None),
        "`campaign run --dry-run`, 100 points": (
            "campaign run sweep.toml --dry-run",
            lambda: labctl.plan_campaign("sweep.toml"),
        ),
    }


def seconds(work):
    started_s = time.perf_counter()
    work()
    return time.perf_counter() - started_s


def command(words):
    line = [sys.executable, "-m", "labctl", *words.split()]
    return seconds(lambda: subprocess.run(line, check=True, capture_output=True))


def served(scale):
    config = labctl.load_bench("sim")
    with Bench(config) as bench:
        shape = (round(1024 * math.sqrt(scale)),) * 2
        scene = Scene(bench.status().model_copy(update={"camera_shape": shape}), Calibration())
    counts = np.random.default_rng(0).integers(0, 4000, shape, np.uint16)
    frame = Frame(counts, None, 1, {}, 0.01, 4095, None)
    drawing_s = min(
        seconds(lambda: (scene.read(frame), shades(counts, 64, 4095, 4095, True))) for _ in range(5)
    )
    with serve_bench(config), serve_page(config) as address:
        urlopen(address).close()
        return {
            "`status`": (command("status"), None),
            "`laser`": (command("laser"), None),
            "The page: the bench": (None, seconds(lambda: urlopen(f"{address}api/bench").read())),
            "The page: the workspace": (None, seconds(lambda: urlopen(f"{address}api/workspace").read())),
            "The page: a frame of 1024 x 1024": (None, drawing_s),
        }


def timings(scale, chosen):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LABCTL_HOME"] = folder
        os.chdir(folder)
        found = {
            title: (command(words), call and seconds(call))
            for title, (words, call) in rows(scale, *prepare(scale)).items()
            if not chosen or any(word in title for word in chosen)
        }
        found |= {} if chosen else served(scale)
        os.chdir(Path(folder).parent)
    return found


if __name__ == "__main__":
    usual, tenfold = (timings(scale, sys.argv[1:]) for scale in (1, 10))
    print("| Seconds for | Command | At 10x | Python or page | At 10x |\n|---|---|---|---|---|")
    for title, small in usual.items():
        cells = [pair[column] for column in (0, 1) for pair in (small, tenfold[title])]
        print(f"| {title} | {' | '.join('' if cell is None else f'{cell:.3f}' for cell in cells)} |")
