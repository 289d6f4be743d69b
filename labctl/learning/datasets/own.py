"""What users' own images need before training: 8-bit grey levels, one size, and splits that share nothing."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from labctl.array_files import Array
from labctl.errors import LabctlError
from labctl.learning.datasets.dataset import Dataset, Split
from labctl.optics.geometry import MAX_CLASSES

Role = Literal["train", "validation", "test"]
ROLES: dict[str, Role] = {
    "training": "train",
    "train": "train",
    "validation": "validation",
    "valid": "validation",
    "val": "validation",
    "testing": "test",
    "test": "test",
}
MAX_IMAGE_SIDE = 256
MAX_IMAGES = 2_000_000
MAX_PIXELS = 2_000_000_000
USUAL_FULL_SCALES = (1, 255, 1023, 4095, 16383, 65535)
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def to_grey(image: Array, source: object) -> Array:
    """One (height, width) or (height, width, channels) image as grey on black, in its own scale and type."""
    if image.dtype.kind == "f" and not np.isfinite(image).all():
        raise LabctlError(f"{source} has NaN or infinite pixels.")
    if image.ndim == 2:
        return image
    channels = image.shape[2]
    grey = image[..., :3] @ LUMA if channels > 2 else image[..., 0]
    if channels in (2, 4) and (alpha := image[..., -1]).min() < alpha.max():
        # Black ink on a transparent ground has its picture in the alpha channel alone.
        grey = grey * (alpha / alpha.max()) if (grey * (alpha > 0)).any() else alpha
    return _cast(grey, image.dtype)


def shrunk(image: Array) -> Array:
    longest = max(image.shape)
    return image if longest <= MAX_IMAGE_SIDE else _resized(image, MAX_IMAGE_SIDE / longest)


def assemble(
    name: str,
    class_names: list[str],
    parts: dict[Role, tuple[list[Array], NDArray[np.int64]]],
    notes: list[str],
) -> Dataset:
    """`name` is the source's path. `parts` has the grey images and labels of each split that it names."""
    if not 2 <= len(class_names) <= MAX_CLASSES:
        raise LabctlError(f"{name} needs from 2 to {MAX_CLASSES} classes, and has {len(class_names):,}.")
    everything = [image for images, _ in parts.values() for image in images]
    ranges = _ranges(everything)
    rows, columns = (int(side) for side in np.median([image.shape for image in everything], axis=0))
    require_room(name, len(everything), len(everything) * rows * columns)
    if any(image.shape != (rows, columns) for image in everything):
        notes.append(f"The images differ in size, so each was fitted into {rows} x {columns} pixels.")
    splits = {}
    for role, (images, labels) in parts.items():
        splits[role] = Split(np.zeros((len(images), rows, columns), np.uint8), labels)
        for image, canvas in zip(images, splits[role].images, strict=True):
            _draw(image, ranges[image.dtype], canvas)

    splits = _without_repeats(splits, notes)
    if "train" not in splits:
        raise LabctlError(f"{name} has no training images, or only ones that are repeated elsewhere in it.")
    train, validation = splits["train"], splits.get("validation")
    if "test" in splits:
        test = splits["test"]
    elif validation:
        test, validation = validation, None
        notes.append("There are no test images, so the validation images serve as the test.")
    else:
        train, test = train.with_test()
    if not validation:
        train, validation = train.with_validation(len(class_names))
    if untrained := sorted(set(range(len(class_names))) - set(train.labels.tolist())):
        raise LabctlError(
            f"Class {class_names[untrained[0]]!r} of {name} has no image left for training once validation "
            "and test images are set aside. Add different images to it."
        )
    data = Dataset(name, tuple(class_names), train, validation, test, tuple(notes), path=name)
    # The same wherever the files lie, and different for other images under the same file name.
    return replace(data, name=f"{Path(name).name}#{data.content_hash()[:6]}")


def require_room(name: object, images: int, pixels: int) -> None:
    if images > MAX_IMAGES or pixels > MAX_PIXELS:
        raise LabctlError(
            f"{name} is over the limit of {MAX_IMAGES:,} images or {MAX_PIXELS:,} pixels in all."
        )


def _ranges(images: Iterable[Array]) -> dict[np.dtype, tuple[float, float]]:
    """Black and white for each number type. Images share them, since brightness may tell classes apart."""
    seen: dict[np.dtype, tuple[float, float]] = {}
    for image in images:
        low, high = seen.get(image.dtype, (0.0, 0.0))
        seen[image.dtype] = min(low, float(image.min())), max(high, float(image.max()))
    for dtype, (low, high) in seen.items():
        if dtype == np.uint8 and high > 1:
            seen[dtype] = 0, 255
        elif low == 0:
            seen[dtype] = 0, next((full for full in USUAL_FULL_SCALES if full / 2 < high <= full), high or 1)
    return seen


def _draw(image: Array, black_and_white: tuple[float, float], canvas: NDArray[np.uint8]) -> None:
    """Centres the image on the canvas, as large as fits without distortion."""
    black, white = black_and_white
    if image.dtype != np.uint8 or white != 255:
        image = _cast((image - np.float64(black)) * (255 / (white - black)), canvas.dtype)
    if image.shape != canvas.shape:
        image = _resized(image, min(canvas.shape[0] / image.shape[0], canvas.shape[1] / image.shape[1]))
    top, left = ((outer - inner) // 2 for outer, inner in zip(canvas.shape, image.shape, strict=True))
    canvas[top : top + image.shape[0], left : left + image.shape[1]] = image


def _resized(image: Array, scale: float) -> Array:
    from PIL import Image

    height, width = (max(1, round(side * scale)) for side in image.shape)
    picture = Image.fromarray(image.astype(np.float32)).resize((width, height), Image.Resampling.BILINEAR)
    return _cast(np.asarray(picture), image.dtype)


def _cast(values: Array, dtype: np.dtype) -> Array:
    return (values if dtype.kind == "f" else np.rint(values)).astype(dtype)


def _without_repeats(splits: dict[Role, Split], notes: list[str]) -> dict[Role, Split]:
    """One copy of each image, in the most held-out split that has it; none if its copies' labels differ."""
    roles: list[Role] = [role for role in ("test", "validation", "train") if role in splits]
    labels = np.concatenate([splits[role].labels for role in roles])
    fingerprints = np.concatenate([splits[role].fingerprints() for role in roles])
    _, first, group = np.unique(fingerprints, return_index=True, return_inverse=True)
    disputed = np.isin(group, group[labels != labels[first][group]])
    repeated = (first[group] != np.arange(len(group))) & ~disputed
    if repeated.any():
        notes.append(f"Repeats of an image were left out ({repeated.sum():,}).")
    if disputed.any():
        notes.append(f"Images that appear under several classes were left out ({disputed.sum():,}).")
    kept = np.split(~(repeated | disputed), np.cumsum([len(splits[role]) for role in roles])[:-1])
    return {
        role: splits[role].take(np.flatnonzero(keep))
        for role, keep in zip(roles, kept, strict=True)
        if keep.any()
    }
