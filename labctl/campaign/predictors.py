"""What might predict a mask's gap. It is noted as the mask is measured, so a report needs no mask."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labctl.measuring.images import Sample
from labctl.optics.heads import DEFAULT_HEAD, Head
from labctl.store.mask import Mask

PREDICTORS = {
    "roughness": "Roughness",
    "displayed_roughness": "Displayed roughness",
    "two_pi_jumps": "2π jumps",
    "efficiency": "Efficiency",
    "margin": "Decision margin",
    "twin_gap": "The twin's prediction",
}


def mask_facts(
    mask: Mask, displayed_rad: NDArray[np.float32], sample: Sample, twin_accuracy: float | None
) -> dict[str, Any]:
    """Returns the predictors that a measurement does not hold itself, and how the mask was trained.

    Args:
        mask: A mask of the workspace.
        displayed_rad: Its (layers, rows, columns) phases, as the panels showed them.
        sample: The images that it was measured on, with the model's readings.
        twin_accuracy: The accuracy, from 0 to 1, that the bench's twin expects on them, if it has a twin.
    """
    labels = sample.split.labels
    origin = mask.origin.document()
    sim_accuracy = mask.head.accuracy(sample.sim_readings, labels)
    return {
        "two_pi_jumps": jump_share(displayed_rad),
        "margin": decision_margin(sample.sim_readings, labels, mask.head),
        "twin_gap": None if twin_accuracy is None else sim_accuracy - twin_accuracy,
        "recipe": origin.get("recipe"),
        "seed": origin.get("seed"),
        "settings": origin.get("settings") if "training_key" in origin else None,
        "parent": origin.get("parent"),
        "roughness_before_two_pi": origin.get("roughness_before_two_pi"),
        "model_accuracy": mask.scores["accuracy"],
    }


def jump_share(displayed_rad: NDArray[np.float32]) -> float:
    """Returns the share of adjacent pixels in (layers, rows, columns) phases that are over π apart."""
    steps = np.concatenate([np.diff(displayed_rad, axis=axis).ravel() for axis in (-2, -1)])
    return float(np.mean(np.abs(steps) > math.pi)) if steps.size else 0.0


def decision_margin(
    readings: NDArray[np.float32], labels: NDArray[np.int64], head: Head = DEFAULT_HEAD
) -> float:
    """Returns the mean lead of the right class's score over the best wrong one.

    Where the scores are powers of light, the lead is a share of the light on both detectors. Otherwise it is
    a share of the span of that image's scores, so it too lies between -1 and 1, whatever their scale.

    Args:
        readings: Of the shape (images, detectors).
        labels: Each image's class.
        head: What turns readings into scores.
    """
    scores = head.scores(readings)
    is_right = np.arange(scores.shape[1]) == labels[:, None]
    right = scores[is_right]
    wrong = np.where(is_right, -np.inf, scores).max(axis=1)
    scale = right + wrong if head.scores_are_powers else np.ptp(scores, axis=1)
    return float(np.mean((right - wrong) / np.maximum(scale, np.finfo(np.float32).tiny)))
