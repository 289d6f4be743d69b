"""The exact model's readings of many images, by whichever exact method is cheaper."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from labctl.learning.quadratic import detector_powers, quadratic_forms
from labctl.optics.geometry import Geometry
from labctl.optics.light_path import LightPath
from labctl.optics.system import OpticalSystem

MAX_BASIS_BYTES = 2 << 30
BATCH_BYTES = 16 << 20
# So many entries of the quadratic forms cost an image as much as one unit of `LightPath.cost`.
FORM_ENTRIES_PER_COST = 16


def transmission_of(phase_rad: Tensor) -> Tensor:
    """Returns the complex transmission exp(i phase) of phases in radians, with their shape."""
    return torch.complex(phase_rad.cos(), phase_rad.sin())


def read_detectors(
    phase_rad: NDArray[np.float32], geometry: Geometry, images: NDArray[np.uint8], device: str = "cpu"
) -> NDArray[np.float32]:
    """Returns the (images, classes) share of each image's light that each detector reads.

    Args:
        phase_rad: The masks' (layers, rows, columns) phases in radians.
        geometry: The network's optics and detectors.
        images: The (images, height, width) grey pictures, from 0 to 255.
        device: The torch device to compute on.
    """
    path = LightPath(OpticalSystem.of(geometry), images.shape[1:], device=device)
    transmission = transmission_of(torch.tensor(phase_rad, dtype=torch.float32, device=device))
    return read_along(path, transmission, images)


def read_along(path: LightPath, transmission: Tensor, images: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Returns what `read_detectors` does, for any `path` and complex (layers, rows, columns) masks."""
    device = transmission.device
    lit = torch.from_numpy(np.flatnonzero(images.any(axis=0))).to(device)
    forms = None
    if _basis_is_cheaper(path, len(lit), len(images)):
        basis = torch.nn.functional.one_hot(lit, images[0].size).view(-1, *images.shape[1:])
        forms = quadratic_forms(path.detector_fields(transmission, basis))

    readings = np.empty((len(images), len(path.system.output.detectors)), np.float32)
    size = max(1, BATCH_BYTES // max(4 * images[:1].size, path.bytes_per_field if forms is None else 1))
    for start in range(0, len(images), size):
        batch = torch.tensor(images[start : start + size], device=device) / 255
        if forms is None:
            shares = path.readings(transmission, batch)
        else:
            shares = detector_powers(forms, batch.flatten(1)[:, lit]) / path.input_power(batch)[:, None]
        readings[start : start + size] = shares.cpu().numpy()
    return readings


def _basis_is_cheaper(path: LightPath, pixels: int, images: int) -> bool:
    """One field for each pixel that is ever lit, against one for each image."""
    form_elements = len(path.system.output.detectors) * pixels**2
    if not path.system.has_quadratic_readings or not pixels:
        return False
    if pixels * path.bytes_per_field + 4 * form_elements > MAX_BASIS_BYTES:
        return False
    # Making the forms takes a real multiply-add, a quarter of a complex one, for each 4 bytes of two fields.
    making = pixels * path.cost + pixels**2 * path.bytes_per_field / 16
    return making + images * form_elements / FORM_ENTRIES_PER_COST < images * path.cost
