"""labctl's own exchange file: five arrays that any program can read, and the rest of the mask beside them."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from labctl.array_files import Array, reading
from labctl.errors import require_known_format
from labctl.learning.datasets import Split
from labctl.store.identity import LATER_GEOMETRY
from labctl.store.mask import HeldOut, Mask
from labctl.store.origin import Origin, parse_origin

# Version 2 added the geometry's later keys. A mask that uses none is still written as version 1.
FORMAT_VERSION = 2
GEOMETRY_KEYS = ("wavelength_m", "pitch_m", "distances_m", "detectors")
RECORD_KEY = "labctl_record"


@dataclass(frozen=True)
class Extras:
    """What an exported mask carries beyond its phases. The fields are those of `Mask`."""

    geometry: dict[str, Any] = field(default_factory=dict)
    origin: Origin = field(default_factory=Origin)
    held_out: HeldOut | None = None
    readings: dict[str, Array] = field(default_factory=dict)
    twin_readings: dict[str, Array] = field(default_factory=dict)
    flat_accuracy: float | None = None
    typical_gap: float | None = None
    # Of the mask as exported. The figures hold only while its phases, geometry and electronics still match.
    content_hash: str | None = None


def write_npz(mask: Mask, file: BinaryIO) -> None:
    """Writes the whole mask, with its origin and held-out images, as a compressed npz file."""
    arrays = mask.arrays() | {key: getattr(mask.geometry, key) for key in GEOMETRY_KEYS}
    unused = {key for key, neutral in LATER_GEOMETRY.items() if getattr(mask.geometry, key) == neutral}
    record: dict[str, Any] = {
        "format_version": 1 if unused == set(LATER_GEOMETRY) else FORMAT_VERSION,
        "name": mask.name,
        "content_hash": mask.content_hash,
        "geometry": mask.geometry.model_dump(exclude={"shape", *GEOMETRY_KEYS, *unused}),
        "origin": mask.origin.document(),
    }
    if mask.flat_accuracy is not None:
        record["flat_accuracy"] = mask.flat_accuracy
    if mask.typical_gap is not None:
        record["typical_gap"] = mask.typical_gap
    held_out = mask.held_out
    if held_out is not None:
        record["dataset"] = held_out.dataset
        record["class_names"] = held_out.class_names
        record["fingerprint_version"] = held_out.fingerprint_version
        arrays |= held_out.arrays()
    arrays[RECORD_KEY] = json.dumps(record)
    np.savez_compressed(file, **arrays)


def read_extras(path: Path, arrays: dict[str, Array]) -> Extras:
    """Returns whatever the arrays of any mask file hold of a geometry and of labctl's own record.

    Raises LabctlError if the record is damaged, or comes from a newer labctl.
    """
    with reading(path, "a mask that labctl exported"):
        geometry = {key: arrays[key].squeeze().tolist() for key in GEOMETRY_KEYS if key in arrays}
        if RECORD_KEY not in arrays:
            return Extras(geometry)
        record = json.loads(arrays[RECORD_KEY].item())
        require_known_format(path, record["format_version"], FORMAT_VERSION)
        held_out = _held_out(record, arrays) if "dataset" in record else None
        flat_accuracy = record.get("flat_accuracy")
        typical_gap = record.get("typical_gap")
        return Extras(
            geometry={**LATER_GEOMETRY, **record["geometry"], **geometry},
            origin=parse_origin(record["origin"], str(path)),
            held_out=held_out,
            readings=_readings(arrays, "readings", held_out),
            twin_readings=_readings(arrays, "twin_readings", held_out),
            flat_accuracy=None if flat_accuracy is None else float(flat_accuracy),
            typical_gap=None if typical_gap is None else float(typical_gap),
            content_hash=record["content_hash"],
        )


def _held_out(record: dict[str, Any], arrays: dict[str, Array]) -> HeldOut:
    class_names = tuple(map(str, record["class_names"]))
    return HeldOut(
        dataset=str(record["dataset"]),
        class_names=class_names,
        validation=_split(arrays, "validation", len(class_names)),
        test=_split(arrays, "test", len(class_names)),
        trained_on=arrays["trained_on"].astype(np.uint64, casting="safe"),
        fingerprint_version=int(record.get("fingerprint_version", 1)),
    )


def _split(arrays: dict[str, Array], name: str, classes: int) -> Split:
    images = arrays[f"{name}_images"].astype(np.uint8, casting="safe")
    labels = arrays[f"{name}_labels"].astype(np.int64, casting="safe")
    if images.ndim != 3 or labels.shape != images.shape[:1]:
        raise ValueError(f"the {name} images do not match their labels")
    if labels.min() < 0 or labels.max() >= classes:
        raise ValueError(f"the {name} labels do not match the classes")
    return Split(images, labels)


def _readings(arrays: dict[str, Array], kind: str, held_out: HeldOut | None) -> dict[str, Array]:
    if held_out is None:
        return {}
    readings = {}
    for name, split in (("validation", held_out.validation), ("test", held_out.test)):
        if f"{name}_{kind}" in arrays:
            values = np.asarray_chkfinite(arrays[f"{name}_{kind}"], np.float32)
            readings[name] = values.reshape(len(split), -1)
    return readings
