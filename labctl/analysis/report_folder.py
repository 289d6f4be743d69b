"""Writes a report's files into a folder, replacing an earlier report's and nobody else's."""

import base64
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from labctl.errors import LabctlError
from labctl.files import write_file
from labctl.settings import Settings

PAGE = "report.html"
MANIFEST = ".labctl-report.json"


class _Manifest(Settings):
    """The SHA-256 of each file that labctl wrote here. One that has been edited since is the user's."""

    version: Literal[1] = 1
    hashes: list[str]


def write_report_files(folder: Path, files: Mapping[str, bytes | None], *, overwrite: bool) -> None:
    """Writes `files`, by name, into `folder`. For a content of None, an earlier report's file is removed.

    Raises:
        LabctlError: A file that labctl did not write would be replaced, and `overwrite` is not set. Nothing
            has been written then. Or the folder cannot be written.
    """
    known = _known_hashes(folder, list(files))
    stale = []
    for name, content in files.items():
        path = folder / name
        if path.is_file() and _hash(path.read_bytes()) in known:
            if content is None:
                stale.append(path)
        elif path.exists() and content is not None and not overwrite:
            raise LabctlError(
                f"{path} exists, and is not as labctl wrote it. Choose another folder, or add --overwrite."
            )
    new = {name: content for name, content in files.items() if content is not None}
    new_hashes = {_hash(content) for content in new.values()}
    # Both reports are listed meanwhile, so that an interruption leaves no file that seems to be the user's.
    _write_manifest(folder, known | new_hashes)
    for name, content in new.items():
        write_file(folder / name, content)
    for path in stale:
        path.unlink()
    _write_manifest(folder, new_hashes)


def _known_hashes(folder: Path, names: list[str]) -> set[str]:
    try:
        return set(_Manifest.model_validate_json((folder / MANIFEST).read_bytes()).hashes)
    except (OSError, ValueError):
        return _hashes_without_manifest(folder, names)


def _hashes_without_manifest(folder: Path, names: list[str]) -> set[str]:
    """Recognises a report of labctl 0.1.0 by its page, which is signed and holds a copy of each PNG."""
    if not (folder / PAGE).is_file():
        return set()
    page = (folder / PAGE).read_bytes()
    if b'<p class="note">Made by labctl ' not in page:
        return set()
    own = [page]
    for name in names:
        png = folder / name
        if png.suffix != ".png" or not png.is_file():
            continue
        if b'base64,%b"' % base64.b64encode(png.read_bytes()) in page:
            own.append(png.read_bytes())
            pdf = png.with_suffix(".pdf")
            if pdf.is_file() and b"/Producer (Matplotlib" in pdf.read_bytes():
                own.append(pdf.read_bytes())
    return {_hash(content) for content in own}


def _write_manifest(folder: Path, hashes: set[str]) -> None:
    write_file(folder / MANIFEST, _Manifest(hashes=sorted(hashes)).model_dump_json())


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
