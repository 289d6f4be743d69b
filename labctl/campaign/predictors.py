"""What might predict a mask's gap. It is noted as the mask is measured, so a report needs no mask."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labctl.learning.datasets import Split
from labctl.learning.scattering import phases_as_made, scattered_light
from labctl.measuring.images import Sample
from labctl.optics.heads import DEFAULT_HEAD, Head
from labctl.store.mask import Mask

# Each of these is known before going to the table, from no test image and no frame. See `mask_scores`.
SCORES = {
    "roughness": "Roughness",
    "displayed_roughness": "Displayed roughness",
    "two_pi_jumps": "2π jumps",
    "scattered_light": "Scattered light",
    "efficiency": "Efficiency",
    "contrast": "Contrast",
    "margin": "Decision margin",
    "typical_gap": "Typical gap",
}
NEEDS_THE_TABLE = {"twin_gap": "The twin's prediction"}
PREDICTORS = SCORES | NEEDS_THE_TABLE
VALIDATION_IMAGES = 1000


def score_key(score: str) -> str:
    """Returns what the journal and the exports call one of `SCORES`."""
    return f"score_{score}"


SCORE_KEYS = tuple(map(score_key, SCORES))


def mask_scores(mask: Mask, validation: Split) -> dict[str, float | None]:
    """Returns each of `SCORES` under its `score_key`. One that does not apply to this mask is None.

    The scores rest on the mask's own validation images, or on `validation` if it came without any. An
    adapted mask has no scores, because it does not work in the nominal model.
    """
    if mask.adapted:
        return dict.fromkeys(SCORE_KEYS)
    if mask.held_out is not None and "validation" in mask.readings:
        validation = mask.held_out.validation
        readings = mask.readings["validation"]
    else:
        from labctl.learning.scoring import read_detectors

        validation = validation.take(validation.sample_indices(VALIDATION_IMAGES))
        images = validation.images
        readings = read_detectors(mask.phase_rad, mask.geometry, images, electronics=mask.electronics)
    labels = validation.labels
    made_rad = phases_as_made(mask.phase_rad, mask.geometry)
    scores = {
        "roughness": mask.scores["roughness"],
        "displayed_roughness": mask.scores["displayed_roughness"],
        "two_pi_jumps": jump_share(made_rad),
        "scattered_light": scattered_light(made_rad, mask.geometry),
        "efficiency": float(mask.head.signal(readings, labels).mean()),
        "contrast": mask.head.contrast(readings, labels),
        "margin": decision_margin(readings, labels, mask.head),
        "typical_gap": _typical_gap(mask, validation, readings),
    }
    return {score_key(score): value for score, value in scores.items()}


def _typical_gap(mask: Mask, validation: Split, readings: NDArray[np.float32]) -> float:
    if mask.typical_gap is not None:
        return mask.typical_gap
    from labctl.learning.typical_gap import typical_gap

    return typical_gap(mask.phase_rad, mask.geometry, mask.electronics, validation, readings)


def mask_facts(
    mask: Mask, displayed_rad: NDArray[np.float32], sample: Sample, twin_accuracy: float | None
) -> dict[str, Any]:
    """Returns how the mask was trained, and what the measurement does not hold about how it was shown.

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
