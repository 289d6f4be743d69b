"""Training a network and storing it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from labctl.optics.geometry import Geometry
from labctl.store.mask import HeldOut, Mask


def scored_mask(
    name: str,
    phase_rad: NDArray[np.float32],
    geometry: Geometry,
    origin: dict[str, Any],
    held_out: HeldOut | None,
    device: str = "cpu",
) -> Mask:
    """A mask with the exact model's readings of its held-out images."""
    mask = Mask(name, phase_rad, geometry, origin, held_out)
    if held_out:
        from labctl.learning.scoring import read_detectors

        images = np.concatenate([held_out.validation.images, held_out.test.images])
        readings = read_detectors(mask.phase_rad, geometry, images, device)
        mask.readings.update(
            zip(("validation", "test"), np.split(readings, [len(held_out.validation)]), strict=True)
        )
    return mask
