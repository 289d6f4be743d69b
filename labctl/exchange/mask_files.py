"""Which files, and which arrays in them, are a mask's layers, and in which order."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from labctl.array_files import LOSSLESS_SUFFIXES, Array, is_hidden, natural_order
from labctl.errors import LabctlError, did_you_mean, listed
from labctl.exchange.imported_electronics import electronics_name
from labctl.optics.geometry import MAX_LAYERS

MAX_NAMES_LISTED = 12


def layer_files(paths: Sequence[Path]) -> list[Path]:
    """Returns the files that the paths stand for, in the order of the layers, and then any of electronics.

    A folder or a wildcard gives its files in the order of their numbers. Files that a shell has listed as
    1, 10, 2 are put in that order too. LabctlError is raised if a path gives no file, if a folder's files
    are not one numbered series, or if there are too many.
    """
    files: list[Path] = []
    for path in paths:
        found = _files_in_folder(path) if path.is_dir() else _files_matching(path)
        files += sorted(found, key=lambda file: natural_order(file.name))
    electronics = [file for file in files if electronics_name(file.stem)]
    files = [file for file in files if file not in electronics]
    if not 1 <= len(files) <= MAX_LAYERS:
        raise LabctlError(f"Give from 1 to {MAX_LAYERS} files, not {len(files):,}.")
    if files == sorted(files) and _differ_only_in_numbers([str(file) for file in files]):
        files.sort(key=lambda file: natural_order(str(file)))
    return files + electronics


def choose_layers(path: Path, candidates: list[str], patterns: Sequence[str]) -> list[str]:
    """Returns the names of the arrays in `path` that are layers.

    They come in the order of the `patterns`, and within one pattern in the order of their numbers. With no
    patterns, the `candidates` must be one numbered series. LabctlError is raised if they are not, or if a
    pattern matches none of them.
    """
    candidates = sorted(candidates, key=natural_order)
    if not candidates:
        raise LabctlError(f"{path} has no array that could be a phase mask.")
    if not patterns:
        _require_series(path, candidates, "Name the layers, in order, with --key (wildcards work).")
        return candidates
    chosen = []
    for pattern in patterns:
        matches = [name for name in candidates if _matches(name, pattern)]
        if not matches:
            raise LabctlError(f"{path} has no layer called {pattern!r}.{did_you_mean(pattern, candidates)}")
        chosen += matches
    return chosen


def is_planar(array: Array) -> bool:
    """Returns whether an array holds numbers on two or three axes, as one layer or a stack does."""
    return array.dtype.kind in "buifc" and array.size > 0 and array.squeeze().ndim in (2, 3)


def _files_in_folder(folder: Path) -> list[Path]:
    visible = [file for file in folder.iterdir() if not is_hidden(file)]
    electronics = [file for file in visible if electronics_name(file.stem)]
    # Beside pictures or arrays, a CSV file is more likely a log than a layer.
    for suffixes in ((*LOSSLESS_SUFFIXES, ".npy"), (".csv", ".tsv")):
        found = [file for file in visible if file.suffix.lower() in suffixes and file not in electronics]
        if found:
            _require_series(folder, [file.name for file in found], "List the layers' files in order.")
            return found + electronics
    raise LabctlError(f"{folder} has no pictures, npy files or CSV files.")


def _files_matching(path: Path) -> list[Path]:
    if path.exists():
        return [path]
    found = [file for file in path.parent.glob(path.name) if not is_hidden(file)]
    if not found:
        raise LabctlError(f"{path} does not exist.")
    return found


def _matches(name: str, pattern: str) -> bool:
    # HDF5's own tools join nested names by slashes.
    for spelling in (pattern, pattern.strip("/").replace("/", ".")):
        if name == spelling or fnmatchcase(name, spelling):
            return True
    return False


def _require_series(place: Path, names: list[str], remedy: str) -> None:
    if not _differ_only_in_numbers(names):
        found = listed(sorted(names), MAX_NAMES_LISTED)
        raise LabctlError(f"{place} has {found}: which are layers is ambiguous. {remedy}")


def _differ_only_in_numbers(names: list[str]) -> bool:
    return len({re.sub(r"\d+", "#", name.casefold()) for name in names}) == 1
