"""From images, through the masks, to the field on each detector."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from labctl.errors import LabctlError
from labctl.optics.binning import binned_power
from labctl.optics.elements.element import Kernel, parts_of
from labctl.optics.fused.hops import hop_steps
from labctl.optics.fused.steps import LineMatrix, PathStep, Screen, selection
from labctl.optics.fused_light import FusedLight
from labctl.optics.geometry import Box
from labctl.optics.image_source import ImageSource
from labctl.optics.kernels import FreeSpaceKernel
from labctl.optics.propagation import KeptLines
from labctl.optics.system import OpticalSystem
from labctl.optics.torch_light import TorchLight
from labctl.optics.torch_threads import chunk_scale

# Without gradients, the output plane's fields are held only this much at a time.
BLOCK_BYTES = 32 << 20
# The fused kernel's time for each sample of a hop, in complex multiply-adds of a matrix product.
FUSED_COST = 20
# From this many pixels on, an image's power is found sooner by the fused kernel's sparse matrices.
LARGE_IMAGE_PIXELS = 4096
# Detectors that squares of at least this side tile are summed square by square, which is quicker.
SMALLEST_TILE = 4


class LightPath:
    """Carries (count, height, width) images of one size through a system's masks to its detectors.

    The methods take the images as `source.encode` returns them. On the processor and in single precision,
    the fused kernel does the work. Otherwise torch does.

    Args:
        system: The optics.
        image_shape: The height and width of the images.
        dtype: The complex type to compute in.
        device: The torch device to compute on.
        source: Draws the images on the input plane. None does so as the system's input says.
        beam: The complex (rows, columns) field that lights the input plane. None is uniform. It does not
            count in `input_power`.

    Attributes:
        cost: Of one field's forward pass, in complex multiply-adds of a matrix product.

    Raises:
        LabctlError: The system is not linear.
    """

    def __init__(
        self,
        system: OpticalSystem,
        image_shape: tuple[int, ...],
        dtype: torch.dtype = torch.complex64,
        device: torch.device | str = "cpu",
        *,
        source: ImageSource | None = None,
        beam: NDArray[np.complex64] | None = None,
    ) -> None:
        if not system.is_linear:
            raise LabctlError("The model's light path takes linear optics alone.")
        self.system = system
        self._like = like = torch.empty(0, dtype=dtype, device=device)
        self.source = source or ImageSource(system.input, image_shape)
        resize = self.source.matrices
        can_fuse = like.device.type == "cpu" and dtype == torch.complex64
        grams = [matrix.T @ matrix for matrix in resize]
        self._resize_grams = [like.real.new_tensor(gram) for gram in grams]
        self._sparse_grams = None
        if can_fuse and math.prod(self.source.pixel_shape) >= LARGE_IMAGE_PIXELS:
            steps = [LineMatrix(axis, grams[axis]) for axis in (0, 1)]
            self._sparse_grams = FusedLight(self.source.pixel_shape, steps)

        # Only the block of rows and columns that cross a detector is computed.
        spans = [[np.arange(span.start, span.stop) for span in box.slices] for box in system.output.detectors]
        rows, columns = (np.unique(np.concatenate(axis)) for axis in zip(*spans, strict=True))
        self._block_pixels = len(rows) * len(columns)
        block_bytes = self._block_pixels * like.element_size()
        self._blocks_at_once = chunk_scale(like.device) * BLOCK_BYTES // block_bytes
        pixels = [
            (np.searchsorted(rows, down)[:, None] * len(columns) + np.searchsorted(columns, across)).ravel()
            for down, across in spans
        ]
        # Small detectors are filled up with a pixel one past the block, which is always dark.
        largest = max(map(len, pixels))
        filled = [np.pad(own, (0, largest - len(own)), constant_values=self._block_pixels) for own in pixels]
        self._detector_pixels = torch.from_numpy(np.stack(filled)).to(device)
        self._areas = like.real.new_tensor([len(own) for own in pixels])
        self._areas_differ = min(map(len, pixels)) < largest

        # The largest squares that tile every detector in that block.
        boxes = [
            (np.searchsorted(rows, down[0]), np.searchsorted(columns, across[0]), len(down), len(across))
            for down, across in spans
        ]
        self._tile_side = int(np.gcd.reduce(boxes, axis=None))
        self._tiles_of_detectors = None
        if self._tile_side >= SMALLEST_TILE:
            tiles = np.zeros((len(rows) // self._tile_side, len(columns) // self._tile_side, len(boxes)))
            for detector, box in enumerate(np.floor_divide(boxes, self._tile_side).tolist()):
                tiles[(*Box(*box).slices, detector)] = 1
            self._tiles_of_detectors = like.real.new_tensor(tiles).flatten(0, 1)

        kernels = system.kernels()
        self._light: Callable[[Tensor, Tensor], Tensor]
        if can_fuse and not any(map(_is_dense, kernels)):
            self._light = _fused_light(kernels, resize, beam, (rows, columns))
            # The first and the last hop skip some of their lines.
            self.cost: float = FUSED_COST * math.prod(system.input.shape) * (len(kernels) - 0.75)
        else:
            self._light = light = TorchLight(kernels, resize, beam, (rows, columns), like)
            self.cost = light.cost
        _keep_freed_memory()

    @property
    def bytes_per_field(self) -> int:
        """The size of what `detector_fields` returns for one image."""
        return self._detector_pixels.numel() * self._like.element_size()

    def detector_fields(self, transmission: Tensor, images: Tensor) -> Tensor:
        """Returns the complex (count, detectors, pixels) fields. A small detector's ends in zeros.

        Args:
            transmission: The masks' complex (layers, rows, columns) transmissions.
            images: The (count, height, width) amplitudes, or complex fields. Both may have gradients.
        """
        size = max(1, self._blocks_at_once)
        has_gradient = torch.is_grad_enabled() and (transmission.requires_grad or images.requires_grad)
        if has_gradient or len(images) <= size:
            return self._on_detectors(self._light(images, transmission))
        fields = self._like.new_empty(len(images), *self._detector_pixels.shape)
        for some, theirs in zip(torch.split(images, size), torch.split(fields, size), strict=True):
            theirs.copy_(self._on_detectors(self._light(some, transmission)))
        return fields

    def frames(self, transmission: Tensor, images: Tensor, bin_samples: int) -> Tensor:
        """Returns the (count, rows, columns) power in square bins of `bin_samples` a side.

        They tile the rows and columns that cross a detector. The rest is as for `detector_fields`.
        """
        return binned_power(self._light(images, transmission), bin_samples)

    def input_power(self, images: Tensor) -> Tensor:
        """Returns the power of each of the (count, height, width) images, once it is resized."""
        if self._sparse_grams:
            weighted = self._sparse_grams(images)
            products = weighted * images.conj() if images.is_complex() else weighted.real * images
        else:
            rows, columns = self._resize_grams
            products = (images @ columns.to(images.dtype)) * (rows.to(images.dtype) @ images).conj()
        return products.real.sum((-2, -1)).clamp_min(1e-12)

    def readings(self, transmission: Tensor, images: Tensor) -> Tensor:
        """Returns the (count, detectors) share of each image's light that each detector reads.

        The arguments are those of `detector_fields`.
        """
        is_amplitude = self.system.output.readout == "amplitude"
        fits = len(images) <= self._blocks_at_once
        if fits and self._tiles_of_detectors is not None and not is_amplitude:
            power = self.frames(transmission, images, self._tile_side).flatten(1) @ self._tiles_of_detectors
            return power / self.input_power(images)[:, None]
        fields = self.detector_fields(transmission, images)
        if is_amplitude:
            # Squared and scaled to be comparable with a power; the order of the classes is unchanged.
            power = (fields.abs().sum(-1) / self._areas).square() * self._areas.mean()
        else:
            power = torch.view_as_real(fields).flatten(-2).square().sum(-1)
        return power / self.input_power(images)[:, None]

    def _on_detectors(self, block: Tensor) -> Tensor:
        pixels = block.flatten(1)
        if self._areas_differ:
            pixels = torch.nn.functional.pad(pixels, (0, 1))
        # Unlike `gather`, this does not hold on to the whole block for the backward pass.
        chosen = pixels.index_select(1, self._detector_pixels.flatten())
        return chosen.view(len(block), *self._detector_pixels.shape)


def _is_dense(kernel: Kernel) -> bool:
    """Returns whether a hop has a part that only whole matrices describe, which torch applies sooner."""
    return any(isinstance(part, FreeSpaceKernel) and not part.is_convolution for part in parts_of(kernel))


def _fused_light(
    kernels: Sequence[Kernel],
    resize: list[NDArray[np.float32]],
    beam: NDArray[np.complex64] | None,
    kept: tuple[KeptLines, KeptLines],
) -> Callable[[Tensor, Tensor], Tensor]:
    """Returns what `TorchLight` does with these arguments, done by the fused kernel."""
    shared = {kernel: hop_steps(kernel) for kernel in set(kernels)}
    steps: list[PathStep] = [LineMatrix(axis, resize[axis]) for axis in (0, 1)]
    if beam is not None:
        steps.append(Screen(beam))
    for kernel in kernels[:-1]:
        steps += [*shared[kernel], Screen()]
    steps += shared[kernels[-1]]
    steps += [selection(axis, len(resize[axis]), kept[axis]) for axis in (0, 1)]
    return FusedLight((resize[0].shape[1], resize[1].shape[1]), steps)


@cache
def _keep_freed_memory() -> None:
    """After one large block is freed, glibc stops returning every small one to the system. Twice as fast."""
    np.empty(31 << 20, np.uint8)
