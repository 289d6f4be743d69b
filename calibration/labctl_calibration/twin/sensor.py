"""The sensor's gain at each neuron, from where the camera always sees more or less than the twin."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from labctl.acquire.probes import Probes
from labctl.devices.config import Registration
from labctl.devices.registration import sensor_matrix
from labctl.store.sensor_gain import SensorGain
from labctl_calibration.twin.frames import FramePair, ProbeComparison
from labctl_calibration.twin.model import Resolution, Twin

Gain = NDArray[np.float32]

# A gain map must take at least this share off the error of frames that it was not found from.
LEAST_IMPROVEMENT = 0.05
# Where the frames have less than this share of their mean light, the gain is pulled towards 1.
DIM_SHARE = 0.02
# Dust and fringes stay within these. Anything beyond is light that the twin has wrong.
GAIN_LIMITS = (0.25, 2)


def found_gain(twin: Twin, fitted: Probes, held_out: Probes, resolution: Resolution) -> Gain | None:
    """Returns the (rows, columns) gain that the raw frames of `fitted` show, or None if the sensor is even.

    The probes' speckle differs from frame to frame, and so do the twin's errors, but the gain does not.
    """
    frames = ProbeComparison(twin, fitted, resolution).all_scenes()
    seen = frames.seen.sum(0)
    predicted = frames.predicted.sum(0)
    dim = DIM_SHARE * predicted.mean()
    gain = ((seen + dim) / (predicted + dim)).clamp(*GAIN_LIMITS)
    raw = ProbeComparison(twin, held_out, resolution).all_scenes()
    with_gain = FramePair(raw.predicted * gain, raw.seen, raw.known)
    if not with_gain.error() < (1 - LEAST_IMPROVEMENT) * raw.error():
        return None
    return np.asarray(gain.numpy(force=True), np.float32)


def stored_gain(gain: SensorGain | None, camera: Registration, neurons: tuple[int, int]) -> Gain | None:
    """Returns a stored gain at each of the (rows, columns) `neurons`, which lie at `camera` on the sensor."""
    if gain is None:
        return None
    to_stored = np.linalg.inv(sensor_matrix(gain.registration))
    matrix = to_stored @ sensor_matrix(camera)
    middle = to_stored @ np.subtract(camera.centre_px, gain.registration.centre_px)
    first = middle + (np.array(gain.shape) - 1) / 2 - matrix @ (np.array(neurons) - 1) / 2
    moved = ndimage.affine_transform(gain.as_array(), matrix, first, neurons, order=1, mode="nearest")
    return np.asarray(moved, np.float32)


def evened(probes: Probes, gain: Gain | None) -> Probes:
    """Returns the probes as an even sensor would have taken them."""
    return probes if gain is None else replace(probes, frames=probes.frames / gain)
