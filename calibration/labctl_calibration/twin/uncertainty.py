"""How far a twin's readings may be from a table's, and what that leaves of a predicted accuracy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from labctl.acquire.corrections import Corrections
from labctl.learning.datasets import Split
from labctl.optics.passes import BIN_NEURONS
from labctl_calibration.twin.frames import DETECTORS_A_SIDE
from labctl_calibration.twin.prediction import CameraNoise, TwinNetwork, detector_areas

# On simulated tables, a trained mask's readings were off by about this many times as much as the probes'.
MASK_FACTOR = 1.5
# That factor is itself uncertain. This is the standard deviation of its logarithm.
FACTOR_SPREAD = 0.35
# All the images share this part of the variance of a detector's error.
SHARED_BY_IMAGES = 0.4
# For a twin of labctl 0.1.0, which did not measure its own.
UNKNOWN_READING_ERROR = 0.02
DRAWS = 40
# Of a normal distribution, for 95 %.
INTERVAL_DEVIATIONS = 1.96


@dataclass(frozen=True)
class Prediction:
    """The accuracy that a twin expects on some images, and its 95 % interval, all from 0 to 1."""

    accuracy: float
    interval: tuple[float, float]


def reading_error(corrections: Corrections, detector_neurons: float) -> float:
    """Returns by what share of itself, rms, the twin may miss an average reading of a trained mask.

    A detector of more `detector_neurons` averages over more of the errors' speckle.
    """
    model = corrections.calibration.model
    assert model
    of_probes = UNKNOWN_READING_ERROR if model.reading_error is None else model.reading_error
    probe_neurons = math.prod(corrections.config.neurons) / DETECTORS_A_SIDE**2
    return MASK_FACTOR * of_probes * math.sqrt(probe_neurons / detector_neurons)


def predicted(
    network: TwinNetwork,
    corrections: Corrections,
    split: Split,
    noises: Sequence[CameraNoise],
    intensities: NDArray[np.float32] | None = None,
) -> Prediction:
    """Returns what a measurement of the images of `split` should give, over many tables like the twin.

    Each table has one of `noises` in each pass, and errors as large as the twin's on its held-out probes.
    The images' noiseless `intensities`, if they are known, save a network of one pass from computing again.
    """
    # So that an image meets the same draws, in whichever order the images come.
    order = np.argsort(split.fingerprints(), kind="stable")
    split = split.take(order)
    if intensities is not None:
        intensities = intensities[order]
    mask = network.mask
    rng = np.random.default_rng(0)
    frame_error = reading_error(corrections, BIN_NEURONS**2)

    def counts_of_bins(noise: CameraNoise, of_bins: NDArray[np.float32]) -> NDArray[np.float32]:
        errors = frame_error * rng.standard_normal(of_bins.shape, np.float32)
        return noise.counts(_with_errors(of_bins, errors), BIN_NEURONS**2)

    between_passes = [partial(counts_of_bins, noise) for noise in noises[:-1]]
    last = network.last_intensities(split.images, between_passes, intensities)
    areas = detector_areas(mask.geometry)
    usual_error = reading_error(corrections, float(areas.mean()))
    accuracies = []
    for _ in range(DRAWS):
        of_detectors = rng.standard_normal(len(areas), np.float32)
        of_images = rng.standard_normal(last.shape, np.float32)
        errors = math.sqrt(SHARED_BY_IMAGES) * of_detectors + math.sqrt(1 - SHARED_BY_IMAGES) * of_images
        errors *= usual_error * rng.lognormal(0, FACTOR_SPREAD)
        counts = noises[-1].counts(_with_errors(last, errors), areas)
        accuracies.append(mask.head.accuracy(counts, split.labels))
    mean = float(np.mean(accuracies))
    reach = INTERVAL_DEVIATIONS * float(np.std(accuracies))
    return Prediction(mean, (max(0, mean - reach), min(1, mean + reach)))


def _with_errors(intensities: NDArray[np.float32], errors: NDArray[np.float32]) -> NDArray[np.float32]:
    """Returns each image's intensities with `errors`, which are shares of a reading of average size."""
    mean = intensities.mean(axis=tuple(range(1, intensities.ndim)), keepdims=True)
    return np.asarray(np.square(np.sqrt(intensities) + errors * np.sqrt(mean) / 2), np.float32)
