"""Third-party libraries behind a driver: importing them late, reporting their errors, choosing a device."""

import importlib
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from labctl.devices.protocols import DeviceError
from labctl.errors import LabctlError


class LibraryDriver:
    """A driver whose constructor sets `_identity`, and puts in `_resources` all that closing must release."""

    _identity: dict[str, str]
    _resources: ExitStack

    def identity(self) -> dict[str, str]:
        """Returns the model, serial number and library versions that were found on opening."""
        return dict(self._identity)

    def close(self) -> None:
        """Releases the device, unless that is done already. Raises `DeviceError` if the library fails."""
        with reporting("Cannot close the device"):
            self._resources.close()


def missing_extra(extra: str, *packages: str) -> DeviceError:
    """Returns the error that says how to install labctl's `extra`, which consists of `packages`."""
    return DeviceError(
        f'This driver needs {" and ".join(packages)}. Run `pip install ".[{extra}]"` in your clone of labctl,'
        f" or `pip install {' '.join(packages)}`."
    )


def import_extra(module: str, extra: str) -> Any:
    """Imports and returns an optional library's `module`.

    Raises:
        DeviceError: The library does not load, or is absent. The message then says how to install `extra`.
    """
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
    """Turns whatever a vendor's library raises into a one-line `DeviceError` that begins with `failure`."""
    try:
        yield
    except LabctlError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        raise DeviceError(f"{failure}: {cause}") from error


def choose_serial(wanted: str | None, serials: Sequence[str], where: str) -> int:
    """Returns the index of the camera that is meant.

    Args:
        wanted: Its serial number, or None if there should be only one camera.
        serials: Those of the cameras that were found.
        where: A phrase that says how they were looked for, for the message.

    Raises:
        DeviceError: No camera matches, or several do.
    """
    matches = [index for index, serial in enumerate(serials) if wanted in (None, serial)]
    if len(matches) == 1:
        return matches[0]
    if not serials:
        raise DeviceError(f"No camera was found {where}.")
    raise DeviceError(f"Set options.serial to one of the cameras found {where}: {', '.join(serials)}.")
