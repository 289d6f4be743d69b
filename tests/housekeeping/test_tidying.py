import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import labctl
from labctl import LabctlError
from labctl.analysis.report_folder import write_report_files
from labctl.campaign.journal import Journal
from labctl.devices.control import Pattern
from labctl.plots.saving import save_figure
from labctl.store.calibrations import list_results
from labctl.store.frames import frames_path
from labctl.store.masks import save_held_out, save_mask
from labctl.store.measurements import save_measurement
from tests.housekeeping.workspaces import (
    assert_no_name_misleads,
    command,
    files_in,
    mask_hashes,
    measured_masks,
    old_file,
    sql,
    store_another_mask,
    store_replaced_result,
)

pytestmark = pytest.mark.usefixtures("lab")

CAMPAIGNS_MASK = "shapes-npz-baseline-324c46fc"


def test_records_follow_a_renamed_mask_and_two_masks_can_swap_names():
    before = mask_hashes()
    figures = [each.summary() | {"mask": None} for each in labctl.list_measurements()]
    for old, new in (("TRAINED", "spare"), ("imported", "trained"), ("spare", "imported")):
        labctl.rename_mask(old, new)
    assert mask_hashes() == before | {"trained": before["imported"], "imported": before["trained"]}
    assert [measured_masks()[number] for number in (1, 2, 3)] == ["imported", "trained", "imported"]
    assert labctl.load_mask("adapted").origin.parent == "imported"
    assert [each.summary() | {"mask": None} for each in labctl.list_measurements()] == figures
    labctl.rename_mask("imported", "Imported")
    assert (labctl.load_mask("imported").name, measured_masks()[1]) == ("Imported", "Imported")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("trained", "OWN", "exists"),
        ("trained", "../up", "cannot name a mask"),
        ("trained", "nul", "cannot name a mask"),
        ("traned", "new", "Did you mean trained"),
        (CAMPAIGNS_MASK, "new", "Campaign interrupted is unfinished"),
    ],
)
def test_a_refused_rename_changes_nothing(lab, old, new, cause):
    before = files_in(lab)
    with pytest.raises(LabctlError, match=cause):
        labctl.rename_mask(old, new)
    assert files_in(lab) == before


def test_a_finished_campaign_follows_a_rename_and_survives_a_deletion():
    labctl.delete_campaign("interrupted")
    labctl.rename_mask(CAMPAIGNS_MASK, "best")
    points = Journal.existing("finished").measured_points()
    assert {point.facts["parent"] for point in points} == {None, "best"}
    assert "Campaign finished measured it" in " ".join(labctl.delete_mask("best").consequences)
    labctl.export_campaign("finished", "points.csv")
    assert Path("points.csv").read_text("utf-8-sig").count("best (deleted ") == 2


def test_a_note_stays_with_its_mask_and_changes_nothing_else():
    before = {record["name"]: record for record in labctl.list_masks()}["adapted"]
    assert command("masks", "note", "adapted", "für", "Abb. 3,\r\nπ").exit_code == 0
    labctl.rename_mask("adapted", "best")
    after = {record["name"]: record for record in labctl.list_masks()}["best"]
    assert after == before | {"name": "best", "note": "für Abb. 3,\nπ"}
    assert "für Abb. 3, π" in command("masks", "list").stdout
    for text, cause in (("x" * 2001, "at most 2,000"), ("\x1b[2J", "control characters")):
        with pytest.raises(LabctlError, match=cause):
            labctl.note_mask("best", text)
    labctl.note_mask("best", "")
    assert "Note" not in command("masks", "list").stdout


def test_deleting_says_what_depends_on_a_mask_and_asks_first(lab):
    before = files_in(lab)
    declined = command("masks", "delete", "trained", answer="\n")
    assert (declined.exit_code, declined.stdout.strip()) == (1, "Nothing was deleted.")
    assert "2 measurements will stay" in declined.stderr
    assert "can still be deployed: adapted." in declined.stderr
    with pytest.raises(LabctlError, match="add --yes"):
        command("masks", "delete", "trained", answer="")
    assert files_in(lab) == before
    assert command("masks", "delete", "trained", answer="y\n").exit_code == 0
    assert "trained" not in mask_hashes()


