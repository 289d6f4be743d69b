"""Whether a recipe, or the 2π step, changes the gap: from pairs of masks that differ in nothing else."""

import json
import math
from dataclasses import dataclass

import numpy as np
from scipy import stats

from labctl.analysis.results import MaskResult, ResultGroup, with_readings
from labctl.analysis.variants import RecipeVariant, variants_of
from labctl.array_files import Floats

# A mask with the change, and the mask without it.
MaskPair = tuple[MaskResult, MaskResult]


@dataclass(frozen=True)
class PairedChange:
    """What one change of training does to the gap. 0.01 is one point, and a negative change is a gain."""

    # The conditions that all the pairs share.
    title: str
    # Such as "Recipe roughness, against baseline".
    change: str
    pairs: int
    gap_change: float
    # The 95 % interval. None for a single pair, which cannot show how much trainings vary.
    interval: tuple[float, float] | None

    @property
    def sentence(self) -> str:
        """The change of the gap in words, with its interval."""
        start = f"{self.change}: the gap changes by {100 * self.gap_change:+.1f} points"
        if self.interval is None:
            return f"{start}, in a single pair of masks."
        low, high = self.interval
        return f"{start} ({100 * low:+.1f} to {100 * high:+.1f}), over {self.pairs:,} pairs of masks."


def paired_changes(group: ResultGroup) -> list[PairedChange]:
    """Returns each recipe against the baseline, and the 2π step against none, where `group` has such pairs.

    The masks of a pair have the same seed, and were measured on the same images.
    """
    variants = [variant for variant in variants_of(group) if variant.settings]
    changes = []
    for change, pairs in (_recipe_pairs(variants) | _two_pi_pairs(variants)).items():
        if pairs:
            mean, interval = mean_with_interval(_differences(pairs))
            changes.append(PairedChange(group.title, change, len(pairs), mean, interval))
    return changes


def mean_with_interval(differences: Floats) -> tuple[float, tuple[float, float] | None]:
    """Returns the mean of (pairs, images) differences, and its 95 % interval if there are several pairs.

    All pairs see the same images, so the variance that the images cause is added to that between the pairs.
    """
    pairs, images = differences.shape
    mean = float(differences.mean())
    if pairs < 2 or images < 2:
        return mean, None
    of_pairs = differences.mean(axis=1).var(ddof=1) / pairs
    of_images = differences.mean(axis=0).var(ddof=1) / images
    variance = of_pairs + of_images
    if not variance:
        return mean, (mean, mean)
    # Welch and Satterthwaite's degrees of freedom for a sum of two variances.
    freedom = variance**2 / (of_pairs**2 / (pairs - 1) + of_images**2 / (images - 1))
    reach = float(stats.t.ppf(0.975, freedom)) * math.sqrt(variance)
    return mean, (mean - reach, mean + reach)


def _recipe_pairs(variants: list[RecipeVariant]) -> dict[str, list[MaskPair]]:
    plain = {variant.recipe: variant for variant in variants if not variant.changes}
    baseline = plain.pop("baseline", None)
    if baseline is None:
        return {}
    return {f"Recipe {name}, against baseline": _by_seed(each, baseline) for name, each in plain.items()}


def _two_pi_pairs(variants: list[RecipeVariant]) -> dict[str, list[MaskPair]]:
    without = {_apart_from_two_pi(each): each for each in variants if each.settings["two_pi"] == "none"}
    pairs: dict[str, list[MaskPair]] = {}
    for variant in variants:
        method = variant.settings["two_pi"]
        partner = without.get(_apart_from_two_pi(variant))
        if method != "none" and partner is not None:
            pairs.setdefault(f"The 2π step ({method}), against none", []).extend(_by_seed(variant, partner))
    return pairs


def _apart_from_two_pi(variant: RecipeVariant) -> str:
    return json.dumps([variant.recipe, variant.settings | {"two_pi": None}])


def _by_seed(changed: RecipeVariant, unchanged: RecipeVariant) -> list[MaskPair]:
    partners = {mask.facts["seed"]: mask for mask in unchanged.masks if not mask.at_chance}
    pairs = []
    for mask in changed.masks:
        if mask.facts["seed"] in partners and not mask.at_chance:
            pairs.append((mask, partners[mask.facts["seed"]]))
    return pairs


def _differences(pairs: list[MaskPair]) -> Floats:
    """Returns the (pairs, images) change of each image's part in the gap."""
    rows = []
    for changed, unchanged in pairs:
        both = _on_shared_images([_losses(changed), _losses(unchanged)])
        rows.append(both[0] - both[1])
    return _on_shared_images(rows)


def _losses(mask: MaskResult) -> Floats:
    """Returns for each image 1 if only the model is right and -1 if only the bench is, over the repeats."""
    repeats = []
    for measurement in with_readings(mask.repeats):
        in_model = measurement.sim_predictions == measurement.labels
        on_bench = measurement.bench_predictions == measurement.labels
        repeats.append(in_model.astype(float) - on_bench)
    return np.asarray(_on_shared_images(repeats).mean(axis=0))


def _on_shared_images(rows: list[Floats]) -> Floats:
    """A point that stopped early saw only the first of the images."""
    images = min(map(len, rows))
    return np.stack([row[:images] for row in rows])
