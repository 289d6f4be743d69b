"""Camera frames and panels, cut down to what a screen can show."""

import base64
import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from labctl.devices.protocols import Levels
from labctl.optics.geometry import Box
from labctl.settings import Settings

MAX_SIDE_PX = 800
MAX_ZOOM = 64


class View(Settings):
    """Which part of the sensor a page shows, and on which scale."""

    # The number of the frame that the page has. It is answered once there is another.
    after: int = 0
    zoom: float = Field(1, ge=1, le=MAX_ZOOM)
    # The middle of the view, as shares of the sensor's height and width.
    down: float = Field(0.5, ge=0, le=1)
    across: float = Field(0.5, ge=0, le=1)
    log: bool = False

    def box(self, shape: tuple[int, ...]) -> Box:
        """Returns the pixels in view, on a sensor of `shape`."""
        height, width = (math.ceil(side / self.zoom) for side in shape)
        top, left = (
            min(max(round(middle * side - size / 2), 0), side - size)
            for middle, side, size in zip((self.down, self.across), shape, (height, width), strict=True)
        )
        return Box(top, left, height, width)


def shades(counts: Levels, dark: int, white: int, saturation_level: int, log: bool) -> NDArray[np.uint8]:
    """Returns counts as shades: from 0 for `dark` to 254 for `white`, and 255 where saturated."""
    if (step := math.ceil(max(counts.shape) / MAX_SIDE_PX)) > 1:
        # The brightest of each block, so that no spot and no saturated pixel falls between the samples.
        brightest = cv2.dilate(counts, np.ones((step, step), np.uint8), anchor=(0, 0))
        counts = brightest[::step, ::step].astype(np.uint16)
    above = np.arange(-dark, saturation_level - dark + 1).clip(0)
    span = max(1, white - dark)
    table = np.log1p(above) / math.log1p(span) if log else above / span
    table = np.rint(254 * table.clip(max=1)).astype(np.uint8)
    table[-1] = 255
    return np.asarray(table.take(counts, mode="clip"))


def panel_picture(levels: NDArray[Any], top_level: int) -> str:
    """Returns a panel's grey levels as a PNG in a data URL."""
    png = cv2.imencode(".png", cv2.convertScaleAbs(levels, alpha=255 / top_level))[1]
    return "data:image/png;base64," + base64.b64encode(png.tobytes()).decode()
