"""Masks and images as grey levels, with as much of a calibration as was asked for."""

from typing import Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray

from labctl.devices.adopted import table_hash
from labctl.devices.config import BenchConfig, FixedLayer, Region
from labctl.devices.control import BenchControl, BenchStatus, Pattern
from labctl.devices.layout import Layout, Placement, resampled
from labctl.devices.levels import Response, displayed_phase, input_encoder, layer_pattern
from labctl.errors import LabctlError, did_you_mean
from labctl.shell import labctl_command
from labctl.store.calibration import Calibration
from labctl.store.mask import Mask
from labctl.store.origin import AdaptedOrigin

Level = Literal["none", "registration", "response", "all"]
LEVELS: tuple[Level, ...] = get_args(Level)
Plane = NDArray[np.float32]


def level_called(name: str) -> Level:
    for level in LEVELS:
        if level == name.lower():
            return level
    raise LabctlError(f"No corrections are called {name!r}.{did_you_mean(name, LEVELS)}")


def calibrate_command(config: BenchConfig, *options: str) -> str:
    return labctl_command("calibrate", *options, "--bench", config.file or config.name)


class Corrections:
    def __init__(self, status: BenchStatus, calibration: Calibration, asked: Level = "all") -> None:
        config = status.config
        if status.calibration_set_aside and asked != "none":
            raise LabctlError(
                f"Bench {config.name} cannot use its calibration: {status.calibration_set_aside}. Run "
                f"{calibrate_command(config)}, or go without by --corrections none."
            )
        steps = ("registration", "response", "twin")
        known = LEVELS[next((i for i, step in enumerate(steps) if step not in calibration.results), 3)]
        if asked != "all" and LEVELS.index(asked) > LEVELS.index(known):
            raise LabctlError(
                f"Bench {config.name} has no {asked} calibration to apply. Run: {calibrate_command(config)}"
            )
        # "all" only where the twin is among them.
        self.level = known if asked == "all" else asked
        self.calibration, self.table = calibration, table_hash(status)
        self.layout = Layout.typed(status)
        self.knows_camera = bool(config.simulated or config.camera.registration or calibration.layout)
        if calibration.layout and self.level != "none":
            self.layout = calibration.layout
        elif calibration.layout and not config.camera.registration:
            self.layout = self.layout.changed(camera=calibration.layout.camera)
        self._uses_response = self.level in ("response", "all")
        self.config = self.layout.applied_to(config)
        self._encode = input_encoder(self.config)

    @classmethod
    def of(cls, bench: BenchControl, asked: Level = "all") -> Self:
        return cls(bench.status(), Calibration.from_document(bench.calibration()), asked)

    def layers(self, mask: Mask) -> tuple[list[Pattern], Plane]:
        """The patterns, and the (layers, rows, columns) phases that they put in the beam."""
        origin = mask.origin
        if isinstance(origin, AdaptedOrigin) and (self.level != "all" or origin.table != self.table):
            raise LabctlError(
                f"Mask {mask.name} was adapted to the table of bench {origin.bench}, and works only "
                "there, with its whole calibration. For any other, adapt or use its parent, "
                f"{origin.parent}."
            )
        patterns, displayed = [], np.array(mask.phase_rad)
        for index, layer in enumerate(self.config.layers):
            if not isinstance(layer, FixedLayer):
                patterns.append(self.layer_pattern(index, self.cell_phases(mask, index), mask.adapted))
                displayed[index] = self.shown_phase(index, patterns[-1])
        return patterns, displayed

    def cell_phases(self, mask: Mask, index: int) -> Plane:
        """A layer's phases, moved so that they lie right although the cells do not."""
        target, phase = self.layout.planes[index + 1], mask.phase_rad[index]
        if isinstance(mask.origin, AdaptedOrigin):
            # It relies on the phases that crosstalk passes through between its pixels.
            source = mask.origin.placements[index]
            return resampled(phase, source, target, order=5)
        nearest = resampled(phase, Placement(), target, order=0)
        if nearest is phase:
            return phase
        # In the model only the field counts, whatever turns the pixels have.
        field = resampled(np.exp(1j * phase), Placement(), target, order=3)
        return np.asarray(nearest + np.angle(field * np.exp(-1j * nearest)), np.float32)

    def layer_pattern(self, index: int, cell_phases_rad: Plane, adapted: bool) -> Pattern:
        on_panel = self.layout.planes[index + 1].oriented(cell_phases_rad)
        return layer_pattern(self.config, index, on_panel, self.response(index), as_it_is=adapted)

    def shown_phase(self, index: int, pattern: Pattern) -> Plane:
        on_panel = displayed_phase(self.config, index, pattern, self.response(index))
        return self.layout.planes[index + 1].from_panel(on_panel)

    def response(self, index: int) -> Response | None:
        layer = self.config.layers[index]
        if not self._uses_response or not isinstance(layer, Region):
            return None
        return self.calibration.responses[layer.slm].phase_at_levels(self.config.slms[layer.slm].top_level)

    def input_pattern(self, amplitude: NDArray[np.floating]) -> Pattern:
        """Amplitudes from 0 to 1 span what the input can show, from its darkest to its brightest."""
        placement, curve = self.layout.planes[0], self.calibration.input_response
        cells = resampled(amplitude, Placement(), placement, order=1)
        if curve and self._uses_response:
            darkest, brightest = curve.amplitude[0], curve.amplitude[-1]
            wanted = darkest + (brightest - darkest) * cells
            cells = np.interp(wanted, curve.amplitude, np.linspace(0, 1, len(curve.amplitude)))
        return self._encode(placement.oriented(cells))
