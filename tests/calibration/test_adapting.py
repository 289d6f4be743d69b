"""Adapting, predicting and explaining networks with heads, passes, encodings, prints and few levels."""

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from torch.nn import functional

import labctl
from labctl import LabctlError
from labctl.acquire.corrections import Corrections
from labctl.acquire.twin_change import changes_rad
from labctl.devices.bench import Bench
from labctl.devices.layout import Layout, Placement
from labctl.learning.electronics import first_electronics
from labctl.learning.scoring import read_detectors
from labctl.store.mask import Mask
from labctl_calibration.twin import adaptation_stages
from labctl_calibration.twin.explanation import _perfect_print
from labctl_calibration.twin.forward_model import TwinOptics
from labctl_calibration.twin.model import Twin
from labctl_calibration.twin.prediction import CameraNoise, TwinNetwork
from tests.calibration.tables import small

QUICK = {"steps": 30, "basis_size": (24, 32)}


def test_a_head_trains_on_and_its_ancestors_head_and_loss_are_kept(calibrated):
    settings = {"head": "linear", "loss": "softmax-mse", "class_weights": "balanced", "input_exponent": 0.5}
    trained = labctl.train("demo", "robust", name="h", bench=calibrated, **QUICK, **settings)
    with Bench(calibrated) as bench:
        adapted = labctl.adapt("h", bench, name="a", effort=0.2)
        labctl.adapt("a", bench, name="b", effort=0.05, in_loop=True)
        measurement = labctl.measure("b", bench, images=150)
    parent, child, grandchild = map(labctl.load_mask, "hab")
    assert not np.allclose(child.electronics["head_weights"], parent.electronics["head_weights"], atol=0.01)
    assert grandchild.parent_accuracy == trained.accuracy
    assert grandchild.flat_accuracy == adapted.flat_accuracy == trained.flat_accuracy
    assert (grandchild.origin.loss, grandchild.origin.class_weights) == ("softmax-mse", "balanced")
    assert measurement.bench_accuracy > 0.75
    assert measurement.sim_accuracy == pytest.approx(measurement.bench_accuracy, abs=0.08)


def test_passes_are_adapted_and_explained_as_one_network(calibrated):
    labctl.train("demo", "robust", name="p", bench=calibrated, steps=40, passes=2, head="linear", warp=0.01)
    with Bench(calibrated) as bench:
        labctl.adapt("p", bench, name="a", effort=0.05, in_loop=True)
        measurement = labctl.measure("a", bench, images=100)
        causes = labctl.explain(measurement, bench)
    parent, child = map(labctl.load_mask, "pa")
    assert child.origin.warp == 0.01
    assert child.electronics["pass_threshold"] != parent.electronics["pass_threshold"]
    assert measurement.bench_accuracy > 0.7
    assert causes["recalibration"] == 0
    assert abs(causes["unexplained"]) < 0.1


def test_the_twin_of_a_perfect_table_reads_what_the_model_does(calibrated):
    """The twin is given a perfect table's parameters, so the model is an independent truth."""
    with Bench(calibrated) as bench:
        corrections = Corrections.of(bench)
    encodings = [
        {"input_encoding": "phase", "input_shape": (28, 42), "input_offset": (7, -2)},
        {"input_encoding": "phase", "resize": "bilinear"},
        {"input_exponent": 0.5, "passes": 2, "head": "differential"},
    ]
    images = labctl.load_mask("m").held_out.validation.images[:8]
    for encoding in encodings:
        geometry = labctl.geometry_for(10, calibrated, **encoding)
        phase_rad = gaussian_filter(np.random.default_rng(0).normal(0, 8, geometry.phase_shape), (0, 3, 3))
        mask = Mask("smooth", phase_rad, geometry, electronics=first_electronics(geometry))
        twin = Twin(calibrated, corrections.layout.changed(planes=[Placement()] * 3))
        twin.stop.zero_()
        optics = TwinOptics(twin, geometry, (28, 28), samples=2)
        cells = functional.pad(torch.tensor(mask.phase_rad)[:, None], (1, 1, 1, 1))
        in_twin = TwinNetwork(optics, list(cells), mask).read(images).shares
        in_model = read_detectors(mask.phase_rad, geometry, images, electronics=mask.electronics)
        in_twin *= in_model.sum() / in_twin.sum()
        assert np.linalg.norm(in_twin - in_model) < 0.04 * np.linalg.norm(in_model)


