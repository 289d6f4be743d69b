"""What might foretell a mask's gap, noted as it is measured so that a report needs no mask."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labctl.measuring.images import Sample
from labctl.store.catalogue import mask_path, read_record
from labctl.store.mask import Mask

PREDICTORS = {
    "roughness": "Roughness",
    "displayed_roughness": "Displayed roughness",
    "two_pi_jumps": "2π jumps",
    "efficiency": "Efficiency",
    "margin": "Decision margin",
    "twin_gap": "The twin's prediction",
}


def facts_of(
    mask: Mask, displayed_rad: NDArray[np.float32], sample: Sample, twin_accuracy: float | None
) -> dict[str, Any]:
    """The predictors that a measurement does not hold itself, and how the mask was trained."""
    labels, origin = sample.split.labels, mask.origin.document()
    sim_accuracy = float(np.mean(sample.sim_readings.argmax(axis=1) == labels))
    return {
        "two_pi_jumps": jump_share(displayed_rad),
        "margin": decision_margin(sample.sim_readings, labels),
        "twin_gap": None if twin_accuracy is None else sim_accuracy - twin_accuracy,
        "recipe": origin.get("recipe"),
        "seed": origin.get("seed"),
        "settings": origin.get("settings") if "training_key" in origin else None,
        "parent": origin.get("parent"),
        "roughness_before_two_pi": origin.get("roughness_before_two_pi"),
        "model_accuracy": read_record(mask_path(mask.name))["accuracy"],
    }


def jump_share(displayed_rad: NDArray[np.float32]) -> float:
    """Of the pixels that share an edge, the pairs that are over half a turn apart."""
    steps = np.concatenate([np.diff(displayed_rad, axis=axis).ravel() for axis in (-2, -1)])
    return float(np.mean(np.abs(steps) > math.pi)) if steps.size else 0.0


def decision_margin(readings: NDArray[np.float32], labels: NDArray[np.int64]) -> float:
    """The right detector's lead over the best wrong one, as a share of the light on both, on average."""
    is_right = np.arange(readings.shape[1]) == labels[:, None]
    right, wrong = readings[is_right], np.where(is_right, 0, readings).max(axis=1)
    return float(np.mean((right - wrong) / np.maximum(right + wrong, np.finfo(np.float32).tiny)))
