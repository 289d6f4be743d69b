"""Differentiable ways to move values between the twin's grids. Positions are in neurons from the axis."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from labctl.learning.scoring import transmission_of


def centres(count: int, per_neuron: float = 1) -> Tensor:
    return (torch.arange(count) - (count - 1) / 2) / per_neuron


def banded(at: Tensor, cells: int, reach: int, weigh: Callable[[Tensor], Tensor]) -> Tensor:
    """The (len(at), cells) matrix of `weigh(position - cell's position)`, taken as zero beyond `reach`."""
    position = at[:, None] + (cells - 1) / 2
    near = position.detach().round().long() + torch.arange(-reach, reach + 1)
    weights = weigh(position - near) * ((near >= 0) & (near < cells))
    return at.new_zeros(len(at), cells).scatter_add(1, near.clamp(0, cells - 1), weights)


def cubic(offset: Tensor) -> Tensor:
    """Keys' interpolating kernel."""
    x = offset.abs().clamp_max(2)
    return torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)


def gaussian_rows(at: Tensor, sources: Tensor, width: Tensor | float) -> Tensor:
    # Far tails would be denormal, and slow every product.
    exponent = ((at[:, None] - sources) / width).square().clamp_max(50) / -2
    return torch.softmax(exponent, dim=1)


def turned(field: Tensor, window: tuple[int, int], shape: tuple[int, int], angle_rad: Tensor) -> Tensor:
    """Fields over `window`, rotated by a small angle and band-limited to `shape` samples: two shears."""
    rows = centres(field.shape[-2], field.shape[-2] / window[0])
    field = _sheared(field, window[1], shape[1], -angle_rad * rows)
    return _sheared(field.mT, window[0], shape[0], angle_rad * centres(shape[1], shape[1] / window[1])).mT


def _sheared(lines: Tensor, width: int, count: int, moves: Tensor) -> Tensor:
    have = lines.shape[-1]
    kept = min(have, count)
    rising, falling = (kept + 1) // 2, kept // 2
    spectrum = torch.fft.fft(lines, norm="forward")
    if have > count:
        spectrum = torch.cat([spectrum[..., :rising], spectrum[..., have - falling :]], dim=-1)
    # Samples sit in the middles of their cells, so the first of each grid lies elsewhere.
    start = width / 2 * (1 / count - 1 / have)
    spectrum = spectrum * transmission_of(
        math.tau * (moves[:, None] + start) * torch.fft.fftfreq(kept, width / kept)
    )
    if have < count:
        spectrum = torch.cat(
            [functional.pad(spectrum[..., :rising], (0, count - kept)), spectrum[..., rising:]], -1
        )
    result: Tensor = torch.fft.ifft(spectrum, norm="forward")
    return result


def looked_up(table: Tensor, share: Tensor) -> Tensor:
    """Linear interpolation in a table that spans 0 to 1."""
    position = share.clamp(0, 1) * (len(table) - 1)
    below = position.detach().long().clamp_max(len(table) - 2)
    low, step = (part.index_select(0, below.flatten()).view_as(share) for part in (table, table.diff()))
    return low + step * (position - below)
