"""Journals that are old, damaged or read-only, and measurements that are gone."""

import json
import os
import shlex
import sqlite3
from contextlib import closing

import pytest
from typer.testing import CliRunner

import labctl
from labctl import LabctlError
from labctl.campaign.file import read_campaign
from labctl.campaign.journal import Journal
from labctl.campaign.links import campaigns_by_measurement
from labctl.campaign.plan import make_plan
from labctl.campaign.runner import start
from labctl.cli.main import app
from labctl.store.measurements import database_path, save_measurement
from tests.campaign.made_up import MadeUpCampaign
from tests.campaign.rig import campaign_file, results, table
from tests.campaign.test_survival import Crash, crash_at
from tests.measuring.records import record
from tests.released.archive import unpack_released


def replace_measurements():
    """Deletes the workspace's measurements, and takes others until their ids have recurred."""
    count = len(labctl.list_measurements())
    database_path().unlink()
    for seed in range(count):
        save_measurement(record(seed), key=f"another campaign/table/step {seed}.0/")


def stored_version(name):
    with closing(sqlite3.connect(Journal.called(name).path)) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


def test_a_recurring_id_is_not_taken_for_a_result(tmp_path, masks):
    MadeUpCampaign(tmp_path).add(1)
    assert campaigns_by_measurement(["study"]) == {1: "study"}
    replace_measurements()
    assert campaigns_by_measurement(["study"]) == {}
    for attempt in (labctl.report_campaign, lambda name: labctl.export_campaign(name, tmp_path / "out.csv")):
        with pytest.raises(LabctlError, match="no longer in") as refusal:
            attempt("study")
    if os.name != "nt":
        hint = shlex.split(str(refusal.value).partition("again: labctl ")[2])
        assert CliRunner().invoke(app, [*hint, "--dry-run"]).exit_code == 0


def test_a_recurring_id_is_not_taken_for_the_baseline(tmp_path, served, masks):
    with pytest.raises(Crash):
        labctl.run_campaign(campaign_file(tmp_path, mask="m0"), progress=crash_at(0))
    replace_measurements()
    with pytest.raises(LabctlError, match="no longer in"):
        labctl.resume_campaign("study")


def test_a_released_journal_is_migrated_and_its_ids_are_verified(tmp_path, monkeypatch):
    unpack_released(tmp_path, monkeypatch)
    assert stored_version("finished") == 1
    assert len(results("finished")) == 3
    assert stored_version("finished") == 2
    replace_measurements()
    with pytest.raises(LabctlError, match="no longer in"):
        labctl.export_campaign("finished", "out.csv")
    with pytest.raises(LabctlError, match="no longer in"):
        labctl.resume_campaign("interrupted")


def test_a_read_only_workspace_is_listed_reported_and_exported(tmp_path, monkeypatch):
    workspace = unpack_released(tmp_path, monkeypatch) / "workspace"
    before = {path: path.read_bytes() for path in workspace.rglob("*") if path.is_file()}

    # Permissions do not bind an administrator, so the refusals are made here.
    def refuse(*arguments, **options):
        raise PermissionError

    monkeypatch.setattr("os.access", lambda path, mode: mode != os.W_OK or "workspace" not in str(path))
    monkeypatch.setattr("labctl.campaign.journal.FileLock", refuse)
    monkeypatch.setattr("labctl.analysis.report.PRINT_DPI", 20)
    listed = json.loads(CliRunner().invoke(app, ["campaign", "status", "--json"]).stdout)
    assert [each["state"] for each in listed["campaigns"]] == ["finished", "stopped"]
    assert labctl.export_campaign("finished", "out.csv") == 3
    with pytest.raises(LabctlError, match=r"read-only.*labctl campaign report finished --out report"):
        labctl.report_campaign("finished")
    assert "its parent</td>" in labctl.report_campaign("finished", "report").page.read_text("utf-8")
    assert {path: path.read_bytes() for path in workspace.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("kept_bytes", [0, 1, 50, 4096, 20_000, -100])
def test_a_truncated_journal_is_named_and_hides_no_other(tmp_path, masks, kept_bytes):
    MadeUpCampaign(tmp_path, "sound")
    path = MadeUpCampaign(tmp_path, "cut").journal.path
    path.write_bytes(path.read_bytes()[:kept_bytes])
    listed = CliRunner().invoke(app, ["campaign", "status"], catch_exceptions=False)
    assert listed.exit_code == 0
    assert "sound" in listed.stdout
    assert str(path) in listed.stderr
    with pytest.raises(LabctlError, match="Restore it from a copy"):
        labctl.campaign_status("cut")
    with pytest.raises(LabctlError, match="Did you mean sound"):
        labctl.campaign_status("sond")


def test_a_file_with_no_bench_takes_the_chosen_one_and_keeps_it(tmp_path, served, masks, monkeypatch):
    file = campaign_file(tmp_path, mask="m0", bench=None)
    monkeypatch.setenv("LABCTL_BENCH", served.file)
    with pytest.raises(Crash):
        labctl.run_campaign(file, progress=crash_at(0))
    monkeypatch.setenv("LABCTL_BENCH", table(tmp_path, "other").file)
    assert labctl.plan_campaign(file).simulated_benches == ["other"]
    assert [bench.name for bench in labctl.resume_campaign("study").benches] == ["table"]
    assert [bench.name for bench in labctl.run_campaign(file).benches] == ["table"]
    assert results()[0].measurement.bench == "table"


def test_repeats_of_a_point_find_each_others_adapted_masks(tmp_path, masks):
    journal = Journal.called("study")
    file = campaign_file(tmp_path, mask=["m0", "m1"], adapt=True, calibrate=True, repeats=2)
    start(journal, "study", make_plan(read_campaign(file)))
    adapted = []
    while pending := journal.next_point("table"):
        if pending.point.adapt:
            adapted.append((pending.point, f"{pending.point.mask} at step {pending.number}"))
            journal.set_adapted_mask(pending, adapted[-1][1])
        journal.fail_point(pending, "It is not measured here.")
    for point, _ in adapted:
        own = [name for other, name in reversed(adapted) if other.mask == point.mask]
        assert len(own) == 2
        assert journal.adapted_masks(point) == own
