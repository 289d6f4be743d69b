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


def table_key(status: BenchStatus) -> dict[str, Any]:
    """All that a calibration is valid for. A camera's crop, binning and gain are among its options."""
    key = status.config.hardware()
    for name in ("camera", *status.config.slms):
        identity = status.identities[name]
        key[f"device {name}"] |= {word: value for word, value in identity.items() if word in IDENTIFYING}
    key["device camera"] |= {"shape_px": list(status.camera_shape), "saturation": status.saturation_level}
    return key


def table_hash(status: BenchStatus) -> str:
    return hashlib.sha256(json.dumps(table_key(status), sort_keys=True).encode()).hexdigest()[:16]


class CalibrationHeader(Settings):
    version: int = Field(1, le=1)
    id: str
    timing: Timing | None
    table: dict[str, Any]


class ActiveCalibration:
    def __init__(self, folder: Path, table: dict[str, Any]) -> None:
        self._path, self._table = folder / "calibration.zip", table
        self.id: str | None = None
        self.timing: Timing | None = None
        self.document: bytes | None = None
        # Why the calibration on disk is not in use.
        self.set_aside: str | None = None
        if self._path.exists():
            self._load()

    def replace(self, calibration_id: str | None, timing: Timing | None, document: bytes) -> None:
        if calibration_id is None:
            self._path.unlink(missing_ok=True)
        else:
            with write_atomically(self._path) as file, zipfile.ZipFile(file, "w") as archive:
                label = CalibrationHeader(id=calibration_id, timing=timing, table=self._table)
                archive.writestr("label.json", label.model_dump_json())
                archive.writestr("document", document)
        self.id, self.timing, self.document, self.set_aside = calibration_id, timing, document or None, None

    def _load(self) -> None:
        try:
            with zipfile.ZipFile(self._path) as archive:
                label = CalibrationHeader.parse(json.loads(archive.read("label.json")), "its label")
                document = archive.read("document")
        except (zipfile.BadZipFile, KeyError, ValueError, LabctlError) as error:
            self.set_aside = f"{self._path} is damaged or from a newer labctl ({error})"
            return
        if changed := first_difference(label.table, self._table):
            self.set_aside = f"calibration {label.id} was made with another `{changed}`"
        else:
            self.id, self.timing, self.document = label.id, label.timing, document


Adopted = ActiveCalibration
