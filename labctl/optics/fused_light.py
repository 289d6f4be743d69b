"""The fused kernel for torch tensors on the processor, with gradients."""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from labctl.optics.fused.path import FusedPath, PackedScreen
from labctl.optics.fused.running import Bytes
from labctl.optics.fused.steps import PathStep
from labctl.optics.torch_threads import kernel_threads

# Past this, the fields at the screens are computed again for the backward pass instead of being kept.
MAX_KEPT_BYTES = 2 << 30
# They are then computed this much at a time.
RECOMPUTED_BYTES = 64 << 20


class FusedLight:
    """Takes fields of `shape`, (rows, columns), through `steps`, on as many threads as torch uses."""

    def __init__(self, shape: tuple[int, int], steps: Sequence[PathStep]) -> None:
        self.path = FusedPath(shape, steps)
        self._spare_memory: list[Bytes] = []

    def __getstate__(self) -> dict[str, Any]:
        """A copy gets no spare memory, which would lose its alignment."""
        return {"path": self.path, "_spare_memory": []}

    def __call__(self, fields: Tensor, screens: Tensor | Sequence[Tensor] = ()) -> Tensor:
        """Returns the (count, rows, columns) complex64 fields at the end. Both arguments may have gradients.

        Args:
            fields: The (count, rows, columns) fields at the start, real or complex.
            screens: The complex (rows, columns) values of each screen that is not fixed, or the one line of
                a `LineScreen`.

        Raises:
            ValueError: An argument has the wrong shape, or a `LineScreen` requires a gradient.
        """
        screens = list(screens)
        if any(screen.requires_grad and screen.dim() == 1 for screen in screens):
            raise ValueError("A LineScreen has no gradient. Detach it, or use a Screen.")
        if torch.is_grad_enabled() and any(each.requires_grad for each in (fields, *screens)):
            result: Tensor = _Carry.apply(self, fields, *screens)  # type: ignore[no-untyped-call]
            return result
        packed = self.pack(screens)
        return torch.from_numpy(self.path.forward(_array(fields), packed, kernel_threads()))

    def pack(self, screens: Tensor | Sequence[Tensor]) -> list[PackedScreen]:
        """Returns the screens as `path` takes them."""
        return [self.path.pack(index, _array(screen)) for index, screen in enumerate(screens)]

    def borrow(self, count: int, borrower: object) -> Bytes | None:
        """Returns room to keep `count` fields while `borrower` lives, or None if that would be too much.

        The same memory serves step after step, since fresh pages are slow.
        """
        if count * self.path.kept_bytes > MAX_KEPT_BYTES:
            return None
        memory = self._spare_memory.pop() if self._spare_memory else self.path.room_to_keep(count)
        if len(memory) < count:
            # A batch that has grown will grow again, and pages cost nothing until they are used.
            memory = self.path.room_to_keep(min(2 * count, MAX_KEPT_BYTES // self.path.kept_bytes))
        weakref.finalize(borrower, self._spare_memory.append, memory)
        return memory[:count]


class _Carry(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, light: FusedLight, fields: Tensor, *screens: Tensor) -> Tensor:
        ctx.save_for_backward(fields)
        ctx.path = light.path
        ctx.screens = light.pack(screens)
        ctx.to_screens = any(ctx.needs_input_grad[2:])
        ctx.kept = light.borrow(len(fields), ctx) if ctx.to_screens else None
        threads = kernel_threads()
        return torch.from_numpy(light.path.forward(_array(fields), ctx.screens, threads, ctx.kept))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (fields,) = ctx.saved_tensors
        to_fields = ctx.needs_input_grad[1]
        if ctx.to_screens and ctx.kept is None:
            adjoint = _recomputed(ctx.path, _array(fields), ctx.screens, _array(gradient), to_fields)
        else:
            threads = kernel_threads()
            adjoint = ctx.path.adjoint(_array(gradient), ctx.screens, threads, ctx.kept, to_fields)
        for_fields, for_screens = adjoint
        if for_fields is not None:
            for_fields = torch.from_numpy(for_fields if fields.is_complex() else for_fields.real)
        gradients = [None, for_fields]
        for screen in ctx.screens:
            has_gradient = ctx.to_screens and not screen.place.is_line
            gradients.append(torch.from_numpy(for_screens.pop(0)) if has_gradient else None)
        return tuple(gradients)


def _recomputed(
    path: FusedPath,
    fields: NDArray[Any],
    screens: list[PackedScreen],
    gradient: NDArray[Any],
    to_fields: bool,
) -> tuple[Any, list[Any]]:
    """Returns what `path.adjoint` would if the fields had been kept."""
    threads = kernel_threads()
    size = max(1, RECOMPUTED_BYTES // path.kept_bytes)
    room = path.room_to_keep(size)
    for_fields = np.empty(fields.shape, np.complex64) if to_fields else None
    totals = [np.zeros(screen.place.shape, np.complex64) for screen in screens if not screen.place.is_line]
    for start in range(0, len(fields), size):
        chunk = slice(start, start + size)
        kept = room[: len(fields[chunk])]
        path.forward(fields[chunk], screens, threads, kept)
        for_chunk, for_screens = path.adjoint(gradient[chunk], screens, threads, kept, to_fields)
        if for_fields is not None:
            for_fields[chunk] = for_chunk
        for total, term in zip(totals, for_screens, strict=True):
            total += term
    return for_fields, totals


def _array(tensor: Tensor) -> NDArray[Any]:
    return tensor.numpy(force=True)
