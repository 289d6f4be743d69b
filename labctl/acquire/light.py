"""Letting the light through."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from labctl.devices.config import BenchConfig
from labctl.devices.control import BenchControl
from labctl.errors import LabctlError


def require_laser_on(bench: BenchControl, config: BenchConfig) -> None:
    """Raises LabctlError, with the command that switches it on, if the bench's laser is off."""
    if bench.laser and not bench.laser.is_emitting():
        raise LabctlError(f"The laser is off. Switch it on: {config.command('laser', 'on')}")


@contextmanager
def shutter_open(bench: BenchControl) -> Iterator[None]:
    """Opens the shutter for a block, and leaves it as it was found, or closed after a failure."""
    shutter = bench.shutter
    if not shutter:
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
