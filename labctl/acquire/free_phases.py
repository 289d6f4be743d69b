"""Showing any phase that a user gives, in a way that changes smoothly with that phase.

A mask gets the offset that leaves the fewest jumps of 2π, which a small change of the mask can move far. Here
the offset follows the phases smoothly, so that they can be optimised through a twin or on the table.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from labctl.acquire.corrections import Corrections, PhasesRad, moved_phase
from labctl.devices.control import Pattern
from labctl.devices.flatness import flatness_rad
from labctl.devices.layout import Placement, resampled
from labctl.devices.levels import on_layer_pixels, pixel_pattern, typed_response
from labctl.devices.plane_config import Region


@dataclass(frozen=True, eq=False)
class ShownPhase:
    """One layer's `pattern`, and the constant `offset_rad` that was added to bring it into the stroke."""

    pattern: Pattern
    offset_rad: float


def phase_pattern(corrections: Corrections, index: int, phase_rad: PhasesRad) -> ShownPhase:
    """Returns the pattern that puts a phase into the beam, up to a constant and to whole turns.

    Args:
        corrections: As much of the bench's calibration as is to be used.
        index: A layer that an SLM shows, counted from 0.
        phase_rad: The (rows, columns) phases on the neurons' grid, in radians.
    """
    config = corrections.config
    layer = config.layers[index]
    assert isinstance(layer, Region)
    slm = config.slms[layer.slm]
    cells = corrections.layout.planes[index + 1]
    response = corrections.response(index)
    if response is None:
        response = typed_response(slm)
    end_rad = float(response[-1])

    nearest_rad = resampled(phase_rad, Placement(), cells, order=0)
    pixels_rad = on_layer_pixels(config, index, cells.oriented(nearest_rad))
    if slm.flatness_image is not None:
        # The correction adds to the grey level, whichever way the panel's phase runs.
        flatness = flatness_rad(slm, config.wavelength_nm)[config.box(layer).slices]
        pixels_rad = pixels_rad + math.copysign(1, end_rad) * flatness
    middle_rad = _middle_rad(pixels_rad, abs(end_rad))
    pixels_rad = _within_reach(pixels_rad - middle_rad, abs(end_rad)) + end_rad / 2
    if not slm.has_few_levels:
        # The jumps are fixed before the phase is interpolated, so that interpolating adds none.
        rest_rad = moved_phase(phase_rad, cells) - nearest_rad
        pixels_rad = pixels_rad + on_layer_pixels(config, index, cells.oriented(rest_rad))
    return ShownPhase(pixel_pattern(config, index, pixels_rad, response), end_rad / 2 - middle_rad)


def _middle_rad(phase_rad: NDArray[np.floating], stroke_rad: float) -> float:
    """Returns the phase to show at half the stroke: the mean, or the nearest to it that wastes no stroke."""
    with_lowest_at_start = phase_rad.min() + stroke_rad / 2
    with_highest_at_end = phase_rad.max() - stroke_rad / 2
    return float(np.median([phase_rad.mean(), with_lowest_at_start, with_highest_at_end]))


def _within_reach(centred_rad: NDArray[np.floating], stroke_rad: float) -> NDArray[np.floating]:
    """Takes whole turns off the phases that lie beyond half the stroke from 0, if that brings them nearer."""
    reach_rad = max(stroke_rad, math.tau) / 2
    turns = np.ceil((np.abs(centred_rad) - reach_rad - 1e-4) / math.tau).clip(min=0)
    return np.asarray(centred_rad - math.tau * np.sign(centred_rad) * turns)
