"""Which property of a mask best predicts its gap, and whether the data can tell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from labctl.analysis.held_out import misses_of_each_family, misses_of_each_mask
from labctl.analysis.results import ResultGroup
from labctl.array_files import Floats
from labctl.campaign.predictors import NEEDS_THE_TABLE, PREDICTORS

# With fewer, a bootstrap's interval is itself not to be trusted.
MIN_MASKS = 10
MIN_FAMILIES = 3
# A fit to all the scores at once needs this many masks for each score.
MASKS_A_BLENDED_SCORE = 4
MOST_RESAMPLES = 2000
FEWEST_RESAMPLES = 200
# Bounds the work for thousands of masks, whose intervals are narrow anyway.
RESAMPLED_VALUES = 2_000_000
ENDS_OF_95 = (2.5, 97.5)
# A smaller correlation accounts for under 4 % of the variance of the gaps' ranks.
NEGLIGIBLE_CORRELATION = 0.2


@dataclass(frozen=True)
class HeldOutErrors:
    """How well a least-squares fit predicts masks that were left out of it. 0.01 is one point."""

    # The mean error when each mask is predicted from all the others.
    held_out_error: float
    # The same when each whole family is left out in turn. None with too few families.
    family_error: float | None
    # The share of the mean gap's squared held-out error that the fit removes. It is negative if it adds some.
    explained: float


@dataclass(frozen=True)
class PredictorScore(HeldOutErrors):
    """How well one property of the masks predicts their gaps."""

    predictor: str
    # Spearman's, with its 95 % interval from resampling the masks.
    correlation: float
    interval: tuple[float, float]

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
    # Masks of one family share their recipe and their kind of start.
    families: int = 0
    family_error_of_the_mean: float | None = None
    # The score, of those that need no table, with the least held-out error. None if none beats the mean gap.
    best_score: str | None = None
    # One fit to all of those scores together. None with too few masks.
    blend: HeldOutErrors | None = None


def rankings_of(groups: list[ResultGroup]) -> list[Ranking]:
    """Returns a ranking for each of `groups`, which counts what was left out of it."""
    all_masks = max(1, sum(len(group.rankable) for group in groups))
    resamples = min(MOST_RESAMPLES, max(FEWEST_RESAMPLES, RESAMPLED_VALUES // all_masks))
    return [_rank_group(group, resamples) for group in groups]


def rank(
    title: str,
    gaps: Floats,
    predictors: Mapping[str, Floats],
    resamples: int = MOST_RESAMPLES,
    families: Sequence[str] = (),
) -> Ranking:
    """Returns the ranking of `predictors` by their correlation with `gaps`, under this `title`.

    Args:
        title: What the masks share.
        gaps: One for each mask, where 0.01 is one point.
        predictors: For keys of `PREDICTORS`, one value for each mask. A predictor that is NaN for any mask,
            or the same for all, is left out.
        resamples: How often the masks are resampled for the intervals.
        families: Each mask's family, if whole families are to be left out too.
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
        errors = vars(_held_out_errors(values[:, None], gaps, families))
        scores.append(
            PredictorScore(predictor=key, correlation=float(correlations[0]), interval=interval, **errors)
        )
    scores.sort(key=lambda score: -abs(score.correlation))
    rivals = []
    for score in scores[1:]:
        least_lead, _ = _interval(resampled_sizes[scores[0].predictor] - resampled_sizes[score.predictor])
        if least_lead <= 0:
            rivals.append(score)
    of_the_mean = _held_out_errors(np.empty((count, 0)), gaps, families)
    best = _best_score(scores, of_the_mean)
    beforehand = {key: values for key, values in usable.items() if key not in NEEDS_THE_TABLE}
    blend = None
    if len(beforehand) > 1 and count >= MASKS_A_BLENDED_SCORE * len(beforehand):
        blend = _held_out_errors(np.column_stack(list(beforehand.values())), gaps, families)
    sentences = [_roughness_verdict(score, count) for score in scores if score.predictor == "roughness"]
    sentences += _correlation_verdict(scores, rivals)
    if any(score.is_clear for score in scores):
        sentences += _held_out_verdict(best, of_the_mean, _as_close(best, beforehand, gaps, picks[1:]))
    return Ranking(
        title,
        count,
        scores,
        error_of_the_mean=of_the_mean.held_out_error,
        verdict=" ".join(sentences),
        families=len(set(families)),
        family_error_of_the_mean=of_the_mean.family_error,
        best_score=best.predictor if best else None,
        blend=blend,
    )


