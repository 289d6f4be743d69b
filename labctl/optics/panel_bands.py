"""Blurring and resampling by banded matrices, one for each axis, with gradients.

Compiled loops do the work on the CPU, in single precision. Other devices multiply by the whole matrices.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from labctl.optics.fused.compilation import CompiledFunction
from labctl.optics.step_light import runs_compiled
from labctl.progress import Progress

# With fewer, calling a compiled loop takes longer than it saves.
FEWEST_COMPILED_VALUES = 10_000

_LOOPS = "labctl.optics.panel_loops"
_blend = CompiledFunction(_LOOPS, "blend", [np.float32, np.int64, *[np.float32] * 3], integers=6)
_blend_adjoint = CompiledFunction(
    _LOOPS, "blend_adjoint", [np.float32, np.int64, *[np.float32] * 5], integers=7
)


@dataclass(frozen=True, eq=False)
class Band:
    """A matrix with few entries in each row: sample i is the sum of `weights[i] * values[sources[i]]`.

    Attributes:
        sources: The (samples, taps) indices of the values that count. One may occur several times.
        weights: How much each of them counts, (samples, taps). They may have a gradient.
    """

    sources: Tensor
    weights: Tensor

    def unstacked(self) -> list["Band"]:
        """Returns the bands of one that was computed for several lines at once, as (lines, samples, taps)."""
        return [Band(*parts) for parts in zip(self.sources.unbind(), self.weights.unbind(), strict=True)]

    def matrix(self, values: int) -> Tensor:
        """Returns the whole (samples, values) matrix."""
        # A GPU adds in any order. In double precision, the order is lost when the sums are rounded back.
        weights = self.weights.double()
        sums = weights.new_zeros(len(weights), values).scatter_add(1, self.sources, weights)
        return sums.to(self.weights.dtype)


def load_panel_loops(progress: Progress) -> None:
    """Loads the machine code for the CPU ahead of its use, and tells `progress` if it must compile."""
    _blend.load(progress)
    _blend_adjoint.load(progress)


def blended(planes: Tensor, rows: Band, columns: Band) -> Tensor:
    """Returns real (count, height, width) `planes` with one band applied down them and the other across."""
    return _down(_down(planes.mT, columns).mT, rows)


def blended_field(cells: Tensor, rows: Band, columns: Band, reads_steps: bool = False) -> Tensor:
    """Returns the complex field of a (1 or 2, height, width) phase and amplitude, once both are `blended`.

    A band that `reads_steps` finds, after a line's values, the size of each step between two of them. There
    is one step more than there are values, since the first and the last are zero.
    """
    for_columns = _with_steps(cells.mT) if reads_steps else cells.mT
    across = _down(for_columns, columns).mT
    for_rows = _with_steps(across) if reads_steps else across
    return _down(for_rows, rows, as_field=True)


def _with_steps(planes: Tensor) -> Tensor:
    """The amplitude follows the phase, so its steps are taken in the direction in which the phase rises."""
    planes = planes.contiguous()
    steps = planes.diff(dim=1)
    none = torch.zeros_like(planes[:, :1])
    return torch.cat([planes, none, steps * steps[:1].detach().sign(), none], dim=1)


def phasor(phase_rad: Tensor, amplitude: Tensor | None = None) -> Tensor:
    """Returns `amplitude * exp(i phase_rad)`, for arguments of one shape. No `amplitude` means 1."""
    if runs_compiled(phase_rad.device) and phase_rad.ndim > 1 and phase_rad.numel() > FEWEST_COMPILED_VALUES:
        planes = phase_rad[None] if amplitude is None else torch.stack([phase_rad, amplitude])
        rows = planes.flatten(1, -2)
        unchanged = Band(torch.arange(rows.shape[1])[:, None], torch.ones(rows.shape[1], 1))
        return _down(rows, unchanged, as_field=True).view(phase_rad.shape)
    field = torch.complex(phase_rad.cos(), phase_rad.sin())
    return field if amplitude is None else field * amplitude


def outer_phasor(down: Tensor, across: Tensor) -> Tensor:
    """Returns the complex (rows, columns) `exp(i down[row] * across[column])`."""
    if not runs_compiled(down.device):
        return phasor(torch.outer(down, across))
    return _down(
        across[None, None], Band(torch.zeros(len(down), 1, dtype=torch.int64), down[:, None]), as_field=True
    )


def _down(planes: Tensor, band: Band, as_field: bool = False) -> Tensor:
    if not runs_compiled(planes.device):
        blurred = band.matrix(planes.shape[1]) @ planes
        return phasor(*blurred) if as_field else blurred
    result: Tensor = _Blend.apply(planes, band.sources, band.weights, as_field)  # type: ignore[no-untyped-call]
    return result


class _Blend(torch.autograd.Function):
    """The two functions of `panel_loops.py`."""

    @staticmethod
    def forward(ctx: Any, planes: Tensor, sources: Tensor, weights: Tensor, as_field: bool) -> Tensor:
        count, height, width = planes.shape
        samples, taps = weights.shape
        ctx.arrays = [np.ascontiguousarray(each.numpy(force=True)) for each in (planes, sources, weights)]
        # The loops check no index.
        inside = ctx.arrays[1].min() >= 0 and ctx.arrays[1].max() < height
        if not inside or sources.shape != weights.shape or (as_field and count > 2):
            raise ValueError(f"This band does not fit planes of {tuple(planes.shape)}.")
        ctx.sizes = (count, height, width, samples, taps, as_field)
        result = (
            np.empty((samples, width), np.complex64)
            if as_field
            else np.empty((count, samples, width), np.float32)
        )
        _blend(*ctx.arrays, result.view(np.float32), np.ones(2 * width, np.float32), *ctx.sizes)
        return torch.from_numpy(result)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor, None]:
        planes, _, weights = ctx.arrays
        for_planes = np.zeros_like(planes)
        for_weights = np.zeros_like(weights)
        parts = np.ascontiguousarray(gradient.numpy(force=True)).view(np.float32)
        scratch = np.ones(4 * planes.shape[2], np.float32)
        to_weights = ctx.needs_input_grad[2]
        _blend_adjoint(*ctx.arrays, parts, scratch, for_planes, for_weights, *ctx.sizes, to_weights)
        return torch.from_numpy(for_planes), None, torch.from_numpy(for_weights), None
