"""Calibration results on disk: `calibrations/ID.npz`, written once, each with its frames."""

import json
import secrets
import zipfile
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from labctl.errors import LabctlError, did_you_mean, require_known_format
from labctl.files import home, write_atomically
from labctl.settings import Settings
from labctl.store.calibration import Calibration
from labctl.store.catalogue import RECORD, reading

FORMAT_VERSION = 1
DOCUMENT = "calibration.json"
ID_TIME = "%Y%m%d-%H%M%S"
RESULT_ID = r"[0-9]{8}-[0-9]{6}-[a-z]{1,20}-[0-9a-f]{4}"


class StepResult(Settings):
    """The stored record of one run of a calibration step, whether or not it was adopted."""

    format_version: int = FORMAT_VERSION
    id: str
    created: str
    bench: str
    simulated: bool
    step: str
    # "refresh" for a short recalibration, and otherwise the step.
    plan: str
    # What `before` and `after` measure. Lower is better.
    quality: str
    before: float
    after: float
    # Whether it helped, so that later steps built on it.
    adopted: bool
    frames: int
    flushed_frames: int
    seconds: float
    # The ids of the earlier steps' results, and the wavelength, devices and crop that it holds for.
    depends_on: list[str]
    table: dict[str, Any]
    # Where the planes were taken to be when its frames were taken.
    started_from: dict[str, Any]
    # The id of the calibration that the bench has with it.
    calibration: str
    labctl: str

    @staticmethod
    def new_id(step: str) -> str:
        """Returns a new id for a result of `step`. It starts with the time, in UTC."""
        return f"{datetime.now(UTC):{ID_TIME}}-{step}-{secrets.token_hex(2)}"

    @staticmethod
    def time_of(result_id: str) -> datetime:
        """Returns when the result `result_id` was made, from its id alone."""
        return datetime.strptime("-".join(result_id.split("-")[:2]), ID_TIME).replace(tzinfo=UTC)

    @property
    def file(self) -> Path:
        """Where the result is stored."""
        return calibrations_folder() / f"{self.id}.npz"

    @property
    def picture(self) -> Path:
        """Where the result's picture is kept, once it has been drawn."""
        return calibrations_folder() / f"{self.id}.png"


def save_result(result: StepResult, document: bytes, arrays: dict[str, Any]) -> None:
    """Stores `result` with its calibration's `document` and the step's `arrays`. Raises `WriteError`."""
    with write_atomically(result.file) as file:
        np.savez(file, **arrays)
        with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(RECORD, result.model_dump_json(indent=1))
            archive.writestr(DOCUMENT, document)


def list_results(bench: str | None = None) -> list[StepResult]:
    """Returns the results that can be read, of one bench or of all, oldest first."""
    results = read_results()[0]
    return [result for result in results if bench is None or result.bench.casefold() == bench.casefold()]


def read_results() -> tuple[list[StepResult], list[str]]:
    """Returns every result that can be read, oldest first, and a line that names each file that cannot."""
    results = []
    errors = []
    for path in _paths().values():
        try:
            results.append(read_result(path))
        except LabctlError as error:
            errors.append(str(error))
    return sorted(results, key=lambda result: result.created), errors


def with_foundations(wanted: Collection[str], results: Sequence[StepResult]) -> list[StepResult]:
    """Returns those of `results` that are `wanted`, by either id, and those that they were built on.

    Those are the results of a calibration's other steps, and the calibrations that it follows.

    Raises:
        LabctlError: One of their files is damaged.
    """
    by_id = {result.calibration: result for result in results} | {result.id: result for result in results}
    found = set()
    waiting = list(wanted)
    while waiting:
        result = by_id.get(waiting.pop())
        if result is None or result.id in found:
            continue
        found.add(result.id)
        with reading(result.file), zipfile.ZipFile(result.file) as archive:
            waiting += foundations(archive.read(DOCUMENT))
    return [result for result in results if result.id in found]


def foundations(document: bytes) -> list[str]:
    """Returns the ids of the results that a calibration's `document` needs, without parsing its twin.

    Of the calibrations that it follows, only the first is needed, to compare its twin with another.
    """
    values = json.loads(document)
    return [*values["results"].values(), *values.get("follows", [])[:1]]


def load_result(result_id: str) -> StepResult:
    """Finds a result by its own id, or by that of the calibration that it made.

    Raises LabctlError if there is none, or if its file is damaged.
    """
    paths = _paths()
    if result_id in paths:
        return read_result(paths[result_id])
    results, errors = read_results()
    for result in results:
        if result.calibration == result_id:
            return result
    hint = (
        f" It may be in a file that cannot be read: {errors[0]}" if errors else did_you_mean(result_id, paths)
    )
    raise LabctlError(f"This workspace has no calibration result {result_id!r}.{hint}")


def load_calibration(result_id: str) -> Calibration:
    """Returns the whole calibration as it stood with a result. It takes the same ids as `load_result`."""
    return Calibration.from_document(load_document(result_id), f"Calibration {result_id}")


def load_document(result_id: str) -> bytes:
    """Returns the JSON of a result's calibration. It takes the ids, and raises, as `load_result` does."""
    path = load_result(result_id).file
    with reading(path), zipfile.ZipFile(path) as archive:
        return archive.read(DOCUMENT)


def load_arrays(result_id: str) -> dict[str, NDArray[Any]]:
    """Returns the arrays stored with a result. It takes the ids, and raises, as `load_result` does."""
    path = load_result(result_id).file
    with reading(path), path.open("rb") as file, np.load(file) as arrays:
        return {name: arrays[name] for name in arrays if name not in (RECORD, DOCUMENT)}


def calibrations_folder() -> Path:
    """Returns the workspace's folder of calibration results, which may not exist yet."""
    return home() / "calibrations"


def _paths() -> dict[str, Path]:
    # macOS leaves a hidden `._NAME.npz` beside each file that it copies to another file system.
    return {path.stem: path for path in sorted(calibrations_folder().glob("[!.]*.npz"))}


def read_result(path: Path, content: IO[bytes] | None = None) -> StepResult:
    """Returns the record in a result's file. If the file's `content` is given, `path` only names it.

    Raises:
        LabctlError: The file is damaged, or is from a newer labctl.
    """
    with reading(path), zipfile.ZipFile(content or path) as archive:
        record = json.loads(archive.read(RECORD))
        require_known_format(path, record["format_version"], FORMAT_VERSION)
    return StepResult.parse(record, str(path))
