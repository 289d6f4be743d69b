import copy
import gc
import math
import pickle

import numpy as np
import pytest
import torch

from labctl import Geometry, LabctlError, Network, geometry_for, load_dataset
from labctl.learning import scoring
from labctl.learning.quadratic import detector_powers
from labctl.optics import fused_light, light_path, torch_light
from labctl.optics.geometry import default_detectors
from labctl.optics.image_source import ImageSource
from labctl.optics.system import OpticalSystem
from tests.optics.plain_model import plain_readings

UNEVEN = ((0, 0, 3, 2), (2, 1, 4, 4), (5, 6, 1, 1))


def random_network(geometry):
    return Network(
        geometry, np.random.default_rng(0).uniform(0, math.tau, (geometry.layers, *geometry.shape))
    )


@pytest.mark.parametrize(
    "geometry",
    [
        Geometry(),
        geometry_for(47, shape=(90, 120), distances_m=(0.1, 0.05), propagation="fresnel"),
        geometry_for(10, shape=(48, 48), pitch_m=0.6e-6, distances_m=(10e-6, 8e-6, 12e-6)),
        geometry_for(3, shape=(64, 64), distances_m=(0, 0.05, 0), input_shape=(41, 50), resize="nearest"),
    ],
    ids=["default", "oblong", "wide-angle", "foreign"],
)
def test_readings_and_gradients_equal_a_plain_fft_model(geometry):
    network, images = random_network(geometry), torch.tensor(load_dataset("demo").train.images[:2]) / 255
    weights = torch.rand(2, geometry.classes, generator=torch.Generator().manual_seed(0))
    fast, plain = network(images), plain_readings(network.phase_rad, geometry, images)
    gradients = [torch.autograd.grad((r * weights).sum(), network.phase_rad)[0] for r in (fast, plain)]
    assert (fast - plain).norm() < 2e-3 * plain.norm()
    assert (gradients[0] - gradients[1]).norm() < 1e-2 * gradients[1].norm()


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"readout": "amplitude"},
        {"propagation": "fraunhofer", "distances_m": (0.03, 0.04, 0.05)},
        {"pitch_m": 0.6e-6, "distances_m": (2e-6, 3e-6, 2e-6)},
        {"shape": (200, 8), "detectors": ((0, 0, 150, 2), (160, 3, 30, 2))},
    ],
    ids=["matrices", "amplitude", "fraunhofer", "wide-angle", "ffts"],
)
@pytest.mark.parametrize("keep_fields", [True, False])
def test_the_adjoint_passes_gradcheck(changes, keep_fields, monkeypatch):
    monkeypatch.setattr(torch_light, "CHUNK_PIXELS_PER_THREAD", 70)
    if not keep_fields:
        monkeypatch.setattr(torch_light, "MAX_KEPT_BYTES", 0)
    geometry = Geometry(**{"shape": (7, 8), "distances_m": (0.01, 0.02, 0.01), "detectors": UNEVEN} | changes)
    network = random_network(geometry).double()
    torch.manual_seed(0)
    images = torch.rand(3, 4, 5, dtype=torch.float64, requires_grad=True)

    def readings(phase, images):
        return torch.func.functional_call(network, {"phase_rad": phase}, images)

    assert torch.autograd.gradcheck(readings, (network.phase_rad, images), fast_mode=True, atol=1e-8)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"readout": "amplitude", "distances_m": (0, 0.02, 0)},
        {"pitch_m": 0.6e-6, "distances_m": (2e-6, 3e-6, 2e-6)},
        {"sampling": "transfer-function", "input_shape": (9, 20)},
        {"sampling": "impulse-response", "padding": 3, "distances_m": (0.1, 0.1)},
        {"sampling": "pixel-integrated", "propagation": "fresnel", "padding": 5},
        {"propagation": "fraunhofer", "distances_m": (0.2, 0.3)},
    ],
    ids=["plain", "touching", "wide-angle", "circular", "impulse", "integrated", "fraunhofer"],
)
@pytest.mark.parametrize("little_memory", [False, True])
@pytest.mark.parametrize("image_type", [torch.float64, torch.complex128])
def test_single_precision_equals_torch_in_double_precision(changes, little_memory, image_type, monkeypatch):
    if little_memory:
        monkeypatch.setattr(fused_light, "MAX_KEPT_BYTES", 0)
        monkeypatch.setattr(fused_light, "RECOMPUTED_BYTES", 60_000)
        monkeypatch.setattr(light_path, "BLOCK_BYTES", 1)
        monkeypatch.setattr(light_path, "LARGE_IMAGE_PIXELS", 1)
    plain = {"shape": (23, 37), "distances_m": (0.01, 0.02, 0.01), "detectors": UNEVEN}
    network = random_network(Geometry(**plain | changes))
    torch.manual_seed(0)
    images = torch.rand(5, 11, 7, dtype=image_type, requires_grad=True)
    weights = torch.rand(5, 3)
    results = []
    for dtype in (torch.float32, torch.float64):
        readings = network.to(dtype)(images)
        gradients = torch.autograd.grad((readings * weights).sum(), (network.phase_rad, images))
        with torch.no_grad():
            results.append([readings, network(images), *gradients])
    for single, double in zip(*results, strict=True):
        assert (single - double).norm() < 1e-5 * double.norm()


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_a_path_can_draw_and_light_its_images_itself(dtype):
    system = OpticalSystem.of(Geometry(shape=(23, 37), distances_m=(0.01, 0.02), detectors=UNEVEN))
    rng = np.random.default_rng(0)
    resize = [rng.random((23, 4), np.float32), rng.random((37, 5), np.float32)]
    beam = np.exp(6j * rng.random((23, 37))).astype(np.complex64)
    transmission = torch.tensor(np.exp(6j * rng.random((1, 23, 37))), dtype=dtype)
    images = torch.tensor(rng.random((2, 4, 5), np.float32), requires_grad=True)
    drawn = torch.tensor(resize[0]) @ images @ torch.tensor(resize[1]).T * torch.tensor(beam)
    expected = light_path.LightPath(system, (23, 37), dtype).readings(transmission, drawn)
    source = ImageSource(system.input, (4, 5))
    source.matrices = resize
    found = light_path.LightPath(system, (4, 5), dtype, source=source, beam=beam).readings(
        transmission, images
    )
    assert torch.allclose(found, expected, rtol=1e-4)
    gradients = [torch.autograd.grad(each.sum(), images)[0] for each in (found, expected)]
    assert (gradients[0] - gradients[1]).norm() < 1e-4 * gradients[1].norm()


