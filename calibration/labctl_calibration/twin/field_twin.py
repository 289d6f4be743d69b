"""A bench's twin as a `FieldModel`: the light that the table gives for what an `Instrument` shows on it."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from labctl.acquire.corrections import Corrections
from labctl.acquire.free_phases import phase_pattern
from labctl.devices.layout import Placement, resampled
from labctl.devices.plane_config import Region
from labctl.learning.field_model import FieldModel
from labctl.learning.scoring import transmission_of
from labctl.optics.geometry import Geometry
from labctl.optics.light_path import LightPath
from labctl.optics.panel import sample_positions
from labctl_calibration.twin.forward_model import TwinOptics, twin_in_use
from labctl_calibration.twin.layer_ranges import LayerRanges
from labctl_calibration.twin.prediction import PREDICTION_SAMPLES

# Where neighbouring neurons cancel, the phase between them would have a gradient without bound.
WEAKEST_FIELD = 0.3
# In neurons. A frame is never sharper than the mean over a neuron.
SHARPEST_BLUR = 0.25


class FieldTwin(FieldModel):
    """A `FieldModel` with all that the calibration has found of a table, and with the panels' own limits.

    Args:
        corrections: All of the bench's, with its twin.
        device: The torch device to compute on.

    Attributes:
        counts_per_s: What a frame's `counts_per_s` is where the intensity is 1, at the laser's power during
            the calibration.
    """

    _samples = PREDICTION_SAMPLES

    def __init__(self, corrections: Corrections, device: str = "cpu") -> None:
        super().__init__(corrections.config.geometry(classes=2), device)
        camera = corrections.calibration.camera
        model = corrections.calibration.model
        assert camera
        assert model
        assert model.counts is not None
        self.counts_per_s = model.counts / camera.exposure_s
        self._corrections = corrections
        self._ranges = LayerRanges(corrections, device)
        self._cell_places = [self._places_of(cells) for cells in corrections.layout.planes[1:]]
        self._path("amplitude")
        self._blurs = [self._blur_matrix(side) for side in self.shape]

    def _make_path(self, geometry: Geometry) -> LightPath:
        twin = twin_in_use(self._corrections)
        self._optics = TwinOptics(twin, geometry, self.shape, self._samples, self._device)
        return self._optics.path.first

    def _transmission(self, phase_rad: Tensor) -> Tensor:
        corrections = self._corrections
        shown_rad = list(phase_rad)
        offsets_rad = np.zeros((self.layers, 1, 1))
        for index, layer in enumerate(corrections.config.layers):
            if not isinstance(layer, Region):
                continue
            # The values are those of the pattern that an instrument shows. Only the gradient is modelled.
            shown = phase_pattern(corrections, index, phase_rad[index].numpy(force=True))
            exact_rad = phase_rad.new_tensor(corrections.shown_phase(index, shown.pattern).copy())
            shown_rad[index] = exact_rad + self._change_of_cells(phase_rad[index], index)
            offsets_rad[index] = shown.offset_rad
        transmission = self._optics.transmission(
            self._optics.cells(self._ranges.drives(torch.stack(shown_rad)))
        )
        return transmission * transmission_of(phase_rad.new_tensor(-offsets_rad))

    def _change_of_cells(self, phase_rad: Tensor, index: int) -> Tensor:
        """Returns zeros whose gradient is that of a layer's phase once it is interpolated onto its cells."""
        parts = torch.stack([phase_rad.cos(), phase_rad.sin()])[None]
        places = self._cell_places[index]
        moved = functional.grid_sample(parts, places, "bicubic", padding_mode="border", align_corners=True)
        real, imaginary = moved[0]
        power = (real.square() + imaginary.square()).detach().clamp_min(WEAKEST_FIELD**2)
        change_rad: Tensor = (real.detach() * imaginary - imaginary.detach() * real) / power
        return change_rad

    def _places_of(self, cells: Placement) -> Tensor:
        """Returns where a layer's cells lie among the neurons, as `grid_sample` takes it."""
        rows, columns = self.shape
        across, down = np.meshgrid(np.linspace(-1, 1, columns), np.linspace(-1, 1, rows))
        places = [resampled(ramp, Placement(), cells, order=1) for ramp in (across, down)]
        return torch.tensor(np.stack(places, axis=-1)[None], dtype=torch.float32, device=self._device)

    def _as_camera_sees(self, fine_intensity: Tensor) -> Tensor:
        down, across = self._blurs
        return down @ fine_intensity @ across.T

    def _blur_matrix(self, side: int) -> Tensor:
        """Returns the (neurons, samples) weights of the camera's blur along one axis."""
        width = max(SHARPEST_BLUR, abs(float(self._optics.twin.camera_blur)))
        offsets = sample_positions(side, side)[:, None] - sample_positions(side * self._samples, side)
        # Far tails would be denormal, and slow every product.
        exponent = (offsets / width).square().clamp_max(50)
        return torch.softmax(exponent / -2, dim=1).to(self._device)
