"""How detector readings become a class. Each kind of head has a file here, and a line in `HEADS`."""

from labctl.optics.heads.brightest import BrightestDetector
from labctl.optics.heads.head import Head as Head

HEADS: dict[str, Head] = {head.name: head for head in (BrightestDetector(),)}
DEFAULT_HEAD = HEADS["max"]
