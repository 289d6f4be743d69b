"""What is known of a bench, and its calibration, without opening any of its devices."""

import json
import zipfile
from typing import Any

from labctl.devices.adopted import IDENTIFYING, ActiveCalibration, table_key
from labctl.devices.config import BenchConfig
from labctl.devices.control import BenchStatus


def stored_status(config: BenchConfig) -> tuple[BenchStatus, bytes | None]:
    """Returns the bench's status, and the document of the calibration that it has adopted, if any.

    The devices are taken to be those that the calibration was made with. If the bench file has changed since
    then, the calibration is set aside, as the service would do. With no calibration, the camera's fields
    of the status hold placeholders.
    """
    table = _calibrated_table(config)
    identities = {}
    for name in ("camera", *config.slms):
        device = table.get(f"device {name}", {})
        identities[name] = {key: device[key] for key in IDENTIFYING if key in device}
    camera = table.get("device camera", {})
    status = BenchStatus(
        config=config,
        identities=identities,
        camera_shape=camera.get("shape_px", config.neurons),
        saturation_level=camera.get("saturation", 0),
        exposure_range_s=(0, 0),
        shown={},
        label=None,
    )
    adopted = ActiveCalibration(config.state_dir, table_key(status))
    calibration = {"calibration": adopted.id, "calibration_set_aside": adopted.set_aside}
    return status.model_copy(update=calibration), adopted.document


def _calibrated_table(config: BenchConfig) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(config.state_dir / "calibration.zip") as archive:
            return dict(json.loads(archive.read("label.json"))["table"])
    except (FileNotFoundError, zipfile.BadZipFile, KeyError, ValueError):
        # `ActiveCalibration` reports a damaged file.
        return {}
