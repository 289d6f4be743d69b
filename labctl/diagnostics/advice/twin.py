"""Advice on what the twin has not learned, and on a table that does not repeat its own frames."""

import math

import numpy as np

from labctl.acquire.drift import BIN
from labctl.devices.config import BenchConfig
from labctl.diagnostics.advice.item import Advice, Harm, Observation, advice_on
from labctl.store.calibration import CameraFacts, Reference
from labctl.store.twin_parameters import TwinParameters, good_reading_error

# By which share two frames of one scene may differ, beyond the camera's noise.
UNSTEADINESS_TOLERANCE = 0.03


def twin_advice(config: BenchConfig, model: TwinParameters) -> list[Advice]:
    """Returns advice if the twin misses the readings of probes that it was not fitted to."""
    if model.reading_error is None:
        return []
    clause = f"the twin misses the detectors' readings by {model.reading_error:.1%}"
    causes = "dust on a panel, a stray reflection, a clipped beam and a wrong polarisation"
    if config.has_print:
        causes = "errors in the prints' heights, a stray reflection and a clipped beam"
    action = (
        f"Its predictions are therefore less sure. Apart from a low --effort, the usual causes are {causes}."
    )
    tolerance = good_reading_error(config.neurons)
    return advice_on([Observation(model.reading_error, clause)], tolerance, Harm.IS_UNKNOWN, action)


def steadiness_advice(reference: Reference, camera: CameraFacts, pixels_per_neuron: float) -> list[Advice]:
    """Returns advice if the `reference` frames differ from their repeats by more than the camera's noise."""
    counts = np.array(reference.frames, np.float64) / BIN**2
    lit = counts[counts > 0]
    if not lit.size:
        return []
    pixels = (BIN * pixels_per_neuron) ** 2
    variances = (camera.read_noise_counts**2 + camera.variance_per_count * lit) / pixels
    # Both frames have that noise.
    noise_squared = 2 * variances.sum() / np.square(lit).sum()
    change = math.sqrt(max(0, reference.repeatability**2 - noise_squared))
    clause = f"the table is not steady, and two frames of one scene differ by {change:.0%} beyond the noise"
    action = "Look for flicker of the panels, vibration and moving air. A longer exposure averages some away."
    return advice_on([Observation(change, clause)], UNSTEADINESS_TOLERANCE, Harm.ADDS_NOISE, action)
