"""An npz of images and labels, under the names and in the shapes that common tools give them."""

import math
import re
from pathlib import Path

import numpy as np

from labctl.array_files import Array, Shape, read_numpy, require_pixels
from labctl.errors import LabctlError
from labctl.learning.datasets.dataset import Role
from labctl.learning.datasets.own import ROLES, OwnImages, in_class_order, require_room
from labctl.learning.datasets.pixels import shrunk, to_grey

KINDS = {
    **dict.fromkeys(("x", "image", "img", "data", "input", "arr0"), "images"),
    **dict.fromkeys(("y", "label", "target", "arr1"), "labels"),
}
CLASS_NAME_KEYS = ("class_names", "classes", "label_names", "target_names")
CHANNEL_COUNTS = (1, 3, 4)


def read_npz(path: Path) -> OwnImages:
    """Reads the images and labels of an npz file. Raises LabctlError if they are missing or do not match."""
    arrays = read_numpy(path, _require_image_size)
    keys = _recognise(path, list(arrays))
    images = {}
    labels = {}
    for role, pair in keys.items():
        images[role] = _images(arrays[pair["images"]], f"{pair['images']} in {path}")
        labels[role] = _labels(arrays[pair["labels"]], f"{pair['labels']} in {path}")
        if len(images[role]) != len(labels[role]):
            raise LabctlError(
                f"{path} has {len(images[role]):,} images in {pair['images']}, but "
                f"{len(labels[role]):,} labels in {pair['labels']}. The first axis must count the images."
            )

    present = in_class_order(set().union(*labels.values()))
    class_names = present
    names_key = next((key for key in CLASS_NAME_KEYS if key in arrays), None)
    if names_key:
        class_names = _as_text(arrays[names_key].ravel())
        if len(class_names) != len(present):
            raise LabctlError(
                f"{path} has {len(class_names)} {names_key}, but {len(present)} different labels."
            )
        if len(set(class_names)) < len(class_names):
            raise LabctlError(f"In {path}, two classes have the same name in {names_key}.")
        if set(present) == set(class_names):
            present = class_names
    label_of = {name: label for label, name in enumerate(present)}
    parts = {}
    used = {names_key}
    for role, pair in keys.items():
        parts[role] = images[role], np.array([label_of[name] for name in labels[role]])
        used.update(pair.values())
    notes = []
    if unused := [key for key in arrays if key not in used]:
        notes.append(f"Arrays not used: {', '.join(unused)}.")
    return OwnImages(path, class_names, parts, notes)


def _require_image_size(path: Path, shape: Shape) -> None:
    """The first axis counts the images. Of the others, the two longest are an image's sides."""
    sides = sorted((1, 1, *shape[1:]))
    require_pixels(path, *sides[-2:])
    if len(shape) == 2 and math.isqrt(shape[1]) ** 2 != shape[1]:
        # These are not flattened square images, so the array is at best a single one.
        require_pixels(path, *shape)


def _recognise(path: Path, keys: list[str]) -> dict[Role, dict[str, str]]:
    """Returns, for each split, the keys of its "images" and "labels"."""
    found: dict[Role, dict[str, str]] = {}
    for key in keys:
        plain = re.sub(r"[\W_]", "", key.lower())
        word = next((word for word in ROLES if word in plain), "")
        kind = KINDS.get(plain.replace(word, "", 1).removesuffix("s"))
        if kind is None:
            continue
        pair = found.setdefault(ROLES.get(word, "train"), {})
        if kind not in pair:
            pair[kind] = key
        elif {pair[kind], key} == {"data", "images"}:
            # scikit-learn keeps the images twice, once flattened under "data".
            pair[kind] = "images"
        else:
            raise LabctlError(f"{path} has both {pair[kind]} and {key}, so its {kind} are ambiguous.")
    if not found or any(len(pair) < 2 for pair in found.values()):
        raise LabctlError(
            f"{path} needs arrays called images and labels, or x_train, y_train, x_test and y_test. "
            f"It has: {', '.join(keys[:16]) or 'none'}."
        )
    return found


def _images(array: Array, source: str) -> list[Array]:
    if array.dtype.kind not in "buif" or not array.size:
        raise LabctlError(f"{source} is empty, or does not hold real numbers.")
    if array.ndim == 2 and (side := math.isqrt(array.shape[1])) ** 2 == array.shape[1]:
        array = array.reshape(-1, side, side)
    elif array.ndim == 4 and array.shape[3] not in CHANNEL_COUNTS:
        array = np.moveaxis(array, 1, 3)
    if array.ndim not in (3, 4) or (array.ndim == 4 and array.shape[3] not in CHANNEL_COUNTS):
        raise LabctlError(f"{source} must be (images, height, width), with 1, 3 or 4 channels if any.")
    require_room(source, len(array), 0)
    return [shrunk(to_grey(image, source)) for image in array]


def _labels(array: Array, source: str) -> list[str]:
    """Returns each label as text, since numbers and words may both name classes."""
    if array.ndim == 2 and 1 in array.shape:
        array = array.ravel()
    elif array.ndim == 2 and array.dtype.kind in "buif" and (np.count_nonzero(array, axis=1) == 1).all():
        array = array.argmax(axis=1)
    if array.dtype.kind == "f" and np.isfinite(array).all() and (array == np.rint(array)).all():
        array = array.astype(np.int64)
    if array.ndim != 1 or array.dtype.kind not in "buiSU":
        raise LabctlError(
            f"{source} must give each image one class: a whole number, a word or a one-hot row."
        )
    return _as_text(array)


def _as_text(array: Array) -> list[str]:
    if array.dtype.kind == "S":
        array = np.strings.decode(array, "utf-8", "replace")
    return [str(label) for label in array.tolist()]
