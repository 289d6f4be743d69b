"""Running images through a bench, so that no saturated or unlit frame passes for a reading."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from labctl.errors import LabctlError
from labctl.measuring.exposure import Exposure, darkness_error, saturation_error
from labctl.measuring.photometer import Photometer, Reading

# The light is checked after this many images.
BLOCK_IMAGES = 250
MIN_SIGNAL_TO_NOISE = 5
MIN_REFERENCE_SHARE = 0.25
# A few faint images that the bench cannot read are part of its accuracy. More mean that it lacks light.
MAX_DARK_SHARE = 0.05
LONGER_FOR_DARK = 4


@dataclass(frozen=True, eq=False)
class Readout:
    counts_per_s: NDArray[np.float32]  # (images, classes)
    exposures_s: NDArray[np.float32]
    powers_w: NDArray[np.float32]  # NaN without a meter
    retaken: int
    dark: int


def joined(readouts: Sequence[Readout]) -> Readout:
    return Readout(
        np.concatenate([readout.counts_per_s for readout in readouts]),
        np.concatenate([readout.exposures_s for readout in readouts]),
        np.concatenate([readout.powers_w for readout in readouts]),
        sum(readout.retaken for readout in readouts),
        sum(readout.dark for readout in readouts),
    )


def dark_allowance(images: int) -> float:
    return max(1, MAX_DARK_SHARE * images)


def read_images(
    photometer: Photometer,
    exposure: Exposure,
    images: NDArray[np.uint8],
    advance: Callable[[int], None],
    dark_allowed: float,
) -> Readout:
    """`advance` is told how many images are done."""
    readings: list[Reading] = []
    retaken = dark = 0
    for start in range(0, len(images), BLOCK_IMAGES):
        block = images[start : start + BLOCK_IMAGES]
        first = []
        for reading in photometer.read(block, exposure.exposure_s):
            first.append(reading)
            advance(start + len(first))
        _require_light(photometer, exposure)
        final, last_s = _retake(photometer, exposure, block, first)
        retaken += sum(new is not old for new, old in zip(final, first, strict=True))
        dark += len(_dark_indices(block, final))
        if dark > dark_allowed:
            raise darkness_error(last_s)
        readings += final
    return Readout(
        np.array([exposure.rate(reading) for reading in readings], np.float32),
        np.array([reading.exposure_s for reading in readings], np.float32),
        np.array([reading.power_w for reading in readings], np.float32),
        retaken,
        dark,
    )


def _retake(
    photometer: Photometer, exposure: Exposure, images: NDArray[np.uint8], first: list[Reading]
) -> tuple[list[Reading], float]:
    """Takes dark images again for longer, and saturated ones for shorter and shorter."""
    readings = list(first)

    def take(indices: list[int], exposure_s: float) -> None:
        for index, reading in zip(indices, photometer.read(images[indices], exposure_s), strict=True):
            readings[index] = reading

    base_s = exposure.exposure_s
    longer_s = max(base_s, photometer.within_range(base_s * LONGER_FOR_DARK))
    if dark := _dark_indices(images, readings):
        take(dark, longer_s)
        if overexposed := [index for index in dark if readings[index].saturated]:
            take(overexposed, base_s)
        _require_light(photometer, exposure)

    shorter_s = base_s
    while saturated := [index for index, reading in enumerate(readings) if reading.saturated]:
        if shorter_s <= photometer.shortest_s or shorter_s < base_s / 1000:
            raise saturation_error(shorter_s)
        shorter_s = max(shorter_s / 2, photometer.shortest_s)
        take(saturated, shorter_s)
    return readings, longer_s


def _dark_indices(images: NDArray[np.uint8], readings: list[Reading]) -> list[int]:
    """A blank image is dark by right."""
    return [
        index
        for index, reading in enumerate(readings)
        if _is_dark(reading) and not reading.saturated and images[index].any()
    ]


def _is_dark(reading: Reading) -> bool:
    return reading.signal_to_noise < MIN_SIGNAL_TO_NOISE or (
        reading.power_w is not None and reading.power_w <= 0
    )


def _require_light(photometer: Photometer, exposure: Exposure) -> None:
    _, reading = photometer.read(np.stack([exposure.reference_image] * 2), exposure.exposure_s)
    share = exposure.rate(reading).sum() / exposure.rate(exposure.reference).sum()
    if not reading.saturated and (_is_dark(reading) or share < MIN_REFERENCE_SHARE):
        raise LabctlError(
            "The light was lost during the measurement: a reference image now gives "
            f"{max(0, reading.counts.sum() / exposure.reference.counts.sum()):.0%} of its first reading. "
            "Check the laser and the beam path, then measure again."
        )
