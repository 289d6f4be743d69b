"""A campaign's measurements so far, and the groups within which they may be compared."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from labctl.bench_labels import bench_label
from labctl.campaign.entries import MeasuredPoint
from labctl.campaign.journal import Journal
from labctl.campaign.links import linked_measurements
from labctl.campaign.predictors import score_key
from labctl.errors import LabctlError
from labctl.optics.geometry import Geometry
from labctl.store.measurement import Measurement, MeasurementSummary
from labctl.store.measurements import load_measurements

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

# To be better than chance, a mask must beat guessing by this many standard errors, and by this share of the
# way from guessing to 100 %. The second decides where there are many images.
CHANCE_STANDARD_ERRORS = 3
CHANCE_MARGIN = 0.1
FIRST_PREDICTORS = ("roughness", "displayed_roughness", "two_pi_jumps", "efficiency", "margin", "twin_gap")
# The settings of a geometry that are short enough for a title.
NAMED_SETTINGS = (
    *("head", "passes", "levels"),
    *("input_encoding", "input_phase_rad", "input_exponent", "input_offset"),
)


@dataclass(frozen=True, eq=False)
class PointResult:
    """A point of a campaign, with its measurement."""

    point: MeasuredPoint
    measurement: MeasurementSummary

    def value(self, key: str) -> Any:
        """Returns the fact of its mask, or else the field of its measurement, that is called `key`."""
        if key in self.point.facts:
            return self.point.facts[key]
        return getattr(self.measurement, key)

    def predictor(self, key: str) -> float | None:
        """Returns its value of one of `PREDICTORS`, or None if that is not known."""
        facts = self.point.facts
        if score_key(key) in facts:
            return cast(float | None, facts[score_key(key)])
        # labctl 0.1.0 noted fewer predictors, and took them from the measurement.
        if key in FIRST_PREDICTORS:
            return cast(float | None, self.value(key))
        return None


@dataclass(frozen=True, eq=False)
class MaskResult:
    """The repeats of one mask under one set of conditions, which count as one mask."""

    repeats: list[PointResult]
    # Such a mask has no accuracy to lose, so its gap is near zero however rough it is.
    at_chance: bool

    @property
    def name(self) -> str:
        """The mask's name."""
        return self.repeats[0].measurement.mask

    @property
    def facts(self) -> dict[str, Any]:
        """How the mask was trained, and its predictors."""
        return self.repeats[0].point.facts

    @property
    def family(self) -> str:
        """What it shares with the masks that are most like it: its recipe, and a flat or a random start."""
        recipe = self.facts["recipe"] or "imported"
        if not self.facts["settings"]:
            return recipe
        return f"{recipe}, {self.facts['settings']['start']} start"

    @property
    def gap_interval(self) -> tuple[float, float]:
        """The gap's 95 % interval. Repeats see the same images, so they do not narrow it."""
        intervals = [result.measurement.gap_interval for result in self.repeats]
        return fmean(low for low, _ in intervals), fmean(high for _, high in intervals)

    def mean(self, key: str) -> float:
        """Returns the mean over the repeats of the value called `key`, or NaN if it is not known."""
        return _mean_of_known(result.value(key) for result in self.repeats)

    def predictor(self, key: str) -> float:
        """Returns the mean over the repeats of one of `PREDICTORS`, or NaN if it is not known."""
        return _mean_of_known(result.predictor(key) for result in self.repeats)


class Conditions(NamedTuple):
    """What measurements must share to be compared. With any of these changed, a gap is another quantity."""

    dataset: str
    corrections: str
    bench: str
    simulated: bool
    # As JSON.
    geometry: str


@dataclass(frozen=True, eq=False)
class ResultGroup:
    """The results under one set of conditions. No mean, correlation or front spans two groups."""

    title: str
    results: list[PointResult]
    # Neither of these two holds an unsteady result.
    masks: list[MaskResult]
    # An adapted mask has made up for its bench's faults, so its roughness says nothing of its gap.
    adapted: list[MaskResult]
    unsteady: list[PointResult]
    # A sentence on what the head could do alone, or "" for the plainest head.
    electronics: str = ""

    @property
    def rankable(self) -> list[MaskResult]:
        """The masks whose gaps may be correlated with a predictor."""
        return [mask for mask in self.masks if not mask.at_chance]


def results_of(journal: Journal) -> list[PointResult]:
    """Returns the results of `journal` in the plan's order, without those that a retake has replaced.

    Raises LabctlError if it has measured nothing yet, or if its measurements are gone from the workspace.
    """
    points = journal.measured_points()
    if not points:
        raise LabctlError(f"Campaign {journal.campaign().name} has measured nothing yet.")
    measurements = linked_measurements(journal, [point.link for point in points])
    return [PointResult(*pair) for pair in zip(points, measurements, strict=True)]


