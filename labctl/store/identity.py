"""The hashes by which stored things are recognised."""

import hashlib

from labctl.learning.recipes import Recipe
from labctl.optics.geometry import Geometry


def training_key(of_data: str, recipe: Recipe, geometry: Geometry, seed: int) -> str:
    """Equal for two trainings just when their data and settings are, so that one can stand for the other."""
    # A default of 0 and a typed 0.0 are one setting.
    settings = recipe.changed().model_dump_json(), geometry.changed().model_dump_json()
    return hashlib.sha256(repr((of_data, settings, seed)).encode()).hexdigest()
