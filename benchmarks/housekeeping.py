"""The time and memory of the commands that tidy up and hand over, each as a whole command.

    python benchmarks/housekeeping.py [--scale 10] [--home FOLDER]

At a scale of 1 the workspace has 100 masks of 3 x 200 x 200 neurons, 1,000 measurements of 1,000 images,
25 calibration results, and a campaign of 200 points. The bundled mask and its parent have 200 of the
measurements. The records are made up, since their values do not change the time.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import psutil
from runs import row, watch

import labctl
from labctl.campaign.entries import BenchEntry, CampaignPoint, key_prefix
from labctl.campaign.journal import Journal
from labctl.learning.datasets import Split
from labctl.store.calibration import Calibration
from labctl.store.calibrations import StepResult, save_result
from labctl.store.catalogue import mask_path
from labctl.store.database import writing
from labctl.store.mask import HeldOut, Mask
from labctl.store.masks import save_mask
from labctl.store.measurement import Measurement, MeasurementSummary
from labctl.store.measurement_format import MEASUREMENTS
from labctl.store.measurements import database_path, insert_measurement
from labctl.store.origin import AdaptedOrigin
from labctl.store.records import store_with_changes

IMAGES = 1000
CLASSES = tuple("0123456789")
RANDOM = np.random.default_rng(0)


def store_results(count):
    """Stores calibration results with 4 MB of frames each, and returns them."""
    frames = RANDOM.poisson(200, (50, 200, 200)).astype(np.uint16)
    results = []
    for number in range(count):
        result_id = f"20260101-000000-camera-{number:04x}"
        calibration = Calibration(results={"camera": result_id})
        result = StepResult(
            id=result_id,
            created=f"2026-01-01T00:00:00.{number:06}+00:00",
            bench="sim",
            simulated=True,
            step="camera",
            plan="camera",
            quality="counts",
            before=2,
            after=1,
            adopted=True,
            frames=len(frames),
            flushed_frames=0,
            seconds=1,
            depends_on=[],
            table={},
            started_from={},
            calibration=calibration.id,
            labctl=labctl.__version__,
        )
        save_result(result, calibration.document, {"frames": frames})
        results.append(result)
    return results


def store_masks(count, calibration):
    """Stores the masks `parent` and `adapted`, which it returns, and copies under other hashes."""
    geometry = labctl.Geometry()
    split = Split(RANDOM.integers(0, 256, (10_000, 28, 28), np.uint8), RANDOM.integers(0, 10, 10_000))
    held_out = HeldOut("mnist", CLASSES, split, split, np.arange(50_000, dtype=np.uint64))
    readings = dict.fromkeys(("validation", "test"), RANDOM.random((10_000, 10), np.float32))
    phase_rad = RANDOM.random(geometry.phase_shape, np.float32)
    parent = Mask("parent", phase_rad, geometry, held_out=held_out, readings=readings)
    origin = AdaptedOrigin(
        parent="parent",
        parent_hash=parent.content_hash,
        bench="sim",
        simulated=True,
        calibration=calibration,
        table="",
        placements=(),
        seed=0,
        effort=1,
    )
    adapted = replace(parent, name="adapted", phase_rad=2 * phase_rad, origin=origin, twin_readings=readings)
    save_mask(parent)
    save_mask(adapted)
    source = mask_path("parent")
    for number in range(count - 2):
        store_with_changes(source, source.with_stem(f"mask{number}"), {"content_hash": str(number)})
    return parent, adapted


def made_up_measurement(mask, mask_hash, calibration):
    """Returns a measurement with readings of its own, and the same images as all others."""
    values = {field.name: 0 for field in fields(MeasurementSummary)}
    values |= {"taken_at": "2026-01-01T00:00:00+00:00", "mask": mask, "mask_hash": mask_hash, "bench": "sim"}
    values |= {"corrections": "all", "calibration": calibration, "compared_with": "model"}
    values["uid"] = RANDOM.bytes(16).hex()
    values |= {"dataset": "mnist", "split": "test", "images": IMAGES, "gap_interval": (0, 0)}
    return Measurement(
        **values,
        class_names=CLASSES,
        provenance={"images_sha256": "", "acquisition_id": RANDOM.bytes(2500).hex()},
        image_indices=np.arange(IMAGES),
        labels=np.arange(IMAGES) % 10,
        sim_readings=np.ones((IMAGES, 10), np.float32),
        bench_readings=RANDOM.random((IMAGES, 10), np.float32),
        exposures_s=np.ones(IMAGES, np.float32),
        powers_w=RANDOM.random(IMAGES, np.float32),
    )


def store_measurements(count, masks, calibrations, campaign_id):
    """Stores a fifth of them for `masks`, a fifth for a campaign, and the rest for `mask2` to `mask4`."""
    with writing(database_path(), MEASUREMENTS) as database:
        for number in range(count // 5):
            calibration = calibrations[number % len(calibrations)]
            mask = masks[number % 2]
            insert_measurement(database, made_up_measurement(mask.name, mask.content_hash, calibration), None)
            key = key_prefix(campaign_id, "sim", f"step {number}.0")
            insert_measurement(database, made_up_measurement("mask1", "1", calibration), key)
            for other in ("2", "3", "4"):
                insert_measurement(database, made_up_measurement(f"mask{other}", other, calibration), None)


def fill_workspace(scale):
    """Makes the whole workspace, and returns the id of a calibration result that nothing uses."""
    results = store_results(25 * scale)
    calibrations = [result.calibration for result in results[-5 * scale :]]
    masks = store_masks(100 * scale, calibrations[-1])
    journal = Journal.called("study")
    journal.create(
        name="study",
        file=Path("study.toml"),
        contents={},
        default_bench=None,
        benches=[BenchEntry("sim", simulated=True, config={}, reference_candidates=[])],
        trainings=[],
        points=[(CampaignPoint("sim", "mask1", "all", repeat=number), 1) for number in range(200 * scale)],
    )
    store_measurements(1000 * scale, masks, calibrations, journal.campaign().id)
    return results[0].id


def timed(home, *arguments):
    """Runs a command in the workspace `home`, and prints its processor time and its peak memory."""
    command = [sys.executable, "-m", "labctl", *arguments]
    environment = os.environ | {"LABCTL_HOME": str(home), "OMP_NUM_THREADS": "1"}
    before = os.times()
    with psutil.Popen(command, cwd=home.parent, env=environment, stdout=subprocess.DEVNULL) as job:
        cpu_s, peak_gb = watch(job)
    if job.returncode:
        raise subprocess.CalledProcessError(job.returncode, command)
    # Where the system counts a child's time, that is exact. `watch` misses the last tenth of a second.
    cpu_s = max(cpu_s, sum(os.times()[2:4]) - sum(before[2:4]))
    row(" ".join(arguments), f"{cpu_s:.2f} s", f"{peak_gb:.2f} GB")


def main():
    """Prints one row for each command."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scale", type=int, default=1, help="multiplies the number of every record")
    parser.add_argument("--home", type=Path, help="the folder in which to make the temporary workspace")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.home) as temporary:
        home = Path(temporary, "home").resolve()
        os.environ["LABCTL_HOME"] = str(home)
        unused_result = fill_workspace(arguments.scale)
        row("Command", "Processor time", "Peak memory")
        timed(home, "disk")
        timed(home, "masks", "note", "adapted", "for figure 3")
        timed(home, "masks", "compare", "adapted", "parent")
        timed(home, "masks", "rename", "parent", "base")
        timed(home, "bundle", "export", "adapted", "adapted.zip")
        for _ in ("into an empty workspace", "again"):
            timed(home.with_name("other"), "bundle", "import", "adapted.zip")
        timed(home, "masks", "delete", "base", "--yes")
        timed(home, "measurements", "delete", "--mask", "mask2", "--yes")
        timed(home, "calibrations", "delete", unused_result, "--yes")
        timed(home, "campaign", "delete", "study", "--with-measurements", "--yes")
        timed(home, "prune", "--yes")


if __name__ == "__main__":
    main()
