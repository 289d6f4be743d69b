"""Masks cut into square blocks: the variance inside them, and the sparse patterns made of them.

Blocks at the lower and right edges are smaller when the block size does not divide the mask.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from labctl.learning.recipes import SparsityPattern


def block_variance(phase_rad: Tensor, block_size: int = 20) -> Tensor:
    """Returns the variance of the phase inside each block, averaged over all blocks, in square radians.

    Args:
        phase_rad: The (layers, rows, columns) phases. The result is a scalar that is differentiable in them.
        block_size: The side of a block, in pixels.
    """
    mean_of_squares = _block_means(phase_rad.square(), block_size)
    mean = _block_means(phase_rad, block_size)
    return (mean_of_squares - mean.square()).mean()


def kept_pixels(phase_rad: Tensor, pattern: SparsityPattern, ratio: float, block_size: int) -> Tensor:
    """Returns, in the shape of `phase_rad`, whether a sparse pattern leaves each pixel free or zeroes it.

    Args:
        phase_rad: The (layers, rows, columns) phases.
        pattern: What is zeroed: whole blocks, pixels within each stretch of a row ("bank-balanced"), or
            pixels anywhere ("unstructured"). Any other pattern zeroes nothing.
        ratio: The share of each layer that is zeroed, from 0 to 1. The smallest phases go first.
        block_size: The side of a block or the length of a stretch, in pixels.
    """
    rows, columns = phase_rad.shape[-2:]
    if pattern == "block":
        norms = _block_means(phase_rad.square(), block_size)
        kept = _largest(norms.flatten(1), ratio).view_as(norms)
        return kept.repeat_interleave(block_size, 1).repeat_interleave(block_size, 2)[:, :rows, :columns]
    if pattern == "bank-balanced":
        banks = torch.split(phase_rad.abs(), block_size, dim=2)
        return torch.cat([_largest(bank, ratio) for bank in banks], dim=2)
    if pattern == "unstructured":
        return _largest(phase_rad.abs().flatten(1), ratio).view_as(phase_rad)
    return torch.ones_like(phase_rad, dtype=torch.bool)


def circulant(phase_rad: Tensor, block_size: int) -> Tensor:
    """Returns the nearest (layers, rows, columns) phases that are constant along each block's diagonals.

    A diagonal wraps around inside its block, whose side is `block_size` pixels.
    """
    layers, rows, columns = phase_rad.shape
    row = torch.arange(rows, device=phase_rad.device)[:, None]
    column = torch.arange(columns, device=phase_rad.device)
    blocks_across = math.ceil(columns / block_size)
    block = (row // block_size) * blocks_across + column // block_size
    diagonal = (block * block_size + (column - row) % block_size).flatten()
    sizes = torch.bincount(diagonal)
    # In double precision, so that the order in which a GPU adds does not show.
    precise_rad = phase_rad.flatten(1).double()
    sums = precise_rad.new_zeros(layers, len(sizes)).index_add(1, diagonal, precise_rad)
    means = (sums / sizes).to(phase_rad.dtype)
    return means[:, diagonal].view_as(phase_rad)


def _block_means(values: Tensor, block_size: int) -> Tensor:
    size = [min(block_size, side) for side in values.shape[-2:]]
    return functional.avg_pool2d(values, size, ceil_mode=True)


def _largest(scores: Tensor, dropped_ratio: float) -> Tensor:
    """Returns False for the smallest `dropped_ratio` of the scores along the last axis, and else True."""
    count = round(dropped_ratio * scores.shape[-1])
    dropped = scores.argsort(dim=-1, stable=True)[..., :count]
    return torch.ones_like(scores, dtype=torch.bool).scatter(-1, dropped, False)
