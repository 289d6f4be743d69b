"""Where a network's optical system differs from a bench's."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from labctl.optics.elements.element import Kernel
from labctl.optics.encoding import amplitude_on
from labctl.optics.kernels import as_convolution
from labctl.optics.system import OpticalSystem

# Allows for a figure that was rounded when it was typed.
TOLERANCE = 1e-3


def differences(network: OpticalSystem, bench: OpticalSystem) -> list[str]:
    """Returns a phrase for each of the wavelength, pitch, size, layer count and distances that differs."""
    found = _difference("wavelength", [network.wavelength_m * 1e9], [bench.wavelength_m * 1e9], "nm")
    # Planes of one pitch and size would repeat one phrase.
    for own, theirs in dict.fromkeys(zip(network.layers, bench.layers, strict=False)):
        found += _difference("pitch", [own.pitch_m * 1e6], [theirs.pitch_m * 1e6], "µm")
        if own.shape != theirs.shape:
            sizes = ["{} x {} neurons".format(*plane.shape) for plane in (own, theirs)]
            found.append(f"size {sizes[0]} against the bench's {sizes[1]}")
    if len(network.layers) == len(bench.layers):
        own_mm = [hop.length_m * 1e3 for hop in network.hops]
        found += _difference("distances", own_mm, [hop.length_m * 1e3 for hop in bench.hops], "mm")
    else:
        found.append(f"layer count {len(network.layers)} against the bench's {len(bench.layers)}")
    return list(dict.fromkeys(found))


def free_space_error(
    phase_rad: NDArray[np.float32], system: OpticalSystem, images: NDArray[np.uint8]
) -> float:
    """Returns by how much the detectors' readings change when a network's model gives way to free space.

    A Fresnel model at small angles, or a sampled one with enough padding, changes almost nothing. Whether a
    model's errors matter depends on where the masks send the light, so the network itself is compared.

    Args:
        phase_rad: The masks, with shape (layers, rows, columns).
        system: The network's optics, with whatever approximation of free space it was trained in.
        images: A few grey input images, with shape (count, height, width).

    Returns:
        The root-mean-square difference of the detectors' shares of the detected light, relative to the
        root-mean-square share. It is 0 for a free-space model, and near 1 for an unrelated one.
    """
    real_system = system.in_true_free_space()
    if real_system == system:
        return 0.0
    modelled = _detector_shares(phase_rad, system, images)
    real = _detector_shares(phase_rad, real_system, images)
    return float(np.linalg.norm(modelled - real) / max(float(np.linalg.norm(real)), 1e-30))


def _difference(quantity: str, own: Sequence[float], of_bench: Sequence[float], unit: str) -> list[str]:
    pairs = zip(own, of_bench, strict=True)
    if all(math.isclose(first, second, rel_tol=TOLERANCE) for first, second in pairs):
        return []
    own_text = ", ".join(f"{value:g}" for value in own)
    bench_text = ", ".join(f"{value:g}" for value in of_bench)
    return [f"{quantity} {own_text} {unit} against the bench's {bench_text} {unit}"]


def _detector_shares(
    phase_rad: NDArray[np.float32], system: OpticalSystem, images: NDArray[np.uint8]
) -> NDArray[np.float64]:
    """Uses NumPy alone, because deploying a mask must not import torch."""
    fields = amplitude_on(system.input, images).astype(np.complex64)
    for index, kernel in enumerate(system.kernels()):
        fields = _propagated(fields, kernel)
        if index < len(system.layers):
            fields *= np.exp(1j * phase_rad[index])
    powers = np.zeros((len(images), len(system.output.detectors)))
    for label, box in enumerate(system.output.detectors):
        rows, columns = box.slices
        powers[:, label] = (np.abs(fields[:, rows, columns]) ** 2).sum(axis=(1, 2))
    return np.asarray(powers / np.maximum(powers.sum(axis=1, keepdims=True), 1e-30))


def _propagated(fields: NDArray[np.complex64], kernel: Kernel) -> NDArray[np.complex64]:
    convolution = as_convolution(kernel)
    if convolution is None:
        return np.asarray(kernel.matrix(0) @ fields @ kernel.matrix(1).T, np.complex64)
    spectrum = convolution.spectrum_2d().astype(np.complex64)
    rows, columns = kernel.shape
    result = np.empty_like(fields)
    # One field at a time, since a padded field may be 25 times as large.
    for index, field in enumerate(fields):
        result[index] = fft.ifft2(fft.fft2(field, spectrum.shape) * spectrum)[:rows, :columns]
    return result
