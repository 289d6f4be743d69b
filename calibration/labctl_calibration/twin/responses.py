"""What a modulator does at each drive, from 0 at its lowest grey level to 1 at its highest."""

import math

import numpy as np
import torch
from scipy.optimize import isotonic_regression
from torch import Tensor, nn
from torch.nn import functional

from labctl.acquire.patterns import layer_slms
from labctl.acquire.probe_scenes import own_cells
from labctl.devices.config import BenchConfig
from labctl.devices.plane_config import Region
from labctl.optics.panel_bands import phasor
from labctl.store.calibration import CURVE_POINTS, Curve

HARMONICS = 16
# A print is taken to have a flat border of phase 0, until the stop ends it.
PRINT_BORDER_DRIVE = 0.5


class Responses(nn.Module):
    """The curves of a bench's modulators, whose parameters `ResponseParameters` describes.

    They are of all the light that leaves an even panel, which is what a camera can see.

    Attributes:
        slms: The names of the SLMs that show layers, in the order of the parameters' rows. Each print has a
            row after those. Its drive is its `relief_rad` over 2π, and its losses add to its material's.
    """

    _drives: Tensor
    _sines: Tensor
    _cosines: Tensor
    _unabsorbed: Tensor
    _is_own_cell: Tensor
    _has_unmodulated: Tensor

    def __init__(self, config: BenchConfig) -> None:
        super().__init__()
        self.slms = layer_slms(config)
        strokes_rad = []
        for name in self.slms:
            slm = config.slms[name]
            turns = slm.top_level / (slm.two_pi_level or slm.top_level + 1)
            strokes_rad.append(slm.phase_sign * math.tau * turns)
        self._top_levels = [config.slms[name].top_level for name in self.slms]
        self._row_of_layer = []
        for layer in config.layers:
            if isinstance(layer, Region):
                self._row_of_layer.append(self.slms.index(layer.slm))
            else:
                self._row_of_layer.append(len(strokes_rad))
                strokes_rad.append(math.tau)
        rows = len(strokes_rad)
        absorbed = torch.zeros(rows, CURVE_POINTS)
        if config.material:
            reliefs_rad = torch.linspace(0, math.tau, CURVE_POINTS)
            absorbed[len(self.slms) :] = config.material.absorption_per_rad * reliefs_rad
        self.register_buffer("_unabsorbed", (-absorbed).exp(), persistent=False)
        # A print has none, and a carrier takes it off the axis. There no frame could keep it from wandering.
        has_unmodulated = torch.zeros(rows)
        for row, name in enumerate(self.slms):
            has_unmodulated[row] = not any(config.slms[name].carrier_period_px)
        self.register_buffer("_has_unmodulated", has_unmodulated, persistent=False)
        is_own_cell = np.array([own_cells(config, layer) for layer in config.layers])
        self.register_buffer("_is_own_cell", torch.tensor(is_own_cell), persistent=False)
        self.stroke_rad = nn.Parameter(torch.tensor(strokes_rad))
        self.bends = nn.Parameter(torch.zeros(rows, HARMONICS))
        self.losses = nn.Parameter(torch.zeros(rows, HARMONICS))
        self.unmodulated = nn.Parameter(torch.zeros(rows, 2))
        self.input_leak = nn.Parameter(torch.tensor(0.0))
        self.input_bends = nn.Parameter(torch.zeros(HARMONICS))
        self.register_buffer("_drives", torch.linspace(0, 1, CURVE_POINTS), persistent=False)
        harmonics = torch.arange(1, HARMONICS + 1)[:, None]
        angles = math.pi * harmonics * self._drives
        # Scaled down with their order, so that one learning rate suits them all and the curves stay smooth.
        self.register_buffer("_sines", angles.sin() / harmonics, persistent=False)
        self.register_buffer("_cosines", (angles.cos() - 1) / harmonics, persistent=False)

    def phases_rad(self) -> Tensor:
        """Returns each row's phase at each drive, (rows, CURVE_POINTS). It starts from 0."""
        return self.bent_phases_rad(self.stroke_rad, self.bends)

    def bent_phases_rad(self, strokes_rad: Tensor, bends: Tensor) -> Tensor:
        """Returns the (rows, CURVE_POINTS) phases of (rows,) strokes with (rows, HARMONICS) bends."""
        return strokes_rad[:, None] * self._drives + bends @ self._sines

    def lossy_amplitudes(self, losses: Tensor) -> Tensor:
        """Returns the (rows, CURVE_POINTS) amplitudes of (rows, HARMONICS) losses. They start from 1."""
        return (losses @ self._cosines).exp()

    def _amplitudes(self) -> Tensor:
        return self.lossy_amplitudes(self.losses) * self._unabsorbed

    def _unmodulated(self) -> Tensor:
        return torch.view_as_complex(self.unmodulated) * self._has_unmodulated

    def unmodulated_fields(self) -> Tensor:
        """Returns the complex field that each layer's panel passes on whatever it shows."""
        return self._unmodulated()[self._row_of_layer]

    def layer_cells(self, drives: Tensor) -> list[Tensor]:
        """Returns each layer's cells for `PanelModel.transmission`, given (layers, rows, columns) drives.

        The unmodulated light is taken out of them, since crosstalk leaves it alone. Around its region, a
        panel is at level 0, and a print has a border.
        """
        phases_rad = self.phases_rad()
        relative = self._amplitudes() - self._unmodulated()[:, None] * phasor(-phases_rad)
        curves = torch.stack([phases_rad + relative.angle(), relative.abs()], dim=1)
        cells = []
        for layer, row in enumerate(self._row_of_layer):
            is_slm = row < len(self.slms)
            around = 0.0 if is_slm else PRINT_BORDER_DRIVE
            if drives.dtype == torch.uint8:
                around = round(around * (CURVE_POINTS - 1))
            own = drives[layer].masked_fill(~self._is_own_cell[layer], around)
            curve = _between_levels(curves[row], self._top_levels[row]) if is_slm else curves[row]
            cells.append(looked_up(curve, functional.pad(own, (1, 1, 1, 1), value=around)))
        return cells

    def input_amplitudes(self, asked: Tensor) -> Tensor:
        """Returns the amplitudes that the input shows when it is `asked` for these, of any shape."""
        curve = self.input_leak + (1 - self.input_leak) * (self._drives + self.input_bends @ self._sines)
        return looked_up(curve[None], asked)[0]

    @torch.no_grad()
    def take_table(self, slm: str, phase_rad: Tensor) -> None:
        """Gives `slm` a lab's own rising curve at CURVE_POINTS drives. The sign stays as it was found."""
        index = self.slms.index(slm)
        signed = phase_rad.to(self._drives) * self.stroke_rad[index].sign()
        self.stroke_rad[index] = signed[-1]
        bend = signed - signed[-1] * self._drives
        self.bends[index] = torch.linalg.lstsq(self._sines.T, bend[:, None]).solution[:, 0]

    @torch.no_grad()
    def curves(self) -> tuple[dict[str, Curve], Curve]:
        """Returns the curve of each layer's SLM and of the input, made monotonic for inverting."""
        layers = {}
        for row, name in enumerate(self.slms):
            layers[name] = panel_curve(self.phases_rad()[row], self._amplitudes()[row], self._top_levels[row])
        return layers, Curve(amplitude=_monotonic(self.input_amplitudes(self._drives).relu()).tolist())


