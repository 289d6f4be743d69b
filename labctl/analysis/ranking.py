"""Which property of a mask best predicts its gap, and whether the data can tell."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import rankdata

from labctl.analysis.results import ResultGroup
from labctl.array_files import Floats
from labctl.campaign.predictors import PREDICTORS

# With fewer, a bootstrap's interval is itself not to be trusted.
MIN_MASKS = 10
MOST_RESAMPLES = 2000
FEWEST_RESAMPLES = 200
# Bounds the work for thousands of masks, whose intervals are narrow anyway.
RESAMPLED_VALUES = 2_000_000
ENDS_OF_95 = (2.5, 97.5)
# A smaller correlation accounts for under 4 % of the variance of the gaps' ranks.
NEGLIGIBLE_CORRELATION = 0.2


@dataclass(frozen=True)
class PredictorScore:
    """How well one property of the masks predicts their gaps."""

    predictor: str
    # Spearman's, with its 95 % interval from resampling the masks.
    correlation: float
    interval: tuple[float, float]
    # The mean error of a straight line, each mask being predicted from all the others. 0.01 is one point.
    held_out_error: float

    @property
    def is_negligible(self) -> bool:
        """Whether the whole interval is so near zero that the predictor is shown to be of no use."""
        return max(abs(end) for end in self.interval) < NEGLIGIBLE_CORRELATION

    @property
    def is_clear(self) -> bool:
        """Whether the interval excludes zero, and the correlation may be large enough to matter."""
        low, high = self.interval
        return (low > 0 or high < 0) and not self.is_negligible


@dataclass(frozen=True)
class Ranking:
    """The predictors of one group's gaps, and what can be concluded from them."""

    title: str
    # How many masks were correlated.
    masks: int
    # By the size of their correlation. Empty if the data are too few.
    scores: list[PredictorScore]
    # The held-out error of always guessing the mean gap.
    error_of_the_mean: float | None
    verdict: str
    # How many were left out.
    unsteady_points: int = 0
    masks_at_chance: int = 0
    adapted_masks: int = 0


