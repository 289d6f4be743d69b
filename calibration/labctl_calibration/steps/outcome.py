from dataclasses import dataclass, field, replace
from typing import Any, Self

from numpy.typing import NDArray

from labctl.store.calibration import Calibration

# Two scorings of one table differ by about this share.
SCORING_NOISE = 0.1


@dataclass(frozen=True, eq=False)
class Outcome:
    """What a step proposes, and how the table scores without it and with it. Lower is better."""

    calibration: Calibration
    quality: str
    before: float
    after: float
    # Frames and curves, for plots and for fitting again.
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    # A score this low is as good as any lower one.
    good_enough: float = 0

    def proposing(self, calibration: Calibration) -> Self:
        return replace(self, calibration=calibration)

    @property
    def helps(self) -> bool:
        return self.after <= max(self.before * (1 + SCORING_NOISE), self.good_enough)
