"""Which property of a mask best predicts its gap, and whether the data can tell."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from labctl.analysis.results import Group
from labctl.campaign.predictors import PREDICTORS

Values = NDArray[np.float64]

# With fewer, a bootstrap's interval is itself not to be trusted.
MIN_MASKS = 10
MOST_RESAMPLES, FEWEST_RESAMPLES = 2000, 200
# Bounds the work for thousands of masks, whose intervals are narrow anyway.
RESAMPLED_VALUES = 2_000_000
ENDS_OF_95 = (2.5, 97.5)


@dataclass(frozen=True)
class Score:
    predictor: str
    # Spearman's, with its 95 % interval from resampling the masks.
    correlation: float
    interval: tuple[float, float]
    # The mean error of a straight line, each mask being predicted from all the others.
    held_out_error: float

    @property
    def is_clear(self) -> bool:
        return self.interval[0] > 0 or self.interval[1] < 0


@dataclass(frozen=True)
class Ranking:
    title: str
    masks: int
    # By the size of their correlation. Empty if the data are too few.
    scores: list[Score]
    # The held-out error of always guessing the mean gap.
    error_of_the_mean: float | None
    verdict: str


def rankings_of(groups: list[Group]) -> list[Ranking]:
    all_masks = max(1, sum(len(group.masks) for group in groups))
    resamples = min(MOST_RESAMPLES, max(FEWEST_RESAMPLES, RESAMPLED_VALUES // all_masks))
    rankings = []
    for group in groups:
        gaps, *columns = (np.array([mask.mean(key) for mask in group.masks]) for key in ("gap", *PREDICTORS))
        rankings.append(rank(group.title, gaps, dict(zip(PREDICTORS, columns, strict=True)), resamples))
    return rankings


def rank(
    title: str, gaps: Values, predictors: Mapping[str, Values], resamples: int = MOST_RESAMPLES
) -> Ranking:
    """A predictor that is unknown for a mask, or the same for all, is left out."""
    count = len(gaps)
    if count < MIN_MASKS:
        verdict = f"The data are too few to tell: it takes {MIN_MASKS} masks, and this has {count}."
        return Ranking(title, count, [], None, verdict)
    usable = {
        key: values for key, values in predictors.items() if np.isfinite(values).all() and np.ptp(values)
    }
    if not np.ptp(gaps) or not usable:
        same = "the same predictors" if np.ptp(gaps) else "the same gap"
        return Ranking(title, count, [], None, f"All {count} masks have {same}, so there is nothing to rank.")

    # The first row is the data as they are. All predictors share the others, so they can be compared.
    picks = np.vstack([np.arange(count), np.random.default_rng(0).integers(count, size=(resamples, count))])
    gap_ranks = _unit_ranks(gaps[picks])
    correlations = {
        key: (_unit_ranks(values[picks]) * gap_ranks).sum(axis=1) for key, values in usable.items()
    }
    scores = [
        Score(key, float(each[0]), _interval(each[1:]), held_out_error(usable[key], gaps))
        for key, each in correlations.items()
    ]
    scores.sort(key=lambda score: -abs(score.correlation))
    sizes = [np.abs(correlations[score.predictor][1:]) for score in scores]
    rivals = [
        score for score, size in zip(scores[1:], sizes[1:], strict=True) if _interval(sizes[0] - size)[0] <= 0
    ]
    error_of_the_mean = held_out_error(np.zeros(count), gaps)
    return Ranking(
        title, count, scores, error_of_the_mean, _verdict(scores, rivals, error_of_the_mean, count)
    )


def held_out_error(values: Values, gaps: Values) -> float:
    """A residual over one minus its point's leverage is what a fit without that point would miss it by."""
    x, y, count = values - values.mean(), gaps - gaps.mean(), len(gaps)
    spread = float(x @ x) or 1
    residuals, kept = y - x * (x @ y) / spread, 1 - 1 / count - x**2 / spread
    # Where all the others share one value there is no slope to be had, only their mean.
    alone = kept < 1e-9
    return float(np.abs(np.where(alone, y / (1 - 1 / count), residuals / np.where(alone, 1, kept))).mean())


def _unit_ranks(rows: Values) -> Values:
    """Centred and of length one, so that the product of two is their correlation."""
    ranks = rankdata(rows, axis=1) - (rows.shape[1] + 1) / 2
    return np.asarray(ranks / np.maximum(np.linalg.norm(ranks, axis=1, keepdims=True), 1e-12))


def _interval(values: Values) -> tuple[float, float]:
    low, high = np.percentile(values, ENDS_OF_95)
    return float(low), float(high)


def _verdict(scores: list[Score], rivals: list[Score], error_of_the_mean: float, count: int) -> str:
    def words(score: Score) -> str:
        return f"ρ = {score.correlation:.2f}, interval {score.interval[0]:.2f} to {score.interval[1]:.2f}"

    def name(score: Score) -> str:
        return PREDICTORS[score.predictor].lower()

    sentences, best = [], scores[0]
    for score in scores:
        if score.predictor == "roughness" and not score.is_clear:
            sentences.append(
                f"{count} masks are too few to tell if roughness predicts the gap ({words(score)})."
            )
        elif score.predictor == "roughness":
            sentences.append(
                f"Rougher masks lose {'more' if score.correlation > 0 else 'less'} ({words(score)})."
            )
    if not any(score.is_clear for score in scores):
        return " ".join([*sentences, "No predictor's interval excludes zero."])
    sentences.append(f"The strongest correlation is that of {name(best)} ({words(best)}).")
    if rivals:
        sentences.append(f"The data are too few to tell it from {', '.join(map(name, rivals))}.")
    closest = min(scores, key=lambda score: score.held_out_error)
    if closest.held_out_error >= error_of_the_mean:
        return " ".join(
            [*sentences, "No straight line predicts a held-out mask better than the mean gap does."]
        )
    errors = (
        f"{100 * closest.held_out_error:.1f} points, against {100 * error_of_the_mean:.1f} for the mean gap"
    )
    return " ".join([*sentences, f"The least held-out error is that of {name(closest)}: {errors}."])
