"""The name by which a workspace knows a bench file.

A bench's calibration, latch, service and results all go by its name, so two files must never share one. The
first file to ask for a name gets it, and a second `table.toml` becomes `table-2`. A file that has moved is
recognised by its hardware, and keeps its name. A file that came in a bundle shares its name with a user's own
file for the same hardware.
"""

import itertools
import re
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel

from labctl.devices.presets import preset_names
from labctl.files import home, write_file

# The prefix keeps a bench called "aux" or "con" legal on Windows.
FOLDER_PREFIX = "bench-"
CLAIM_FILE = "bench.json"
# The workspace's folder for bench files that came in bundles.
IMPORTED_FOLDER = "imported-benches"
# Leaves room for a number, within the 64 characters of a name.
MAX_STEM = 58


class Claim(BaseModel):
    """What ties a bench's folder in the workspace to one bench file."""

    version: Literal[1] = 1
    # The name in the file, or else the one that comes from the file's own name.
    stated_name: str
    file: str
    # A hash of the devices and optics that the file describes.
    hardware: str


def benches_folder() -> Path:
    """Returns the folder of the workspace that holds every bench's state."""
    return home() / "benches"


def state_folder(name: str) -> Path:
    """Returns the folder for the state of the bench that the workspace knows as `name`."""
    return benches_folder() / f"{FOLDER_PREFIX}{name}"


def name_from_file(path: Path) -> str:
    """Returns a legal bench name that is as like the file's own name as it can be."""
    composed = unicodedata.normalize("NFC", path.stem)
    legal = re.sub(r"[^\w .+()-]", "_", composed)
    return legal.lstrip(" .+()-")[:64] or "bench"


def is_imported(file: str | None) -> bool:
    """Returns whether a bench file lies where `labctl bundle import` put it, in this workspace or another."""
    return file is not None and Path(file).parent.name.casefold() == IMPORTED_FOLDER


def is_same_file(first: str | Path, second: str | Path) -> bool:
    """Returns whether two paths lead to one file, or are one path to a file that is gone."""
    try:
        return Path(first).samefile(second)
    except OSError:
        return Path(first).resolve() == Path(second).resolve()


def claim_name(claim: Claim) -> str:
    """Returns the workspace's name for a bench file, and records it if the workspace can be written to."""
    claims = read_claims()
    name = _choose_name(claim, claims)
    if claims.get(name) == claim or not Path(claim.file).exists():
        return name
    if name in claims and is_imported(claim.file) and not is_imported(claims[name].file):
        # The user's own file for this bench keeps the claim.
        return name
    # A full or read-only disk must stop neither a listing nor the darkening of a table.
    with suppress(OSError):
        benches_folder().mkdir(parents=True, exist_ok=True)
        with FileLock(benches_folder() / "names.lock"):
            claims = read_claims()
            name = _choose_name(claim, claims)
            if name in claims and name == claim.stated_name:
                # These settings bear the workspace's name already, in place of the file's.
                claim = claim.model_copy(update={"stated_name": claims[name].stated_name})
            if claims.get(name) != claim:
                write_file(state_folder(name) / CLAIM_FILE, claim.model_dump_json())
    return name


def read_claims() -> dict[str, Claim]:
    """Returns which file each bench of the workspace is, by the bench's name."""
    claims = {}
    for path in sorted(benches_folder().glob(f"{FOLDER_PREFIX}*/{CLAIM_FILE}")):
        with suppress(OSError, ValueError):
            name = unicodedata.normalize("NFC", path.parent.name.removeprefix(FOLDER_PREFIX))
            claims[name] = Claim.model_validate_json(path.read_bytes())
    return claims


def _choose_name(claim: Claim, claims: dict[str, Claim]) -> str:
    for name, known in claims.items():
        if claim.stated_name in (name, known.stated_name) and is_same_file(known.file, claim.file):
            return name
    moved = [name for name, known in claims.items() if _has_moved(name, known, claim)]
    if moved:
        # Of several alike, the one that lay in a folder of the same name is the likeliest.
        folder = Path(claim.file).parent.name
        return max(moved, key=lambda name: Path(claims[name].file).parent.name == folder)
    taken = {name.casefold() for name in (*claims, *preset_names())}
    if claim.stated_name.casefold() not in taken:
        # A folder that labctl 0.1.0 left has no claim, and so goes to the first file of its name.
        return claim.stated_name
    numbered = (f"{claim.stated_name[:MAX_STEM]}-{number}" for number in itertools.count(2))
    return next(name for name in numbered if name.casefold() not in taken and not state_folder(name).exists())


def _has_moved(name: str, known: Claim, claim: Claim) -> bool:
    if known.hardware != claim.hardware:
        return False
    same_name = claim.stated_name in (name, known.stated_name)
    if not Path(claim.file).exists():
        # A running program read these settings before their file was moved.
        return same_name
    if is_imported(claim.file):
        return same_name
    if is_imported(known.file):
        # A folder of its own name that has no claim was left by labctl 0.1.0, and is this file's.
        folder = state_folder(claim.stated_name)
        return same_name and (not folder.exists() or (folder / CLAIM_FILE).exists())
    renamed = all(each.stated_name == name_from_file(Path(each.file)) for each in (known, claim))
    return (same_name or renamed) and not Path(known.file).exists()