def test_a_deleted_masks_records_never_pass_to_the_next_of_its_name():
    mask = labctl.load_mask("trained")
    late_measurement = labctl.load_measurement(3)
    late_child = replace(labctl.load_mask("adapted"), name="late")
    labctl.delete_mask("trained")
    # Commands that had loaded the mask store their results afterwards.
    save_measurement(late_measurement)
    save_mask(late_child)
    store_another_mask("Trained", like=mask)
    label = f"trained (deleted {mask.content_hash[:6]})"
    assert labctl.list_measurements("trained") == []
    assert [each.id for each in labctl.list_measurements(label)] == [1, 3, 15]
    assert labctl.load_mask("adapted").origin.parent == labctl.load_mask("late").origin.parent == label


def test_a_name_that_was_freed_by_hand_takes_no_records_along(lab):
    (lab / "masks/trained.npz").unlink()
    labctl.rename_mask("own", "trained")
    assert labctl.list_measurements("trained") == []
    assert_no_name_misleads()


def test_an_answer_holds_only_for_the_mask_that_was_shown():
    def replace_it_meanwhile(_):
        labctl.rename_mask("own", "spare")
        labctl.rename_mask("bare", "own")
        return True

    with pytest.raises(LabctlError, match="changed meanwhile"):
        labctl.delete_mask("own", confirm=replace_it_meanwhile)
    assert {"own", "spare"} <= mask_hashes().keys()


def test_a_mask_stays_while_a_bench_is_driven_with_it():
    with labctl.connect("table.toml") as bench:
        pattern = Pattern(slm="slm1", levels=np.zeros((2, 2), np.uint8), top_px=0, left_px=0)
        bench.show([bench.upload(pattern)], "trained, pass 1 of 2")
        with pytest.raises(LabctlError, match="using mask trained on bench table"):
            labctl.delete_mask("trained")
        assert labctl.delete_mask("own").done


def test_measurements_go_whole_and_their_ids_never_return(lab):
    labctl.delete_campaign("interrupted")
    kept = labctl.load_measurement(3)
    frames = frames_path(labctl.load_measurement(4).uid)
    for ids, cause in (([4, 99], "no measurement 99"), ([4, 7], "belongs to campaign finished"), ([], "Say")):
        with pytest.raises(LabctlError, match=cause):
            labctl.delete_measurements(ids)
    assert frames.exists()
    labctl.delete_measurements([3, 4], frames_only=True)
    assert (frames.exists(), len(measured_masks())) == (False, 14)

    labctl.delete_measurements(14)
    labctl.delete_measurements(mask="Adapted")
    assert measured_masks().keys() == set(range(1, 14)) - {4}
    # It shared its images and labels with measurement 4.
    assert np.array_equal(labctl.load_measurement(3).labels, kept.labels)
    assert not sql(lab / "measurements.sqlite", "SELECT id FROM blobs EXCEPT SELECT blob FROM parts")
    assert save_measurement(kept).id == 15


def test_a_calibration_stays_while_its_bench_uses_it(lab):
    camera, *_, twin = list_results()
    for result_id in (camera.id, twin.calibration):
        with pytest.raises(LabctlError, match="bench table is using"):
            labctl.delete_calibrations(result_id)
    (lab / "benches/bench-table/calibration.zip").unlink()
    told = " ".join(labctl.delete_calibrations(twin.calibration).consequences)
    assert "2 adapted masks" in told
    assert "measurements taken with it" in told
    assert "3 later results" in labctl.delete_calibrations([camera.id]).consequences[0]
    assert [result.step for result in list_results()] == ["timing", "registration", "response"]