def looked_up(curves: Tensor, drives: Tensor) -> Tensor:
    """Returns the values of (count, points) `curves` at `drives`, as (count, *drives.shape).

    Drives from 0 to 1 are interpolated, and have a gradient. ProbeBytes pick one of 256 points.
    """
    shape = (len(curves), -1)
    if drives.dtype == torch.uint8:
        return curves.gather(1, drives.flatten().long().expand(shape)).view(-1, *drives.shape)
    last = curves.shape[1] - 1
    places = drives.flatten().clamp(0, 1) * last
    below = places.detach().long().clamp_max(last - 1)
    slopes = curves.diff().gather(1, below.expand(shape))
    return (curves.gather(1, below.expand(shape)) + slopes * (places - below)).view(-1, *drives.shape)


def panel_curve(phases_rad: Tensor, amplitudes: Tensor, top_level: int) -> Curve:
    """Returns a panel's fitted curves, of CURVE_POINTS each, as they are stored."""
    straight_rad, amplitude = _between_levels(torch.stack([phases_rad, amplitudes]), top_level)
    phase_rad = _monotonic(straight_rad)
    relative = amplitude / amplitude.max()
    return Curve(phase_rad=(phase_rad - phase_rad[0]).tolist(), amplitude=relative.tolist())


def _between_levels(curves: Tensor, top_level: int) -> Tensor:
    """Returns (count, CURVE_POINTS) curves that run straight between a panel's levels."""
    if top_level + 1 >= CURVE_POINTS:
        return curves
    at_levels = looked_up(curves, torch.linspace(0, 1, top_level + 1, device=curves.device))
    return looked_up(at_levels, torch.linspace(0, 1, CURVE_POINTS, device=curves.device))


def _monotonic(values: Tensor) -> np.ndarray:
    """Returns the nearest curve that only rises or only falls, so that it can be inverted."""
    rising = bool(values[-1] > values[0])
    fitted = isotonic_regression(values.numpy(force=True), increasing=rising).x
    return np.asarray(fitted + np.linspace(0, 1e-4 if rising else -1e-4, len(fitted)))
