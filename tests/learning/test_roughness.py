import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from labctl import geometry_for, load_dataset, roughness, two_pi_step
from labctl.learning import two_pi
from labctl.learning.roughness import displayed_roughness
from labctl.learning.scoring import read_detectors

neighbour_counts = st.sampled_from([4, 8])


def layers(max_side):
    shapes = array_shapes(min_dims=2, max_dims=2, max_side=max_side)
    return arrays(np.float32, shapes, elements=st.floats(-9, 9, width=32), fill=st.nothing())


def by_loops(layer, neighbours):
    rows, columns = layer.shape
    steps = [
        (a, b) for a in (-1, 0, 1) for b in (-1, 0, 1) if (a or b) and (neighbours == 8 or not (a and b))
    ]
    total = 0.0
    for row, column, (down, across) in itertools.product(range(rows), range(columns), steps):
        inside = 0 <= row + down < rows and 0 <= column + across < columns
        total += abs(layer[row, column] - (layer[row + down, column + across] if inside else 0))
    return total / neighbours


@given(layers(7), neighbour_counts)
def test_roughness_equals_a_brute_force_loop(layer, neighbours):
    expected = pytest.approx(1.5 * by_loops(layer, neighbours), rel=1e-4, abs=1e-6)
    masks = np.stack([layer, 2 * layer])
    assert roughness(masks, neighbours) == expected
    assert roughness(torch.tensor(masks), neighbours).item() == expected


def test_roughness_passes_gradcheck():
    torch.manual_seed(0)
    assert torch.autograd.gradcheck(roughness, torch.randn(2, 4, 5, dtype=torch.float64, requires_grad=True))


def test_a_random_mask_scores_about_84_000():
    phase = np.random.default_rng(0).uniform(0, math.tau, (3, 200, 200))
    assert roughness(phase) == pytest.approx(84_000, rel=0.01)
    assert displayed_roughness(phase) == pytest.approx(84_000, rel=0.01)


@given(layers(3), neighbour_counts)
def test_the_minimum_cut_equals_brute_force(layer, neighbours):
    choices = np.array(list(itertools.product((0, 1), repeat=layer.size))).reshape(-1, *layer.shape)
    best = min(roughness(layer + math.tau * choice, neighbours) for choice in choices)
    found = roughness(layer + math.tau * two_pi.best_lift(layer, neighbours), neighbours)
    assert found == pytest.approx(best, abs=1e-3)
    assert roughness(two_pi_step(layer[None], neighbours=neighbours), neighbours) <= best + 1e-3


@pytest.mark.parametrize("neighbours", [4, 8])
def test_gumbel_softmax_helps_and_the_cut_is_never_worse(neighbours, monkeypatch):
    monkeypatch.setattr(two_pi, "GUMBEL_STEPS", 300)
    phase = np.random.default_rng(neighbours).uniform(0, math.tau, (1, 24, 24)).astype(np.float32)
    phase[:, 8:16] = (phase[:, 8:16] / 4 - 0.5) % math.tau
    cut, gumbel = (roughness(two_pi_step(phase, m, neighbours), neighbours) for m in ("min-cut", "gumbel"))
    assert cut <= gumbel < 0.9 * roughness(phase, neighbours)


def test_a_wrapped_hill_of_several_turns_is_unwrapped():
    x = np.linspace(-1, 1, 40)
    hill = (11 * np.exp(-5 * (x[:, None] ** 2 + x**2)))[None].astype(np.float32)
    np.testing.assert_allclose(two_pi_step(hill % np.float32(math.tau)), hill, atol=1e-4)


def test_the_two_pi_step_changes_no_prediction():
    geometry = geometry_for(10, shape=(40, 40), distances_m=(0.05,) * 3)
    phase = np.random.default_rng(0).uniform(0, math.tau, (2, 40, 40)).astype(np.float32)
    lifted, images = two_pi_step(phase), load_dataset("demo").test.images
    before, after = (read_detectors(each, geometry, images) for each in (phase, lifted))
    assert roughness(lifted) < 0.95 * roughness(phase)
    np.testing.assert_allclose(after, before, rtol=1e-4)
    assert (before.argmax(1) == after.argmax(1)).all()
