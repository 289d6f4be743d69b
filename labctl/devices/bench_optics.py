"""The optical system that a bench file describes."""

from labctl.devices.config import BenchConfig
from labctl.optics.system import OpticalSystem


def bench_system(config: BenchConfig) -> OpticalSystem:
    """Returns a bench's planes and hops in SI units. Its detectors mean nothing, since a camera has any.

    Raises:
        LabctlError: The planes or the parts do not fit together.
    """
    return OpticalSystem.of(config.geometry(classes=2))
