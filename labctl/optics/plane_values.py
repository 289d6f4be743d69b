"""Checks on the phases and amplitudes that a user gives for the planes of a table."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from labctl.errors import LabctlError

# Rounding can take an amplitude this far beyond its range.
AMPLITUDE_TOLERANCE = 1e-4


def real_values(values: Any, shape: tuple[int, ...], subject: str) -> NDArray[np.float32]:
    """Returns a copy of an array or a torch tensor as an array of `shape`.

    A first axis of length 1 may be left out. `subject` begins the sentence of a refusal.

    Raises:
        LabctlError: The values have another shape, or are not real and finite numbers.
    """
    if hasattr(values, "detach"):
        values = values.numpy(force=True)
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise LabctlError(f"{subject} must be real numbers, not {array.dtype}.")
    if shape not in (array.shape, (1, *array.shape)):
        raise LabctlError(f"{subject} has the shape {array.shape}, and this table needs {shape}.")
    if not np.isfinite(array).all():
        raise LabctlError(f"{subject} has values that are not finite.")
    return array.astype(np.float32).reshape(shape)


def require_amplitudes(values: NDArray[np.floating]) -> None:
    """Raises LabctlError unless all the values lie from 0 to 1."""
    if values.min() < -AMPLITUDE_TOLERANCE or values.max() > 1 + AMPLITUDE_TOLERANCE:
        raise LabctlError(
            f"Amplitudes run from 0 to 1, and these run from {values.min():g} to {values.max():g}."
        )
