"""The faults that any optical table has, drawn at random, for training masks that survive them.

Nothing here comes from a particular bench. A mask is drawn on a finer grid, as square pixels blurred by
crosstalk, and the light that stays within the model's angles is brought back to the model's grid.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import special
from torch import Tensor

from labctl.learning.scoring import transmission_of

SAMPLES_PER_PIXEL = 3
LEVELS = 256
# Short of ±π, so that a panel whose stroke is a little under 2π can still show every phase.
MAX_PHASE_RAD = 0.97 * math.pi

# The limits of each fault at strength 1.
CROSSTALK_RMS_PX = (0.08, 0.4)
SHIFT_PX = 0.48
GAIN_ERROR = 0.056
NONLINEARITY_RAD = 0.24
ABERRATION_RMS_RAD = 0.36


def imperfect_transmission(phase_rad: Tensor, strength: float, rng: np.random.Generator) -> Tensor:
    """What (layers, rows, columns) phases within ±π do to light on one random table."""
    layers = []
    for phase in phase_rad:
        shown = _through_response(phase, strength, rng)
        (blur_rows, gather_rows), (blur_columns, gather_columns) = (
            map(phase.new_tensor, _axis_matrices(side, strength, rng)) for side in phase.shape
        )
        fine = blur_rows @ shown @ blur_columns.T
        parts = (gather_rows @ part @ gather_columns.T for part in (fine.cos(), fine.sin()))
        aberration = phase.new_tensor(_aberration(phase.shape, strength, rng))
        layers.append(torch.complex(*parts) * transmission_of(aberration))
    return torch.stack(layers)


def _through_response(phase: Tensor, strength: float, rng: np.random.Generator) -> Tensor:
    rounding = phase.new_tensor(rng.uniform(-0.5, 0.5, phase.shape) * math.tau / LEVELS)
    gain, bow, wiggle = strength * rng.uniform(-1, 1, 3) * (GAIN_ERROR, NONLINEARITY_RAD, NONLINEARITY_RAD)
    shown: Tensor = (1 + gain) * (phase + rounding) + bow * (phase / 2).cos() + wiggle * phase.sin()
    return shown


def _axis_matrices(side: int, strength: float, rng: np.random.Generator) -> list[NDArray[np.float64]]:
    """Pixels to blurred fine samples; and fine samples, shifted and band-limited, back to pixels."""
    steps = np.arange(-side * SAMPLES_PER_PIXEL, side * SAMPLES_PER_PIXEL)
    offset_px = (steps + 0.5) / SAMPLES_PER_PIXEL - 0.5
    width_px = strength * rng.uniform(*CROSSTALK_RMS_PX)
    # From a sharp peak with long tails, through a Gaussian, to nearly a box.
    exponent = math.exp(rng.uniform(math.log(0.9), math.log(4)))
    blur = np.diff(_crosstalk_cdf(offset_px + np.array([[-0.5], [0.5]]), width_px, exponent), axis=0)[0]
    gather = np.sinc(offset_px + strength * rng.uniform(-SHIFT_PX, SHIFT_PX)) / SAMPLES_PER_PIXEL
    index = np.arange(side * SAMPLES_PER_PIXEL)[:, None] + SAMPLES_PER_PIXEL * (side - np.arange(side))
    # Far tails would be denormal in single precision, and slow every product.
    return [np.where(blur > 1e-6, blur, 0)[index], gather[index].T]


def _crosstalk_cdf(offset_px: NDArray[np.float64], rms_px: float, exponent: float) -> NDArray[np.float64]:
    """Of a kernel proportional to exp(−|x/a|^exponent)."""
    scale = rms_px * math.sqrt(math.gamma(1 / exponent) / math.gamma(3 / exponent))
    inside = special.gammainc(1 / exponent, np.abs(offset_px / scale) ** exponent)
    cdf: NDArray[np.float64] = (1 + np.sign(offset_px) * inside) / 2
    return cdf


def _aberration(shape: tuple[int, ...], strength: float, rng: np.random.Generator) -> NDArray[np.float64]:
    """A polynomial up to the fourth order, which covers tilt and the defocus of a wrong distance."""
    rows, columns = (np.polynomial.legendre.legvander(np.linspace(-1, 1, side), 4) for side in shape)
    order = np.add.outer(np.arange(5), np.arange(5))
    surface: NDArray[np.float64] = (
        rows @ (rng.standard_normal((5, 5)) * (order > 0) * (order <= 4)) @ columns.T
    )
    return surface * float(strength * rng.uniform(0.3, 1) * ABERRATION_RMS_RAD / (surface.std() + 1e-9))
