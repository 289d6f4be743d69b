"""Which images a mask is judged on, and what the model reads for them."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from labctl.errors import LabctlError
from labctl.learning.datasets import Dataset, Split
from labctl.learning.datasets.loading import DEMO, as_dataset
from labctl.measuring.matching import has_former_fingerprints, match_dataset, require_detectors
from labctl.store.mask import HeldOut, Mask

# Public test sets repeat a few training images, which are left out. With more, it is not a test set.
MAX_SEEN_SHARE = 0.05

SplitName = Literal["validation", "test"]


@dataclass(frozen=True, eq=False)
class Sample:
    """The images of one measurement.

    Attributes:
        dataset: The name of the dataset that they come from.
        class_names: The name of each detector's class.
        split_name: The split that they were drawn from.
        seed: The seed that drew them.
        indices: The position of each image in that split.
        split: The images and their labels.
        sim_readings: (images, classes) readings in the model, as shares of the input light.
        excluded: How many images of the split were passed over because the mask has seen them.
        validation: Images for setting the exposure.
        notes: What the user should know about the images, as sentences.
        available: How many images could have been drawn.
        held_out: False if the mask may well have been trained on them, although it has no record of it.
        dataset_path: Where they were read from, if they are a user's images other than the mask's own.
    """

    dataset: str
    class_names: tuple[str, ...]
    split_name: SplitName
    seed: int
    indices: NDArray[np.int64]
    split: Split
    sim_readings: NDArray[np.float32]
    excluded: int
    validation: Split
    notes: tuple[str, ...]
    available: int = 0
    held_out: bool = True
    dataset_path: str | None = None

    @property
    def content_hash(self) -> str:
        """The SHA-256 of the images, in hex."""
        return hashlib.sha256(self.split.images.tobytes()).hexdigest()


@dataclass(frozen=True, eq=False)
class _Candidates:
    """The split that a sample is drawn from. `seen` marks the images that cannot judge the mask."""

    dataset: str
    class_names: tuple[str, ...]
    split: Split
    seen: NDArray[np.bool_]
    validation: Split
    notes: tuple[str, ...] = ()
    readings: NDArray[np.float32] | None = None
    dataset_path: str | None = None
    held_out: bool = True


def draw_sample(
    mask: Mask, dataset: str | Path | Dataset | None, split_name: SplitName, count: int | None, seed: int
) -> Sample:
    """Draws images that the mask was not trained on, in a seeded order that keeps the classes mixed.

    Args:
        mask: The mask to be judged.
        dataset: Where the images come from, or None for the mask's own held-out images. Its classes are
            matched to the mask's by name.
        split_name: The split to draw from.
        count: The most images to draw, or None for all.
        seed: The seed of the order.

    Raises:
        LabctlError: There are no such images, or the dataset's classes are not the mask's.
    """
    held_out = mask.held_out
    if held_out is not None and (dataset is None or _is_name_of(dataset, held_out.dataset)):
        candidates = _stored_images(mask, held_out, split_name)
    elif dataset is None:
        raise LabctlError(
            f"Mask {mask.name} came without test images. Say which to use, for example with --dataset mnist."
        )
    elif held_out is None:
        candidates = _images_without_record(mask, as_dataset(dataset), split_name)
    else:
        candidates = _matched_images(mask, held_out, as_dataset(dataset), split_name)

    order = candidates.split.sample_indices(len(candidates.split), seed)
    unseen = order[~candidates.seen[order]]
    if not len(unseen):
        raise LabctlError(
            f"Dataset {candidates.dataset} has no {split_name} image that {mask.name} was not trained on."
        )
    indices = unseen[:count]
    chosen = candidates.split.take(indices)
    if candidates.readings is None:
        from labctl.learning.scoring import read_detectors

        readings = read_detectors(mask.phase_rad, mask.geometry, chosen.images, electronics=mask.electronics)
    else:
        readings = candidates.readings[indices]
    return Sample(
        dataset=candidates.dataset,
        class_names=candidates.class_names,
        split_name=split_name,
        seed=seed,
        indices=indices,
        split=chosen,
        sim_readings=readings,
        excluded=int(candidates.seen.sum()),
        validation=candidates.validation,
        notes=candidates.notes,
        available=len(unseen),
        held_out=candidates.held_out,
        dataset_path=candidates.dataset_path,
    )


def _is_name_of(dataset: str | Path | Dataset, name: str) -> bool:
    """A file of that name may have changed since training, so only a name that is no file counts."""
    return isinstance(dataset, str) and dataset.lower() == name.lower() and not Path(dataset).exists()


def _stored_images(mask: Mask, held_out: HeldOut, split_name: SplitName) -> _Candidates:
    split: Split = getattr(held_out, split_name)
    seen = np.isin(split.fingerprints(), held_out.trained_on)
    readings = mask.readings.get(split_name)
    return _Candidates(
        held_out.dataset, held_out.class_names, split, seen, held_out.validation, readings=readings
    )


def _images_without_record(mask: Mask, data: Dataset, split_name: SplitName) -> _Candidates:
    """Returns the split as it stands, for a mask that records neither its classes nor its training images."""
    require_detectors(data, mask.geometry.classes, mask.name)
    split: Split = getattr(data, split_name)
    seen = np.zeros(len(split), bool)
    notes = data.notes
    is_demo = data.name == DEMO
    if is_demo:
        notes += (
            f"The demo digits are MNIST training images, so {mask.name} may have been trained on them.",
        )
    return _Candidates(
        data.name,
        data.class_names,
        split,
        seen,
        data.validation,
        notes,
        dataset_path=data.path,
        held_out=not is_demo,
    )


def _matched_images(mask: Mask, held_out: HeldOut, data: Dataset, split_name: SplitName) -> _Candidates:
    splits = match_dataset(data, held_out, mask.name)
    matched = splits[split_name]
    seen = matched.trained
    if split_name == "test":
        seen = matched.trained | matched.validated
        if seen.sum() > MAX_SEEN_SHARE * len(seen):
            raise LabctlError(
                f"Mask {mask.name} was trained or tuned on {seen.sum():,} of the {len(seen):,} test images "
                f"of {data.name}, so they cannot judge it. Leave out --dataset to use its own held-out "
                "images."
            )
    is_new = ~(matched.trained | matched.validated | matched.tested)
    if mask.adapted and has_former_fingerprints(held_out) and is_new.any():
        raise LabctlError(
            f"Mask {mask.name} goes back to labctl 0.1.0, which did not record every image that adaptation "
            f"used, so the new images of {data.name} cannot judge it. Leave out --dataset to use its own "
            "held-out images."
        )
    # The exposure is set on the mask's own validation images if the dataset has none left.
    validation = splits["validation"].split or held_out.validation
    return _Candidates(
        data.name, held_out.class_names, matched.split, seen, validation, data.notes, dataset_path=data.path
    )
