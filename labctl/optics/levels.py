"""Layers that have only a few phases. They work on NumPy arrays and on torch tensors alike."""

import math
from typing import Any

MAX_LEVELS = 65_536


def nearest_level_rad(phase_rad: Any, levels: int) -> Any:
    """Returns the nearest of `levels` phases a turn, which lie evenly about zero."""
    step_rad = math.tau / levels
    lowest_rad = -top_level_rad(levels)
    return ((phase_rad - lowest_rad) / step_rad).round() * step_rad + lowest_rad


def top_level_rad(levels: int) -> float:
    """Returns the highest of `levels` phases within the turn about zero."""
    return math.pi - math.pi / levels
