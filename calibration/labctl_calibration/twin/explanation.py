"""Splitting a measured gap among its causes, by switching them on in the twin one after another."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from labctl.acquire.corrections import Corrections
from labctl.devices.layout import Placement
from labctl.learning.datasets import Split
from labctl.optics.wrapping import fit_to_stroke
from labctl.progress import Progress
from labctl.store.mask import Mask
from labctl.store.measurement import Measurement
from labctl_calibration.twin.forward_model import InverseResponses, TwinOptics, twin_in_use
from labctl_calibration.twin.model import Twin
from labctl_calibration.twin.prediction import PREDICTION_SAMPLES, readings_through, with_noise

CAUSES = ("pixels", "crosstalk", "response", "alignment", "aberration")
# What each of a twin's parameters is on a perfect table, by the cause that it belongs to.
PERFECT = {
    "crosstalk": {"crosstalk": -20.0},
    "response": {"responses.unmodulated": 0.0, "responses.input_leak": 0.0},
    "alignment": {"shift": 0.0, "rotation_rad": 0.0, "scale": 1.0, "distance_error": 0.0},
    "aberration": {"wavefront": 0.0, "profile": 0.0, "stop": 0.0},
}


def explain_gap(
    corrections: Corrections, mask: Mask, split: Split, measurement: Measurement, progress: Progress
) -> dict[str, float]:
    """Returns the accuracy, as a fraction, that each cause costs on top of those before it.

    They add up to the gap of `measurement`, which was made of `mask` on the images of `split`.
    """
    # Each cause, with those that are still switched off once it is on.
    absent = {cause: CAUSES[count:] for count, cause in enumerate(CAUSES, start=1)}
    if mask.adapted:
        # It needs all its table's faults, so they cannot be taken one at a time.
        absent = {"recalibration" if measurement.compared_with == "twin" else "adaptation": ()}
    head = mask.head
    accuracies = {}
    progress("Explaining", 0, len(absent))
    for cause in absent:
        intensities = _intensities_without(absent[cause], corrections, mask, split)
        accuracies[cause] = head.accuracy(intensities, split.labels)
        progress("Explaining", len(accuracies), len(absent))
    noisy = with_noise(intensities, corrections, mask.geometry, measurement.exposure_s)
    accuracies["noise"] = head.accuracy(noisy, split.labels)
    accuracies["unexplained"] = measurement.bench_accuracy
    costs = {}
    before = measurement.sim_accuracy
    for cause, accuracy in accuracies.items():
        costs[cause] = before - accuracy
        before = accuracy
    return costs


def _intensities_without(
    absent: tuple[str, ...], corrections: Corrections, mask: Mask, split: Split
) -> NDArray[np.float32]:
    """Returns the twin's (images, classes) readings on a table that lacks the `absent` causes."""
    twin = twin_in_use(corrections)
    for cause in absent:
        for name, value in PERFECT[cause].items():
            twin.get_parameter(name).fill_(value)
    # A twin keeps the distances that it was made with.
    twin = Twin(corrections.config, twin.layout(), twin.fitted())
    if "response" in absent:
        wrapped_rad = np.stack([fit_to_stroke(layer, math.tau) for layer in mask.phase_rad])
        cells = list(functional.pad(torch.tensor(wrapped_rad)[:, None], (1, 1, 1, 1)))
    else:
        shown_rad = corrections.layers(mask)[1]
        if "alignment" in absent:
            for index in range(len(shown_rad)):
                unmoved = corrections.mask_pattern(mask, index, Placement())
                shown_rad[index] = corrections.shown_phase(index, unmoved)
        cells = twin.responses.layer_cells(InverseResponses(corrections)(torch.tensor(shown_rad)))
    optics = TwinOptics(twin, mask.geometry, split.images.shape[1:], PREDICTION_SAMPLES)
    return readings_through(optics, cells, split).intensities
