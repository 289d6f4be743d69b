"""How detector readings become a class. Each kind of head has a file here, and a place in `HEADS`."""

from typing import Literal

from labctl.optics.heads.brightest import BrightestDetector
from labctl.optics.heads.differential import DifferentialDetectors
from labctl.optics.heads.head import Electronics as Electronics
from labctl.optics.heads.head import Head as Head
from labctl.optics.heads.linear import LinearLayer

HeadName = Literal["max", "differential", "linear"]
HEADS: dict[str, type[Head]] = {
    head.name: head for head in (BrightestDetector, DifferentialDetectors, LinearLayer)
}
DEFAULT_HEAD = BrightestDetector()


def head_with(name: str, electronics: Electronics) -> Head:
    """Returns the head of this name, with those of a network's `electronics` that are its own."""
    return HEADS[name]({key: values for key, values in electronics.items() if key.startswith("head_")})
