"""Finds the files of labctl's own that nothing in the workspace refers to.

A file counts as labctl's only by its folder, the form of its name and, where it has one, its record.
"""

import re
import time
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from labctl.devices.names import IMPORTED_FOLDER
from labctl.files import home
from labctl.housekeeping.calibrations import files_of, results_in_use
from labctl.housekeeping.own_files import own_pictures, pictures_folder
from labctl.store.calibrations import StepResult, read_results, with_foundations
from labctl.store.catalogue import list_masks
from labctl.store.frames import frames_folder
from labctl.store.masks import held_out_folder
from labctl.store.measurement_rows import calibrations_measured_with, ids_by_uid
from labctl.wording import counted

# A running command may be about to use a file that is younger than this.
SETTLED_AFTER_S = 3600
HASH = "[0-9a-f]{32}"
# The folders that labctl writes in. `data/` is left out on purpose, and so are the keys.
WRITTEN_FOLDERS = (
    "masks",
    "held-out",
    "calibrations",
    "campaigns",
    "benches",
    "checkpoints",
    "pictures",
    "frames",
    IMPORTED_FOLDER,
)


@dataclass(frozen=True)
class Unused:
    """Files of one kind that nothing refers to, in the order in which to delete them."""

    description: str
    files: list[Path]


def find_unused() -> tuple[list[Unused], list[str]]:
    """Returns each kind of unused file that the workspace has, and a sentence for each kind passed over.

    Raises:
        LabctlError: The file of measurements is damaged, so nothing can be known to be unused.
    """
    records = list_masks()
    results, unreadable = read_results()
    unreadable_masks = [record["error"] for record in records if "error" in record]
    kinds = [_checkpoints(), _frames(), _pictures(records), _partial_files()]
    passed_over = []
    # A file that cannot be read may refer to anything.
    if unreadable_masks:
        passed_over.append(f"All held-out images stay until this is mended: {unreadable_masks[0]}")
    else:
        kinds.insert(0, _held_out(records))
    if errors := unreadable_masks + unreadable:
        passed_over.append(f"All calibration results stay until this is mended: {errors[0]}")
    else:
        kinds.insert(0, _calibrations(records, results))
    return [kind for kind in kinds if kind.files], passed_over


def _calibrations(records: Sequence[dict[str, Any]], results: Sequence[StepResult]) -> Unused:
    wanted = {*results_in_use(), *calibrations_measured_with()}
    wanted |= {record["origin"].get("calibration") for record in records}
    # A bench that another PC serves keeps its calibration there, and one being calibrated has not got it yet.
    newest = {result.bench.casefold(): result.id for result in results if result.adopted}
    wanted |= set(newest.values())
    wanted |= {result.id for result in results if not result.adopted and not _is_settled(result.file)}
    kept = {result.id for result in with_foundations(wanted, results)}
    unused = [result for result in results if result.id not in kept]
    description = f"{counted(len(unused), 'calibration result')} that no bench, mask or measurement uses"
    return Unused(description, files_of(unused))


def _held_out(records: Sequence[dict[str, Any]]) -> Unused:
    used = {record["data"].get("content_hash") for record in records if record["data"]}
    files = []
    for path in _named(held_out_folder(), rf"{HASH}\.npz"):
        if path.stem not in used and _has_member(path, "trained_on.npy"):
            files.append(path)
    return Unused(f"{counted(len(files), 'set')} of held-out images that no mask uses", files)


def _frames() -> Unused:
    # Listed first, since a measurement is stored before its frames are.
    candidates = _named(frames_folder(), rf"{HASH}\.npz")
    stored = ids_by_uid()
    files = [path for path in candidates if path.stem not in stored and _has_member(path, "record.json")]
    return Unused(f"the saved frames of {counted(len(files), 'deleted measurement')}", files)


def _checkpoints() -> Unused:
    folder = home() / "checkpoints"
    jobs = [[path] for path in _named(folder, rf"{HASH}\.pt")]
    for stages in sorted(folder.glob("*/")):
        if re.fullmatch(HASH, stages.name) and not stages.is_symlink():
            jobs.append(_named(stages, r"[\w.-]+\.pt"))
    abandoned = [files for files in jobs if files and all(map(_is_settled, files))]
    description = f"the checkpoints of {counted(len(abandoned), 'interrupted training')}"
    return Unused(description, [path for files in abandoned for path in files])


def _pictures(records: Sequence[dict[str, Any]]) -> Unused:
    names = {record["name"].casefold() for record in records}
    others = [path for path in _named(pictures_folder(), r".+\.png") if path.stem.casefold() not in names]
    files = own_pictures(filter(_is_settled, others))
    return Unused(f"{counted(len(files), 'picture')} that labctl drew, of no stored mask", files)


def _partial_files() -> Unused:
    files = []
    for folder in WRITTEN_FOLDERS:
        for path in sorted((home() / folder).rglob(".*.partial")):
            if _is_plain_file(path, rf"\.{HASH}\.partial") and _is_settled(path):
                files.append(path)
    return Unused(f"{counted(len(files), 'file')} that an interruption left half written", files)


def _named(folder: Path, pattern: str) -> list[Path]:
    return [path for path in sorted(folder.glob("*")) if _is_plain_file(path, pattern)]


def _is_plain_file(path: Path, pattern: str) -> bool:
    return bool(re.fullmatch(pattern, path.name)) and path.is_file() and not path.is_symlink()


def _is_settled(path: Path) -> bool:
    with suppress(FileNotFoundError):
        return time.time() - path.stat().st_mtime > SETTLED_AFTER_S
    return False


def _has_member(path: Path, member: str) -> bool:
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return member in archive.namelist()
    return False
