"""What a table has to prove before its first image."""

from dataclasses import replace

import numpy as np
import pytest

import labctl
from labctl import LabctlError
from labctl.devices.bench import Bench
from labctl.learning.datasets import Split
from labctl.store.measurements import list_measurements
from labctl_drivers.sim.devices import SimCamera, SimSlm
from tests.acquire.silent_faults import Fault, fresh_schedule, with_faulty_devices
from tests.measuring.tables import NOISY_CAMERA, mask_for, misfit, small_bench

PANELS = ("input", "slm1", "slm2", "slm3")


@pytest.fixture
def mask(tmp_path):
    return mask_for(small_bench(tmp_path).geometry())


def measured(mask, config, **options):
    with Bench(config) as bench:
        return labctl.measure(mask, bench, **{"images": 30} | options)


@pytest.mark.parametrize("lag", [1, 3, 8])
@pytest.mark.parametrize("limits", [{}, {"shortest_exposure_ms": 7, "longest_exposure_ms": 7}])
def test_a_camera_that_lags_is_flushed_by_just_that_much(tmp_path, mask, lag, limits):
    camera = NOISY_CAMERA | {"bits": 16, "queued_frames": lag} | limits
    result = measured(mask, small_bench(tmp_path, simulation={"camera": camera}))
    assert misfit(result, mask) < 0.01
    assert result.provenance["camera_lagged"]
    assert result.provenance["checks"]["timing"]["discard_frames"] == lag


@pytest.mark.parametrize(("typed_ms", "true_ms"), [(60, 40), (2, 40), (60, 700)])
def test_a_slow_panel_is_waited_for(tmp_path, mask, typed_ms, true_ms):
    slms = {name: {"settle_ms": typed_ms} for name in PANELS}
    result = measured(mask, small_bench(tmp_path, slms=slms, simulation={"settling_ms": true_ms}))
    checks = result.provenance["checks"]
    assert (result.bench_accuracy, result.provenance["camera_lagged"]) == (1, False)
    assert all(true_ms <= wait_ms <= 3 * true_ms for wait_ms in checks["timing"]["settle_ms"].values())
    assert bool(checks["notes"]) == (typed_ms < true_ms)


def test_settling_is_proved_again_for_an_exposure_far_shorter_than_the_plain_beams(tmp_path, mask):
    slms = {name: {"settle_ms": 0} for name in PANELS}
    simulation = {"settling_ms": 8, "light": {"photons_per_pixel_s": 2e5}}
    result = measured(mask, small_bench(tmp_path, slms=slms, simulation=simulation), exposure_s=0.004)
    assert misfit(result, mask) < 0.02
    assert "input had not settled" in result.provenance["checks"]["notes"][-1]


def test_a_panel_that_never_settles_is_refused(tmp_path, mask):
    with pytest.raises(LabctlError, match="input"):
        measured(mask, small_bench(tmp_path, simulation={"settling_ms": 5000}))


@pytest.mark.parametrize(
    "truth", [{"flip_columns": True}, {"flip_rows": True}, {"rotation_deg": 180}, {"rotation_deg": 90}]
)
def test_a_mirrored_or_turned_camera_is_refused_with_the_registration_that_fits(tmp_path, mask, truth):
    placement = {"centre_px": [23.5, 23.5], "pixels_per_neuron": 1} | truth
    config = small_bench(tmp_path, simulation={"camera": {"placement": placement}})
    with pytest.raises(LabctlError, match="camera's picture is mirrored") as refusal:
        measured(mask, config)
    with Bench(config) as bench:
        (failed,) = (each for each in labctl.doctor(bench).findings if each.verdict == "failed")
    assert failed.subject == "orientation"
    advice = str(refusal.value).split("Test patterns fit ")[1].split(" under")[0].replace(" and", ",")
    assert advice.split(",")[0] in failed.text
    text = f'extends = "table.toml"\ncamera.registration = {{ {advice} }}\n'
    (tmp_path / "mended.toml").write_text(text)
    assert measured(mask, labctl.load_bench(tmp_path / "mended.toml")).bench_accuracy == 1


class MirroredSlm(SimSlm):
    def show(self, levels):
        super().show(np.ascontiguousarray(levels[:, ::-1]))


@pytest.mark.parametrize(("slm", "plane"), [("input", "input panel"), ("slm2", "layer 2 on slm2")])
def test_a_mirrored_panel_is_named(tmp_path, mask, slm, plane):
    config = small_bench(tmp_path, slms={slm: {"driver": f"{__name__}:MirroredSlm"}})
    with pytest.raises(LabctlError, match=f"The {plane} is mirrored"):
        measured(mask, config)


@pytest.mark.parametrize("kind", ["frozen", "blank", "lagging"])
@pytest.mark.parametrize("slm", ["input", "slm1", "slm3"])
def test_a_panel_that_fails_between_two_measurements_is_named(tmp_path, mask, slm, kind):
    schedule = fresh_schedule()
    with Bench(with_faulty_devices(small_bench(tmp_path, simulation={"camera": NOISY_CAMERA}))) as bench:
        labctl.measure(mask, bench, images=1)
        schedule.fault = Fault(slm, kind, start=0, size=0.4)
        with pytest.raises(LabctlError, match=slm):
            labctl.measure(mask, bench, images=10)
    assert len(list_measurements()) == 1


def test_a_beam_too_bright_for_the_camera_is_dimmed_for_the_checks(tmp_path, mask):
    camera = {"shortest_exposure_ms": 40, "longest_exposure_ms": 40}
    held_out = mask.held_out
    faint = [Split(split.images // 3, split.labels) for split in (held_out.validation, held_out.test)]
    mask = replace(mask, held_out=replace(held_out, validation=faint[0], test=faint[1]), readings={})
    assert misfit(measured(mask, small_bench(tmp_path, simulation={"camera": camera})), mask) < 1e-3


def test_each_layer_gets_its_mask_once(tmp_path, mask, monkeypatch):
    sent, show = [], SimSlm.show
    monkeypatch.setattr(SimSlm, "show", lambda self, levels: sent.append(levels.copy()) or show(self, levels))
    with Bench(small_bench(tmp_path)) as bench:
        labctl.measure(mask, bench, images=1)
    rough = [levels.tobytes() for levels in sent if len(np.unique(levels)) > 1000]
    assert len(rough) == len(set(rough)) == 3


def test_every_exposure_lasts_whole_frames_of_a_dmd_in_video_mode(tmp_path, mask, monkeypatch):
    asked_s, set_exposure = [], SimCamera.set_exposure
    monkeypatch.setattr(SimCamera, "set_exposure", lambda self, s: asked_s.append(s) or set_exposure(self, s))
    simulation = {"camera": NOISY_CAMERA, "light": {"photons_per_pixel_s": 5e4}}
    config = small_bench(tmp_path, slms={"input": {"frame_period_ms": 1000 / 60}}, simulation=simulation)
    with Bench(config) as bench:
        labctl.deploy(mask, bench, images=10)
        assert labctl.doctor(bench).count("failed") == 0
        labctl.calibrate(bench, ["timing"])
        next(labctl.align(bench))
    periods = np.array(asked_s) * 60
    assert len(set(periods.round())) > 3
    assert periods == pytest.approx(periods.round().clip(1))
