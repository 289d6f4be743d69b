"""Printed layers: what names one, and how much light its material takes."""

import hashlib
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

# In `Geometry.prints`, it stands for a layer that is yet to be printed.
NEW_PRINT = "new"


def layer_hash(phase_rad: NDArray[np.floating]) -> str:
    """Returns what a bench file calls a layer once it is printed."""
    return hashlib.sha256(phase_rad.astype("<f4").tobytes()).hexdigest()[:16]


def relief_rad(phase_rad: Any) -> Any:
    """Returns the delay, from 0 to 2π, of the material that prints phases. It is thinnest at a phase of -π.

    It takes an array or a tensor.
    """
    return (phase_rad + math.pi) % math.tau


def print_amplitude(phase_rad: Any, absorption_per_rad: float) -> Any:
    """Returns the share of the light's amplitude that a print of these phases passes."""
    return math.e ** (-absorption_per_rad * relief_rad(phase_rad))
