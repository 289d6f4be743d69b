"""Masks cut into square blocks: the variance inside them, and the sparse patterns made of them.

Blocks at the lower and right edges are smaller when the block size does not divide the mask.
"""

import torch
from torch import Tensor
from torch.nn import functional

from labctl.learning.recipes import SparsityPattern


def block_variance(phase_rad: Tensor, block_size: int = 20) -> Tensor:
    """Intra-block smoothness of (layers, rows, columns): the mean over blocks of the variance inside each."""
    return (
        _block_means(phase_rad.square(), block_size) - _block_means(phase_rad, block_size).square()
    ).mean()


def kept_pixels(phase_rad: Tensor, pattern: SparsityPattern, ratio: float, block_size: int) -> Tensor:
    """True for the pixels that a pattern leaves free when it zeroes the smallest `ratio` of each layer."""
    rows, columns = phase_rad.shape[-2:]
    if pattern == "block":
        norms = _block_means(phase_rad.square(), block_size)
        kept = _largest(norms.flatten(1), ratio).view_as(norms)
        return kept.repeat_interleave(block_size, 1).repeat_interleave(block_size, 2)[:, :rows, :columns]
    if pattern == "bank-balanced":
        return torch.cat([_largest(bank, ratio) for bank in torch.split(phase_rad.abs(), block_size, 2)], 2)
    if pattern == "unstructured":
        return _largest(phase_rad.abs().flatten(1), ratio).view_as(phase_rad)
    return torch.ones_like(phase_rad, dtype=torch.bool)


def circulant(phase_rad: Tensor, block_size: int) -> Tensor:
    """The nearest mask whose blocks are each constant along their wrapped diagonals."""
    down, across = (torch.arange(side, device=phase_rad.device) for side in phase_rad.shape[-2:])
    block = (down // block_size)[:, None] * -(-len(across) // block_size) + across // block_size
    diagonal = (block * block_size + (across - down[:, None]) % block_size).flatten()
    sizes = torch.bincount(diagonal)
    sums = phase_rad.new_zeros(len(phase_rad), len(sizes)).index_add(1, diagonal, phase_rad.flatten(1))
    return (sums[:, diagonal] / sizes[diagonal]).view_as(phase_rad)


def _block_means(values: Tensor, block_size: int) -> Tensor:
    size = [min(block_size, side) for side in values.shape[-2:]]
    return functional.avg_pool2d(values, size, ceil_mode=True)


def _largest(scores: Tensor, dropped_ratio: float) -> Tensor:
    dropped = scores.argsort(dim=-1, stable=True)[..., : round(dropped_ratio * scores.shape[-1])]
    return torch.ones_like(scores, dtype=torch.bool).scatter(-1, dropped, False)
