"""The statistics, against scipy and against fits done the long way."""

import numpy as np
import pytest
from scipy import stats

from labctl.analysis.ranking import held_out_error, rank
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


def test_the_held_out_error_is_that_of_fits_without_each_mask():
    x, y = np.random.default_rng(0).normal(size=(2, 12))
    misses = [
        abs(np.polyval(np.polyfit(np.delete(x, i), np.delete(y, i), 1), x[i]) - y[i]) for i in range(12)
    ]
    assert held_out_error(x, y) == pytest.approx(np.mean(misses))
    assert held_out_error(np.array([0.0, 0, 1]), np.array([1.0, 3, 8])) == pytest.approx((2 + 2 + 6) / 3)


def test_predictors_and_the_front_by_hand():
    assert jump_share(np.array([[[0, 6], [0, 3]]], np.float32)) == 1 / 4
    assert decision_margin(np.array([[3, 1, 0], [3, 1, 0]], np.float32), np.array([0, 2])) == (0.5 - 1) / 2
    assert pareto_front(np.array([3.0, 1, 2, 1, 4]), np.array([0.9, 0.5, 0.6, 0.7, 0.9])).tolist() == [3, 0]
