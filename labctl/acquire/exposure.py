"""Which exposures a bench allows, and the search for one that fills the camera's range well."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from labctl.devices.control import BenchStatus
from labctl.errors import LabctlError

# A camera may allow minutes, which no measurement of thousands of images can afford.
LONGEST_EXPOSURE_S = 1.0
FIRST_EXPOSURE_S = 1e-3
SEARCH_STEPS = 10
# A saturated peak says nothing of its height, and a very low one may be noise, so the steps are bounded.
LARGEST_STEP = 32
STEP_FROM_SATURATION = 1 / 8
# From a peak that is within this factor of the target, the exposure is scaled and not tried again.
TRUSTED_STEP = 8
# A pixel that is half full in the dark is hot. With more of them than this share, it is stray light.
MAX_HOT_SHARE = 0.01


@dataclass(frozen=True)
class ExposureRange:
    """The exposures that may be asked for, in seconds.

    With a `period_s`, as a DMD in video mode has, only its whole multiples are allowed.
    """

    shortest_s: float
    longest_s: float
    period_s: float | None = None

    @classmethod
    def of(cls, status: BenchStatus) -> Self:
        """Returns a bench's range, and raises LabctlError if no whole frame period lies within it."""
        shortest_s, longest_s = status.exposure_range_s
        period_s = status.config.frame_period_s
        if period_s:
            shortest_s = period_s * max(1, math.ceil(shortest_s / period_s - 1e-9))
            if shortest_s > longest_s * (1 + 1e-9):
                raise LabctlError(
                    f"The camera exposes for at most {longest_s * 1e3:g} ms, which holds no whole number of "
                    f"frame_period_ms, {period_s * 1e3:g}."
                )
        return cls(shortest_s, longest_s, period_s).up_to(LONGEST_EXPOSURE_S)

    def up_to(self, longest_s: float) -> Self:
        """Returns the part of the range that ends at `longest_s`, or else its shortest exposure alone."""
        return replace(self, longest_s=self.nearest(longest_s))

    def nearest(self, exposure_s: float) -> float:
        """Returns the allowed exposure that is nearest, rounding down to whole periods."""
        exposure_s = min(exposure_s, self.longest_s)
        if self.period_s:
            exposure_s = self.period_s * math.floor(exposure_s / self.period_s + 1e-9)
        return max(exposure_s, self.shortest_s)


class FoundExposure(NamedTuple):
    """The end of a search, and whether the camera saturates even there."""

    exposure_s: float
    saturated: bool


def hot_pixels(dark: NDArray[Any], saturation_level: int) -> NDArray[np.bool_]:
    """Returns which pixels of a dark frame say nothing of the light."""
    return np.asarray(dark >= saturation_level / 2)


def peak_fill(counts: NDArray[Any], dark: NDArray[Any], saturation_level: int) -> float:
    """Returns the share of its range above `dark` that the brightest sound pixel uses. 1 is saturated."""
    hot = hot_pixels(dark, saturation_level)
    if hot.mean() > MAX_HOT_SHARE:
        return 1.0
    floor = dark[~hot]
    shares = (counts[~hot] - floor) / (saturation_level - floor)
    return float(shares.max(initial=0))


def next_exposure(exposures: ExposureRange, exposure_s: float, fill: float, target_fill: float) -> float:
    """Returns the exposure to try after `exposure_s` has given a peak of `fill`."""
    if fill >= 1:
        return exposures.nearest(exposure_s * STEP_FROM_SATURATION)
    return exposures.nearest(exposure_s * target_fill / max(fill, target_fill / LARGEST_STEP))


def search_exposure(
    fill_at: Callable[[float], float],
    exposures: ExposureRange,
    target_fill: float,
    start_s: float = FIRST_EXPOSURE_S,
) -> FoundExposure:
    """Finds the exposure at which a scene's peak uses `target_fill` of the camera's range.

    Args:
        fill_at: Takes frames at an exposure in seconds, and returns their `peak_fill`.
        exposures: The range to search. A scene that is too dim or too bright ends at its edge.
        target_fill: From 0 to 1.
        start_s: The first exposure to try.
    """
    exposure_s = exposures.nearest(start_s)
    for _ in range(SEARCH_STEPS):
        fill = fill_at(exposure_s)
        wanted_s = next_exposure(exposures, exposure_s, fill, target_fill)
        if wanted_s == exposure_s or target_fill / TRUSTED_STEP < fill < 1:
            return FoundExposure(wanted_s, saturated=fill >= 1)
        exposure_s = wanted_s
    return FoundExposure(exposure_s, saturated=False)
