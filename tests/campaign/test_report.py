"""What a report keeps apart and leaves out, and which files it may replace."""

import base64
import re

import numpy as np
import pytest

import labctl
from labctl.analysis.figures import report_figures
from labctl.analysis.ranking import rankings_of
from labctl.analysis.report_folder import write_report_files
from labctl.analysis.results import groups_of, is_at_chance, results_of
from tests.campaign.made_up import MadeUpCampaign
from tests.measuring.records import record

pytestmark = pytest.mark.usefixtures("masks")


@pytest.fixture(autouse=True)
def coarse_figures(monkeypatch):
    monkeypatch.setattr("labctl.analysis.report.PRINT_DPI", 20)


@pytest.mark.parametrize("key", ["bench", "geometry", "dataset", "corrections"])
def test_other_conditions_are_never_pooled(tmp_path, key):
    campaign = MadeUpCampaign(tmp_path, points=4)
    other = {key: campaign.mask.geometry.changed(padding=4) if key == "geometry" else "other"}
    for size in (1, 2):
        campaign.add(size, sim_accuracy=0.7 + size / 100)
        campaign.add(size, sim_accuracy=0.9 + size / 100, roughness=5e3 * size, mask="m1", **other)
    groups = groups_of(results_of(campaign.journal))
    assert len({group.title for group in groups}) == 2

    figures = {each.name: each.figure for each in report_figures(campaign.journal, groups)}
    fronts = [axes.lines[1].get_xydata().round().tolist() for axes in figures["pareto"].axes]
    assert sorted(fronts) == [[[1000, 71], [2000, 72]], [[5000, 91], [10000, 92]]]
    swept = [axes.lines[0].get_ydata().tolist() for axes in figures["sweeps"].axes[2:]]
    assert sorted(swept) == [[1000, 2000], [5000, 10000]]


def test_the_recipes_of_two_benches_have_a_table_each_and_the_true_number_of_images(tmp_path):
    campaign = MadeUpCampaign(tmp_path, points=2)
    campaign.add(1, roughness=4000, images=25)
    campaign.add(1, roughness=12000, images=17, bench="wide", mask_hash="wide")
    page = labctl.report_campaign("study").page.read_text("utf-8")
    assert re.findall(r"<td>(\d+,\d+)</td>", page) == ["4,000", "12,000"]
    assert re.findall(r"Each mask sees (\d+) test", page) == ["25", "17"]


def test_unsteady_points_and_masks_at_chance_are_left_out_and_counted(tmp_path):
    campaign = MadeUpCampaign(tmp_path, points=16)
    for size in (1, 20, 21):
        campaign.add(size, gap=0.9 if size == 1 else 0)
    campaign.journal.end_without_reference("table")
    for size in (30, 31):
        campaign.add(size, gap=0, sim_accuracy=0.1)
    campaign.add(40, gap=0, adapted=True)
    for size in range(1, 11):
        campaign.add(size, gap=size / 20)
    (ranking,) = rankings_of(groups_of(results_of(campaign.journal)))
    assert (ranking.masks, ranking.scores[0].correlation) == (10, pytest.approx(1))
    assert ranking.verdict.endswith(
        "Left out: 3 unsteady points, 2 masks at chance in the model, 1 adapted mask."
    )


@pytest.mark.parametrize(
    ("class_sizes", "predicted", "at_chance"),
    [
        ([90, 10], [0] * 100, True),
        ([90, 10], [0] * 75 + [1] * 25, False),
        ([10, 10], [0] * 6 + [1] * 10 + [0] * 4, True),
        ([5000, 5000], [0] * 2600 + [1] * 5000 + [0] * 2400, True),
        ([500, 500], [0] * 325 + [1] * 500 + [0] * 175, False),
    ],
)
def test_chance_depends_on_the_classes_and_the_number_of_images(class_sizes, predicted, at_chance):
    labels = np.repeat([0, 1], class_sizes)
    accuracy = np.mean(labels == predicted)
    values = {"labels": labels, "sim_readings": np.eye(2)[predicted], "sim_accuracy": accuracy}
    assert is_at_chance(record(class_names=("a", "b"), **values)) == at_chance


def test_a_report_replaces_only_its_own_files_and_leaves_no_stale_figure(tmp_path):
    out = tmp_path / "paper"
    out.mkdir()
    (out / "gap.png").write_text("mine")
    (out / "drift.pdf").write_text("mine")
    swept = MadeUpCampaign(tmp_path, "swept", points=2)
    swept.add(1)
    swept.add(2)
    with pytest.raises(labctl.LabctlError, match=r"gap\.png exists.*--overwrite"):
        labctl.report_campaign("swept", out)
    assert {path.name: path.read_text() for path in out.iterdir()} == {"gap.png": "mine", "drift.pdf": "mine"}
    assert out / "sweeps.pdf" in labctl.report_campaign("swept", out, overwrite=True).figures

    MadeUpCampaign(tmp_path, "single").add(1)
    report = labctl.report_campaign("single", out)
    assert set(out.glob("*.p*")) == {*report.figures, out / "drift.pdf"}
    assert not list(out.glob("sweeps.*"))


def test_an_edited_file_is_the_users(tmp_path):
    write_report_files(tmp_path, {"report.html": b"first", "gap.png": b"figure"}, overwrite=False)
    (tmp_path / "gap.png").write_bytes(b"figure with arrows")
    write_report_files(tmp_path, {"report.html": b"second", "gap.png": None}, overwrite=False)
    with pytest.raises(labctl.LabctlError, match="--overwrite"):
        write_report_files(tmp_path, {"report.html": b"third", "gap.png": b"figure"}, overwrite=False)
    assert (tmp_path / "gap.png").read_bytes() == b"figure with arrows"
    assert (tmp_path / "report.html").read_bytes() == b"second"


def test_a_report_of_the_first_release_is_recognised(tmp_path):
    (tmp_path / "sweeps.png").write_bytes(b"old figure")
    (tmp_path / "sweeps.pdf").write_bytes(b"%PDF /Producer (Matplotlib pdf backend)")
    (tmp_path / "drift.png").write_bytes(b"mine")
    image = b'<img src="data:image/png;base64,%b">' % base64.b64encode(b"old figure")
    (tmp_path / "report.html").write_bytes(image + b'<p class="note">Made by labctl 0.1.0.</p>')
    files = {"sweeps.png": None, "sweeps.pdf": None, "drift.png": None, "report.html": b"new"}
    write_report_files(tmp_path, files, overwrite=False)
    assert [path.name for path in tmp_path.glob("*.p*")] == ["drift.png"]
