"""A calibration in use: corrections, drift, adapting and explaining."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import labctl
from labctl import LabctlError
from labctl.acquire.corrections import Corrections
from labctl.api.calibrating import use_calibration
from labctl.devices.bench import Bench
from labctl.learning.datasets import Split
from labctl.store.calibration import Calibration
from labctl.store.calibrations import list_results
from labctl.store.measurement import DRIFT_LIMIT
from labctl_drivers.sim.mount import Mount
from tests.calibration.tables import SIDE, merged, small


def accuracy(mask, bench, images=200, **options):
    return labctl.measure(mask, bench, images=images, **options).bench_accuracy


def test_the_bare_table_is_near_chance_and_calibrating_and_adapting_close_the_gap(calibrated):
    with Bench(calibrated) as bench:
        assert accuracy("m", bench, 100, corrections="none") < 0.25
        parent = labctl.measure("m", bench, images=200)
        adapted = labctl.adapt("m", bench, name="a", effort=0.3)
        child = labctl.measure("a", bench, images=200)
        looped = labctl.adapt("a", bench, name="b", effort=0.15, in_loop=True)
        assert accuracy("b", bench) > 0.78
    assert (parent.corrections, parent.calibration) == ("all", adapted.calibration)
    assert 0.4 < parent.bench_accuracy < child.bench_accuracy - 0.15
    assert (child.compared_with, child.parent_accuracy) == ("twin", parent.sim_accuracy)
    assert child.sim_accuracy == pytest.approx(child.bench_accuracy, abs=0.08)
    assert adapted.frames == 0 < looped.frames
    origin = labctl.load_mask("a").origin
    assert (origin.parent, origin.calibration) == ("m", adapted.calibration)

    with Bench(small(name="elsewhere")) as bench, pytest.raises(LabctlError, match="its parent, m"):
        labctl.measure("a", bench)


def test_held_out_images_do_not_reach_adaptation(calibrated):
    digits = labctl.load_dataset("demo")
    images, labels = (
        np.concatenate([getattr(s, part) for s in (digits.train, digits.test)])
        for part in ("images", "labels")
    )
    with Bench(calibrated) as bench:
        labctl.adapt("m", bench, name="a", effort=0.02)
        labctl.adapt("m", bench, name="b", effort=0.02, dataset=replace(digits, train=Split(images, labels)))
    assert labctl.load_mask("a").content_hash == labctl.load_mask("b").content_hash


def test_a_gap_is_put_down_to_the_fault_that_the_table_has():
    clean = dict.fromkeys(
        ["stroke_error", "shift_px", "distance_error", "nonlinearity_rad", "aberration_rad"], 0
    )
    config = small("sim", simulation=clean | {"crosstalk_px": 0.55})
    labctl.train("demo", "roughness", name="m", bench=config, steps=40, basis_size=(24, 40))
    with Bench(config) as bench:
        labctl.calibrate(bench, effort=0.4)
        measurement = labctl.measure("m", bench, images=300)
        causes = labctl.explain(measurement, bench)
        predicted = labctl.predict("m", bench, images=300)
    assert predicted == pytest.approx(measurement.bench_accuracy, abs=0.08)
    assert predicted < measurement.sim_accuracy - 0.2
    for absent in ("response", "alignment", "aberration"):
        assert abs(causes[absent]) < 0.08
    assert max(causes, key=causes.get) == "crosstalk"
    assert abs(causes["unexplained"]) < causes["crosstalk"] / 3


def test_drift_is_seen_and_a_short_recalibration_follows_it(calibrated):
    with Bench(calibrated) as bench:
        assert labctl.check_drift(bench) < DRIFT_LIMIT
        before = accuracy("m", bench)
        bench.context.clock.sleep(6 * 3600)
        assert labctl.measure("m", bench, images=10).drifted
        refreshed = labctl.calibrate(bench, refresh=True)
        assert labctl.check_drift(bench) < DRIFT_LIMIT
        assert accuracy("m", bench) > before - 0.12
    (result,) = refreshed.results
    assert refreshed.frames <= 25
    assert result.after < result.before / 3


def test_a_creep_that_all_layers_share_moves_the_detectors_and_not_the_mask(calibrated, monkeypatch):
    drawn = Mount.drawn
    monkeypatch.setattr(Mount, "drawn", lambda *arguments: replace(drawn(*arguments), wander_px=(0, 0.4)))
    with Bench(calibrated) as bench:
        labctl.adapt("m", bench, name="a", effort=0.2)
        before = Corrections.of(bench).layout
        accuracy_before = accuracy("a", bench)
        bench.context.clock.sleep(6 * 3600)
        after = labctl.calibrate(bench, refresh=True).calibration.layout
        assert accuracy("a", bench) > accuracy_before - 0.04
    for earlier, later in zip(before.planes[1:], after.planes[1:], strict=True):
        assert later.shift == pytest.approx(earlier.shift, abs=0.1)
    moved_px = np.linalg.norm(np.subtract(after.camera.centre_px, before.camera.centre_px))
    assert moved_px / after.camera.pixels_per_neuron == pytest.approx(0.4, abs=0.1)


def test_a_knock_of_whole_pixels_is_mended_for_an_adapted_mask_too(calibrated):
    with Bench(calibrated) as bench:
        labctl.adapt("m", bench, name="a", effort=0.2)
        before = accuracy("a", bench)
        knocked = bench.context.shared["simulated table"]._optics.cells[1]
        knocked._rows = knocked._rows + 2
        assert accuracy("a", bench) < before - 0.3
        labctl.calibrate(bench, refresh=True)
        assert accuracy("a", bench) > before - 0.07


def test_a_refit_takes_no_frames_and_an_earlier_result_can_be_brought_back(calibrated):
    with Bench(calibrated) as bench:
        earlier = bench.status().calibration
        again = labctl.calibrate(bench, refit=True, effort=0.1)
        assert (again.frames, bench.latest) == (0, None)
        assert again.results[0].after < 0.1
        use_calibration(bench, list_results()[2].id)
        assert labctl.measure("m", bench, images=10).corrections == "registration"
        with pytest.raises(LabctlError, match="no response calibration"):
            labctl.measure("m", bench, corrections="response")
        with pytest.raises(LabctlError, match="no twin yet"):
            labctl.adapt("m", bench, name="a")
        use_calibration(bench, earlier)
        assert bench.status().calibration == earlier


def test_a_response_table_that_makes_things_worse_is_not_adopted(calibrated, tmp_path):
    (tmp_path / "wrong.csv").write_text("level,rad\n" + "".join(f"{g},{g / 58}\n" for g in range(0, 256, 15)))
    with Bench(calibrated) as bench:
        earlier = bench.status().calibration
        done = labctl.calibrate(
            bench, ["response"], response_tables={"slm1": tmp_path / "wrong.csv"}, effort=0.1
        )
        assert [result.adopted for result in done.results] == [False]
        assert bench.status().calibration == earlier


def test_a_labs_own_table_is_taken_with_the_sign_that_was_measured(calibrated, tmp_path):
    with Bench(calibrated) as bench:
        measured = Calibration.from_document(bench.calibration()).responses
        for slm, curve in measured.items():
            rows = (
                f"{g};{abs(curve.phase_rad[g]) * 57.296:.1f}\n".replace(".", ",") for g in range(0, 256, 15)
            )
            (tmp_path / f"{slm}.csv").write_text("Grey;Phase (deg)\n" + "".join(rows))
        use_calibration(bench, list_results()[2].id)
        tables = {slm: tmp_path / f"{slm}.csv" for slm in measured}
        taken = labctl.calibrate(
            bench, ["response"], response_tables=tables, effort=0.2
        ).calibration.responses
    for slm, curve in measured.items():
        assert taken[slm].phase_rad == pytest.approx(curve.phase_rad, abs=0.02)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"wavelength_nm": 532.4}, "wavelength_nm"),
        ({"simulation": {"seed": 5}}, "device camera.seed"),
        ({"simulation": {"camera": {"shape_px": (100, 120)}}}, "device camera.shape_px"),
    ],
)
def test_a_calibration_of_another_wavelength_device_or_crop_is_never_applied(calibrated, changes, named):
    with Bench(small(**changes)) as bench:
        assert (bench.status().calibration, bench.calibration()) == (None, None)
        with pytest.raises(LabctlError, match=f"another `{named}`"):
            labctl.measure("m", bench)
        with pytest.raises(LabctlError, match=f"another `{named}`"):
            use_calibration(bench, list_results()[-1].id)


def test_a_damaged_calibration_is_named_and_can_be_cleared(calibrated):
    (calibrated.state_dir / "calibration.zip").write_bytes(b"PK")
    with Bench(calibrated) as bench:
        with pytest.raises(LabctlError, match="damaged"):
            labctl.measure("m", bench)
        use_calibration(bench, None)
        assert bench.status().calibration_set_aside is None


def test_the_commands_share_one_calibration_through_the_service(run_labctl, tmp_path):
    (tmp_path / "table.toml").write_text(
        f'extends = "sim-folded"\nneurons = [{SIDE}, {SIDE}]\ndistances_mm = [53, 53, 53]\n'
        'layers = [{ slm = "slm", left_px = 20 }, { slm = "slm", left_px = 250 }]\n'
        "[slms]\ndmd = { shape_px = [256, 256] }\nslm = { shape_px = [256, 480] }\n"
        "[camera]\nregistration = { centre_px = [29.5, 29.5] }\n"
    )
    bench = ["--bench", "table.toml"]
    labctl.train("demo", "robust", name="m", bench=tmp_path / "table.toml", steps=30, basis_size=(24, 32))
    assert "SIMULATED" in (printed := run_labctl("calibrate", *bench, "--effort", 0.3).stdout)
    adapted = json.loads(run_labctl("adapt", "--mask", "m", *bench, "--effort", 0.1, "--json").stdout)
    measured = json.loads(
        run_labctl("measure", "--mask", "m-adapted", *bench, "--images", 200, "--explain", "--json").stdout
    )
    assert measured["calibration"] == adapted["calibration"]
    assert adapted["calibration"] in printed
    assert measured["bench_accuracy"] == pytest.approx(adapted["predicted_accuracy"], abs=0.08)
    assert measured["bench_accuracy"] > 0.7
    assert list(measured["causes"]) == ["recalibration", "noise", "unexplained"]
    assert list_results()[-1].id in run_labctl("calibrations", "list").stdout


def test_a_table_of_another_form_than_the_twins_is_closed_too(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    values = labctl.load_bench(Path(__file__).with_name("independent.toml")).model_dump()
    values |= {"neurons": (SIDE, SIDE), "distances_mm": [67] * 3, "layers": values["layers"][:2]}
    used = [region["slm"] for region in (values["input"], *values["layers"])]
    values["slms"] = {name: merged(values["slms"][name], {"shape_px": (96, 128)}) for name in used}
    config = small().parse(values, "test")
    labctl.train("demo", "robust", name="m", bench=config, steps=30, basis_size=(24, 32))
    with Bench(config) as bench:
        labctl.calibrate(bench, effort=0.5)
        labctl.adapt("m", bench, name="a", effort=0.3)
        assert accuracy("a", bench) > 0.78
