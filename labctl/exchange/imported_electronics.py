"""A head's and a nonlinearity's parameters, which any mask file may hold under labctl's names for them."""

import numpy as np
from numpy.typing import NDArray

from labctl.array_files import Array
from labctl.errors import LabctlError
from labctl.optics.geometry import Geometry

# The setting that calls for each array.
NEEDED_BY = {
    "head_weights": "--head linear",
    "head_bias": "--head linear",
    "pass_gain": "--passes",
    "pass_threshold": "--passes",
}


def electronics_name(key: str) -> str | None:
    """Returns which of the electronics an array's nested name or a file's stem stands for, if any."""
    name = key.rpartition(".")[2].lower()
    return name if name in NEEDED_BY else None


def electronics_of(
    label: str, found: list[tuple[str, Array]], geometry: Geometry
) -> dict[str, NDArray[np.float32]]:
    """Returns the arrays of `Geometry.electronics_shapes`, from the (name, values) that the files hold.

    Axes of length 1 do not count, since MATLAB and CSV files have no vectors.

    Raises:
        LabctlError: An array is missing, is there twice, has another shape or no real numbers, or is one
            that the geometry has no use for. The message starts with the files' `label`.
    """
    shapes = geometry.electronics_shapes
    electronics = {}
    for name, values in found:
        if name not in shapes:
            raise LabctlError(f"{label} has {name}, which the network would not use. Add {NEEDED_BY[name]}.")
        if name in electronics:
            raise LabctlError(f"{label} has two arrays called {name}.")
        long_axes = tuple(length for length in shapes[name] if length > 1)
        if values.dtype.kind not in "fiu" or values.squeeze().shape != long_axes:
            raise LabctlError(
                f"{label}: {name} must hold real numbers of the shape {shapes[name]}, and has "
                f"{values.dtype} of {values.shape}."
            )
        # A value too large for single precision becomes infinite, which `Mask` refuses.
        with np.errstate(over="ignore"):
            electronics[name] = values.astype(np.float32).reshape(shapes[name])
    missing = [f"{name} of the shape {shape}" for name, shape in shapes.items() if name not in electronics]
    if missing:
        raise LabctlError(
            f"{label} lacks {' and '.join(missing)}, which head={geometry.head} with "
            f"passes={geometry.passes} needs. Save each under that name with the phases, or as its own file."
        )
    return electronics