def test_the_cameras_noise_reaches_the_result_from_an_earlier_pass(calibrated):
    class FirstPassOnly(CameraNoise):
        def counts(self, intensities, neurons):
            return super().counts(intensities, neurons) if intensities.ndim == 3 else intensities

    geometry = labctl.geometry_for(10, calibrated, passes=2)
    mask = Mask("flat", np.zeros(geometry.phase_shape), geometry, electronics=first_electronics(geometry))
    images = labctl.load_mask("m").held_out.validation.images[:4]
    with Bench(calibrated) as bench:
        corrections = Corrections.of(bench)
    network = TwinNetwork.deployed(corrections, mask, (28, 28))
    exact = network.read(images).intensities
    errors = []
    for exposure_s in (1e-7, 100):
        noisy = network.noisy_counts(images, [FirstPassOnly(corrections, exposure_s)] * 2)
        errors.append(np.linalg.norm(noisy - exact) / np.linalg.norm(exact))
    assert errors[0] > 0.1
    assert errors[1] < 0.01


def test_a_focus_on_a_detector_shortens_the_exposure_that_predictions_assume(calibrated):
    geometry = labctl.geometry_for(10, calibrated, head="linear")
    split = labctl.load_mask("m").held_out.validation
    with Bench(calibrated) as bench:
        corrections = Corrections.of(bench)
    places_m = (np.arange(48) - 23.5) * geometry.pitch_m
    lens_rad = -np.pi * np.add.outer(places_m**2, places_m**2) / (geometry.wavelength_m * 0.067)
    counts = []
    for last_rad in (0 * lens_rad, lens_rad):
        phase_rad = np.stack([0 * lens_rad, last_rad])
        mask = Mask("lens", phase_rad, geometry, electronics=first_electronics(geometry))
        network = TwinNetwork.deployed(corrections, mask, (28, 28))
        (noise,) = network.expected_noises(corrections, split)
        counts.append(noise.counts(np.full(1, 1e6, np.float32), neurons=1)[0])
    assert counts[1] < counts[0] / 2


def test_a_focus_in_one_pass_leaves_the_exposure_of_the_next_long(calibrated):
    geometry = labctl.geometry_for(10, calibrated, passes=2)
    places_m = (np.arange(48) - 23.5) * geometry.pitch_m
    phase_rad = np.zeros(geometry.phase_shape)
    phase_rad[1] = -np.pi * np.add.outer(places_m**2, places_m**2) / (geometry.wavelength_m * 0.067)
    mask = Mask("lens", phase_rad, geometry, electronics=first_electronics(geometry))
    with Bench(calibrated) as bench:
        corrections = Corrections.of(bench)
    network = TwinNetwork.deployed(corrections, mask, (28, 28))
    noises = network.expected_noises(corrections, labctl.load_mask("m").held_out.validation)
    first, second = (noise.counts(np.full(1, 1e6, np.float32), neurons=1)[0] for noise in noises)
    assert first < second / 2


def mixed_table(layers, **simulation):
    """A small table whose slm2 has 2 bits."""
    camera = {"registration": {"centre_px": (47.5, 47.5), "pixels_per_neuron": 1.5}}
    return small(
        "sim",
        layers=layers,
        slms={"slm2": {"bits": 2}},
        material={"refractive_index": 1.7, "extinction_coefficient": 0.01},
        camera=camera,
        simulation={"seed": 1, "crosstalk_px": 0.1, "camera": {"shape_px": (96, 96)}, **simulation},
    )


def test_a_print_without_errors_is_the_one_that_the_twin_starts_from():
    config = mixed_table([{"fixed": "any"}] * 2)
    twin = Twin(config, Layout(planes=(Placement(),) * 3, camera=config.camera.registration))
    phase_rad = np.random.default_rng(0).uniform(-3, 3, (2, 48, 48)).astype(np.float32)
    cells = twin.responses.layer_cells(torch.tensor(phase_rad) / (2 * np.pi) + 0.5)[0]
    perfect = _perfect_print(phase_rad[0], config.material.absorption_per_rad)
    assert perfect.numpy() == pytest.approx(cells.numpy(), abs=0.02)


def with_print_of(name, folder):
    mask = labctl.load_mask(name)
    np.save(folder / f"{name}.npy", mask.phase_rad)
    layers = [{"fixed": mask.layer_hash(0)}, {"slm": "slm2"}]
    return mixed_table(layers, printed_phases=str(folder / f"{name}.npy"))