def with_readings(results: Iterable[PointResult]) -> Iterable[Measurement]:
    """Yields the whole measurement of each of `results`, one at a time, so that any number fit in memory."""
    return load_measurements(result.point.link.id for result in results)


def groups_of(results: list[PointResult]) -> list[ResultGroup]:
    """Returns `results` split by bench, geometry, dataset and level of correction."""
    conditions = {}
    electronics: dict[Conditions, str] = {}
    at_chance = set()
    for result, measurement in zip(results, with_readings(results), strict=True):
        conditions[result] = _conditions(measurement)
        electronics[conditions[result]] = electronics.get(conditions[result]) or _electronics(measurement)
        if is_at_chance(measurement):
            at_chance.add(result)
    by_conditions = grouped(results, conditions.__getitem__)
    namesakes = grouped(by_conditions, _title)
    groups = []
    for shared, members in sorted(by_conditions.items(), key=lambda item: item[0]):
        title = _title(shared)
        if len(namesakes[title]) > 1:
            first_mask = min(result.measurement.mask for result in members)
            title += f", {_own_settings(shared, namesakes[title]) or f'geometry of {first_mask}'}"
        groups.append(replace(_group(title, members, at_chance), electronics=electronics[shared]))
    return groups


def is_at_chance(measurement: Measurement) -> bool:
    """Returns whether the mask of `measurement` does no better in the model than guessing would.

    The guesses name each class as often as the model does, so the test holds for uneven classes too.
    """
    classes = len(measurement.class_names)
    images = len(measurement.labels)
    true_shares = np.bincount(measurement.labels, minlength=classes) / images
    guessed_shares = np.bincount(measurement.sim_predictions, minlength=classes) / images
    chance = float(true_shares @ guessed_shares)
    standard_error = math.sqrt(chance * (1 - chance) / images)
    least_lead = max(CHANCE_STANDARD_ERRORS * standard_error, CHANCE_MARGIN * (1 - chance))
    return measurement.sim_accuracy - chance <= least_lead


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Returns `items` in lists, by the value of `key` for each. Their order is kept."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def _mean_of_known(values: Iterable[float | None]) -> float:
    known = [value for value in values if value is not None]
    return fmean(known) if known else math.nan


def _group(title: str, results: list[PointResult], at_chance: set[PointResult]) -> ResultGroup:
    unsteady = [result for result in results if result.point.steadiness == "unsteady"]
    kept = [result for result in results if result.point.steadiness != "unsteady"]
    # labctl 0.1.0 compared an adapted mask with its parent, so its repeats may be of two kinds.
    by_mask = grouped(kept, lambda result: (result.measurement.mask_hash, result.measurement.compared_with))
    masks = []
    adapted = []
    for repeats in by_mask.values():
        mask = MaskResult(repeats, at_chance.issuperset(repeats))
        if repeats[0].measurement.adapted:
            adapted.append(mask)
        else:
            masks.append(mask)
    return ResultGroup(title, results, masks, adapted, unsteady)


def _electronics(measurement: Measurement) -> str:
    if measurement.flat_accuracy is None:
        return ""
    return (
        f"The head is {measurement.head.name}, and {measurement.head_size:,} trained numbers act behind the "
        f"camera. With flat masks, that kind of head reaches {measurement.flat_accuracy:.1%} in the model "
        f"(for mask {measurement.mask})."
    )


def _conditions(measurement: Measurement) -> Conditions:
    # Parsed, so that a setting that a newer labctl has added is no difference.
    geometry = Geometry.parse(measurement.provenance["geometry"], f"measurement {measurement.id}")
    # Rounded, so that 36 µm is one pitch whether it was typed in metres or came from a bench file.
    rounded = json.loads(geometry.model_dump_json(), parse_float=lambda text: f"{float(text):.6g}")
    return Conditions(
        dataset=measurement.dataset,
        corrections=measurement.corrections,
        bench=measurement.bench,
        simulated=measurement.simulated,
        geometry=json.dumps(rounded),
    )


def _own_settings(conditions: Conditions, namesakes: list[Conditions]) -> str:
    """Returns the `NAMED_SETTINGS` that tell a geometry from all its namesakes', or "" if they cannot."""
    geometries = [json.loads(each.geometry) for each in namesakes]
    keys = [key for key in NAMED_SETTINGS if any(each[key] != geometries[0][key] for each in geometries)]
    own = json.loads(conditions.geometry)
    alike = [each for each in geometries if all(each[key] == own[key] for key in keys)]
    if len(alike) > 1:
        return ""
    return ", ".join(f"{key} = {'any' if own[key] is None else own[key]}" for key in keys)


def _title(conditions: Conditions) -> str:
    bench = bench_label(conditions.bench, conditions.simulated)
    return f"{bench}, {conditions.dataset}, corrections: {conditions.corrections}"
