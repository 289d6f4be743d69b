"""Checks everything in a bundle, before any of it is stored."""

import io
import re
import zipfile
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any

from labctl.devices.config import BenchConfig
from labctl.exchange.bundles.archive import BundleReader
from labctl.exchange.bundles.bench_files import read_bench
from labctl.exchange.bundles.manifest import MANIFEST, CalibrationEntry, MaskEntry, MeasurementEntry
from labctl.store.calibration import Calibration
from labctl.store.calibrations import DOCUMENT, StepResult, read_result
from labctl.store.catalogue import read_record, require_legal_name
from labctl.store.mask import HeldOut, Mask
from labctl.store.masks import held_out_hash, read_held_out, read_mask
from labctl.store.measurement import Measurement
from labctl.store.measurements import ARRAYS, JSON_PARTS, KEY, LARGEST_INTEGER, decoded_part

# Measurements share most of their parts, so this many are kept decoded.
PARTS_KEPT = 32


@dataclass(frozen=True)
class BundledMask:
    """A mask's entry in a bundle, its record under the name that it had, and its held-out images."""

    entry: MaskEntry
    record: dict[str, Any]
    held_out: HeldOut | None


@dataclass(frozen=True)
class Contents:
    """What a bundle holds, checked. Results go by their member, and benches by their name in the bundle."""

    masks: list[BundledMask]
    results: dict[str, StepResult]
    benches: dict[str, BenchConfig | None]


def checked_contents(reader: BundleReader) -> Contents:
    """Reads all that a bundle's manifest names, and writes nothing.

    Raises:
        LabctlError: Something is damaged, too large, or from a newer labctl, or names what the bundle lacks.
    """
    manifest = reader.manifest
    contents = Contents(
        masks=[_checked_mask(reader, entry) for entry in manifest.masks],
        results={entry.file: _checked_result(reader, entry) for entry in manifest.calibrations},
        benches={entry.name: read_bench(reader, entry) for entry in manifest.benches},
    )
    _check_measurements(reader)
    with reader.checking(MANIFEST):
        _check_names(reader, contents)
    return contents


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def _checked_mask(reader: BundleReader, entry: MaskEntry) -> BundledMask:
    require_legal_name(entry.name)
    label = reader.label(entry.file)
    content = reader.read_npz(entry.file)
    with reader.checking(entry.file):
        record = read_record(label, content)
        record["name"] = entry.name
        _require(isinstance(record["versions"], dict), "it does not say what made it")
        datetime.fromisoformat(record["created"])
        held_out = None
        if record["data"] is not None:
            images = reader.read_npz(str(entry.held_out))
            held_out = read_held_out(reader.label(str(entry.held_out)), images, record["data"])
            _require(
                held_out_hash(held_out) == record["data"]["content_hash"], "its images are another mask's"
            )
        content.seek(0)
        _check_readings(read_mask(label, content, record, held_out))
    return BundledMask(entry, record, held_out)


def _check_readings(mask: Mask) -> None:
    for readings in (mask.readings, mask.twin_readings):
        for split, values in readings.items():
            images = getattr(mask.held_out, split).images
            _require(values.ndim == 2 and len(values) == len(images), "its readings do not match its images")


def _checked_result(reader: BundleReader, entry: CalibrationEntry) -> StepResult:
    content = reader.read_npz(entry.file)
    label = reader.label(entry.file)
    with reader.checking(entry.file):
        result = read_result(label, content)
        StepResult.time_of(entry.id)
        datetime.fromisoformat(result.created)
        calibration = calibration_in(content, str(label))
        _require((result.id, result.calibration) == (entry.id, calibration.id), "it does not match its id")
    return result


def calibration_in(content: io.BytesIO, source: str) -> Calibration:
    """Returns the calibration in the `content` of a result's file. `source` names it in a LabctlError."""
    with zipfile.ZipFile(content) as archive:
        return Calibration.from_document(archive.read(DOCUMENT), source)


def _check_measurements(reader: BundleReader) -> None:
    @lru_cache(maxsize=PARTS_KEPT)
    def decoded(name: str, member: str) -> Any:
        return decoded_part(name, reader.read(member))

    for number, entry in enumerate(reader.manifest.measurements, 1):
        with reader.checking(f"measurement {number}"):
            _require(
                entry.parts.keys() - {KEY} == {*JSON_PARTS, *ARRAYS}, "it has other parts than it should"
            )
            parts = {name: decoded(name, member) for name, member in entry.parts.items()}
            parts.pop(KEY, None)
            _check_measurement(entry, Measurement(**entry.figures.summary(), **parts))
        if entry.frames:
            reader.verify(entry.frames)


def _check_measurement(entry: MeasurementEntry, measurement: Measurement) -> None:
    _require(re.fullmatch("[0-9a-f]{32}", measurement.uid or ""), "it has no uid")
    datetime.fromisoformat(measurement.taken_at)
    counts = [value for value in entry.figures.summary().values() if isinstance(value, int)]
    _require(all(0 <= count <= LARGEST_INTEGER for count in counts), "a count is out of range")
    _require(isinstance(measurement.provenance, dict), "it has no provenance")
    for name in ARRAYS:
        values = getattr(measurement, name)
        _require(values.dtype.kind in "iuf" and len(values) == measurement.images, f"its {name} do not fit")
    _require(measurement.sim_readings.ndim == measurement.bench_readings.ndim == 2, "its readings do not fit")
    labels = measurement.labels
    _require(labels.min() >= 0 and labels.max() < len(measurement.class_names), "its labels do not fit")


def _check_names(reader: BundleReader, contents: Contents) -> None:
    """Every mask and bench that a record names must be in the bundle, or it could mean one of this PC."""
    figures = [entry.figures for entry in reader.manifest.measurements]
    masks = {(mask.entry.name.casefold(), mask.record["content_hash"]) for mask in contents.masks}
    _require(all((each.mask.casefold(), each.mask_hash) in masks for each in figures), "a mask is missing")
    named = {each.bench for each in figures} | {result.bench for result in contents.results.values()}
    named |= {mask.record["origin"]["bench"] for mask in contents.masks if "bench" in mask.record["origin"]}
    _require(named <= contents.benches.keys(), "a bench is missing")
    calibrations = {None, *(result.calibration for result in contents.results.values())}
    _require(all(each.calibration in calibrations for each in reader.manifest.benches), "a result is missing")
