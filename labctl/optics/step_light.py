"""A list of the fused kernel's steps as a differentiable torch function, on any device."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from labctl.optics.fused.factors import frequency_order
from labctl.optics.fused.steps import (
    Convolution,
    LineMatrix,
    LineScreen,
    LineStep,
    PathStep,
    Screen,
    Transform,
)
from labctl.optics.fused_light import FusedLight


class StepLight(Protocol):
    """Takes (count, rows, columns) fields through steps, with the values of each screen that is not fixed."""

    def __call__(self, fields: Tensor, screens: Sequence[Tensor] = (), /) -> Tensor:
        """Returns the complex (count, rows, columns) fields at the end. Both may have gradients."""


def runs_compiled(device: torch.device) -> bool:
    """Returns whether work on `device` is done by labctl's compiled loops, and not by torch."""
    return device.type == "cpu"


def light_along(shape: tuple[int, int], steps: Sequence[PathStep], device: torch.device) -> StepLight:
    """Returns what takes fields of `shape` through `steps`: the fused kernel on the CPU, and else torch."""
    if runs_compiled(device):
        return FusedLight(shape, steps)
    return TorchSteps(steps, device)


class TorchSteps:
    """A `StepLight` made of torch's own operations, in single precision on `device`."""

    def __init__(self, steps: Sequence[PathStep], device: torch.device) -> None:
        self._device = device
        self._steps = steps
        self._actions: dict[PathStep, Callable[[Tensor], Tensor]] = {}
        for step in steps:
            if isinstance(step, Screen):
                if step.fixed is not None:
                    self._actions[step] = self._tensor(step.fixed).mul
            elif not isinstance(step, LineScreen):
                self._actions[step] = partial(_along_axis, self._line_action(step), step.axis)

    def __call__(self, fields: Tensor, screens: Sequence[Tensor] = ()) -> Tensor:
        """Returns the complex (count, rows, columns) fields at the end. Both may have gradients."""
        given = iter(screens)
        fields = fields.to(torch.complex64)
        for step in self._steps:
            if step in self._actions:
                fields = self._actions[step](fields)
            elif isinstance(step, LineScreen):
                fields = _along_axis(next(given).mul, step.axis, fields)
            else:
                fields = fields * next(given)
        return fields

    def _tensor(self, values: object, dtype: torch.dtype = torch.complex64) -> Tensor:
        return torch.tensor(values, dtype=dtype, device=self._device)

    def _line_action(self, step: LineStep) -> Callable[[Tensor], Tensor]:
        """Returns what the step does to lines that run along the last axis."""
        side = step.sides[1]
        if isinstance(step, LineMatrix):
            entries = sparse.coo_array(step.matrix)
            places = self._tensor(np.array(entries.coords), torch.int64)
            matrix = torch.zeros(step.sides, dtype=torch.complex64, device=self._device)
            matrix[places[1], places[0]] = self._tensor(entries.data)
            return lambda lines: lines @ matrix
        if isinstance(step, Convolution):
            spectrum = self._tensor(step.spectrum)
            return lambda lines: torch.fft.ifft(torch.fft.fft(lines, len(spectrum)) * spectrum)[..., :side]
        if isinstance(step, Transform):
            order = self._tensor(frequency_order(side), torch.int64)
            return lambda lines: torch.fft.fft(lines, side)[..., order]
        unsorted = self._tensor(np.argsort(frequency_order(step.transform.length)), torch.int64)
        return lambda lines: torch.fft.ifft(lines[..., unsorted], norm="forward")[..., :side]


def _along_axis(action: Callable[[Tensor], Tensor], axis: int, fields: Tensor) -> Tensor:
    return action(fields) if axis else action(fields.mT).mT
