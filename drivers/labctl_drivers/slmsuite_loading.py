"""What the two slmsuite adapters share: finding a class, and hearing its complaints."""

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
    """A class by its short name, or whatever "module:name" points at."""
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
def complaints() -> Iterator[list[str]]:
    """The warnings that slmsuite logs on this thread. It reports some failures in no other way."""
    heard: list[str] = []
    thread = threading.get_ident()

    class Listener(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.thread == thread:
                heard.append(" ".join(record.getMessage().split()))

    logger, listener = logging.getLogger("slmsuite"), Listener(logging.WARNING)
    logger.addHandler(listener)
    try:
        yield heard
    finally:
        logger.removeHandler(listener)


def describe(device: Any, heard: list[str]) -> dict[str, str]:
    identity = {
        "model": type(device).__name__,
        "name": str(device.name),
        "library": f"slmsuite {version('slmsuite')}",
    }
    return identity | ({"warnings": " | ".join(dict.fromkeys(heard))} if heard else {})
