"""From a driver's name in the bench file to its class. No name from a socket ever gets here."""

import sys
from collections.abc import Callable
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any

from labctl.devices.config import BenchConfig
from labctl.devices.names import is_imported
from labctl.devices.protocols import DeviceSetup
from labctl.errors import LabctlError, did_you_mean

Driver = Callable[[DeviceSetup[Any]], Any]
SIMULATED_DRIVERS = ("sim-slm", "sim-camera", "sim-shutter", "sim-laser", "sim-stage", "sim-meter")


def find_driver(name: str, folder: str | None = None) -> Driver:
    """`name` is an entry point or "module:Class". The module may lie in `folder`, beside the bench file."""
    target = name
    if ":" not in name:
        installed = entry_points(group="labctl.drivers")
        if name not in installed.names:
            raise LabctlError(f"No driver is called {name!r}.{did_you_mean(name, installed.names)}")
        target = installed[name].value
    elif folder and folder not in sys.path:
        sys.path.append(folder)
    try:
        driver: Driver = resolve_name(target)
    except Exception as error:
        raise LabctlError(f"Cannot load the driver {name!r}: {type(error).__name__}: {error}") from error
    return driver


def driver_for(config: BenchConfig, device: str) -> Driver:
    """A simulated bench skips real waiting and labels its results, so it is simulated whole or not at all."""
    name = config.devices()[device].driver
    if is_imported(config.file) and name not in SIMULATED_DRIVERS:
        raise LabctlError(
            f"{device}: {config.file} came in a bundle, so labctl does not load its driver {name!r}. "
            "Read the file, copy it to a folder of your own, and use the copy."
        )
    try:
        driver = find_driver(name, config.folder)
    except LabctlError as error:
        raise LabctlError(f"{device}: {error}") from error
    simulated = name.startswith("sim-") or getattr(driver, "simulated", False)
    if simulated and not config.simulated:
        raise LabctlError(f"{device}: {name!r} is a simulated driver, but the bench has no [simulation].")
    if config.simulated and not simulated:
        raise LabctlError(f"{device}: {name!r} drives a real instrument, but the bench has a [simulation].")
    return driver
