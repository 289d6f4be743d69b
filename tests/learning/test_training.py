import math
from dataclasses import replace

import numpy as np
import pytest
import torch

import labctl
from labctl.learning import fitting
from labctl.learning.adam import Adam
from labctl.learning.blocks import circulant
from labctl.learning.datasets import Split
from labctl.learning.imperfections import imperfect_transmission
from labctl.learning.losses import softmax_mse
from labctl.learning.recipes import RECIPES
from labctl.optics.heads import DEFAULT_HEAD
from labctl.optics.system import OpticalSystem
from labctl.optics.wrapping import fit_to_stroke
from tests.optics.plain_model import plain_readings

SMALL = labctl.geometry_for(10, shape=(40, 40), distances_m=(0.05,) * 3)
DIGITS = labctl.load_dataset("demo")


def train(name, recipe="baseline", dataset=DIGITS, geometry=SMALL, **settings):
    settings = {"steps": 40, "basis_size": (16, 32), "block_size": 4} | settings
    return labctl.train(dataset, recipe, name=name, geometry=geometry, **settings)


def phase_of(name):
    return labctl.load_mask(name).phase_rad


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_learns(recipe):
    result = train("m", recipe)
    assert result.accuracy > 0.6
    assert result.roughness <= result.roughness_before_two_pi


@pytest.mark.parametrize("settings", [{"loss": "softmax-mse"}, {"method": "direct", "distortion": 0.02}])
def test_the_papers_loss_and_the_direct_method_learn(settings):
    assert train("m", **settings).accuracy > 0.6


def test_softmax_mse_is_the_squared_distance_from_the_label():
    odds = np.exp([0.5, 1.5])
    expected = 2 * (odds[0] / odds.sum()) ** 2
    assert softmax_mse(
        DEFAULT_HEAD, torch.tensor([[1.0, 3.0]]), torch.tensor([1]), 1
    ).item() == pytest.approx(expected)


def test_adam_takes_the_steps_of_torchs_own():
    ours, theirs = (torch.linspace(-2, 3, 7, requires_grad=True) for _ in range(2))
    adam = Adam(ours, betas=(0.8, 0.95), epsilon=1e-3)
    reference = torch.optim.Adam([theirs], lr=0.3, betas=(0.8, 0.95), eps=1e-3)
    for _ in range(10):
        reference.zero_grad()
        (ours.cos().sum() + theirs.cos().sum()).backward()
        adam.step(0.3)
        reference.step()
    assert torch.allclose(ours, theirs, atol=1e-6)


def test_reported_accuracy_is_the_exact_models_not_the_small_basis():
    result = train("m", basis_size=(8, 8))
    plain = plain_readings(torch.tensor(phase_of("m")), SMALL, torch.tensor(DIGITS.test.images), padding=3)
    assert result.accuracy == pytest.approx((plain.argmax(1).numpy() == DIGITS.test.labels).mean(), abs=0.003)


def test_each_penalty_moves_its_own_score():
    plain = train("plain", two_pi="none")
    assert train("rough", roughness_weight=1, two_pi="none").roughness < 0.7 * plain.roughness
    assert train("bright", efficiency_weight=1).efficiency > 1.3 * plain.efficiency
    train("blocks", smoothness_weight=1, two_pi="none")
    even, uneven = (labctl.block_variance(torch.tensor(phase_of(name)), 4) for name in ("blocks", "plain"))
    assert even < 0.5 * uneven


@pytest.mark.parametrize("pattern", ["block", "unstructured", "bank-balanced"])
def test_a_sparse_mask_has_its_share_of_zeros_and_still_learns(pattern):
    assert train("m", sparsity=pattern, sparsity_ratio=0.25).accuracy > 0.6
    zeros = abs(np.exp(1j * phase_of("m")) - 1) < 1e-5
    assert zeros.mean(axis=(1, 2)) == pytest.approx(0.25, abs=0.002)
    if pattern == "block":
        assert zeros.reshape(2, 10, 4, 10, 4).all(axis=(2, 4)).sum() == 50


def test_a_block_circulant_mask_is_circulant():
    assert train("m", sparsity="block-circulant", two_pi="none").accuracy > 0.4
    phase = torch.tensor(phase_of("m"))
    assert torch.allclose(circulant(phase, 4), phase, atol=1e-5)


