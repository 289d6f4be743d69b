"""labctl's own exchange file: five arrays that any program can read, and the rest of the mask beside them."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from labctl.array_files import Array, reading
from labctl.errors import LabctlError
from labctl.learning.datasets import Split
from labctl.store.mask import HeldOut, Mask
from labctl.store.origin import Origin, parse_origin

FORMAT_VERSION = 1
GEOMETRY_KEYS = ("wavelength_m", "pitch_m", "distances_m", "detectors")
RECORD_KEY = "labctl_record"
SPLITS = ("validation", "test")


@dataclass(frozen=True)
class Extras:
    """What an exported mask carries beyond its phases."""

    geometry: dict[str, Any] = field(default_factory=dict)
    origin: Origin = field(default_factory=Origin)
    held_out: HeldOut | None = None
    readings: dict[str, Array] = field(default_factory=dict)
    # Of the mask as exported. The readings hold only while the phases and geometry still match it.
    content_hash: str | None = None


def write_npz(mask: Mask, file: BinaryIO) -> None:
    arrays: dict[str, Any] = {key: getattr(mask.geometry, key) for key in GEOMETRY_KEYS}
    arrays |= {f"{split}_readings": readings for split, readings in mask.readings.items()}
    record = {
        "format_version": FORMAT_VERSION,
        "name": mask.name,
        "content_hash": mask.content_hash,
        "geometry": mask.geometry.model_dump(exclude={"shape", *GEOMETRY_KEYS}),
        "origin": mask.origin.document(),
    }
    if held_out := mask.held_out:
        record |= {"dataset": held_out.dataset, "class_names": held_out.class_names}
        arrays["trained_on"] = held_out.trained_on
        for name, split in zip(SPLITS, (held_out.validation, held_out.test), strict=True):
            arrays |= {f"{name}_images": split.images, f"{name}_labels": split.labels}
    arrays[RECORD_KEY] = json.dumps(record)
    np.savez_compressed(file, phase=mask.phase_rad, **arrays)


def read_extras(path: Path, arrays: dict[str, Array]) -> Extras:
    with reading(path, "a mask that labctl exported"):
        geometry = {key: arrays[key].squeeze().tolist() for key in GEOMETRY_KEYS if key in arrays}
        if RECORD_KEY not in arrays:
            return Extras(geometry)
        record = json.loads(arrays[RECORD_KEY].item())
        if record["format_version"] > FORMAT_VERSION:
            raise LabctlError(f"{path} was written by a newer labctl. Upgrade labctl to import it.")
        held_out, readings = None, {}
        if "dataset" in record:
            class_names = tuple(map(str, record["class_names"]))
            validation, test = (_split(arrays, name, len(class_names)) for name in SPLITS)
            trained_on = arrays["trained_on"].astype(np.uint64, casting="safe")
            held_out = HeldOut(str(record["dataset"]), class_names, validation, test, trained_on)
            for name, split in zip(SPLITS, (validation, test), strict=True):
                if (key := f"{name}_readings") in arrays:
                    readings[name] = np.asarray_chkfinite(arrays[key], np.float32).reshape(
                        len(split), len(class_names)
                    )
        origin = parse_origin(record["origin"], str(path))
        return Extras(record["geometry"] | geometry, origin, held_out, readings, record["content_hash"])


def _split(arrays: dict[str, Array], name: str, classes: int) -> Split:
    images = arrays[f"{name}_images"].astype(np.uint8, casting="safe")
    labels = arrays[f"{name}_labels"].astype(np.int64, casting="safe")
    if (
        images.ndim != 3
        or labels.shape != images.shape[:1]
        or not 0 <= labels.min() <= labels.max() < classes
    ):
        raise ValueError(f"the {name} images do not match their labels")
    return Split(images, labels)
