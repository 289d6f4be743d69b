"""How far a network's model of propagation is from the free space of a real table."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from labctl.optics.encoding import input_amplitude
from labctl.optics.geometry import Geometry
from labctl.optics.kernels import Hop

FREE_SPACE = {"propagation": "rayleigh-sommerfeld", "sampling": "band-limited"}


def free_space_error(phase_rad: NDArray[np.float32], geometry: Geometry, images: NDArray[np.uint8]) -> float:
    """Returns by how much the detectors' readings change when the geometry's model gives way to free space.

    A Fresnel model at small angles, or a sampled one with enough padding, changes almost nothing. Whether a
    model's errors matter depends on where the masks send the light, so the network itself is compared.

    Args:
        phase_rad: The masks, with shape (layers, rows, columns).
        geometry: The network's geometry, with its own `propagation`, `sampling` and `padding`.
        images: A few grey input images, with shape (count, height, width).

    Returns:
        The root-mean-square difference of the detectors' shares of the detected light, relative to the
        root-mean-square share. It is 0 for a free-space model, and near 1 for an unrelated one.
    """
    if all(getattr(geometry, key) == value for key, value in FREE_SPACE.items()):
        return 0.0
    modelled = _detector_shares(phase_rad, geometry, images)
    real = _detector_shares(phase_rad, geometry.changed(**FREE_SPACE), images)
    return float(np.linalg.norm(modelled - real) / max(float(np.linalg.norm(real)), 1e-30))


def _detector_shares(
    phase_rad: NDArray[np.float32], geometry: Geometry, images: NDArray[np.uint8]
) -> NDArray[np.float64]:
    """Uses NumPy alone, because deploying a mask must not import torch."""
    fields = input_amplitude(images, geometry).astype(np.complex64)
    for index, hop in enumerate(Hop.all_of(geometry)):
        fields = _propagated(fields, hop)
        if index < geometry.layers:
            fields *= np.exp(1j * phase_rad[index])
    powers = np.zeros((len(images), geometry.classes))
    for label, box in enumerate(geometry.detectors):
        rows, columns = box.slices
        powers[:, label] = (np.abs(fields[:, rows, columns]) ** 2).sum(axis=(1, 2))
    return np.asarray(powers / np.maximum(powers.sum(axis=1, keepdims=True), 1e-30))


def _propagated(fields: NDArray[np.complex64], hop: Hop) -> NDArray[np.complex64]:
    if not hop.is_convolution:
        return np.asarray(hop.matrix(0) @ fields @ hop.matrix(1).T, np.complex64)
    spectrum = hop.spectrum_2d().astype(np.complex64)
    rows, columns = hop.shape
    result = np.empty_like(fields)
    # One field at a time, since a padded field may be 25 times as large.
    for index, field in enumerate(fields):
        result[index] = fft.ifft2(fft.fft2(field, spectrum.shape) * spectrum)[:rows, :columns]
    return result
