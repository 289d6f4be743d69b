"""Things to put in a workspace, and what a workspace holds, read without the code under test."""

import hashlib
import json
import os
import sqlite3
import zipfile
from contextlib import closing
from dataclasses import replace

import numpy as np
from typer.testing import CliRunner

import labctl
from labctl.cli.main import app
from labctl.files import write_file
from labctl.store.calibration import Calibration
from labctl.store.calibrations import StepResult, list_results, save_result
from labctl.store.frames import frames_path
from labctl.store.masks import save_mask
from labctl.store.origin import Origin


def command(*words, answer=None):
    """Runs a command in this process, and returns its result."""
    return CliRunner().invoke(app, list(map(str, words)), input=answer, catch_exceptions=False)


def give_frames(measurement):
    path = frames_path(measurement.uid)
    path.parent.mkdir(exist_ok=True)
    np.savez(path, frame_0_0=np.arange(4, dtype=np.uint16).reshape(2, 2), dark_0_0=np.zeros((2, 2), "f4"))
    record = {
        "format_version": 1,
        "which": "all",
        "crop": [0, 0, 2, 2],
        "registration": {"centre_px": [1, 1], "pixels_per_neuron": 1},
        "saturation_level": 255,
        "exposures_s": {"0": [0.1]},
        "dark_exposures_s": [[0.1]],
    }
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("record.json", json.dumps(record))


def store_another_mask(name, like, seed=0):
    """Stores a mask of other phases than any in the lab's workspace, and returns it."""
    phase_rad = np.random.default_rng(seed).random(like.phase_rad.shape, np.float32)
    mask = replace(like, name=name, phase_rad=phase_rad, origin=Origin(recipe="own"), twin_readings={})
    save_mask(mask)
    return mask


def store_replaced_result(day):
    """Stores a camera step's result from before the lab's calibration, which nothing uses. Returns its id."""
    result_id = f"202001{day:02}-000000-camera-0000"
    calibration = Calibration(results={"camera": result_id})
    values = {"id": result_id, "created": StepResult.time_of(result_id).isoformat()}
    save_result(list_results()[-1].changed(**values, calibration=calibration.id), calibration.document, {})
    return result_id


def old_file(path, content="something"):
    write_file(path, content)
    os.utime(path, (1e9, 1e9))
    return path


def files_in(folder):
    """Returns a hash of each file, by its path, apart from locks and SQLite's side files."""
    hashes = {}
    for path in sorted(folder.rglob("*")):
        if path.is_file() and not path.name.endswith((".lock", "-wal", "-shm")):
            hashes[path.relative_to(folder).as_posix()] = hashlib.sha256(path.read_bytes()).hexdigest()
    return hashes


def sql(path, query):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(query).fetchall()


def mask_hashes():
    return {record["name"]: record["content_hash"] for record in labctl.list_masks()}


def measured_masks():
    return {each.id: each.mask for each in labctl.list_measurements()}


def assert_no_name_misleads():
    """Every name in a record is that of the very mask that it meant, or of none."""
    hashes = {name.casefold(): content_hash for name, content_hash in mask_hashes().items()}
    links = [(each.mask, each.mask_hash) for each in labctl.list_measurements()]
    for record in labctl.list_masks():
        if "parent" in record["origin"]:
            links.append((record["origin"]["parent"], record["origin"]["parent_hash"]))
    for name, content_hash in links:
        assert hashes.get(name.casefold(), content_hash) == content_hash, name
