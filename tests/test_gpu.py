"""What a GPU computes is what the processor computes. These tests are skipped without one."""

import numpy as np
import pytest
import torch

import labctl
from labctl.devices.bench import Bench
from labctl.learning.scoring import read_detectors
from tests.calibration.tables import small

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

SMALL = {"shape": (48, 48), "distances_m": (0.07,) * 3}
GEOMETRIES = {
    "plain": labctl.geometry_for(10, **SMALL),
    "full size": labctl.Geometry(),
    "large": labctl.geometry_for(10, shape=(600, 520), distances_m=(0.7,) * 3),
    "wide angle": labctl.geometry_for(10, shape=(48, 48), pitch_m=0.55e-6, distances_m=(20e-6,) * 3),
    "phase input": labctl.geometry_for(10, input_encoding="phase", head="differential", **SMALL),
    "passes": labctl.geometry_for(10, passes=2, head="linear", **SMALL),
}


def same_phases(first, second):
    return np.array_equal(labctl.load_mask(first).phase_rad, labctl.load_mask(second).phase_rad)


@pytest.mark.parametrize("geometry", GEOMETRIES.values(), ids=GEOMETRIES)
def test_readings_and_gradients_match_double_precision_on_the_processor(geometry):
    rng = np.random.default_rng(0)
    phase_rad = rng.uniform(0, 6, geometry.phase_shape).astype(np.float32)
    images = torch.tensor(rng.random((5, 28, 28)))

    def readings_and_gradient(network):
        readings = network.readings(images.to(network.phase_rad))
        readings.log().sum().backward()
        return readings.detach().cpu(), network.phase_rad.grad.cpu()

    found = readings_and_gradient(labctl.Network(geometry, phase_rad).cuda())
    expected = readings_and_gradient(labctl.Network(geometry, phase_rad).double())
    for ours, reference in zip(found, expected, strict=True):
        assert (ours - reference).norm() < 1e-4 * reference.norm()


def test_scoring_many_images_gives_the_processors_readings():
    rng = np.random.default_rng(0)
    geometry = labctl.Geometry()
    phase_rad = rng.uniform(0, 6, geometry.phase_shape).astype(np.float32)
    images = rng.integers(0, 256, (5000, 28, 28), np.uint8)
    on_gpu = read_detectors(phase_rad, geometry, images, "cuda")
    assert on_gpu == pytest.approx(read_detectors(phase_rad, geometry, images, "cpu"), rel=1e-3)


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("sparse-smooth", {"block_size": 8}),
        ("sparse", {"sparsity": "block-circulant", "block_size": 4}),
        ("robust", {"levels": 4}),
        ("multipass", {"passes": 2}),
    ],
)
def test_it_learns_as_the_processor_does_and_repeats_itself(recipe, settings):
    def trained(name, device):
        return labctl.train("demo", recipe, name=name, device=device, steps=150, **SMALL, **settings)

    first = trained("first", "cuda")
    assert first.accuracy == pytest.approx(trained("reference", "cpu").accuracy, abs=0.04)
    assert same_phases(first.name, trained("again", "cuda").name)


def test_a_twin_fitted_and_used_on_it_closes_the_gap():
    labctl.train("demo", "robust", name="m", bench=small(), steps=60, basis_size=(24, 40), device="cuda")
    with Bench(small()) as bench:
        labctl.calibrate(bench, device="cuda")
        adapted = labctl.adapt("m", bench, name="first", device="cuda")
        labctl.adapt("m", bench, name="again", device="cuda")
        on_processor = labctl.adapt("m", bench, name="reference", device="cpu")
        measured = labctl.measure("first", bench, images=500)
    assert measured.bench_accuracy > 0.85
    assert measured.bench_accuracy == pytest.approx(adapted.predicted_accuracy, abs=0.03)
    assert adapted.predicted_accuracy == pytest.approx(on_processor.predicted_accuracy, abs=0.02)
    assert same_phases("first", "again")
