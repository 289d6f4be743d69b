"""Advice on the camera: how much light it gets, from where, and through what."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from labctl.acquire.spreading import needs_spreading
from labctl.devices.config import BenchConfig
from labctl.diagnostics.advice.item import Advice, Harm, Observation, advice_on
from labctl.store.calibration import CameraFacts
from labctl.store.sensor_gain import SensorGain

# The plain beam should fill this share of the camera's range in the longest exposure.
LEAST_FILL = 0.08
FEWEST_BITS = 10
# As a share of the plain beam.
ROOM_LIGHT_TOLERANCE = 0.015
# As shares of the gain.
FRINGE_TOLERANCE = 0.03
SHADOW_TOLERANCE = 0.15
# Fewer stripes than this across the plane could as well be the beam's own profile.
FEWEST_FRINGES = 3
# Fringes are bent, so they take up this share of their spatial frequency on each side of it.
FRINGE_BAND = 0.35


def camera_advice(config: BenchConfig, camera: CameraFacts) -> list[Advice]:
    """Returns advice on room light, a dim beam and too few bits, as far as `camera` records them."""
    if not (camera.saturation_level and camera.beam_counts):
        return []
    share = (camera.room_light_counts or 0) / camera.beam_counts
    room = Observation(share, f"room light on the sensor is {share:.0%} as bright as the beam there")
    shield = (
        "labctl subtracts it, but its noise stays. Cover the table, or put a laser-line filter on the camera."
    )
    found = advice_on([room], ROOM_LIGHT_TOLERANCE, Harm.ADDS_NOISE, shield)
    # Behind a lens or a print, the exposure is set for other light than the plain beam's.
    if camera.longest_exposure_s and not (needs_spreading(config) or config.has_print):
        longest_s = camera.longest_exposure_s
        fill = camera.beam_counts / camera.saturation_level * longest_s / camera.exposure_s
        clause = (
            f"the beam is dim, and fills only {fill:.0%} of the camera's range in {longest_s * 1e3:.0f} ms"
        )
        brighten = "Raise the laser's power, or take out a filter, because noise costs accuracy."
        found += advice_on([Observation(1 / fill, clause)], 1 / LEAST_FILL, Harm.ADDS_NOISE, brighten)
    bits = camera.saturation_level.bit_length()
    coarse = Observation(FEWEST_BITS / bits, f"the camera gives only {bits} bits")
    deepen = "Faint detectors are then read coarsely. Choose a format of 10 bits or more, if it has one."
    return found + advice_on([coarse], 1, Harm.ADDS_NOISE, deepen)


def gain_advice(config: BenchConfig, gain: SensorGain) -> list[Advice]:
    """Returns advice on the fringes and the dust that lie on the output plane's part of the sensor."""
    margins = np.maximum(np.subtract(gain.shape, config.neurons) // 2, 0)
    plane = tuple(slice(margin, side - margin) for margin, side in zip(margins, gain.shape, strict=True))
    log_gain = np.log(gain.as_array()[plane])
    log_gain -= np.median(log_gain)
    fringes, period = _fringes(log_gain)
    # The median is that of a sine wave over its amplitude, and a few specks leave it alone.
    depth = float(np.median(np.abs(fringes))) * math.sqrt(2)
    period_mm = period * config.pitch_um_of(config.output) / 1e3
    stripes = Observation(depth, f"the sensor has fringes of ±{depth:.0%}, {period_mm:.1f} mm apart")
    tilt = (
        "They come from its cover glass. labctl divides them out, but they move with the laser's wavelength "
        "and the temperature. Tilting the camera by a few degrees often weakens them."
    )
    shadows = 1 - np.exp(ndimage.gaussian_filter(log_gain - fringes, 0.7))
    _, count = ndimage.label(shadows > SHADOW_TOLERANCE)
    deepest = float(shadows.max())
    specks = "a speck of dust lies" if count == 1 else f"about {count} specks of dust lie"
    dust = Observation(deepest, f"{specks} on the sensor, and up to {deepest:.0%} of the light is lost there")
    clean = "labctl divides that out. If you clean the cover glass, calibrate again."
    return [
        *advice_on([stripes], FRINGE_TOLERANCE, Harm.IS_CORRECTED, tilt),
        *advice_on([dust], SHADOW_TOLERANCE, Harm.IS_CORRECTED, clean),
    ]


def _fringes(log_gain: NDArray[np.float32]) -> tuple[NDArray[np.float32], float]:
    """Returns the stripes of a map's strongest spatial frequency, and their period in neurons."""
    # Padding keeps opposite edges apart, and samples the frequencies more finely.
    rows, columns = log_gain.shape
    spectrum = fft.fft2(log_gain, (2 * rows, 2 * columns))
    frequencies = np.hypot(fft.fftfreq(2 * rows)[:, None], fft.fftfreq(2 * columns))
    lowest = min(FEWEST_FRINGES / max(rows, columns), 0.5)
    candidates = frequencies >= lowest
    strongest = float(frequencies[candidates][np.abs(spectrum[candidates]).argmax()])
    in_band = np.abs(frequencies - strongest) <= FRINGE_BAND * strongest
    return fft.ifft2(spectrum * in_band).real[:rows, :columns], 1 / strongest
