"""Switching off automatic exposure and gain on each vendor's camera, which slmsuite does not ensure."""

import re
from collections.abc import Callable
from importlib import import_module
from typing import Any

from labctl.devices.protocols import DeviceError
from labctl_drivers.genicam_nodes import MANUAL, SOFTWARE_TRIGGER

# tisgrabber's codes for success, for a property that the camera lacks, and for one with no such switch.
TISGRABBER_MANUAL = (1, -4, -5)
# Each Micro-Manager adapter has its own spelling of these properties and of their values.
MMCORE_AUTOMATIC = r"(gain|exposure)[-_ ]?auto(ormanual)?|auto[-_ ]?(gain|exposure)"
MMCORE_OFF = ("off", "0", "false", "no", "manual")


def require_manual_control(camera: Any, warnings: list[str]) -> None:
    """Makes sure that an open slmsuite camera does not choose its own exposure or gain.

    A known vendor's settings are read from the camera. Any other class is judged by the `warnings` that it
    logged while opening.

    Raises:
        DeviceError: A setting stays automatic.
    """
    for ancestor in type(camera).__mro__:
        if ancestor.__name__ in VENDORS:
            VENDORS[ancestor.__name__](camera)
            return
    for warning in warnings:
        if re.search("auto|trigger|exposure ?mode", warning, re.IGNORECASE):
            raise DeviceError(f"The camera could not be put under manual control: {warning}")


def _allied_vision(camera: Any) -> None:
    for name, wanted in MANUAL.items():
        feature = getattr(camera.cam, name, None)
        if feature is not None and str(feature.get()) != wanted:
            raise _not_manual(name, wanted)


def _flir(camera: Any) -> None:
    spinnaker = import_module("PySpin")
    # slmsuite starts a stream, so without the trigger old frames would wait in its queue.
    for name, wanted in {**MANUAL, **SOFTWARE_TRIGGER}.items():
        node = getattr(camera.cam, name)
        if name in MANUAL and not spinnaker.IsReadable(node):
            continue
        if node.GetValue() != getattr(spinnaker, f"{name}_{wanted}"):
            raise _not_manual(name, wanted)


def _imaging_source(camera: Any) -> None:
    for name in ("Exposure", "Gain"):
        if camera.sdk.IC_SetPropertySwitch(camera.cam, name.encode(), b"Auto", 0) not in TISGRABBER_MANUAL:
            raise _not_manual(f"{name} Auto", "Off")


def _micro_manager(camera: Any) -> None:
    core = camera.cam
    device = core.getCameraDevice()
    for name in core.getDevicePropertyNames(device):
        if re.fullmatch(MMCORE_AUTOMATIC, name, re.IGNORECASE):
            for value in core.getAllowedPropertyValues(device, name):
                if value.lower() in MMCORE_OFF:
                    core.setProperty(device, name, value)
            if core.getProperty(device, name).lower() not in MMCORE_OFF:
                raise _not_manual(name, "Off")


def _not_manual(setting: str, wanted: object) -> DeviceError:
    return DeviceError(
        f"The camera could not be put under manual control: its {setting} is not {wanted}."
        " Set it with the maker's program, and close that program."
    )


VENDORS: dict[str, Callable[[Any], None]] = {
    "AlliedVision": _allied_vision,
    "FLIR": _flir,
    "ImagingSource": _imaging_source,
    "MMCore": _micro_manager,
}
