"""The network as an ordinary torch module, for a training loop of one's own."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from labctl.errors import LabctlError
from labctl.learning.scoring import transmission_of
from labctl.optics.geometry import Geometry
from labctl.optics.light_path import LightPath


class Network(nn.Module):
    """Its one parameter, `phase_rad`, is (layers, rows, columns) and starts flat unless given."""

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
        """(count, height, width) or (count, 1, height, width) images to (count, classes) shares of light."""
        images = images.squeeze(1) if images.dim() == 4 else images
        if images.dim() != 3:
            raise LabctlError(f"Images must be grey, as (count, height, width), not {tuple(images.shape)}.")
        transmission = transmission_of(self.phase_rad)
        key = (images.shape[1:], transmission.dtype, transmission.device)
        if key not in self._paths:
            self._paths[key] = LightPath(self.geometry, *key)
        return self._paths[key].readings(transmission, images.to(self.phase_rad.dtype))
