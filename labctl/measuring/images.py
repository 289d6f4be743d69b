"""Which images a mask is judged on, and what the model reads for them."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from labctl.errors import LabctlError
from labctl.learning.datasets import Dataset, Split, load_dataset
from labctl.store.mask import Mask

# Public test sets repeat a few training images, which are left out. With more, it is not a test set.
MAX_SEEN_SHARE = 0.05


@dataclass(frozen=True, eq=False)
class Sample:
    dataset: str
    class_names: tuple[str, ...]
    split_name: Literal["validation", "test"]
    seed: int
    # Where each image is in its split.
    indices: NDArray[np.int64]
    split: Split
    sim_readings: NDArray[np.float32]
    # Images of the split that were passed over because the mask has seen them.
    excluded: int
    # For setting the exposure.
    validation: Split
    # What the dataset's loader wants its user to know.
    notes: tuple[str, ...]

    @property
    def content_hash(self) -> str:
        return hashlib.sha256(self.split.images.tobytes()).hexdigest()


def draw_sample(
    mask: Mask,
    dataset: str | Path | Dataset | None,
    split_name: Literal["validation", "test"],
    count: int | None,
    seed: int,
) -> Sample:
    """`count` images, or all of them, in a seeded order that keeps the classes mixed."""
    held_out = mask.held_out
    notes: tuple[str, ...] = ()
    if held_out is not None and (dataset is None or _is_name_of(dataset, held_out.dataset)):
        name, class_names, validation = held_out.dataset, held_out.class_names, held_out.validation
        split, stored = getattr(held_out, split_name), mask.readings.get(split_name)
        seen = np.isin(split.fingerprints(), held_out.trained_on)
    elif dataset is None:
        raise LabctlError(
            f"Mask {mask.name} came without test images. Say which to use, for example with --dataset mnist."
        )
    else:
        other = dataset if isinstance(dataset, Dataset) else load_dataset(dataset)
        name, class_names, validation = other.name, other.class_names, other.validation
        split, stored, notes = getattr(other, split_name), None, other.notes
        if len(class_names) != mask.geometry.classes:
            raise LabctlError(
                f"Dataset {name} has {len(class_names)} classes, but mask {mask.name} has "
                f"{mask.geometry.classes} detectors. Give --dataset the data that it was trained for."
            )
        seen = _seen_by(mask, split, name, split_name)

    order = split.sample_indices(len(split), seed)
    indices = order[~seen[order]][:count]
    if not len(indices):
        raise LabctlError(f"Dataset {name} has no {split_name} image that {mask.name} was not trained on.")
    chosen = split.take(indices)
    if stored is None:
        from labctl.learning.scoring import read_detectors

        readings = read_detectors(mask.phase_rad, mask.geometry, chosen.images)
    else:
        readings = stored[indices]
    return Sample(
        name, class_names, split_name, seed, indices, chosen, readings, int(seen.sum()), validation, notes
    )


def _is_name_of(dataset: str | Path | Dataset, name: str) -> bool:
    """A file of that name may have changed since training, so only a name that is no file counts."""
    return isinstance(dataset, str) and dataset.lower() == name.lower() and not Path(dataset).exists()


def _seen_by(mask: Mask, split: Split, dataset: str, split_name: str) -> NDArray[np.bool_]:
    if mask.held_out is None:
        return np.zeros(len(split), bool)
    fingerprints = split.fingerprints()
    seen = np.isin(fingerprints, mask.held_out.trained_on)
    if split_name == "test":
        seen |= np.isin(fingerprints, mask.held_out.validation.fingerprints())
        if seen.mean() > MAX_SEEN_SHARE:
            raise LabctlError(
                f"Mask {mask.name} was trained or tuned on {seen.sum():,} of the {len(split):,} test images "
                f"of {dataset}, so they cannot judge it. Leave out --dataset to use its own held-out images."
            )
    return seen
