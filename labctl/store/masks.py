"""Masks on disk: `masks/NAME.npz`, written once. Masks of one dataset share a file in `held-out/`."""

import hashlib
import io
import json
import platform
import zipfile
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from labctl.errors import LabctlError
from labctl.files import home, write_atomically, write_file
from labctl.learning.datasets import Split
from labctl.optics.printing import layer_hash
from labctl.store.catalogue import (
    FORMAT_VERSION,
    RECORD,
    list_masks,
    mask_path,
    masks_folder,
    read_record,
    reading,
    require_free_name,
    workspace_lock,
)
from labctl.store.identity import stored_geometry
from labctl.store.mask import HeldOut, Mask
from labctl.store.mask_names import release_former_name
from labctl.store.origin import parse_origin
from labctl.version import __version__

SPLITS = ("validation", "test")


def save_mask(mask: Mask) -> None:
    """Stores a mask under its name, whole or not at all.

    Raises:
        LabctlError: The name is taken or cannot name a file, or the workspace cannot be written.
    """
    require_free_name(mask.name)
    record = {
        "format_version": FORMAT_VERSION,
        "content_hash": mask.content_hash,
        "created": datetime.now(UTC).isoformat(timespec="milliseconds"),
        **mask.figures,
        "geometry": mask.geometry.model_dump(),
        "origin": mask.origin.document(),
        "versions": {
            "labctl": __version__,
            "python": platform.python_version(),
            **{package: version(package) for package in ("numpy", "torch")},
        },
    }
    with workspace_lock():
        require_free_name(mask.name)
        release_former_name(mask.name)
        # Under the lock, or else pruning could take the images before the mask refers to them.
        record["data"] = mask.held_out and save_held_out(mask.held_out)
        with write_atomically(masks_folder() / f"{mask.name}.npz") as file:
            np.savez(file, **mask.arrays())
            with zipfile.ZipFile(file, "a") as archive:
                archive.writestr(RECORD, json.dumps(record, indent=1))


def load_mask(name: str) -> Mask:
    """Returns the stored mask of this name, in any letter case, with its held-out images.

    Raises:
        LabctlError: There is no such mask, or it is damaged or from a newer labctl.
    """
    path = mask_path(name)
    record = read_record(path)
    held_out = record["data"] and _load_held_out(record["data"], path)
    with reading(path), path.open("rb") as file:
        return read_mask(path, file, record, held_out)


def read_mask(path: Path, file: IO[bytes], record: dict[str, Any], held_out: HeldOut | None) -> Mask:
    """Returns the mask in an open `file`, given its `record` and its images. `path` names it in messages.

    Raises:
        LabctlError: The file is damaged, or is from a newer labctl.
    """
    with reading(path), np.load(file) as arrays:
        geometry = stored_geometry(record["geometry"], str(path))
        mask = Mask(
            name=record["name"],
            phase_rad=arrays["phase"],
            geometry=geometry,
            origin=parse_origin(record["origin"], str(path)),
            held_out=held_out,
            readings=_by_split(arrays, "readings"),
            twin_readings=_by_split(arrays, "twin_readings"),
            electronics={name: arrays[name] for name in geometry.electronics_shapes},
            flat_accuracy=record["flat_accuracy"],
            typical_gap=record["typical_gap"],
        )
        if mask.content_hash != record["content_hash"]:
            raise ValueError("its phases or geometry no longer match its hash")
    return mask


def find_print(print_hash: str, shape: tuple[int, int]) -> NDArray[np.float32]:
    """Returns the (rows, columns) phases of the layer, of any stored mask, that has this hash and shape.

    Raises:
        LabctlError: The workspace has no such layer.
    """
    for record in reversed(list_masks()):
        if "error" not in record and tuple(record["geometry"]["shape"]) == shape:
            path = masks_folder() / f"{record['name']}.npz"
            with reading(path), path.open("rb") as file, np.load(file) as arrays:
                for layer in arrays["phase"]:
                    if layer_hash(layer) == print_hash.lower():
                        return np.array(layer)
    raise LabctlError(
        f"No mask in this workspace has the printed layer {print_hash}. Bring in the mask that it was "
        "printed from, with `labctl masks import`. `labctl masks show` gives each layer's hash."
    )


def _by_split(arrays: Mapping[str, Any], kind: str) -> dict[str, Any]:
    return {split: arrays[f"{split}_{kind}"] for split in SPLITS if f"{split}_{kind}" in arrays}


def held_out_folder() -> Path:
    """Returns the workspace's folder of held-out images, which may not exist yet."""
    return home() / "held-out"


def held_out_path(content_hash: str) -> Path:
    """Returns the file of the held-out images with this hash. Raises ValueError if that is no hash."""
    return held_out_folder() / f"{int(content_hash, 16):032x}.npz"


def _stored_arrays(held_out: HeldOut) -> dict[str, Any]:
    arrays = held_out.arrays()
    for name in SPLITS:
        if (files := getattr(held_out, name).files) is not None:
            arrays[f"{name}_files"] = files
    return arrays


def held_out_hash(held_out: HeldOut) -> str:
    """Returns the 32 hexadecimal digits that name the file of these images."""
    digest = hashlib.blake2b(digest_size=16)
    for array in _stored_arrays(held_out).values():
        digest.update(repr(array.shape).encode() + array.tobytes())
    return digest.hexdigest()


def save_held_out(held_out: HeldOut) -> dict[str, Any]:
    """Stores the images unless the workspace has them, and returns the `data` of a mask's record."""
    content_hash = held_out_hash(held_out)
    path = held_out_path(content_hash)
    content = io.BytesIO()
    np.savez(content, **_stored_arrays(held_out))
    if not path.exists() or path.read_bytes() != content.getvalue():
        write_file(path, content.getvalue())
    return {
        "dataset": held_out.dataset,
        "path": held_out.path,
        "class_names": held_out.class_names,
        "train_images": len(held_out.trained_on),
        "validation_images": len(held_out.validation),
        "test_images": len(held_out.test),
        "fingerprint_version": held_out.fingerprint_version,
        "content_hash": content_hash,
    }


def _load_held_out(data: dict[str, Any], mask_file: Path) -> HeldOut:
    with reading(mask_file):
        path = held_out_path(data["content_hash"])
    if not path.exists():
        raise LabctlError(f"The mask's held-out images are missing. Copy {path} along with the mask.")
    with reading(path), path.open("rb") as file:
        return read_held_out(path, file, data)


def read_held_out(path: Path, file: IO[bytes], data: dict[str, Any]) -> HeldOut:
    """Returns the images in an open `file`, given the `data` of a mask's record. `path` names it in messages.

    Raises:
        LabctlError: The file is damaged.
    """
    with reading(path), np.load(file) as arrays:
        validation, test = (
            Split(arrays[f"{name}_images"], arrays[f"{name}_labels"], files=arrays.get(f"{name}_files"))
            for name in SPLITS
        )
        return HeldOut(
            dataset=data["dataset"],
            class_names=tuple(data["class_names"]),
            validation=validation,
            test=test,
            trained_on=arrays["trained_on"],
            path=data["path"],
            fingerprint_version=data.get("fingerprint_version", 1),
        )
