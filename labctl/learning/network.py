"""The network as an ordinary torch module, for a training loop of one's own."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from labctl.errors import LabctlError
from labctl.learning.scoring import transmission_of
from labctl.optics.geometry import Geometry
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

    Attributes:
        phase_rad: The only parameter: the (layers, rows, columns) phases, in radians.

    Raises:
        LabctlError: `phase_rad` does not have the geometry's shape.

    Example:
        >>> network = Network(labctl.geometry_for(10, shape=(64, 64), distances_m=(0.09,) * 3))
        >>> network(torch.rand(5, 28, 28)).shape
        torch.Size([5, 10])
    """

    def __init__(
        self, geometry: Geometry | None = None, phase_rad: NDArray[np.floating] | None = None
    ) -> None:
        super().__init__()
        self.geometry = geometry or Geometry()
        shape = (self.geometry.layers, *self.geometry.shape)
        if phase_rad is not None and phase_rad.shape != shape:
            raise LabctlError(f"The phases are {phase_rad.shape}, but the geometry needs {shape}.")
        start = torch.zeros(shape) if phase_rad is None else torch.tensor(phase_rad, dtype=torch.float32)
        self.phase_rad = nn.Parameter(start)
        self._paths: dict[tuple[object, ...], LightPath] = {}

    def forward(self, images: Tensor) -> Tensor:
        """Returns the (count, classes) share of each image's light that each detector reads.

        Args:
            images: (count, height, width) or (count, 1, height, width), on any scale. Real values are the
                amplitude of the input field, and complex values are the field itself.

        Raises:
            LabctlError: The images have another number of axes, or several channels.
        """
        if images.dim() == 4:
            images = images.squeeze(1)
        if images.dim() != 3:
            raise LabctlError(f"Images must be grey, as (count, height, width), not {tuple(images.shape)}.")
        transmission = transmission_of(self.phase_rad)
        key = (images.shape[1:], transmission.dtype, transmission.device)
        if key not in self._paths:
            self._paths[key] = LightPath(OpticalSystem.of(self.geometry), *key)
        dtype = transmission.dtype if images.is_complex() else self.phase_rad.dtype
        return self._paths[key].readings(transmission, images.to(dtype))


def storable_phases(network: Network, images: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Returns a network's (layers, rows, columns) phases in radians, if they and its geometry are all of it.

    `images` are a few (count, height, width) pictures, on which it must give a plain Network's outputs.

    Raises:
        LabctlError: It has other parameters or buffers, or computes something else.
    """
    kind = type(network).__name__
    if not isinstance(network, Network):
        raise LabctlError(f"Only a labctl.Network can be stored as a mask, and this is a {kind}.")
    refusal = f"This {kind} cannot be stored whole: a mask holds only phases and a geometry"
    extras = []
    for name, _ in (*network.named_parameters(), *network.named_buffers()):
        # What torch's parametrizations keep serves only to compute the phases.
        if name != "phase_rad" and not name.startswith("parametrizations.phase_rad."):
            extras.append(name)
    if extras:
        raise LabctlError(f"{refusal}, and it also has {', '.join(extras[:4])}. {HOW_TO_STORE_PHASES}")

    modes = {module: module.training for module in network.modules()}
    network.eval()
    try:
        phase_rad = network.phase_rad.detach().float().cpu().numpy()
        is_plain = _has_outputs_of(network, Network(network.geometry, phase_rad), images)
    finally:
        for module, training in modes.items():
            module.training = training
    if not is_plain:
        raise LabctlError(f"{refusal}, and those give other outputs than it does. {HOW_TO_STORE_PHASES}")
    return phase_rad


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
    tolerance = 1e-4 * float(expected.nan_to_num().max())
    return torch.allclose(outputs.to(expected), expected, rtol=1e-3, atol=tolerance, equal_nan=True)
