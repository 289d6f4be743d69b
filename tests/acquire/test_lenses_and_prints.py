"""The checks of a table whose plain beam is focused, or goes through a print."""

import numpy as np
import pytest

import labctl
from labctl import LabctlError
from labctl.acquire.beam import PlainBeam
from labctl.acquire.beam_shape import focus_scale, is_focused, zone_area
from labctl.acquire.imager import Imager
from labctl.acquire.patterns import plain_beam, zone_plate
from labctl.acquire.proof import prove_table
from labctl.acquire.watch import TableWatch
from labctl.devices.bench import Bench
from labctl.devices.prints import mount_prints
from labctl_drivers.sim.devices import SimCamera, SimSlm
from tests.acquire.silent_faults import Fault, fresh_schedule, with_faulty_devices
from tests.measuring.kinds import FOCAL_MM, KINDS, lens, network_for, share_error, table
from tests.measuring.tables import NOISY_CAMERA

NOISY = {"camera": NOISY_CAMERA}
FOCUSED = ["2f", "4f"]
STAGE = {"driver": "sim-stage"}


def measured(config):
    with Bench(config) as bench:
        return labctl.measure(network_for(config.geometry()), bench, images=10)


@pytest.mark.parametrize(
    ("kind", "planes"), [("single", []), ("2f", [2]), ("4f", [1]), ("past the focus", []), ("printed", [])]
)
def test_the_planes_at_a_focus_are_known(tmp_path, kind, planes):
    config = table(tmp_path, kind)
    assert [plane for plane in range(len(config.layers) + 2) if is_focused(config, plane)] == planes


def test_a_zone_plate_behind_a_lens_has_its_focus_where_rays_put_it(tmp_path):
    config = table(tmp_path, "past the focus")
    assert focus_scale(config, 1) == pytest.approx([1 - 68 / 40] * 2)
    assert zone_area(config, 1) == pytest.approx(532e-9 * 0.068 / 0.7 / 36e-6**2)
    with Bench(config) as bench, plain_beam(bench):
        (frame,) = bench.acquire([zone_plate(config, 1, (5, -5))], 1e-4)
    peak = np.unravel_index(frame.counts.argmax(), frame.counts.shape)
    assert peak == pytest.approx((23.5 - 3.5, 23.5 + 3.5), abs=1)


def test_the_exposure_ignores_a_focus_on_the_camera(tmp_path):
    with Bench(table(tmp_path, "2f", simulation=NOISY)) as bench, plain_beam(bench):
        beam = PlainBeam(Imager(bench, None))
        (frame,) = bench.acquire([None], beam.exposure_s)
    assert beam.spot_px == pytest.approx([23.5, 23.5], abs=0.5)
    assert frame.counts[beam.spot].max() == frame.saturation_level
    assert 0.2 < frame.counts[~beam.spot].max() / frame.saturation_level < 0.45


@pytest.mark.parametrize("kind", KINDS)
def test_a_sound_table_raises_no_alarm_and_says_what_was_not_checked(tmp_path, kind):
    config = table(tmp_path, kind, simulation=NOISY)
    result = measured(config)
    assert share_error(result) < 0.03
    assert result.table_checks["doubted_images"] == 0
    assert ["cannot check" in note for note in result.table_checks["notes"]] == [True] * (kind == "printed")
    with Bench(config) as bench:
        verdicts = {finding.subject: finding.verdict for finding in labctl.doctor(bench).findings}
    assert verdicts.pop("orientation") == ("skipped" if kind == "printed" else "ok")
    assert set(verdicts.values()) == {"ok"}


@pytest.mark.parametrize("kind", [*FOCUSED, "printed"])
@pytest.mark.parametrize(("slm", "fault"), [("input", "frozen"), ("slm1", "frozen")])
def test_a_failed_panel_is_named(tmp_path, kind, slm, fault):
    schedule = fresh_schedule()
    config = with_faulty_devices(table(tmp_path, kind, simulation=NOISY))
    with Bench(config) as bench:
        labctl.measure(network_for(config.geometry()), bench, images=1)
        schedule.fault = Fault(slm, fault, start=0)
        with pytest.raises(LabctlError, match=slm):
            labctl.measure(network_for(config.geometry()), bench, images=1)


@pytest.mark.parametrize("kind", [*FOCUSED, "printed"])
def test_a_lagging_camera_and_slow_panels_are_waited_for(tmp_path, kind):
    simulation = {"camera": NOISY_CAMERA | {"queued_frames": 3}, "settling_ms": 100}
    result = measured(table(tmp_path, kind, simulation=simulation))
    timing = result.table_checks["timing"]
    assert timing["discard_frames"] == 3
    assert min(timing["settle_ms"]["input"], timing["settle_ms"]["slm1"]) >= 100
    assert share_error(result) < 0.03


