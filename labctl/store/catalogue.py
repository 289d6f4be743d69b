"""Which masks the workspace has. Reads only their records, so listing needs no numpy."""

import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from labctl.errors import LabctlError, did_you_mean
from labctl.files import home

FORMAT_VERSION = 1
RECORD = "record.json"

_NAME = re.compile(r"\w([\w.+=-]{0,98}\w)?")
_RESERVED_ON_WINDOWS = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def masks_folder() -> Path:
    return home() / "masks"


def mask_paths() -> dict[str, Path]:
    """By name in lower case: a workspace must survive a move to a file system that ignores case."""
    return {path.stem.casefold(): path for path in sorted(masks_folder().glob("*.npz"))}


def mask_path(name: str) -> Path:
    paths = mask_paths()
    if name.casefold() not in paths:
        hint = did_you_mean(name, (path.stem for path in paths.values()))
        hint = hint or f" There is none yet in {home()}: run `labctl demo` or `labctl train`."
        raise LabctlError(f"No mask is called {name!r}.{hint}")
    return paths[name.casefold()]


def require_free_name(name: str) -> None:
    if not _NAME.fullmatch(name) or _RESERVED_ON_WINDOWS.fullmatch(name):
        raise LabctlError(
            f"{name!r} cannot name a mask: use up to 100 letters, digits and _ . + = -, starting and ending "
            "with a letter or digit, and not a name that Windows reserves."
        )
    if name.casefold() in mask_paths():
        raise LabctlError(f"A mask called {name!r} exists, and masks never change. Choose another name.")


def free_name(stem: str, paths: dict[str, Path] | None = None) -> str:
    """`stem`, or else the first of `stem-2`, `stem-3`, ... that no mask has. `paths` saves a listing."""
    taken, name, number = mask_paths() if paths is None else paths, stem, 1
    while name.casefold() in taken:
        number += 1
        name = f"{stem}-{number}"
    return name


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
        raise LabctlError(f"{path} is truncated or damaged ({error}). Restore it from a copy.") from error


def read_record(path: Path) -> dict[str, Any]:
    with reading(path), zipfile.ZipFile(path) as archive:
        record: dict[str, Any] = json.loads(archive.read(RECORD))
        if record["format_version"] > FORMAT_VERSION:
            raise LabctlError(f"{path} was written by a newer labctl. Upgrade labctl to open it.")
    return {"name": path.stem, **record}


def list_masks() -> list[dict[str, Any]]:
    """Every mask's record, oldest first. One that cannot be read has only `name` and `error`."""
    records = []
    for path in mask_paths().values():
        try:
            records.append(read_record(path))
        except LabctlError as error:
            records.append({"name": path.stem, "error": str(error)})
    return sorted(records, key=lambda record: record.get("created", ""))
