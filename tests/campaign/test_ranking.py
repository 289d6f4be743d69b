"""The statistics, against scipy and against fits done the long way."""

import numpy as np
import pytest
from scipy import stats

from labctl.analysis.held_out import misses_of_each_family, misses_of_each_mask
from labctl.analysis.paired import mean_with_interval
from labctl.analysis.ranking import rank
from labctl.campaign.predictors import decision_margin, jump_share
from labctl.plots.campaign import pareto_front


def test_the_true_cause_ranks_first_and_a_bystander_is_not_claimed():
    cause, bystander, noise = np.random.default_rng(1).normal(size=(3, 40))
    gaps = np.round(0.3 - 0.1 * cause + 0.03 * noise, 2)
    unknown, constant = np.full(40, np.nan), np.ones(40)
    ranking = rank(
        "", gaps, {"roughness": bystander, "efficiency": cause, "twin_gap": unknown, "margin": constant}
    )
    best, other = ranking.scores
    assert (best.predictor, best.is_clear, other.is_clear) == ("efficiency", True, False)
    assert best.held_out_error < ranking.error_of_the_mean / 2
    assert "too few to tell if roughness predicts the gap" in ranking.verdict
    assert other.correlation == pytest.approx(stats.spearmanr(bystander, gaps).statistic)
    theirs = stats.bootstrap(
        (bystander, gaps),
        lambda x, y, axis: stats.pearsonr(
            stats.rankdata(x, axis=axis), stats.rankdata(y, axis=axis), axis=axis
        )[0],
        paired=True,
        method="percentile",
        random_state=0,
    )
    assert other.interval == pytest.approx(tuple(theirs.confidence_interval), abs=0.03)


def test_chance_is_seldom_taken_for_a_finding():
    draws = np.random.default_rng(0).normal(size=(300, 2, 10))
    found = [rank("", gaps, {"roughness": values}, 400).scores[0].is_clear for gaps, values in draws]
    assert np.mean(found) < 0.09


def test_it_says_when_it_cannot_tell():
    line = np.arange(12.0)
    assert (
        "too few to tell: it takes 10 masks, and this has 9"
        in rank("", line[:9], {"roughness": line[:9]}).verdict
    )
    assert "the same gap" in rank("", 0 * line, {"roughness": line}).verdict
    twins = rank("", line, {"roughness": line, "displayed_roughness": line**2}).verdict
    assert "Rougher masks lose more" in twins
    assert "cannot tell it from displayed roughness" in twins


@pytest.mark.parametrize(
    ("masks", "slope", "words"),
    [
        (2000, 0, "Roughness does not predict the gap"),
        (2000, 0.1, "Roughness does not predict the gap"),
        (2000, 0.4, "Rougher masks lose more"),
        (30, 0, "too few to tell"),
    ],
)
def test_enough_masks_can_show_that_roughness_does_not_predict(masks, slope, words):
    roughness, noise = np.random.default_rng(0).normal(size=(2, masks))
    verdict = rank("", slope * roughness + noise, {"roughness": roughness}, resamples=200).verdict
    assert words in verdict
    assert ("too few" in verdict) == (masks == 30)


def test_the_held_out_misses_are_those_of_fits_without_each_mask():
    x, y = np.random.default_rng(0).normal(size=(2, 12))
    misses = [y[i] - np.polyval(np.polyfit(np.delete(x, i), np.delete(y, i), 1), x[i]) for i in range(12)]
    assert misses_of_each_mask(x[:, None], y) == pytest.approx(misses)
    assert misses_of_each_family(x[:, None], y, list("abcdefghijkl")) == pytest.approx(misses)
    lone = np.array([[0.0], [0], [1]])
    assert misses_of_each_mask(lone, np.array([1.0, 3, 8])) == pytest.approx([-2, 2, 6])
    assert misses_of_each_family(lone, np.array([1.0, 3, 8]), list("abc")) == pytest.approx([-2, 2, 6])


def test_a_score_that_only_names_the_family_is_found_out_when_families_are_left_out():
    rng = np.random.default_rng(0)
    families = np.repeat(["a", "b", "c"], 20)
    gaps = np.repeat([0.1, 0.2, 0.8], 20) + rng.normal(0, 0.01, 60)
    predictors = {
        "roughness": np.repeat([1.0, 1, 9], 20),
        "typical_gap": gaps + rng.normal(0, 0.01, 60),
        "twin_gap": gaps,
    }
    ranking = rank("", gaps, predictors, 200, list(families))
    scores = {score.predictor: score for score in ranking.scores}
    assert scores["roughness"].held_out_error == pytest.approx(0.035, abs=0.005)
    # Families a and b are each taken for the other, and c for their mean.
    assert scores["roughness"].family_error == pytest.approx((0.1 + 0.1 + 0.65) / 3, abs=0.01)
    assert scores["roughness"].explained == pytest.approx(1 - (0.05**2 * 2 / 3) / gaps.var(), abs=0.01)
    assert scores["typical_gap"].family_error < 0.05
    # The twin is better still, but it needs the table.
    assert (ranking.best_score, ranking.families) == ("typical_gap", 3)
    assert ranking.blend.held_out_error > 0.005
    assert "typical gap has the least held-out error" in ranking.verdict
    assert "may be chance" not in ranking.verdict


def test_a_paired_interval_covers_the_truth_although_pairs_share_their_images():
    rng = np.random.default_rng(0)
    covered = []
    for _ in range(400):
        of_seeds = rng.normal(0, 0.02, (3, 1))
        of_images = rng.normal(0, 0.4, 200)
        _, (low, high) = mean_with_interval(-0.1 + of_seeds + of_images + rng.normal(0, 0.2, (3, 200)))
        covered.append(low < -0.1 < high)
    assert 0.93 < np.mean(covered) < 0.995
    assert mean_with_interval(np.array([[0.0, 1]])) == (0.5, None)


def test_predictors_and_the_front_by_hand():
    assert jump_share(np.array([[[0, 6], [0, 3]]], np.float32)) == 1 / 4
    assert decision_margin(np.array([[3, 1, 0], [3, 1, 0]], np.float32), np.array([0, 2])) == (0.5 - 1) / 2
    assert pareto_front(np.array([3.0, 1, 2, 1, 4]), np.array([0.9, 0.5, 0.6, 0.7, 0.9])).tolist() == [3, 0]
