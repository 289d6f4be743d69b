"""From an aperture that a simulator saved as an array to the iris that passes the same samples."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, optimize

from labctl.array_files import Array
from labctl.optics.rays import SampledLine


def is_aperture(values: Array) -> bool:
    """Returns whether an array is a plane of zeros and ones that passes some light."""
    return values.ndim >= 2 and bool(np.isin(values, (0, 1)).all() and values.any())


def opening_of(values: Array, pitch_m: float) -> dict[str, Any] | None:
    """Returns the `sides_m` or the `diameter_m`, and the `offset_m`, of an iris.

    On a grid of `pitch_m`, that iris passes exactly the samples at which the (rows, columns) `values` are 1.
    None is returned if no rectangle or circle does, or if a value is neither 0 nor 1.
    """
    if values.ndim != 2 or not is_aperture(values):
        return None
    is_open = values == 1
    lines = [SampledLine(side, 1).positions_m for side in values.shape]
    places = np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1)
    inside = places[is_open]
    sides = np.ptp(inside, axis=0) + 1
    if sides.prod() == len(inside):
        return {"sides_m": (sides * pitch_m).tolist(), "offset_m": (inside.mean(axis=0) * pitch_m).tolist()}
    for centre in (np.zeros(2), _centre_of_circle(places, is_open)):
        radii = np.linalg.norm(places - centre, axis=-1)
        widest_inside = radii[is_open].max()
        nearest_outside = radii[~is_open].min()
        if widest_inside < nearest_outside - 1e-6:
            diameter = float(widest_inside + nearest_outside)
            return {"diameter_m": diameter * pitch_m, "offset_m": (centre * pitch_m).tolist()}
    return None


def _centre_of_circle(places: Array, is_open: NDArray[np.bool_]) -> Array:
    """Finds the circle that best parts the open samples from the closed ones along their border.

    A place p is inside if |p|² - 2 p·centre + c is negative. That is linear in the centre and in c, so the
    widest margin is a linear programme.
    """
    border = ndimage.binary_dilation(is_open) & ndimage.binary_dilation(~is_open)
    points = places[border]
    signs = np.where(is_open[border], 1.0, -1.0)
    # The unknowns are the centre's two coordinates, c and the margin.
    constraints = np.column_stack([-2 * points * signs[:, None], signs, np.ones(len(points))])
    limits = -signs * (points**2).sum(axis=1)
    reach = max(is_open.shape)
    bounds = [(-reach, reach), (-reach, reach), (None, None), (None, None)]
    solution = optimize.linprog([0, 0, 0, -1], constraints, limits, bounds=bounds)
    return np.asarray(solution.x[:2])
