"""What a check of the table found."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """One line of the doctor's report.

    Attributes:
        subject: A device, a plane or a property of the table.
        verdict: "ok", "failed" or "skipped".
        text: What was seen and, unless all is well, what to do about it.
    """

    subject: str
    verdict: Literal["ok", "failed", "skipped"]
    text: str
