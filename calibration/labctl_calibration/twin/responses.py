"""What a modulator does at each drive, from 0 at its lowest grey level to 1 at its highest."""

import math

import numpy as np
import torch
from scipy.optimize import isotonic_regression
from torch import Tensor, nn
from torch.nn import functional

from labctl.devices.config import BenchConfig, Region
from labctl.learning.scoring import transmission_of
from labctl.store.calibration import Curve
from labctl_calibration.twin.sampling import looked_up

POINTS = 256
HARMONICS = 16


class Responses(nn.Module):
    """The curves are of all the light that leaves an even panel, which is what a camera can see.

    The unmodulated part is taken out of them, since crosstalk leaves it alone.
    """

    def __init__(self, config: BenchConfig) -> None:
        super().__init__()
        names = [layer.slm for layer in config.layers if isinstance(layer, Region)]
        self.slms = list(dict.fromkeys(names))
        self._slm_of_layer = [self.slms.index(name) for name in names]
        typed = [config.slms[name] for name in self.slms]
        strokes = [s.phase_sign * math.tau * s.top_level / (s.two_pi_level or s.top_level + 1) for s in typed]
        self.stroke_rad = nn.Parameter(torch.tensor(strokes))
        self.bends = nn.Parameter(torch.zeros(len(typed), HARMONICS))
        self.losses = nn.Parameter(torch.zeros(len(typed), HARMONICS))
        self.unmodulated = nn.Parameter(torch.zeros(len(typed), 2))
        self.input_leak = nn.Parameter(torch.tensor(0.0))
        self.input_bends = nn.Parameter(torch.zeros(HARMONICS))
        self._drive = torch.linspace(0, 1, POINTS)
        harmonic = torch.arange(1, HARMONICS + 1)[:, None]
        # Scaled down with their order, so that one learning rate suits them all and the curves stay smooth.
        self._sines = torch.sin(math.pi * harmonic * self._drive) / harmonic
        self._cosines = (torch.cos(math.pi * harmonic * self._drive) - 1) / harmonic

    def tables(self) -> tuple[Tensor, Tensor]:
        """(SLMs, POINTS) phases and amplitudes, which are 0 and 1 at level 0."""
        return self.stroke_rad[:, None] * self._drive + self.bends @ self._sines, (
            self.losses @ self._cosines
        ).exp()

    def of_layers(self, drives: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The phase and amplitude of the modulated light at each cell, and each layer's unmodulated field."""
        phase, amplitude = self.tables()
        unmodulated = torch.view_as_complex(self.unmodulated)
        relative = amplitude - unmodulated[:, None] * transmission_of(-phase)
        phases, amplitudes = (
            torch.stack(
                [looked_up(table[slm], drive) for slm, drive in zip(self._slm_of_layer, drives, strict=True)]
            )
            for table in (phase + relative.angle(), relative.abs())
        )
        return phases, amplitudes, unmodulated[self._slm_of_layer]

    def of_input(self, asked: Tensor) -> tuple[Tensor, Tensor]:
        """The amplitudes shown, and the one that leaks through a dark pixel."""
        table = self.input_leak + (1 - self.input_leak) * (self._drive + self.input_bends @ self._sines)
        return looked_up(table, asked), self.input_leak

    @torch.no_grad()
    def take_table(self, slm: str, phase_rad: Tensor) -> None:
        """A lab's own rising curve at POINTS drives. The sign stays as it was found."""
        index = self.slms.index(slm)
        signed = phase_rad * self.stroke_rad[index].sign()
        self.stroke_rad[index] = signed[-1]
        self.bends[index] = torch.linalg.lstsq(
            self._sines.T, (signed - signed[-1] * self._drive)[:, None]
        ).solution[:, 0]

    @torch.no_grad()
    def curves(self) -> tuple[dict[str, Curve], Curve]:
        """Made monotonic, so that they can be inverted."""
        layers = {
            name: Curve(
                phase_rad=_monotonic(phase, start=0), amplitude=(amplitude / amplitude.max()).tolist()
            )
            for name, phase, amplitude in zip(self.slms, *self.tables(), strict=True)
        }
        return layers, Curve(amplitude=_monotonic(functional.relu(self.of_input(self._drive)[0])))


def _monotonic(values: Tensor, start: float | None = None) -> tuple[float, ...]:
    rising = bool(values[-1] > values[0])
    fitted = isotonic_regression(values.numpy(), increasing=rising).x
    fitted += np.linspace(0, 1e-4 if rising else -1e-4, len(fitted))
    return tuple((fitted if start is None else fitted - fitted[0] + start).tolist())
