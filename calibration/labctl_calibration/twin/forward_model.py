"""A fitted twin as a model to train through and to predict with. It gives what `Twin.forward` gives."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from labctl.acquire.corrections import Corrections
from labctl.devices.layout import Placement
from labctl.learning.network_path import NetworkPath
from labctl.optics.geometry import Box, Geometry
from labctl.optics.image_source import ImageSource
from labctl.optics.light_path import LightPath
from labctl.optics.system import InputPlane, OpticalSystem
from labctl_calibration.twin.model import Resolution, Twin
from labctl_calibration.twin.responses import looked_up

INVERSE_POINTS = 1024
# A table creeps, and a twin is never exact. Each step sees the layers off by this much, rms, in neurons.
JITTER = 0.08


def twin_in_use(corrections: Corrections) -> Twin:
    """Returns a bench's twin as images meet it. They are moved into place, so its input is not off."""
    layout = corrections.layout
    in_place = layout.changed(planes=[Placement(), *layout.planes[1:]])
    return Twin(corrections.config, in_place, corrections.calibration.model)


class TwinSource(ImageSource):
    """Draws images as a twin's input shows them, on the light's grid.

    The corrections undo the input's curve, so an amplitude is `leak + (1 - leak) * image` and a phase is as
    it was asked for. The pixels get one more row and column for the light that no image controls, which
    keeps the field linear in them.

    Args:
        twin: On the CPU.
        plane: The network's input.
        image_shape: The height and width of the images.
        samples: The light's samples a neuron.
    """

    def __init__(self, twin: Twin, plane: InputPlane, image_shape: tuple[int, ...], samples: int) -> None:
        super().__init__(plane, image_shape)
        matrices = []
        for band, to_cells in zip(twin.input_bands(samples), self.matrices, strict=True):
            from_cells = band.matrix(len(to_cells) + 2)[:, 1:-1].numpy()
            matrices.append(from_cells @ to_cells)
        if self.is_complex:
            # Around its region, the panel gives the phase of a black pixel.
            self.matrices = [np.column_stack([matrix, 1 - matrix.sum(axis=1)]) for matrix in matrices]
            return
        self.matrices = [np.pad(matrix, ((0, 0), (0, 1)), constant_values=1) for matrix in matrices]
        leak = float(twin.responses.input_leak)
        self.matrices[0][:, :-1] *= 1 - leak
        self.matrices[0][:, -1] = leak

    def encode(self, images: Tensor) -> Tensor:
        """Returns the pixels for (count, height, width) images whose values run from 0 to 1."""
        if self.is_complex:
            return functional.pad(super().encode(images), (0, 1, 0, 1), value=1)
        pixels = functional.pad(super().encode(images), (0, 1, 0, 1))
        pixels[:, -1, -1] = 1
        return pixels


