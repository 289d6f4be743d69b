"""Scenes that put a spot at a known place on the camera, by which a plane's orientation is checked.

| The plane | Its two scenes |
|---|---|
| Lit, with the camera at the beam's focus | The plain focus, and its move by an oblique grating |
| At the beam's focus | A spot that the input makes, and its move by an oblique grating |
| An input that is imaged onto the camera | Two discs |
| Any other | Two zone plates |

A grating of amplitude has a spot on either side, so it does not show that the input is upside down. For that,
one quarter of the input is lit, and each quarter of the first layer shows its grating in turn.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from labctl.acquire.beam import FINE_SIDE, PlainBeam
from labctl.acquire.beam_shape import (
    camera_plane,
    focus_scale,
    grating_scale,
    is_focused,
    is_imaged,
    is_upside_down,
    lit_neurons,
    zone_area,
)
from labctl.acquire.imager import Picture
from labctl.acquire.patterns import even_input, neuron_offsets, plane_slm, zones
from labctl.acquire.pictures import brightest_spot, shrunk
from labctl.devices.config import BenchConfig
from labctl.devices.control import Pattern, Timing
from labctl.devices.levels import input_pattern

# The centres of two zone plates, as shares of the plane's size. The step from one to the other points
# another way in each of a plane's eight orientations.
PLATE_CENTRES = np.array([(-0.2, -0.1), (0.2, 0.1)])
# The limits of a zone plate's first zone: its squared radius in neurons, and its radius against the plane's.
MIN_ZONE_AREA = 4
MAX_ZONE_SHARE = 1 / 3
# A focus is at least this many times as bright as the plain beam's peak.
MIN_FOCUS_GAIN = 1.5
# A disc's radius, as a share of the plane's size.
DISC_SHARE = 0.1
# A grating moves the light by these shares of the output plane, unless that needs a shorter period.
GRATING_STEP = np.array([0.3, 0.15])
MIN_PERIOD_NEURONS = 4
# The signs of the rows and columns in each quarter of a plane.
QUARTERS = np.array([(1, 1), (1, -1), (-1, 1), (-1, -1)])
# The quarter of a layer that is lit moves this many times as much light as any other.
MIN_QUARTER_RATIO = 2


@dataclass(frozen=True, eq=False)
class Landmark:
    """The step between a plane's two spots.

    Attributes:
        seen_px: In (rows, columns) of the sensor.
        expected: In output neurons, along the panel's axes.
        by_phase_ramp: Whether the step turns round with the sign of the panel's phase.
        has_twin: Whether an equal spot lies the opposite way, which hides a half turn.
        input_quarter: The one of a layer's `QUARTERS` that lies behind the input's first, lenses apart.
    """

    seen_px: NDArray[np.float64]
    expected: NDArray[np.float64]
    by_phase_ramp: bool = False
    has_twin: bool = False
    input_quarter: NDArray[np.int64] | None = None


def plate_rings(config: BenchConfig, plane: int) -> list[NDArray[np.bool_]]:
    """Returns the open rings of a plane's two zone plates. Where no focus can be had, they are mere rings."""
    return [zones(config, _shown_area(config, plane), centre) for centre in _centres(config, plane)]


def find_landmark(beam: PlainBeam, plane: int, plates: Sequence[Picture], timing: Timing) -> Landmark | None:
    """Returns the step between two spots that a plane makes, or None if it can make none.

    Args:
        beam: The plain beam, which is up again afterwards.
        plane: Its number, which is 0 for the input.
        plates: The pictures of the plane's `plate_rings`. Where those give no focus, more are taken.
        timing: For any further pictures.
    """
    config = beam.config
    if config.has_print:
        return None
    if is_focused(config, camera_plane(config)) or is_focused(config, plane):
        return _by_grating(beam, plane, timing)
    if plane == 0 and is_imaged(config, 0):
        first, second = _spots(beam, [_input_mark(beam, centre) for centre in _centres(config, 0)], timing)
        return Landmark(second - first, _step_between_centres(config, 0))
    return _by_plates(beam, plane, plates)


def _by_plates(beam: PlainBeam, plane: int, plates: Sequence[Picture]) -> Landmark | None:
    if _shown_area(beam.config, plane) != zone_area(beam.config, plane):
        return None
    plain_peak = _smooth(beam.picture).max()
    if min(_smooth(picture).max() for picture in plates) < MIN_FOCUS_GAIN * plain_peak:
        return None
    first, second = map(_spot, plates)
    return Landmark(second - first, _step_between_centres(beam.config, plane))


