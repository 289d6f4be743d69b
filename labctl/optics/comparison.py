"""Where a network's optical system differs from a bench's."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from labctl.optics.elements.element import Kernel, ScreenKernel, parts_of
from labctl.optics.elements.iris import Iris
from labctl.optics.elements.lens import ThinLens
from labctl.optics.encoding import field_on
from labctl.optics.kernels import as_convolution
from labctl.optics.system import Hop, LayerPlane, OpticalSystem, Plane

# Allows for a figure that was rounded when it was typed.
TOLERANCE = 1e-3


def differences(network: OpticalSystem, bench: OpticalSystem) -> list[str]:
    """Returns a phrase for each way in which the wavelength, the planes or the hops differ."""
    found = _difference("wavelength", [network.wavelength_m * 1e9], [bench.wavelength_m * 1e9], "nm")
    for own, theirs in zip(network.planes, bench.planes, strict=False):
        found += _plane_differences(own, theirs)
    if len(network.layers) != len(bench.layers):
        found.append(f"layer count {len(network.layers)} against the bench's {len(bench.layers)}")
        return list(dict.fromkeys(found))
    own_mm = [hop.length_m * 1e3 for hop in network.hops]
    found += _difference("distances", own_mm, [hop.length_m * 1e3 for hop in bench.hops], "mm")
    for number, (own_hop, their_hop) in enumerate(zip(network.hops, bench.hops, strict=True)):
        found += _hop_difference(f"after layer {number}" if number else "after the input", own_hop, their_hop)
    # Planes of one pitch and size would repeat one phrase.
    return list(dict.fromkeys(found))


def _plane_differences(own: Plane, theirs: Plane) -> list[str]:
    found = _difference("pitch", [own.pitch_m * 1e6], [theirs.pitch_m * 1e6], "µm")
    for shapes in ((own.shape, theirs.shape), (own.own_shape, theirs.own_shape)):
        if shapes[0] != shapes[1]:
            sizes = ["{} x {} neurons".format(*shape) for shape in shapes]
            found.append(f"size {sizes[0]} against the bench's {sizes[1]}")
    found += _difference("incidence", own.incidence_deg, theirs.incidence_deg, "degrees")
    if isinstance(own, LayerPlane) and isinstance(theirs, LayerPlane):
        periods_um = [np.multiply(plane.carrier_periods_m, 1e6).tolist() for plane in (own, theirs)]
        found += _difference("carrier periods", periods_um[0], periods_um[1], "µm")
    return found


def _hop_difference(place: str, own: Hop, theirs: Hop) -> list[str]:
    own_words, own_mm = _contents(own)
    their_words, their_mm = _contents(theirs)
    if own_words == their_words and np.allclose(own_mm, their_mm, rtol=TOLERANCE, atol=1e-6):
        return []
    return [f"{own_words.format(*own_mm)} {place}, against the bench's {their_words.format(*their_mm)}"]


def _contents(hop: Hop) -> tuple[str, list[float]]:
    """Returns a template that describes a hop's lenses and irises, and the millimetres that fill it."""
    phrases = []
    lengths_m: list[float] = []
    reached_m = 0.0
    for element in hop.elements:
        reached_m += element.length_m
        if isinstance(element, ThinLens):
            phrases.append("lens of {:g} mm at {:g} mm")
            lengths_m += [element.focal_length_m, reached_m]
        elif isinstance(element, Iris):
            form = "round" if element.is_round else "rectangular"
            phrases.append(form + " iris of {:g} x {:g} mm, off centre by {:g} and {:g} mm, at {:g} mm")
            lengths_m += [*element.sides_m, *element.offset_m, reached_m]
    return " and ".join(phrases) or "free space", [length_m * 1e3 for length_m in lengths_m]


def free_space_error(
    phase_rad: NDArray[np.float32], system: OpticalSystem, images: NDArray[np.uint8]
) -> float:
    """Returns by how much the detectors' readings change when a network's model gives way to free space.

    A Fresnel model at small angles, or a sampled one with enough padding, changes almost nothing. Whether a
    model's errors matter depends on where the masks send the light, so the network itself is compared.

    Args:
        phase_rad: The masks, with shape (layers, rows, columns). Only those of the first pass count.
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
    fields = field_on(system.input, images)
    for index, kernel in enumerate(system.kernels()):
        for part in parts_of(kernel):
            fields = _propagated(fields, part)
        if index < len(system.layers):
            fields *= np.exp(1j * phase_rad[index])
    powers = np.zeros((len(images), len(system.output.detectors)))
    for label, box in enumerate(system.output.detectors):
        rows, columns = box.slices
        powers[:, label] = (np.abs(fields[:, rows, columns]) ** 2).sum(axis=(1, 2))
    return np.asarray(powers / np.maximum(powers.sum(axis=1, keepdims=True), 1e-30))


def _propagated(fields: NDArray[np.complex64], kernel: Kernel) -> NDArray[np.complex64]:
    if isinstance(kernel, ScreenKernel):
        return np.asarray(fields * kernel.values, np.complex64)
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
