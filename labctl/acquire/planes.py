"""Trying one plane: whether the camera sees its patterns, whether it has settled, and where its foci fall."""

import math
from dataclasses import dataclass

import numpy as np

from labctl.acquire.beam import FINE_SIDE, PlainBeam
from labctl.acquire.beam_shape import is_imaged
from labctl.acquire.imager import Picture
from labctl.acquire.landmarks import Landmark, find_landmark, plate_rings
from labctl.acquire.patterns import MARK_RAD, plane_slm, smooth_noise
from labctl.acquire.pictures import shrunk, unexplained_share
from labctl.acquire.settling import PatternTrace
from labctl.devices.config import BenchConfig
from labctl.devices.control import Pattern, Timing
from labctl.devices.levels import typed_response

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
        landmark: The step between two spots that the plane made. None if it made none, as behind a print.
    """

    follows: bool
    share_left: float
    settled: bool
    strength: float
    landmark: Landmark | None


def is_visible(config: BenchConfig, plane: int) -> bool:
    """Returns False for a layer that is imaged onto the camera, which cannot see its phase."""
    return plane == 0 or not is_imaged(config, plane)


def plate_patterns(beam: PlainBeam, plane: int) -> list[Pattern]:
    """Returns a plane's two zone plates. Where the geometry allows no focus, they are rings all the same."""
    depth = MARK_RAD if plane else 1
    return [
        beam.pattern(plane, depth * rings.astype(np.float32)) for rings in plate_rings(beam.config, plane)
    ]


def try_plane(beam: PlainBeam, plane: int, timing: Timing, settled: Timing | None = None) -> PlaneTrial:
    """Shows two zone plates, a faint pattern and a flat one on a plane of the plain beam.

    The last frame is taken under `timing`, which is on trial. So are the others, unless a timing that is
    known to leave the panel `settled` is given for them.
    """
    faint_pattern = _faint_pattern(beam, plane)
    first, second, faint = beam.take([*plate_patterns(beam, plane), faint_pattern], settled or timing)
    (flat,) = beam.take([beam.flat(plane)], timing)
    trace = PatternTrace(beam.picture, beam.again, faint, faint)
    return PlaneTrial(
        follows=beam.differ(first, beam.picture) and beam.differ(second, first),
        share_left=trace.share_left(flat),
        settled=trace.has_settled(flat),
        strength=_strength(beam, faint),
        landmark=find_landmark(beam, plane, [first, second], settled or timing),
    )


def _faint_pattern(beam: PlainBeam, plane: int) -> Pattern:
    config = beam.config
    marks = (smooth_noise(np.random.default_rng(0), config.neurons, 2) > 0).astype(np.float32)
    if plane == 0:
        return beam.pattern(0, 1 - FAINT_DIMMING * marks)
    # A panel of few levels would round less than one step away.
    step_rad = abs(float(typed_response(config.slms[plane_slm(config, plane)])[1]))
    return beam.pattern(plane, max(FAINT_RAD, step_rad) * marks)


def _strength(beam: PlainBeam, faint: Picture) -> float:
    change = unexplained_share(shrunk(faint, FINE_SIDE), shrunk(beam.picture, FINE_SIDE))
    return math.sqrt(max(0, change**2 - beam.noise_share**2))
