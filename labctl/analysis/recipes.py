"""A campaign's masks by how they were trained: the table of recipes, and the sweeps of one setting."""

import json
from dataclasses import dataclass
from functools import cache
from statistics import fmean
from typing import Any

from labctl.analysis.results import Group, MaskResult, grouped
from labctl.learning.recipes import RECIPES, get_recipe


@dataclass(frozen=True, eq=False)
class Variant:
    """The masks of one dataset and one set of settings, which differ in their seeds alone."""

    dataset: str
    recipe: str
    # Empty for a mask that was not trained here, which is a variant of its own.
    settings: dict[str, Any]
    by_group: dict[Group, list[MaskResult]]

    @property
    def masks(self) -> list[MaskResult]:
        return list({mask.name: mask for masks in self.by_group.values() for mask in masks}.values())

    def mean(self, key: str, group: Group | None = None) -> float:
        masks = self.masks if group is None else self.by_group.get(group, [])
        return fmean(mask.mean(key) for mask in masks) if masks else float("nan")


def variants_of(groups: list[Group]) -> list[Variant]:
    """In the order of the recipes, and then of their settings."""

    def identity(entry: tuple[Group, MaskResult]) -> tuple[str, str, str]:
        group, mask = entry
        settings = mask.facts["settings"]
        return group.dataset, mask.facts["recipe"] if settings else mask.name, json.dumps(settings or {})

    variants = []
    entries = ((group, mask) for group in groups for mask in group.masks)
    for (dataset, recipe, settings), members in grouped(entries, identity).items():
        by_group = {
            group: [mask for _, mask in own] for group, own in grouped(members, lambda e: e[0]).items()
        }
        variants.append(Variant(dataset, recipe, json.loads(settings), by_group))
    places = {name: place for place, name in enumerate(RECIPES)}

    def order(each: Variant) -> tuple[Any, ...]:
        values = [(value, "") if _is_number(value) else (-1, str(value)) for value in each.settings.values()]
        return each.dataset, places.get(each.recipe, len(places)), each.recipe, values

    return sorted(variants, key=order)


def telling_settings(variants: list[Variant]) -> dict[Variant, dict[str, Any]]:
    """For each, the settings that are not its recipe's own, apart from changes that all share."""
    changes = {
        each: {
            key: value for key, value in each.settings.items() if value != _own_settings(each.recipe).get(key)
        }
        for each in variants
    }
    trained = [each for each in variants if each.settings]
    keys = {key for own in changes.values() for key in own}
    shared = {
        key for key in keys if all(each.settings.get(key) == trained[0].settings.get(key) for each in trained)
    }
    return {
        each: {key: value for key, value in own.items() if key not in shared} for each, own in changes.items()
    }


def sweeps_of(variants: list[Variant], key: str) -> list[list[Variant]]:
    """The runs of variants that differ in one numeric setting alone."""

    def all_else(each: Variant) -> str:
        return repr((each.dataset, each.recipe, each.settings | {key: None}))

    runs = grouped((each for each in variants if _is_number(each.settings.get(key))), all_else).values()
    return [sorted(run, key=lambda each: each.settings[key]) for run in runs if len(run) > 1]


def described(settings: dict[str, Any]) -> list[str]:
    return [
        f"{key} = {value:g}" if _is_number(value) else f"{key} = {value}" for key, value in settings.items()
    ]


@cache
def _own_settings(recipe: str) -> dict[str, Any]:
    return get_recipe(recipe if recipe in RECIPES else "baseline").model_dump(mode="json")


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)