def test_a_robust_mask_fits_inside_the_stroke(monkeypatch):
    fits = []
    fit = fitting.fit

    def recording_fit(*arguments):
        fits.append(fit(*arguments))
        return fits[0]

    monkeypatch.setattr(fitting, "fit", recording_fit)
    # Steps of this size would carry an unconstrained phase past a whole turn.
    train("m", "robust", learning_rate=1)
    for trained, stored in zip(fits[0].phase_rad, phase_of("m"), strict=True):
        assert 0.9 * math.tau < np.ptp(trained) <= 0.98 * math.tau
        # The panel shows what was trained, up to one offset, with no jump of a turn added.
        assert np.ptp(fit_to_stroke(stored, 0.98 * math.tau) - trained) < 1e-4


def test_imperfections_leave_a_flat_mask_alone_and_dim_a_chequerboard():
    chequers = math.pi * (torch.arange(40)[:, None] + torch.arange(40)).remainder(2) - math.pi / 2
    flat, rough = imperfect_transmission(
        torch.stack([0 * chequers, chequers]),
        OpticalSystem.of(labctl.Geometry()),
        1,
        np.random.default_rng(0),
    )
    assert flat[10:30, 10:30].abs().mean() == pytest.approx(1, abs=0.02)
    assert rough.abs().square().mean() < 0.9


def test_the_same_seed_gives_the_same_mask_and_another_does_not():
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        train(name, seed=seed, steps=10)
    a, b, c = (labctl.load_mask(name).content_hash for name in "abc")
    assert a == b != c


def test_held_out_images_do_not_reach_training():
    blank = Split(np.zeros_like(DIGITS.test.images), DIGITS.test.labels)
    train("a", steps=5)
    train("b", steps=5, dataset=replace(DIGITS, validation=blank, test=blank))
    assert np.array_equal(phase_of("a"), phase_of("b"))


@pytest.mark.parametrize("recipe", ["sparse-smooth", "robust"])
def test_an_interrupted_training_resumes_to_the_same_mask(recipe, home, monkeypatch):
    monkeypatch.setattr(fitting, "SECONDS_BETWEEN_CHECKPOINTS", -1)

    def interrupt(stage, done, total):
        if done == 12:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train("broken", recipe, progress=interrupt, steps=30)
    assert labctl.list_masks() == []
    assert train("broken", recipe, steps=30).resumed_at_step == 12
    assert train("whole", recipe, steps=30).resumed_at_step == 0
    assert np.array_equal(phase_of("broken"), phase_of("whole"))
    assert not list((home / "checkpoints").iterdir())


def test_images_that_no_small_basis_can_hold_are_propagated_directly():
    rng = np.random.default_rng(0)
    speckle = Split(255 * (rng.random((400, 32, 32)) < 0.05).astype(np.uint8), np.arange(400) % 10)
    train("speckle", dataset=replace(DIGITS, train=speckle, validation=speckle, test=speckle), steps=2)
    train("digits", steps=2)
    assert [record["origin"]["method"] for record in labctl.list_masks()] == ["direct", "basis"]


@pytest.mark.parametrize(
    "dataset", ["fashion-mnist", "kmnist-test-only", "emnist-balanced-subset", "emnist-a-j-subset"]
)
def test_the_papers_fullest_recipe_learns_each_public_dataset(dataset, real_data):
    data = labctl.load_dataset(dataset)
    classes = len(data.class_names)
    geometry = labctl.geometry_for(classes, shape=(48, 48), distances_m=(0.06,) * 3)
    assert train("m", "D", data, geometry).accuracy > 4 / classes


def test_a_network_trains_in_a_loop_of_ones_own():
    network = labctl.Network(SMALL)
    optimiser = torch.optim.Adam(network.parameters(), lr=0.2)
    images, labels = torch.tensor(DIGITS.train.images[:100]), torch.tensor(DIGITS.train.labels[:100])
    for _ in range(25):
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(5 * network(images).log(), labels)
        (loss + 1e-5 * labctl.roughness(network.phase_rad)).backward()
        optimiser.step()
    assert (network(images).argmax(1) == labels).float().mean() > 0.8
