"""Bringing a drawn panel onto the light's grid, which keeps only the angles that this grid can hold."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import fft
from torch import Tensor

from labctl.optics.fused.factors import frequency_order, quick_length
from labctl.optics.fused.steps import LineScreen, PathStep, Screen, Transform, selection
from labctl.optics.panel import DRAWN_SAMPLES, sample_positions
from labctl.optics.panel_bands import outer_phasor
from labctl.optics.step_light import StepLight, light_along

GridShape = tuple[int, int]
Resampling = Callable[[Tensor], Tensor]


def turning(angle_rad: Tensor, window: GridShape, drawn: GridShape, wanted: GridShape) -> Resampling:
    """Returns what rotates (count, rows, columns) fields by a small angle, as two shears.

    The fields are taken to repeat beyond their edges, so they should be even there.

    Args:
        angle_rad: The angle, which may have a gradient.
        window: The size in neurons that the fields span.
        drawn: Their samples. Each side must be a product of primes up to 11.
        wanted: The samples of the result, likewise, and no more than `drawn`.
    """
    light, factors = _shears(window, drawn, wanted, angle_rad.device)
    screens = [outer_phasor(angle_rad * down, across) for down, across in factors]
    return lambda fields: light(fields, screens)


@lru_cache(maxsize=8)
def _shears(
    window: GridShape, drawn: GridShape, wanted: GridShape, device: torch.device
) -> tuple[StepLight, list[tuple[Tensor, Tensor]]]:
    """Returns the light through both shears, and for each two vectors whose product is its phase a radian."""
    steps: list[PathStep] = []
    wavenumbers = {}
    for axis in (1, 0):
        have = drawn[axis]
        count = wanted[axis]
        cycles = np.rint(np.fft.fftfreq(count, 1 / count)).astype(int)[frequency_order(count)]
        places = np.argsort(frequency_order(have))[cycles]
        # Samples sit in the middles of their cells, so the first of each grid lies elsewhere.
        weights = np.exp(1j * math.pi * cycles * (1 / count - 1 / have)) / have
        steps += [Transform(axis, have, have), selection(axis, have, places, weights)]
        steps += [Screen(), Transform(axis, count, count).adjoint()]
        wavenumbers[axis] = torch.tensor(math.tau * cycles / window[axis], dtype=torch.float32, device=device)
    along_rows = (-sample_positions(drawn[0], window[0], device), wavenumbers[1])
    along_columns = (wavenumbers[0], sample_positions(wanted[1], window[1], device))
    return light_along(drawn, steps, device), [along_rows, along_columns]


def shifting(neurons: GridShape, shifts: list[float], device: torch.device) -> Resampling:
    """Returns what takes fields of `DRAWN_SAMPLES` samples a neuron to one, moved by `shifts` on each axis.

    It is sinc interpolation, with no light beyond the edges. So unlike `turning` it needs no margin around
    the `neurons`, and takes any number of them.
    """
    light, orders = _sinc_filter(neurons, device)
    spectra = []
    for order, shift in zip(orders, shifts, strict=True):
        lags = np.fft.fftfreq(len(order), 1 / len(order))
        kernel = np.sinc((0.5 - lags) / DRAWN_SAMPLES - 0.5 + shift) / DRAWN_SAMPLES
        spectrum = fft.fft(kernel, norm="forward")[order]
        spectra.append(torch.tensor(spectrum, dtype=torch.complex64, device=device))
    return lambda fields: light(fields, spectra)


@lru_cache(maxsize=2)
def _sinc_filter(neurons: GridShape, device: torch.device) -> tuple[StepLight, list[NDArray[np.int64]]]:
    """Returns the light that filters and thins out each axis, and the order of the spectra it takes."""
    steps: list[PathStep] = []
    orders = []
    for axis, side in enumerate(neurons):
        length = quick_length(2 * side)
        order = frequency_order(DRAWN_SAMPLES * length)
        # Keeping every third sample adds up the three frequencies that then look alike.
        coarse_places = np.argsort(frequency_order(length))[order % length]
        folding = selection(axis, length, coarse_places).adjoint()
        steps += [Transform(axis, DRAWN_SAMPLES * side, len(order)), LineScreen(axis), folding]
        steps.append(Transform(axis, side, length).adjoint())
        orders.append(order)
    return light_along((DRAWN_SAMPLES * neurons[0], DRAWN_SAMPLES * neurons[1]), steps, device), orders
