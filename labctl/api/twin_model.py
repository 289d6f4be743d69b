"""What a bench is compared with. The gap compares a network with itself, so an adapted mask needs a twin."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from labctl.acquire.corrections import Corrections
from labctl.errors import LabctlError
from labctl.learning.datasets import Split
from labctl.measuring.images import Sample
from labctl.measuring.twin_sample import TwinSample
from labctl.store.mask import Mask
from labctl.store.masks import load_mask
from labctl.store.origin import AdaptedOrigin

Readings = NDArray[np.float32]


def model_sample(mask: Mask, sample: Sample, corrections: Corrections) -> Sample:
    """Returns the sample to measure `mask` against, given the one from `draw_sample`.

    Only an adapted mask's changes. It gets the readings of the twin that it was adapted through, which are
    stored with it and need no torch. For other images, or a mask of labctl 0.1.0, the bench's twin computes
    them.

    Raises:
        LabctlError: The bench's twin is needed, and `corrections` lack it or are another table's.
    """
    if not isinstance(mask.origin, AdaptedOrigin):
        return sample
    readings = _stored_readings(mask, mask.twin_readings, sample)
    calibration = mask.origin.calibration
    if readings is None:
        readings = twin_readings(corrections, mask, sample.split)
        calibration = corrections.calibration.id
    return TwinSample(
        **vars(replace(sample, sim_readings=readings)),
        twin_calibration=calibration,
        parent_readings=_parent_readings(mask, sample),
    )


def twin_readings(corrections: Corrections, mask: Mask, split: Split) -> Readings:
    """Returns the noiseless (images, detectors) shares of the input light that the bench's twin expects."""
    # This refuses a mask of another table, before torch is loaded.
    corrections.layers(mask)

    from labctl_calibration.twin.prediction import TwinNetwork

    return TwinNetwork.deployed(corrections, mask, split.images.shape[1:]).read(split.images).shares


def _stored_readings(mask: Mask, by_split: dict[str, Readings], sample: Sample) -> Readings | None:
    """Returns the sample's rows of readings that came with the mask, if its images are the mask's own."""
    readings = by_split.get(sample.split_name)
    if mask.held_out is None or readings is None or sample.indices.max() >= len(readings):
        return None
    own: Split = getattr(mask.held_out, sample.split_name)
    if not np.array_equal(own.images[sample.indices], sample.split.images):
        return None
    return readings[sample.indices]


def _parent_readings(mask: Mask, sample: Sample) -> Readings | None:
    stored = _stored_readings(mask, mask.readings, sample)
    if stored is not None:
        return stored
    parent = _trained_ancestor(mask)
    if parent is None:
        return None

    from labctl.learning.scoring import read_detectors

    return read_detectors(
        parent.phase_rad, parent.geometry, sample.split.images, electronics=parent.electronics
    )


def _trained_ancestor(mask: Mask) -> Mask | None:
    """Follows a mask's parents to one that was not adapted. Returns None if the workspace lacks one."""
    visited = set()
    while isinstance(mask.origin, AdaptedOrigin):
        visited.add(mask.name)
        try:
            parent = load_mask(mask.origin.parent)
        except LabctlError:
            return None
        # An imported mask's parent is in another workspace, and here its name may mean any mask.
        if parent.content_hash != mask.origin.parent_hash or parent.name in visited:
            return None
        mask = parent
    return mask
