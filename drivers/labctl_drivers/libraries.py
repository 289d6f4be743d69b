"""Third-party libraries behind a driver: importing them late, reporting their errors, choosing a device."""

import importlib
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from labctl.devices.protocols import DeviceError
from labctl.errors import LabctlError


def missing_extra(extra: str, *packages: str) -> DeviceError:
    return DeviceError(
        f'This driver needs {" and ".join(packages)}. Run `pip install ".[{extra}]"` in your clone of labctl,'
        f" or `pip install {' '.join(packages)}`."
    )


def import_extra(module: str, extra: str) -> Any:
    package = module.partition(".")[0]
    try:
        # pypylon warns as it loads, and crashes the process if warnings are errors.
        with warnings.catch_warnings(action="ignore"):
            return importlib.import_module(module)
    except ImportError as error:
        if (error.name or "").partition(".")[0] == package:
            raise missing_extra(extra, package) from error
        raise DeviceError(f"{package} is installed but does not load: {error}") from error


@contextmanager
def reporting(failure: str) -> Iterator[None]:
    """Turns whatever a vendor's library raises into one line that begins with `failure`."""
    try:
        yield
    except LabctlError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        raise DeviceError(f"{failure}: {cause}") from error


def choose_serial(wanted: str | None, serials: Sequence[str], where: str) -> int:
    """The index of the camera meant. With several connected, none is chosen by default."""
    matches = [index for index, serial in enumerate(serials) if wanted in (None, serial)]
    if len(matches) == 1:
        return matches[0]
    if not serials:
        raise DeviceError(f"No camera was found {where}.")
    raise DeviceError(f"Set options.serial to one of the cameras found {where}: {', '.join(serials)}.")
