"""The faults that any optical table has, drawn at random, for training masks that survive them.

Nothing here comes from a particular bench. The panel is the one that a twin has, with random values.
"""

import math
from dataclasses import replace
from functools import partial
from itertools import cycle

import numpy as np
import torch
from scipy import special
from torch import Tensor
from torch.nn import functional

from labctl.optics.panel import (
    DRAWN_SAMPLES,
    PanelModel,
    aberration,
    blurred_pixel,
    cell_band,
    legendre_basis,
    sample_positions,
)
from labctl.optics.panel_bands import Band, phasor
from labctl.optics.panel_grids import shifting
from labctl.optics.system import OpticalSystem

LEVELS = 256
# Short of ±π, so that a panel whose stroke is a little under 2π can still show every phase.
MAX_PHASE_RAD = 0.97 * math.pi

# The limits of each fault at strength 1.
CROSSTALK_RMS_PX = (0.08, 0.4)
SHIFT_PX = 0.48
GAIN_ERROR = 0.056
NONLINEARITY_RAD = 0.24
ABERRATION_RMS_RAD = 0.36
UNMODULATED_SHARE = 0.06
PRINT_SHIFT_PX = 1.1
PRINT_INDEX_ERROR = 0.03
PRINT_HEIGHT_ERROR_RAD = 0.2
# It covers tilt, and the defocus of a wrong distance.
ABERRATION_ORDER = 4
# Crosstalk is followed until this share of it is left.
CROSSTALK_TAIL = 1e-6


def imperfect_transmission(
    phase_rad: Tensor, system: OpticalSystem, strength: float, rng: np.random.Generator
) -> Tensor:
    """Returns the complex (layers, rows, columns) transmission of masks on one random table.

    Args:
        phase_rad: The masks' (layers, rows, columns) phases, within ±π.
        system: Says which layers are printed, and which lose their unmodulated light.
        strength: Scales every fault. It must be above 0.
        rng: Draws the table.
    """
    # Through free space the unmodulated light stays spread out. A lens gathers it onto a few detectors.
    has_lens = any(hop.ray_matrix[1, 0] for hop in system.hops)
    layers = []
    for phase, plane in zip(phase_rad, cycle(system.layers), strict=False):
        if plane.print_name:
            layers.append(_random_print(phase, strength, rng))
            continue
        shown = _through_response(phase, strength, rng)
        panel = _random_panel((phase.shape[0], phase.shape[1]), strength, rng, phase.device)
        if has_lens and not any(plane.carrier_periods_m):
            field = math.sqrt(strength * rng.uniform(0, UNMODULATED_SHARE)) * np.exp(
                1j * rng.uniform(0, math.tau)
            )
            panel = replace(
                panel, unmodulated=torch.tensor(field, dtype=torch.complex64, device=phase.device)
            )
        layers.append(panel.transmission(functional.pad(shown[None], (1, 1, 1, 1))))
    return torch.stack(layers)


def _random_print(phase: Tensor, strength: float, rng: np.random.Generator) -> Tensor:
    """A print has sharp edges, but wrong heights, and it is mounted by hand."""
    shape = (phase.shape[0], phase.shape[1])
    gain = 1 + strength * rng.uniform(-PRINT_INDEX_ERROR, PRINT_INDEX_ERROR)
    printed = gain * phase + phase.new_tensor(strength * rng.normal(0, PRINT_HEIGHT_ERROR_RAD, shape))
    drawn = phasor(printed).repeat_interleave(DRAWN_SAMPLES, 0).repeat_interleave(DRAWN_SAMPLES, 1)
    shifts_px = (strength * rng.uniform(-PRINT_SHIFT_PX, PRINT_SHIFT_PX, 2)).tolist()
    return shifting(shape, shifts_px, phase.device)(drawn[None])[0]


def _through_response(phase: Tensor, strength: float, rng: np.random.Generator) -> Tensor:
    rounding = phase.new_tensor(rng.uniform(-0.5, 0.5, phase.shape) * math.tau / LEVELS)
    gain, bow, wiggle = strength * rng.uniform(-1, 1, 3) * (GAIN_ERROR, NONLINEARITY_RAD, NONLINEARITY_RAD)
    shown: Tensor = (1 + gain) * (phase + rounding) + bow * (phase / 2).cos() + wiggle * phase.sin()
    return shown


def _random_panel(
    shape: tuple[int, int], strength: float, rng: np.random.Generator, device: torch.device
) -> PanelModel:
    bands = []
    shifts_px = []
    for side in shape:
        band = _random_crosstalk(side, strength, rng)
        bands.append(Band(band.sources.to(device), band.weights.to(device)))
        shifts_px.append(strength * rng.uniform(-SHIFT_PX, SHIFT_PX))
    return PanelModel(
        rows=bands[0],
        columns=bands[1],
        to_light_grid=shifting(shape, shifts_px, device),
        fixed_optics=_random_aberration(shape, strength, rng, device),
    )


def _random_crosstalk(side: int, strength: float, rng: np.random.Generator) -> Band:
    """Returns the band of a blur that is proportional to exp(−|x / scale|^exponent)."""
    rms_px = strength * rng.uniform(*CROSSTALK_RMS_PX)
    # From a sharp peak with long tails, through a Gaussian, to nearly a box.
    exponent = math.exp(rng.uniform(math.log(0.9), math.log(4)))
    scale_px = rms_px * math.sqrt(math.gamma(1 / exponent) / math.gamma(3 / exponent))
    tail_px = scale_px * special.gammainccinv(1 / exponent, 2 * CROSSTALK_TAIL) ** (1 / exponent)

    def cdf(offsets_px: Tensor) -> Tensor:
        inside = special.gammainc(1 / exponent, np.abs(offsets_px.numpy() / scale_px) ** exponent)
        return (1 + offsets_px.sign() * torch.from_numpy(inside)) / 2

    def weigh(offsets_px: Tensor) -> Tensor:
        # The samples of every pixel lie alike.
        of_one_pixel = blurred_pixel(offsets_px[:DRAWN_SAMPLES], cdf)
        return of_one_pixel.float().repeat(side, 1)

    positions = sample_positions(DRAWN_SAMPLES * side, side, dtype=torch.float64)
    return cell_band(positions, side, math.ceil(tail_px), weigh)


def _random_aberration(
    shape: tuple[int, int], strength: float, rng: np.random.Generator, device: torch.device
) -> Tensor:
    degrees = np.arange(ABERRATION_ORDER + 1)
    orders = np.add.outer(degrees, degrees)
    down, across = (legendre_basis(np.linspace(-1, 1, side), ABERRATION_ORDER) for side in shape)
    # Terms are drawn with like peaks, which makes the higher ones weaker.
    wavefront = rng.standard_normal(orders.shape) / np.outer(down[-1], across[-1])
    wavefront[(orders == 0) | (orders > ABERRATION_ORDER)] = 0
    rms_rad = strength * rng.uniform(0.3, 1) * ABERRATION_RMS_RAD
    wavefront *= rms_rad / ((down @ wavefront @ across.T).std() + 1e-9)
    on_device = partial(torch.tensor, dtype=torch.float32, device=device)
    return aberration(on_device(wavefront), on_device(down), on_device(across))
