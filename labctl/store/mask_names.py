"""Keeps the records that name a mask from coming to mean another mask.

Measurements name their mask, and a mask names the one that it was adapted or trained from. When a mask is
renamed they follow it. When it is deleted they get a label that no mask can have, so its name is free again.

A former name leaves a small file in `masks/.former/`. Whoever takes that name next first mends any record
that still has it, such as one that an interruption left or that a running command stored later.

Call everything that changes a record under `workspace_lock`.
"""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from labctl.files import write_file
from labctl.store.catalogue import masks_folder, readable_masks
from labctl.store.measurement_rows import hashes_measured_as, names_measured_with, relabel_mask
from labctl.store.records import store_with_changes

Record = Mapping[str, Any]
HASH_DIGITS = 6


class _FormerName(BaseModel):
    """Which mask had a name. Its hash and its time of making tell it from all others, whatever its name."""

    version: Literal[1] = 1
    name: str
    content_hash: str
    created: str


def absent_label(name: str, content_hash: str, why: Literal["deleted", "elsewhere"] = "deleted") -> str:
    """Returns what records call a mask that the workspace lacks, such as "run42 (deleted 3fa2c1)"."""
    remark = f"{why} {content_hash[:HASH_DIGITS]}".strip()
    return f"{name} ({remark})"


def is_same_mask(first: Record, second: Record) -> bool:
    """Returns whether two records are copies of one stored mask, under any names."""
    return all(first[key] == second[key] for key in ("content_hash", "created"))


def children_of(name: str, content_hash: str, records: Sequence[Record]) -> list[Record]:
    """Returns those of `records` that were adapted or trained from the mask of this name and hash."""
    return [record for record in records if _key_that_names(name, content_hash, record)]


def redirect(name: str, content_hash: str, label: str, records: Sequence[Record]) -> None:
    """Makes the measurements and the children, among `records`, of one mask call it `label`."""
    relabel_mask(name, content_hash, label)
    for record in records:
        if key := _key_that_names(name, content_hash, record):
            path = masks_folder() / f"{record['name']}.npz"
            store_with_changes(path, path, {"origin": record["origin"] | {key: label}})


def reclaim_records(name: str, content_hash: str, records: Sequence[Record]) -> None:
    """Gives a mask that is back in the workspace the records that knew it as deleted or elsewhere."""
    labels = names_measured_with(content_hash)
    for record in records:
        if record["origin"].get("parent_hash") == content_hash:
            labels.add(record["origin"]["parent"])
    stored_names = {record["name"].casefold() for record in records}
    for label in sorted(labels):
        if label.casefold() not in stored_names:
            redirect(label, content_hash, name, records)


def note_former_name(record: Record) -> None:
    """Remembers which mask had a name. Call it before that mask's file goes."""
    former = _FormerName(name=record["name"], content_hash=record["content_hash"], created=record["created"])
    write_file(_former_file(record["name"]), former.model_dump_json())


def release_former_name(name: str) -> None:
    """Prepares a free `name` for a new mask, if a mask that was renamed or deleted had it before."""
    path = _former_file(name)
    if not path.exists():
        return
    try:
        former = _FormerName.model_validate_json(path.read_bytes())
    except ValueError:
        _label_as_deleted(name)
    else:
        records = readable_masks()
        label = absent_label(former.name, former.content_hash)
        for record in records:
            if is_same_mask(record, former.model_dump()):
                label = record["name"]
        redirect(former.name, former.content_hash, label, records)
    path.unlink()


def release_name(name: str, content_hash: str) -> None:
    """Prepares a free `name` for the mask with this hash, even if an earlier mask was deleted by hand."""
    release_former_name(name)
    _label_as_deleted(name, except_hash=content_hash)


def _label_as_deleted(name: str, except_hash: str = "") -> None:
    for content_hash in hashes_measured_as(name) - {except_hash}:
        redirect(name, content_hash, absent_label(name, content_hash), readable_masks())


def _key_that_names(name: str, content_hash: str, record: Record) -> str | None:
    origin = record["origin"]
    if str(origin.get("parent", "")).casefold() == name.casefold():
        return "parent" if origin.get("parent_hash") == content_hash else None
    # A mask of another workspace was started from a mask of that workspace.
    if str(origin.get("started_from", "")).casefold() == name.casefold() and not origin.get("imported"):
        return "started_from"
    return None


def _former_file(name: str) -> Path:
    digest = hashlib.sha256(name.casefold().encode()).hexdigest()
    return masks_folder() / ".former" / f"{digest[:32]}.json"
