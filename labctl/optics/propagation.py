"""Hops as linear maps on batches of complex torch fields, each with its transpose for back-propagation."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from labctl.optics.elements.element import Kernel, KernelChain, ScreenKernel
from labctl.optics.kernels import as_convolution

KeptLines = NDArray[np.int64]

# One FFT convolution of length L costs about as much as this many times L·log2(L) multiply-adds of a matrix.
FFT_COST = 6
# On a GPU, the copies around an FFT cost more than the FFT, so a matrix pays up to this many times that cost.
GPU_MATRIX_ADVANTAGE = 3


class LinearMap(Protocol):
    """A linear map of the last axis, or the last two axes, of a batch of complex fields."""

    @property
    def cost(self) -> float:
        """In complex multiply-adds of a matrix product, for one line or one field."""

    def __call__(self, field: Tensor, /) -> Tensor:
        """Returns the mapped fields."""

    def transposed(self, field: Tensor, /) -> Tensor:
        """Returns the fields under the transposed map, which is not conjugated."""


@dataclass(frozen=True)
class _Matrix:
    """Along the last axis."""

    matrix: Tensor

    @property
    def cost(self) -> float:
        return self.matrix.numel()

    def __call__(self, lines: Tensor) -> Tensor:
        return _times(lines, self.matrix.T)

    def transposed(self, lines: Tensor) -> Tensor:
        return _times(lines, self.matrix)


def _times(lines: Tensor, matrix: Tensor) -> Tensor:
    # Multiplying from the left reads a transposed batch in place.
    return lines @ matrix if lines.stride(-1) == 1 else (matrix.T @ lines.mT).mT


@dataclass(frozen=True)
class _Convolution:
    """Along as many last axes as the spectrum has. Free space is its own transpose."""

    scaled_spectrum: Tensor
    sides: tuple[int, ...]
    kept: tuple[Tensor | slice, ...]

    @property
    def cost(self) -> float:
        return _fft_cost(self.scaled_spectrum.numel())

    @property
    def _whole(self) -> tuple[Tensor | slice, ...]:
        return tuple(map(slice, self.sides))

    def __call__(self, field: Tensor) -> Tensor:
        return self._convolve(field, self._whole)[(..., *self.kept)]

    def transposed(self, field: Tensor) -> Tensor:
        return self._convolve(field, self.kept)[(..., *self._whole)]

    def _convolve(self, field: Tensor, place: tuple[Tensor | slice, ...]) -> Tensor:
        axes = tuple(range(-len(self.sides), 0))
        padded = field.new_zeros(field.shape[: axes[0]] + self.scaled_spectrum.shape)
        padded[(..., *place)] = field
        spectrum = torch.fft.fftn(padded, dim=axes).mul_(self.scaled_spectrum)
        result: Tensor = torch.fft.ifftn(spectrum, dim=axes, norm="forward")
        return result


@dataclass(frozen=True)
class _Separable:
    """The rows' map runs first, on every column; the columns' map then runs only on the rows kept."""

    rows: LinearMap
    columns: LinearMap
    cost: float

    def __call__(self, field: Tensor) -> Tensor:
        return self.columns(self.rows(field.mT).mT)

    def transposed(self, field: Tensor) -> Tensor:
        return self.rows.transposed(self.columns.transposed(field).mT).mT


@dataclass(frozen=True)
class _Product:
    """With a fixed (rows, columns) screen."""

    screen: Tensor

    @property
    def cost(self) -> float:
        return self.screen.numel()

    def __call__(self, field: Tensor) -> Tensor:
        return field * self.screen

    def transposed(self, field: Tensor) -> Tensor:
        return field * self.screen


@dataclass(frozen=True)
class _Chain:
    first: LinearMap
    second: LinearMap

    @property
    def cost(self) -> float:
        return self.first.cost + self.second.cost

    def __call__(self, field: Tensor) -> Tensor:
        return self.second(self.first(field))

    def transposed(self, field: Tensor) -> Tensor:
        return self.first.transposed(self.second.transposed(field))


def propagator(hop: Kernel, like: Tensor, kept: tuple[KeptLines, KeptLines] | None = None) -> LinearMap:
    """Returns a hop's cheapest form for fields of `like`'s type. It gives the rows and columns `kept`."""
    if isinstance(hop, ScreenKernel):
        return _Product(like.new_tensor(hop.values))
    if isinstance(hop, KernelChain) and not hop.separable:
        # A hop ends with free space, if only of no length, and that can pick out the lines to keep.
        maps = [propagator(part, like) for part in hop.parts[:-1]]
        return reduce(_Chain, [*maps, propagator(hop.parts[-1], like, kept)])
    convolution = as_convolution(hop)
    if convolution and not hop.separable:
        block = (torch.from_numpy(kept[0][:, None]), torch.from_numpy(kept[1])) if kept else None
        return _convolution(convolution.spectrum_2d(), hop.shape, block, like)
    rows, columns = (_axis_map(hop, axis, kept[axis] if kept else None, like) for axis in (0, 1))
    rows_kept = len(kept[0]) if kept else hop.shape[0]
    return _Separable(rows, columns, rows.cost * hop.shape[1] + columns.cost * rows_kept)


def image_propagator(
    hop: Kernel, resize: list[NDArray[np.float32]], beam: NDArray[np.complex64] | None, like: Tensor
) -> LinearMap:
    """Returns the map from an image to the plane after the hop, for fields of `like`'s type.

    The image is drawn on the plane by the matrices `resize`, and lit by the complex `beam` if there is one.
    Where it can, the resize folds into the hop.
    """
    folds = hop.separable and beam is None
    matrices = [hop.matrix(axis) @ resize[axis] if folds else resize[axis] for axis in (0, 1)]
    rows, columns = (_Matrix(like.new_tensor(matrix)) for matrix in matrices)
    drawn: LinearMap = _Separable(rows, columns, rows.cost * resize[1].shape[1] + columns.cost * hop.shape[0])
    if beam is not None:
        drawn = _Chain(drawn, _Product(like.new_tensor(beam)))
    return drawn if folds else _Chain(drawn, propagator(hop, like))


def _axis_map(hop: Kernel, axis: int, kept: KeptLines | None, like: Tensor) -> LinearMap:
    side = hop.shape[axis]
    if convolution := as_convolution(hop):
        spectrum = convolution.spectrum(axis)
        advantage = 1 if like.device.type == "cpu" else GPU_MATRIX_ADVANTAGE
        if advantage * _fft_cost(len(spectrum)) < side * (side if kept is None else len(kept)):
            return _convolution(spectrum, (side,), None if kept is None else (torch.from_numpy(kept),), like)
    return _Matrix(like.new_tensor(hop.matrix(axis)[slice(None) if kept is None else kept]))


def _convolution(
    spectrum: NDArray[np.complex128], sides: tuple[int, ...], kept: tuple[Tensor, ...] | None, like: Tensor
) -> LinearMap:
    place = tuple(index.to(like.device) for index in kept) if kept else tuple(map(slice, sides))
    return _Convolution(like.new_tensor(spectrum / spectrum.size), sides, place)


def _fft_cost(length: int) -> float:
    return FFT_COST * length * math.log2(length + 1)
