"""A fitted twin as a model to train through and to predict with. It gives what `Twin.forward` gives."""

import math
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
from labctl.optics.printing import NEW_PRINT
from labctl.optics.system import InputPlane, OpticalSystem
from labctl_calibration.twin.layer_ranges import LayerRanges
from labctl_calibration.twin.model import Resolution, Twin

# A new print is never mounted just as the last one was. This is how far it may be off, rms, in neurons.
NEW_PRINT_JITTER = 0.25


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

    def __init__(self, twin: Twin, plane: InputPlane, image_shape: tuple[int, ...], samples: float) -> None:
        super().__init__(plane, image_shape)
        matrices = []
        for band, to_cells in zip(twin.input_bands(samples), self.matrices, strict=True):
            from_cells = band.matrix(len(to_cells) + 2)[:, 1:-1].numpy()
            matrices.append(from_cells @ to_cells)
        if self.is_complex:
            # The little light that passes around the input's region is taken as a black pixel's.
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
        samples: The light's samples a neuron. They are rounded up if a detector's edge would cut one.
        device: The torch device to compute on.

    Attributes:
        path: Carries images through what `transmission` returns.
    """

    def __init__(
        self,
        twin: Twin,
        geometry: Geometry,
        image_shape: tuple[int, ...],
        samples: float,
        device: str = "cpu",
    ) -> None:
        top, left = (np.subtract(twin.window, twin.neurons) // 2).tolist()
        lengths = np.append(geometry.detectors, [top, left, *twin.window])
        if (lengths * samples % 1).any():
            samples = math.ceil(samples)
        system = twin.system(samples)
        optics = twin.fixed_optics(samples)

        def path_of(one_pass: OpticalSystem, shape: tuple[int, ...]) -> LightPath:
            boxes = (np.array(one_pass.output.detectors) + np.array([top, left, 0, 0])) * samples
            detectors = tuple(Box(*box) for box in boxes.astype(int).tolist())
            output = replace(system.output, detectors=detectors, readout=one_pass.output.readout)
            source = TwinSource(twin, one_pass.input, shape, samples)
            beam = optics[0].numpy()
            return LightPath(replace(system, output=output), shape, device=device, source=source, beam=beam)

        self.path = NetworkPath(OpticalSystem.of(geometry), image_shape, path_of, samples)
        self.twin = twin.to(device)
        self.samples = samples
        self._beam_amplitude = optics[0].abs().numpy()
        self._panels = twin.panels(Resolution(samples), list(optics[1:].to(device)))

    def beam_on_pixels(self, source: ImageSource) -> Tensor:
        """Returns the beam's mean amplitude under each (height, width) pixel that `source` draws."""
        rows, columns = (np.abs(matrix) for matrix in source.matrices)
        covered = np.outer(rows.sum(axis=0), columns.sum(axis=0))
        amplitude = rows.T @ self._beam_amplitude @ columns / np.maximum(covered, 1e-9)
        return torch.tensor(amplitude, dtype=torch.float32, device=self.twin.device)

    def cells(self, drives: Tensor) -> list[Tensor]:
        """Returns what `Twin.layer_cells` does, for the (layers, rows, columns) drives of every pass."""
        cells = []
        for of_pass in torch.split(drives, len(self._panels)):
            cells += self.twin.layer_cells(of_pass)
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


def mounted_layers(geometry: Geometry) -> list[int]:
    """Returns the layers, counted from 0, whose prints stay as they are."""
    return [layer for layer, name in enumerate(geometry.prints or ()) if name not in (None, NEW_PRINT)]


class TwinForwardModel:
    """A bench's twin for a `Trainer`, whose phases are those that the calibrated responses give the cells.

    Training starts from the (layers, rows, columns) `phase_rad`. If it is to end `onto_levels`, layers of
    few levels are brought onto them, and otherwise they may take any phase between. Each step sees the layers
    off by `jitter` neurons, rms. The other arguments are those of `TwinOptics`.
    """

    def __init__(
        self,
        corrections: Corrections,
        geometry: Geometry,
        image_shape: tuple[int, ...],
        phase_rad: NDArray[np.float32],
        samples: float,
        device: str = "cpu",
        *,
        onto_levels: bool = True,
        jitter: float = 0,
    ) -> None:
        self._optics = TwinOptics(twin_in_use(corrections), geometry, image_shape, samples, device)
        has_new_print = NEW_PRINT in (geometry.prints or ())
        self._ranges = LayerRanges(corrections, device, geometry.levels if has_new_print else None)
        self._first_phase_rad = torch.tensor(phase_rad, device=device)
        self._snaps = onto_levels and self._ranges.has_few_levels
        self._jitter = np.full((geometry.layers, 1), float(jitter))
        for layer, name in enumerate(geometry.prints or ()):
            if name == NEW_PRINT:
                self._jitter[layer] = NEW_PRINT_JITTER
        self.geometry = geometry
        self.path = self._optics.path
        self.frozen_layers = mounted_layers(geometry)

    def first_phase(self, rng: np.random.Generator) -> Tensor:
        """Returns a copy of the phases that it was given."""
        return self._first_phase_rad.clone()

    def transmission(self, phase_rad: Tensor, progress: float, rng: np.random.Generator) -> Tensor:
        """Returns the layers' transmission on the grid of `path`, with each layer moved a little by `rng`."""
        moves = self._jitter * rng.standard_normal((1 + len(self._jitter), 2))[1:]
        cells = self._optics.cells(self._ranges.drives(phase_rad))
        return self._optics.transmission(cells, phase_rad.new_tensor(moves))

    def constrain(self, phase_rad: Tensor) -> None:
        """Brings the phases, in place, within each panel's stroke, and within one turn on a print."""
        self._ranges.constrain(phase_rad)

    def nearest_levels(self, phase_rad: Tensor) -> Tensor | None:
        """Returns the nearest phases that the layers can take, or None if training need not mind them."""
        return self._ranges.nearest_levels(phase_rad) if self._snaps else None
