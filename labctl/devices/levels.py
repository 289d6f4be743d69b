"""From the model's phases and amplitudes to grey levels on a panel. Nothing else makes this conversion.

Arrays of neurons have the shape `config.neurons`. A plane with fewer neurons of its own shows their middle.

A panel's carrier grating is added to the grey levels last of all, modulo the level that gives 2π. The light
in its first order then behaves as that of an ordinary panel does, so no other code needs to know of it.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labctl.devices.checks import level_type
from labctl.devices.config import BenchConfig, SlmConfig
from labctl.devices.control import Pattern
from labctl.devices.flatness import flatness_rad
from labctl.devices.plane_config import Region
from labctl.devices.protocols import Levels
from labctl.errors import LabctlError
from labctl.optics.geometry import Box
from labctl.optics.wrapping import fit_to_stroke

InputEncoder = Callable[[NDArray[np.floating]], Pattern]
# The phase at each grey level, in radians. It starts at zero, and only rises or only falls.
Response = NDArray[np.float32]
END_TOLERANCE_RAD = 0.03


def typed_response(slm: SlmConfig) -> Response:
    """Returns the linear response that the bench file states: radians at each of the panel's levels."""
    return np.arange(slm.top_level + 1, dtype=np.float32) * np.float32(slm.phase_sign * _step_rad(slm))


def layer_pattern(
    config: BenchConfig,
    layer_index: int,
    phase_rad: NDArray[np.floating],
    response: Response | None = None,
    as_it_is: bool = False,
) -> Pattern:
    """Returns the grey levels that show one layer on its part of its panel.

    Args:
        config: The bench.
        layer_index: The layer, counted from 0.
        phase_rad: The layer's phases, with the shape (rows, columns) of the bench's neurons.
        response: The panel's measured response. None stands for the one that the bench file states.
        as_it_is: Whether the phases were made for this panel, and so get no offset, wrapping or flatness
            correction.

    Raises:
        LabctlError: The layer is printed, its neurons are smaller than pixels, the phases have another
            shape, or the panel's flatness file cannot be used.
    """
    region = _layer_region(config, layer_index)
    slm = config.slms[region.slm]
    box = config.box(region)
    to_panel = _panel_sampler(config, region)
    if response is None:
        response = typed_response(slm)
    sign = math.copysign(1, response[-1])
    stroke_rad = abs(float(response[-1]))
    if as_it_is:
        levels = to_panel(_nearest_levels(phase_rad, response, slm))
    elif slm.flatness_image is None:
        fitted_rad = fit_to_panel(sign * phase_rad, stroke_rad, slm)
        levels = to_panel(_nearest_levels(sign * fitted_rad, response, slm))
    else:
        flattened = to_panel(sign * phase_rad) + flatness_rad(slm, config.wavelength_nm)[box.slices]
        levels = _nearest_levels(sign * fit_to_panel(flattened, stroke_rad, slm), response, slm)
    return Pattern(region.slm, _with_carrier(levels, slm, box), box.top, box.left)


def fit_to_panel(phase_rad: NDArray[np.floating], stroke_rad: float, slm: SlmConfig) -> NDArray[np.float32]:
    """Returns one layer's (rows, columns) phases within [0, stroke_rad], as `fit_to_stroke` does.

    On a panel of few levels, the offset also brings the phases as near to those levels as it can. A mask that
    was trained for them lands exactly on them.
    """
    if not slm.has_few_levels:
        return fit_to_stroke(phase_rad, stroke_rad)
    step_rad = stroke_rad / slm.top_level
    # The first and the last level also stand for the half step beyond them.
    fitted_rad = fit_to_stroke(phase_rad, stroke_rad + step_rad) - step_rad / 2
    aside_turns = np.angle(np.exp(1j * math.tau * fitted_rad / step_rad).mean()) / math.tau
    return _nearest_in_stroke(fitted_rad - aside_turns * step_rad, stroke_rad)


