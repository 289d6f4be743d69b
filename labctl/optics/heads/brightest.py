"""The plainest head: one detector a class."""

from typing import Any

from labctl.optics.heads.head import Head


class BrightestDetector(Head):
    """The detector that reads the most names the class."""

    name = "max"
    detectors_a_class = 1
    scores_are_powers = True

    def scores(self, readings: Any) -> Any:
        """Returns the readings themselves."""
        return readings
