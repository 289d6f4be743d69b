"""Which masks the workspace has. Reads only their records, so listing needs no numpy."""

import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from filelock import FileLock

from labctl.errors import LabctlError, did_you_mean, require_known_format
from labctl.files import WriteError, cause_of_failed_write, home

# Version 2 added the electronics and the geometry's later keys. Version 1 reads as it is.
FORMAT_VERSION = 2
RECORD = "record.json"
MAX_NOTE = 2000

# What a listing reads of a record.
_RECORD_TYPES: dict[str, Any] = {
    "content_hash": str,
    "created": str,
    "accuracy": float | None,
    "roughness": float,
    "efficiency": float | None,
    "geometry": dict,
    "origin": dict,
    "data": dict | None,
    "balanced_accuracy": float | None,
    "parent_accuracy": float | None,
    "head_size": int,
    "flat_accuracy": float | None,
    "typical_gap": float | None,
    "note": str,
}
# What a record that is too old to have these keys gets.
_LATER_VALUES = {
    "balanced_accuracy": None,
    "parent_accuracy": None,
    "head_size": 0,
    "flat_accuracy": None,
    "typical_gap": None,
    "note": "",
}
_NAME = re.compile(r"\w([\w.+=-]{0,98}\w)?")
_RESERVED_ON_WINDOWS = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def masks_folder() -> Path:
    """Returns the workspace's folder of masks, which may not exist yet."""
    return home() / "masks"


@contextmanager
def workspace_lock() -> Iterator[None]:
    """Waits until no other process is storing a mask, tidying up or importing, and keeps them out meanwhile.

    The lock dies with its process. Raises WriteError if the workspace cannot be written.
    """
    try:
        masks_folder().mkdir(parents=True, exist_ok=True)
        lock = FileLock(masks_folder() / ".lock").acquire()
    except OSError as error:
        raise WriteError(f"Cannot write in {home()}: {cause_of_failed_write(error, home())}.") from error
    with lock:
        yield


def mask_paths() -> dict[str, Path]:
    """Returns the masks' files by name in lower case, since some file systems ignore case."""
    # No mask's name starts with a dot. macOS leaves a `._NAME` beside each file that it copies.
    return {path.stem.casefold(): path for path in sorted(masks_folder().glob("[!.]*.npz"))}


def mask_path(name: str) -> Path:
    """Returns the file of the mask of this name, and raises LabctlError if there is none."""
    paths = mask_paths()
    if name.casefold() not in paths:
        hint = did_you_mean(name, (path.stem for path in paths.values()))
        hint = hint or f" There is none yet in {home()}: run `labctl demo`, or see `labctl train --help`."
        raise LabctlError(f"No mask is called {name!r}.{hint}")
    return paths[name.casefold()]


def require_legal_name(name: str) -> None:
    """Raises LabctlError if some system could not store a mask of this name."""
    if not _NAME.fullmatch(name) or _RESERVED_ON_WINDOWS.fullmatch(name):
        raise LabctlError(
            f"{name!r} cannot name a mask: use up to 100 letters, digits and _ . + = -, starting and ending "
            "with a letter or digit, and not a name that Windows reserves."
        )


def require_free_name(name: str) -> None:
    """Raises LabctlError if a mask has this name, or if some system could not store a file of it."""
    require_legal_name(name)
    if name.casefold() in mask_paths():
        raise LabctlError(
            f"A mask called {name!r} exists, and masks never change. Choose another name, or first rename "
            "or delete that mask: see `labctl masks --help`."
        )


def free_name(stem: str, paths: dict[str, Path] | None = None) -> str:
    """Returns the first of `stem`, `stem-2`, `stem-3`, ... that no mask has. `paths` saves a listing."""
    taken = mask_paths() if paths is None else paths
    name = stem
    number = 1
    while name.casefold() in taken:
        number += 1
        name = f"{stem}-{number}"
    return name


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns the errors of reading a damaged or unreadable zip archive into a LabctlError that names it."""
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
        raise LabctlError(f"{path} is truncated or damaged ({error}). Restore it from a copy.") from error
    # zipfile raises RuntimeError for encryption, and for a compression that it does not know.
    except (OSError, RuntimeError) as error:
        raise LabctlError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def read_record(path: Path, content: IO[bytes] | None = None) -> dict[str, Any]:
    """Returns a mask file's record with the mask's `name`, and reads none of its arrays.

    If the file's `content` is given, `path` only names it.

    Raises:
        LabctlError: The file is not a mask, is damaged, or is from a newer labctl.
    """
    with reading(path), zipfile.ZipFile(content or path) as archive:
        record: dict[str, Any] = json.loads(archive.read(RECORD))
        require_known_format(path, record["format_version"], FORMAT_VERSION)
        _require_types(_LATER_VALUES | record, _RECORD_TYPES)
        _require_types(record["geometry"], {"shape": list, "distances_m": list})
        if record["data"] is not None:
            _require_types(record["data"], {"dataset": str})
        if record["origin"].get("recipe") == "adapted" and "parent_accuracy" not in record:
            # labctl 0.1.0 stored the parent's figures as an adapted mask's own.
            record["parent_accuracy"] = record["accuracy"]
            record["accuracy"] = record["origin"].get("predicted_accuracy")
            record["efficiency"] = None
    return {**_LATER_VALUES, **record, "name": path.stem}


def _require_types(values: dict[str, Any], types: dict[str, Any]) -> None:
    for key, kind in types.items():
        if not isinstance(values[key], kind):
            raise TypeError(f"its {key} is {values[key]!r}")


def readable_masks() -> list[dict[str, Any]]:
    """Returns the record of every mask that can be read, oldest first."""
    return [record for record in list_masks() if "error" not in record]


def list_masks() -> list[dict[str, Any]]:
    """Returns every mask's record, oldest first. One that cannot be read has only `name` and `error`."""
    records = []
    for path in mask_paths().values():
        try:
            records.append(read_record(path))
        except LabctlError as error:
            records.append({"name": path.stem, "error": str(error)})
    return sorted(records, key=lambda record: record.get("created", ""))
