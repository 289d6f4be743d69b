"""Giving a new mask its model's readings, and the accuracy that its head would reach without it."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from labctl.learning.datasets import Split
from labctl.optics.geometry import Geometry
from labctl.optics.heads import head_with
from labctl.store.mask import HeldOut, Mask
from labctl.store.origin import Origin

# A linear head behind flat masks is fitted to this many training images, at the most.
FLAT_TRAINING_IMAGES = 20_000


def scored_mask(
    name: str,
    phase_rad: NDArray[np.float32],
    geometry: Geometry,
    origin: Origin,
    held_out: HeldOut | None,
    device: str = "cpu",
    electronics: dict[str, NDArray[np.float32]] | None = None,
) -> Mask:
    """Returns a Mask of these fields, with the exact model's readings of its held-out images, if it has any.

    `phase_rad` is (layers, rows, columns), and `device` is the torch device that computes the readings.
    """
    mask = Mask(name, phase_rad, geometry, origin, held_out, electronics=electronics or {})
    if held_out:
        from labctl.learning.scoring import read_detectors
        from labctl.learning.typical_gap import typical_gap

        images = np.concatenate([held_out.validation.images, held_out.test.images])
        readings = read_detectors(mask.phase_rad, geometry, images, device, mask.electronics)
        mask.readings["validation"] = readings[: len(held_out.validation)]
        mask.readings["test"] = readings[len(held_out.validation) :]
        in_model = mask.readings["validation"]
        gap = typical_gap(mask.phase_rad, geometry, mask.electronics, held_out.validation, in_model, device)
        mask = replace(mask, typical_gap=gap)
    return mask


def with_flat_accuracy(mask: Mask, train: Split, device: str = "cpu", balanced: bool = False) -> Mask:
    """Returns a mask that has held-out images with its `flat_accuracy`, unless its head is the plainest.

    A linear head is fitted afresh for the flat masks, on `train`, with classes that are `balanced` or not.
    """
    from labctl.learning.electronics import fitted_linear_head
    from labctl.learning.scoring import read_detectors

    assert mask.held_out
    geometry = mask.geometry
    if geometry.head == "max" and not mask.electronics:
        return mask
    test = mask.held_out.test
    some = train.take(train.sample_indices(FLAT_TRAINING_IMAGES if mask.head.size else 0))
    images = np.concatenate([test.images, some.images])
    readings = read_detectors(np.zeros_like(mask.phase_rad), geometry, images, device, mask.electronics)
    head = mask.head
    if head.size:
        fitted = fitted_linear_head(readings[len(test) :], some.labels, geometry.classes, balanced)
        head = head_with(geometry.head, fitted)
    return replace(mask, flat_accuracy=head.accuracy(readings[: len(test)], test.labels))
