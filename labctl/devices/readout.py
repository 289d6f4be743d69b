"""Cutting a frame down to what was asked for, before it goes anywhere."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labctl.devices.protocols import Levels
from labctl.errors import LabctlError
from labctl.optics.geometry import Box

MAX_REGIONS = 100_000
MAX_REGION_PIXELS = 1 << 25


class FrameReducer:
    """Cuts each frame down to a crop, or to one sum for each of some regions.

    Args:
        shape: The sensor's rows and columns.
        crop: The pixels to keep.
        regions: The boxes to sum, in place of a crop. With neither, the whole frame is kept.

    Raises:
        LabctlError: Both are given, a box is off the sensor, or there are too many.
    """

    def __init__(self, shape: tuple[int, int], crop: Box | None, regions: Sequence[Box] | None) -> None:
        if crop is not None and regions is not None:
            raise LabctlError("Ask for a crop or for regions, not both.")
        if regions is not None and not 0 < len(regions) <= MAX_REGIONS:
            raise LabctlError(f"Ask for 1 to {MAX_REGIONS:,} regions, not {len(regions):,}.")
        boxes = [Box(*map(int, box)) for box in regions or [crop or Box(0, 0, *shape)]]
        for box in boxes:
            if not box.lies_within(shape):
                raise LabctlError(f"camera: the region {tuple(box)} is off the {shape} sensor.")
        self._crop = boxes[0].slices if crop else None
        self._pixels: NDArray[np.intp] | None = None
        sizes = [box.height * box.width for box in boxes]
        if regions is not None:
            if sum(sizes) > MAX_REGION_PIXELS:
                raise LabctlError(f"The regions cover over {MAX_REGION_PIXELS:,} pixels. Ask for a crop.")
            self._pixels = np.concatenate([_flat_indices(box, shape[1]) for box in boxes])
        self.max_bytes = 2 * sizes[0] if regions is None else 8 * len(boxes)
        self._starts = np.cumsum([0, *sizes[:-1]])
        self._none_saturated = (0,) * len(boxes)

    def __call__(self, frame: Levels, saturation_level: int) -> tuple[NDArray[Any], tuple[int, ...] | None]:
        """The counts and, for regions, the number of saturated pixels in each."""
        if self._pixels is None:
            counts = frame[self._crop].copy() if self._crop else frame
            return counts, None
        pixels = frame.take(self._pixels)
        sums = np.add.reduceat(pixels, self._starts, dtype=np.int64)
        if pixels.max() < saturation_level:
            return sums, self._none_saturated
        return sums, tuple(np.add.reduceat(pixels >= saturation_level, self._starts, dtype=np.int64).tolist())


def _flat_indices(box: Box, columns: int) -> NDArray[np.intp]:
    rows = np.arange(box.top, box.top + box.height)
    return (rows[:, None] * columns + np.arange(box.left, box.left + box.width)).ravel()
