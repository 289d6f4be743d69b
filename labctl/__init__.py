"""Train diffractive optical neural networks, run them on an optical table, and measure the gap."""

from labctl.errors import LabctlError
from labctl.version import __version__

__all__ = ["LabctlError", "__version__"]
