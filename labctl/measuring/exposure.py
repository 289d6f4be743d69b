"""Choosing an exposure on validation images, and making sure that the camera can be believed at it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from labctl.errors import LabctlError
from labctl.learning.datasets import Split
from labctl.measuring.photometer import Photometer, Reading

PROBE_IMAGES = 10
FIRST_EXPOSURE_S = 1e-3
# Half the range leaves room for images twice as bright as the brightest probe.
TARGET_FILL = 0.5
SEARCH_STEPS = 8
# The brightest probe must stand this many standard deviations above the dark for dimmer images to be read.
MIN_REFERENCE_SIGNAL_TO_NOISE = 20
MAX_NONLINEARITY = 0.25


class UntrustedReading(LabctlError):
    pass


@dataclass(frozen=True, eq=False)
class Exposure:
    exposure_s: float
    # A validation image and its reading, to tell later whether the light is still there.
    reference_image: NDArray[np.uint8]
    reference: Reading

    def rate(self, reading: Reading) -> NDArray[np.float64]:
        """Counts a second, at the laser power of the reference."""
        drift = (reading.power_w or 0) / self.reference.power_w if self.reference.power_w else 1
        return reading.counts / (reading.exposure_s * drift) if drift > 0 else 0 * reading.counts


def set_exposure(photometer: Photometer, validation: Split, exposure_s: float | None = None) -> Exposure:
    """Searches for an exposure unless one is given. Either way, refuses one that cannot be trusted."""
    try:
        return _trusted_exposure(photometer, validation, exposure_s)
    except UntrustedReading:
        if photometer.flushing or photometer.corrections.calibration.timing:
            raise
    # Stale frames make a camera seem dark or nonlinear. If flushing mends that, they were the cause.
    photometer.flush_from_now()
    return _trusted_exposure(photometer, validation, exposure_s)


def _trusted_exposure(photometer: Photometer, validation: Split, exposure_s: float | None) -> Exposure:
    probes = _brightest_of_each_class(validation)[:PROBE_IMAGES]
    if exposure_s is None:
        exposure_s = _search(photometer, probes[:1], photometer.within_range(FIRST_EXPOSURE_S))
        exposure_s = _search(photometer, probes, exposure_s)
    readings = list(photometer.read(probes, exposure_s))
    if all(reading.saturated for reading in readings):
        raise saturation_error(exposure_s)
    best = max(range(len(probes)), key=lambda i: (not readings[i].saturated, readings[i].signal_to_noise))
    reference = readings[best]
    if reference.signal_to_noise < MIN_REFERENCE_SIGNAL_TO_NOISE:
        raise darkness_error(exposure_s)
    if reference.power_w is not None and reference.power_w <= 0:
        raise LabctlError(
            f"The camera sees light but the power meter reads {reference.power_w:.2g} W. Put its head in a "
            "sample of the beam, or take [meter] out of the bench file."
        )
    exposure = Exposure(exposure_s, probes[best], reference)
    _require_linear(photometer, exposure)
    return exposure


def saturation_error(exposure_s: float) -> LabctlError:
    return UntrustedReading(
        f"The detectors saturate at an exposure of {exposure_s * 1e3:.3g} ms. Lower the laser's power or the "
        "camera's gain, add a filter, or shield the camera from stray light."
    )


def darkness_error(exposure_s: float) -> LabctlError:
    return UntrustedReading(
        f"The detectors are too dark to read at an exposure of {exposure_s * 1e3:.3g} ms. Check that the "
        "laser is on, that nothing blocks the beam and that [camera.registration] is right, or raise the "
        "power."
    )


def _brightest_of_each_class(split: Split) -> NDArray[np.uint8]:
    energy = np.einsum("nij,nij->n", split.images, split.images, dtype=np.float32)
    order = np.argsort(-energy, kind="stable")
    _, firsts = np.unique(split.labels[order], return_index=True)
    return split.images[order[np.sort(firsts)]]


def _search(photometer: Photometer, probes: NDArray[np.uint8], exposure_s: float) -> float:
    for _ in range(SEARCH_STEPS):
        fill = photometer.peak_fill(probes, exposure_s)
        # A saturated peak says nothing of its height, and a very low one may be noise.
        factor = 1 / 8 if fill >= 1 else TARGET_FILL / max(fill, TARGET_FILL / 32)
        wanted_s = photometer.within_range(exposure_s * factor)
        settled = 2 / 3 < wanted_s / exposure_s < 3 / 2
        exposure_s = wanted_s
        if settled:
            break
    return exposure_s


def _require_linear(photometer: Photometer, exposure: Exposure) -> None:
    """Finds a camera that ignores its exposure, applies gamma, or clips below the level that it declares."""
    full_s, half_s = exposure.exposure_s, photometer.within_range(exposure.exposure_s / 2)
    repeated = np.stack([exposure.reference_image] * 2)
    brightest = exposure.reference.counts.argmax()
    # The full exposure comes before and after, so that a change in the light is not blamed on the camera.
    before, half, after = (
        np.mean([exposure.rate(reading)[brightest] for reading in photometer.read(repeated, exposure_s)])
        for exposure_s in (full_s, half_s, full_s)
    )
    low, high = sorted((before, after))
    if not low * (1 - MAX_NONLINEARITY) <= half <= high * (1 + MAX_NONLINEARITY):
        raise UntrustedReading(
            f"The camera's counts do not follow its exposure: {half_s * 1e3:.3g} ms gave "
            f"{half * half_s:,.0f} and {full_s * 1e3:.3g} ms gave {after * full_s:,.0f}. Switch off its "
            "automatic exposure, gain and gamma, and check its bit depth."
        )
