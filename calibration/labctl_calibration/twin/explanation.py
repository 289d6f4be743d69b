"""Splitting a measured gap among its causes, by switching them on in the twin one after another."""

import math
from collections.abc import Sequence
from itertools import cycle

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from labctl.acquire.corrections import Corrections
from labctl.devices.config import BenchConfig
from labctl.devices.layout import Placement
from labctl.devices.plane_config import FixedLayer
from labctl.learning.datasets import Split
from labctl.optics.printing import print_amplitude, relief_rad
from labctl.optics.wrapping import fit_to_stroke
from labctl.progress import Progress
from labctl.store.mask import Mask
from labctl.store.measurement import Measurement
from labctl_calibration.twin.forward_model import TwinOptics, twin_in_use
from labctl_calibration.twin.layer_ranges import LayerRanges
from labctl_calibration.twin.model import Twin
from labctl_calibration.twin.prediction import PREDICTION_SAMPLES, CameraNoise, TwinNetwork

# "relief" is how a print's heights, edges and absorption differ from those of the mask's model.
CAUSES = ("pixels", "crosstalk", "response", "relief", "alignment", "aberration")
# The logarithm of a blur's width.
NO_CROSSTALK = -20.0
# What each of a twin's parameters is on a perfect table, by the cause that it belongs to.
PERFECT = {
    "crosstalk": {"asymmetry": 0.0},
    "response": {"responses.unmodulated": 0.0, "responses.input_leak": 0.0, "stroke_map": 0.0},
    "alignment": {"shift": 0.0, "rotation_rad": 0.0, "scale": 1.0, "stretch": 0.0, "distance_error": 0.0},
    "aberration": {"wavefront": 0.0, "profile": 0.0, "stop": 0.0, "ripples": 0.0},
}


def explain_gap(
    corrections: Corrections, mask: Mask, split: Split, measurement: Measurement, progress: Progress
) -> dict[str, float]:
    """Returns the accuracy, as a fraction, that each cause costs on top of those before it.

    They add up to the gap of `measurement`, which was made of `mask` on the images of `split`.
    """
    # Each cause, with those that are still switched off once it is on.
    causes = _causes_on(corrections.config)
    absent = {cause: causes[count:] for count, cause in enumerate(causes, start=1)}
    if mask.adapted:
        # It needs all its table's faults, so they cannot be taken one at a time.
        absent = {"recalibration" if measurement.compared_with == "twin" else "adaptation": []}
    head = mask.head
    images = split.images
    accuracies = {}
    progress("Explaining", 0, len(absent))
    for cause in absent:
        network = _network_without(absent[cause], corrections, mask, images.shape[1:])
        intensities = network.read(images).intensities
        accuracies[cause] = head.accuracy(intensities, split.labels)
        progress("Explaining", len(accuracies), len(absent))
    # A measurement records the exposure of its last pass.
    noises = [
        *network.expected_noises(corrections, split)[:-1],
        CameraNoise(corrections, measurement.exposure_s),
    ]
    noisy = network.noisy_counts(images, noises, intensities)
    accuracies["noise"] = head.accuracy(noisy, split.labels)
    accuracies["unexplained"] = measurement.bench_accuracy
    costs = {}
    before = measurement.sim_accuracy
    for cause, accuracy in accuracies.items():
        costs[cause] = before - accuracy
        before = accuracy
    return costs


def _causes_on(config: BenchConfig) -> list[str]:
    """Returns those causes that the bench's kinds of layer can have."""
    causes = list(CAUSES)
    if not config.has_print:
        causes.remove("relief")
    if all(isinstance(layer, FixedLayer) for layer in config.layers):
        causes.remove("crosstalk")
    return causes


def _network_without(
    absent: Sequence[str], corrections: Corrections, mask: Mask, image_shape: tuple[int, ...]
) -> TwinNetwork:
    """Returns the mask on the twin of a table that lacks the `absent` causes."""
    if not absent:
        return TwinNetwork.deployed(corrections, mask, image_shape)
    config = corrections.config
    twin = twin_in_use(corrections)
    for cause in absent:
        for name, value in PERFECT.get(cause, {}).items():
            twin.get_parameter(name).fill_(value)
    for index, layer in enumerate(config.layers):
        if ("relief" if isinstance(layer, FixedLayer) else "crosstalk") in absent:
            twin.crosstalk[index] = NO_CROSSTALK
    # A twin keeps the distances that it was made with.
    twin = Twin(config, twin.layout(), twin.fitted())
    optics = TwinOptics(twin, mask.geometry, image_shape, PREDICTION_SAMPLES)
    shown_rad = _unmoved_phases(corrections, mask) if "alignment" in absent else corrections.layers(mask)[1]
    cells = optics.cells(LayerRanges(corrections).drives(torch.tensor(shown_rad)))
    for index, layer in zip(range(len(cells)), cycle(config.layers)):
        if isinstance(layer, FixedLayer):
            if "relief" in absent:
                cells[index] = _perfect_print(mask.phase_rad[index], mask.geometry.absorption_per_rad)
        elif "response" in absent:
            wrapped_rad = torch.tensor(fit_to_stroke(mask.phase_rad[index], math.tau))
            cells[index] = functional.pad(wrapped_rad[None], (1, 1, 1, 1))
    return TwinNetwork(optics, cells, mask)


def _unmoved_phases(corrections: Corrections, mask: Mask) -> NDArray[np.float32]:
    """Returns the (layers, rows, columns) phases that the layers would show if none had to be moved."""
    layers = corrections.config.layers
    shown_rad = np.array(mask.phase_rad)
    for index in range(len(shown_rad)):
        layer = index % len(layers)
        if not isinstance(layers[layer], FixedLayer):
            shown_rad[index] = corrections.shown_phase(
                layer, corrections.mask_pattern(mask, index, Placement())
            )
    return shown_rad


def _perfect_print(phase_rad: NDArray[np.float32], absorption_per_rad: float) -> Tensor:
    """Returns the cells of a print that has the heights and the absorption of the mask's own model."""
    surrounded_rad = functional.pad(torch.tensor(phase_rad), (1, 1, 1, 1))
    return torch.stack([relief_rad(surrounded_rad), print_amplitude(surrounded_rad, absorption_per_rad)])