class TwinOptics:
    """A twin whose parameters no longer change, with a network's input, passes and detectors.

    Args:
        twin: On the CPU. It is moved to `device`.
        geometry: The network's.
        image_shape: The height and width of the images.
        samples: The light's samples a neuron.
        device: The torch device to compute on.

    Attributes:
        path: Carries images through what `transmission` returns.
    """

    def __init__(
        self, twin: Twin, geometry: Geometry, image_shape: tuple[int, ...], samples: int, device: str = "cpu"
    ) -> None:
        system = twin.system(samples)
        optics = twin.fixed_optics(samples)
        top, left = (np.subtract(twin.window, twin.neurons) // 2).tolist()

        def path_of(one_pass: OpticalSystem, shape: tuple[int, ...]) -> LightPath:
            boxes = (np.array(one_pass.output.detectors) + np.array([top, left, 0, 0])) * samples
            detectors = tuple(Box(*box) for box in boxes.tolist())
            output = replace(system.output, detectors=detectors, readout=one_pass.output.readout)
            source = TwinSource(twin, one_pass.input, shape, samples)
            beam = optics[0].numpy()
            return LightPath(replace(system, output=output), shape, device=device, source=source, beam=beam)

        self.path = NetworkPath(OpticalSystem.of(geometry), image_shape, path_of, samples)
        self.twin = twin.to(device)
        self.samples = samples
        self._panels = twin.panels(Resolution(samples), list(optics[1:].to(device)))

    def cells(self, drives: Tensor) -> list[Tensor]:
        """Returns what `Responses.layer_cells` does, for the (layers, rows, columns) drives of every pass."""
        cells = []
        for of_pass in torch.split(drives, len(self._panels)):
            cells += self.twin.responses.layer_cells(of_pass)
        return cells

    def transmission(self, cells: Sequence[Tensor], moves: Tensor | None = None) -> Tensor:
        """Returns the complex (layers, rows, columns) transmission of every pass, on the light's grid.

        Args:
            cells: Each layer's, as `cells` returns them.
            moves: How far each of the table's layers is from where the calibration found it, (layers, 2), in
                neurons.
        """
        panels = self._panels
        if moves is not None:
            bands = self.twin.layer_bands(Resolution(self.samples), self.twin.shift[1:] + moves)
            panels = []
            for panel, rows, columns in zip(self._panels, *bands, strict=True):
                panels.append(replace(panel, rows=rows, columns=columns))
        return torch.stack([panel.transmission(each) for panel, each in zip(cycle(panels), cells)])


class InverseResponses:
    """Turns the phases of a bench's layers into drives on `device`, as a deploy would, but with a gradient.

    Attributes:
        strokes_rad: Each layer's phase at its top level, (layers, 1, 1).
    """

    def __init__(self, corrections: Corrections, device: str = "cpu") -> None:
        strokes_rad = []
        top_levels = []
        inverses = []
        for layer in range(len(corrections.config.layers)):
            response = np.asarray(corrections.response(layer))
            strokes_rad.append(response[-1])
            top_levels.append(len(response) - 1)
            shares = np.linspace(0, 1, INVERSE_POINTS)
            inverses.append(np.interp(shares, response / response[-1], np.linspace(0, 1, len(response))))
        self._inverses = torch.tensor(np.array(inverses), dtype=torch.float32, device=device)[:, None]
        self._top_levels = self._inverses.new_tensor(top_levels)[:, None, None]
        self.strokes_rad = self._inverses.new_tensor(strokes_rad)[:, None, None]

    def __call__(self, phase_rad: Tensor) -> Tensor:
        """Returns the drives of (layers, rows, columns) phases. They are rounded, but have a gradient."""
        drives = torch.cat(list(map(looked_up, self._inverses, phase_rad / self.strokes_rad)))
        rounded = (drives * self._top_levels).round() / self._top_levels
        return drives + (rounded - drives).detach()


class TwinForwardModel:
    """A bench's twin for a `Trainer`, whose phases are those that the calibrated responses give the cells.

    Training starts from the (layers, rows, columns) `phase_rad`. The other arguments are `TwinOptics`'s.
    """

    def __init__(
        self,
        corrections: Corrections,
        geometry: Geometry,
        image_shape: tuple[int, ...],
        phase_rad: NDArray[np.float32],
        samples: int,
        device: str = "cpu",
    ) -> None:
        self._optics = TwinOptics(twin_in_use(corrections), geometry, image_shape, samples, device)
        self._drives = InverseResponses(corrections, device)
        self._first_phase_rad = torch.tensor(phase_rad, device=device)
        self.geometry = geometry
        self.path = self._optics.path
        self.frozen_layers: list[int] = []

    def first_phase(self, rng: np.random.Generator) -> Tensor:
        """Returns a copy of the phases that it was given."""
        return self._first_phase_rad.clone()

    def transmission(self, phase_rad: Tensor, progress: float, rng: np.random.Generator) -> Tensor:
        """Returns the layers' transmission on the grid of `path`, with each layer moved a little by `rng`."""
        moves = phase_rad.new_tensor(rng.normal(0, JITTER, (1 + len(phase_rad), 2)))[1:]
        cells = self._optics.cells(self._drives(phase_rad))
        return self._optics.transmission(cells, moves)

    def constrain(self, phase_rad: Tensor) -> None:
        """Brings the phases, in place, within each panel's stroke."""
        phase_rad.clamp_(self._drives.strokes_rad.clamp_max(0), self._drives.strokes_rad.clamp_min(0))

    def nearest_levels(self, phase_rad: Tensor) -> Tensor | None:
        """Returns None, since the drives are rounded at every step."""
        return None
