"""From images, through the masks, to the field on each detector, with a hand-written adjoint."""

import math
import weakref
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from labctl.errors import LabctlError
from labctl.optics.encoding import resize_matrices
from labctl.optics.propagation import image_propagator, propagator
from labctl.optics.system import OpticalSystem

# Fields go through in chunks that stay in the processor's cache.
CHUNK_PIXELS_PER_THREAD = 120_000
CHUNK_PIXELS_ON_GPU = 16_000_000
# Past this, the fields at the masks are computed again for the backward pass instead of being kept.
MAX_KEPT_BYTES = 2 << 30


class LightPath:
    """Carries (count, height, width) images of one size through a system's masks to its detectors."""

    def __init__(
        self,
        system: OpticalSystem,
        image_shape: tuple[int, ...],
        dtype: torch.dtype = torch.complex64,
        device: torch.device | str = "cpu",
    ) -> None:
        if not system.is_linear:
            raise LabctlError("The model's light path takes linear optics alone.")
        self.system = system
        self._like = like = torch.empty(0, dtype=dtype, device=device)
        first, *between, last = system.kernels()
        resize = resize_matrices(system.input, image_shape)
        self._resize_grams = [like.real.new_tensor(matrix.T @ matrix) for matrix in resize]

        spans = [[np.arange(span.start, span.stop) for span in box.slices] for box in system.output.detectors]
        rows, columns = (np.unique(np.concatenate(axis)) for axis in zip(*spans, strict=True))
        self._block_shape = (len(rows), len(columns))
        pixels = [
            (np.searchsorted(rows, down)[:, None] * len(columns) + np.searchsorted(columns, across)).ravel()
            for down, across in spans
        ]
        # Small detectors are filled up with a pixel one past the block, which is always dark.
        largest, dark = max(map(len, pixels)), len(rows) * len(columns)
        filled = [np.pad(own, (0, largest - len(own)), constant_values=dark) for own in pixels]
        self._detector_pixels = torch.from_numpy(np.stack(filled)).to(device)
        self._areas = like.real.new_tensor([len(own) for own in pixels])

        shared = {hop: propagator(hop, like) for hop in set(between)}
        self._to_mask = [image_propagator(first, resize, like), *(shared[hop] for hop in between)]
        self._to_detectors = propagator(last, like, (rows, columns))
        self._spare_memory: list[Tensor] = []
        _keep_freed_memory()

    @property
    def cost(self) -> float:
        """Of one field's forward pass, in complex multiply-adds."""
        return sum(hop.cost for hop in self._to_mask) + self._to_detectors.cost

    @property
    def bytes_per_field(self) -> int:
        return self._detector_pixels.numel() * self._like.element_size()

    def detector_fields(self, transmission: Tensor, images: Tensor) -> Tensor:
        """(layers, rows, columns) complex and (count, height, width) real, to (count, classes, pixels)."""
        images = images.to(self._like.dtype)
        if torch.is_grad_enabled() and (transmission.requires_grad or images.requires_grad):
            fields: Tensor = _Propagate.apply(self, transmission, images)  # type: ignore[no-untyped-call]
            return fields
        return self._forward(transmission, images, None)

    def input_power(self, images: Tensor) -> Tensor:
        rows, columns = self._resize_grams
        products = (images @ columns.to(images.dtype)) * (rows.to(images.dtype) @ images).conj()
        return products.real.sum((-2, -1)).clamp_min(1e-12)

    def readings(self, transmission: Tensor, images: Tensor) -> Tensor:
        """(count, classes): the share of each image's light that each detector reads."""
        fields = self.detector_fields(transmission, images)
        if self.system.output.readout == "amplitude":
            # Squared and scaled to be comparable with a power; the order of the classes is unchanged.
            power = (fields.abs().sum(-1) / self._areas).square() * self._areas.mean()
        else:
            power = torch.view_as_real(fields).flatten(-2).square().sum(-1)
        return power / self.input_power(images)[:, None]

    def _chunks(self, count: int) -> Iterator[slice]:
        on_cpu = self._like.device.type == "cpu"
        pixels = CHUNK_PIXELS_PER_THREAD * torch.get_num_threads() if on_cpu else CHUNK_PIXELS_ON_GPU
        size = max(1, pixels // math.prod(self.system.input.shape))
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
        fields = images.new_empty(len(images), *self._detector_pixels.shape)
        for chunk in self._chunks(len(images)):
            kept = None if arriving is None else arriving[:, chunk]
            block = self._to_detectors(self._through_masks(transmission, images[chunk], kept))
            with_dark = torch.nn.functional.pad(block.flatten(1), (0, 1))
            torch.index_select(with_dark, 1, self._detector_pixels.flatten(), out=fields[chunk].flatten(1))
        return fields

    def _backward(
        self, transmission: Tensor, images: Tensor, arriving: Tensor | None, gradient: Tensor, to_images: bool
    ) -> tuple[Tensor, Tensor | None]:
        """Sends the conjugate of the gradient back through the transposes, as light would go."""
        for_masks = torch.zeros_like(transmission)
        for_images = torch.empty_like(images) if to_images else None
        for chunk in self._chunks(len(images)):
            count = len(images[chunk])
            if arriving is None:
                kept = images.new_empty(len(transmission), count, *self.system.input.shape)
                self._through_masks(transmission, images[chunk], kept)
            else:
                kept = arriving[:, chunk]
            block = images.new_zeros(count, math.prod(self._block_shape) + 1)
            block.index_add_(1, self._detector_pixels.flatten(), gradient[chunk].flatten(1).conj_physical())
            field = self._to_detectors.transposed(block[:, :-1].view(count, *self._block_shape))
            for layer in reversed(range(len(transmission))):
                for_masks[layer] += (kept[layer] * field).sum(0)
                if layer or to_images:
                    field = self._to_mask[layer].transposed(field.mul_(transmission[layer]))
            if for_images is not None:
                for_images[chunk] = field.conj()
        return for_masks.conj_physical_(), for_images

    def _borrow(self, count: int, borrower: object) -> Tensor | None:
        """Room for `count` fields at every mask, reused from step to step: fresh pages are slow."""
        shape = (len(self.system.layers), count, *self.system.input.shape)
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
    def forward(ctx: Any, path: LightPath, transmission: Tensor, images: Tensor) -> Tensor:
        ctx.save_for_backward(transmission, images)
        ctx.path, ctx.arriving = path, path._borrow(len(images), ctx)
        return path._forward(transmission, images, ctx.arriving)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor | None]:
        for_masks, for_images = ctx.path._backward(
            *ctx.saved_tensors, ctx.arriving, gradient, ctx.needs_input_grad[2]
        )
        return None, for_masks, for_images


@cache
def _keep_freed_memory() -> None:
    """After one large block is freed, glibc stops returning every small one to the system. Twice as fast."""
    np.empty(31 << 20, np.uint8)
