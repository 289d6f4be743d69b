"""Masks and images as grey levels, with as much of a calibration as was asked for."""

import math
from functools import cached_property
from typing import Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray

from labctl.acquire.twin_change import twin_change
from labctl.devices.adopted import table_hash
from labctl.devices.config import BenchConfig, SlmConfig
from labctl.devices.control import BenchControl, BenchStatus, Pattern
from labctl.devices.flatness import flatness_rad
from labctl.devices.layout import Layout, Placement, resampled
from labctl.devices.levels import (
    Response,
    displayed_phase,
    input_encoder,
    input_phase_pattern,
    layer_pattern,
    on_layer_pixels,
    pixel_pattern,
    typed_response,
)
from labctl.devices.plane_config import Region
from labctl.errors import LabctlError, did_you_mean
from labctl.optics.crosstalk import compensate_crosstalk
from labctl.optics.wrapping import fit_to_stroke
from labctl.store.calibration import Calibration
from labctl.store.mask import Mask
from labctl.store.origin import AdaptedOrigin, TrainedOrigin

Level = Literal["none", "registration", "response", "all"]
LEVELS: tuple[Level, ...] = get_args(Level)
PhasesRad = NDArray[np.float32]

# A measured stroke this near to the typed one leaves a mask's jumps of 2π where they were.
SAME_JUMPS_WITHIN_RAD = 1.3


def level_called(name: str) -> Level:
    """Returns the level of that name, in any letter case, or raises LabctlError."""
    for level in LEVELS:
        if level == name.lower():
            return level
    raise LabctlError(f"No corrections are called {name!r}.{did_you_mean(name, LEVELS)}")


def calibrate_command(config: BenchConfig, *options: str) -> str:
    """Returns the command line that calibrates this bench, for a hint."""
    return config.command("calibrate", *options)


def no_twin_error(config: BenchConfig, lacking: str = "twin") -> LabctlError:
    """Returns the error for a bench that has no twin, or lacks another result of the optical steps."""
    return LabctlError(f"Bench {config.name} has no {lacking} yet. Run: {calibrate_command(config)}")


def _highest_level(calibration: Calibration) -> Level:
    if "registration" not in calibration.results:
        return "none"
    if "response" not in calibration.results:
        return "registration"
    return "all" if "twin" in calibration.results else "response"


