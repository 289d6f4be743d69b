"""Fitting a phase mask into the range that a modulator can show."""

import math

import numpy as np
from numpy.typing import NDArray

OFFSETS_TRIED = 64
# A gap this wide among a layer's phases is no accident.
UNUSED_ARC_RAD = 0.1
# The offset is chosen on about this many pixels, so that a large mask costs no more than a small one.
PIXELS_JUDGED = 40_000


def fit_to_stroke(phase_rad: NDArray[np.floating], stroke_rad: float) -> NDArray[np.float32]:
    """Returns one layer's (rows, columns) phases within [0, stroke_rad], in radians.

    They equal the original up to an offset and multiples of 2π. The offset leaves the fewest jumps. A pixel
    keeps its own multiple of 2π where the stroke allows, and a phase that a stroke short of 2π cannot reach
    goes to the nearer end.
    """
    phase = phase_rad.astype(np.float32)
    low = float(phase.min())
    high = float(phase.max())
    if high - low <= stroke_rad:
        return np.asarray(np.clip(phase + (stroke_rad - low - high) / 2, 0, stroke_rad))

    # A mask trained inside one turn goes back to where it was trained, whatever 2π its pixels gained since.
    circle = np.sort(phase.ravel() % math.tau)
    gaps = np.diff(circle, append=circle[0] + math.tau)
    widest = int(gaps.argmax())
    if gaps[widest] > max(UNUSED_ARC_RAD, abs(stroke_rad - math.tau)):
        middle = float(circle[widest] + gaps[widest] / 2) + math.pi
        return np.clip(_wrap(phase + stroke_rad / 2 - middle, stroke_rad), 0, stroke_rad)

    stride = max(1, round(math.sqrt(phase.size / PIXELS_JUDGED)))
    down = np.roll(phase, -1, axis=0)
    right = np.roll(phase, -1, axis=1)
    judged = np.stack([phase, down, right])[:, ::stride, ::stride]
    centred = stroke_rad / 2 - float(np.median(judged[0]))

    def cost(offset: float) -> float:
        wrapped = _wrap(judged + offset, stroke_rad)
        shown = np.clip(wrapped, 0, stroke_rad)
        return float(np.abs(shown[1:] - shown[0]).sum() + 2 * np.abs(shown[0] - wrapped[0]).sum())

    offsets = centred + np.linspace(-math.pi, math.pi, OFFSETS_TRIED, endpoint=False)
    return np.clip(_wrap(phase + min(offsets.tolist(), key=cost), stroke_rad), 0, stroke_rad)


def _wrap(phase: NDArray[np.float32], stroke_rad: float) -> NDArray[np.float32]:
    """The least change by whole turns that brings each phase into, or nearest to, the stroke."""
    slack = max(0.0, math.tau - stroke_rad) / 2
    too_low = np.ceil(np.maximum(-slack - phase, 0) / math.tau)
    too_high = np.ceil(np.maximum(phase - stroke_rad - slack, 0) / math.tau)
    wrapped: NDArray[np.float32] = phase + math.tau * (too_low - too_high)
    return wrapped
