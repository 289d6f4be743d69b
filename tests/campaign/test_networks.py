"""Campaigns over heads, passes, encodings, lenses and prints."""

import csv

import numpy as np
import pytest
import xarray

import labctl
from labctl.campaign.file import read_campaign
from labctl.campaign.plan import make_plan
from labctl.campaign.predictors import decision_margin
from labctl.campaign.training import train_on_worker
from labctl.optics.heads import head_with
from tests.campaign.rig import campaign_file, results, table
from tests.cli.small_tables import few_digits, small_table, train_briefly
from tests.measuring.tables import misfit

BRIEF = {"dataset": "demo", "recipe": "quick", "steps": 3, "basis_size": [8, 8], "batch_size": 32}
# A bench that pauses fails the test, and does not hold it up.
BRIEF["max_pause_hours"] = 1e-4


def test_geometry_settings_are_axes(tmp_path, config):
    axes = {
        "levels": [4, "any"],
        "input_offset": [1, 2],
        "input_shape": [[20, 20], [30, 30]],
        "head": "Linear",
    }
    plan = make_plan(read_campaign(campaign_file(tmp_path, class_weights="balanced", **axes, **BRIEF)))
    geometries = [training.geometry for training in plan.trainings.values()]
    assert {(each.levels, each.input_shape[0]) for each in geometries} == {
        (4, 20),
        (4, 30),
        (None, 20),
        (None, 30),
    }
    assert {(each.input_offset, each.head, len(each.detectors)) for each in geometries} == {
        ((1, 2), "linear", 64)
    }
    frames = [
        labctl.plan_campaign(campaign_file(tmp_path, passes=passes, **BRIEF)).frames for passes in (1, 3)
    ]
    assert frames[1] == 3 * frames[0]


@pytest.mark.parametrize(
    ("axes", "cause"),
    [
        ({"head": "linaer"}, "Did you mean linear"),
        ({"passes": [1, 99]}, "passes"),
        ({"input_encoding": "phase"}, "does not fit bench table.*phase"),
        ({"distances_m": [0.05, 0.05, 0.05, 0.05]}, "does not fit bench table.*distances"),
        ({"frozen_layers": [1, 2, 3]}, "nothing is left to train"),
        ({"detectors": [[0, 0, 4, 4], [9, 9, 4, 4]]}, "for 2 classes"),
    ],
)
def test_a_network_that_the_bench_cannot_run_is_refused_before_any_training(tmp_path, config, axes, cause):
    with pytest.raises(labctl.LabctlError, match=cause):
        labctl.plan_campaign(campaign_file(tmp_path, **axes, **BRIEF))


def test_heads_and_passes_are_measured_and_never_pooled(tmp_path):
    small_table(tmp_path, "2f")
    sweeps = [{"head": ["linear", "differential"]}, {"head": "linear", "passes": 2}]
    status = labctl.run_campaign(campaign_file(tmp_path, bench="2f.toml", sweeps=sweeps, images=10, **BRIEF))
    assert (status.done, status.failed) == (3, 0)
    report = labctl.report_campaign("study", tmp_path / "report")
    assert {ranking.title.partition("none, ")[2] for ranking in report.rankings} == {
        "head = linear, passes = 1",
        "head = differential, passes = 1",
        "head = linear, passes = 2",
    }
    assert "612 trained numbers" in report.page.read_text("utf-8")

    labctl.export_campaign("study", tmp_path / "all.csv")
    with (tmp_path / "all.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert {(row["head"], row["passes"], row["head_size"], bool(row["sim_contrast"])) for row in rows} == {
        ("linear", "1", "610", False),
        ("differential", "1", "0", True),
        ("linear", "2", "612", False),
    }
    labctl.export_campaign("study", tmp_path / "all.nc")
    with xarray.open_dataset(tmp_path / "all.nc") as data:
        assert np.isnan(data["bench_contrast"].values).tolist() == [row["head"] == "linear" for row in rows]
        assert data["flat_accuracy"].values.tolist() == [float(row["flat_accuracy"]) for row in rows]


def test_each_mask_is_printed_in_its_turn(tmp_path):
    table(tmp_path, layers=[{"fixed": "any"}, {"slm": "slm2"}, {"fixed": "any"}])
    labctl.run_campaign(campaign_file(tmp_path, seed=[0, 1], **BRIEF))
    assert [result.point.steadiness for result in results()] == ["steady", "steady"]
    for result in results():
        measured = labctl.load_measurement(result.measurement.id)
        # Through the other mask's prints, the two would be unrelated.
        assert misfit(measured, labctl.load_mask(measured.mask)) < 0.2


def test_a_worker_without_the_workspace_returns_prints_and_electronics(tmp_path, monkeypatch):
    train_briefly("made", small_table(tmp_path, "printed", layers=1))
    made = labctl.load_mask("made")
    path = tmp_path / "printed.toml"
    path.write_text(path.read_text("utf-8").replace('= "any"', f'= "{made.layer_hash(0)}"'), "utf-8")
    plan = make_plan(read_campaign(campaign_file(tmp_path, bench=path.name, head="linear", **BRIEF)))
    (training,) = plan.trainings.values()
    monkeypatch.setenv("LABCTL_HOME", str(tmp_path / "worker"))
    learned = train_on_worker(training, few_digits(), {0: made.phase_rad[0]}, "cpu", labctl.__version__)
    assert learned.layer_hash(0) == made.layer_hash(0)
    assert (learned.electronics_size, learned.held_out) == (650, None)
    assert learned.flat_accuracy > 0.3


def test_the_margin_is_that_of_the_heads_scores():
    # The three pairs score 0.5, 0 and -0.5, though the last class has the brightest detector.
    readings = np.array([[3, 1, 10, 1, 1, 30]], np.float32)
    assert decision_margin(readings, np.array([0]), head_with("differential", {})) == pytest.approx(0.5)
    assert decision_margin(readings, np.array([2]), head_with("differential", {})) == pytest.approx(-1)
