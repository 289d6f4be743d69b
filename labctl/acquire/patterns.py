"""Test scenes that need no mask, no dataset and no camera registration."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labctl.acquire.light import shutter_open
from labctl.devices.config import BenchConfig
from labctl.devices.control import BenchControl, Pattern
from labctl.devices.levels import blank_panels, input_pattern, layer_pattern
from labctl.errors import LabctlError

# Long enough for a dim table, and short enough for a few hundred frames.
LONGEST_PROBE_S = 0.25
ZONES = 5
# Short of π, so that a zone plate still works on a panel with twice the stroke that is typed.
MARK_RAD = 0.8 * math.pi


def even_input(config: BenchConfig, amplitude: float) -> Pattern:
    return input_pattern(config, np.full(config.neurons, amplitude, np.float32))


def neuron_offsets(config: BenchConfig) -> NDArray[np.float64]:
    """(rows, columns, 2): how far each neuron lies from the middle of its plane."""
    return np.asarray(np.moveaxis(np.indices(config.neurons), 0, -1) - (np.array(config.neurons) - 1) / 2)


def marked_plane(config: BenchConfig, plane: int, marked: NDArray[np.bool_]) -> Pattern:
    """Marked neurons are bright on the input, which is plane 0, and a step of phase on a layer."""
    values = marked.astype(np.float32)
    return layer_pattern(config, plane - 1, MARK_RAD * values) if plane else input_pattern(config, values)


def zone_plate(config: BenchConfig, plane: int, centre: ArrayLike) -> Pattern:
    """It has a focus on the camera, behind its centre, whatever the panel's phase sign."""
    zone_area = config.wavelength_nm * sum(config.distances_mm[plane:]) / config.neuron_pitch_um**2
    if not zone_area:
        raise LabctlError(
            "The last layer lies on the camera, where no phase can be seen. It cannot be located."
        )
    zone = np.square(neuron_offsets(config) - np.asarray(centre)).sum(axis=-1) / zone_area
    return marked_plane(config, plane, (zone % 2 < 1) & (zone < ZONES))


def probe_range_s(bench: BenchControl) -> tuple[float, float]:
    shortest_s, longest_s = bench.status().exposure_range_s
    return shortest_s, max(shortest_s, min(longest_s, LONGEST_PROBE_S))


@contextmanager
def plain_beam(bench: BenchControl, put_back: bool = True) -> Iterator[None]:
    """Flat layers, a fully bright input and an open shutter. A mask that was up is put back afterwards."""
    before = bench.status()
    blanks = [bench.upload(pattern) for pattern in blank_panels(before.config)]
    bench.show([*blanks, bench.upload(even_input(before.config, 1))])
    try:
        with shutter_open(bench):
            yield
    finally:
        # After a failure the first error is the one to report.
        with suppress(LabctlError):
            bench.show(blanks)
            if put_back:
                _put_back(bench, before.shown, before.label, before.config)


def _put_back(
    bench: BenchControl, shown: dict[str, tuple[str, ...]], label: str | None, config: BenchConfig
) -> None:
    layer_slms = {region.slm for region in config.regions() if region is not config.input}
    complete = True
    for slm, pattern_ids in shown.items():
        for pattern_id in pattern_ids:
            try:
                bench.show([pattern_id])
            except LabctlError:
                # The bench does not keep an image that came with an acquisition.
                complete = complete and slm not in layer_slms
    if complete and label:
        bench.show([], label)
