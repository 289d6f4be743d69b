"""The settings that a report prints beside each variant of a recipe."""

from dataclasses import replace

from labctl.analysis.results import ResultGroup
from labctl.analysis.variants import RecipeVariant, variants_of


def labelled_variants(group: ResultGroup) -> list[RecipeVariant]:
    """Returns the group's variants, whose `changes` name a swept setting even at the recipe's own value."""
    variants = variants_of(group)
    swept: dict[str, set[str]] = {}
    for variant in variants:
        swept.setdefault(variant.recipe, set()).update(variant.changes)
    labelled = []
    for variant in variants:
        changes = {key: value for key, value in variant.settings.items() if key in swept[variant.recipe]}
        labelled.append(replace(variant, changes=changes))
    return labelled