def test_a_campaign_goes_with_its_own_files_alone(lab):
    journal = Journal.existing("finished")
    write_report_files(journal.folder / "report", {"report.html": b"1", "gap.png": b"2"}, overwrite=False)
    old_file(journal.folder / "report/gap.png", "edited since")
    with journal.locked("finished"), pytest.raises(LabctlError, match="is running"):
        labctl.delete_campaign("finished")
    masks = mask_hashes()
    labctl.delete_campaign("FINISHED", with_measurements=True)
    assert list(files_in(journal.folder)) == ["report/gap.png"]
    assert (mask_hashes(), list(measured_masks())) == (masks, [1, 2, 3, 4, 12, 13, 14])

    damaged = Journal.existing("interrupted")
    damaged.path.write_bytes(b"not a journal")
    assert "cannot be read" in labctl.delete_campaign("interrupted").items[0]
    assert list((lab / "campaigns").iterdir()) == [journal.folder]


def test_pruning_takes_what_nothing_refers_to_and_nothing_else(lab):
    name = 32 * "a"
    for path in ("data/mnist/file", f"data/.{name}.partial", f"held-out/{name}.npz", f"frames/{name}.npz"):
        old_file(lab / path)
    for path in ("checkpoints/mine.pt", "pictures/own.png", "pictures/mine.png", "calibrations/mine.png"):
        old_file(lab / path)
    # A running command may be using these.
    (lab / "checkpoints" / f"{32 * 'b'}.pt").touch()
    (lab / "masks" / f".{32 * 'b'}.partial").touch()
    # It shares its images with other masks.
    labctl.delete_mask("own")
    kept = files_in(lab)

    save_held_out(replace(labctl.load_mask("trained").held_out, trained_on=np.zeros(1, np.uint64)))
    store_replaced_result(1)
    shutil.copy(frames_path(labctl.load_measurement(4).uid), frames_path(32 * "c"))
    for path in (f"checkpoints/{name}.pt", f"checkpoints/{name}/2.pt", f"frames/.{name}.partial"):
        old_file(lab / path)
    save_figure(Figure((1, 1)), lab / "pictures/gone.png")
    os.utime(lab / "pictures/gone.png", (1e9, 1e9))
    before = labctl.disk_usage()
    planned = json.loads(command("prune", "--dry-run", "--json").stdout)
    assert labctl.disk_usage().total_bytes == before.total_bytes
    assert labctl.prune().freed_bytes == planned["freed_bytes"] == before.prunable_bytes
    assert labctl.disk_usage().total_bytes == before.total_bytes - before.prunable_bytes
    assert files_in(lab) == kept
    assert command("prune").stdout == "There is nothing to delete.\n"


def test_the_file_of_measurements_shrinks_only_while_nothing_is_measured(lab):
    labctl.delete_campaign("finished", with_measurements=True)
    size = (lab / "measurements.sqlite").stat().st_size
    with Journal.existing("interrupted").locked("interrupted"):
        assert "a bench is at work" in labctl.prune().consequences[0]
    freed_bytes = labctl.prune().freed_bytes
    assert (lab / "measurements.sqlite").stat().st_size <= size - freed_bytes < size


def test_what_cannot_be_read_is_never_deleted_and_protects_what_it_may_need(lab):
    store_replaced_result(1)
    old_file(lab / "masks/imported.npz", "cut short")
    before = files_in(lab)
    with pytest.raises(LabctlError, match="delete this one yourself"):
        labctl.delete_mask("imported")
    assert "imported.npz" in labctl.prune().consequences[0]
    assert files_in(lab) == before


def test_disk_usage_counts_every_file(lab, monkeypatch):
    old_file(lab / "data/set/images", 700_000 * "x")
    usage = labctl.disk_usage()
    assert usage.total_bytes == sum(path.stat().st_size for path in lab.rglob("*") if path.is_file())
    assert usage.bytes_by_kind["Datasets"] == usage.largest_files["data/set/images"] == 700_000
    assert "700.0 kB" in command("disk").stdout
    monkeypatch.setenv("LABCTL_HOME", str(lab / "none" / "yet"))
    assert labctl.disk_usage().total_bytes == 0
    assert not (lab / "none").exists()
