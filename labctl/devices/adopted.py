"""The calibration that a bench keeps for all its clients. The bench itself applies only its timing."""

import hashlib
import json
import zipfile
from pathlib import Path
from typing import Any

from pydantic import Field

from labctl.devices.control import BenchStatus, Timing
from labctl.errors import LabctlError
from labctl.files import write_atomically
from labctl.settings import Settings, first_difference

# Of what a device says about itself. A new firmware or library leaves it the same device.
IDENTIFYING = ("model", "serial", "monitor", "device", "seed")
ADOPTED_FILE = "calibration.zip"
DAMAGE = (zipfile.BadZipFile, KeyError, ValueError, LabctlError)


def table_key(status: BenchStatus) -> dict[str, Any]:
    """Returns all that a calibration is valid for: the optics, and the camera's and panels' identities.

    A camera's crop, binning and gain are among its options, and so are included.
    """
    key = status.config.hardware()
    for name in ("camera", *status.config.slms):
        identity = status.identities[name]
        key[f"device {name}"] |= {word: value for word, value in identity.items() if word in IDENTIFYING}
    key["device camera"] |= {"shape_px": list(status.camera_shape), "saturation": status.saturation_level}
    return key


def table_hash(status: BenchStatus) -> str:
    """Returns 16 hexadecimal digits that change whenever `table_key` does."""
    return hashlib.sha256(json.dumps(table_key(status), sort_keys=True).encode()).hexdigest()[:16]


class CalibrationHeader(Settings):
    """What the bench itself needs to know of a stored calibration."""

    version: int = Field(1, le=1)
    id: str
    timing: Timing | None
    table: dict[str, Any]


def read_adopted(path: Path) -> tuple[CalibrationHeader, bytes]:
    """Returns the header and the document in a bench's calibration file. Raises one of `DAMAGE`."""
    with zipfile.ZipFile(path) as archive:
        header = CalibrationHeader.parse(json.loads(archive.read("label.json")), "its header")
        return header, archive.read("document")


class ActiveCalibration:
    """The calibration in use on a bench. One that is damaged or was made on another table is set aside.

    Args:
        folder: The bench's folder in the workspace.
        table: What `table_key` returns for the bench as it is now.
    """

    def __init__(self, folder: Path, table: dict[str, Any]) -> None:
        self._path = folder / ADOPTED_FILE
        self._table = table
        self.id: str | None = None
        self.timing: Timing | None = None
        self.document: bytes | None = None
        # Why the calibration on disk is not in use.
        self.set_aside: str | None = None
        if self._path.exists():
            self._load()

    def replace(self, calibration_id: str | None, timing: Timing | None, document: bytes) -> None:
        """Stores a calibration and puts it in use. An id of None ends the one in use."""
        if calibration_id is None:
            self._path.unlink(missing_ok=True)
        else:
            with write_atomically(self._path) as file, zipfile.ZipFile(file, "w") as archive:
                header = CalibrationHeader(id=calibration_id, timing=timing, table=self._table)
                archive.writestr("label.json", header.model_dump_json())
                archive.writestr("document", document)
        self.id = calibration_id
        self.timing = timing
        self.document = document or None
        self.set_aside = None

    def _load(self) -> None:
        try:
            header, document = read_adopted(self._path)
        except DAMAGE as error:
            self.set_aside = f"{self._path} is damaged or from a newer labctl ({error})"
            return
        if changed := first_difference(header.table, self._table):
            self.set_aside = f"calibration {header.id} was made with another `{changed}`"
        else:
            self.id = header.id
            self.timing = header.timing
            self.document = document