def test_a_mounted_print_is_kept_and_the_next_one_fits_the_bench_that_names_it(tmp_path):
    labctl.train("demo", "robust", name="m", bench=mixed_table([{"fixed": "any"}, {"slm": "slm2"}]), **QUICK)
    mounted = labctl.load_mask("m").layer_hash(0)
    with Bench(with_print_of("m", tmp_path)) as bench:
        calibration = labctl.calibrate(bench, effort=0.25).calibration
        parent = labctl.measure("m", bench, images=100)
        causes = labctl.explain(parent, bench)
        kept = labctl.adapt("m", bench, name="kept", effort=0.15)
        child = labctl.measure("kept", bench, images=100)
        renewed = labctl.adapt("kept", bench, name="next", effort=0.1, next_print=True)
        with pytest.raises(LabctlError, match=f"is the printed mask {mounted}"):
            labctl.deploy("next", bench)
    assert calibration.model.responses.unmodulated[-1] == (0, 0)
    assert list(causes)[:4] == ["pixels", "crosstalk", "response", "relief"]
    assert abs(causes["unexplained"]) < 0.15
    assert kept.new_prints == {}
    assert labctl.load_mask("kept").layer_hash(0) == mounted
    levels_rad = calibration.responses["slm2"].phase_at_levels(3)
    assert np.unique(labctl.load_mask("kept").phase_rad[1]) == pytest.approx(np.sort(levels_rad), abs=1e-4)
    assert child.bench_accuracy > parent.bench_accuracy + 0.1
    assert child.bench_accuracy == pytest.approx(child.sim_accuracy, abs=0.15)

    mask = labctl.load_mask("next")
    assert renewed.new_prints == {1: mask.layer_hash(0)}
    assert np.unique(mask.phase_rad[0]) == pytest.approx(np.pi * np.array([-3, -1, 1, 3]) / 4)
    # Prints that calibrating finds elsewhere are no cause for a refusal.
    planes = list(calibration.layout.planes)
    planes[1] = planes[1].changed(shift=(0.45, -0.45))
    moved = calibration.changed(layout=calibration.layout.changed(planes=planes))
    with Bench(with_print_of("next", tmp_path)) as bench:
        assert Corrections.of(bench, "none").table == mask.origin.table
        assert max(changes_rad(mask, calibration, moved, bench.config).values()) == 0


@pytest.mark.parametrize(
    ("layers", "options", "message"),
    [
        ([{"fixed": "any"}] * 2, {}, "nothing can change.*--next-print"),
        ([{"fixed": "any"}] * 2, {"next_print": True, "in_loop": True}, "cannot go with --next-print"),
        ([{"slm": "slm1"}, {"slm": "slm2"}], {"next_print": True}, "has no printed layer"),
        ([{"fixed": "any"}, {"slm": "slm2"}], {"in_loop": True}, "few levels"),
    ],
)
def test_what_cannot_be_adapted_is_refused_by_name(layers, options, message):
    config = mixed_table(layers)
    mask = Mask("flat", np.zeros((2, 48, 48)), config.geometry())
    with pytest.raises(LabctlError, match=message):
        labctl.adapt(mask, config, name="a", **options)


def test_a_high_effort_lets_the_mask_grow_rough_and_the_twin_still_holds(calibrated, monkeypatch):
    monkeypatch.setattr(adaptation_stages, "THOROUGH_EFFORT", 0.5)
    with Bench(calibrated) as bench:
        labctl.adapt("m", bench, name="usual", effort=0.49)
        labctl.adapt("m", bench, name="thorough", effort=0.5)
        measurement = labctl.measure("thorough", bench, images=300)
    usual, thorough = (labctl.roughness(labctl.load_mask(name).phase_rad) for name in ("usual", "thorough"))
    assert thorough > 1.1 * usual
    assert measurement.bench_accuracy > 0.85
    assert measurement.sim_accuracy == pytest.approx(measurement.bench_accuracy, abs=0.04)


def test_touching_up_an_adapted_mask_keeps_what_it_has_learned(calibrated):
    stages = set()
    with Bench(calibrated) as bench:
        first = labctl.adapt("m", bench, name="first")
        again = labctl.adapt(
            "first", bench, name="again", effort=0.2, progress=lambda stage, done, total: stages.add(stage)
        )
    assert {stage for stage in stages if "Training" in stage} == {"Training through the twin, finely"}
    assert again.predicted_accuracy > first.predicted_accuracy - 0.01
