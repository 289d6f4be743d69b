"""Images with an adapted mask's readings in its twin, which is that mask's model."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from labctl.measuring.images import Sample


@dataclass(frozen=True, eq=False, kw_only=True)
class TwinSample(Sample):
    """A sample whose `sim_readings` are a twin's.

    Attributes:
        twin_calibration: The id of the calibration that the twin belongs to.
        parent_readings: The (images, classes) readings, in the nominal model, of the trained mask that the
            adapted one was made from. None if that mask is no longer to be had.
    """

    twin_calibration: str
    parent_readings: NDArray[np.float32] | None
