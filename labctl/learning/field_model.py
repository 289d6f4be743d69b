"""The whole field on the output plane, as a differentiable function of the layers' phases and the input."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from labctl.errors import LabctlError
from labctl.learning.network_path import NetworkPath
from labctl.learning.scoring import absorbed, transmission_of
from labctl.optics.geometry import Box, Geometry
from labctl.optics.heads import Electronics
from labctl.optics.light_path import LightPath
from labctl.optics.plane_values import real_values, require_amplitudes
from labctl.optics.system import OpticalSystem

IMAGES_AT_ONCE = 16


class FieldModel:
    """Computes the light on a table's output plane. `labctl.model_of` and `labctl.twin_of` give one.

    It takes what an `Instrument` shows, as arrays or as torch tensors. It returns tensors, which have a
    gradient with respect to every argument that asks for one.

    Attributes:
        shape: The rows and columns of the neurons.
        layers: The number of layers.

    Example:
        >>> model = labctl.model_of("sim")
        >>> phase_rad = torch.zeros(model.layers, *model.shape, requires_grad=True)
        >>> model.intensity(phase_rad)[100, 100].backward()
    """

    # The light's samples a neuron, along each axis.
    _samples = 1

    def __init__(self, geometry: Geometry, device: str = "cpu") -> None:
        self.shape = geometry.shape
        self.layers = geometry.layers
        self._geometry = geometry
        self._device = device
        self._paths: dict[str, LightPath] = {}

    def field(self, phase_rad: Any, amplitude: Any = None, *, input_phase_rad: Any = None) -> Tensor:
        """Returns the complex (rows, columns) field at the output plane's neurons.

        An input of amplitude 1 has a field of size 1. The phase that all the light shares is arbitrary.

        Args:
            phase_rad: The (layers, rows, columns) phases of the layers, in radians.
            amplitude: The input's (rows, columns) amplitudes, from 0 to 1. None is fully bright. With
                (count, rows, columns), the result has a field for each.
            input_phase_rad: In place of `amplitude`, the phases of a fully bright input, in radians.

        Raises:
            LabctlError: An argument has another shape, is not finite, or is out of its range.
        """
        fine, path = self._fine_field(phase_rad, amplitude, input_phase_rad)
        return on_neurons(fine, self._samples) * self._curvature(path.system)

    def intensity(self, phase_rad: Any, amplitude: Any = None, *, input_phase_rad: Any = None) -> Tensor:
        """Returns the (rows, columns) intensity that a frame shows. The arguments are those of `field`."""
        fine, _ = self._fine_field(phase_rad, amplitude, input_phase_rad)
        return self._as_camera_sees(fine.real.square() + fine.imag.square())

    def _make_path(self, geometry: Geometry) -> LightPath:
        return LightPath(OpticalSystem.of(geometry), self.shape, device=self._device)

    def _transmission(self, phase_rad: Tensor) -> Tensor:
        return absorbed(transmission_of(phase_rad), phase_rad, self._geometry)

    def _as_camera_sees(self, fine_intensity: Tensor) -> Tensor:
        return on_neurons(fine_intensity, self._samples)

    def _fine_field(self, phase_rad: Any, amplitude: Any, input_phase_rad: Any) -> tuple[Tensor, LightPath]:
        layers_rad = self._tensor(phase_rad, (self.layers, *self.shape), "The phase")
        if input_phase_rad is None:
            path = self._path("amplitude")
            inputs = self._inputs(np.ones(self.shape) if amplitude is None else amplitude, "The amplitude")
            require_amplitudes(inputs.numpy(force=True))
        elif amplitude is None:
            path = self._path("phase")
            inputs = self._inputs(input_phase_rad, "The input's phase") / math.pi
        else:
            raise LabctlError("An input shows an amplitude or a phase. Give one of them, and not both.")
        pixels = path.source.encode(inputs.reshape(-1, *self.shape))
        fields = path.detector_fields(self._transmission(layers_rad), pixels)
        rows, columns = self.shape
        return fields.reshape(*inputs.shape[:-2], rows * self._samples, columns * self._samples), path

    def _inputs(self, values: Any, subject: str) -> Tensor:
        shape: tuple[int, ...] = self.shape
        if np.ndim(values) == 3 and len(values):
            shape = (len(values), *shape)
        return self._tensor(values, shape, subject)

    def _tensor(self, values: Any, shape: tuple[int, ...], subject: str) -> Tensor:
        checked = real_values(values, shape, subject)
        if isinstance(values, Tensor):
            return values.to(self._device, torch.float32).reshape(shape)
        return torch.tensor(checked, device=self._device)

    def _path(self, encoding: str) -> LightPath:
        """Returns the path from the input's own neurons to one detector that covers the output plane."""
        if encoding not in self._paths:
            plain = {
                "passes": 1,
                "input_encoding": encoding,
                "input_phase_rad": math.pi,
                "input_shape": self.shape,
                "input_exponent": 1,
                "input_offset": (0, 0),
                "resize": "nearest",
            }
            geometry = with_whole_output(self._geometry).model_copy(update=plain)
            self._paths[encoding] = self._make_path(geometry)
        return self._paths[encoding]

    def _curvature(self, system: OpticalSystem) -> Tensor:
        """Returns the curvature of the wavefront that a path through lenses leaves out of its samples."""
        curvatures_per_m = [0.0, 0.0]
        for hop, target in zip(system.paraxial_hops(), system.planes[1:], strict=True):
            if hop:
                curvatures_per_m = [axis.curvature_per_m for axis in hop.axes_on(target.lines)]
        phases_rad = []
        for side, curvature_per_m in zip(self.shape, curvatures_per_m, strict=True):
            places_m = (np.arange(side) - (side - 1) / 2) * system.output.pitch_m * self._samples
            phases_rad.append(math.pi * curvature_per_m * places_m**2 / system.wavelength_m)
        screen = np.exp(1j * np.add.outer(*phases_rad))
        return torch.tensor(screen, dtype=torch.complex64, device=self._device)


