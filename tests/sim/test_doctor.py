import json

import numpy as np
import pytest

from labctl.api.table import doctor
from labctl.devices.bench import Bench
from labctl.devices.levels import layer_pattern
from labctl.diagnostics.doctor import check_optically, check_registration
from labctl.diagnostics.focus import find_focus
from labctl.errors import LabctlError
from tests.sim.tables import NO_HIDDEN_ERRORS, frame_of, lit, scene, small


def failures(config):
    with Bench(config) as bench:
        findings = list(check_optically(bench))
        assert not bench.shutter or "Beside" in config.shutter.driver or not bench.shutter.is_open()
    return [f"{found.subject}: {found.text}" for found in findings if found.verdict != "ok"]


def with_slm(name, **changes):
    config = small()
    return small(slms={name: config.slms[name].model_dump() | changes})


def faulty(name):
    return {"driver": f"tests.sim.faulty:{name}"}


@pytest.mark.parametrize(
    "config",
    [
        small(),
        small("sim-ideal"),
        small(shutter=None, meter=None, simulation={"seed": 4}),
        small(slm={"settle_ms": 40}, simulation={"light": {"drift": 0.05, "photons_per_pixel_s": 1e6}}),
        small(simulation={"camera": {"queued_frames": 3}}, camera={"discard_frames": 3}),
    ],
)
def test_a_sound_table_passes(config):
    assert failures(config) == []


@pytest.mark.parametrize("lag", [1, 4, 8])
def test_reports_the_lag_of_a_camera_that_queues(lag):
    (failure,) = failures(small(simulation={"camera": {"queued_frames": lag}}))
    assert failure.startswith(f"lag: Frames lag their patterns by {lag}.")
    assert f"discard_frames = {lag} " in failure


def test_a_dead_slm_is_found_even_behind_a_lagging_camera():
    config = with_slm("slm2", **faulty("DeadSlm"))
    dead, lag = failures(config.changed(simulation={"camera": {"queued_frames": 4}}))
    assert dead.startswith("layer 2 on slm2: Its patterns do not change the image")
    assert "by 4" in lag


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (with_slm("slm3", **faulty("BufferedSlm")), "lag: The layer 3 on slm3 lags by 1 more"),
        (with_slm("slm1", settle_ms=0), "Raise settle_ms under [slms.slm1]"),
        (small(camera=faulty("AutoExposureCamera")), "exposure: The camera's counts do not follow"),
        (small(camera=faulty("GammaCamera")), "exposure: The camera's counts do not follow"),
        (small(shutter=faulty("ShutterBesideTheBeam")), "shutter in beam: Closing it does not darken"),
        (small(meter=faulty("CappedMeter")), "meter in beam"),
        (small(simulation={"light": {"photons_per_pixel_s": 0}}), "light: Too little light"),
        (small(simulation={"light": {"photons_per_pixel_s": 1e12}}), "light: The camera saturates"),
    ],
)
def test_names_the_one_fault(config, expected):
    (failure,) = failures(config)
    assert expected in failure


def test_a_lag_too_long_to_measure_is_no_pass():
    assert any(
        text.startswith("lag") for text in failures(small(simulation={"camera": {"queued_frames": 10}}))
    )


def test_a_deployed_mask_is_put_back():
    config = small()
    amplitude, phases = scene(config)
    with lit(config) as bench:
        bench.show([bench.upload(layer_pattern(config, *layer)) for layer in enumerate(phases)], "run42")
        before = frame_of(bench, amplitude, 0.05, acquisition_id="same")
        list(check_optically(bench))
        assert bench.status().label == "run42"
        assert np.array_equal(frame_of(bench, amplitude, 0.05, acquisition_id="same").counts, before.counts)


@pytest.mark.parametrize(
    ("centre_px", "verdict"), [(None, "ok"), ((2, 17.5), "failed"), ((17.5, 17.5), "ok")]
)
def test_registration(centre_px, verdict):
    registration = centre_px and {"centre_px": centre_px, "pixels_per_neuron": 1}
    with Bench(small(camera={"registration": registration})) as bench:
        assert check_registration(bench).verdict == verdict


def test_without_a_service_each_real_device_is_heard():
    config = small(
        slm=faulty("Present"),
        camera=faulty("Unplugged"),
        stage={"driver": "smc10"},
        meter={**faulty("Unplugged"), "address": "tcp://127.0.0.1:1"},
        shutter=None,
        laser=None,
    ).changed(simulation=None)
    found = {finding.subject: finding for finding in doctor(config).findings}
    assert (found["camera"].verdict, found["camera"].text) == ("failed", "Nothing answers. Check the cable.")
    assert "Did you mean smc100" in found["stage"].text
    assert [found[name].verdict for name in ("slm3", "meter", "light")] == ["ok", "skipped", "skipped"]
    assert "labctl serve" in found["light"].text


@pytest.mark.parametrize("offset_mm", [-7.3, 4])
def test_focus_finds_the_detector_plane(offset_mm):
    simulation = {**NO_HIDDEN_ERRORS, "focus_offset_mm": offset_mm}
    with Bench(small(simulation=simulation, neurons=(64, 64), distances_mm=[90] * 4)) as bench:
        found = find_focus(bench)
        assert bench.stage.position_m() == found.position_m
    # A quarter of the depth of focus.
    assert found.position_m * 1e3 == pytest.approx(25 + offset_mm, abs=0.8)


@pytest.mark.parametrize(
    ("changes", "search_m", "message"),
    [
        ({"simulation": {"focus_offset_mm": 12}}, (0.01, 0.03), "sharpest at the end of the search, 30 mm"),
        ({"simulation": {"light": {"photons_per_pixel_s": 0}}}, (), "Too little light"),
        ({"simulation": {"light": {"photons_per_pixel_s": 1e12}}}, (), "saturates"),
        ({}, (0.03, 0.06), "within the stage's travel"),
        ({"stage": None}, (), r"no \[stage\]"),
    ],
)
def test_focus_says_why_it_fails_and_puts_the_stage_back(changes, search_m, message):
    with Bench(small(**changes)) as bench:
        with pytest.raises(LabctlError, match=message):
            find_focus(bench, *search_m)
        assert not bench.shutter.is_open()
        assert bench.stage is None or bench.stage.position_m() == 0.025


def test_the_commands_as_a_user_runs_them(run_labctl, tmp_path):
    run_labctl("init", "tablé 1.toml", "--simulated", "--neurons", 32, "--layers", 2, "--distance-mm", 45)
    bench = ("--bench", "tablé 1.toml")
    assert "(SIMULATED)" in run_labctl("doctor", *bench).stdout
    found = json.loads(run_labctl("focus", *bench, "--from-mm", 10, "--to-mm", 40, "--json").stdout)
    assert found["simulated"]
    assert found["position_m"] == pytest.approx(0.025, abs=0.005)

    (tmp_path / "late.toml").write_text(
        'extends = "tablé 1.toml"\nsimulation.camera.queued_frames = 2', "utf-8"
    )
    report = json.loads(run_labctl("doctor", "--bench", "late.toml", "--json", check=False).stdout)
    assert [each["subject"] for each in report["findings"] if each["verdict"] != "ok"] == ["lag"]


def test_a_laser_that_is_off_is_reported_and_left_off():
    config = small()
    with Bench(config) as bench:
        bench.laser.set_emission(False)
    found = {finding.subject: finding for finding in doctor(config).findings}
    assert "labctl laser on" in found["laser"].text
    assert found["light"].verdict == "skipped"
    with Bench(config) as bench:
        assert not bench.laser.is_emitting()
