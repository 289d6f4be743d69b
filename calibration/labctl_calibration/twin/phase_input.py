"""A twin whose input shows a phase, to measure the input panel's response through the rest of the table."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from labctl.acquire.probe_scenes import own_cells
from labctl.devices.config import BenchConfig
from labctl.devices.layout import Layout
from labctl.optics.panel_bands import blended_field
from labctl.store.calibration import Curve
from labctl.store.twin_parameters import TwinParameters
from labctl_calibration.twin.model import Twin
from labctl_calibration.twin.responses import HARMONICS, looked_up, panel_curve


class PhaseInputTwin(Twin):
    """Takes the drives of the input's panel where `Twin` takes amplitudes. Its stroke starts from 0.

    Its three further parameters are those of a layer's SLM in `Responses`.
    """

    _is_lit: Tensor

    def __init__(self, config: BenchConfig, layout: Layout, fitted: TwinParameters) -> None:
        super().__init__(config, layout, fitted)
        self._top_level = config.slms[config.input.slm].top_level
        self.register_buffer("_is_lit", torch.tensor(own_cells(config, config.input)), persistent=False)
        self.input_stroke_rad = nn.Parameter(torch.zeros(1), requires_grad=False)
        self.input_phase_bends = nn.Parameter(torch.zeros(1, HARMONICS), requires_grad=False)
        self.input_losses = nn.Parameter(torch.zeros(1, HARMONICS), requires_grad=False)

    def curve(self) -> Curve:
        """Returns the input panel's phase, with its sign, and its amplitude."""
        phase_rad, amplitude = self._curves()
        return panel_curve(phase_rad, amplitude, self._top_level)

    def _curves(self) -> Tensor:
        phases_rad = self.responses.bent_phases_rad(self.input_stroke_rad, self.input_phase_bends)
        return torch.cat([phases_rad, self.responses.lossy_amplitudes(self.input_losses)])

    def input_fields(self, amplitudes: Tensor, samples: float) -> Tensor:
        """Returns the complex fields of (inputs, rows, columns) drives, which stand in for `amplitudes`."""
        rows, columns = self.input_bands(samples)
        fields = []
        for drives in amplitudes:
            phase_rad, amplitude = looked_up(self._curves(), drives)
            # The panel is dark around the input.
            around_rad = functional.pad(phase_rad[None], (1, 1, 1, 1), mode="replicate")[0]
            cells = torch.stack([around_rad, functional.pad(amplitude * self._is_lit, (1, 1, 1, 1))])
            fields.append(blended_field(cells, rows, columns))
        return torch.stack(fields)
