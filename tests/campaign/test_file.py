"""Campaign files: what they stand for, and what is said of a bad one."""

import json
import time
from pathlib import Path

import pytest

import labctl
from labctl import LabctlError
from labctl.campaign.file import read_campaign
from labctl.campaign.plan import make_plan
from labctl.store.measurements import list_measurements
from tests.campaign.rig import campaign_file, results, table

EXAMPLES = Path(__file__).parents[2] / "config" / "campaigns"
BRIEF = {"dataset": "demo", "steps": 3, "basis_size": [8, 8]}


def test_sweeps_multiply_and_what_is_the_same_is_trained_and_measured_once(tmp_path, masks):
    table(tmp_path, "other")
    sweeps = [
        {"recipe": ["A", "Sparse"], "seed": [0, 1], "sparsity_ratio": [0.1, 0.2]},
        {"recipe": "roughness", "roughness_weight": 0.3},
        {"mask": ["M0", "m1"], "bench": "other.toml"},
    ]
    file = campaign_file(tmp_path, bench=["table.toml", "other.toml"], sweeps=sweeps, **BRIEF)
    estimate = labctl.plan_campaign(file)
    assert (estimate.trainings, estimate.measurements, estimate.simulated_benches) == (
        8,
        18,
        ["table", "other"],
    )


def test_the_order_is_random_and_seeded(tmp_path, config):
    def order(seed):
        plan = make_plan(
            read_campaign(campaign_file(tmp_path, seed=list(range(12)), order_seed=seed, **BRIEF))
        )
        return [plan.trainings[point.mask].seed for point in plan.points]

    assert order(0) == order(0) != order(1) != list(range(12)) == sorted(order(1))


def test_a_dry_run_foretells_the_run_and_trained_masks_are_reused(tmp_path, served, home, run_labctl):
    labctl.train("demo", "baseline", name="by-hand", bench=served, steps=3, basis_size=(8, 8))
    file = campaign_file(tmp_path, "étude (1)", recipe=["baseline", "roughness"], **BRIEF)
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    estimate = json.loads(run_labctl("campaign", "run", file, "--dry-run", "--json").stdout)
    assert (estimate["trainings"], estimate["reused_masks"], list_measurements()) == (1, 1, [])
    assert not (home / "campaigns").exists()

    assert labctl.run_campaign(file).name == "étude (1)"
    assert "by-hand" in {result.measurement.mask for result in results("E\u0301tude (1)")}
    assert len(list_measurements()) == estimate["measurements"] + estimate["references"]
    assert sum(each.frames for each in list_measurements()) == pytest.approx(estimate["frames"], rel=0.3)
    assert labctl.plan_campaign(file).reused_masks == 2
    assert (
        labctl.plan_campaign(campaign_file(tmp_path, recipe="baseline", **BRIEF | {"steps": 4})).trainings
        == 1
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "names nothing to measure"),
        ("recipes = ['robust']", "Did you mean recipe"),
        ("Recipe = 'robust'", "Did you mean recipe"),
        ("recipe = 'smoth'", "Did you mean smooth"),
        ("recipe = []", "recipe is empty"),
        ("seed = [0, -1]", "seed"),
        ("roughness_weight = [0.1, '0,3']", "roughness_weight"),
        ("roughness_weight = nan", "finite"),
        ("seed = 0\nimages = 0", "images"),
        ("seed = 0\nname = ''", "cannot name a campaign"),
        ("seed = 0\nversion = 2", "newer labctl"),
        ("seed = 0\ncorrections = 'some'", "No corrections are called"),
        ("seed = 0\ncorrections = 'response'", "calibrate = true"),
        ("seed = 0\nadapt = true", "adapt needs bench table to be calibrated"),
        ("seed = 0\nsweep = 3", r"\[\[sweep\]\]"),
        ("seed = 0\n[reference]\nmask = 'm9'", "reference: No mask is called"),
        ("mask = 'm0'\nrecipe = 'robust'", "trained already"),
        ("[[sweep]]\nmask = 'm0'\nbench = 'sim'", "does not fit bench sim"),
        ("[[sweep]]\nseed = 0\nbench = 'tabel.toml'", "Did you mean table.toml"),
        ("[[sweep]]\nseed = 0\n[[sweep]]\ndataset = 'mine.npz'", "sweep 2: No dataset"),
        ("[[sweep]]\nseed = 0\nimages = 5", "Move it above"),
        ("recipe = robust", "not valid TOML"),
    ],
)
def test_a_mistake_is_named_before_anything_starts(tmp_path, masks, home, text, cause):
    head = "bench = 'table.toml'\n" + "dataset = 'demo'\n" * bool(text)
    (tmp_path / "bad.toml").write_text(head + text)
    for attempt in (labctl.plan_campaign, labctl.run_campaign):
        with pytest.raises(LabctlError, match=cause) as refusal:
            attempt(tmp_path / "bad.toml")
        assert "\n" not in str(refusal.value)
    assert not (home / "campaigns").exists()


def test_too_many_points_are_refused_without_listing_them(tmp_path):
    axes = {key: list(range(1, 1001)) for key in ("seed", "steps", "block_size")}
    started_s = time.process_time()
    with pytest.raises(LabctlError, match="1,000,000,000 points, and a campaign may have 20,000"):
        labctl.plan_campaign(campaign_file(tmp_path, **axes))
    assert time.process_time() - started_s < 1


def test_a_real_bench_with_no_service_is_refused_with_the_command_to_start_one(tmp_path):
    bench = str(EXAMPLES.parent / "three-slms.toml")
    assert labctl.load_bench(bench).service.address is None
    with pytest.raises(LabctlError, match="labctl serve --bench"):
        labctl.run_campaign(campaign_file(tmp_path, bench=bench, **BRIEF))


@pytest.mark.parametrize(
    ("stem", "trainings", "measurements", "missing"),
    [
        ("quick", 4, 4, 0),
        ("paper-tables", 60, 60, 4),
        ("paper-fig6", 22, 22, 1),
        ("roughness-study", 69, 69, 1),
        ("roughness-study-lab", 69, 69, 1),
        ("roughness-study-printed", 64, 64, 1),
    ],
)
def test_the_examples_are_sound_and_a_missing_dataset_stops_only_a_real_run(
    stem, trainings, measurements, missing
):
    estimate = labctl.plan_campaign(EXAMPLES / f"{stem}.toml")
    assert (estimate.trainings, estimate.measurements, len(estimate.warnings)) == (
        trainings,
        measurements,
        missing,
    )
    if missing:
        with pytest.raises(LabctlError, match="Dataset mnist is missing"):
            labctl.run_campaign(EXAMPLES / f"{stem}.toml")