def on_layer_pixels(config: BenchConfig, layer_index: int, values: NDArray[Any]) -> NDArray[Any]:
    """Returns the (rows, columns) values of a layer's neurons for each pixel of its part of its panel."""
    return _panel_sampler(config, _layer_region(config, layer_index))(values)


def pixel_pattern(
    config: BenchConfig, layer_index: int, phase_rad: NDArray[np.floating], response: Response | None = None
) -> Pattern:
    """Returns the grey levels nearest to the phases, in radians, of each of a layer's pixels on its panel.

    `response` is the panel's measured response. None stands for the one that the bench file states.
    """
    region = _layer_region(config, layer_index)
    slm = config.slms[region.slm]
    box = config.box(region)
    if response is None:
        response = typed_response(slm)
    levels = _nearest_levels(phase_rad, response, slm)
    return Pattern(region.slm, _with_carrier(levels, slm, box), box.top, box.left)


def drive_pattern(config: BenchConfig, layer_index: int, drive: NDArray[np.floating]) -> Pattern:
    """Returns the pattern that probes a layer whose response is not yet known.

    `drive` has the shape (rows, columns) of the neurons, and runs from 0 to 1 over the panel's grey levels.
    """
    levels = config.slms[_layer_region(config, layer_index).slm].top_level + 1
    linear = np.linspace(0, 1, levels, dtype=np.float32)
    return layer_pattern(config, layer_index, drive, linear, as_it_is=True)


def displayed_phase(
    config: BenchConfig, layer_index: int, pattern: Pattern, response: Response | None = None
) -> NDArray[np.float32]:
    """Returns the (rows, columns) phases, in radians, that a layer's pattern shows at its neurons' centres.

    `response` is the panel's measured response. None stands for the one that the bench file states. The
    carrier is left out. Around a plane with fewer neurons of its own, its outermost phases are repeated.
    """
    region = _layer_region(config, layer_index)
    slm = config.slms[region.slm]
    if response is None:
        response = typed_response(slm)
    levels = _with_carrier(pattern.levels, slm, config.box(region), sign=-1)
    scale = config.pixels_per_neuron(region)
    rows = _nearest(config.neurons[0], levels.shape[0], scale, region.flip_rows)
    columns = _nearest(config.neurons[1], levels.shape[1], scale, region.flip_columns)
    return response[levels[np.ix_(rows, columns)]]


def input_pattern(config: BenchConfig, amplitude: NDArray[np.floating]) -> Pattern:
    """Returns the input panel's levels for (rows, columns) amplitudes from 0 to 1 on the neurons' grid."""
    return input_encoder(config)(amplitude)


def input_phase_pattern(
    config: BenchConfig, phase_rad: NDArray[np.floating], response: Response | None = None
) -> Pattern:
    """Returns the input panel's levels that give the light these phases, at an even amplitude.

    A phase of 0 is at level 0 if the panel's phase rises with the level, and at the top level if it falls.

    Args:
        config: The bench.
        phase_rad: The (rows, columns) phases on the neurons' grid, in radians from 0 to 2π.
        response: The panel's measured response. None stands for the one that the bench file states.

    Raises:
        LabctlError: The input is not on a phase panel, or the phases have another shape.
    """
    region = config.input
    if region.kind != "phase":
        raise LabctlError(
            f'The input of bench {config.name} has kind = "{region.kind}", which cannot show a phase. '
            'input_encoding=phase needs kind = "phase".'
        )
    slm = config.slms[region.slm]
    box = config.box(region)
    if response is None:
        response = typed_response(slm)
    sign = math.copysign(1, response[-1])
    stroke_rad = abs(float(response[-1]))
    driven_rad = _panel_sampler(config, region)(phase_rad if sign > 0 else stroke_rad - phase_rad)
    if slm.flatness_image is not None:
        driven_rad = driven_rad + flatness_rad(slm, config.wavelength_nm)[box.slices]
    levels = _nearest_levels(sign * _nearest_in_stroke(driven_rad, stroke_rad), response, slm)
    return Pattern(region.slm, levels, box.top, box.left)


