"""A pair of detectors for each class (Li, Mengu, Luo, Rivenson and Ozcan, Adv. Photonics 1, 046001, 2019)."""

from typing import Any

from labctl.optics.heads.head import TINY, Head


class DifferentialDetectors(Head):
    """The first half of the detectors speak for their classes, and the second half against the same ones."""

    name = "differential"
    detectors_a_class = 2

    def scores(self, readings: Any) -> Any:
        """Returns the difference of each pair over its sum, from -1 to 1."""
        lit = readings.clip(min=0)
        classes = readings.shape[1] // 2
        in_favour = lit[:, :classes]
        against = lit[:, classes:]
        return (in_favour - against) / (in_favour + against + TINY)
