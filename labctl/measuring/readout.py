"""Running images through a bench, so that only readings that the references vouch for are kept."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from labctl.acquire.faults import TableFault, darkness_fault, saturation_fault
from labctl.acquire.references import Reading
from labctl.acquire.suspects import suspects
from labctl.devices.control import Frame
from labctl.measuring.photometer import FrameKeeper, Photometer
from labctl.measuring.preparation import Baseline, reader

# A reference follows each group of images. A stretch of groups is streamed in one go, and then judged.
GROUP_IMAGES = 25
STRETCH_IMAGES = 250
# How often a stretch's doubtful groups are taken.
MAX_ATTEMPTS = 5
# A few faint images that the bench cannot read are part of its accuracy. More mean that it lacks light.
MAX_DARK_SHARE = 0.05
LONGER_FOR_DARK = 4
MAX_SHORTENING = 1000


@dataclass(frozen=True, eq=False)
class ImageReadings:
    """What the bench read for each of some images.

    Attributes:
        counts_per_s: (images, detectors), above dark and at the laser's power at the start.
        exposures_s: Each image's exposure.
        powers_w: The meter's reading for each image, or NaN without a meter.
        retaken: How many were saturated or dark at first.
        dark: How many stayed dark.
        doubted: How many times an image was taken again because a check of the table failed.
    """

    counts_per_s: NDArray[np.float32]
    exposures_s: NDArray[np.float32]
    powers_w: NDArray[np.float32]
    retaken: int
    dark: int
    doubted: int


def joined(parts: Sequence[ImageReadings]) -> ImageReadings:
    """Returns the readings of several parts of a sample as one."""
    return ImageReadings(
        counts_per_s=np.concatenate([part.counts_per_s for part in parts]),
        exposures_s=np.concatenate([part.exposures_s for part in parts]),
        powers_w=np.concatenate([part.powers_w for part in parts]),
        retaken=sum(part.retaken for part in parts),
        dark=sum(part.dark for part in parts),
        doubted=sum(part.doubted for part in parts),
    )


def dark_allowance(images: int) -> float:
    """Returns how many of a sample's images may stay dark."""
    return max(1, MAX_DARK_SHARE * images)


def read_stretches(
    photometer: Photometer,
    baseline: Baseline,
    images: NDArray[np.uint8],
    expected: NDArray[np.float32] | None,
    advance: Callable[[int], None],
    dark_allowed: float,
    keep: FrameKeeper | None = None,
) -> Iterator[ImageReadings]:
    """Yields the readings of (count, height, width) images, some hundred at a time.

    The table is checked among them and after the last.

    Args:
        photometer: Of the bench, with the mask up.
        baseline: The exposure and the references.
        images: Grey levels.
        expected: The model's readings, if known. They only help to choose the images that are shown twice.
        advance: Is told how many images are done.
        dark_allowed: How many images may stay dark.
        keep: Is given each frame that becomes an image's reading. A retake's replaces the one before.

    Raises:
        TableFault: The table fails its checks and does not recover, or images stay saturated or dark.
    """
    dark = 0
    for start in range(0, len(images), STRETCH_IMAGES):
        part = slice(start, start + STRETCH_IMAGES)
        expected_part = None if expected is None else expected[part]
        keep_part = kept_at(range(start, len(images)), keep)
        stretch = _Stretch(photometer, baseline, images[part], expected_part, keep_part)
        readings = stretch.read(counted_from(start, advance))
        dark += readings.dark
        if dark > dark_allowed:
            raise darkness_fault(stretch.longer_s)
        yield readings


def counted_from(before: int, advance: Callable[[int], None]) -> Callable[[int], None]:
    """Returns a progress function for a part of a sample that starts after `before` images."""
    return lambda done: advance(before + done)


def kept_at(positions: Sequence[int | None], keep: FrameKeeper | None) -> FrameKeeper | None:
    """Returns a keeper that hands each frame on under its entry in `positions`, unless that is None."""
    if keep is None:
        return None

    def hand_on(index: int, frame: Frame, dark_counts: NDArray[np.float32]) -> None:
        position = positions[index]
        if position is not None:
            keep(position, frame, dark_counts)

    return hand_on


