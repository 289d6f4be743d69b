"""Makes a dataset of a user's own images: 8-bit grey levels, one size, and splits that share nothing."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from labctl.array_files import Array, Shape, natural_order
from labctl.errors import LabctlError
from labctl.learning.datasets.dataset import Dataset, Originals, Role, Split, fingerprints_of
from labctl.learning.datasets.pixels import fitted, to_8_bits
from labctl.optics.geometry import MAX_CLASSES

ROLES: dict[str, Role] = {
    "training": "train",
    "train": "train",
    "validation": "validation",
    "valid": "validation",
    "val": "validation",
    "testing": "test",
    "test": "test",
}
MAX_IMAGES = 2_000_000
MAX_PIXELS = 2_000_000_000

Splitter = Callable[[Split, tuple[Role, ...]], dict[Role, Split]]


@dataclass(frozen=True)
class OwnImages:
    """What was read from a user's folder or npz file.

    Attributes:
        path: The folder or the file.
        class_names: The name of each class, in the order of the labels.
        parts: For each split that the source names, its (height, width) grey images and their labels.
        notes: What was left out, as sentences for the user.
        files: For each of those splits, the names of its images' files below a folder.
    """

    path: Path
    class_names: list[str]
    parts: dict[Role, tuple[list[Array], NDArray[np.int64]]]
    notes: list[str]
    files: dict[Role, NDArray[np.str_]] = field(default_factory=dict)


def assemble(source: OwnImages, splitter: Splitter) -> Dataset:
    """Returns the dataset of these images. `splitter` sets aside the splits that the source lacks.

    Raises LabctlError if there are too few or too many classes or images, or a class is missing from a split.
    """
    path = source.path
    classes = len(source.class_names)
    if not 2 <= classes <= MAX_CLASSES:
        raise LabctlError(f"{path} needs from 2 to {MAX_CLASSES} classes, and has {classes:,}.")
    notes = list(source.notes)
    shape = _common_shape(source, notes)
    splits = {}
    for role, (images, labels) in source.parts.items():
        splits[role] = replace(_as_split(images, labels, shape), files=source.files.get(role))
    splits = _without_repeats(splits, notes)
    if "train" not in splits:
        raise LabctlError(f"{path} has no training images, or only ones that are repeated elsewhere in it.")
    if "validation" in splits and "test" not in splits:
        splits["test"] = splits.pop("validation")
        notes.append("There are no test images, so the validation images serve as the test.")
    held_out_roles: tuple[Role, ...] = ("validation", "test")
    set_aside = tuple(role for role in held_out_roles if role not in splits)
    splits |= splitter(splits["train"], set_aside)
    _require_every_class(source, splits, set_aside)
    data = Dataset(
        name=path.name,
        class_names=tuple(source.class_names),
        train=splits["train"],
        validation=splits["validation"],
        test=splits["test"],
        notes=tuple(notes),
        path=str(path),
        set_aside=set_aside,
    )
    # The name is the same wherever the files lie, and differs for other images under the same file name.
    return replace(data, name=f"{path.name}#{data.content_hash()[:6]}")


def in_class_order(names: Collection[str]) -> list[str]:
    """Returns class names sorted by value if all are numbers, and otherwise in natural order."""
    # Sorting as text first settles ties, such as "a" and "A", in the same way on every run.
    as_text = sorted(names)
    if all(re.fullmatch(r"[-+]?\d+(\.\d+)?", name) for name in names):
        return sorted(as_text, key=float)
    return sorted(as_text, key=natural_order)


def require_room(name: object, images: int, pixels: int) -> None:
    """Raises LabctlError if the dataset `name`, with so many images and pixels in all, is too large."""
    if images > MAX_IMAGES or pixels > MAX_PIXELS:
        raise LabctlError(
            f"{name} is over the limit of {MAX_IMAGES:,} images or {MAX_PIXELS:,} pixels in all."
        )


def _common_shape(source: OwnImages, notes: list[str]) -> Shape:
    """Returns the median size of the images, and adds a note if some have another."""
    shapes: list[Shape] = []
    for images, _ in source.parts.values():
        shapes.extend(image.shape for image in images)
    rows, columns = np.median(shapes, axis=0).astype(int).tolist()
    require_room(source.path, len(shapes), len(shapes) * rows * columns)
    if len(set(shapes)) > 1:
        notes.append(f"The images differ in size, so each was fitted into {rows} x {columns} pixels.")
    return rows, columns


def _as_split(images: list[Array], labels: NDArray[np.int64], shape: Shape) -> Split:
    levels = [to_8_bits(image) for image in images]
    originals = Originals(np.fromiter(images, object), fingerprints_of(levels))
    return Split(fitted(levels, shape), labels, originals)


def _without_repeats(splits: dict[Role, Split], notes: list[str]) -> dict[Role, Split]:
    """Keeps one copy of each image, in the most held-out split that has it, or none if its labels differ."""
    roles: list[Role] = [role for role in ("test", "validation", "train") if role in splits]
    labels = np.concatenate([splits[role].labels for role in roles])
    fingerprints = np.concatenate([splits[role].fingerprints() for role in roles])
    _, first, group = np.unique(fingerprints, return_index=True, return_inverse=True)
    first_copy = first[group]
    disputed = np.isin(group, group[labels != labels[first_copy]])
    repeated = (first_copy != np.arange(len(group))) & ~disputed
    if repeated.any():
        notes.append(f"Repeats of an image were left out ({repeated.sum():,}).")
    if disputed.any():
        notes.append(f"Images that appear under several classes were left out ({disputed.sum():,}).")
    wanted = ~(repeated | disputed)
    kept = {}
    start = 0
    for role in roles:
        end = start + len(splits[role])
        if wanted[start:end].any():
            kept[role] = splits[role].where(wanted[start:end])
        start = end
    return kept


def _require_every_class(source: OwnImages, splits: dict[Role, Split], set_aside: tuple[Role, ...]) -> None:
    # A split that the source states comes last, since setting images aside may be what emptied it.
    for role in dict.fromkeys((*set_aside, *splits)):
        missing = np.setdiff1d(np.arange(len(source.class_names)), splits[role].labels)
        if not len(missing):
            continue
        subject = f"Class {source.class_names[missing[0]]!r} of {source.path}"
        if role in set_aside:
            raise LabctlError(
                f"{subject} has no image left for the {role} split. Every class needs a training, a "
                "validation and a test image: add different images to it."
            )
        raise LabctlError(f"{subject} has no image in the {role} split. Add some, or remove the class.")
