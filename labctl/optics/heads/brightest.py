"""The plainest head: one detector a class."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from labctl.optics.heads.head import Head


@dataclass(frozen=True)
class BrightestDetector(Head):
    """The detector that reads the most names the class."""

    name = "max"

    def classify(self, readings: NDArray[np.floating]) -> NDArray[np.intp]:
        """Returns the number of each image's brightest detector."""
        return np.asarray(readings.argmax(axis=1))
