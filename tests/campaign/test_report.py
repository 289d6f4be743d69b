"""What a report keeps apart and leaves out, and which files it may replace."""

import base64
import html
import re

import numpy as np
import pytest

import labctl
from labctl.analysis.figures import report_figures
from labctl.analysis.ranking import rankings_of
from labctl.analysis.report_folder import write_report_files
from labctl.analysis.results import groups_of, is_at_chance, results_of
from labctl.campaign.entries import CampaignPoint
from labctl.campaign.file import read_campaign
from labctl.campaign.journal import Journal
from labctl.campaign.plan import make_plan
from labctl.campaign.runner import start
from labctl.learning.recipes import get_recipe
from labctl.store.mask import Mask
from labctl.store.masks import save_mask
from labctl.store.measurements import save_measurement
from labctl.views import facts
from tests.campaign.made_up import MadeUpCampaign
from tests.campaign.rig import campaign_file, table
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


@pytest.fixture
def _undrawn(monkeypatch):
    """Drawing takes most of a report's time, and these tests read only its text."""
    monkeypatch.setattr("labctl.analysis.report.figure_bytes", lambda *arguments: b"figure")


def two_bench_campaign(folder, points):
    table(folder, "second")
    campaign = MadeUpCampaign(folder, "unused")
    file = campaign_file(folder, mask="m0", repeats=points, bench=["table.toml", "second.toml"])
    campaign.journal = Journal.called("study")
    start(campaign.journal, "study", make_plan(read_campaign(file)))
    return campaign


def text_of(page):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page.read_text("utf-8"))).split())


@pytest.mark.usefixtures("_undrawn")
def test_a_half_finished_report_says_what_is_missing_and_why(tmp_path):
    campaign = two_bench_campaign(tmp_path, points=30)
    campaign.add(1)
    journal = campaign.journal
    for number in range(25):
        journal.fail_point(journal.next_point("table"), "It is dark." if number < 24 else "<b>The last.</b>")
    journal.set_trouble("second", "The laser is off.")
    text = text_of(labctl.report_campaign("study").page)
    assert "table (simulated) 1 of its 30 measurements has been made. 4 not yet tried." in text
    assert "24 failed. It is dark. Masks: m0 1 failed. <b>The last.</b>" in text
    assert (
        "second (simulated) None of its 30 measurements has been made. 30 not yet tried. The bench stopped: "
        "The laser is off. To go on, run: labctl campaign resume study"
    ) in text
    assert facts.campaign(labctl.campaign_status("study"))[-1].startswith("5 more failed.")


@pytest.mark.usefixtures("_undrawn")
def test_a_mask_that_is_gone_costs_only_its_picture(tmp_path, home):
    MadeUpCampaign(tmp_path).add(0)
    (home / "masks" / "m0.npz").unlink()
    report = labctl.report_campaign("study")
    assert "Mask m0 can no longer be read from the workspace." in text_of(report.page)
    assert {path.stem for path in report.figures} == {"gap", "pareto", "confusion"}


def test_a_bench_has_one_colour_in_every_figure(tmp_path):
    campaign = two_bench_campaign(tmp_path, points=4)
    for bench in ("second", "table"):
        for size in (1, 2):
            campaign.add(size, bench=bench)
        check = save_measurement(record(bench=bench))
        campaign.journal.end_steady_check(CampaignPoint(bench, "m0", "none"), check, 1, None)
    groups = groups_of(results_of(campaign.journal))
    figures = {each.name: each.figure for each in report_figures(campaign.journal, groups)}
    (legend,) = figures["drift"].legends
    colours = {}
    for label, line in zip(legend.get_texts(), legend.get_lines(), strict=True):
        colours[label.get_text()] = line.get_color()
    assert colours["table (simulated)"] != colours["second (simulated)"]
    for name in ("gap", "pareto", "sweeps"):
        for axes in figures[name].axes[:2]:
            assert axes.lines[-1].get_color() == colours[axes.get_title().split(",")[0]]


@pytest.mark.usefixtures("_undrawn")
def test_a_swept_value_is_named_even_if_it_is_the_default_and_a_single_layer_is_the_first(tmp_path):
    campaign = MadeUpCampaign(tmp_path, points=2)
    geometry = campaign.mask.geometry.changed(distances_m=(0.056, 0.056))
    single = Mask("single", campaign.mask.phase_rad[:1], geometry)
    save_mask(single)
    default = get_recipe("roughness").roughness_weight
    campaign.add(default, geometry, mask="single", mask_hash=single.content_hash)
    campaign.add(7, geometry)
    page = labctl.report_campaign("study").page
    assert re.findall(r"roughness roughness_weight = (\S+)", text_of(page)) == [f"{default:g}", "7"]
    figures = report_figures(campaign.journal, groups_of(results_of(campaign.journal)))
    (gallery,) = (each for each in figures if each.name == "masks")
    title = gallery.figure.axes[0].get_title()
    assert f"{default:g}" in title
    assert title.endswith("layer 1")
    assert "second" not in gallery.caption
