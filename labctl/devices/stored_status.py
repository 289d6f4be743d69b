"""What is known of a bench, and its calibration, without opening any of its devices."""

from contextlib import suppress

from labctl.devices.adopted import (
    ADOPTED_FILE,
    DAMAGE,
    IDENTIFYING,
    ActiveCalibration,
    read_adopted,
    table_key,
)
from labctl.devices.config import BenchConfig
from labctl.devices.control import BenchStatus


def stored_status(config: BenchConfig) -> tuple[BenchStatus, bytes | None]:
    """Returns the bench's status, and the document of the calibration that it has adopted, if any.

    The devices are taken to be those that the calibration was made with. If the bench file has changed since
    then, the calibration is set aside, as the service would do. With no calibration, the camera's fields
    of the status hold placeholders.
    """
    table = {}
    # `ActiveCalibration` reports a damaged file.
    with suppress(FileNotFoundError, *DAMAGE):
        table = read_adopted(config.state_dir / ADOPTED_FILE)[0].table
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
