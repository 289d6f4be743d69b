"""Changing the labels in the record of a mask or a calibration result. Its arrays stay as they are."""

import json
import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from labctl.files import write_atomically
from labctl.store.catalogue import RECORD


def copy_with_changes(source: Path | IO[bytes], target: IO[bytes], changes: Mapping[str, Any]) -> None:
    """Copies a stored npz file into the open file `target`, with new values for some keys of its record."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for member in old.infolist():
            # A new entry has a fixed date, so the same changes always give the same bytes.
            entry = zipfile.ZipInfo(member.filename)
            entry.compress_type = member.compress_type
            if member.filename == RECORD:
                record = json.loads(old.read(member)) | dict(changes)
                new.writestr(entry, json.dumps(record, indent=1))
                continue
            with old.open(member) as content, new.open(entry, "w", force_zip64=True) as copy:
                shutil.copyfileobj(content, copy)


def store_with_changes(source: Path | IO[bytes], path: Path, changes: Mapping[str, Any]) -> None:
    """Writes such a copy to `path`, which may be `source` itself, whole or not at all. Raises WriteError."""
    with write_atomically(path) as file:
        copy_with_changes(source, file, changes)
