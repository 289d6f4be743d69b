"""A campaign's measurements so far, and the groups within which they may be compared."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Any, TypeVar

from labctl.campaign.journal import Journal
from labctl.errors import LabctlError
from labctl.store.measurement import MeasurementSummary
from labctl.store.measurements import list_measurements

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Result:
    measurement: MeasurementSummary
    step: int
    repeat: int
    retakes: int
    # "steady" once a reference has vouched for it, "unconfirmed" before, and "unsteady" if none could.
    table: str
    facts: dict[str, Any]

    def value(self, key: str) -> Any:
        return self.facts[key] if key in self.facts else getattr(self.measurement, key)


@dataclass(frozen=True, eq=False)
class MaskResult:
    """One mask's repeats count as one mask."""

    repeats: list[Result]

    @property
    def name(self) -> str:
        return self.repeats[0].measurement.mask

    @property
    def facts(self) -> dict[str, Any]:
        return self.repeats[0].facts

    def mean(self, key: str) -> float:
        """NaN if it is not known."""
        values = [value for result in self.repeats if (value := result.value(key)) is not None]
        return fmean(values) if values else float("nan")

    @property
    def gap_interval(self) -> tuple[float, float]:
        """Repeats see the same images, so they do not narrow it."""
        lows, highs = zip(*(result.measurement.gap_interval for result in self.repeats), strict=True)
        return fmean(lows), fmean(highs)


@dataclass(frozen=True, eq=False)
class Group:
    """Gaps of another bench, dataset or level of correction are another quantity."""

    dataset: str
    corrections: str
    bench: str
    simulated: bool
    # An adapted mask's model accuracy is its parent's, so its roughness says nothing of its gap.
    masks: list[MaskResult]
    adapted: list[MaskResult]

    @property
    def bench_title(self) -> str:
        return self.bench + " (simulated)" * self.simulated

    @property
    def conditions(self) -> str:
        return f"{self.dataset}, corrections: {self.corrections}"

    @property
    def title(self) -> str:
        return f"{self.bench_title}, {self.conditions}"


def results_of(journal: Journal) -> list[Result]:
    """In the plan's order. A measurement that was retaken is not among them."""
    steps = journal.rows("SELECT * FROM steps WHERE measurement NOTNULL ORDER BY id")
    stored = summaries(step["measurement"] for step in steps)
    return [
        Result(
            measurement,
            step["id"],
            json.loads(step["point"])["repeat"],
            step["retakes"],
            "unconfirmed" if step["state"] == "measured" else "unsteady" if step["drifted"] else "steady",
            json.loads(step["facts"]),
        )
        for step, measurement in zip(steps, stored, strict=True)
    ]


def summaries(ids: Iterable[int]) -> list[MeasurementSummary]:
    stored = {each.id: each for each in list_measurements()}
    try:
        return [stored[each] for each in ids]
    except KeyError as error:
        raise LabctlError(f"The campaign's measurement {error} is no longer in the workspace.") from error


def groups_of(results: list[Result]) -> list[Group]:
    def conditions(result: Result) -> tuple[str, str, str, bool]:
        each = result.measurement
        return each.dataset, each.corrections, each.bench, each.simulated

    groups = []
    for key, members in sorted(grouped(results, conditions).items(), key=lambda item: item[0]):
        masks = map(MaskResult, grouped(members, lambda result: result.measurement.mask_hash).values())
        by_adapted = grouped(masks, lambda mask: mask.repeats[0].measurement.adapted)
        groups.append(Group(*key, by_adapted.get(False, []), by_adapted.get(True, [])))
    return groups


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)
