"""The gap to expect before going to a table: what a mask loses under the faults that most tables have."""

from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from labctl.learning.datasets import Split
from labctl.learning.imperfections import imperfect_transmission
from labctl.learning.network_path import NetworkPath
from labctl.learning.scattering import phases_as_made
from labctl.learning.scoring import absorbed, read_along
from labctl.optics.geometry import Geometry
from labctl.optics.heads import Electronics, head_with
from labctl.optics.light_path import LightPath
from labctl.optics.system import OpticalSystem

TABLES = 12
IMAGES_A_TABLE = 64
# Every mask meets the same tables and images, so that two masks' scores differ only as the masks do.
SEED = 0


def typical_gap(
    phase_rad: NDArray[np.float32],
    geometry: Geometry,
    electronics: Electronics,
    validation: Split,
    readings: NDArray[np.float32],
    device: str = "cpu",
) -> float:
    """Returns the mean accuracy that a mask loses on some random uncalibrated tables. 0.01 is one point.

    The tables have the faults that the recipe `robust` trains against, and each sees other images.

    Args:
        phase_rad: The masks' (layers, rows, columns) phases in radians.
        geometry: The network's optics and detectors.
        electronics: The parameters of its head, and of the nonlinearity between its passes.
        validation: Images that it was not trained on. They must not be its test images.
        readings: The exact model's (images, detectors) readings of them.
        device: The torch device to compute on.
    """
    head = head_with(geometry.head, electronics)
    make_path = partial(LightPath, device=device)
    path = NetworkPath(OpticalSystem.of(geometry), validation.images.shape[1:], make_path)
    made_rad = torch.tensor(phases_as_made(phase_rad, geometry), device=device)
    # A small split is used over and over.
    order = np.random.default_rng(SEED).permutation(len(validation))
    images_by_table = np.resize(order, (TABLES, min(IMAGES_A_TABLE, len(validation))))
    gaps = []
    for table, indices in enumerate(images_by_table):
        rng = np.random.default_rng([SEED, table])
        transmission = absorbed(imperfect_transmission(made_rad, path.system, 1, rng), made_rad, geometry)
        on_table = read_along(path, transmission, validation.images[indices], electronics)
        labels = validation.labels[indices]
        gaps.append(head.accuracy(readings[indices], labels) - head.accuracy(on_table, labels))
    return float(np.mean(gaps))
