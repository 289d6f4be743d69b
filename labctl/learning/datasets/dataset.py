"""Labelled grey images, split once into training, validation and test images."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Role = Literal["train", "validation", "test"]

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.1
MAX_VALIDATION_IMAGES = 5000


def fingerprints_of(images: Iterable[NDArray[np.uint8]]) -> NDArray[np.uint64]:
    """Returns a 64-bit hash of the pixels of each image."""
    digests = [hashlib.blake2b(image.tobytes(), digest_size=8).digest() for image in images]
    return np.frombuffer(b"".join(digests), "<u8")


@dataclass(frozen=True, eq=False)
class Originals:
    """A user's images before they were brought to 8 bits and to one size.

    Attributes:
        images: A one-dimensional array of (height, width) grey images, each in its own number type.
        fingerprints: For each image, the hash of its 8-bit form at its own size.
    """

    images: NDArray[np.object_]
    fingerprints: NDArray[np.uint64]


@dataclass(frozen=True, eq=False)
class Split:
    """Images with their classes.

    Attributes:
        images: (count, height, width) grey levels, light on black. 255 is the full amplitude.
        labels: (count,) class numbers from 0. Class k belongs to detector k.
        originals: What the images were made from, if they were read from a user's files.
        files: (count,) the name of each image's file below its dataset's folder, if it came from one.
    """

    images: NDArray[np.uint8]
    labels: NDArray[np.int64]
    originals: Originals | None = None
    files: NDArray[np.str_] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @classmethod
    def joined(cls, splits: list["Split"]) -> "Split":
        """Returns the images of all `splits`, one split after another. They must be of one size."""
        images = np.concatenate([split.images for split in splits])
        labels = np.concatenate([split.labels for split in splits])
        named = [split.files for split in splits if split.files is not None]
        files = np.concatenate(named) if len(named) == len(splits) else None
        sources = [split.originals for split in splits if split.originals]
        if len(sources) < len(splits):
            return cls(images, labels, files=files)
        originals = Originals(
            np.concatenate([source.images for source in sources]),
            np.concatenate([source.fingerprints for source in sources]),
        )
        return cls(images, labels, originals, files)

    def take(self, indices: NDArray[np.int64] | slice) -> "Split":
        """Returns the images at these positions."""
        originals = None
        if self.originals:
            originals = Originals(self.originals.images[indices], self.originals.fingerprints[indices])
        files = None if self.files is None else self.files[indices]
        return Split(self.images[indices], self.labels[indices], originals, files)

    def where(self, chosen: NDArray[np.bool_]) -> "Split":
        """Returns the images for which `chosen` is true."""
        return self.take(np.flatnonzero(chosen))

    def sample_indices(self, count: int, seed: int = 0) -> NDArray[np.int64]:
        """Returns the positions of `count` images, drawn by `seed`, among which each class keeps its share.

        A smaller sample is the start of a larger one.
        """
        rng = np.random.default_rng(seed)
        place = np.empty(len(self))
        for label in np.unique(self.labels):
            members = rng.permutation(np.flatnonzero(self.labels == label))
            place[members] = (np.arange(len(members)) + rng.random()) / len(members)
        return np.argsort(place, kind="stable")[:count]

    def hold_out(self, count: int) -> tuple["Split", "Split"]:
        """Returns the remaining images, and a stratified sample of `count` that is the same every time."""
        order = self.sample_indices(len(self))
        return self.take(np.sort(order[count:])), self.take(np.sort(order[:count]))

    def with_test(self) -> tuple["Split", "Split"]:
        """Returns training and test images, for a source that never grows and does not state its split."""
        return self.hold_out(max(1, round(TEST_SHARE * len(self))))

    def with_validation(self, classes: int) -> tuple["Split", "Split"]:
        """Returns training and validation images, with at least `classes` of the latter."""
        count = max(classes, round(VALIDATION_SHARE * len(self)))
        return self.hold_out(min(MAX_VALIDATION_IMAGES, count))

    def only(self, labels: list[int]) -> "Split":
        """Returns the images of these classes, which must be in rising order, numbered again from 0."""
        kept = self.where(np.isin(self.labels, labels))
        return replace(kept, labels=np.searchsorted(labels, kept.labels).astype(np.int64))

    def fingerprints(self) -> NDArray[np.uint64]:
        """Returns a hash of each image that depends on no other image, to recognise it in any dataset."""
        if self.originals:
            return self.originals.fingerprints
        return fingerprints_of(self.images)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Images for training a mask and for judging it.

    Attributes:
        name: The name that is stored with masks and measurements.
        class_names: The name of each class, in the order of the labels.
        train: The images that a mask learns from.
        validation: The images for choosing settings, and for the check after deploying.
        test: The images on which accuracy is reported.
        notes: What was changed or left out while loading, as sentences for the user.
        path: Where a user's own images were read from.
        set_aside: The splits that labctl took from a user's training images, as the source had none.
    """

    name: str
    class_names: tuple[str, ...]
    train: Split
    validation: Split
    test: Split
    notes: tuple[str, ...] = ()
    path: str | None = None
    set_aside: tuple[Role, ...] = ()

    def content_hash(self) -> str:
        """Returns a SHA-256 of the class names, and of the images and labels of each split, in hex."""
        digest = hashlib.sha256(repr(self.class_names).encode())
        for split in (self.train, self.validation, self.test):
            digest.update(repr(split.images.shape).encode())
            digest.update(np.ascontiguousarray(split.images).data)
            digest.update(split.labels.astype("<i8").data)
        return digest.hexdigest()
