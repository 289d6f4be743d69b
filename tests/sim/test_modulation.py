"""The simulator's shortcuts against the plain computations that they stand for."""

import subprocess
import sys

import cv2
import numpy as np
import pytest

from labctl_drivers.sim.grid import centred, low_pass_weights
from labctl_drivers.sim.modulation import Modulation, PhaseLoss, padding_to_turn
from labctl_drivers.sim.optics import SimulatedOptics
from labctl_drivers.sim.panels import Moment
from labctl_drivers.sim.settings import Simulation
from tests.sim.tables import difference, small


def turned_by_cubic_sum(values, rotation_deg):
    """Keys's interpolation with a slope of -0.75, in double precision, with the edge repeated."""
    height, width = values.shape
    matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), -rotation_deg, 1)
    rows, columns = np.indices(values.shape)
    x, y = np.tensordot(matrix, [columns, rows, np.ones(values.shape)], 1)

    def keys(offset):
        t = np.abs(offset)
        return np.where(t < 1, 1.25 * t**3 - 2.25 * t**2 + 1, -0.75 * (t**3 - 5 * t**2 + 8 * t - 4))

    total = 0
    for down, right in np.ndindex(4, 4):
        row = np.floor(y).astype(int) + down - 1
        column = np.floor(x).astype(int) + right - 1
        total += keys(y - row) * keys(x - column) * values[row.clip(0, height - 1), column.clip(0, width - 1)]
    return total


@pytest.mark.parametrize(
    ("shape", "rotation_deg", "depth"),
    [((41, 70), 0, 0), ((5, 3), 2, 0.4), ((90, 301), -2, 0), ((33, 33), 1e-9, 0.9), ((603, 701), 0.3, 0.4)],
)
def test_a_plane_is_turned_modulated_and_filtered(shape, rotation_deg, depth):
    phase_rad = np.random.default_rng(0).uniform(-20, 20, shape).astype(np.float32)
    down, across = (low_pass_weights(2.1 * centred(count // 2) + 0.3, count, 2.1) for count in shape)
    modulation = Modulation([down, across], rotation_deg, PhaseLoss(depth, dimmest_rad=-4.5))
    padded_rad = np.pad(phase_rad, padding_to_turn(shape, rotation_deg), mode="edge")
    light, filtered_rad = modulation.filtered(padded_rad, with_phase=True)

    turned_rad = turned_by_cubic_sum(phase_rad, rotation_deg)
    fine_light = np.exp(1j * turned_rad) * (1 - depth * np.sin(turned_rad / 4.5 * np.pi / 2) ** 2)
    assert np.abs(light - down @ fine_light @ across.T).max() < 5e-5
    assert np.abs(filtered_rad - down @ turned_rad @ across.T).max() < 5e-5
    with pytest.raises(ValueError, match="padding"):
        modulation.filtered(padded_rad[1:], with_phase=False)


@pytest.mark.parametrize("moving", ["input", "slm2"])
def test_an_exposure_while_a_plane_settles_is_the_mean_of_its_moments(moving):
    config = small("sim-harsh")
    optics = SimulatedOptics(config, Simulation.parse(config.simulation, ""))
    random = np.random.default_rng(0)
    for cells in optics.cells:
        cells.show(random.integers(256, size=(96, 128), dtype=np.uint8), now_s=0)
        if cells.slm == moving:
            cells.show(random.integers(256, size=(96, 128), dtype=np.uint8), now_s=1)
    flicker = [0.3, -1, 0.5, 1]
    moments = [Moment(1.002, 0.1), Moment(1.02, 0.2), Moment(1.08, 0.3), Moment(np.inf, 0.4)]
    each = [optics.intensity([Moment(moment.time_s, 1)], flicker) for moment in moments]
    mean = np.average(each, axis=0, weights=[moment.share for moment in moments])
    assert difference(optics.intensity(moments, flicker), mean) < 1e-5
    assert difference(each[2], mean) > 0.01


def test_finding_the_simulated_drivers_loads_no_compiler():
    script = "import sys, labctl_drivers.sim.devices; assert not {'numba', 'llvmlite'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
