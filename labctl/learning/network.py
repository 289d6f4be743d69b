"""The network as an ordinary torch module, for a training loop of one's own."""

from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from labctl.errors import LabctlError
from labctl.learning.electronics import StoredElectronics, first_electronics
from labctl.learning.network_path import NetworkPath
from labctl.learning.scoring import absorbed, transmission_of
from labctl.optics.geometry import Geometry
from labctl.optics.heads import Electronics, head_with
from labctl.optics.levels import nearest_level_rad
from labctl.optics.light_path import LightPath
from labctl.optics.system import OpticalSystem

HOW_TO_STORE_PHASES = (
    "To store the phases alone, save labctl.Network(network.geometry, network.phase_rad.numpy(force=True))."
)


class Network(nn.Module):
    """A diffractive network as a torch module. `labctl.save_network` stores it as a mask.

    Args:
        geometry: The optics and the detectors, such as from `labctl.geometry_for`. None is the default
            `Geometry()`. Images are resized to its `input_shape`, or else to the whole plane, so give
            `geometry_for` the `image_shape` of oblong images.
        phase_rad: The (layers, rows, columns) phases to start from, in radians. None starts flat.
        electronics: The head's and the nonlinearity's parameters to start from, as a mask has them.

    Attributes:
        phase_rad: The (layers, rows, columns) phases, in radians, with the layers of each pass in turn.
            With `levels`, the light meets the nearest level, and the gradient passes through the rounding.
        electronics: The other parameters, by name. Only a linear head and passes have any.

    Raises:
        LabctlError: `phase_rad` does not have the geometry's shape.

    Example:
        >>> network = Network(labctl.geometry_for(10, shape=(64, 64), distances_m=(0.09,) * 3))
        >>> network(torch.rand(5, 28, 28)).shape
        torch.Size([5, 10])
    """

    def __init__(
        self,
        geometry: Geometry | None = None,
        phase_rad: NDArray[np.floating] | None = None,
        electronics: Electronics | None = None,
    ) -> None:
        super().__init__()
        self.geometry = geometry or Geometry()
        shape = self.geometry.phase_shape
        if phase_rad is not None and phase_rad.shape != shape:
            raise LabctlError(f"The phases are {phase_rad.shape}, but the geometry needs {shape}.")
        start = torch.zeros(shape) if phase_rad is None else torch.tensor(phase_rad, dtype=torch.float32)
        self.phase_rad = nn.Parameter(start)
        self.electronics = nn.ParameterDict()
        for name, values in (electronics or first_electronics(self.geometry)).items():
            self.electronics[name] = nn.Parameter(torch.tensor(values, dtype=torch.float32))
        shapes = {name: tuple(values.shape) for name, values in self.electronics.items()}
        if shapes != self.geometry.electronics_shapes:
            raise LabctlError(
                f"The electronics are {shapes}, but the geometry needs {self.geometry.electronics_shapes}."
            )
        self._paths: dict[tuple[object, ...], NetworkPath] = {}

    @property
    def shown_phase_rad(self) -> Tensor:
        """The phases that the light meets, which are `phase_rad` rounded to any `levels`."""
        if not self.geometry.levels:
            return self.phase_rad
        rounding: Tensor = nearest_level_rad(self.phase_rad, self.geometry.levels) - self.phase_rad
        return self.phase_rad + rounding.detach()

    def forward(self, images: Tensor) -> Tensor:
        """Returns the head's (count, classes) scores for images as `readings` takes them.

        With `head=max` they are the readings. Those of the other heads suit a softmax as they are.
        """
        scores: Tensor = head_with(self.geometry.head, dict(self.electronics)).scores(self.readings(images))
        return scores

    def readings(self, images: Tensor) -> Tensor:
        """Returns the (count, detectors) share of each image's light that each detector reads.

        Args:
            images: (count, height, width) or (count, 1, height, width), on any scale. Real values are the
                amplitude of the input field, and complex values are the field itself. Under the phase
                encoding they must be real, and run from 0 to 1.

        Raises:
            LabctlError: The images have another number of axes, or several channels, or cannot be encoded.
        """
        if images.dim() == 4:
            images = images.squeeze(1)
        if images.dim() != 3:
            raise LabctlError(f"Images must be grey, as (count, height, width), not {tuple(images.shape)}.")
        if images.is_complex() and (
            self.geometry.input_encoding == "phase" or self.geometry.input_exponent != 1
        ):
            raise LabctlError("A complex field cannot go with input_encoding=phase or an input_exponent.")
        if self.geometry.input_encoding == "phase" and images.numel() and images.max() > 1.5:
            raise LabctlError("Under input_encoding=phase, pixel values run from 0 to 1. Divide them by 255.")
        phase_rad = self.shown_phase_rad
        transmission = absorbed(transmission_of(phase_rad), phase_rad, self.geometry)
        key = (images.shape[1:], transmission.dtype, transmission.device)
        if key not in self._paths:
            make_path = partial(LightPath, dtype=transmission.dtype, device=transmission.device)
            self._paths[key] = NetworkPath(OpticalSystem.of(self.geometry), images.shape[1:], make_path)
        path = self._paths[key]
        dtype = transmission.dtype if images.is_complex() else self.phase_rad.dtype
        return path.readings(transmission, path.first.source.encode(images.to(dtype)), dict(self.electronics))


