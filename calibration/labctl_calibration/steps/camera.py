"""The camera: exposure, dark level, hot pixels, noise and linearity."""

import numpy as np
from scipy import ndimage

from labctl.acquire.imager import Imager, Picture, no_light_error, saturated_error
from labctl.acquire.patterns import even_input, probe_range_s
from labctl.errors import LabctlError
from labctl.store.calibration import Calibration, CameraFacts
from labctl_calibration.steps.outcome import Outcome

# Probes bunch the light up, and must have room for that.
TARGET_FILL = 0.25
SEARCH_STEPS = 8
MIN_SIGNAL_TO_NOISE = 15
HOT_SIGMAS = 8
MAX_HOT_SHARE = 0.01
LINEARITY_EXPOSURES = (1, 1 / 8, 1 / 4, 1 / 2, 2, 3, 1)
MAX_NONLINEARITY = 0.15


def calibrate_camera(imager: Imager, calibration: Calibration) -> Outcome:
    top, bright = imager.status.saturation_level, even_input(imager.config, 1)
    imager.show([])
    exposure_s = _find_exposure(imager)
    *darks, unseen_dark = imager.dark_frames(4, exposure_s)
    dark = np.mean(darks, axis=0)
    level, noise = float(np.median(dark)), max(0.3, float(np.sqrt(np.var(darks, axis=0, ddof=1).mean())))
    hot = dark - ndimage.median_filter(dark, 3) > HOT_SIGMAS * noise
    if level > top / 2 or hot.mean() > MAX_HOT_SHARE:
        raise LabctlError(
            "The camera is not dark with the beam off. Shield it from stray light, or lower its gain."
        )

    shares = [
        share
        for share in LINEARITY_EXPOSURES
        if imager.within_range(share * exposure_s) == share * exposure_s
    ]
    frames = [frame for share in shares for frame in imager.raw([bright], share * exposure_s, imager.patient)]
    first, last = frames[0].counts - dark, frames[-1].counts - dark
    smooth = ndimage.median_filter(first, 3)
    if _peak(smooth) < MIN_SIGNAL_TO_NOISE * noise:
        raise no_light_error()
    lit = (smooth > _peak(smooth) / 3) & ~hot
    lit &= np.all([frame.counts < top for frame in frames], axis=0)
    if not lit.any():
        raise saturated_error()
    signals = np.array([(frame.counts - dark)[lit].mean() for frame in frames])
    doses = np.array([frame.exposure_s * (frame.power_w or 1) for frame in frames])
    nonlinearity = float(np.abs(signals - doses * (signals @ doses) / (doses @ doses)).max() / signals.max())
    if nonlinearity > MAX_NONLINEARITY:
        raise LabctlError(
            f"The camera's counts stray {nonlinearity:.0%} from a straight line against exposure. Switch off "
            "its gamma, automatic gain and automatic exposure, and let the laser warm up."
        )
    variance = float(np.var(first[lit] - last[lit] * signals[0] / signals[-1])) / 2
    facts = CameraFacts(
        exposure_s=exposure_s,
        dark_level=level,
        read_noise_counts=noise,
        variance_per_count=max(0.0, variance - noise**2) / float(signals[0]),
        nonlinearity=nonlinearity,
        hot_pixels=np.argwhere(hot).tolist(),
    )
    return Outcome(
        calibration.changed(camera=facts),
        "counts rms in a dark frame, as taken and once corrected",
        float(np.sqrt(np.mean(unseen_dark**2))),
        float(np.sqrt(np.mean((unseen_dark - dark)[~hot] ** 2))),
        {"plain": first, "exposures_s": np.array([frame.exposure_s for frame in frames]), "signals": signals},
        good_enough=2 * noise,
    )


def _find_exposure(imager: Imager) -> float:
    shortest_s, longest_s = probe_range_s(imager.bench)
    top, exposure_s = imager.status.saturation_level, min(max(1e-3, shortest_s), longest_s)
    floor = float(np.median(imager.dark_frames(1, shortest_s)))
    for _ in range(SEARCH_STEPS):
        (frame,) = imager.raw([even_input(imager.config, 1)], exposure_s, imager.patient)
        fill = (_peak(ndimage.median_filter(frame.counts, 3)) - floor) / max(1, top - floor)
        if fill > 0.95 and exposure_s == shortest_s:
            raise saturated_error()
        factor = 1 / 16 if fill > 0.95 else TARGET_FILL / max(fill, TARGET_FILL / 32)
        tried_s, exposure_s = exposure_s, min(max(exposure_s * factor, shortest_s), longest_s)
        if 0.5 < exposure_s / tried_s < 2 and fill <= 0.95:
            break
    return exposure_s


def _peak(picture: Picture) -> float:
    return float(np.quantile(picture, 0.999))