def test_fixed_masks_still_give_the_images_a_gradient():
    network = random_network(geometry_for(10, shape=(32, 32), distances_m=(0.03,) * 3))
    images = torch.rand(2, 9, 9, generator=torch.Generator().manual_seed(0)).requires_grad_()
    expected = torch.autograd.grad(network(images)[:, 0].sum(), images)[0]
    network.requires_grad_(False)
    assert torch.equal(torch.autograd.grad(network(images)[:, 0].sum(), images)[0], expected)


def test_another_device_goes_through_torch():
    network = random_network(geometry_for(10, shape=(32, 32), distances_m=(0.03,) * 3)).to("meta")
    network(torch.empty(4, 9, 9, device="meta")).sum().backward()
    assert network.phase_rad.grad.shape == (2, 32, 32)


def test_a_network_that_has_run_can_be_copied():
    network = random_network(geometry_for(10, shape=(32, 32), distances_m=(0.03,) * 3))
    images = torch.rand(2, 9, 9, generator=torch.Generator().manual_seed(0))
    expected = network(images).detach()
    copies = [copy.deepcopy(network), pickle.loads(pickle.dumps(network))]
    del network
    gc.collect()
    for each in copies:
        assert torch.equal(each(images), expected)


def test_two_forward_passes_before_one_backward_do_not_share_memory():
    network = random_network(geometry_for(10, shape=(32, 32), distances_m=(0.03,) * 3))
    images = torch.tensor(load_dataset("demo").train.images[:8])
    together = torch.autograd.grad(network(images)[:, 0].sum(), network.phase_rad)[0]
    halves = network(images[:4])[:, 0].sum() + network(images[4:])[:, 0].sum()
    assert torch.allclose(torch.autograd.grad(halves, network.phase_rad)[0], together, atol=1e-6)


def test_quadratic_forms_pass_gradcheck():
    torch.manual_seed(0)
    forms = (torch.rand(3, 4, 4) + 4 * torch.eye(4)).double().requires_grad_()
    coefficients = torch.randn(300, 4).double()
    assert torch.autograd.gradcheck(lambda q: detector_powers(q, coefficients), forms, fast_mode=True)


def test_scoring_by_basis_equals_scoring_each_image(monkeypatch):
    geometry = geometry_for(10, shape=(64, 64), distances_m=(0.08,) * 3)
    phase, images = (
        random_network(geometry).phase_rad.detach().numpy(),
        load_dataset("demo").test.images[:200],
    )
    found = []
    for by_basis in (True, False):
        monkeypatch.setattr(scoring, "_basis_is_cheaper", lambda *_, answer=by_basis: answer)
        found.append(scoring.read_detectors(phase, geometry, images))
    np.testing.assert_allclose(*found, rtol=1e-4)


def test_a_black_image_reads_zero():
    geometry = geometry_for(10, shape=(32, 32), distances_m=(0.03, 0.03))
    black = np.zeros((2, 28, 28), np.uint8)
    assert not scoring.read_detectors(np.zeros((1, 32, 32), np.float32), geometry, black).any()


def test_the_default_detectors_are_the_customary_ones():
    assert [box[:2] for box in Geometry().detectors] == [
        *((40, left) for left in (40, 90, 140)),
        *((90, left) for left in (30, 70, 110, 150)),
        *((140, left) for left in (40, 90, 140)),
    ]
    assert {box[2:] for box in Geometry().detectors} == {(20, 20)}


@pytest.mark.parametrize("classes", [2, 3, 10, 26, 47, 62])
@pytest.mark.parametrize("shape", [(64, 64), (150, 200)])
def test_detectors_for_any_class_count_are_equal_and_apart(classes, shape):
    cover, boxes = np.zeros(shape, int), default_detectors(shape, classes)
    for box in boxes:
        cover[box.slices] += 1
    assert cover.max() == 1
    assert cover.sum() == classes * boxes[0].height * boxes[0].width


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"wavelength_m": 532}, "give metres"),
        ({"detectors": ((0, 0, 5, 5), (198, 0, 5, 5))}, "detector 1"),
        ({"shape": (5000, 5000)}, "4096"),
        ({"shape": (2, 2)}, "detector"),
        ({"distances_m": (0.1, math.nan)}, "finite"),
        ({"pitch": 1e-6}, "Did you mean pitch_m"),
    ],
)
def test_an_impossible_geometry_is_refused_with_its_cause(changes, cause):
    with pytest.raises(LabctlError, match=cause):
        geometry_for(10, **changes)