def test_another_print_in_a_holder_is_not_taken_for_a_fault_of_the_table(tmp_path):
    config = table(tmp_path, "printed", simulation=NOISY)
    watch = TableWatch()
    areas_px = []
    with Bench(config) as bench, plain_beam(bench):
        for depth in (0, 3):
            mount_prints(config, depth * network_for(config.geometry()).phase_rad)
            proof = prove_table(Imager(bench, None))
            watch.require_same_table(proof)
            areas_px.append(proof.beam.area_px)
    assert areas_px[1] < 0.9 * areas_px[0]


class WithGamma(SimCamera):
    def capture(self):
        frame = super().capture()
        return (self.saturation_level * (frame / self.saturation_level) ** 0.6).astype(frame.dtype)


@pytest.mark.parametrize("kind", [*FOCUSED, "printed"])
def test_a_camera_with_a_gamma_is_refused(tmp_path, kind):
    with pytest.raises(LabctlError, match="do not follow its exposure"):
        measured(table(tmp_path, kind, camera={"driver": f"{__name__}:WithGamma"}))


@pytest.mark.parametrize("kind", [*FOCUSED, "past the focus"])
@pytest.mark.parametrize("truth", [{"flip_columns": True}, {"rotation_deg": 180}])
def test_a_mirrored_or_turned_camera_is_refused_with_the_registration_that_fits(tmp_path, kind, truth):
    placement = {"centre_px": [23.5, 23.5], "pixels_per_neuron": 1} | truth
    with pytest.raises(LabctlError, match="camera's picture is mirrored") as refusal:
        measured(table(tmp_path, kind, simulation={"camera": {"placement": placement}}))
    advice = str(refusal.value).split("patterns fit ")[1].split(" under")[0].replace(" and", ",")
    (tmp_path / "mended.toml").write_text(f'extends = "table.toml"\ncamera.registration = {{ {advice} }}\n')
    assert share_error(measured(labctl.load_bench(tmp_path / "mended.toml"))) < 0.01


class UpsideDown(SimSlm):
    def show(self, levels):
        super().show(np.ascontiguousarray(levels[::-1, ::-1]))


@pytest.mark.parametrize("kind", FOCUSED)
def test_an_input_that_is_upside_down_is_named(tmp_path, kind):
    with pytest.raises(LabctlError, match=r"The input panel is (upside down|mirrored or turned)"):
        measured(table(tmp_path, kind, slms={"input": {"driver": f"{__name__}:UpsideDown"}}))


@pytest.mark.parametrize(
    "optics",
    [
        {"distances_mm": [0, 2 * FOCAL_MM], "lenses": [lens(1)]},
        {"distances_mm": [0, 95], "lenses": [{"after_layer": 1, "distance_mm": 10, "focal_length_mm": 200}]},
    ],
)
def test_focus_finds_the_detector_plane_behind_a_lens(tmp_path, optics):
    simulation = NOISY | {"focus_offset_mm": 6}
    with Bench(table(tmp_path, "single", stage=STAGE, simulation=simulation, **optics)) as bench:
        # The depth of focus is 8 mm or more.
        assert labctl.focus(bench).position_m == pytest.approx(0.031, abs=0.003)


@pytest.mark.parametrize(("kind", "cause"), [("4f", "at the focus"), ("printed", "printed layer")])
def test_focus_is_refused_where_the_last_layer_can_be_no_lens(tmp_path, kind, cause):
    with Bench(table(tmp_path, kind, stage=STAGE)) as bench, pytest.raises(LabctlError, match=cause):
        labctl.focus(bench)


@pytest.mark.parametrize(("kind", "cause"), [("2f", "camera is at the focus"), ("printed", "is printed")])
def test_align_shows_the_beam_where_no_spot_can_be_made(tmp_path, kind, cause):
    with Bench(table(tmp_path, kind)) as bench:
        frames = labctl.align(bench)
        next(frames)
        assert bench.status().label == "aligning: the plain beam"
        frames.close()
        with pytest.raises(LabctlError, match=cause):
            next(labctl.align(bench, "spot"))


def test_a_picture_that_does_not_change_may_be_a_prints_doing(tmp_path):
    config = with_faulty_devices(table(tmp_path, "printed"))
    fresh_schedule().begin(config.input.slm, "frozen")
    with pytest.raises(LabctlError, match=r"does not follow the input.*A rough print"):
        measured(config)