def input_encoder(config: BenchConfig) -> InputEncoder:
    """Returns a function like `input_pattern` for one bench, with the work that images share done once.

    Raises LabctlError for a phase input whose stroke is less than π.
    """
    region = config.input
    slm = config.slms[region.slm]
    box = config.box(region)
    to_panel = _panel_sampler(config, region)
    encode: Callable[[NDArray[np.floating]], Levels]

    if region.kind == "amplitude":
        power = 2 if region.level_sets == "intensity" else 1

        def encode(amplitude: NDArray[np.floating]) -> Levels:
            return to_panel(_rounded(amplitude**power * slm.top_level, slm))

    elif region.kind == "dmd":
        thresholds = _dither_thresholds(box)
        on_level = level_type(slm)(slm.top_level)

        # Mirrors add as fields, so the share of them that is on sets amplitude, not intensity.
        def encode(amplitude: NDArray[np.floating]) -> Levels:
            is_on = to_panel(np.rint(amplitude * 256).astype(np.uint16)) > thresholds
            levels: Levels = is_on * on_level
            return levels

    else:
        double_phase = _double_phase_encoder(config, box)

        def encode(amplitude: NDArray[np.floating]) -> Levels:
            return double_phase(to_panel(np.arccos(amplitude)))

    return lambda amplitude: Pattern(region.slm, encode(np.clip(amplitude, 0, 1)), box.top, box.left)


def blank_panels(config: BenchConfig) -> list[Pattern]:
    """Returns whole panels to show under the planes: flat behind the layers, and dark around the input.

    A flat panel has its carrier.
    """
    panels = {}
    for name in dict.fromkeys(region.slm for region in config.regions()):
        slm = config.slms[name]
        panels[name] = _with_carrier(np.zeros(slm.shape_px, level_type(slm)), slm, Box(0, 0, *slm.shape_px))
        if name == config.input.slm and config.input.kind == "phase":
            encode = _double_phase_encoder(config, Box(0, 0, *slm.shape_px))
            panels[name] = encode(np.full(slm.shape_px, math.pi / 2, np.float32))
    return [Pattern(name, levels) for name, levels in panels.items()]


def _with_carrier(levels: Levels, slm: SlmConfig, box: Box, sign: int = 1) -> Levels:
    """Adds the carrier, which is fixed to the panel, to the levels of a box. A sign of -1 takes it off."""
    if not any(slm.carrier_period_px):
        return levels
    turns = np.zeros(levels.shape)
    for pixels, period_px in zip(np.ogrid[box.slices], slm.carrier_period_px, strict=True):
        if period_px:
            turns += pixels / period_px
    turn_levels = round(slm.two_pi_level or slm.top_level + 1)
    carrier = np.rint(turns * turn_levels).astype(np.int32)
    return np.asarray((levels + sign * carrier) % turn_levels, level_type(slm))


def _nearest_in_stroke(phase_rad: NDArray[np.floating], stroke_rad: float) -> NDArray[np.float32]:
    """Moves each phase outside [0, stroke_rad] by whole turns into it, or else to its nearer end."""
    slack_rad = max(0.0, math.tau - stroke_rad) / 2
    wrapped_rad = (phase_rad + slack_rad) % math.tau - slack_rad
    # A phase that rounds to an end stays there, rather than making a jump of 2π.
    is_near = np.abs(phase_rad - stroke_rad / 2) <= stroke_rad / 2 + END_TOLERANCE_RAD
    return np.asarray(np.clip(np.where(is_near, phase_rad, wrapped_rad), 0, stroke_rad), np.float32)


