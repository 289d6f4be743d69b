"""Whether a camera's counts are proportional to its exposure."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from labctl.acquire.beam import PlainBeam
from labctl.acquire.faults import TableFault
from labctl.devices.control import Frame

# Multiples of the plain beam's exposure. The longest fills most of the camera's range.
EXPOSURE_FACTORS = (1 / 4, 3)
# As a share of the largest signal. A gamma of 0.8 is just over it.
MAX_NONLINEARITY = 0.05
# The pixels that are compared have at least this share of the beam's peak.
BRIGHT_SHARE = 1 / 3
ATTEMPTS = 2


@dataclass(frozen=True, eq=False)
class Linearity:
    """The plain beam's mean counts above dark at several exposures, and how far they are from a line."""

    exposures_s: NDArray[np.float64]
    signals: NDArray[np.float64]
    nonlinearity: float

    @property
    def is_known(self) -> bool:
        """False for a camera that offers one exposure alone."""
        return bool(np.ptp(self.exposures_s) > 0)

    def __str__(self) -> str:
        pairs = sorted(dict(zip(self.exposures_s, self.signals, strict=True)).items())
        return ", ".join(f"{signal:.0f} counts in {seconds * 1e3:.3g} ms" for seconds, signal in pairs)


def require_linear(beam: PlainBeam) -> Linearity:
    """Takes the plain beam at several exposures.

    Raises:
        TableFault: The camera ignores its exposure, applies a gamma, or clips below the level it declares.
    """
    # A laser may flicker once. A camera's fault is there every time.
    for _ in range(ATTEMPTS):
        linearity = _measure(beam)
        if linearity.nonlinearity <= MAX_NONLINEARITY:
            return linearity
    raise TableFault(
        f"The camera's counts do not follow its exposure: {linearity}. Switch off its automatic exposure, "
        "automatic gain and gamma, check its bit depth, and let the laser warm up. If it lags by over 8 "
        "frames, raise discard_frames under [camera]."
    )


def _measure(beam: PlainBeam) -> Linearity:
    imager = beam.imager
    bright = beam.again >= BRIGHT_SHARE * max(0.0, float(np.quantile(beam.again, 0.999)))
    asked_s = sorted({imager.within_range(factor * beam.exposure_s) for factor in (1, *EXPOSURE_FACTORS)})
    darks = [imager.dark(exposure_s, count=1)[beam.crop.slices] for exposure_s in asked_s]
    frames: list[Frame] = []
    for exposure_s in asked_s:
        frames += imager.raw([beam.flat(0)], exposure_s, crop=beam.crop)
    unsaturated = bright & (frames[-1].counts < frames[-1].saturation_level)
    compared = unsaturated if unsaturated.any() else bright
    signals = np.array([(f.counts - dark)[compared].mean() for f, dark in zip(frames, darks, strict=True)])
    exposures_s = np.array([frame.exposure_s for frame in frames])
    doses = exposures_s
    if all((frame.power_w or 0) > 0 for frame in frames):
        doses = exposures_s * np.array([frame.power_w for frame in frames])
    line = doses * (signals @ doses) / (doses @ doses)
    nonlinearity = np.abs(signals - line).max() / max(np.abs(signals).max(), 1e-9)
    return Linearity(exposures_s, signals.astype(np.float64), float(nonlinearity))
