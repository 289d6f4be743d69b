"""Sets validation and test images aside from a user's own images."""

import numpy as np
from numpy.typing import NDArray

from labctl.learning.datasets.dataset import TEST_SHARE, VALIDATION_SHARE, Role, Split


def split_by_fingerprint(images: Split, roles: tuple[Role, ...]) -> dict[Role, Split]:
    """Returns `images` divided into "train" and the held-out `roles`.

    Each image's own fingerprint decides where it goes, so it stays there when the dataset grows. The one
    exception is a class so small that it would miss a split.
    """
    fingerprints = images.fingerprints()
    # The two halves of a fingerprint are independent numbers, uniform between 0 and 1.
    test_draw = (fingerprints >> 32) / 2**32
    validation_draw = (fingerprints & 0xFFFFFFFF) / 2**32
    role_of = np.full(len(images), "train", object)
    if "validation" in roles:
        role_of[validation_draw < VALIDATION_SHARE] = "validation"
    if "test" in roles:
        role_of[test_draw < TEST_SHARE] = "test"
    all_roles: tuple[Role, ...] = ("train", *roles)
    for label in np.unique(images.labels):
        members = np.flatnonzero(images.labels == label)
        _fill_empty_splits(role_of, members[np.argsort(fingerprints[members])], all_roles)
    return {role: images.where(role_of == role) for role in all_roles}


def _fill_empty_splits(
    role_of: NDArray[np.object_], members: NDArray[np.int64], roles: tuple[Role, ...]
) -> None:
    """Gives each split that has none of a class's `members` one from the split that has the most."""
    for role in roles:
        if (role_of[members] == role).any():
            continue
        largest = max((members[role_of[members] == other] for other in roles), key=len)
        if len(largest) > 1:
            role_of[largest[0]] = role


def split_by_position(images: Split, roles: tuple[Role, ...]) -> dict[Role, Split]:
    """Returns `images` divided as labctl 0.1.0 divided them, so that its campaigns can be resumed."""
    splits: dict[Role, Split] = {"train": images}
    if "test" in roles:
        splits["train"], splits["test"] = images.with_test()
    if "validation" in roles:
        classes = len(np.unique(images.labels))
        splits["train"], splits["validation"] = splits["train"].with_validation(classes)
    return splits
