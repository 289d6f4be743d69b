"""Letting the light through."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from labctl.devices.config import BenchConfig
from labctl.devices.control import BenchControl
from labctl.errors import LabctlError
from labctl.shell import labctl_command


def require_laser_on(bench: BenchControl, config: BenchConfig) -> None:
    if bench.laser is not None and not bench.laser.is_emitting():
        command = labctl_command("laser", "on", "--bench", config.file or config.name)
        raise LabctlError(f"The laser is off. Switch it on: {command}")


@contextmanager
def shutter_open(bench: BenchControl) -> Iterator[None]:
    """Leaves the shutter as it was found, or closed after a failure."""
    shutter = bench.shutter
    if shutter is None:
        yield
        return
    was_open = shutter.is_open()
    try:
        shutter.set_open(True)
        yield
    except BaseException:
        # The first error is the one to report, and the service closes the shutter if it cannot be asked to.
        with suppress(LabctlError):
            shutter.set_open(False)
        raise
    shutter.set_open(was_open)
