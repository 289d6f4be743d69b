"""Splitting a measured gap among its causes, by switching them on in the twin one after another."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray

from labctl.acquire.corrections import Corrections
from labctl.devices.layout import Placement
from labctl.learning.datasets import Split
from labctl.optics.wrapping import fit_to_stroke
from labctl.progress import Progress
from labctl.store.mask import Mask
from labctl.store.measurement import Measurement
from labctl_calibration.twin.model import Detail
from labctl_calibration.twin.table import (
    PREDICTION_SAMPLES,
    Drives,
    LitPath,
    as_shown,
    predicted_readings,
    summed_intensities,
    twin_of,
    with_noise,
)

CAUSES = ("pixels", "crosstalk", "response", "alignment", "aberration")
# What each of a twin's parameters is on a perfect table, by the cause that it belongs to.
PERFECT = {
    "crosstalk": {"crosstalk": -20.0},
    "alignment": {"shift": 0.0, "rotation_rad": 0.0, "scale": 1.0, "distance_error": 0.0},
    "aberration": {"wavefront": 0.0, "profile": 0.0, "stop": 0.0},
}


def explain_gap(
    corrections: Corrections, mask: Mask, split: Split, measurement: Measurement, progress: Progress
) -> dict[str, float]:
    """The accuracy that each cause costs on top of those before it. They add up to the gap."""
    causes: tuple[str, ...] = CAUSES
    if mask.adapted:
        # It needs all its table's faults, so they cannot be taken one at a time.
        causes = ("recalibration",) if measurement.compared_with == "twin" else ("adaptation",)
    accuracies = {}
    progress("Explaining", 0, len(causes))
    for done, (cause, readings) in enumerate(
        zip(causes, _readings(corrections, mask, split), strict=True), 1
    ):
        accuracies[cause] = mask.geometry.head.accuracy(readings, split.labels)
        progress("Explaining", done, len(causes))
    noisy = with_noise(readings, corrections, mask.geometry, measurement.exposure_s)
    accuracies |= {
        "noise": mask.geometry.head.accuracy(noisy, split.labels),
        "unexplained": measurement.bench_accuracy,
    }
    return dict(
        zip(
            accuracies, (-np.diff([measurement.sim_accuracy, *accuracies.values()]) + 0).tolist(), strict=True
        )
    )


def _readings(corrections: Corrections, mask: Mask, split: Split) -> Iterator[NDArray[np.float32]]:
    """The twin's, with one more cause switched on each time."""
    shown_rad = corrections.layers(mask)[1]
    for count in () if mask.adapted else range(1, len(CAUSES)):
        twin = twin_of(corrections)
        for cause in CAUSES[count:]:
            for name, value in PERFECT.get(cause, {}).items():
                twin.get_parameter(name).fill_(value)
        if "response" not in CAUSES[:count]:
            phases = torch.tensor(np.stack([fit_to_stroke(layer, math.tau) for layer in mask.phase_rad]))
            cells = phases, torch.ones_like(phases), torch.zeros(len(phases), dtype=torch.complex64)
            images = split
        else:
            unmoved = [
                corrections.shown_phase(i, corrections.mask_pattern(mask, i, Placement()))
                for i in range(mask.geometry.layers)
            ]
            phases = torch.tensor(shown_rad if "alignment" in CAUSES[:count] else np.stack(unmoved))
            cells, images = twin.responses.of_layers(Drives(corrections)(phases)), as_shown(split, twin)
        path = LitPath(twin, mask.geometry, split.images.shape[1:], PREDICTION_SAMPLES)
        yield summed_intensities(
            path, twin.screens(*cells, Detail(PREDICTION_SAMPLES)), images, PREDICTION_SAMPLES
        )
    yield predicted_readings(corrections, mask.geometry, shown_rad, split)
