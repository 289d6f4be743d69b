"""The exact model's readings of many images, by whichever exact method is cheaper."""

from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from labctl.learning.network_path import NetworkPath
from labctl.learning.quadratic import detector_powers, quadratic_forms
from labctl.optics.geometry import Geometry
from labctl.optics.heads import Electronics
from labctl.optics.image_source import as_pixels, as_vectors
from labctl.optics.light_path import LightPath
from labctl.optics.printing import print_amplitude
from labctl.optics.system import OpticalSystem
from labctl.optics.torch_threads import chunk_scale

MAX_BASIS_BYTES = 2 << 30
BATCH_BYTES = 16 << 20
# So many entries of the quadratic forms cost an image as much as one unit of `LightPath.cost`.
FORM_ENTRIES_PER_COST = 16


def transmission_of(phase_rad: Tensor) -> Tensor:
    """Returns the complex transmission exp(i phase) of phases in radians, with their shape."""
    return torch.complex(phase_rad.cos(), phase_rad.sin())


def absorbed(transmission: Tensor, phase_rad: Tensor, geometry: Geometry) -> Tensor:
    """Returns (layers, rows, columns) transmissions less what the prints of those phases absorb."""
    if not (geometry.absorption_per_rad and geometry.printed_layers):
        return transmission
    layers = list(transmission)
    for layer in geometry.printed_layers:
        layers[layer] = layers[layer] * print_amplitude(phase_rad[layer], geometry.absorption_per_rad)
    return torch.stack(layers)


def read_detectors(
    phase_rad: NDArray[np.float32],
    geometry: Geometry,
    images: NDArray[np.uint8],
    device: str = "cpu",
    electronics: Electronics | None = None,
) -> NDArray[np.float32]:
    """Returns the (images, detectors) share of each image's light that each detector reads.

    Args:
        phase_rad: The masks' (layers, rows, columns) phases in radians.
        geometry: The network's optics and detectors.
        images: The (images, height, width) grey pictures, from 0 to 255.
        device: The torch device to compute on.
        electronics: The network's, which matter only between passes.
    """
    path = NetworkPath(OpticalSystem.of(geometry), images.shape[1:], partial(LightPath, device=device))
    phases = torch.tensor(phase_rad, dtype=torch.float32, device=device)
    return read_along(path, absorbed(transmission_of(phases), phases, geometry), images, electronics or {})


@torch.no_grad()
def read_along(
    path: NetworkPath, transmission: Tensor, images: NDArray[np.uint8], electronics: Electronics
) -> NDArray[np.float32]:
    """Returns what `read_detectors` does, for any `path` and complex (layers, rows, columns) masks."""
    device = transmission.device
    light = path.first
    on_device = {name: torch.tensor(values, device=device) for name, values in electronics.items()}
    brightest = torch.tensor(images.max(axis=0, initial=0, keepdims=True), device=device) / 255
    numbers = as_vectors(light.source.encode(brightest))
    lit = torch.arange(numbers.shape[1], device=device)
    if not light.source.is_complex:
        lit = lit[numbers[0] != 0]
    forms = None
    if path.system.has_quadratic_readings and _basis_is_cheaper(light, len(lit), len(images)):
        basis = as_pixels(torch.nn.functional.one_hot(lit, numbers.shape[1]).float(), light.source)
        forms = quadratic_forms(light.detector_fields(transmission, basis))

    readings = np.empty((len(images), len(path.system.output.detectors)), np.float32)
    image_bytes = max(4 * numbers.shape[1], light.bytes_per_field if forms is None else 1)
    size = max(1, chunk_scale(device) * BATCH_BYTES // image_bytes)
    for start in range(0, len(images), size):
        batch = light.source.encode(torch.tensor(images[start : start + size], device=device) / 255)
        if forms is None:
            shares = path.readings(transmission, batch, on_device)
        else:
            shares = detector_powers(forms, as_vectors(batch)[:, lit]) / light.input_power(batch)[:, None]
        readings[start : start + size] = shares.cpu().numpy()
    return readings


def _basis_is_cheaper(path: LightPath, pixels: int, images: int) -> bool:
    """One field for each pixel that is ever lit, against one for each image."""
    form_elements = len(path.system.output.detectors) * pixels**2
    if not pixels:
        return False
    if pixels * path.bytes_per_field + 4 * form_elements > MAX_BASIS_BYTES:
        return False
    # Making the forms takes a real multiply-add, a quarter of a complex one, for each 4 bytes of two fields.
    making = pixels * path.cost + pixels**2 * path.bytes_per_field / 16
    return making + images * form_elements / FORM_ENTRIES_PER_COST < images * path.cost
