"""What the two slmsuite adapters share: finding a class, and collecting the warnings that it logs."""

import logging
import pkgutil
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

from labctl.devices.protocols import DeviceError
from labctl.errors import did_you_mean
from labctl_drivers.libraries import import_extra, reporting


def load_model(model: str, known: Mapping[str, str]) -> Any:
    """Returns the class that `known` gives for a vendor's name, or whatever "module:name" points at.

    Raises:
        DeviceError: slmsuite is not installed, or the model is unknown or does not load.
    """
    target = model if ":" in model else known.get(model.lower())
    if target is None:
        raise DeviceError(f"There is no slmsuite model {model!r}.{did_you_mean(model, known)}")
    # Its modules warn at import about every SDK that is absent. The one that matters is reported on opening.
    with warnings.catch_warnings(action="ignore"):
        # It logs to standard output, where --json goes.
        import_extra("slmsuite", "slmsuite").configure_logging(None)
        with reporting(f"Cannot load {target}"):
            return pkgutil.resolve_name(target)


@contextmanager
def logged_warnings() -> Iterator[list[str]]:
    """Yields a list that collects slmsuite's warnings on this thread, the only sign of some failures."""
    logged: list[str] = []
    thread = threading.get_ident()

    class Listener(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.thread == thread:
                logged.append(" ".join(record.getMessage().split()))

    logger = logging.getLogger("slmsuite")
    listener = Listener(logging.WARNING)
    logger.addHandler(listener)
    try:
        yield logged
    finally:
        logger.removeHandler(listener)


def describe(device: Any, logged: list[str]) -> dict[str, str]:
    """Returns the identity of an open slmsuite device, with the warnings that it `logged` while opening."""
    identity = {
        "model": type(device).__name__,
        "name": str(device.name),
        "library": f"slmsuite {version('slmsuite')}",
    }
    if logged:
        identity["warnings"] = " | ".join(dict.fromkeys(logged))
    return identity