def _double_phase_encoder(config: BenchConfig, box: Box) -> Callable[[NDArray[np.floating]], Levels]:
    """Neighbouring cells at π ± θ average to a field of amplitude cos θ. An iris stops the rest."""
    slm = config.slms[config.input.slm]
    plane = config.box(config.input)
    # Half a neuron, the largest that averages out within one: crosstalk washes out a finer chequer.
    cell_px = max(1, round(config.pixels_per_neuron(config.input)) // 2)
    rows, columns = np.ogrid[box.slices]
    cells = (rows - plane.top) // cell_px + (columns - plane.left) // cell_px
    chequer = (1 - 2 * (cells % 2)).astype(np.float32)
    stroke_rad = slm.top_level * _step_rad(slm)
    if stroke_rad < math.pi:
        raise LabctlError(f"A phase input needs a stroke of π, and two_pi_level leaves {stroke_rad:.2f} rad.")
    # A whole level, so that the two halves of a pair round alike and their mean has no phase of its own.
    middle_rad = round(min(stroke_rad, math.tau) / 2 / _step_rad(slm)) * _step_rad(slm)
    bias_rad: float | NDArray[np.float32] = middle_rad
    if slm.flatness_image is not None:
        bias_rad = middle_rad + flatness_rad(slm, config.wavelength_nm)[box.slices]

    def encode(half_angle_rad: NDArray[np.floating]) -> Levels:
        phase = chequer * half_angle_rad + bias_rad
        if slm.flatness_image is not None:
            phase %= math.tau
        return _rounded(np.clip(phase, 0, stroke_rad) / _step_rad(slm), slm)

    return encode


def _dither_thresholds(box: Box) -> NDArray[np.uint16]:
    """Bayer's 16 x 16 ordered dither, which puts its error at the widest angles, fixed to the panel."""
    tile = np.zeros((1, 1), np.uint16)
    for _ in range(4):
        tile = np.block([[4 * tile, 4 * tile + 2], [4 * tile + 3, 4 * tile + 1]])
    rows, columns = np.ogrid[box.slices]
    return np.asarray(tile[rows % 16, columns % 16])


def _layer_region(config: BenchConfig, layer_index: int) -> Region:
    region = config.layers[layer_index]
    if not isinstance(region, Region):
        raise LabctlError(f"Layer {layer_index + 1} of bench {config.name} is printed, so no panel shows it.")
    if config.pixels_per_neuron(region) < 0.999:
        raise LabctlError(
            f"Layer {layer_index + 1} of bench {config.name} has neurons smaller than the pixels of "
            f"{region.slm}. Check neuron_pitch_um, pitch_um and magnification."
        )
    return region


def _panel_sampler(config: BenchConfig, region: Region) -> Callable[[NDArray[Any]], NDArray[Any]]:
    """Gives each panel pixel of a plane the value of the neuron that it is imaged onto."""
    box = config.box(region)
    scale = 1 / config.pixels_per_neuron(region)
    own = config.neurons_of(region)
    rows = _nearest(box.height, own[0], scale, region.flip_rows) + (config.neurons[0] - own[0]) // 2
    columns = _nearest(box.width, own[1], scale, region.flip_columns) + (config.neurons[1] - own[1]) // 2
    flipped = region.flip_rows or region.flip_columns
    unchanged = (box.height, box.width) == own == config.neurons and not flipped

    def to_panel(plane: NDArray[Any]) -> NDArray[Any]:
        if plane.shape != config.neurons:
            raise LabctlError(f"Bench {config.name} has {config.neurons} neurons a plane, not {plane.shape}.")
        return plane if unchanged else plane.take(columns, axis=1).take(rows, axis=0)

    return to_panel


def _nearest(count: int, source_count: int, scale: float, flip: bool) -> NDArray[np.intp]:
    """For two centred grids, the source cell under each of `count` cells, each `scale` source cells wide."""
    offsets = (np.arange(count) + 0.5 - count / 2) * (-scale if flip else scale)
    return np.clip(np.floor(offsets + source_count / 2), 0, source_count - 1).astype(np.intp)


def _nearest_levels(phase_rad: NDArray[np.floating], response: Response, slm: SlmConfig) -> Levels:
    sign = math.copysign(1, response[-1])
    return _rounded(np.interp(sign * phase_rad, sign * response, np.arange(len(response))), slm)


def _step_rad(slm: SlmConfig) -> float:
    return math.tau / (slm.two_pi_level or slm.top_level + 1)


def _rounded(levels: NDArray[np.floating], slm: SlmConfig) -> Levels:
    return np.asarray(np.rint(levels), level_type(slm))