def rankings_of(groups: list[ResultGroup]) -> list[Ranking]:
    """Returns a ranking for each of `groups`, which counts what was left out of it."""
    all_masks = max(1, sum(len(group.rankable) for group in groups))
    resamples = min(MOST_RESAMPLES, max(FEWEST_RESAMPLES, RESAMPLED_VALUES // all_masks))
    return [_rank_group(group, resamples) for group in groups]


def rank(
    title: str, gaps: Floats, predictors: Mapping[str, Floats], resamples: int = MOST_RESAMPLES
) -> Ranking:
    """Returns the ranking of `predictors` by their correlation with `gaps`, under this `title`.

    Args:
        title: What the masks share.
        gaps: One for each mask, where 0.01 is one point.
        predictors: For keys of `PREDICTORS`, one value for each mask. A predictor that is NaN for any mask,
            or the same for all, is left out.
        resamples: How often the masks are resampled for the intervals.
    """
    count = len(gaps)
    if count < MIN_MASKS:
        verdict = f"The data are too few to tell: it takes {MIN_MASKS} masks, and this has {count}."
        return Ranking(title, count, [], None, verdict)
    usable = {key: each for key, each in predictors.items() if np.isfinite(each).all() and np.ptp(each)}
    if not np.ptp(gaps) or not usable:
        same = "the same predictors" if np.ptp(gaps) else "the same gap"
        return Ranking(title, count, [], None, f"All {count} masks have {same}, so there is nothing to rank.")

    # The first row is the data as they are. All predictors share the other rows, so they can be compared.
    picks = np.vstack([np.arange(count), np.random.default_rng(0).integers(count, size=(resamples, count))])
    gap_ranks = _unit_ranks(gaps[picks])
    scores = []
    resampled_sizes = {}
    for key, values in usable.items():
        correlations = (_unit_ranks(values[picks]) * gap_ranks).sum(axis=1)
        resampled_sizes[key] = np.abs(correlations[1:])
        interval = _interval(correlations[1:])
        scores.append(PredictorScore(key, float(correlations[0]), interval, held_out_error(values, gaps)))
    scores.sort(key=lambda score: -abs(score.correlation))
    rivals = []
    for score in scores[1:]:
        least_lead, _ = _interval(resampled_sizes[scores[0].predictor] - resampled_sizes[score.predictor])
        if least_lead <= 0:
            rivals.append(score)
    error_of_the_mean = held_out_error(np.zeros(count), gaps)
    sentences = [_roughness_verdict(score, count) for score in scores if score.predictor == "roughness"]
    sentences += _best_predictor_verdict(scores, rivals, error_of_the_mean)
    return Ranking(title, count, scores, error_of_the_mean, " ".join(sentences))


def held_out_error(values: Floats, gaps: Floats) -> float:
    """Returns the mean error with which a line through the other masks' `values` predicts each of `gaps`."""
    x = values - values.mean()
    y = gaps - gaps.mean()
    spread = float(x @ x) or 1
    residuals = y - x * (x @ y) / spread
    leverages = 1 / len(gaps) + x**2 / spread
    # Where all the other masks share one value there is no slope to be had, only their mean.
    alone = leverages > 1 - 1e-9
    residuals[alone] = y[alone]
    leverages[alone] = 1 / len(gaps)
    # A residual over one minus its point's leverage is what a fit without that point would miss it by.
    return float(np.abs(residuals / (1 - leverages)).mean())


def _rank_group(group: ResultGroup, resamples: int) -> Ranking:
    masks = group.rankable
    gaps = np.array([mask.mean("gap") for mask in masks])
    predictors = {}
    for key in PREDICTORS:
        predictors[key] = np.array([mask.mean(key) for mask in masks])
    ranking = rank(group.title, gaps, predictors, resamples)
    at_chance = len(group.masks) - len(masks)
    counts = [
        (len(group.unsteady), "unsteady point", "unsteady points"),
        (at_chance, "mask at chance in the model", "masks at chance in the model"),
        (len(group.adapted), "adapted mask", "adapted masks"),
    ]
    left_out = [f"{count:,} {one if count == 1 else many}" for count, one, many in counts if count]
    verdict = ranking.verdict
    if left_out:
        verdict += f" Left out: {', '.join(left_out)}."
    return replace(
        ranking,
        verdict=verdict,
        unsteady_points=len(group.unsteady),
        masks_at_chance=at_chance,
        adapted_masks=len(group.adapted),
    )


def _unit_ranks(rows: Floats) -> Floats:
    """Ranks each row, centred and of length one, so that the product of two rows is their correlation."""
    ranks = rankdata(rows, axis=1) - (rows.shape[1] + 1) / 2
    return np.asarray(ranks / np.maximum(np.linalg.norm(ranks, axis=1, keepdims=True), 1e-12))


def _interval(values: Floats) -> tuple[float, float]:
    low, high = np.percentile(values, ENDS_OF_95)
    return float(low), float(high)


def _roughness_verdict(score: PredictorScore, masks: int) -> str:
    if score.is_negligible:
        return (
            f"Roughness does not predict the gap: over {masks:,} masks, any correlation is too weak to "
            f"matter ({_figures(score)})."
        )
    if score.is_clear:
        return f"Rougher masks lose {'more' if score.correlation > 0 else 'less'} ({_figures(score)})."
    return f"{masks:,} masks are too few to tell if roughness predicts the gap ({_figures(score)})."


def _best_predictor_verdict(
    scores: list[PredictorScore], rivals: list[PredictorScore], error_of_the_mean: float
) -> list[str]:
    if all(score.is_negligible for score in scores):
        return [f"Every predictor's interval lies within ±{NEGLIGIBLE_CORRELATION}."]
    if not any(score.is_clear for score in scores):
        return ["No predictor has a clear correlation."]
    sentences = [f"The strongest correlation is that of {_name(scores[0])} ({_figures(scores[0])})."]
    if rivals:
        sentences.append(f"These data cannot tell it from {', '.join(map(_name, rivals))}.")
    closest = min(scores, key=lambda score: score.held_out_error)
    if closest.held_out_error >= error_of_the_mean:
        sentences.append("No straight line predicts a held-out mask better than the mean gap does.")
    else:
        sentences.append(
            f"The least held-out error is that of {_name(closest)}: {100 * closest.held_out_error:.1f} "
            f"points, against {100 * error_of_the_mean:.1f} for the mean gap."
        )
    return sentences


def _figures(score: PredictorScore) -> str:
    low, high = score.interval
    return f"ρ = {score.correlation:.2f}, interval {low:.2f} to {high:.2f}"


def _name(score: PredictorScore) -> str:
    return PREDICTORS[score.predictor].lower()
