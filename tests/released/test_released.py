"""What users stored with labctl 0.1.0 still opens, and keeps its identities. Never change a pinned value."""

import csv
import io
import json
import re
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import labctl
from labctl.acquire.corrections import Corrections
from labctl.cli.main import app
from labctl.learning.recipes import get_recipe
from labctl.store.calibration import Calibration
from labctl.store.calibrations import list_results, load_document
from labctl.store.identity import training_key
from tests.released.archive import ARCHIVE, unpack_released

BENCH = "table.toml"
CONTENT_HASHES = {
    "trained": "786ae8d4f3a72301e68e7f0ec3c128e6160f6f89afcb94750ded77e71ee732e8",
    "imported": "f8ffc2793ec07dfb355a14f059b009407974f87e3f9b2d78c5a1eaf62f1e8959",
    "bare": "b26d0e9590aa2b5399e5e83f6b98fb215304d75e45030a00f11e335e941a3130",
    "own": "e28f8210276ff0ee38797ea1566568d2894eae7fe1df849a399e9797e8e39da5",
    "adapted": "0acac5218297b2f92aa88995932510f40dc114b21aa805c570e34cf0183b5d98",
}
DATA_HASH = "5ccc841884feaa7abd11dd659aad9f58410f544ee3cf6dd589db8b8f8efd8c19"
TRAINING_KEY = "760f62401db07a0b1398a71abb18676bc18d6bb4074a5177ace4f52c6d67cfab"
CALIBRATION_IDS = ["0c1d21393c5c", "a816c082bc70", "cf50ab1c96e9", "c970f5a32c05", "8210c2944a17"]
TABLE_HASH = "9a251002b8fd4fa8"
MASKS = 9
MEASUREMENTS = 14


@pytest.fixture(autouse=True)
def lab(tmp_path, monkeypatch):
    return unpack_released(tmp_path, monkeypatch)


