"""How much of a mask's light a typical panel or print sends astray. It needs no image and no torch."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from labctl.optics.geometry import Geometry
from labctl.optics.printing import relief_rad
from labctl.optics.wrapping import fit_to_stroke

# An 8-bit panel stops one level short of a whole turn.
STROKE_RAD = math.tau * 255 / 256
# The standard deviation of a Gaussian blur of the phase.
TYPICAL_CROSSTALK_PX = 0.25
# An odd number, so that one sample lies at the middle of each neuron.
SAMPLES_PER_NEURON = 5


def phases_as_made(phase_rad: NDArray[np.floating], geometry: Geometry) -> NDArray[np.float32]:
    """Returns (layers, rows, columns) phases within ±π, as an ideal panel shows them or a printer makes them.

    They differ from `phase_rad` by whole turns, and by an offset for each layer.
    """
    layers = []
    for index, layer_rad in enumerate(phase_rad):
        if index in geometry.printed_layers:
            layers.append(relief_rad(layer_rad) - math.pi)
        else:
            layers.append(fit_to_stroke(layer_rad, STROKE_RAD) - STROKE_RAD / 2)
    return np.stack(layers).astype(np.float32)


def scattered_light(made_rad: NDArray[np.floating], geometry: Geometry) -> float:
    """Returns the share of the light, from 0 to 1, that does not leave the layers as the model has it.

    The model's neurons are points. Real ones are squares, and on a panel crosstalk blurs their phases.

    Args:
        made_rad: The (layers, rows, columns) result of `phases_as_made`.
        geometry: Says which layers are printed, and so have no crosstalk.
    """
    kept = 1.0
    for index, layer_rad in enumerate(made_rad):
        crosstalk_px = 0 if index in geometry.printed_layers else TYPICAL_CROSSTALK_PX
        kept *= _share_as_modelled(layer_rad, crosstalk_px)
    return 1 - kept


def _share_as_modelled(layer_rad: NDArray[np.floating], crosstalk_px: float) -> float:
    """Returns the squared overlap of the model's field with the real one, within the model's angles."""
    drawn_rad = layer_rad.repeat(SAMPLES_PER_NEURON, axis=0).repeat(SAMPLES_PER_NEURON, axis=1)
    drawn_rad = ndimage.gaussian_filter(drawn_rad, crosstalk_px * SAMPLES_PER_NEURON)
    # Both spectra are then taken about the middle of the first neuron.
    drawn_rad = np.roll(drawn_rad, -(SAMPLES_PER_NEURON // 2), axis=(0, 1))
    real = fft.fft2(np.cos(drawn_rad) + 1j * np.sin(drawn_rad), norm="forward")
    modelled = fft.fft2(np.exp(1j * layer_rad), norm="forward")
    rows = _frequencies(layer_rad.shape[0])
    columns = _frequencies(layer_rad.shape[1])
    return float(abs(np.vdot(modelled, real[np.ix_(rows, columns)])) ** 2)


def _frequencies(count: int) -> NDArray[np.intp]:
    """Returns the cycles across the plane of each term of an FFT, which also index a finer grid's FFT."""
    return np.asarray(np.rint(fft.fftfreq(count) * count), np.intp)
