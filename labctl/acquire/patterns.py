"""Test scenes that need no mask, no dataset and no camera registration."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from labctl.acquire.beam_shape import camera_plane, is_focused, is_imaged, texture_cell, zone_area
from labctl.acquire.light import shutter_open
from labctl.devices.checks import level_type
from labctl.devices.config import BenchConfig
from labctl.devices.control import BenchControl, Pattern
from labctl.devices.levels import blank_panels, input_pattern, layer_pattern
from labctl.errors import LabctlError

ZONES = 5
TEXTURE_SEED = 7
# Short of π, so that a zone plate still works on a panel with twice the stroke that is typed.
MARK_RAD = 0.8 * math.pi


def even_input(config: BenchConfig, amplitude: float) -> Pattern:
    """Returns an input of one amplitude, from 0 to 1."""
    return input_pattern(config, np.full(config.neurons, amplitude, np.float32))


def dark_input(config: BenchConfig) -> Pattern:
    """Returns a dark input. It covers the whole panel if that shows no layer, wherever the plane has been."""
    if config.input.slm in layer_slms(config):
        return even_input(config, 0)
    return next(panel for panel in blank_panels(config) if panel.slm == config.input.slm)


def white_input(config: BenchConfig) -> Pattern:
    """Returns the whole of the input's panel at its top level. That panel must show no layer."""
    slm = config.slms[config.input.slm]
    return Pattern(config.input.slm, np.full(slm.shape_px, slm.top_level, level_type(slm)))


def layer_slms(config: BenchConfig) -> list[str]:
    """Returns the name of each SLM that shows a layer, in the order in which the light meets them."""
    return list(dict.fromkeys(region.slm for region in config.regions()[1:]))


def plane_name(config: BenchConfig, plane: int) -> str:
    """Returns what messages call a modulated plane. Plane 0 is the input, and the layers follow."""
    name = f"layer {plane}" if plane else "input"
    slm = plane_slm(config, plane)
    return f"{name} panel" if slm == name else f"{name} on {slm}"


def plane_slm(config: BenchConfig, plane: int) -> str:
    """Returns the name of the SLM that shows a modulated plane."""
    return config.panel_planes[plane].slm


def neuron_offsets(config: BenchConfig) -> NDArray[np.float64]:
    """Returns how far each neuron lies from the middle of its plane, as (rows, columns, 2)."""
    return np.asarray(np.moveaxis(np.indices(config.neurons), 0, -1) - (np.array(config.neurons) - 1) / 2)


def smooth_noise(rng: np.random.Generator, shape: tuple[int, int], width: float) -> NDArray[np.float32]:
    """Returns noise with an rms of 1 that is correlated over `width` neurons."""
    noise = ndimage.gaussian_filter(rng.random(shape) - 0.5, width, mode="wrap")
    return np.asarray(noise / noise.std(), np.float32)


def marked_plane(config: BenchConfig, plane: int, marked: NDArray[np.bool_]) -> Pattern:
    """Returns a pattern whose marked neurons are bright on the input, and a step of phase on a layer."""
    values = marked.astype(np.float32)
    if plane == 0:
        return input_pattern(config, values)
    return layer_pattern(config, plane - 1, MARK_RAD * values)


def beam_texture(config: BenchConfig) -> NDArray[np.float32]:
    """Returns the (rows, columns) amplitudes, each 0 or 1, that the input shows in the checks of a table.

    They are all 1 unless the plain beam is a spot on a layer or on the camera. Then they are fixed random
    cells, which spread half of their light over that plane.
    """
    cell = texture_cell(config)
    if cell is None:
        return np.ones(config.neurons, np.float32)
    rows, columns = np.indices(config.neurons) // cell
    is_lit = np.random.default_rng(TEXTURE_SEED).random(config.neurons) < 0.5
    return np.asarray(is_lit[rows, columns], np.float32)


def zones(config: BenchConfig, area: float, centre: ArrayLike) -> NDArray[np.bool_]:
    """Returns the open rings of a zone plate whose first has the squared radius `area`, around `centre`."""
    zone = np.square(neuron_offsets(config) - np.asarray(centre)).sum(axis=-1) / area
    return np.asarray((zone % 2 < 1) & (zone < ZONES))


def why_no_zone_plate(config: BenchConfig, plane: int) -> str | None:
    """Returns, as a sentence, why a zone plate on a plane would make no focus, or None if it makes one."""
    name = f"Layer {plane}" if plane else "The input"
    if plane not in config.panel_planes:
        return f"{name} is printed, so it can show no pattern."
    if is_focused(config, camera_plane(config)):
        return "The camera is at the focus of the plain beam, so no zone plate can make a spot of its own."
    if is_focused(config, plane):
        return f"{name} is at the focus of the plain beam, which lights too little of it for a zone plate."
    if is_imaged(config, plane):
        return f"{name} is imaged onto the camera, so a zone plate on it has no focus there."
    return None


def zone_plate(config: BenchConfig, plane: int, centre: ArrayLike) -> Pattern:
    """Returns a pattern that makes a focus on the camera, whatever the panel's phase sign.

    The focus lies at `focus_scale` times `centre`, which is in (rows, columns) of neurons from the middle.

    Raises:
        LabctlError: The plane can make no such focus.
    """
    if reason := why_no_zone_plate(config, plane):
        raise LabctlError(reason)
    return marked_plane(config, plane, zones(config, zone_area(config, plane), centre))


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
    complete = True
    for slm, pattern_ids in shown.items():
        for pattern_id in pattern_ids:
            try:
                bench.show([pattern_id])
            except LabctlError:
                # The bench does not keep an image that came with an acquisition.
                complete = complete and slm not in layer_slms(config)
    if complete and label:
        bench.show([], label)
