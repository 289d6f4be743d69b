"""Adding a bundle's masks, calibration results and measurements to the workspace, each at most once.

Call these under `workspace_lock`, with contents that have been checked. `benches` gives this workspace's name
for each bench of the bundle.
"""

import io
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from labctl.errors import LabctlError
from labctl.exchange.bundles.archive import BundleReader
from labctl.exchange.bundles.contents import PARTS_KEPT, BundledMask
from labctl.exchange.bundles.private_values import shareable_data, shareable_provenance
from labctl.files import write_atomically
from labctl.store.calibrations import StepResult
from labctl.store.catalogue import free_name, mask_paths, masks_folder, readable_masks
from labctl.store.database import writing
from labctl.store.frames import SavedFrames, frames_path
from labctl.store.mask_names import Record, absent_label, is_same_mask, reclaim_records, release_name
from labctl.store.masks import save_held_out
from labctl.store.measurement_format import MEASUREMENTS
from labctl.store.measurements import KEY, database_path, insert_parts, saved_under
from labctl.store.records import store_with_changes

# Leaves room for a number, within the 100 characters of a name.
MAX_STEM = 95


def merge_frames(reader: BundleReader) -> None:
    """Stores the saved frames that the workspace lacks. If one file is refused, none is kept.

    Raises:
        LabctlError: A file of frames is damaged, or is from a newer labctl.
    """
    written = []
    try:
        for entry in reader.manifest.measurements:
            path = frames_path(str(entry.figures.uid))
            if entry.frames is None or path.exists():
                continue
            with write_atomically(path) as file:
                reader.copy(entry.frames, file)
                file.flush()
                _require_frames(Path(file.name), reader)
            written.append(path)
    except Exception:
        for path in written:
            path.unlink()
        raise


def merge_results(reader: BundleReader, results: Mapping[str, StepResult], benches: Mapping[str, str]) -> int:
    """Stores the calibration results, given by their member, that the workspace lacks. Returns how many."""
    added = 0
    for member, result in results.items():
        if not result.file.exists():
            store_with_changes(io.BytesIO(reader.read(member)), result.file, {"bench": benches[result.bench]})
            added += 1
    return added


def merge_masks(
    reader: BundleReader, masks: Sequence[BundledMask], benches: Mapping[str, str]
) -> tuple[dict[str, str], list[str]]:
    """Stores the masks that the workspace lacks, parents first, each under a name that is free.

    Returns:
        This workspace's name for each mask, by its name in the bundle; and the names of the new ones.
    """
    stored = readable_masks()
    names: dict[str, str] = {}
    added = []
    for mask in masks:
        record = mask.record
        if mask.held_out:
            save_held_out(mask.held_out)
        name = _stored_as(record, stored)
        if name is None:
            name = record["name"]
            if name.casefold() in mask_paths():
                name = free_name(name[:MAX_STEM].rstrip(".+=-"))
            release_name(name, record["content_hash"])
            changes = {"data": shareable_data(record), "origin": _local_origin(record, stored, benches)}
            content = io.BytesIO(reader.read(mask.entry.file))
            store_with_changes(content, masks_folder() / f"{name}.npz", changes)
            added.append(name)
            stored.append({**record, **changes, "name": name})
        reclaim_records(name, record["content_hash"], stored)
        names[record["name"]] = name
    return names, added


def merge_measurements(reader: BundleReader, masks: Mapping[str, str], benches: Mapping[str, str]) -> int:
    """Stores, in one transaction, the measurements that the workspace lacks. Returns how many.

    `masks` gives this workspace's name for each mask of the bundle.
    """
    if not reader.manifest.measurements:
        return 0

    @lru_cache(maxsize=PARTS_KEPT)
    def part(name: str, member: str) -> bytes:
        content = reader.read(member)
        return shareable_provenance(content) if name == "provenance" else content

    local_names = {name.casefold(): local for name, local in masks.items()}
    added = 0
    with writing(database_path(), MEASUREMENTS) as database:
        for entry in reader.manifest.measurements:
            figures = entry.figures
            if database.execute("SELECT 1 FROM measurements WHERE uid = ?", (figures.uid,)).fetchone():
                continue
            mask = local_names[figures.mask.casefold()]
            parts = {name: part(name, member) for name, member in entry.parts.items()}
            # The same file of readings may have been imported in both workspaces.
            if KEY not in parts or not saved_under(database, parts[KEY]):
                insert_parts(database, replace(figures, mask=mask, bench=benches[figures.bench]), parts)
                added += 1
    return added


def _require_frames(path: Path, reader: BundleReader) -> None:
    try:
        SavedFrames(path).close()
    except LabctlError as error:
        raise LabctlError(
            f"{reader.path} holds saved frames that are damaged, or are from a newer labctl. Export it again "
            "with --without-frames."
        ) from error


def _stored_as(record: Record, stored: Sequence[Record]) -> str | None:
    """Returns the name of a stored mask that has the same phases, images and calibration, if there is one."""
    equal = [other for other in stored if _substance(other) == _substance(record)]
    if not equal:
        return None
    best = max(equal, key=lambda other: (is_same_mask(other, record), other["name"] == record["name"]))
    return str(best["name"])


def _substance(record: Record) -> tuple[Any, ...]:
    images = record["data"] and record["data"].get("content_hash")
    return record["content_hash"], images, record["origin"].get("calibration")


def _local_origin(record: Record, stored: Sequence[Record], benches: Mapping[str, str]) -> dict[str, Any]:
    """Returns a mask's origin with this workspace's names. Here the bundle's names may mean other things."""
    origin = dict(record["origin"])
    if "bench" in origin:
        origin["bench"] = benches[origin["bench"]]
    if "parent" in origin:
        parents = [other["name"] for other in stored if other["content_hash"] == origin["parent_hash"]]
        if not parents:
            origin["parent"] = _elsewhere(origin["parent"], origin["parent_hash"])
        elif origin["parent"] not in parents:
            origin["parent"] = parents[-1]
    if origin.get("started_from"):
        origin["started_from"] = _elsewhere(origin["started_from"], "")
    return origin


def _elsewhere(name: str, content_hash: str) -> str:
    is_label = name.endswith(")")
    return name if is_label else absent_label(name, content_hash, "elsewhere")