class Corrections:
    """Turns masks and images into patterns for one bench, at one level of correction.

    The level "all" stands for the highest that is calibrated, and `level` says which that is. Raises
    LabctlError if another level is asked for than the calibration can give.
    """

    def __init__(self, status: BenchStatus, calibration: Calibration, asked: Level = "all") -> None:
        config = status.config
        if status.calibration_set_aside and asked != "none":
            raise LabctlError(
                f"Bench {config.name} cannot use its calibration: {status.calibration_set_aside}. Run "
                f"{calibrate_command(config)}, or go without by --corrections none."
            )
        known = _highest_level(calibration)
        if asked != "all" and LEVELS.index(asked) > LEVELS.index(known):
            raise no_twin_error(config, f"{asked} calibration")
        # "all" only where the twin is among them.
        self.level = known if asked == "all" else asked
        self.calibration = calibration
        # What every reading is divided by, pixel by pixel.
        self.sensor_gain = calibration.sensor_gain if self.level == "all" else None
        self.table = table_hash(status)
        self.saturation_level = status.saturation_level
        self.layout = Layout.typed(status)
        self.knows_camera = bool(config.simulated or config.camera.registration or calibration.layout)
        if calibration.layout and self.level != "none":
            self.layout = calibration.layout
        elif calibration.layout and not config.camera.registration:
            self.layout = self.layout.changed(camera=calibration.layout.camera)
        self.config = self.layout.applied_to(config)
        self._encode = input_encoder(self.config)

    @property
    def _uses_response(self) -> bool:
        return self.level in ("response", "all")

    @classmethod
    def of(cls, bench: BenchControl, asked: Level = "all") -> Self:
        """Returns the corrections of an open bench's current calibration."""
        return cls(bench.status(), Calibration.in_use_on(bench), asked)

    def layers(self, mask: Mask, pass_index: int = 0) -> tuple[list[Pattern], PhasesRad]:
        """Returns the patterns of one pass, and the phases that all passes put in the beam.

        Args:
            mask: A mask that fits the bench.
            pass_index: The pass, counted from 0.

        Returns:
            A pattern for each layer that an SLM shows, and phases with the shape of the mask's. Those of a
            printed layer are the mask's own.

        Raises:
            LabctlError: The mask is adapted, and the table is no longer the one that it was adapted to.
        """
        patterns, displayed_rad = self.passes(mask)
        return patterns[pass_index], displayed_rad

    def passes(self, mask: Mask) -> tuple[list[list[Pattern]], PhasesRad]:
        """Returns what `layers` does, with the patterns of every pass."""
        if isinstance(mask.origin, AdaptedOrigin):
            self._require_own_table(mask, mask.origin)
        patterns: list[list[Pattern]] = [[] for _ in range(mask.geometry.passes)]
        displayed_rad = np.array(mask.phase_rad)
        for index in range(len(displayed_rad)):
            pass_index, layer = divmod(index, len(self.config.layers))
            if isinstance(self.config.layers[layer], Region):
                pattern = self.mask_pattern(mask, index, self.layout.planes[layer + 1])
                patterns[pass_index].append(pattern)
                displayed_rad[index] = self.shown_phase(layer, pattern)
        return patterns, displayed_rad

    def pass_patterns(self, cell_phases_rad: PhasesRad) -> list[Pattern]:
        """Returns `layer_pattern` of one pass's (layers, rows, columns) phases, for each layer on an SLM."""
        patterns = []
        for index, layer in enumerate(self.config.layers):
            if isinstance(layer, Region):
                patterns.append(self.layer_pattern(index, cell_phases_rad[index]))
        return patterns

    def _require_own_table(self, mask: Mask, origin: AdaptedOrigin) -> None:
        config = self.config
        adapt_again = config.command("adapt", "--mask", origin.parent)
        same_bench = origin.bench.casefold() == config.name.casefold()
        has_twin = "twin" in self.calibration.results
        if origin.table != self.table or not (same_bench or has_twin):
            table = f"the table of bench {origin.bench}, and works only there"
            if same_bench:
                table = f"bench {origin.bench} when it had other optics or devices"
            raise LabctlError(
                f"Mask {mask.name} was adapted to {table}. Use its parent, {origin.parent}, or adapt that "
                "to this table."
            )
        if not has_twin:
            raise LabctlError(
                f"Mask {mask.name} needs a whole calibration, which bench {config.name} no longer has. "
                f"Run `{calibrate_command(config)}`, or bring back the one that the mask was adapted with: "
                f"{config.command('calibrations', 'use', origin.calibration)}"
            )
        if self.level != "all":
            raise LabctlError(
                f"Mask {mask.name} was adapted with all corrections, and does not work with --corrections "
                f"{self.level}. Leave that option out, or use its parent, {origin.parent}."
            )
        if change := twin_change(mask, origin, self.calibration, config):
            raise LabctlError(
                f"Mask {mask.name} was adapted with calibration {origin.calibration}, and bench "
                f"{config.name} has been calibrated again: {change}. Adapt again: {adapt_again}"
            )

    def mask_pattern(self, mask: Mask, index: int, cells: Placement) -> Pattern:
        """Returns the pattern that puts `mask.phase_rad[index]` in place, if its cells lie at `cells`."""
        phase_rad = mask.phase_rad[index]
        layer = index % len(self.config.layers)
        slm = self._slm(layer)
        # Rounding to few levels would spoil what interpolation and compensation put between them.
        is_stepped = slm.has_few_levels or mask.geometry.levels is not None
        if isinstance(mask.origin, AdaptedOrigin):
            # It relies on the phases that crosstalk passes through between its pixels.
            order = 0 if is_stepped else 5
            return self.layer_pattern(
                layer, resampled(phase_rad, mask.origin.placements[layer], cells, order)
            )
        if is_stepped:
            return self._stepped_pattern(layer, phase_rad, cells)
        if slm.flatness_image is not None:
            return self._flattened_pattern(layer, phase_rad, cells)
        moved_rad = moved_phase(self._wrapped(layer, phase_rad), cells)
        if not _trained_with_crosstalk(mask):
            moved_rad = self._compensated(layer, moved_rad)
        return self.layer_pattern(layer, moved_rad)

    def _stepped_pattern(self, index: int, phase_rad: PhasesRad, cells: Placement) -> Pattern:
        """Gives each cell its nearest neuron's phase, where the mask or the panel has few levels."""
        nearest_rad = resampled(phase_rad, Placement(), cells, order=0)
        on_panel = self.layout.planes[index + 1].oriented(nearest_rad)
        return layer_pattern(self.config, index, on_panel, self.response(index))

    def _flattened_pattern(self, index: int, phase_rad: PhasesRad, cells: Placement) -> Pattern:
        """Adds the flatness correction, and fixes the jumps of the sum before the mask is interpolated."""
        layer = self.config.layers[index]
        assert isinstance(layer, Region)
        placement = self.layout.planes[index + 1]
        nearest_rad = resampled(phase_rad, Placement(), cells, order=0)
        rest_rad = moved_phase(phase_rad, cells) - nearest_rad
        flatness = flatness_rad(self._slm(index), self.config.wavelength_nm)[self.config.box(layer).slices]
        # The correction adds to the grey level, whichever way the panel's phase runs.
        sign = math.copysign(1, self._end_rad(index))
        flattened_rad = on_layer_pixels(self.config, index, placement.oriented(nearest_rad)) + sign * flatness
        shown_rad = self._wrapped(index, flattened_rad)
        shown_rad += on_layer_pixels(self.config, index, placement.oriented(rest_rad))
        return pixel_pattern(self.config, index, shown_rad, self.response(index))

    def _compensated(self, index: int, phase_rad: PhasesRad) -> PhasesRad:
        """Makes up for a layer's crosstalk, where the twin has measured it and the responses are in use.

        A panel's wrong response can happen to offset some of its crosstalk, so mending the response alone
        can cost accuracy.
        """
        model = self.calibration.model
        if not self._uses_response or model is None or "twin" not in self.calibration.results:
            return phase_rad
        widths = model.crosstalk_widths()[index].tolist()
        return compensate_crosstalk(phase_rad, widths, self._end_rad(index))

    def _wrapped(self, index: int, phase_rad: PhasesRad) -> PhasesRad:
        """One layer's phases about the middle of the panel's stroke, with the same jumps at every level.

        Crosstalk makes each jump of 2π scatter light, and a robust mask is trained with that light. So the
        jumps are fixed before the mask is moved, and for the typed stroke if that is at all near the truth.
        A few phases then lie beyond the stroke, and clipping them costs far less than new jumps would.
        """
        end_rad = self._end_rad(index)
        stroke_rad = abs(float(typed_response(self._slm(index))[-1]))
        if abs(abs(end_rad) - stroke_rad) > SAME_JUMPS_WITHIN_RAD:
            stroke_rad = max(abs(end_rad), min(stroke_rad, math.tau))
        sign = math.copysign(1, end_rad)
        margin_rad = (abs(end_rad) - stroke_rad) / 2
        return sign * (fit_to_stroke(sign * phase_rad, stroke_rad) + margin_rad)

    def _end_rad(self, index: int) -> float:
        """The phase of a layer's panel at its top level, by the response that is in use."""
        response = self.response(index)
        if response is None:
            response = typed_response(self._slm(index))
        return float(response[-1])

    def layer_pattern(self, index: int, cell_phases_rad: PhasesRad) -> Pattern:
        """Returns the pattern for the (rows, columns) phases of a layer's cells, along the table's axes.

        The phases are shown as they are, so they must already lie within the panel's stroke.
        """
        on_panel = self.layout.planes[index + 1].oriented(cell_phases_rad)
        return layer_pattern(self.config, index, on_panel, self.response(index), as_it_is=True)

    def shown_phase(self, index: int, pattern: Pattern) -> PhasesRad:
        """Returns the phase, in radians, that a layer's pattern gives each cell, along the table's axes."""
        on_panel = displayed_phase(self.config, index, pattern, self.response(index))
        return self.layout.planes[index + 1].from_panel(on_panel)

    def response(self, index: int) -> Response | None:
        """Returns a layer's measured phase at each grey level, or None for a print or a typed response."""
        layer = self.config.layers[index]
        if not self._uses_response or not isinstance(layer, Region):
            return None
        return self.calibration.responses[layer.slm].phase_at_levels(self._slm(index).top_level)

    def _slm(self, index: int) -> SlmConfig:
        layer = self.config.layers[index]
        assert isinstance(layer, Region)
        return self.config.slms[layer.slm]

    def input_pattern(self, values: NDArray[np.floating], white_phase_rad: float | None = None) -> Pattern:
        """Returns the input's pattern for (rows, columns) values from 0 to 1 on the neurons' grid.

        Args:
            values: Amplitudes, which span what the input can show from its darkest to its brightest.
            white_phase_rad: If it is given, the input stays fully bright, and the values are shares of this
                phase.

        Raises:
            LabctlError: A phase is asked of an input that cannot show one.
        """
        placement = self.layout.planes[0]
        cells = resampled(values, Placement(), placement, order=1)
        if white_phase_rad is not None:
            phase_rad = placement.oriented(white_phase_rad * cells)
            return input_phase_pattern(self.config, phase_rad, self.input_phase_response)
        curve = self.calibration.input_response
        if curve and self._uses_response:
            darkest = curve.amplitude[0]
            brightest = curve.amplitude[-1]
            wanted = darkest + (brightest - darkest) * cells
            cells = np.interp(wanted, curve.amplitude, np.linspace(0, 1, len(curve.amplitude)))
        return self._encode(placement.oriented(cells))

    @cached_property
    def input_phase_response(self) -> Response | None:
        """A phase input's measured phase at each grey level, or None where the typed one is in use."""
        curve = self.calibration.input_phase
        if curve is None or not self._uses_response:
            return None
        return curve.phase_at_levels(self.config.slms[self.config.input.slm].top_level)


def _trained_with_crosstalk(mask: Mask) -> bool:
    return isinstance(mask.origin, TrainedOrigin) and bool(mask.origin.settings.get("imperfection"))


def moved_phase(phase_rad: PhasesRad, cells: Placement) -> PhasesRad:
    """Interpolates the field, so that no jump of 2π is smeared. Each cell keeps its nearest neuron's turn."""
    nearest = resampled(phase_rad, Placement(), cells, order=0)
    if nearest is phase_rad:
        return phase_rad
    field = resampled(np.exp(1j * phase_rad), Placement(), cells, order=3)
    return np.asarray(nearest + np.angle(field * np.exp(-1j * nearest)), np.float32)
