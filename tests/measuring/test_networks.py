"""Heads, passes, encodings, levels and prints, measured on tables that have no faults."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import labctl
from labctl import LabctlError
from labctl.acquire.corrections import Corrections
from labctl.acquire.light import shutter_open
from labctl.devices.bench import Bench
from labctl.measuring.images import draw_sample
from labctl.measuring.loop import LoopOptions, measure_sample
from labctl.measuring.pass_reader import PassReader
from labctl.optics.geometry import default_detectors
from labctl.store.masks import save_mask
from labctl_drivers.sim.devices import SimSlm
from tests.acquire.silent_faults import fresh_schedule, with_faulty_devices
from tests.measuring.kinds import network_for, share_error, table
from tests.measuring.tables import NOISY_CAMERA

PASSES = {"passes": 3, "head": "linear"}
# The iris that a phase input needs for amplitudes blurs a phase image, which the model leaves out.
PHASE_INPUT = {"input": {"kind": "phase"}, "simulation": {"input_iris": False}}
TURNED = {"centre_px": [63.2, 64.4], "pixels_per_neuron": 2.3, "rotation_deg": 5}


def network(config, **settings):
    return network_for(labctl.geometry_for(10, config, **settings))


@pytest.mark.parametrize(
    ("kind", "changes", "settings"),
    [
        ("single", {}, {"head": "differential"}),
        ("2f", {}, {"head": "linear"}),
        ("single", {}, PASSES),
        ("4f", {}, {"passes": 2}),
        ("single", PHASE_INPUT, {"input_encoding": "phase"}),
        ("single", PHASE_INPUT, {"input_encoding": "phase", **PASSES}),
        ("single", {}, {"input_exponent": 0.5, "input_shape": (20, 30), "input_offset": (4, -3)}),
        ("single", {"slms": {"slm1": {"bits": 2}}}, {}),
        ("single", {"slms": {"slm1": {"bits": 1}}}, {}),
        ("single", {"slms": {"slm1": {"bits": 4}}}, {"levels": 4}),
        ("single", {"layers": [{"slm": "slm1", "neurons": [30, 24]}], "distances_mm": [30, 56]}, {}),
        ("printed", {"material": {"refractive_index": 1.7, "extinction_coefficient": 0.03}}, {}),
    ],
)
def test_the_bench_reads_what_the_model_does(tmp_path, kind, changes, settings):
    config = table(tmp_path, kind, **changes)
    mask = network(config, **settings)
    with Bench(config) as bench:
        result = labctl.measure(mask, bench, images=30)
    assert result.bench_readings.shape == (30, len(mask.geometry.detectors))
    assert share_error(result) < 0.006
    assert result.agreement == 1


def test_bins_are_read_through_a_turned_camera(tmp_path):
    config = table(tmp_path, "single", camera={"registration": TURNED})
    with Bench(config) as bench:
        assert share_error(labctl.measure(network(config, **PASSES), bench, images=10)) < 0.12


@pytest.mark.parametrize(("head", "sets_exposure"), [("max", False), ("linear", True)])
def test_a_zero_order_sets_the_exposure_only_if_it_falls_on_a_detector(tmp_path, head, sets_exposure):
    exposures_s = []
    for unmodulated in (0, 0.5):
        config = table(tmp_path, "2f", simulation={"unmodulated": unmodulated})
        with Bench(config) as bench:
            # The whole grid of bins, with those on the focus that a geometry leaves out by default.
            detectors = default_detectors(config.neurons, 10, head)
            check = labctl.deploy(network(config, head=head, detectors=detectors), bench, images=1)
        exposures_s.append(check.exposure_s)
    assert (exposures_s[1] < exposures_s[0] / 2) == sets_exposure


def test_each_pass_goes_up_once_however_many_images_there_are(tmp_path, monkeypatch):
    sent = []
    show = SimSlm.show
    monkeypatch.setattr(SimSlm, "show", lambda self, levels: sent.append(self) or show(self, levels))
    config = table(tmp_path, "single")
    mask = network(config, **PASSES)
    changes = []
    for network_shown, images, batch_images in ((network(config), 5, None), (mask, 5, None), (mask, 60, 20)):
        with Bench(config) as bench:
            sent.clear()
            sample = draw_sample(network_shown, None, "test", images, 0)
            options = LoopOptions(batch_images=batch_images)
            measure_sample(bench, Corrections.of(bench), network_shown, sample, options, lambda done: None)
        # The input changes more often than the layer does.
        changes.append(sorted(map(sent.count, set(sent)))[-2])
    assert changes[1] == changes[2] == changes[0] + 2


class Store(list):
    """Keeps batches, and is interrupted once it has `limit` of them."""

    limit = None

    def load(self):
        return list(self)

    def add(self, batch):
        self.append(batch)
        if len(self) == self.limit:
            raise KeyboardInterrupt


def in_batches(config, mask, store):
    progress = []
    with Bench(config) as bench:
        options = LoopOptions(acquisition_id="run", batch_images=15, store=store)
        sample = draw_sample(mask, None, "test", 20, 0)
        measured = measure_sample(bench, Corrections.of(bench), mask, sample, options, progress.append)
    assert progress == sorted(progress)
    return measured.measurement


@pytest.mark.parametrize("batches_done", [2, 3, 6])
def test_an_interrupted_run_goes_on_within_its_pass(tmp_path, batches_done):
    config = table(tmp_path, "single", simulation={"camera": NOISY_CAMERA})
    mask = network(config, **PASSES)
    whole = in_batches(config, mask, Store())
    store = Store()
    store.limit = batches_done
    with pytest.raises(KeyboardInterrupt):
        in_batches(config, mask, store)
    kept = list(store)
    resumed = in_batches(config, mask, store)
    assert (len(store), store[:batches_done]) == (6, kept)
    assert np.array_equal(resumed.bench_readings, whole.bench_readings)
    assert len(resumed.table_checks["pass_exposures_s"]) == 3


def test_a_run_starts_again_from_its_first_pass_if_the_table_has_moved(tmp_path):
    config = table(tmp_path, "single")
    mask = network(config, **PASSES)
    store = Store()
    store.limit = 3
    with pytest.raises(KeyboardInterrupt):
        in_batches(config, mask, store)
    store.limit = None
    moved = table(tmp_path, "single", simulation={"shift_px": 2})
    resumed = in_batches(moved, mask, store)
    assert share_error(resumed) == pytest.approx(share_error(in_batches(moved, mask, Store())), rel=0.01)


def test_a_panel_that_freezes_on_one_pass_is_named(tmp_path):
    schedule = fresh_schedule()
    config = with_faulty_devices(table(tmp_path, "single"))

    def freeze(stage, done, total):
        if done and schedule.fault is None:
            schedule.begin("slm1", "frozen")

    with Bench(config) as bench, pytest.raises(LabctlError, match="slm1 is frozen"):
        labctl.measure(network(config, **PASSES), bench, images=20, progress=freeze)


def test_deploy_leaves_the_last_pass_up_and_align_shows_the_first(tmp_path):
    config = table(tmp_path, "single")
    mask = network(config, **PASSES)
    with Bench(config) as bench:
        check = labctl.deploy(mask, bench, images=5)
        assert bench.status().label == "probe, pass 3 of 3"
        frames = labctl.align(bench, mask=mask)
        next(frames)
        assert bench.status().label == "aligning: probe, pass 1 of 3"
        frames.close()
    overlaps = np.abs(np.exp(1j * (check.displayed_phase_rad - mask.phase_rad)).mean(axis=(1, 2)))
    assert overlaps == pytest.approx([1] * 3, abs=1e-4)
    plane = check.example.counts[4:44, 4:44]
    bins = np.array([plane[box.slices].sum() for box in mask.geometry.detectors])
    assert bins / bins.sum() == pytest.approx(check.sim_readings[0] / check.sim_readings[0].sum(), abs=1e-3)


def test_images_are_read_through_other_phases_than_those_that_set_the_exposure(tmp_path):
    config = table(tmp_path, "single")
    mask = network(config, **PASSES)
    test = mask.held_out.test
    with Bench(config) as bench, shutter_open(bench):
        corrections = Corrections.of(bench)
        shown_rad = corrections.layers(mask)[1]
        start_rad = np.roll(shown_rad, 1, axis=1)
        validation = mask.held_out.validation
        reader = PassReader(bench, corrections, mask.geometry, start_rad, mask.electronics, validation)
        taken = reader.read(shown_rad, mask.electronics, test.images[:10])
        reader.require_sound()
    assert [frames.shape for frames in taken.frames] == [(10, 20, 20)] * 2
    assert taken.sound.sum() >= 8
    assert np.array_equal(mask.head.classify(taken.counts)[taken.sound], test.labels[:10][taken.sound])


def test_passes_are_measured_without_torch(tmp_path):
    config = table(tmp_path, "2f")
    save_mask(network(config, **PASSES))
    script = "import labctl, sys; labctl.measure('probe', sys.argv[1], images=5); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, config.file], text=True).split()
    assert "labctl.measuring.between_passes" in modules
    assert "torch" not in modules


def test_a_network_that_the_table_cannot_run_is_refused_by_name(tmp_path):
    config = table(tmp_path, "single")
    with pytest.raises(LabctlError, match='input_encoding=phase needs an input of kind = "phase"'):
        labctl.measure(network(config, input_encoding="phase"), config)
    printed = table(tmp_path, "printed")
    with pytest.raises(LabctlError, match="passes=2 needs every layer on an SLM"):
        labctl.measure(network(printed, passes=2, prints=None), printed)
    mask = replace(network(printed), name="new")
    unprinted = table(tmp_path, "printed", layers=[{"fixed": "new"}, {"slm": "slm1"}])
    with pytest.raises(LabctlError, match=f"yet to be printed.*{mask.layer_hash(0)}"):
        labctl.measure(mask, unprinted)


def test_passes_need_the_whole_output_plane_on_the_sensor(tmp_path):
    config = table(tmp_path, "single", simulation={"camera": {"shape_px": [42, 48]}})
    with Bench(config) as bench, pytest.raises(LabctlError, match="output plane, all of which passes need"):
        labctl.measure(network(config, **PASSES), bench)
