"""Matches a dataset to a mask: its classes by name, and its images by what the mask has already met."""

import unicodedata
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from labctl.errors import LabctlError
from labctl.learning.datasets import Dataset, Split
from labctl.learning.datasets.dataset import Role, fingerprints_of
from labctl.learning.datasets.loading import DEMO
from labctl.learning.datasets.recognising import at_size, has_other_number_types, shared_scale_fingerprints
from labctl.store.mask import HeldOut

ROLES: tuple[Role, ...] = ("train", "validation", "test")
MNIST_NAMES = ("mnist", "mnist-subset", "mnist-test-only")
NAMES_IN_A_MESSAGE = 5


@dataclass(frozen=True, eq=False)
class Matched:
    """One split of a dataset, in a mask's order of classes and at the size of the mask's images.

    Attributes:
        split: The images and their labels.
        trained: For each image, whether the mask was trained on it.
        validated: For each image, whether it is one of the mask's validation images.
        tested: For each image, whether it is one of the mask's test images.
    """

    split: Split
    trained: NDArray[np.bool_]
    validated: NDArray[np.bool_]
    tested: NDArray[np.bool_]


def require_detectors(data: Dataset, classes: int, mask_name: str) -> None:
    """Raises LabctlError unless `data` has as many classes as a mask has detectors for."""
    if len(data.class_names) != classes:
        raise LabctlError(
            f"Dataset {data.name} has {len(data.class_names)} classes, but mask {mask_name} has "
            f"detectors for {classes}."
        )


def match_dataset(data: Dataset, held_out: HeldOut, mask_name: str) -> dict[Role, Matched]:
    """Returns each split of `data` as it applies to the mask that `held_out` belongs to.

    Where labctl chose the splits, an image that the mask has met stays in the split that it had then.
    Splits that the source itself states are left as they are.

    Raises:
        LabctlError: The classes are not the mask's, or its training images cannot be told from the others.
    """
    require_detectors(data, len(held_out.class_names), mask_name)
    if data.name == DEMO and held_out.dataset in MNIST_NAMES:
        raise LabctlError(
            f"The demo digits come from MNIST's training set, so they cannot judge mask {mask_name}, which "
            f"was made with {held_out.dataset}. Leave out --dataset to use its own held-out images."
        )
    label_of = _labels_by_name(data, held_out, mask_name)
    splits = [at_size(getattr(data, role), held_out.test.images.shape[1:]) for role in ROLES]
    stated_role = np.repeat(np.array(ROLES), [len(split) for split in splits])
    images = Split.joined(splits)
    images = replace(images, labels=label_of[images.labels])

    fingerprints = _possible_fingerprints(images, held_out, data.name, mask_name)
    if _is_own_dataset(held_out):
        _require_same_labels(images, fingerprints, held_out, data.name, mask_name)
    trained = _is_among(fingerprints, held_out.trained_on)
    validated = _is_among(fingerprints, fingerprints_of(held_out.validation.images))
    tested = _is_among(fingerprints, fingerprints_of(held_out.test.images))

    role_of = stated_role.copy()
    free_roles = ("train", *data.set_aside)
    movable = np.isin(stated_role, free_roles)
    # Training comes last, so that it wins for an image that the mask has met in two splits.
    for role, met in (("test", tested), ("validation", validated), ("train", trained)):
        if role in free_roles:
            role_of[movable & met] = role
    matched = {}
    for role in ROLES:
        chosen = role_of == role
        matched[role] = Matched(images.where(chosen), trained[chosen], validated[chosen], tested[chosen])
    return matched


def has_former_fingerprints(held_out: HeldOut) -> bool:
    """Returns whether labctl 0.1.0 made these fingerprints from a user's own images."""
    return _is_own_dataset(held_out) and held_out.fingerprint_version == 1


def _is_own_dataset(held_out: HeldOut) -> bool:
    """A user's dataset has a hash in its name. The path would not tell, since an export leaves it out."""
    return "#" in held_out.dataset


def _labels_by_name(data: Dataset, held_out: HeldOut, mask_name: str) -> NDArray[np.int64]:
    """Returns the mask's label for each class of `data`."""
    given = list(data.class_names)
    known = list(held_out.class_names)
    if given == known:
        return np.arange(len(known), dtype=np.int64)
    if set(given) != set(known):
        # macOS spells accents differently, and Windows ignores case.
        given = [unicodedata.normalize("NFC", name).casefold() for name in given]
        known = [unicodedata.normalize("NFC", name).casefold() for name in known]
    if set(given) == set(known) and len(set(known)) == len(known):
        return np.array([known.index(name) for name in given], np.int64)
    raise LabctlError(
        f"The classes of {data.name} are not those of mask {mask_name}: the dataset has "
        f"{_names_not_in(data.class_names, held_out.class_names)} where the mask has "
        f"{_names_not_in(held_out.class_names, data.class_names)}. Classes are matched by name, so give "
        "them the mask's names."
    )


def _names_not_in(names: tuple[str, ...], others: tuple[str, ...]) -> str:
    different = [repr(name) for name in names if name not in others]
    if len(different) > NAMES_IN_A_MESSAGE:
        return f"{', '.join(different[:NAMES_IN_A_MESSAGE])} and {len(different) - NAMES_IN_A_MESSAGE} more"
    return ", ".join(different) or "a repeated name"


def _possible_fingerprints(
    images: Split, held_out: HeldOut, dataset: str, mask_name: str
) -> NDArray[np.uint64]:
    """Returns (forms, images): every fingerprint under which the mask may know each image."""
    forms = [images.fingerprints()]
    if images.originals:
        # A mask stores its held-out images at one size, and not their originals.
        forms.append(fingerprints_of(images.images))
    if has_former_fingerprints(held_out):
        forms += shared_scale_fingerprints(images)
        if has_other_number_types(images) and not np.isin(held_out.trained_on, forms).all():
            raise LabctlError(
                f"Mask {mask_name} comes from labctl 0.1.0, whose grey levels depended on the whole dataset, "
                f"and its training images cannot all be recognised in {dataset}. Use the dataset as it was "
                "then, or train the mask again."
            )
    return np.stack(forms)


def _is_among(fingerprints: NDArray[np.uint64], known: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """Returns, for (forms, images) fingerprints, whether any form of each image is known."""
    return np.asarray(np.isin(fingerprints, known).any(axis=0))


def _require_same_labels(
    images: Split, fingerprints: NDArray[np.uint64], held_out: HeldOut, dataset: str, mask_name: str
) -> None:
    """Refuses a dataset in which a name has passed to another class. A few corrected labels are accepted."""
    stored = Split.joined([held_out.validation, held_out.test])
    stored_fingerprints = fingerprints_of(stored.images)
    for label, name in enumerate(held_out.class_names):
        was_in_class = _is_among(fingerprints, stored_fingerprints[stored.labels == label])
        labels_now = images.labels[was_in_class]
        moved = labels_now[labels_now != label]
        if len(moved) > len(labels_now) / 2:
            name_now = held_out.class_names[np.bincount(moved).argmax()]
            raise LabctlError(
                f"The images that mask {mask_name} knows as {name!r} are called {name_now!r} in {dataset}. "
                "Give the classes the names that the mask knows them by, or train it again."
            )
