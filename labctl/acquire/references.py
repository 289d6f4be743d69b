"""Two reference images, shown in turn among the others, which vouch for the table during a measurement.

The table is judged by whether it repeats its own readings, and never by whether they are the model's: a poor
mask on a sound table is a valid result.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Self

import numpy as np
from numpy.typing import NDArray

from labctl.acquire.faults import TableFault
from labctl.acquire.imager import MAX_LAG, Imager
from labctl.acquire.patterns import layer_slms
from labctl.acquire.pictures import length, unexplained, unexplained_share
from labctl.devices.control import Timing

# Each reference comes after itself and after the other, so its noise includes what a last image leaves.
BASELINE_ORDER = (0, 1, 1, 0, 0, 1)
# Two readings of one image may differ by this share, and by this many times their usual difference.
STEADY_SHARE = 0.015
NOISE_FACTOR = 4
# How much further a table may creep from its first readings, a little at a time.
MAX_CREEP = 0.06
# By which factor the light may change between two checks. Only a meter tells the laser's share in that.
MAX_JUMP_WITH_METER = 1.15
MAX_JUMP_WITHOUT_METER = 2
MAX_FADING = 4
MIN_SIGNAL_TO_NOISE = 5
MAX_CHECKS = 8


@dataclass(frozen=True, eq=False)
class Reading:
    """What the detectors saw of one image.

    Attributes:
        counts: For each detector, above the dark level.
        saturated: Whether a pixel of a detector was.
        signal_to_noise: The best detector's light, in standard deviations of a dark reading.
        exposure_s: As the camera achieved it.
        power_w: The meter's reading, if the bench has a meter.
    """

    counts: NDArray[np.float64]
    saturated: bool
    signal_to_noise: float
    exposure_s: float
    power_w: float | None

    @property
    def is_dark(self) -> bool:
        """Whether the camera or the meter saw no light."""
        return self.signal_to_noise < MIN_SIGNAL_TO_NOISE or (self.power_w is not None and self.power_w <= 0)

    @property
    def brightness(self) -> float:
        """The light on all detectors, for each watt if the bench has a meter."""
        return length(self.counts) / (self.power_w or 1)


# Shows (count, height, width) images at the references' exposure, under a timing or else the usual one.
ReadImages = Callable[[NDArray[np.uint8], Timing | None], Sequence[Reading]]


@dataclass(eq=False)
class References:
    """Two images, their readings when the measurement began and at their last good check, and their noise.

    Attributes:
        images: (2, height, width) grey levels.
        first: Each one's reading when the measurement began.
        noise: How much two readings of one image usually differ, as a share of their size.
        brightness_noise: The same for the logarithm of their brightness.
        latest: Each one's reading at its last good check.
        checks: How many have been handed out, which decides whose turn it is.
    """

    images: NDArray[np.uint8]
    first: list[Reading]
    noise: float
    brightness_noise: float
    latest: list[Reading] = field(default_factory=list)
    checks: int = 0

    @classmethod
    def taken(cls, images: NDArray[np.uint8], read: ReadImages) -> Self:
        """Reads two images three times each, to learn their readings and their noise."""
        readings = read(images[list(BASELINE_ORDER)], None)
        latest = dict(zip(BASELINE_ORDER, readings, strict=True))
        changes = []
        jumps = []
        for (one, before), (other, after) in combinations(zip(BASELINE_ORDER, readings, strict=True), 2):
            if one == other:
                changes.append(unexplained_share(after.counts, before.counts))
                jumps.append(_jump(after, before))
        first = [latest[0], latest[1]]
        return cls(images, first, _rms(changes), _rms(jumps), latest=list(first))

    @property
    def tolerance(self) -> float:
        """By which share two readings of one image may differ."""
        return STEADY_SHARE + NOISE_FACTOR * self.noise

    def next_turn(self) -> int:
        """Returns which reference is to be shown next."""
        self.checks += 1
        return self.checks % 2

    def vouches(self, which: int, reading: Reading) -> bool:
        """Returns whether a reference reads as it did. If so, the next one is compared with this."""
        good = self._has_pattern(which, reading) and self._has_brightness(which, reading)
        if good:
            self.latest[which] = reading
        return good

    def repeats(self, reading: Reading, again: Reading) -> bool:
        """Returns whether two readings of any one image agree, apart from their brightness."""
        dimmer, brighter = sorted((reading.counts, again.counts), key=length)
        # A faint image has no less noise than a reference has, and as much left of the image before it.
        size = max(length(brighter), *(length(each.counts) for each in self.first))
        return length(unexplained(brighter, dimmer)) <= self.tolerance * size

    def check(self, read: ReadImages) -> bool:
        """Shows both references, and returns whether both vouch for the table."""
        readings = read(self.images, None)
        return all(self.vouches(which, reading) for which, reading in enumerate(readings))

    def require_sound(self, read: ReadImages, imager: Imager) -> None:
        """Returns once both references vouch for the table, which gives a passing fault a few frames to end.

        Raises:
            TableFault: They do not. A few more frames are taken to name the likely device.
        """
        for _ in range(MAX_CHECKS):
            if self.check(read):
                return
        raise TableFault(f"{self._diagnosis(read, imager)} Nothing was stored.")

    def _diagnosis(self, read: ReadImages, imager: Imager) -> str:
        config = imager.config
        input_slm = config.input.slm
        one, other = read(self.images, None)
        if one.power_w is not None and one.power_w <= 0 and one.signal_to_noise >= MIN_SIGNAL_TO_NOISE:
            return "The power meter stopped seeing the beam. Check its head and its range."
        if one.is_dark and other.is_dark:
            return (
                "The light was lost during the measurement. Check the laser, the shutter, the beam path, "
                f"{input_slm} and the camera."
            )
        if self._has_pattern(0, one) and self._has_pattern(1, other):
            factor = one.brightness / self.first[0].brightness
            return (
                f"The references became {factor:.2g} times as bright during the measurement. Check the "
                "camera's gain and exposure, the laser's power and the power meter."
            )
        if self._recovers(
            read, imager.timing.changed(discard_frames=imager.patient.discard_frames + MAX_LAG)
        ):
            return (
                "Frames began to come late during the measurement: the camera lags, or "
                f"{input_slm} settles too slowly. Check the camera's queue and trigger, and settle_ms."
            )
        if self._recovers(read, imager.patient.changed(discard_frames=imager.timing.discard_frames)):
            return f"{input_slm} began to settle too slowly during the measurement. Check its temperature."
        if self._has_pattern(0, read(self.images[[0] * (MAX_LAG + 1)], None)[-1]):
            return f"{input_slm} began to lag during the measurement. Switch off any buffering of its output."
        if self.noise and np.array_equal(one.counts, other.counts):
            return "The camera froze during the measurement: it repeats one frame. Check its cable."
        if self.repeats(one, other) and not self.repeats(*self.first):
            return (
                f"Different images came to give the same readings, so {input_slm} or the camera has frozen "
                "or gone blank. Check both."
            )
        change = unexplained_share(one.counts, self.first[0].counts)
        slms = ", ".join(layer_slms(config)) or "a print"
        return (
            f"The references' readings changed by {change:.0%} during the measurement. A layer may have lost "
            f"its mask ({slms}), the beam or the camera may be partly covered, "
            "or the table has moved."
        )

    def _recovers(self, read: ReadImages, timing: Timing) -> bool:
        readings = read(self.images, timing)
        return all(self._has_pattern(which, reading) for which, reading in enumerate(readings))

    def _has_pattern(self, which: int, reading: Reading) -> bool:
        if reading.is_dark:
            return False
        step = unexplained_share(reading.counts, self.latest[which].counts)
        creep = unexplained_share(reading.counts, self.first[which].counts)
        return step <= self.tolerance and creep <= self.tolerance + MAX_CREEP

    def _has_brightness(self, which: int, reading: Reading) -> bool:
        limit = MAX_JUMP_WITHOUT_METER if reading.power_w is None else MAX_JUMP_WITH_METER
        is_steady = (
            _jump(reading, self.latest[which]) <= math.log(limit) + NOISE_FACTOR * self.brightness_noise
        )
        return is_steady and length(reading.counts) * MAX_FADING > length(self.first[which].counts)


def _jump(after: Reading, before: Reading) -> float:
    if min(after.brightness, before.brightness) <= 0:
        return math.inf
    return abs(math.log(after.brightness / before.brightness))


def _rms(values: Sequence[float]) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