def _by_grating(beam: PlainBeam, plane: int, timing: Timing) -> Landmark | None:
    config = beam.config
    if is_imaged(config, plane) or (lit := _input_of_one_spot(beam, plane)) is None:
        return None
    scale = grating_scale(config, plane)
    cycles = GRATING_STEP * min(config.neurons) / np.abs(scale)
    cycles /= max(1, MIN_PERIOD_NEURONS * cycles.max())
    ramp_rad = math.tau * (neuron_offsets(config) @ cycles % 1)
    expected = scale * cycles
    if plane == 0:
        return _by_input_grating(beam, ramp_rad, expected, timing)
    scenes = [lit, beam.pattern(plane, ramp_rad), beam.flat(plane), beam.flat(0)]
    plain, moved, _, _ = beam.whole_pictures(scenes, timing)
    # The first order is all that the grating adds, however much of the zero order it leaves.
    first_order = moved - plain
    input_quarter = None
    if plane == 1 and not is_focused(config, plane):
        input_quarter = _input_quarter(beam, ramp_rad, first_order, timing)
    return Landmark(
        seen_px=_spot(first_order) - _spot(plain),
        expected=expected,
        by_phase_ramp=True,
        has_twin=config.slms[plane_slm(config, plane)].top_level == 1,
        input_quarter=input_quarter,
    )


def _input_of_one_spot(beam: PlainBeam, plane: int) -> Pattern | None:
    """An input that puts one spot on the camera, which a grating on `plane` can move."""
    config = beam.config
    if is_focused(config, camera_plane(config)):
        return None if is_focused(config, plane) else even_input(config, beam.amplitude)
    if is_imaged(config, 0) or _shown_area(config, 0) == zone_area(config, 0):
        return _input_mark(beam, np.zeros(2))
    return None


def _by_input_grating(
    beam: PlainBeam, ramp_rad: NDArray[np.float64], expected: NDArray[np.float64], timing: Timing
) -> Landmark | None:
    if beam.spot_px is None or np.linalg.norm(expected) < 1.5 * beam.spot_radius_neurons:
        return None
    grating = input_pattern(beam.config, beam.amplitude * (1 + np.cos(ramp_rad)) / 2)
    picture, _ = beam.whole_pictures([grating, beam.flat(0)], timing)
    return Landmark(_spot(picture * ~beam.spot) - beam.spot_px, expected, has_twin=True)


def _input_quarter(
    beam: PlainBeam, ramp_rad: NDArray[np.float64], first_order: Picture, timing: Timing
) -> NDArray[np.int64] | None:
    config = beam.config
    quarters = [(neuron_offsets(config) * signs > 0).all(axis=-1) for signs in QUARTERS]
    lit = input_pattern(config, beam.amplitude * quarters[0].astype(np.float32))
    gratings = [beam.pattern(1, ramp_rad * quarter) for quarter in quarters]
    unmoved, *pictures, _, _ = beam.whole_pictures([lit, *gratings, beam.flat(1), beam.flat(0)], timing)
    in_first_order = first_order > first_order.max() / 2
    moved = np.array([(picture - unmoved)[in_first_order].sum() for picture in pictures])
    second, best = np.sort(moved)[-2:]
    if best <= MIN_QUARTER_RATIO * abs(second):
        return None
    signs = QUARTERS[moved.argmax()]
    return np.asarray(-signs if is_upside_down(config, 1) else signs)


def _spots(beam: PlainBeam, inputs: list[Pattern], timing: Timing) -> list[NDArray[np.float64]]:
    return [_spot(picture) for picture in beam.whole_pictures([*inputs, beam.flat(0)], timing)[:-1]]


def _input_mark(beam: PlainBeam, centre: NDArray[np.float64]) -> Pattern:
    """An input that makes one spot on the camera: a disc if it is imaged there, or else a zone plate."""
    config = beam.config
    if is_imaged(config, 0):
        distances = np.linalg.norm(neuron_offsets(config) - centre, axis=-1)
        marked = distances < DISC_SHARE * lit_neurons(config, 0)
    else:
        marked = zones(config, zone_area(config, 0), centre)
    return input_pattern(config, beam.amplitude * marked.astype(np.float32))


def _side(config: BenchConfig, plane: int) -> float:
    if is_focused(config, plane):
        return min(config.neurons_of(config.planes[plane]))
    return lit_neurons(config, plane)


def _centres(config: BenchConfig, plane: int) -> NDArray[np.float64]:
    return np.asarray(PLATE_CENTRES * _side(config, plane))


def _step_between_centres(config: BenchConfig, plane: int) -> NDArray[np.float64]:
    first, second = _centres(config, plane)
    return np.asarray(focus_scale(config, plane) * (second - first))


def _shown_area(config: BenchConfig, plane: int) -> float:
    largest = (MAX_ZONE_SHARE * _side(config, plane)) ** 2
    if is_focused(config, plane) or is_imaged(config, plane):
        return largest / 4
    return min(max(zone_area(config, plane), MIN_ZONE_AREA), largest)


def _spot(picture: Picture) -> NDArray[np.float64]:
    smooth = _smooth(picture)
    return np.asarray((brightest_spot(smooth) + 0.5) * picture.shape / smooth.shape - 0.5)


def _smooth(picture: Picture) -> Picture:
    return np.asarray(ndimage.gaussian_filter(shrunk(picture, FINE_SIDE), 0.7))
