"""The twin: from a table's drives to the light at its camera, with a parameter for each known fault."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from labctl.acquire.probes import window_of
from labctl.devices.bench_optics import bench_system
from labctl.devices.config import BenchConfig, Registration
from labctl.devices.layout import Layout
from labctl.devices.registration import sensor_matrix
from labctl.errors import LabctlError
from labctl.optics.fused.compilation import load_kernel
from labctl.optics.panel import (
    DRAWN_SAMPLES,
    PanelModel,
    cell_band,
    cubic,
    legendre_basis,
    sample_positions,
)
from labctl.optics.panel_bands import Band, blended, load_panel_loops, phasor
from labctl.optics.panel_grids import GridShape, turning
from labctl.progress import Progress
from labctl.store.twin_parameters import (
    ABERRATION_ORDER,
    HIGHEST_DEGREE,
    ORDERS,
    STROKE_MAP_DEGREE,
    STROKE_MAP_WEIGHTS,
    WAVEFRONT_WEIGHTS,
    TwinParameters,
    error_scales_m,
    nested,
    profile_weights,
)
from labctl_calibration.twin.crosstalk import Crosstalk
from labctl_calibration.twin.hops import MovableHops, SampledSystem, sampled_system
from labctl_calibration.twin.responses import Responses

# In neurons.
STOP_SOFTNESS = 0.3
# The knots of the ripples are this many neurons apart, or farther if there would be more than the most.
RIPPLE_SPACING = 4
MOST_RIPPLE_KNOTS = 64
# These parameters are stored in the layout.
LAYOUT_PARAMETERS = ("shift", "rotation_rad", "scale", "stretch", "camera_shift")
# The first crosstalk of a panel and of a print, whose steps are sharp, as `TwinParameters` holds it.
PANEL_CROSSTALK = (-1.4, -0.6, -2)
PRINT_CROSSTALK = (-2.5, -1.5, -3)


@dataclass(frozen=True)
class Resolution:
    """How finely the twin computes.

    Attributes:
        samples: Light is carried with this many samples a neuron. At 1 it keeps only the model's angles.
        square_pixels: Without them there is no crosstalk either, which suits smooth probes and is quicker.
    """

    samples: float = 1
    square_pixels: bool = True


class Twin(nn.Module):
    """A differentiable model of one table. Planes are counted from the input, and lengths are in neurons.

    `TwinParameters` says what each parameter means. With no `fitted`, they start from a typical table's.
    It is made on the CPU, and `to` moves it.

    Attributes:
        neurons: The rows and columns of each plane.
        window: The rows and columns over which the light is followed, which reach a little further.
        camera_shift: Where the axis lies in the probes' frames, in neurons from their middle. It is no part
            of the light: `layout` moves the camera by it.

    Raises:
        LabctlError: `fitted` is of a table with other numbers of planes or SLMs.
    """

    _error_scales_m: Tensor
    _wavefront_weights: Tensor
    _profile_weights: Tensor
    _stroke_map_weights: Tensor
    _own_sides: Tensor

    def __init__(self, config: BenchConfig, layout: Layout, fitted: TwinParameters | None = None) -> None:
        super().__init__()
        self.neurons = config.neurons
        self.window = window_of(config.neurons)
        self._layout = layout
        self._typed = bench_system(config)
        self._blends_fields = [each.print_name or any(each.carrier_periods_m) for each in self._typed.layers]
        planes = len(layout.planes)
        constants = {
            "_error_scales_m": error_scales_m(self._typed),
            "_wavefront_weights": WAVEFRONT_WEIGHTS,
            "_profile_weights": profile_weights(planes),
            "_stroke_map_weights": STROKE_MAP_WEIGHTS,
            "_own_sides": [config.neurons_of(plane) for plane in config.planes],
        }
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)
        self.responses = Responses(config)
        self.shift = nn.Parameter(torch.tensor([plane.shift for plane in layout.planes]).float())
        self.rotation_rad = nn.Parameter(torch.tensor([math.radians(p.rotation_deg) for p in layout.planes]))
        self.scale = nn.Parameter(torch.tensor([plane.scale for plane in layout.planes]).float())
        self.stretch = nn.Parameter(torch.tensor([plane.stretch for plane in layout.planes]).float())
        self.camera_shift = nn.Parameter(torch.zeros(2))
        self.distance_error = nn.Parameter(torch.zeros(planes))
        self.wavefront = nn.Parameter(torch.zeros(planes, *WAVEFRONT_WEIGHTS.shape))
        self.profile = nn.Parameter(torch.zeros_like(self.wavefront))
        self.stop = nn.Parameter(torch.full((planes, 2, 2), 1.5))
        crosstalk = [PRINT_CROSSTALK if layer.print_name else PANEL_CROSSTALK for layer in self._typed.layers]
        self.crosstalk = nn.Parameter(torch.tensor(crosstalk)[:, None].repeat(1, 2, 1))
        self.asymmetry = nn.Parameter(torch.zeros(planes - 1, 2, 2))
        self.stroke_map = nn.Parameter(torch.zeros(planes - 1, *STROKE_MAP_WEIGHTS.shape))
        knots = [min(math.ceil(side / RIPPLE_SPACING), MOST_RIPPLE_KNOTS) for side in self.neurons]
        self.ripples = nn.Parameter(torch.zeros(planes, 2, *knots))
        self.camera_blur = nn.Parameter(torch.tensor(0.3))
        if fitted is not None:
            self._load(fitted, config.name)
        self.requires_grad_(False)
        self._first_errors_m = self._errors_m().tolist()
        self._hops: dict[tuple[float, torch.device, bool], MovableHops] = {}

    @property
    def device(self) -> torch.device:
        """The torch device that it computes on."""
        return self.shift.device

    @property
    def camera(self) -> Registration:
        """The registration through which the frames that it is fitted to were brought onto the neurons."""
        return self._layout.camera

    def fitted(self) -> TwinParameters:
        """Returns every parameter but those of the layout."""
        values: dict[str, Any] = {name: value.tolist() for name, value in self.named_parameters()}
        for name in LAYOUT_PARAMETERS:
            del values[name]
        # There are many, so they are stored only if they were fitted, and to no more digits than matter.
        values["ripples"] = self.ripples.double().round(decimals=3).tolist() if self.ripples.any() else None
        return TwinParameters.parse(nested(values), "The fitted twin")

    def _load(self, fitted: TwinParameters, bench: str) -> None:
        state: dict[str, Tensor] = {name: self.get_parameter(name) for name in LAYOUT_PARAMETERS}
        state["ripples"] = self.ripples
        try:
            for name, value in fitted.by_name().items():
                if value is not None:
                    state[name] = torch.tensor(value)
            self.load_state_dict(state)
        except (RuntimeError, ValueError) as error:
            cause = " ".join(str(error).split())
            raise LabctlError(f"The stored twin does not fit bench {bench}. {cause}") from error

    def layout(self) -> Layout:
        """Returns the layout that it was given, with each plane's fitted shift, rotation and scale."""
        planes = []
        for index, plane in enumerate(self._layout.planes):
            moved = plane.changed(
                shift=self.shift[index].tolist(),
                rotation_deg=math.degrees(self.rotation_rad[index].item()),
                scale=self.scale[index].item(),
                stretch=self.stretch[index].item(),
            )
            planes.append(moved)
        camera = self._layout.camera
        centre_px = camera.centre_px + sensor_matrix(camera) @ self.camera_shift.tolist()
        return Layout(planes=tuple(planes), camera=camera.changed(centre_px=centre_px.tolist()))

    def read_through(self, camera: Registration) -> None:
        """Makes it fit frames that were brought onto the neurons by an earlier centre of the `camera`."""
        apart_px = np.subtract(self.layout().camera.centre_px, camera.centre_px)
        self.camera_shift.copy_(torch.tensor(np.linalg.solve(sensor_matrix(camera), apart_px)))
        self._layout = self._layout.changed(camera=camera)

    def take_out_last_lens(self) -> float:
        """Replaces the last layer's defocus by the distance and magnification that give the same frames.

        Returns the magnification, by which the caller must multiply the camera's pixels a neuron.
        On a table with lenses or irises it changes nothing, and returns 1.
        """
        hops = self._typed.hops
        if not all(hop.is_free_space for hop in hops) or not hops[-1].length_m:
            return 1
        last = self._typed.layers[-1]
        sides_m = np.multiply(last.shape, last.foreshortening) * last.pitch_m
        # A lens of one dioptre as coefficients of √5 P₂, down the plane and across it.
        per_dioptre = math.pi * sides_m**2 / (6 * math.sqrt(5) * self._typed.wavelength_m)
        defocus = np.array([float(self.wavefront[-1, 2, 0]), float(self.wavefront[-1, 0, 2])])
        dioptres = float(defocus @ per_dioptre / (per_dioptre @ per_dioptre))
        magnification = 1 + (hops[-1].length_m + float(self._errors_m()[-1])) * dioptres
        self.wavefront[-1, 2, 0] -= dioptres * per_dioptre[0]
        self.wavefront[-1, 0, 2] -= dioptres * per_dioptre[1]
        self.distance_error[-1] = (1 + self.distance_error[-1]) / magnification - 1
        return magnification

    def forget_fine_aberrations(self) -> None:
        """Sets the terms of every wavefront and profile to zero that are beyond the usual aberrations."""
        is_fine = torch.tensor(ORDERS > ABERRATION_ORDER, device=self.device)
        self.wavefront.masked_fill_(is_fine, 0)
        self.profile.masked_fill_(is_fine, 0)

    def _errors_m(self) -> Tensor:
        return self._error_scales_m * self.distance_error

    def grid_shape(self, samples: float) -> GridShape:
        """Returns the rows and columns of the light's grid over the window, at `samples` a neuron or more."""
        rows, columns = self.window
        if (rows * samples) % 1 or (columns * samples) % 1:
            samples = math.ceil(samples)
        return round(rows * samples), round(columns * samples)

    def system(self, samples: float) -> SampledSystem:
        """Returns the table's optical system on the light's grid, at the distances that it was made with."""
        shape = self.grid_shape(samples)
        return sampled_system(self._typed, self._first_errors_m, shape, shape[0] / self.window[0])

    def forward(self, drives: Tensor, amplitudes: Tensor, resolution: Resolution) -> Tensor:
        """Returns the intensity of what `fields` returns."""
        fields = self.fields(drives, amplitudes, resolution)
        return (fields * fields.conj()).real

    def fields(self, drives: Tensor, amplitudes: Tensor, resolution: Resolution) -> Tensor:
        """Returns the complex field at the camera for each input of one scene, on the light's grid.

        Args:
            drives: The (layers, rows, columns) drives of the layers' cells: from 0 to 1, or bytes. A print's
                is its `relief_rad` over 2π.
            amplitudes: The (inputs, rows, columns) amplitudes that the input is asked for, likewise.
            resolution: How finely to compute.
        """
        samples = resolution.samples
        shape = self.grid_shape(samples)
        turn = turning(self.rotation_rad[0], self.window, drawn=shape, wanted=shape)
        fields = turn(self.input_fields(amplitudes, samples))
        screens = self.screens(drives, resolution)
        lengthening_m = self._errors_m() - self.shift.new_tensor(self._first_errors_m)
        kind = (samples, self.device, lengthening_m.requires_grad)
        if kind not in self._hops:
            # Only the latest are kept, since they hold their working memory.
            self._hops = {kind: MovableHops(self.system(samples), self.device, lengthening_m.requires_grad)}
        return self._hops[kind](fields, screens, lengthening_m)

    def screens(self, drives: Tensor, resolution: Resolution) -> list[Tensor]:
        """Returns the beam, and then each layer's transmission under `drives`, on the light's grid."""
        beam, *optics = self.fixed_optics(resolution.samples)
        screens = [beam]
        panels = self.panels(resolution, optics)
        for panel, cells in zip(panels, self.layer_cells(drives), strict=True):
            screens.append(panel.transmission(cells))
        return screens

    def layer_cells(self, drives: Tensor) -> list[Tensor]:
        """Returns what `Responses.layer_cells` does, with each panel's stroke varying over it."""
        bases = []
        for side in self.neurons:
            bases.append(_polynomials(side + 2, side + 2, side, self.device)[:, : STROKE_MAP_DEGREE + 1])
        gains = 1 + bases[0] @ (self.stroke_map * self._stroke_map_weights) @ bases[1].T
        cells = []
        for (phase_rad, amplitude), gain in zip(self.responses.layer_cells(drives), gains, strict=True):
            cells.append(torch.stack([phase_rad * gain, amplitude]))
        return cells

    def input_fields(self, amplitudes: Tensor, samples: float) -> Tensor:
        """Returns what the input shows for (inputs, rows, columns) `amplitudes`, before it is turned."""
        shown = self.responses.input_amplitudes(functional.pad(amplitudes, (1, 1, 1, 1)))
        return blended(shown, *self.input_bands(samples))

    def panels(self, resolution: Resolution, fixed_optics: list[Tensor]) -> list[PanelModel]:
        """Returns each layer's panel, given the layers' rows of what `fixed_optics` returns."""
        wanted = self.grid_shape(resolution.samples)
        drawn = self._drawn_shape(resolution)
        rows, columns = self.layer_bands(resolution, self.shift[1:])
        unmodulated = self.responses.unmodulated_fields()
        panels = []
        for layer, optics in enumerate(fixed_optics):
            turn = turning(self.rotation_rad[layer + 1], self.window, drawn=drawn, wanted=wanted)
            kind = _FieldPanel if self._blends_fields[layer] else PanelModel
            reads_steps = self._reads_steps(layer, resolution)
            panels.append(kind(rows[layer], columns[layer], turn, optics, unmodulated[layer], reads_steps))
        return panels

    def _drawn_shape(self, resolution: Resolution) -> GridShape:
        return self.grid_shape(DRAWN_SAMPLES if resolution.square_pixels else resolution.samples)

    def input_bands(self, samples: float) -> list[Band]:
        """Returns, for each axis, how the input's cells are interpolated onto the light's grid."""
        bands = []
        for axis, count in enumerate(self.grid_shape(samples)):
            positions = sample_positions(count, self.window[axis], self.device)
            on_panel = (positions - self.shift[0, axis]) / self._scales(axis)[0]
            bands.append(cell_band(on_panel, self.neurons[axis], reach=2, weigh=cubic))
        return bands

    def layer_bands(self, resolution: Resolution, shifts: Tensor) -> list[list[Band]]:
        """Returns, for each axis, the band of each layer's panel if the layers had (layers, 2) `shifts`."""
        bands = []
        reads_steps = [self._reads_steps(layer, resolution) for layer in range(len(shifts))]
        for axis, count in enumerate(self._drawn_shape(resolution)):
            positions = sample_positions(count, self.window[axis], self.device)
            on_panels = (positions - shifts[:, axis, None]) / self._scales(axis)[1:, None]
            if resolution.square_pixels:
                crosstalk = Crosstalk(self.crosstalk[:, axis], self.asymmetry[:, axis])
                bands.append(crosstalk.bands(on_panels, self.neurons[axis], reads_steps))
            else:
                bands.append(cell_band(on_panels, self.neurons[axis], reach=2, weigh=cubic).unstacked())
        return bands

    def _scales(self, axis: int) -> Tensor:
        return self.scale * (1 - self.stretch if axis else 1 + self.stretch)

    def _reads_steps(self, layer: int, resolution: Resolution) -> bool:
        return resolution.square_pixels and not self._blends_fields[layer]

    def fixed_optics(self, samples: float) -> Tensor:
        """Returns what no pattern changes: each plane's profile, aberration and stop, on the light's grid."""
        bases = []
        openings = []
        for axis, count in enumerate(self.grid_shape(samples)):
            bases.append(_polynomials(count, self.window[axis], self.neurons[axis], self.device))
            positions = sample_positions(count, self.window[axis], self.device)
            edges = self._own_sides[:, axis, None, None] / 2 + self.stop[:, axis, :, None]
            inside = edges + torch.stack([positions, -positions])
            # Far tails would be denormal, and slow every product.
            first, second = torch.sigmoid((inside / STOP_SOFTNESS).clamp_min(-15)).unbind(1)
            openings.append(first * second)
        down, across = bases
        terms = torch.stack([self.wavefront * self._wavefront_weights, self.profile * self._profile_weights])
        maps = down @ terms @ across.T
        # Most twins have no ripples. Only on the processor does asking cost less than drawing them.
        if self.ripples.requires_grad or not self.ripples.is_cpu or self.ripples.any():
            maps = maps + self._drawn_ripples(samples).view_as(maps)
        phase_rad, log_amplitude = maps
        return phasor(phase_rad, log_amplitude.exp() * (openings[0][:, :, None] @ openings[1][:, None]))

    def _drawn_ripples(self, samples: float) -> Tensor:
        """Returns each plane's ripples of phase, and then those of log amplitude, on the light's grid."""
        between_knots = []
        for axis, count in enumerate(self.grid_shape(samples)):
            knots = self.ripples.shape[2 + axis]
            on_knots = sample_positions(count, self.window[axis], self.device) * knots / self.neurons[axis]
            between_knots.append(cell_band(on_knots, knots, reach=2, weigh=cubic))
        at_knots = functional.pad(self.ripples.transpose(0, 1).flatten(0, 1), (1, 1, 1, 1))
        return blended(at_knots, *between_knots)


def load_twin_loops(device: str, progress: Progress) -> None:
    """Loads the machine code that a twin needs on a torch `device`, and tells `progress` if it compiles."""
    if device == "cpu":
        load_kernel(progress)
        load_panel_loops(progress)


class _FieldPanel(PanelModel):
    """A print, or a panel with a carrier. A jump of 2π between its cells passes through no other phase."""

    def transmission(self, cells: Tensor) -> Tensor:
        """Returns what `PanelModel.transmission` does, but blurs the cells' fields and not their phases."""
        phase_rad, amplitude = cells
        parts = amplitude * torch.stack([phase_rad.cos(), phase_rad.sin()])
        drawn = torch.complex(*blended(parts, self.rows, self.columns))
        assert self.unmodulated is not None
        return (self.to_light_grid(drawn[None])[0] + self.unmodulated) * self.fixed_optics


@lru_cache(maxsize=8)
def _polynomials(count: int, width: int, neurons: int, device: torch.device) -> Tensor:
    places = 2 * sample_positions(count, width).numpy() / neurons
    return torch.tensor(legendre_basis(places, HIGHEST_DEGREE), dtype=torch.float32, device=device)
