"""What a check of the table found."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    # A device, a plane or a property of the table.
    subject: str
    verdict: Literal["ok", "failed", "skipped"]
    # What was seen and, unless all is well, what to do about it.
    text: str
