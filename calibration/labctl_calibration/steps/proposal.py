"""What a calibration step returns."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from labctl.errors import LabctlError
from labctl.store.calibration import Calibration

# Two scorings of one table differ by about this share.
SCORING_NOISE = 0.1


@dataclass(frozen=True, eq=False, kw_only=True)
class StepProposal:
    """The calibration that a step proposes, and how the table scores without it and with it.

    Attributes:
        calibration: The bench's calibration with this step's findings.
        quality: What the scores measure, in words. Lower is better.
        before: The score without the findings.
        after: The score with them.
        arrays: Frames and curves, for plots and for fitting again.
        good_enough: A score this low is as good as any lower one.
    """

    calibration: Calibration
    quality: str
    before: float
    after: float
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    good_enough: float = 0

    @property
    def helps(self) -> bool:
        """Whether it should be adopted, which it is unless it scores clearly worse."""
        return self.after <= max(self.before * (1 + SCORING_NOISE), self.good_enough)


class PoorFitError(LabctlError):
    """A fit ended too far from its frames to be used."""
