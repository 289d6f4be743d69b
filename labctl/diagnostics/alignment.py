"""Patterns to align a table by, and a stream of frames for the page that shows them."""

import math
import time
from collections.abc import Iterator
from typing import Literal, get_args

import numpy as np

from labctl.acquire.patterns import marked_plane, neuron_offsets, probe_range_s, zone_plate
from labctl.devices.config import BenchConfig
from labctl.devices.control import BenchControl, Frame, Pattern
from labctl.errors import LabctlError, did_you_mean

Target = Literal["spot", "cross", "beam"]
# Marks the bench's label, so that those who watch know that nothing is being measured.
LABEL_PREFIX = "aligning: "
FRAMES_PER_S = 40
# The exposure is left alone while the light fills this much of the camera's range.
LOWEST_FILL, AIMED_FILL, HIGHEST_FILL = 0.15, 0.5, 0.95


def target_pattern(config: BenchConfig, target: str, plane: int) -> tuple[list[Pattern], str]:
    """What to show over the plain beam, and its name. Plane 0 is the input."""
    if (target := target.lower()) not in get_args(Target):
        raise LabctlError(f"No pattern is called {target!r}.{did_you_mean(target, get_args(Target))}")
    if not 0 <= plane <= len(config.layers):
        raise LabctlError(f"The plane is 0 for the input, or 1 to {len(config.layers)}, not {plane}.")
    if target == "beam":
        return [], "the plain beam"
    if target == "spot":
        pattern = zone_plate(config, plane, (0, 0))
    else:
        # A step of phase leaves a dark line, so on a layer the cross is four quadrants.
        offsets = neuron_offsets(config)
        lit = np.abs(offsets).min(axis=-1) > min(config.neurons) / 40
        pattern = marked_plane(config, plane, offsets.prod(axis=-1) > 0 if plane else lit)
    return [pattern], f"a {target} on {f'layer {plane}' if plane else 'the input'}"


def stream(bench: BenchControl, exposure_s: float | None) -> Iterator[Frame]:
    """Endless. With no exposure given, it follows the light."""
    shortest_s, longest_s = probe_range_s(bench)
    current_s = exposure_s or math.sqrt(shortest_s * longest_s)
    while True:
        due_s = time.monotonic() + 1 / FRAMES_PER_S
        (frame,) = bench.acquire([None], current_s)
        yield frame
        if exposure_s is None and not LOWEST_FILL < (fill := _fill(frame)) < HIGHEST_FILL:
            factor = 1 / 4 if fill >= HIGHEST_FILL else min(AIMED_FILL / max(fill, 1e-9), 8)
            current_s = min(max(current_s * factor, shortest_s), longest_s)
        time.sleep(max(0, due_s - time.monotonic()))


def _fill(frame: Frame) -> float:
    """Of the brightest light that covers 2 x 2 pixels, which a hot pixel does not."""
    counts = np.minimum(frame.counts[1:], frame.counts[:-1])
    counts = np.minimum(counts[:, 1:], counts[:, :-1])
    dark, full = int(counts.min()), frame.saturation_level
    return (int(counts.max()) - dark) / (full - dark) if dark < full else 1
