"""The twin: from a table's drives to its camera's frame, with a parameter for each fault that it knows."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy import fft
from torch import Tensor, nn
from torch.nn import functional

from labctl.acquire.probes import window_of
from labctl.devices.bench_optics import bench_system
from labctl.devices.config import BenchConfig
from labctl.devices.layout import Layout
from labctl.errors import LabctlError
from labctl.learning.scoring import transmission_of
from labctl.optics.kernels import FreeSpaceKernel
from labctl.store.twin_parameters import (
    HIGHEST_DEGREE,
    ORDER_WEIGHTS,
    ORDERS,
    ROOM_WEIGHT,
    SHARPEST_EDGE,
    TwinParameters,
    nested,
)
from labctl_calibration.twin.responses import Responses
from labctl_calibration.twin.sampling import banded, centres, cubic, gaussian_rows, turned

# A layer is drawn with this many samples a neuron, so that the edges of its pixels are resolved.
DRAWN_SAMPLES = 3
STOP_SOFTNESS = 0.3
CROSSTALK_REACH = 4
# These parameters are stored in the layout.
LAYOUT_PARAMETERS = ("shift", "rotation_rad", "scale")


@dataclass(frozen=True)
class Detail:
    # Light is carried with this many samples a neuron. At 1 it keeps only the angles that the model has.
    samples: float = 1
    # Without square pixels there is no crosstalk either. That is enough for smooth probes, and far quicker.
    pixels: bool = True


class Twin(nn.Module):
    """A differentiable model of one table. Planes are counted from the input, and lengths are in neurons.

    `TwinParameters` says what each parameter means. With no `fitted`, they start from a typical table's.
    Raises LabctlError if `fitted` is of a table with other numbers of planes or SLMs.
    """

    def __init__(self, config: BenchConfig, layout: Layout, fitted: TwinParameters | None = None) -> None:
        super().__init__()
        self.config, self.window = config, window_of(config.neurons)
        self._layout, planes = layout, len(layout.planes)
        self.system = bench_system(config)
        self._typed_distances_m = [hop.free_space_m("The twin") for hop in self.system.hops]
        self.responses = Responses(config)
        self.shift = nn.Parameter(torch.tensor([plane.shift for plane in layout.planes]).float())
        self.rotation_rad = nn.Parameter(torch.tensor([math.radians(p.rotation_deg) for p in layout.planes]))
        self.scale = nn.Parameter(torch.tensor([plane.scale for plane in layout.planes]).float())
        self.distance_error = nn.Parameter(torch.zeros(planes))
        self.wavefront = nn.Parameter(torch.zeros(planes, HIGHEST_DEGREE + 1, HIGHEST_DEGREE + 1))
        self.profile = nn.Parameter(torch.zeros_like(self.wavefront))
        self.stop = nn.Parameter(torch.full((planes, 2, 2), 1.5))
        self.crosstalk = nn.Parameter(torch.tensor([-1.4, -0.6, -2]).repeat(planes - 1, 2, 1))
        self.camera_blur = nn.Parameter(torch.tensor(0.3))
        self._spectra: dict[tuple[float, float], Tensor] = {}
        if fitted is not None:
            self._load(fitted)

    def fitted(self) -> TwinParameters:
        """Returns every parameter but those of the layout."""
        values = {name: value.tolist() for name, value in self.named_parameters()}
        for name in LAYOUT_PARAMETERS:
            del values[name]
        return TwinParameters.parse(nested(values), "The fitted twin")

    def _load(self, fitted: TwinParameters) -> None:
        state = {name: self.get_parameter(name) for name in LAYOUT_PARAMETERS}
        try:
            stored = {name: torch.tensor(value) for name, value in fitted.by_name().items()}
            self.load_state_dict(state | stored)
        except (RuntimeError, ValueError) as error:
            cause = " ".join(str(error).split())
            raise LabctlError(f"The stored twin does not fit bench {self.config.name}. {cause}") from error

    @torch.no_grad()
    def take_out_last_lens(self) -> float:
        """Replaces the last layer's defocus by the distance and magnification that give the same frames.

        Returns the magnification, by which the caller must multiply the camera's pixels a neuron.
        """
        sides_m = np.array(self.config.neurons) * self.system.layers[-1].pitch_m
        # A lens of one dioptre as coefficients of √5 P₂, down the plane and across it.
        per_dioptre = math.pi * sides_m**2 / (6 * math.sqrt(5) * self.system.wavelength_m)
        defocus = np.array([float(self.wavefront[-1, 2, 0]), float(self.wavefront[-1, 0, 2])])
        dioptres = float(defocus @ per_dioptre / (per_dioptre @ per_dioptre))
        magnification = 1 + self.distances_m[-1] * dioptres
        self.wavefront[-1, 2, 0] -= dioptres * per_dioptre[0]
        self.wavefront[-1, 0, 2] -= dioptres * per_dioptre[1]
        self.distance_error[-1] = (1 + self.distance_error[-1]) / magnification - 1
        return magnification

    def layout(self) -> Layout:
        rows = zip(
            self._layout.planes,
            self.shift.tolist(),
            self.rotation_rad.tolist(),
            self.scale.tolist(),
            strict=True,
        )
        planes = [
            p.changed(shift=shift, rotation_deg=math.degrees(turn), scale=scale)
            for p, shift, turn, scale in rows
        ]
        return self._layout.changed(planes=planes)

    @property
    def distances_m(self) -> list[float]:
        errors = self.distance_error.tolist()
        return [typed * (1 + error) for typed, error in zip(self._typed_distances_m, errors, strict=True)]

    def shape(self, samples: float) -> tuple[int, int]:
        return round(self.window[0] * samples), round(self.window[1] * samples)

    def forward(self, drives: Tensor, amplitudes: Tensor, detail: Detail) -> Tensor:
        """The intensity at the camera for each input of one scene, on a grid of `shape(detail.samples)`."""
        field = self._input_fields(amplitudes, detail.samples)
        screens = self.screens(*self.responses.of_layers(drives), detail)
        for plane, screen in enumerate([self.fixed_optics(0, self._axes(detail.samples)), *screens]):
            transfer = self._transfer(plane, detail.samples)
            field = torch.fft.ifft2(torch.fft.fft2(field * screen, transfer.shape) * transfer)
            field = field[..., : screen.shape[0], : screen.shape[1]]
        return field.real.square() + field.imag.square()

    def on_camera(
        self, intensity: Tensor, blur: float, turn_rad: Tensor | None = None, scale: Tensor | float = 1
    ) -> Tensor:
        """On the neurons, blurred as measured frames are. A camera may be off by a turn and a scale."""
        shape = intensity.shape[-2], intensity.shape[-1]
        if turn_rad is not None:
            intensity = turned(intensity, self.window, shape, turn_rad).real
        width = (blur**2 + self.camera_blur.square()).sqrt()
        rows, columns = (
            gaussian_rows(centres(side) / scale, centres(count, count / window), width)
            for side, count, window in zip(self.config.neurons, shape, self.window, strict=True)
        )
        return rows @ intensity @ columns.T

    def screens(self, phases_rad: Tensor, amplitudes: Tensor, unmodulated: Tensor, detail: Detail) -> Tensor:
        """Each layer's transmission on the light's grid, from what its cells do."""
        screens, shape, axes = [], self.shape(detail.samples), self._axes(detail.samples)
        for layer, cells in enumerate(torch.stack([phases_rad, amplitudes], dim=1)):
            # Around its region a panel is at level 0, which the responses take as their reference.
            rest = torch.stack([(1 - unmodulated[layer]).angle(), (1 - unmodulated[layer]).abs()])[
                :, None, None
            ]
            rows, columns = (self._cell_weights(layer + 1, axis, detail.pixels) for axis in (0, 1))
            phase, amplitude = rows @ (cells - rest) @ columns.T + rest
            drawn = torch.complex(amplitude * phase.cos(), amplitude * phase.sin())
            screen = turned(drawn, self.window, shape, self.rotation_rad[layer + 1]) + unmodulated[layer]
            screens.append(screen * self.fixed_optics(layer + 1, axes))
        return torch.stack(screens)

    def fixed_optics(self, plane: int, axes: list[Tensor], stop: bool = True) -> Tensor:
        """What no pattern changes: the beam's profile, aberrations and stops."""
        down, across = (_legendre(2 * at / side) for at, side in zip(axes, self.config.neurons, strict=True))
        order = torch.tensor(ORDERS)
        weight = torch.tensor(ORDER_WEIGHTS, dtype=torch.float32)
        # A tilt is the same as a shift of every later plane, so only the shifts are fitted.
        phase = down @ (self.wavefront[plane] * weight * (order > 1)) @ across.T
        amplitude = (
            down @ (self.profile[plane] * (weight if plane == 0 else ROOM_WEIGHT) * (order > 0)) @ across.T
        ).exp()
        if stop:
            open_rows, open_columns = (
                torch.sigmoid(
                    ((side / 2 + edges[:, None] + torch.stack([at, -at])) / STOP_SOFTNESS).clamp_min(-15)
                ).prod(0)
                for at, side, edges in zip(axes, self.config.neurons, self.stop[plane], strict=True)
            )
            amplitude = amplitude * open_rows[:, None] * open_columns
        return amplitude * transmission_of(phase)

    def _axes(self, samples: float) -> list[Tensor]:
        return [
            centres(count, count / side) for count, side in zip(self.shape(samples), self.window, strict=True)
        ]

    def _input_fields(self, amplitudes: Tensor, samples: float) -> Tensor:
        shown, leak = self.responses.of_input(amplitudes)
        rows, columns = (self._cell_weights(0, axis, pixels=False) for axis in (0, 1))
        return turned(
            rows @ (shown - leak) @ columns.T + leak, self.window, self.shape(samples), self.rotation_rad[0]
        )

    def _cell_weights(self, plane: int, axis: int, pixels: bool) -> Tensor:
        """How much each cell counts at each sample of the window."""
        samples = DRAWN_SAMPLES if pixels else 1
        at = (centres(self.window[axis] * samples, samples) - self.shift[plane, axis]) / self.scale[plane]
        if not pixels:
            return banded(at, self.config.neurons[axis], 2, cubic)
        widths = self.crosstalk[plane - 1, axis, :2].exp() + SHARPEST_EDGE
        shares = torch.softmax(functional.pad(self.crosstalk[plane - 1, axis, 2:], (1, 0)), 0)

        def blurred_pixel(offset: Tensor) -> Tensor:
            before, after = (
                torch.special.ndtr(((offset[..., None] + half) / widths).clamp(-5, 5)) for half in (0.5, -0.5)
            )
            weights: Tensor = (before - after) @ shares
            return weights / weights.sum(dim=1, keepdim=True)

        return banded(at, self.config.neurons[axis], CROSSTALK_REACH, blurred_pixel)

    def _transfer(self, plane: int, samples: float) -> Tensor:
        shape = self.shape(samples)
        wavelength_m = self.system.wavelength_m
        distance_m = self._typed_distances_m[plane]
        pitch_m = self.system.planes[plane].pitch_m * self.window[0] / shape[0]
        if (distance_m, samples) not in self._spectra:
            # Padding by the steepest ray's move is enough, where that is less than the plane is wide.
            move = distance_m * wavelength_m / (2 * pitch_m**2)
            hop = FreeSpaceKernel(wavelength_m, pitch_m, shape, distance_m)
            if move < min(shape) and wavelength_m < pitch_m / 2:
                padding = (
                    fft.next_fast_len(math.ceil(max(shape) + move + 8), real=True) - max(shape) + 1
                ) // 2
                hop = FreeSpaceKernel(
                    wavelength_m, pitch_m, shape, distance_m, sampling="transfer-function", padding=padding
                )
            self._spectra[distance_m, samples] = torch.tensor(hop.spectrum_2d(), dtype=torch.complex64)
        spectrum = self._spectra[distance_m, samples]
        defocus_m2 = -math.pi * wavelength_m * distance_m * self.distance_error[plane]
        rows, columns = (
            transmission_of(defocus_m2 * torch.fft.fftfreq(n, pitch_m).square()) for n in spectrum.shape
        )
        return spectrum * torch.outer(rows, columns)


def _legendre(x: Tensor) -> Tensor:
    """Each polynomial has an rms of 1 over the plane. Beyond it they are held, or they would soar."""
    values = np.polynomial.legendre.legvander(x.clamp(-1, 1).numpy(), HIGHEST_DEGREE)
    return torch.tensor(values * np.sqrt(2 * np.arange(HIGHEST_DEGREE + 1) + 1), dtype=torch.float32)
