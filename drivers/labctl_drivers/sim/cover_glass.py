"""What the glass in front of a sensor does to a laser's light: fringes, and the shadows of dust."""

import math

import numpy as np
from numpy.typing import NDArray

from labctl_drivers.sim.grid import centred
from labctl_drivers.sim.settings import Simulation

# The glass is not quite a wedge, so its fringes are arcs. Their radius is this many periods.
FRINGE_RADIUS_PERIODS = 40
# The share of the light that a speck takes from the middle of its shadow, at the least and at the most.
SHADOW_DEPTHS = (0.2, 0.6)
# The smallest speck's radius, as a share of the largest one's.
SMALLEST_SPECK = 0.4
# A shadow is followed this many radii from its middle.
SHADOW_REACH = 3


def transmission(
    simulation: Simulation, shape: tuple[int, int], pixels_per_neuron: float
) -> NDArray[np.float32] | None:
    """Returns what each pixel's light is multiplied by, (rows, columns), or None behind clean glass."""
    settings = simulation.camera
    if not (settings.fringe_depth or settings.dust_specks):
        return None
    period_px = settings.fringe_period_neurons * pixels_per_neuron
    passed = 1 + settings.fringe_depth * _fringes(simulation.random("fringes"), shape, period_px)
    random = simulation.random("dust")
    for _ in range(settings.dust_specks):
        _shade(passed, random, settings.dust_radius_neurons * pixels_per_neuron)
    return passed


def _fringes(random: np.random.Generator, shape: tuple[int, int], period_px: float) -> NDArray[np.float32]:
    """Returns stripes that run from -1 to 1."""
    heading_rad, start_rad = random.uniform(0, math.tau, 2)
    down = centred(shape[0]) / period_px - FRINGE_RADIUS_PERIODS * math.sin(heading_rad)
    across = centred(shape[1]) / period_px - FRINGE_RADIUS_PERIODS * math.cos(heading_rad)
    return np.asarray(np.cos(math.tau * np.hypot(down[:, None], across) + start_rad), np.float32)


def _shade(passed: NDArray[np.float32], random: np.random.Generator, largest_px: float) -> None:
    """Multiplies `passed` by the shadow of one speck."""
    middle_px = random.uniform(0, passed.shape)
    radius_px = largest_px * random.uniform(SMALLEST_SPECK, 1)
    depth = random.uniform(*SHADOW_DEPTHS)
    down, across = ((np.arange(passed.shape[axis]) - middle_px[axis]) / radius_px for axis in (0, 1))
    near = np.ix_(np.abs(down) < SHADOW_REACH, np.abs(across) < SHADOW_REACH)
    passed[near] *= 1 - depth * np.exp(-(down[near[0]] ** 2) - across[near[1]] ** 2)
