"""A folder with a subfolder of pictures for each class, under train and test folders or not."""

import os
import re
import unicodedata
from pathlib import Path

import numpy as np

from labctl.array_files import (
    PICTURE_SUFFIXES,
    Array,
    Shape,
    is_hidden,
    open_picture,
    require_pixels,
)
from labctl.errors import LabctlError
from labctl.learning.datasets.dataset import Role
from labctl.learning.datasets.own import ROLES, OwnImages, in_class_order, require_room
from labctl.learning.datasets.pixels import MAX_IMAGE_SIDE, shrunk, to_grey

GREY_MODES = ("L", "I", "F", "I;16", "I;16B", "I;16L")


def read_folder(root: Path) -> OwnImages:
    """Reads the pictures under `root`. Raises LabctlError if one is damaged, or the layout is ambiguous."""
    skipped: list[Path] = []
    pictures = _find_pictures(root, skipped)
    if not any(len(parts) > 1 for parts in pictures):
        raise LabctlError(f"{root} needs a subfolder of pictures (PNG, JPEG, BMP, TIFF, ...) for each class.")
    depth = _wrapping_folders(pictures)
    roles = _split_folders(root, [parts[depth:] for parts in pictures])
    class_position = 1 if roles else 0

    names: dict[str, str] = {}
    found: dict[Role, list[tuple[Path, str]]] = {}
    for parts in pictures:
        inside = parts[depth:]
        if len(inside) < class_position + 2:
            skipped.append(root.joinpath(*parts))
            continue
        # macOS spells accents differently, and Windows ignores case.
        name = unicodedata.normalize("NFC", inside[class_position])
        name = names.setdefault(name.casefold(), name)
        role = roles.get(inside[0], "train")
        found.setdefault(role, []).append((root.joinpath(*parts), name))

    class_names = in_class_order(names.values())
    label_of = {name: label for label, name in enumerate(class_names)}
    splits = {}
    file_names = {}
    for role, files in found.items():
        images = _read_all(root, [path for path, _ in files])
        splits[role] = images, np.array([label_of[name] for _, name in files])
        file_names[role] = np.array([path.relative_to(root).as_posix() for path, _ in files])
    notes = []
    if skipped:
        notes.append(
            f"Files that are no class's pictures were skipped ({len(skipped):,}), such as {min(skipped)}."
        )
    return OwnImages(root, class_names, splits, notes, file_names)


def _wrapping_folders(pictures: list[tuple[str, ...]]) -> int:
    """Returns how many folders only wrap the dataset, as unpacking an archive often leaves one."""
    depth = 0
    while True:
        folders = {parts[depth] for parts in pictures if len(parts) > depth + 1}
        has_subfolders = any(len(parts) > depth + 2 for parts in pictures)
        if len(folders) != 1 or not has_subfolders:
            return depth
        depth += 1


def _split_folders(root: Path, pictures: list[tuple[str, ...]]) -> dict[str, Role]:
    """Returns the top folders' roles, or nothing if they are classes: "train" may be a vehicle."""
    inner: dict[str, set[str]] = {}
    for parts in pictures:
        if len(parts) > 1:
            inner.setdefault(parts[0], set()).update(parts[1:-1][:1])
    roles = {}
    for folder in inner:
        for word in re.findall("[a-z]+", folder.lower()):
            if word in ROLES:
                roles[folder] = ROLES[word]
    if len(roles) == len(inner):
        return roles
    some_split_has_subfolders = any(inner[folder] for folder in roles)
    shared_subfolders = set.intersection(*inner.values())
    if some_split_has_subfolders or len(shared_subfolders) > 1:
        raise LabctlError(
            f"In {root}, it is ambiguous whether {', '.join(sorted(inner)[:6])} are classes. Arrange the "
            "pictures as CLASS/picture, or as train/CLASS/picture and test/CLASS/picture."
        )
    return {}


def _find_pictures(root: Path, skipped: list[Path]) -> list[tuple[str, ...]]:
    """Returns each picture's path below the root, in an order that is the same on every system."""

    def refuse(error: OSError) -> None:
        raise LabctlError(f"Cannot read {error.filename}: {error.strerror}.")

    pictures = []
    visited = set()
    for folder, subfolders, files in os.walk(root, onerror=refuse, followlinks=True):
        visited.add(Path(folder).resolve())
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not is_hidden(Path(name)) and Path(folder, name).resolve() not in visited
        )
        for name in files:
            path = Path(folder, name)
            if is_hidden(path):
                continue
            if path.suffix.lower() in PICTURE_SUFFIXES:
                pictures.append(path.relative_to(root).parts)
            else:
                skipped.append(path)
        require_room(root, len(pictures) + len(skipped), 0)
    return sorted(pictures)


def _require_image_size(path: Path, shape: Shape) -> None:
    require_pixels(path, *shape)


def _read_all(root: Path, paths: list[Path]) -> list[Array]:
    from PIL import ImageOps

    images = []
    pixels = 0
    for path in paths:
        with open_picture(path, _require_image_size) as picture:
            # A JPEG decodes several times faster at a reduced size.
            picture.draft(None, (MAX_IMAGE_SIDE, MAX_IMAGE_SIDE))
            ImageOps.exif_transpose(picture, in_place=True)
            mode = "RGBA" if picture.has_transparency_data else "RGB"
            values = np.asarray(picture if picture.mode in GREY_MODES else picture.convert(mode))
        in_native_order = values.astype(values.dtype.newbyteorder("="))
        images.append(shrunk(to_grey(in_native_order, path)))
        pixels += images[-1].size
        require_room(root, len(images), pixels)
    return images
