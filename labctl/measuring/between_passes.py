"""From what the camera read in one pass to the images that the next is shown."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from labctl.optics.geometry import Geometry
from labctl.optics.heads import Electronics
from labctl.optics.passes import frame_shape, next_input


def as_frames(readings: NDArray[Any], geometry: Geometry) -> NDArray[Any]:
    """Returns the (images, bins) readings of any pass but the last as (images, rows, columns)."""
    return readings.reshape(len(readings), *frame_shape(geometry.shape))


def next_images(frames: NDArray[Any], electronics: Electronics, after_pass: int) -> NDArray[np.uint8]:
    """Returns the grey levels that follow from a pass's (images, rows, columns) frames, in any unit."""
    return np.asarray(np.rint(255 * next_input(frames, electronics, after_pass, expit)), np.uint8)