def printed(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def members(content):
    """Yields the bytes of every file in a zip archive, and in the archives inside it."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for name in archive.namelist():
            member = archive.read(name)
            if member.startswith(b"PK\x03\x04"):
                yield from members(member)
            else:
                yield member


def exported_rows(campaign):
    labctl.export_campaign(campaign, f"{campaign}.csv")
    with Path(f"{campaign}.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_archive_names_no_folder_of_a_real_pc():
    folders = set()
    for member in members(ARCHIVE.read_bytes()):
        folders.update(re.findall(rb"(/[\w./-]+)/\w+\.(?:npz|toml)", member))
    assert folders == {b"/former-pc/lab"}


def test_masks_keep_their_hashes_and_are_listed_and_shown():
    records = json.loads(printed("masks", "list", "--json"))["masks"]
    assert len(records) == MASKS
    for record in records:
        assert labctl.load_mask(record["name"]).content_hash == record["content_hash"]
    for name, content_hash in CONTENT_HASHES.items():
        assert labctl.load_mask(name).content_hash == content_hash
        assert name in printed("masks", "list")
    assert "97.50%" in printed("masks", "show", "trained")
    assert "trained adapted to bench table" in printed("masks", "show", "adapted")


def test_the_same_training_has_the_same_key():
    mask = labctl.load_mask("trained")
    recipe = get_recipe("robust", steps=40, basis_size=(12, 24))
    assert mask.origin.training_key == TRAINING_KEY
    assert training_key(DATA_HASH, recipe, labctl.geometry_for(4, BENCH), 0) == TRAINING_KEY


def test_calibrations_keep_their_ids_and_the_bench_keeps_its_own():
    results = list_results()
    assert [result.calibration for result in results] == CALIBRATION_IDS
    assert [Calibration.from_document(load_document(result.id)).id for result in results] == CALIBRATION_IDS
    assert results[-1].id in printed("calibrations", "list")
    assert results[-2].id in printed("calibrations", "show", results[-1].id)
    with labctl.connect(BENCH) as bench:
        corrections = Corrections.of(bench)
    assert corrections.level == "all"
    assert corrections.calibration.id == CALIBRATION_IDS[-1]
    assert corrections.table == TABLE_HASH


def test_measurements_keep_their_figures_and_readings():
    entries = labctl.list_measurements()
    assert [entry.id for entry in entries] == list(range(1, MEASUREMENTS + 1))
    assert [(entry.mask, entry.sim_accuracy, entry.bench_accuracy) for entry in entries[:4]] == [
        ("trained", 1, 1),
        ("imported", 16 / 30, 0.6),
        ("trained", 0.975, 1),
        ("adapted", 0.975, 1),
    ]
    for entry in entries:
        loaded = labctl.load_measurement(entry.id)
        assert np.mean(loaded.bench_predictions == loaded.labels) == entry.bench_accuracy
        assert f"mask {entry.mask} on bench table" in printed("measurements", "show", entry.id)
    assert "imported" in printed("measurements", "list", "--bench", BENCH)


def test_every_kind_of_mask_deploys_and_measures_as_it_did():
    with labctl.connect(BENCH) as bench:
        for name in ("trained", "own", "adapted"):
            assert labctl.deploy(name, bench, images=20).bench_accuracy > 0.6
        assert labctl.measure("bare", bench, "demo", images=10).images == 10
        for earlier in map(labctl.load_measurement, (2, 3, 4)):
            level = earlier.corrections
            again = labctl.measure(earlier.mask, bench, images=earlier.images, corrections=level)
            assert again.id > MEASUREMENTS
            assert again.provenance["images_sha256"] == earlier.provenance["images_sha256"]
            assert np.mean(again.bench_predictions == earlier.bench_predictions) >= 0.9


@pytest.mark.parametrize("name", ["trained", "adapted"])
def test_exports_are_imported_and_masks_are_exported(name):
    stored = labctl.load_mask(name)
    labctl.export_mask(name, "again.npz")
    for file in (f"{name}.npz", "again.npz"):
        copy = labctl.import_mask(file, f"from-{file}")
        assert copy.content_hash == CONTENT_HASHES[name]
        assert copy.scores == stored.scores
        assert copy.origin.changed(imported=None) == stored.origin


def test_a_released_mask_is_adapted_with_the_released_twin():
    done = labctl.adapt("trained", BENCH, name="again", dataset="shapes.npz", effort=0.05)
    assert done.calibration == CALIBRATION_IDS[-1]
    assert done.predicted_accuracy >= 0.9


def test_the_finished_campaign_is_exported_and_reported():
    assert labctl.campaign_status("finished").state == "finished"
    assert "interrupted" in printed("campaign", "status")
    rows = exported_rows("finished")
    assert [float(row["bench_accuracy"]) for row in rows] == pytest.approx([20 / 30, 1, 17 / 30])
    printed("campaign", "report", "finished", "--out", "report")
    assert "shapes-npz-baseline-324c46fc" in Path("report/report.html").read_text("utf-8")


def test_the_interrupted_campaign_goes_on_where_it_was_moved_to(lab):
    (journal,) = lab.glob("workspace/campaigns/interrupted-*/journal.sqlite")
    with closing(sqlite3.connect(journal)) as database:
        assert database.execute("SELECT owner FROM batches").fetchall() == [("step 2",)] * 2
    status = labctl.run_campaign("interrupted.toml")
    assert (status.state, status.done, status.failed) == ("finished", 4, 0)
    rows = exported_rows("interrupted")
    assert [int(row["images"]) for row in rows] == [30] * 4
    # 0.1.0 placed a mask's 2π jumps otherwise, so the reference reads as drifted, and the step that awaited
    # it is retaken. Its first take stays in the workspace.
    assert int(rows[0]["retakes"]) == 1
    assert labctl.load_measurement(MEASUREMENTS).mask == rows[0]["mask"]
    recipes = [record["origin"].get("recipe") for record in labctl.list_masks()]
    assert recipes.count("baseline") == 3
