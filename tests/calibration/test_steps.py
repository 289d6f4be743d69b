"""What each step finds, against what the simulated table hides."""

import itertools
from contextlib import contextmanager

import numpy as np
import pytest

import labctl
from labctl import LabctlError
from labctl.acquire.imager import Imager
from labctl.acquire.patterns import plain_beam
from labctl.devices.bench import Bench
from labctl.devices.registration import to_sensor
from labctl.store.calibration import STEPS, Calibration, CameraFacts
from labctl.store.calibrations import list_results, load_document
from labctl_calibration.steps.spots import locate_planes
from labctl_calibration.steps.timing import settling_ms
from labctl_drivers.sim.devices import SimCamera, SimSlm
from tests.calibration.tables import SIDE, mounts, offset_error_px, response_error_rad, small, true_response


@pytest.fixture
def found(calibrated):
    return Calibration.from_document(load_document(list_results()[-1].id))


def test_every_step_helps_and_says_what_it_rests_on(calibrated):
    results = list_results()
    assert [result.step for result in results] == list(STEPS)
    assert sum(result.frames for result in results) < 300
    for index, result in enumerate(results):
        assert result.adopted
        assert result.simulated
        assert result.after < result.before
        assert result.depends_on == [earlier.id for earlier in results[:index]]
        assert result.picture.read_bytes().startswith(b"\x89PNG")


def test_the_camera_is_found_as_it_is(found):
    camera = found.camera
    assert (camera.dark_level, len(camera.hot_pixels)) == (64, round(0.0005 * 110 * 120))
    assert camera.read_noise_counts == pytest.approx(6 / 2.5, rel=0.1)
    assert camera.variance_per_count == pytest.approx(1 / 2.5, rel=0.15)


def test_lag_and_settling_are_never_too_short_and_not_much_too_long(found):
    assert found.timing.discard_frames == 4
    assert all(120 <= settle_ms <= 156 for settle_ms in found.timing.settle_ms.values())


@pytest.mark.parametrize("true_ms", [15, 40, 400])
def test_other_settling_times_are_found_too(true_ms):
    with Bench(small("sim", simulation={"settling_ms": true_ms})) as bench:
        timing = labctl.calibrate(bench, ["timing"]).calibration.timing
    assert timing.discard_frames == 0
    assert all(true_ms <= settle_ms <= 1.3 * true_ms for settle_ms in timing.settle_ms.values())


def test_a_slow_tail_is_waited_for_although_it_is_no_exponential():
    waits_ms = np.array([0, 10, 30, 60, 120, 250.0])
    left = 0.96 * np.exp(-waits_ms / 8) + 0.04 * np.exp(-waits_ms / 200)
    assert settling_ms(waits_ms, left, exposure_ms=1) == pytest.approx(200 * np.log(2), rel=0.02)


def test_offsets_orientations_and_responses_are_recovered(calibrated, found):
    assert offset_error_px(calibrated, found) < 0.25
    assert response_error_rad(calibrated, found) < 0.05
    truths = mounts(calibrated)
    for plane, mount in zip(found.layout.planes, truths, strict=True):
        assert [plane.flip_rows, plane.flip_columns] == list(np.not_equal(mount.flips, truths[-1].flips))
    # An aberration that is a lens magnifies as well, and the two cannot be told apart.
    assert found.layout.camera.pixels_per_neuron == pytest.approx(1.37, rel=0.04)
    for layer in calibrated.layers:
        amplitude = np.abs(true_response(calibrated, layer))
        assert found.responses[layer.slm].amplitude == pytest.approx(amplitude / amplitude.max(), abs=0.06)
    asked = np.linspace(0, 1, 256)
    assert found.input_response.amplitude == pytest.approx(np.sqrt(0.005 + 0.995 * asked**4.4), abs=0.03)


class TransposedSlm(SimSlm):
    def show(self, levels):
        super().show(np.ascontiguousarray(levels.T))


@contextmanager
def spotted(config):
    facts = {"dark_level": 64, "read_noise_counts": 2.4, "variance_per_count": 0.4, "nonlinearity": 0}
    with Bench(config) as bench, plain_beam(bench):
        yield locate_planes(Imager(bench, None), CameraFacts(exposure_s=0.08, hot_pixels=(), **facts))[0]


@pytest.mark.parametrize(
    ("turn_deg", "mirrored"), list(itertools.product((1.5, 88, 181, 272), (False, True)))
)
def test_the_camera_is_found_in_all_eight_orientations(turn_deg, mirrored):
    truth = {"centre_px": (57, 66), "pixels_per_neuron": 1.6, "rotation_deg": turn_deg, "flip_rows": mirrored}
    config = small("sim", simulation={"camera": {"placement": truth, "shape_px": (120, 128)}})
    corners = [(0, 0), (0, SIDE - 1), (SIDE - 1, 0)]
    with spotted(config) as layout:
        seen, true = (
            to_sensor(each, config.neurons, corners)
            for each in (layout.camera, layout.camera.changed(**truth, flip_columns=False))
        )
    assert np.abs(seen - true).max() < 2


def test_a_panel_on_its_side_is_found():
    slms = {"slm1": {"driver": f"{__name__}:TransposedSlm", "shape_px": (96, 96)}}
    with spotted(small("sim", slms=slms)) as layout:
        assert [plane.transposed for plane in layout.planes] == [False, True, False]


class GammaCamera(SimCamera):
    def capture(self):
        return (4095 * np.sqrt(np.maximum(super().capture() - 60.0, 0) / 4095)).astype(np.uint16)


class DeadSlm(SimSlm):
    def show(self, levels):
        pass


class BlockedLaterCamera(SimCamera):
    captures = 0

    def capture(self):
        if any(result.step == "timing" for result in list_results()):
            self.captures += 1
        frame = super().capture()
        return frame if self.captures < 10 else np.minimum(frame, 66)


@pytest.mark.parametrize(
    ("changes", "cause", "kept"),
    [
        ({"simulation": {"light": {"photons_per_pixel_s": 0}}}, "Too little light", 0),
        ({"simulation": {"light": {"photons_per_pixel_s": 1e11}}}, "saturates", 0),
        ({"camera": {"driver": f"{__name__}:GammaCamera"}}, "gamma", 0),
        ({"slms": {"slm2": {"driver": f"{__name__}:DeadSlm"}}}, "slm2 hardly changes", 1),
        ({"simulation": {"camera": {"queued_frames": 12}}}, "lag", None),
        ({"camera": {"driver": f"{__name__}:BlockedLaterCamera"}}, "nothing blocks|not partly blocked", 2),
    ],
)
def test_a_faulty_table_is_named_and_no_bad_fit_is_adopted(changes, cause, kept):
    with Bench(small("sim", **changes)) as bench:
        with pytest.raises(LabctlError, match=cause):
            labctl.calibrate(bench)
        assert not bench.shutter.is_open()
        adopted = Calibration.from_document(bench.calibration()).results
    assert "registration" not in adopted
    assert kept is None or len(adopted) == kept
