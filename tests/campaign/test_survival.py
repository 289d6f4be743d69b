"""Nothing is lost: kills, a full disk, a changed file and a second runner."""

import errno
import subprocess
import sys

import numpy as np
import pytest

import labctl
from labctl import LabctlError
from labctl.campaign.journal import Journal
from labctl.service.hosting import serve_bench
from labctl.store.measurements import list_measurements
from tests.campaign.kills import drill, kept
from tests.campaign.rig import campaign_file, everything_stored, results, store_masks, table


class Crash(BaseException):
    pass


def crash_at(images):
    def progress(stage, done, total):
        if done >= images:
            raise Crash

    return progress


def test_kills_and_ctrl_c_change_no_reading(tmp_path, monkeypatch):
    fell_at = drill(tmp_path, monkeypatch, ["runner", "server", "ctrl-c"], 2, 120, longest_delay_s=0.05)
    assert fell_at[0] < fell_at[1] < fell_at[2]


def test_a_resume_takes_only_the_batches_that_are_missing(tmp_path, served, masks):
    with pytest.raises(Crash):
        labctl.run_campaign(campaign_file(tmp_path, mask=masks[0]), progress=crash_at(25))
    assert kept(Journal.existing("study")) == (2, 2)
    seen = []
    labctl.resume_campaign("STUDY", progress=lambda stage, done, total: seen.append(done))
    assert (min(seen), max(seen)) == (20, 30)
    assert results()[0].measurement.images == 30


def test_a_crash_between_the_store_and_the_journal_doubles_no_row(tmp_path, served, masks, monkeypatch):
    def crash(*arguments):
        raise Crash

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "end_point", crash)
        with pytest.raises(Crash):
            labctl.run_campaign(campaign_file(tmp_path, mask=masks[0]))
    stored = list_measurements()[-1]
    labctl.resume_campaign("study")
    assert [each.id for each in list_measurements() if each.split == "test"] == [stored.id]
    assert results()[0].measurement.id == stored.id


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_full_disk_stops_it_in_one_line_and_costs_nothing(tmp_path, config, masks, monkeypatch):
    file = campaign_file(
        tmp_path, mask=masks, images=120, batch_images=40, reference={"every": 1, "images": 40}
    )
    with serve_bench(config):
        labctl.run_campaign(file)
    unbroken = everything_stored()
    monkeypatch.setenv("LABCTL_HOME", str(tmp_path / "full"))
    store_masks(config)
    limited = (
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (80_000,) * 2); "
        "from labctl.cli.main import main; main()"
    )
    with serve_bench(config):
        command = [sys.executable, "-B", "-c", limited, "campaign", "run", file]
        ended = subprocess.run(command, capture_output=True, text=True)
        assert (ended.returncode, "Traceback" in ended.stderr) == (1, False)
        assert ended.stderr.endswith("Once that is mended: labctl campaign resume study\n")
        status = labctl.campaign_status("study")
        assert (status.state, status.failed, kept(Journal.existing("study")) > (0, 0)) == ("stopped", 0, True)
        labctl.resume_campaign("study")
    assert everything_stored() == unbroken


def test_a_mask_that_cannot_be_stored_is_not_a_failed_training(tmp_path, served, monkeypatch):
    def no_space(mask):
        raise OSError(errno.ENOSPC, "No space left on device")

    file = campaign_file(tmp_path, dataset="demo", recipe="baseline", steps=2, basis_size=[8, 8])
    with monkeypatch.context() as patch:
        patch.setattr("labctl.campaign.training.save_mask", no_space)
        with pytest.raises(LabctlError, match=r"No space left on device\. Nothing is lost"):
            labctl.run_campaign(file)
    assert labctl.resume_campaign("study").done == 1
    assert labctl.list_masks()[0]["origin"]["resumed_at_step"] == 2


def test_a_changed_file_is_named_and_never_followed(tmp_path, masks):
    file = campaign_file(tmp_path, mask=masks[:2])
    with pytest.raises(Crash):
        labctl.run_campaign(file, progress=crash_at(0))
    campaign_file(tmp_path, mask=masks, images=40)
    table(tmp_path, wavelength_nm=532.1)
    for attempt in (lambda: labctl.resume_campaign("study"), lambda: labctl.run_campaign(file)):
        with pytest.raises(LabctlError) as refusal:
            attempt()
        assert "images was 30 and is 40" in str(refusal.value)
        assert 'sweep 1.mask was ["m0", "m1"] and is ["m0", "m1", "m2"]' in str(refusal.value)
        assert "bench table.wavelength_nm was 532.0 and is 532.1" in str(refusal.value)
    labctl.resume_campaign("study", as_started=True)
    assert [result.measurement.images for result in results()] == [30, 30]

    table(tmp_path)
    file.write_text("# A comment is no change.\n" + campaign_file(tmp_path, mask=masks[:2]).read_text())
    assert labctl.resume_campaign("study").state == "finished"
    file.unlink()
    assert labctl.resume_campaign("study").state == "finished"


def test_a_campaign_with_its_own_images_moves_to_another_pc(tmp_path, home, monkeypatch):
    (first := tmp_path / "PC ünö").mkdir()
    table(first)
    digits = labctl.load_dataset("demo").test
    np.savez(first / "cells.npz", images=digits.images[:200], labels=digits.labels[:200])
    sweep = {"dataset": "cells.npz", "recipe": "baseline", "seed": [0, 1], "steps": 2, "two_pi": "none"}
    with pytest.raises(Crash):
        labctl.run_campaign(campaign_file(first, **sweep), progress=crash_at(0))
    second = first.rename(tmp_path / "PC 2")
    monkeypatch.setenv("LABCTL_HOME", str(home.rename(tmp_path / "moved")))
    assert labctl.run_campaign(second / "study.toml").done == 2
    (dataset,) = {result.measurement.dataset for result in results()}
    assert dataset.startswith("cells.npz#")
    assert labctl.plan_campaign(second / "study.toml").trainings == 0
    labctl.export_mask(results()[0].measurement.mask, tmp_path / "shared.npz")
    with np.load(tmp_path / "shared.npz") as shared:
        assert tmp_path.name not in str(shared["labctl_record"])


def test_while_it_runs_others_may_read_it_but_not_take_it(tmp_path, served, masks, run_labctl):
    file, seen = campaign_file(tmp_path, mask=masks), {}

    def look(line):
        if line.startswith("[1/3]"):
            seen["status"] = run_labctl("campaign", "status", "study").stdout
            seen["rows"] = labctl.export_campaign("study", tmp_path / "so far.csv")
            with pytest.raises(LabctlError, match="running already") as seen["refusal"]:
                labctl.run_campaign(file)

    assert labctl.run_campaign(file, log=look).done == 3
    assert "is running, with about" in seen["status"]
    assert "table (SIMULATED)   1 of 3" in seen["status"]
    assert (seen["rows"], "refusal" in seen) == (1, True)
    assert "unconfirmed" in (tmp_path / "so far.csv").read_text("utf-8")
