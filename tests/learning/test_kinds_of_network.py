"""Heads, passes, encodings, levels and prints, from training to the store, against a plain NumPy model."""

import math

import numpy as np
import pytest
import torch
from scipy.special import expit

import labctl
from labctl import LabctlError, Network, geometry_for
from labctl.learning.datasets import Dataset
from labctl.learning.electronics import fitted_linear_head
from labctl.learning.scoring import read_detectors
from labctl.optics.heads import head_with
from labctl.optics.kernels import FreeSpaceKernel

SIDE = 32
SMALL = {"shape": (SIDE, SIDE), "distances_m": (0.02, 0.04, 0.04)}
BRIEF = {"steps": 25, "basis_size": (16, 24), "start": "flat", "learning_rate": 0.3}


def trained(name="a", recipe="baseline", dataset="demo", **settings):
    result = labctl.train(dataset, recipe, name=name, **(SMALL | BRIEF | settings))
    return result, labctl.load_mask(name)


def plain_readings(mask, images):
    """Each step spelt out, with images that are resized to the nearest pixel."""
    geometry = mask.geometry
    values = (images / 255) ** geometry.input_exponent
    lit, offset = geometry.input_shape or geometry.shape, geometry.input_offset
    for index in range(geometry.passes):
        rows, columns = (np.arange(lit[axis]) * values.shape[1 + axis] // lit[axis] for axis in (0, 1))
        top, left = ((SIDE - lit[axis]) // 2 + offset[axis] for axis in (0, 1))
        plane = np.zeros((len(images), SIDE, SIDE))
        plane[:, top : top + lit[0], left : left + lit[1]] = values[:, rows][:, :, columns]
        field = np.exp(1j * math.pi * plane) if geometry.input_encoding == "phase" else plane
        power = (np.abs(field) ** 2).sum((1, 2))
        for layer, distance_m in enumerate(geometry.distances_m):
            hop = FreeSpaceKernel(geometry.wavelength_m, geometry.pitch_m, geometry.shape, distance_m).matrix(
                0
            )
            field = hop @ field @ hop.T
            if layer < geometry.layers:
                phase = mask.phase_rad[index * geometry.layers + layer]
                loss = geometry.absorption_per_rad * (phase + math.pi) * (layer in geometry.printed_layers)
                field = field * np.exp(1j * phase - loss)
        frame = np.abs(field) ** 2
        if index < geometry.passes - 1:
            bins = frame.reshape(-1, SIDE // 2, 2, SIDE // 2, 2).sum((2, 4))
            roots = np.sqrt(bins / bins.mean((1, 2), keepdims=True) + 0.01)
            above = roots - mask.electronics["pass_threshold"][index]
            values = np.rint(255 * expit(mask.electronics["pass_gain"][index] * above)) / 255
            lit, offset = geometry.shape, (0, 0)
    return np.array([frame[(..., *box.slices)].sum((1, 2)) for box in geometry.detectors]).T / power[:, None]


@pytest.mark.parametrize(
    ("settings", "size"),
    [
        ({"head": "differential", "input_exponent": 0.5, "input_noise": 0.2}, 0),
        ({"head": "linear", "input_shape": (16, 24), "input_offset": (-5, 3), "reading_noise": 0.02}, 650),
        ({"head": "linear", "passes": 3, "distances_m": (0, 0.04), "steps": 60, "warp": 0.02}, 654),
        ({"input_encoding": "phase", "input_shape": (28, 28), "distortion": 0.02}, 0),
        ({"input_encoding": "phase", "passes": 2, "head": "differential", "steps": 60}, 2),
        ({"prints": ["new", "slm"], "absorption_per_rad": 0.05, "imperfection": 0.2}, 0),
    ],
)
def test_each_kind_learns_and_is_stored_with_the_readings_of_a_plain_model(settings, size):
    result, mask = trained(resize="nearest", **settings)
    test = mask.held_out.test
    expected = plain_readings(mask, test.images[:40])
    assert np.abs(mask.readings["test"][:40] - expected).max() < 2e-3 * expected.max()
    assert result.accuracy == mask.head.accuracy(mask.readings["test"], test.labels) > 0.6
    assert (result.head_size, mask.electronics_size) == (size, size)
    assert mask.flat_accuracy == result.flat_accuracy
    assert (result.flat_accuracy is None) == ("head" not in settings)
    network = Network(mask.geometry, mask.phase_rad, mask.electronics)
    with torch.no_grad():
        scores = network(torch.tensor(test.images[:40]) / 255)
    assert np.array_equal(scores.argmax(1), mask.head.classify(mask.readings["test"][:40]))


def test_a_bilinear_phase_input_interpolates_the_phase_and_not_the_field():
    geometry = geometry_for(2, shape=(8, 8), distances_m=(0, 0), input_encoding="phase", resize="bilinear")
    images = np.array([[[0, 255], [255, 0]]], np.uint8)
    readings = read_detectors(np.zeros(geometry.phase_shape, np.float32), geometry, images)
    assert readings == pytest.approx(np.full((1, 2), 1 / 64))


@pytest.mark.parametrize("head", ["max", "differential", "linear"])
def test_no_head_depends_on_the_brightness(head):
    network = Network(geometry_for(10, head=head, **SMALL))
    readings = np.random.default_rng(0).random((200, len(network.geometry.detectors)))
    decide = head_with(head, {name: values.detach().numpy() for name, values in network.electronics.items()})
    assert np.array_equal(decide.classify(readings), decide.classify(1e6 * readings))
    assert len(set(decide.classify(readings))) > 5


def test_a_linear_head_fitted_by_itself_separates_what_can_be_separated():
    labels = np.arange(300) % 3
    readings = np.random.default_rng(0).random((300, 6)) + 2 * np.eye(6)[labels]
    assert head_with("linear", fitted_linear_head(readings, labels, 3)).accuracy(readings, labels) == 1


def test_training_for_few_levels_beats_rounding_afterwards():
    result, mask = trained(levels=2, steps=60)
    assert np.unique(mask.phase_rad) == pytest.approx([-math.pi / 2, math.pi / 2])
    _, free = trained("free", steps=60)
    test = free.held_out.test
    with torch.no_grad():
        rounded = Network(mask.geometry, free.phase_rad)(torch.tensor(test.images) / 255).numpy()
    assert result.accuracy > mask.head.accuracy(rounded, test.labels) + 0.05


def test_a_bench_of_few_bits_gives_its_levels():
    config = labctl.load_bench("sim")
    slms = {name: slm.changed(bits=2 if name == "slm2" else 8) for name, slm in config.slms.items()}
    assert (geometry_for(10, config.changed(slms=slms)).levels, geometry_for(10, config).levels) == (4, None)


def test_balanced_weights_raise_the_rare_classes():
    demo = labctl.load_dataset("demo")
    common = (demo.train.labels < 2) | (np.arange(len(demo.train)) % 25 == 0)
    uneven = Dataset(**vars(demo) | {"train": demo.train.where(common)})
    plain, weighted = (trained(each, dataset=uneven, class_weights=each)[0] for each in ("none", "balanced"))
    assert weighted.accuracy > plain.accuracy + 0.02


def test_frozen_layers_and_mounted_prints_keep_their_phases_to_the_last_bit():
    _, first = trained("first", steps=3)
    _, frozen = trained("frozen", start_from="first", frozen_layers=2)
    result, around = trained("around", "robust", prints=[first.layer_hash(0), "slm"], imperfection=0.3)
    assert [frozen.layer_hash(layer) == first.layer_hash(layer) for layer in (0, 1)] == [False, True]
    assert [around.layer_hash(layer) == first.layer_hash(layer) for layer in (0, 1)] == [True, False]
    assert result.accuracy > 0.5


def test_a_network_of_ones_own_is_stored_with_its_head():
    network = Network(geometry_for(10, head="linear", passes=2, **SMALL))
    images = torch.rand(4, 28, 28, generator=torch.Generator().manual_seed(0))
    network(images).square().sum().backward()
    torch.optim.SGD(network.parameters(), lr=0.01).step()
    stored = labctl.save_network(network, "own", "demo")
    loaded = labctl.load_mask("own")
    assert loaded.content_hash == stored.content_hash
    assert torch.equal(
        Network(loaded.geometry, loaded.phase_rad, loaded.electronics)(images), network(images)
    )
    assert 0.5 < loaded.flat_accuracy < 1
    with torch.no_grad():
        network.electronics["head_bias"][0] += 1
    assert labctl.save_network(network, "other").content_hash != stored.content_hash


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"head": "liner"}, "Did you mean"),
        (
            {"head": "linear", "detectors": [(r, c, 1, 1) for r in range(11) for c in range(10)]},
            "at most 100 bins",
        ),
        ({"passes": 2, "prints": ["new", "slm"]}, "a print cannot change"),
        ({"passes": 2, "method": "basis"}, "needs one pass"),
        ({"input_offset": (1, 0)}, "off the"),
        ({"frozen_layers": [1, 2]}, "nothing is left to train"),
        ({"frozen_layers": 3}, "only 2"),
        ({"prints": ["0123456789abcdef", "slm"]}, "No mask in this workspace has the printed layer"),
    ],
)
def test_what_does_not_go_together_is_refused_by_name(settings, cause):
    with pytest.raises(LabctlError, match=cause):
        trained(**settings)


def test_no_bin_lies_on_a_focused_zero_order():
    covered = np.zeros((96, 96), bool)
    for box in geometry_for(10, "sim-fourier", head="linear").detectors:
        covered[box.slices] = True
    assert (covered.sum(), covered[38:58, 38:58].any()) == (60 * 100, False)
    assert len(geometry_for(10, "sim-single", head="linear").detectors) == 64
