"""The power of fields in square bins, with its gradient."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from labctl.optics.fused.compilation import CompiledFunction
from labctl.progress import Progress

_LOOPS = "labctl.optics.binning_loops"
_bin_power = CompiledFunction(_LOOPS, "bin_power", [np.float32] * 3, integers=3)
_bin_power_adjoint = CompiledFunction(_LOOPS, "bin_power_adjoint", [np.float32] * 4, integers=3)


def load_binning_loops(progress: Progress) -> None:
    """Loads the machine code for the CPU ahead of its use, and tells `progress` if it must compile."""
    _bin_power.load(progress)
    _bin_power_adjoint.load(progress)


def binned_power(fields: Tensor, side: int) -> Tensor:
    """Returns the summed power in each square of `side` samples, for complex (count, rows, columns) fields.

    Raises:
        ValueError: The rows or the columns are no multiple of `side`.
    """
    count, rows, columns = fields.shape
    if rows % side or columns % side:
        raise ValueError(f"Bins of {side} do not tile {rows} x {columns} samples.")
    if fields.device.type == "cpu" and fields.dtype == torch.complex64:
        power: Tensor = _BinnedPower.apply(fields, side)  # type: ignore[no-untyped-call]
        return power
    squares = torch.view_as_real(fields).square()
    return squares.reshape(count, rows // side, side, columns // side, 2 * side).sum((2, 4))


class _BinnedPower(torch.autograd.Function):
    """torch would take as long for this as the light takes to get here."""

    @staticmethod
    def forward(ctx: Any, fields: Tensor, side: int) -> Tensor:
        count, rows, columns = fields.shape
        ctx.parts = np.ascontiguousarray(fields.numpy(force=True)).view(np.float32)
        ctx.sizes = (count * rows // side, columns // side, side)
        power = np.empty((count, rows // side, columns // side), np.float32)
        _bin_power(ctx.parts, power, np.empty(2 * columns, np.float32), *ctx.sizes)
        return torch.from_numpy(power)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        for_parts = np.empty_like(ctx.parts)
        line = np.empty(for_parts.shape[-1], np.float32)
        _bin_power_adjoint(
            ctx.parts, np.ascontiguousarray(gradient.numpy(force=True)), line, for_parts, *ctx.sizes
        )
        return torch.from_numpy(for_parts.view(np.complex64)), None
