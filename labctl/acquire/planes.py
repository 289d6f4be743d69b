"""Trying one plane: whether the camera sees its patterns, whether it has settled, and where its foci fall."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from labctl.acquire.beam import FINE_SIDE, PlainBeam
from labctl.acquire.imager import Picture
from labctl.acquire.patterns import MARK_RAD, smooth_noise, zone_area, zones
from labctl.acquire.pictures import shrunk, unexplained_share
from labctl.acquire.settling import PatternTrace
from labctl.devices.config import BenchConfig
from labctl.devices.control import Pattern, Timing

# The centres of two zone plates, as shares of the plane's size. The step from one to the other points
# another way in each of a plane's eight orientations.
PLATE_CENTRES = np.array([(-0.2, -0.1), (0.2, 0.1)])
# The limits of a zone plate's first zone: its squared radius in neurons, and its radius against the plane's.
MIN_ZONE_AREA = 4
MAX_ZONE_SHARE = 1 / 3
# With a smaller zone than this, a layer is so near the camera that its phase changes no intensity.
MIN_VISIBLE_ZONE_AREA = 0.5
# A focus is at least this many times as bright as the plain beam's peak.
MIN_FOCUS_GAIN = 1.5
FAINT_RAD = 0.6
FAINT_DIMMING = 0.4


@dataclass(frozen=True, eq=False)
class PlaneTrial:
    """What the camera saw of a plane's test patterns.

    Attributes:
        follows: Whether each zone plate changed the picture.
        share_left: How much of a faint pattern was still in the frame after it.
        settled: Whether that is little enough, or no more than the noise.
        strength: How much the faint pattern changed the picture, beyond the noise, as a share of it.
        focus_step_px: From the first plate's focus to the second's, in (rows, columns) of the sensor. It is
            None if the plates gave no foci, as behind a printed layer.
    """

    follows: bool
    share_left: float
    settled: bool
    strength: float
    focus_step_px: NDArray[np.float64] | None


def is_visible(config: BenchConfig, plane: int) -> bool:
    """Returns False for a layer that is imaged onto the camera, which cannot see its phase."""
    return plane == 0 or zone_area(config, plane) >= MIN_VISIBLE_ZONE_AREA


def plate_step(config: BenchConfig) -> NDArray[np.float64]:
    """Returns the step between the two zone plates, in (rows, columns) of neurons along the panel's axes."""
    return np.asarray(np.diff(PLATE_CENTRES, axis=0)[0] * min(config.neurons))


def plate_patterns(beam: PlainBeam, plane: int) -> list[Pattern]:
    """Returns a plane's two zone plates. Where the geometry allows no focus, they are rings all the same."""
    depth = MARK_RAD if plane else 1
    patterns = []
    for centre in PLATE_CENTRES * min(beam.config.neurons):
        rings = zones(beam.config, _shown_area(beam.config, plane), centre)
        patterns.append(beam.pattern(plane, depth * rings.astype(np.float32)))
    return patterns


def try_plane(beam: PlainBeam, plane: int, timing: Timing, settled: Timing | None = None) -> PlaneTrial:
    """Shows two zone plates, a faint pattern and a flat one on a plane of the plain beam.

    The last frame is taken under `timing`, which is on trial. So are the others, unless a timing that is
    known to leave the panel `settled` is given for them.
    """
    marks = (smooth_noise(np.random.default_rng(0), beam.config.neurons, 2) > 0).astype(np.float32)
    faint_pattern = beam.pattern(plane, FAINT_RAD * marks if plane else 1 - FAINT_DIMMING * marks)
    first, second, faint = beam.take([*plate_patterns(beam, plane), faint_pattern], settled or timing)
    (flat,) = beam.take([beam.flat(plane)], timing)
    trace = PatternTrace(beam.picture, beam.again, faint, faint)
    return PlaneTrial(
        follows=beam.differ(first, beam.picture) and beam.differ(second, first),
        share_left=trace.share_left(flat),
        settled=trace.has_settled(flat),
        strength=_strength(beam, faint),
        focus_step_px=_focus_step(beam, plane, first, second),
    )


def _shown_area(config: BenchConfig, plane: int) -> float:
    largest = (MAX_ZONE_SHARE * min(config.neurons)) ** 2
    return min(max(zone_area(config, plane), MIN_ZONE_AREA), largest)


def _strength(beam: PlainBeam, faint: Picture) -> float:
    change = unexplained_share(shrunk(faint, FINE_SIDE), shrunk(beam.picture, FINE_SIDE))
    return math.sqrt(max(0, change**2 - beam.noise_share**2))


def _focus_step(beam: PlainBeam, plane: int, first: Picture, second: Picture) -> NDArray[np.float64] | None:
    if beam.config.has_print or _shown_area(beam.config, plane) != zone_area(beam.config, plane):
        return None
    plain_peak = _smooth(beam.picture).max()
    foci = []
    for picture in (first, second):
        smooth = _smooth(picture)
        if smooth.max() < MIN_FOCUS_GAIN * plain_peak:
            return None
        foci.append(np.multiply(brightest_spot(smooth), picture.shape) / smooth.shape)
    return np.asarray(foci[1] - foci[0])


def brightest_spot(smooth: Picture) -> NDArray[np.float64]:
    """Returns the (row, column) of the middle of a smooth picture's highest peak."""
    above_half = smooth - smooth.max() / 2
    blobs, _ = ndimage.label(above_half > 0)
    return np.array(ndimage.center_of_mass(above_half * (blobs == blobs.flat[smooth.argmax()])))


def _smooth(picture: Picture) -> Picture:
    return np.asarray(ndimage.gaussian_filter(shrunk(picture, FINE_SIDE), 0.7))