def _held_out_errors(predictors: Floats, gaps: Floats, families: Sequence[str]) -> HeldOutErrors:
    misses = misses_of_each_mask(predictors, gaps)
    misses_of_the_mean = misses_of_each_mask(predictors[:, :0], gaps)
    family_error = None
    if len(set(families)) >= MIN_FAMILIES:
        family_error = float(np.abs(misses_of_each_family(predictors, gaps, families)).mean())
    return HeldOutErrors(
        held_out_error=float(np.abs(misses).mean()),
        family_error=family_error,
        explained=1 - float(misses @ misses) / float(misses_of_the_mean @ misses_of_the_mean),
    )


def _best_score(scores: list[PredictorScore], of_the_mean: HeldOutErrors) -> PredictorScore | None:
    candidates = []
    for score in scores:
        if score.predictor not in NEEDS_THE_TABLE and score.held_out_error < of_the_mean.held_out_error:
            candidates.append(score)
    return min(candidates, key=lambda score: score.held_out_error, default=None)


def _as_close(
    best: PredictorScore | None, predictors: Mapping[str, Floats], gaps: Floats, picks: NDArray[np.int64]
) -> list[str]:
    """Returns the predictors whose held-out error cannot be told from that of `best` in these resamples."""
    if best is None:
        return []
    errors = {key: np.abs(misses_of_each_mask(values[:, None], gaps)) for key, values in predictors.items()}
    least = errors.pop(best.predictor)
    close = []
    for key, own in errors.items():
        least_lead, _ = _interval((own - least)[picks].mean(axis=1))
        if least_lead <= 0:
            close.append(key)
    return close


def _rank_group(group: ResultGroup, resamples: int) -> Ranking:
    masks = group.rankable
    gaps = np.array([mask.mean("gap") for mask in masks])
    predictors = {}
    for key in PREDICTORS:
        predictors[key] = np.array([mask.predictor(key) for mask in masks])
    ranking = rank(group.title, gaps, predictors, resamples, [mask.family for mask in masks])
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
        return (
            f"Rougher masks lose {'more' if score.correlation > 0 else 'less'} ({_figures(score)}). On "
            f"held-out masks, roughness explains {max(0, score.explained):.0%} of the variance of the gaps."
        )
    return f"{masks:,} masks are too few to tell if roughness predicts the gap ({_figures(score)})."


def _correlation_verdict(scores: list[PredictorScore], rivals: list[PredictorScore]) -> list[str]:
    if all(score.is_negligible for score in scores):
        return [f"Every predictor's interval lies within ±{NEGLIGIBLE_CORRELATION}."]
    if not any(score.is_clear for score in scores):
        return ["No predictor has a clear correlation."]
    best = scores[0]
    sentences = [f"The strongest correlation is that of {_name(best.predictor)} ({_figures(best)})."]
    if rivals:
        names = ", ".join(_name(score.predictor) for score in rivals)
        sentences.append(f"These data cannot tell it from {names}.")
    return sentences


def _held_out_verdict(best: PredictorScore | None, of_the_mean: HeldOutErrors, close: list[str]) -> list[str]:
    if best is None:
        return ["No score that is known before the table predicts a held-out mask better than the mean gap."]
    sentences = [
        f"Of the scores that are known before the table, {_name(best.predictor)} has the least held-out "
        f"error: {100 * best.held_out_error:.1f} points, against {100 * of_the_mean.held_out_error:.1f} for "
        "the mean gap."
    ]
    if best.family_error is not None and of_the_mean.family_error is not None:
        sentences.append(
            f"With whole families left out, it is {100 * best.family_error:.1f} against "
            f"{100 * of_the_mean.family_error:.1f}."
        )
    if close:
        sentences.append(f"Its lead over {', '.join(map(_name, close))} may be chance.")
    return sentences


def _figures(score: PredictorScore) -> str:
    low, high = score.interval
    return f"ρ = {score.correlation:.2f}, interval {low:.2f} to {high:.2f}"


def _name(predictor: str) -> str:
    return PREDICTORS[predictor].lower()
