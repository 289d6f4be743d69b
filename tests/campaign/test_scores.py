"""The scores that are known before the table, against physics and against a simulated bench."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import special

from labctl.analysis.paired import paired_changes
from labctl.analysis.results import groups_of, results_of
from labctl.campaign.predictors import SCORE_KEYS, mask_scores
from labctl.learning.datasets import Split
from labctl.learning.recipes import get_recipe
from labctl.learning.scattering import TYPICAL_CROSSTALK_PX, phases_as_made, scattered_light
from labctl.learning.scoring import read_detectors
from labctl.optics.geometry import Geometry
from labctl.store.mask import Mask
from tests.campaign.made_up import MadeUpCampaign
from tests.measuring.records import record
from tests.measuring.tables import mask_for

PANEL = Geometry(shape=(64, 64), distances_m=(0.1, 0.1), detectors=((0, 0, 4, 4), (8, 8, 4, 4)))


def test_a_staircase_of_square_pixels_scatters_what_a_stepped_grating_does():
    printed = PANEL.changed(prints=("new",))
    steps = 4
    grating = np.tile(np.arange(64) * math.tau / steps, (1, 64, 1))
    first_order = np.sinc(1 / steps) ** 2
    assert 1 - scattered_light(phases_as_made(grating, printed), printed) == pytest.approx(
        first_order, abs=0.025
    )
    assert scattered_light(phases_as_made(0 * grating, PANEL), PANEL) == pytest.approx(0, abs=1e-5)


def test_crosstalk_scatters_what_a_finely_drawn_blur_does():
    stripes = np.tile([-2.5, -2.5, 2.5, 2.5], 16)
    places = (np.arange(64 * 50) + 0.5) / 50 - 0.5
    offsets = (places[:, None] - np.arange(64) + 32) % 64 - 32
    edges = special.ndtr((offsets[..., None] + [0.5, -0.5]) / TYPICAL_CROSSTALK_PX)
    real = np.exp(1j * (edges[..., 0] - edges[..., 1]) @ stripes)
    cycles = np.fft.fftfreq(64)[:, None]
    in_band = np.exp(-2j * np.pi * cycles * places) @ real / len(real)
    kept = abs(np.vdot(np.fft.fft(np.exp(1j * stripes)) / 64, in_band)) ** 2
    assert 1 - scattered_light(np.tile(stripes, (1, 64, 1)), PANEL) == pytest.approx(kept, abs=0.05)


def test_scores_ignore_the_test_images_and_expect_a_rough_mask_to_lose_more(config):
    smooth = replace(mask_for(config.geometry()), typical_gap=None)
    scores = mask_scores(smooth, smooth.held_out.validation)
    assert tuple(scores) == SCORE_KEYS
    blank = Split(0 * smooth.held_out.test.images, smooth.held_out.test.labels)
    readings = smooth.readings | {"test": 0 * smooth.readings["test"]}
    blind = replace(smooth, held_out=replace(smooth.held_out, test=blank), readings=readings)
    assert mask_scores(blind, blank) == scores

    # As imported, with no images of its own, and labelled by its own answers.
    rough_rad = np.random.default_rng(0).uniform(0, math.tau, smooth.phase_rad.shape).astype(np.float32)
    rough = Mask("rough", rough_rad, smooth.geometry)
    images = smooth.held_out.test.images
    labels = read_detectors(rough_rad, rough.geometry, images).argmax(axis=1)
    of_rough = mask_scores(rough, Split(images, labels))
    assert of_rough["score_typical_gap"] > scores["score_typical_gap"] + 0.05
    assert of_rough["score_scattered_light"] > scores["score_scattered_light"] + 0.1


def test_masks_are_paired_by_their_seed_and_by_nothing_else(tmp_path, masks):
    campaign = MadeUpCampaign(tmp_path, points=7)
    labels = record(images=100).labels
    right = np.eye(10, dtype=np.float32)[labels]
    wrong = np.roll(right, 1, axis=1)
    # The last of each kind has no partner.
    trainings = [
        ("baseline", 0, {}, 50),
        ("baseline", 1, {}, 70),
        ("sparse", 1, {}, 40),
        ("sparse", 0, {}, 30),
        ("sparse", 2, {}, 0),
        ("sparse", 0, {"two_pi": "none"}, 35),
        ("sparse", 1, {"two_pi": "none", "steps": 5}, 99),
    ]
    for number, (recipe, seed, changes, lost) in enumerate(trainings, 1):
        settings = get_recipe(recipe, **changes).model_dump(mode="json", exclude={"name"})
        campaign.add(
            number,
            facts={"recipe": recipe, "seed": seed, "settings": settings},
            images=100,
            sim_readings=right,
            bench_readings=np.concatenate([wrong[:lost], right[lost:]]),
        )
    (group,) = groups_of(results_of(campaign.journal))
    recipe, two_pi = paired_changes(group)
    assert (recipe.change, recipe.pairs) == ("Recipe sparse, against baseline", 2)
    assert recipe.gap_change == pytest.approx(-0.25)
    assert recipe.interval[0] < -0.3 < -0.2 < recipe.interval[1]
    assert "changes by -25.0 points (-" in recipe.sentence
    assert (two_pi.pairs, two_pi.gap_change, two_pi.interval) == (1, pytest.approx(-0.05), None)