def with_whole_output(geometry: Geometry) -> Geometry:
    """Returns a geometry whose one detector covers the output plane. It is for light paths alone."""
    # No network has a single detector, so this skips the geometry's checks.
    return geometry.model_copy(update={"detectors": (Box(0, 0, *geometry.shape),)})


def on_neurons(fine: Tensor, samples: int) -> Tensor:
    """Returns the mean over each neuron of (..., rows, columns) values with so many `samples` a neuron."""
    *others, rows, columns = fine.shape
    return fine.reshape(*others, rows // samples, samples, columns // samples, samples).mean((-3, -1))


@torch.no_grad()
def last_intensities(
    path: NetworkPath, transmission: Tensor, electronics: Electronics, images: NDArray[np.uint8]
) -> NDArray[np.float32]:
    """Returns the (count, rows, columns) intensity on the output plane's neurons, in a network's last pass.

    Args:
        path: On the CPU, of a geometry from `with_whole_output`.
        transmission: The complex transmissions of each pass's layers in turn.
        electronics: The network's, as arrays.
        images: The (count, height, width) grey pictures, from 0 to 255.
    """
    (box,) = path.last.system.output.detectors
    samples = box.height // path.system.output.shape[0]
    tensors = {name: torch.tensor(values) for name, values in electronics.items()}
    intensities = []
    for some in torch.split(torch.tensor(images), IMAGES_AT_ONCE):
        pixels = path.last_pixels(transmission, path.first.source.encode(some / 255), tensors)
        fields = path.last.detector_fields(transmission[-len(path.system.layers) :], pixels)
        intensities.append(on_neurons(fields.abs().square().reshape(-1, box.height, box.width), samples))
    return torch.cat(intensities).numpy()