def storable_parts(
    network: Network, images: NDArray[np.uint8]
) -> tuple[NDArray[np.float32], StoredElectronics]:
    """Returns a network's phases in radians and its electronics, if they and its geometry are all of it.

    `images` are a few (count, height, width) pictures, on which it must give a plain Network's outputs.

    Raises:
        LabctlError: It has other parameters or buffers, or computes something else.
    """
    kind = type(network).__name__
    if not isinstance(network, Network):
        raise LabctlError(f"Only a labctl.Network can be stored as a mask, and this is a {kind}.")
    refusal = f"This {kind} cannot be stored whole: a mask holds only phases, its head and a geometry"
    own = {"phase_rad", *(f"electronics.{name}" for name in network.geometry.electronics_shapes)}
    extras = []
    for name, _ in (*network.named_parameters(), *network.named_buffers()):
        # What torch's parametrizations keep serves only to compute the phases.
        if name not in own and not name.startswith("parametrizations.phase_rad."):
            extras.append(name)
    if extras:
        raise LabctlError(f"{refusal}, and it also has {', '.join(extras[:4])}. {HOW_TO_STORE_PHASES}")

    modes = {module: module.training for module in network.modules()}
    network.eval()
    try:
        phase_rad = network.shown_phase_rad.float().numpy(force=True)
        electronics = {name: values.float().numpy(force=True) for name, values in network.electronics.items()}
        is_plain = _has_outputs_of(network, Network(network.geometry, phase_rad, electronics), images)
    finally:
        for module, training in modes.items():
            module.training = training
    if not is_plain:
        raise LabctlError(f"{refusal}, and those give other outputs than it does. {HOW_TO_STORE_PHASES}")
    return phase_rad, electronics


@torch.no_grad()
def _has_outputs_of(network: Network, plain: Network, images: NDArray[np.uint8]) -> bool:
    amplitudes = torch.tensor(images) / 255
    expected = plain(amplitudes)
    try:
        outputs = network(amplitudes.to(network.phase_rad))
    except (TypeError, ValueError, IndexError, RuntimeError):
        # Its `forward` takes something other than grey images.
        return False
    if not isinstance(outputs, Tensor) or outputs.shape != expected.shape:
        return False
    # NaN phases are reported later, under their own name.
    tolerance = 1e-4 * float(expected.nan_to_num().abs().max())
    return torch.allclose(outputs.to(expected), expected, rtol=1e-3, atol=tolerance, equal_nan=True)
