"""Phases that make up for a panel's square pixels and for the crosstalk between them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special
from scipy.sparse import csr_array

# Only the first steps are taken. Later ones gain little, and harm a mask that was trained with crosstalk.
STEPS = 4
STEP_SIZE = 0.5
# Light that is scattered beyond the model's angles counts for this much, since some of it meets a detector.
WIDE_LIGHT_WEIGHT = 0.4
# The least and the most samples across a neuron. Narrow crosstalk needs the most.
SAMPLES_PER_NEURON = (3, 5)
# In neurons: how far the blur and the low-pass filter are followed.
REACH = 6


def compensate_crosstalk(
    phase_rad: NDArray[np.floating], widths: Sequence[float], end_rad: float
) -> NDArray[np.float32]:
    """Returns the phases to ask of a panel, so that the light leaves it most nearly as from `phase_rad`.

    Crosstalk turns a jump of 2π into a ramp through every other phase, which scatters light. The neurons
    beside the jump can cancel much of that light. Their phases are found by a few steps of gradient descent
    on the layer's own transmission, with no images. The jumps stay where they are.

    Args:
        phase_rad: One layer's (rows, columns) phases, already wrapped into the panel's stroke or near it.
        widths: The standard deviation of the crosstalk between rows and between columns, in neurons.
        end_rad: The panel's phase at its top level. The results lie between zero and this.
    """
    fewest, most = SAMPLES_PER_NEURON
    samples = min(max(math.ceil(0.6 / min(widths)), fewest), most)
    blur_rows, gather_rows = _axis_weights(phase_rad.shape[0], widths[0], samples)
    blur_columns, gather_columns = _axis_weights(phase_rad.shape[1], widths[1], samples)
    lowest_rad, highest_rad = sorted((0.0, end_rad))
    wanted = np.exp(1j * phase_rad).astype(np.complex64)
    asked_rad = np.clip(phase_rad, lowest_rad, highest_rad).astype(np.float32)
    for _ in range(STEPS):
        blurred_rad = _along_both_axes(blur_rows, blur_columns, asked_rad)
        transmission = np.cos(blurred_rad) + 1j * np.sin(blurred_rad)
        passed = _along_both_axes(gather_rows, gather_columns, transmission)
        # A loss or a phase that the whole layer shares changes no class.
        shared = np.mean(passed * wanted.conj())
        error = (1 - WIDE_LIGHT_WEIGHT) * passed - shared * wanted
        sample_error = _along_both_axes(gather_rows.T, gather_columns.T, error)
        sample_gradient = (transmission.conj() * sample_error).imag
        gradient = _along_both_axes(blur_rows.T, blur_columns.T, sample_gradient)
        asked_rad = np.asarray(np.clip(asked_rad - STEP_SIZE * gradient, lowest_rad, highest_rad))
    return np.asarray(asked_rad, np.float32)


def _axis_weights(neurons: int, width: float, samples: int) -> tuple[csr_array, csr_array]:
    """Returns the weights from neurons to blurred samples, and from samples back to the model's angles."""
    positions = (np.arange(neurons * samples) + 0.5) / samples - 0.5
    offsets = positions[:, None] - np.arange(neurons)
    is_near = np.abs(offsets) < REACH
    blur = special.ndtr((offsets + 0.5) / width) - special.ndtr((offsets - 0.5) / width)
    blur = np.where(is_near & (blur > 1e-5), blur, 0)
    blur /= blur.sum(axis=1, keepdims=True)
    gather = np.where(is_near, np.sinc(offsets) * np.sinc(offsets / REACH), 0) / samples
    return csr_array(blur.astype(np.float32)), csr_array(gather.T.astype(np.float32))


def _along_both_axes(rows: csr_array, columns: csr_array, values: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(rows @ (columns @ values.T).T)
