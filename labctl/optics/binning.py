"""The power of fields in square bins, with its gradient."""

from typing import Any

import torch
from torch import Tensor


def binned_power(fields: Tensor, side: int) -> Tensor:
    """Returns the summed power in each square of `side` samples, for complex (count, rows, columns) fields.

    The rows and the columns must be multiples of `side`.
    """
    power: Tensor = _BinnedPower.apply(fields, side)  # type: ignore[no-untyped-call]
    return power


class _BinnedPower(torch.autograd.Function):
    """Autograd would make several copies of the fields, and torch sums short axes slowly."""

    @staticmethod
    def forward(ctx: Any, fields: Tensor, side: int) -> Tensor:
        count, rows, columns = fields.shape
        parts = torch.view_as_real(fields.contiguous()).view(count, rows // side, side, 2 * columns)
        ctx.save_for_backward(parts)
        ctx.side = side
        down = parts[:, :, 0].square()
        for row in range(1, side):
            down.addcmul_(parts[:, :, row], parts[:, :, row])
        return down.view(count, rows // side, columns // side, 2 * side) @ down.new_ones(2 * side)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (parts,) = ctx.saved_tensors
        across = gradient.reshape(-1, 1) @ gradient.new_full((1, 2 * ctx.side), 2)
        for_parts = parts * across.view(*parts.shape[:2], 1, -1)
        return torch.view_as_complex(for_parts.view(len(parts), parts.shape[1] * ctx.side, -1, 2)), None
