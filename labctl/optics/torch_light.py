"""Hops and masks in torch's own operations, for any device and precision, with a hand-written adjoint."""

import math
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from labctl.optics.elements.element import Kernel
from labctl.optics.propagation import KeptLines, image_propagator, propagator

# Fields go through in chunks that stay in the processor's cache.
CHUNK_PIXELS_PER_THREAD = 120_000
CHUNK_PIXELS_ON_GPU = 16_000_000
# Past this, the fields at the masks are computed again for the backward pass instead of being kept.
MAX_KEPT_BYTES = 2 << 30


class TorchLight:
    """Takes images through hops with a mask after each but the last.

    Args:
        kernels: The hops, at least two.
        resize: For each axis, the matrix that takes an image to the input plane.
        beam: The complex (rows, columns) field that lights the input plane, or None if it is uniform.
        kept: The rows and the columns of the output plane that are wanted.
        like: A tensor of the complex type and on the device to compute with.

    Attributes:
        cost: Of one field's forward pass, in complex multiply-adds of a matrix product.
    """

    def __init__(
        self,
        kernels: Sequence[Kernel],
        resize: list[NDArray[np.float32]],
        beam: NDArray[np.complex64] | None,
        kept: tuple[KeptLines, KeptLines],
        like: Tensor,
    ) -> None:
        first, *between, last = kernels
        shared = {hop: propagator(hop, like) for hop in set(between)}
        self._to_mask = [image_propagator(first, resize, beam, like), *(shared[hop] for hop in between)]
        self._to_output = propagator(last, like, kept)
        self.cost = sum(hop.cost for hop in self._to_mask) + self._to_output.cost
        self._like = like
        self._shape = first.shape
        self._output_shape = (len(kept[0]), len(kept[1]))
        self._spare_memory: list[Tensor] = []

    def __call__(self, images: Tensor, transmission: Tensor) -> Tensor:
        """Returns the (count, kept rows, kept columns) fields at the end. Both arguments may have gradients.

        `images` is (count, height, width), real or complex, and `transmission` is (layers, rows, columns).
        """
        images = images.to(self._like.dtype)
        if torch.is_grad_enabled() and (transmission.requires_grad or images.requires_grad):
            fields: Tensor = _Propagate.apply(self, transmission, images)  # type: ignore[no-untyped-call]
            return fields
        return self._forward(transmission, images, None)

    def _chunks(self, count: int) -> Iterator[slice]:
        on_cpu = self._like.device.type == "cpu"
        pixels = CHUNK_PIXELS_PER_THREAD * torch.get_num_threads() if on_cpu else CHUNK_PIXELS_ON_GPU
        size = max(1, pixels // math.prod(self._shape))
        return (slice(start, start + size) for start in range(0, count, size))

    def _through_masks(self, transmission: Tensor, field: Tensor, arriving: Tensor | None) -> Tensor:
        """Fills `arriving`, if given, with the field before each mask."""
        for layer, hop in enumerate(self._to_mask):
            field = hop(field)
            if arriving is not None:
                arriving[layer] = field
            field = field.mul_(transmission[layer])
        return field

    def _forward(self, transmission: Tensor, images: Tensor, arriving: Tensor | None) -> Tensor:
        fields = images.new_empty(len(images), *self._output_shape)
        for chunk in self._chunks(len(images)):
            kept = None if arriving is None else arriving[:, chunk]
            fields[chunk] = self._to_output(self._through_masks(transmission, images[chunk], kept))
        return fields

    def _backward(
        self, transmission: Tensor, images: Tensor, arriving: Tensor | None, gradient: Tensor, to_images: bool
    ) -> tuple[Tensor, Tensor | None]:
        """Sends the conjugate of the gradient back through the transposes, as light would go."""
        for_masks = torch.zeros_like(transmission)
        for_images = torch.empty_like(images) if to_images else None
        for chunk in self._chunks(len(images)):
            if arriving is None:
                kept = images.new_empty(len(transmission), len(images[chunk]), *self._shape)
                self._through_masks(transmission, images[chunk], kept)
            else:
                kept = arriving[:, chunk]
            field = self._to_output.transposed(gradient[chunk].conj_physical())
            for layer in reversed(range(len(transmission))):
                for_masks[layer] += (kept[layer] * field).sum(0)
                if layer or to_images:
                    field = self._to_mask[layer].transposed(field.mul_(transmission[layer]))
            if for_images is not None:
                for_images[chunk] = field.conj()
        return for_masks.conj_physical_(), for_images

    def _borrow(self, count: int, borrower: object) -> Tensor | None:
        """Returns room for `count` fields at every mask, reused from step to step: fresh pages are slow."""
        shape = (len(self._to_mask), count, *self._shape)
        size = math.prod(shape)
        if size * self._like.element_size() > MAX_KEPT_BYTES:
            return None
        memory = self._spare_memory.pop() if self._spare_memory else self._like
        if len(memory) < size:
            memory = self._like.new_empty(size)
        weakref.finalize(borrower, self._spare_memory.append, memory)
        return memory[:size].view(shape)


class _Propagate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, light: TorchLight, transmission: Tensor, images: Tensor) -> Tensor:
        ctx.save_for_backward(transmission, images)
        ctx.light = light
        ctx.arriving = light._borrow(len(images), ctx)
        return light._forward(transmission, images, ctx.arriving)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor | None]:
        for_masks, for_images = ctx.light._backward(
            *ctx.saved_tensors, ctx.arriving, gradient, ctx.needs_input_grad[2]
        )
        return None, for_masks, for_images
