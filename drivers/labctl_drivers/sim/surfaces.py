"""What varies over the face of a panel: its flatness, its stroke, and the gaps between its pixels."""

import math

import numpy as np
from numpy.polynomial.legendre import legvander
from numpy.typing import NDArray

from labctl_drivers.sim.grid import RowColumn, SampleGrid, centred
from labctl_drivers.sim.settings import Simulation

ABERRATION_ORDERS = range(2, 5)
# A cell's thickness has a wedge, a bow, and a little that is less regular.
STROKE_ORDER_WEIGHTS = {1: 1.0, 2: 1.0, 3: 0.4}
# The compiled loop draws this many harmonics of the gaps, which is all that its finest grid holds.
GAP_HARMONICS = 2


def aberration_rad(
    simulation: Simulation, name: str, grid: SampleGrid, plane_m: RowColumn
) -> NDArray[np.float32]:
    """Returns the phase error of the plane `name` on `grid`, in radians.

    It is a random polynomial of second to fourth order, with the set rms over the sides `plane_m`.
    """
    degrees = np.arange(max(ABERRATION_ORDERS) + 1)
    orders = degrees[:, None] + degrees
    weights = simulation.random(f"aberration of {name}").standard_normal(orders.shape)
    weights[~np.isin(orders, ABERRATION_ORDERS)] = 0
    share = simulation.aberration_second_order_share
    if share is not None:
        weights[orders == 2] *= math.sqrt(share) / np.linalg.norm(weights[orders == 2])
        weights[orders > 2] *= math.sqrt(1 - share) / np.linalg.norm(weights[orders > 2])
    weights *= simulation.aberration_rad / np.linalg.norm(weights)
    return _polynomial(weights, 2 * grid.positions_m(0) / plane_m[0], 2 * grid.positions_m(1) / plane_m[1])


def stroke_shares(
    simulation: Simulation, name: str, shape: tuple[int, int], border_px: int
) -> NDArray[np.float32]:
    """Returns what the stroke of each pixel of the plane `name` is multiplied by, (rows, columns).

    Inside a border of `border_px`, it runs from 1 - `stroke_variation` to 1 + `stroke_variation`.
    """
    degrees = np.arange(max(STROKE_ORDER_WEIGHTS) + 1)
    orders = degrees[:, None] + degrees
    draws = simulation.random(f"thickness of {name}").standard_normal(orders.shape)
    weights = np.zeros(orders.shape)
    for order, weight in STROKE_ORDER_WEIGHTS.items():
        weights[orders == order] = weight * draws[orders == order]
    down, across = (2 * centred(count) / (count - 2 * border_px) for count in shape)
    surface = _polynomial(weights, down, across)
    inside = surface[np.ix_(np.abs(down) < 1, np.abs(across) < 1)]
    from_0_to_1 = (surface - inside.min()) / np.ptp(inside)
    return np.asarray(1 + simulation.stroke_variation * (2 * from_0_to_1 - 1), np.float32)


def gap_harmonics(fill_factor: float, samples_per_pixel: int) -> list[float]:
    """Returns the Fourier series of what a row of pixels passes, with dark gaps between them.

    The series holds the weights of cos(2π n x) from n = 1 on, where x is in pixels from a gap's middle.
    Its mean is 1, because `photons_per_pixel_s` counts the light that arrives. A harmonic that so many
    samples a pixel cannot hold has a weight of 0, since its light leaves the beam.
    """
    gap_px = 1 - math.sqrt(fill_factor)
    series = []
    for harmonic in range(1, GAP_HARMONICS + 1):
        is_held = 2 * harmonic < samples_per_pixel
        weight = -2 * gap_px * float(np.sinc(harmonic * gap_px)) / (1 - gap_px)
        series.append(weight if is_held else 0.0)
    return series


def pixel_transmission(fill_factor: float, samples_per_pixel: int) -> NDArray[np.float32]:
    """Returns the amplitude that each of a pixel's samples passes, along one axis."""
    from_gap_px = (np.arange(samples_per_pixel) + 0.5) / samples_per_pixel
    waves = np.cos(math.tau * np.outer(from_gap_px, np.arange(1, GAP_HARMONICS + 1)))
    return np.asarray(1 + waves @ gap_harmonics(fill_factor, samples_per_pixel), np.float32)


def _polynomial(
    weights: NDArray[np.float64], down: NDArray[np.float64], across: NDArray[np.float64]
) -> NDArray[np.float32]:
    """Returns a sum of products of Legendre polynomials, each of which has an rms of 1 from -1 to 1."""
    degrees = np.arange(len(weights))
    unit_rms = np.sqrt(2 * degrees + 1)
    rows = legvander(down, degrees[-1]) * unit_rms
    columns = legvander(across, degrees[-1]) * unit_rms
    surface: NDArray[np.float32] = np.einsum("ri,ci->rc", rows @ weights, columns).astype(np.float32)
    return surface
