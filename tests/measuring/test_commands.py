"""Deploying and measuring as a user does it: by command, through a service in another process."""

import json
import subprocess
import sys

import pytest

from labctl.api.measuring import measure
from labctl.devices.bench_file import load_bench
from labctl.service.connection import observe
from labctl.service.hosting import serve_bench
from labctl.store.masks import save_mask
from labctl.store.measurements import list_measurements
from tests.measuring.tables import bench_file, mask_for, misfit

CONTRACT = (
    "mask bench simulated images sim_accuracy bench_accuracy gap gap_interval roughness displayed_roughness"
)


@pytest.fixture
def table(tmp_path):
    path = bench_file(tmp_path, "my table")
    save_mask(mask_for(load_bench(path).geometry()))
    return path


def test_sim_ideal_gives_the_models_prediction_through_the_service():
    mask = mask_for(load_bench("sim-ideal").geometry(), images=1000)
    result = measure(mask, "sim-ideal")
    assert result.images == 1000
    assert result.agreement >= 0.999
    assert misfit(result, mask) < 1e-3


def test_masks_stay_up_after_deploy_and_a_second_process_measures_them(table, run_labctl):
    with serve_bench(load_bench(table)), observe(table) as observer:
        deployed = json.loads(run_labctl("deploy", "--mask", "probe", "--bench", table, "--json").stdout)
        left, holder = observer.status()
        assert (left.label, holder) == ("probe", None)
        assert all(left.shown[name] for name in ("slm1", "slm2", "slm3"))

        printed = run_labctl("measure", "--mask", "probe", "--bench", table, "--images", "ALL").stdout
        assert observer.status()[0].shown["slm2"] == left.shown["slm2"]
    assert set(CONTRACT.split()) <= set(deployed)
    assert (deployed["bench"], deployed["simulated"], deployed["gap"]) == ("my table", True, 0)
    assert "(SIMULATED)" in printed
    assert "0.0 points (95% interval -3.1 to 3.1)" in printed
    assert [(entry.split, entry.images) for entry in list_measurements()] == [
        ("validation", 40),
        ("test", 120),
    ]


def test_deploy_imports_no_torch(table):
    script = "import sys, labctl.api.measuring as m; m.deploy('probe', sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, table], text=True, timeout=120).split()
    assert "labctl.devices.levels" in modules
    assert "torch" not in modules


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["deploy", "--mask", "prob"], "Did you mean probe?"),
        (["measure", "--mask", "probe"], "labctl train --dataset demo --recipe roughness"),
    ],
)
def test_a_refusal_is_one_line(table, run_labctl, arguments, cause):
    result = run_labctl(*arguments, "--json", check=False)
    (line,) = result.stderr.splitlines()
    assert cause in line
    assert result.stdout == ""
