"""Labelled grey images, split once into training, validation and test."""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.1
MAX_VALIDATION_IMAGES = 5000


@dataclass(frozen=True, eq=False)
class Split:
    images: NDArray[np.uint8]  # (count, height, width), light on black
    labels: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: NDArray[np.int64] | slice) -> "Split":
        return Split(self.images[indices], self.labels[indices])

    def sample_indices(self, count: int, seed: int = 0) -> NDArray[np.int64]:
        """A seeded sample in which each class keeps its share. A smaller sample is the start of a larger."""
        rng = np.random.default_rng(seed)
        place = np.empty(len(self))
        for label in np.unique(self.labels):
            members = rng.permutation(np.flatnonzero(self.labels == label))
            place[members] = (np.arange(len(members)) + rng.random()) / len(members)
        return np.argsort(place, kind="stable")[:count]

    def hold_out(self, count: int) -> tuple["Split", "Split"]:
        """The rest, and a stratified sample of `count` images that is the same every time."""
        order = self.sample_indices(len(self))
        return self.take(np.sort(order[count:])), self.take(np.sort(order[:count]))

    def with_test(self) -> tuple["Split", "Split"]:
        """Training and test images, for a source that does not say which is which."""
        return self.hold_out(max(1, round(TEST_SHARE * len(self))))

    def with_validation(self, classes: int) -> tuple["Split", "Split"]:
        return self.hold_out(min(MAX_VALIDATION_IMAGES, max(classes, round(VALIDATION_SHARE * len(self)))))

    def only(self, labels: list[int]) -> "Split":
        """The images of these classes, which must be in rising order, numbered again from 0."""
        kept = self.take(np.flatnonzero(np.isin(self.labels, labels)))
        return Split(kept.images, np.searchsorted(labels, kept.labels).astype(np.int64))

    def fingerprints(self) -> NDArray[np.uint64]:
        """A hash of each image, to recognise it in any other dataset."""
        digests = (hashlib.blake2b(image.tobytes(), digest_size=8).digest() for image in self.images)
        return np.frombuffer(b"".join(digests), "<u8")


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    class_names: tuple[str, ...]
    train: Split
    validation: Split
    test: Split
    # What was changed or left out on the way in, as sentences for the user.
    notes: tuple[str, ...] = ()
    # Where a user's own images were read from.
    path: str | None = None

    def content_hash(self) -> str:
        digest = hashlib.sha256(repr(self.class_names).encode())
        for split in (self.train, self.validation, self.test):
            digest.update(repr(split.images.shape).encode())
            digest.update(np.ascontiguousarray(split.images).data)
            digest.update(split.labels.astype("<i8").data)
        return digest.hexdigest()
