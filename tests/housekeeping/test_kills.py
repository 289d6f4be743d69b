"""A command that is killed at any step loses nothing else, and leaves a whole workspace."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import labctl
from labctl.campaign.journal import Journal
from labctl.campaign.links import require_measurements
from labctl.store.calibrations import read_results
from labctl.store.frames import frames_path
from labctl.store.measurements import load_measurements
from tests.housekeeping.workspaces import (
    assert_no_name_misleads,
    files_in,
    mask_hashes,
    measured_masks,
    old_file,
    sql,
    store_another_mask,
    store_replaced_result,
)

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="each run is a fork of one process")

ROOT = Path(__file__).parents[2]


def holdings(workspace):
    """Reads all that the workspace holds, which fails if any of it is damaged, and returns what that is."""
    things = {("mask", labctl.load_mask(name).phase_rad.tobytes()) for name in mask_hashes()}
    for each in load_measurements(measured_masks()):
        things.add(("measurement", each.uid, each.bench_accuracy, each.bench_readings.tobytes()))
        if frames_path(each.uid).exists():
            things.add(("frames", frames_path(each.uid).read_bytes()))
    results, errors = read_results()
    assert not errors
    things |= {("calibration", result.file.read_bytes()) for result in results}
    for journal in Journal.in_workspace():
        require_measurements(journal)
        things.add(("campaign", journal.campaign().id, len(journal.measured_points())))
    for database in workspace.rglob("*.sqlite"):
        assert sql(database, "PRAGMA integrity_check") == [("ok",)]
    things |= {("user's", *item) for item in files_in(workspace).items() if "mine" in item[0]}
    assert_no_name_misleads()
    return things


def names():
    parents = {record["name"]: record["origin"].get("parent") for record in labctl.list_masks()}
    benches = {each.bench for each in (*labctl.list_measurements(), *read_results()[0])}
    return parents, sorted(measured_masks().values()), benches


@pytest.fixture
def killed(tmp_path, monkeypatch):
    """Yields each workspace that a kill can leave, as the test's own, once it has been found whole."""

    def each_state(workspace, *words, at_least):
        before = holdings(workspace)
        command = [sys.executable, "-m", "tests.housekeeping.killer", workspace, tmp_path / "killed", *words]
        subprocess.run(command, cwd=ROOT, check=True, timeout=300)
        *states, finished = sorted((tmp_path / "killed").iterdir(), key=lambda path: int(path.name))
        assert len(states) >= at_least
        monkeypatch.setenv("LABCTL_HOME", str(finished))
        after = holdings(finished)
        outcome = (after, names())
        last_files = None
        for state in states:
            # A kill inside a transaction often leaves the very same bytes as the one before it.
            files = (files_in(state), [log.read_bytes() for log in sorted(state.rglob("*-wal"))])
            if files == last_files:
                continue
            last_files = files
            monkeypatch.setenv("LABCTL_HOME", str(state))
            assert before & after <= holdings(state) <= before | after, f"killed at step {state.name}"
            yield state, outcome

    return each_state


@pytest.fixture
def small_lab(lab):
    """The lab with fewer masks to read after each kill, and with files of the user's own."""
    for path in (lab / "masks").iterdir():
        if path.stem not in ("trained", "adapted"):
            path.unlink()
    for folder in ("data", "held-out", "checkpoints", "campaigns/finished-05343e98"):
        old_file(lab / folder / "mine.txt")
    return lab


def test_renaming(small_lab, killed):
    for state, outcome in killed(small_lab, "masks", "rename", "trained", "base", at_least=7):
        # At no moment does a record name a mask that is not there.
        assert {measured_masks()[3], labctl.load_mask("adapted").origin.parent} <= mask_hashes().keys()
        labctl.rename_mask("trained", "base")
        assert (holdings(state), names()) == outcome


def test_deleting_a_mask(small_lab, killed):
    for state, outcome in killed(small_lab, "masks", "delete", "trained", "--yes", at_least=5):
        if "trained" in mask_hashes():
            labctl.delete_mask("trained")
        assert holdings(state) == outcome[0]
        store_another_mask("trained", like=labctl.load_mask("adapted"))
        assert_no_name_misleads()


def test_deleting_measurements(small_lab, killed):
    for _ in killed(small_lab, "measurements", "delete", "3", "4", "--yes", at_least=5):
        assert measured_masks().keys() & {3, 4} in ({3, 4}, set())


def test_deleting_calibration_results(small_lab, killed):
    ids = [store_replaced_result(day) for day in (1, 2)]
    assert list(killed(small_lab, "calibrations", "delete", *ids, "--yes", at_least=2))


def test_deleting_a_campaign(small_lab, killed):
    words = ("campaign", "delete", "finished", "--with-measurements", "--yes")
    for _ in killed(small_lab, *words, at_least=5):
        with suppress(labctl.LabctlError):
            labctl.delete_campaign("finished")
        assert [journal.campaign().name for journal in Journal.in_workspace()] == ["interrupted"]


def test_pruning(small_lab, killed):
    store_replaced_result(1)
    labctl.delete_campaign("finished", with_measurements=True)
    old_file(small_lab / "checkpoints" / f"{32 * 'a'}.pt")
    old_file(small_lab / "masks" / f".{32 * 'b'}.partial")
    for state, outcome in killed(small_lab, "prune", "--yes", at_least=4):
        labctl.prune()
        assert (holdings(state), names()) == outcome
        assert labctl.disk_usage().prunable_bytes == 0


def test_importing_a_bundle(other_pc, lab, killed, monkeypatch):
    monkeypatch.setenv("LABCTL_HOME", str(lab))
    like = labctl.load_mask("own")
    monkeypatch.setenv("LABCTL_HOME", str(other_pc))
    store_another_mask("trained", like)
    bundle = Path("adapted.zip").absolute()
    for state, outcome in killed(other_pc, "bundle", "import", bundle, at_least=25):
        imported = labctl.import_bundle(bundle)
        assert (holdings(state), names()) == outcome
        assert imported.masks == {"trained": "trained-2", "adapted": "adapted"}
        assert labctl.load_bench(imported.bench).in_workspace().name == "table"
        assert (state / "benches/bench-table/calibration.zip").exists()