class _Stretch:
    """Some hundred images, whose groups are taken until the references vouch for every one."""

    def __init__(
        self,
        photometer: Photometer,
        baseline: Baseline,
        images: NDArray[np.uint8],
        expected: NDArray[np.float32] | None,
        keep: FrameKeeper | None,
    ) -> None:
        self._keep = keep
        self._photometer = photometer
        self._baseline = baseline
        self._references = baseline.references
        self._read_references = reader(photometer, baseline.exposure_s)
        self._images = images
        self._expected = expected
        self._group_of = np.arange(len(images)) // GROUP_IMAGES
        self._readings: dict[int, Reading] = {}
        self._retaken: set[int] = set()
        self._repeated: set[int] = set()
        longer_s = photometer.imager.within_range(baseline.exposure_s * LONGER_FOR_DARK)
        self.longer_s = max(baseline.exposure_s, longer_s)

    def read(self, advance: Callable[[int], None]) -> ImageReadings:
        pending = set(self._group_of.tolist())
        doubted = 0
        for _ in range(MAX_ATTEMPTS):
            doubtful = self._take_groups(sorted(pending), advance)
            if not doubtful:
                doubtful = self._repeat_suspects() or self._mend_exposures()
            if not doubtful:
                return self._result(doubted)
            self._references.require_sound(self._read_references, self._photometer.imager)
            pending = doubtful
            doubted += int(np.isin(self._group_of, list(doubtful)).sum())
        raise TableFault(
            "The table keeps changing: images read differently each time they are shown. Check every SLM "
            "and the camera for dropped frames, and the table for vibration and draughts."
        )

    def _take_groups(self, groups: list[int], advance: Callable[[int], None]) -> set[int]:
        """Streams groups with a reference after each, and returns those that lie beside a bad one."""
        members = [np.flatnonzero(self._group_of == group) for group in groups]
        turns = [self._references.next_turn() for _ in groups]
        shown = []
        positions: list[int | None] = []
        for indices, turn in zip(members, turns, strict=True):
            shown += [self._images[indices], self._references.images[[turn]]]
            positions += [*indices.tolist(), None]
        keep = kept_at(positions, self._keep)
        readings = self._photometer.read(np.concatenate(shown), self._baseline.exposure_s, keep=keep)
        doubtful = set()
        was_good = True
        for group, indices, turn in zip(groups, members, turns, strict=True):
            for index in indices.tolist():
                self._readings[index] = next(readings)
                self._retaken.discard(index)
                self._repeated.discard(index)
                advance(len(self._readings))
            is_good = self._references.vouches(turn, next(readings))
            if not (was_good and is_good):
                doubtful.add(group)
            was_good = is_good
        # The bench checks its interlocks once more as the batch ends.
        next(readings, None)
        return doubtful

    def _repeat_suspects(self) -> set[int]:
        """Shows the oddest images again, and returns the groups of those that read differently."""
        readings = [self._readings[index] for index in range(len(self._images))]
        eligible = np.array([not (each.saturated or each.is_dark) for each in readings])
        eligible[list(self._repeated | self._retaken)] = False
        chosen = suspects(np.array([each.counts for each in readings]), self._expected, eligible)
        self._repeated.update(chosen)
        doubtful = set()
        for index, again in zip(chosen, self._read(chosen, self._baseline.exposure_s), strict=True):
            if not self._references.repeats(readings[index], again):
                doubtful.add(int(self._group_of[index]))
        return doubtful

    def _mend_exposures(self) -> set[int]:
        """Takes dark images again for longer, and saturated ones for shorter and shorter.

        Returns their groups if the references do not vouch for the table afterwards.
        """
        base_s = self._baseline.exposure_s
        dark = self._dark_indices()
        unreadable = dark + self._saturated_indices()
        if not unreadable:
            return set()
        self._retake(dark, self.longer_s)
        self._retake([index for index in dark if self._readings[index].saturated], base_s)
        exposure_s = base_s
        while saturated := self._saturated_indices():
            shorter_s = self._photometer.imager.within_range(exposure_s / 2)
            if not base_s / MAX_SHORTENING <= shorter_s < exposure_s:
                raise saturation_fault(exposure_s)
            exposure_s = shorter_s
            self._retake(saturated, exposure_s)
        if self._references.check(self._read_references):
            return set()
        return set(self._group_of[unreadable].tolist())

    def _read(self, indices: list[int], exposure_s: float, keep: FrameKeeper | None = None) -> list[Reading]:
        if not indices:
            return []
        return list(self._photometer.read(self._images[indices], exposure_s, keep=keep))

    def _retake(self, indices: list[int], exposure_s: float) -> None:
        readings = self._read(indices, exposure_s, kept_at(indices, self._keep))
        self._readings.update(zip(indices, readings, strict=True))
        self._retaken.update(indices)

    def _saturated_indices(self) -> list[int]:
        return [index for index, reading in self._readings.items() if reading.saturated]

    def _dark_indices(self) -> list[int]:
        indices = []
        for index, reading in self._readings.items():
            # A blank image is dark by right.
            if reading.is_dark and not reading.saturated and self._images[index].any():
                indices.append(index)
        return indices

    def _result(self, doubted: int) -> ImageReadings:
        readings = [self._readings[index] for index in range(len(self._images))]
        return ImageReadings(
            counts_per_s=np.array([self._baseline.rate(reading) for reading in readings], np.float32),
            exposures_s=np.array([reading.exposure_s for reading in readings], np.float32),
            powers_w=np.array([reading.power_w for reading in readings], np.float32),
            retaken=len(self._retaken),
            dark=len(self._dark_indices()),
            doubted=doubted,
        )
