"""One group's masks by how they were trained, for the table of recipes and the sweeps of one setting."""

import json
from dataclasses import dataclass
from functools import cache
from statistics import fmean
from typing import Any

from labctl.analysis.results import MaskResult, ResultGroup, grouped
from labctl.learning.recipes import RECIPES, Recipe, get_recipe
from labctl.store.identity import LATER_RECIPE


@dataclass(frozen=True, eq=False)
class RecipeVariant:
    """The masks of one group that were trained with the same settings, and differ only in their seeds."""

    # A mask that was not trained here is a variant of its own. It has its name here, and no settings.
    recipe: str
    settings: dict[str, Any]
    # The settings that are not the recipe's own, apart from changes that the whole group shares.
    changes: dict[str, Any]
    masks: list[MaskResult]

    def mean(self, key: str) -> float:
        """Returns the mean over its masks of the value called `key`, or NaN if it is not known."""
        return fmean(mask.mean(key) for mask in self.masks)

    def described_changes(self, without: str | None = None) -> list[str]:
        """Returns each of `changes` as "key = value", apart from the key `without`."""
        described = []
        for key, value in self.changes.items():
            if key != without:
                described.append(f"{key} = {value:g}" if _is_number(value) else f"{key} = {value}")
        return described


def variants_of(group: ResultGroup) -> list[RecipeVariant]:
    """Returns the variants of `group`, in the order of the recipes and then of their settings."""
    varying = _varying_keys([_settings_of(mask) for mask in group.masks if mask.facts["settings"]])
    variants = []
    for (recipe, _), masks in grouped(group.masks, _recipe_and_settings).items():
        settings = _settings_of(masks[0])
        changes = {}
        for key, value in settings.items():
            if key in varying and value != _own_settings(recipe).get(key):
                changes[key] = value
        variants.append(RecipeVariant(recipe, settings, changes, masks))
    return sorted(variants, key=_order)


def sweeps_of(variants: list[RecipeVariant], key: str) -> list[list[RecipeVariant]]:
    """Returns each run of `variants` that differ only in the numeric setting `key`, sorted by it."""
    numeric = [variant for variant in variants if _is_number(variant.settings.get(key))]
    runs = grouped(numeric, lambda variant: repr((variant.recipe, variant.settings | {key: None})))
    return [sorted(run, key=lambda variant: variant.settings[key]) for run in runs.values() if len(run) > 1]


def _settings_of(mask: MaskResult) -> dict[str, Any]:
    """A mask that is older than a setting was trained at its neutral value, and joins the masks that were."""
    if not mask.facts["settings"]:
        return {}
    stored = {**LATER_RECIPE, **mask.facts["settings"]}
    return Recipe.parse({"name": mask.facts["recipe"], **stored}, f"mask {mask.name}").model_dump(
        mode="json", exclude={"name"}
    )


def _recipe_and_settings(mask: MaskResult) -> tuple[str, str]:
    if not mask.facts["settings"]:
        return mask.name, ""
    return mask.facts["recipe"], json.dumps(_settings_of(mask))


def _varying_keys(all_settings: list[dict[str, Any]]) -> set[str]:
    varying = set()
    for settings in all_settings:
        for key, value in settings.items():
            if value != all_settings[0].get(key):
                varying.add(key)
    return varying


def _order(variant: RecipeVariant) -> tuple[Any, ...]:
    names = list(RECIPES)
    place = names.index(variant.recipe) if variant.recipe in names else len(names)
    # Pairs, so that a number is never compared with a word.
    values = [(value, "") if _is_number(value) else (-1, str(value)) for value in variant.settings.values()]
    return place, variant.recipe, values


@cache
def _own_settings(recipe: str) -> dict[str, Any]:
    return get_recipe(recipe if recipe in RECIPES else "baseline").model_dump(mode="json")


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)
