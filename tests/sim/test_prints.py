"""Prints in a simulated bench's holders."""

import numpy as np
import pytest

from labctl.devices.bench import Bench
from labctl.devices.prints import PRINTS_FILE, mount_prints, mounted_prints
from labctl.errors import LabctlError
from labctl_drivers.sim.printed import PrintedCells
from labctl_drivers.sim.settings import Simulation
from tests.sim.tables import EXACT, SIDE, difference, frame_of, intensity, lit, scene, small

RESIN = {"refractive_index": 1.7, "extinction_coefficient": 0.05}
WHITE = np.ones((SIDE, SIDE))


def holder_table(simulation=(), **changes):
    keys = {"layers": [{"fixed": "any"}], "distances_mm": [45, 45], "material": RESIN}
    return small(simulation=EXACT | dict(simulation), **keys | changes)


@pytest.mark.parametrize("phase_rad", [-3, 0, 2.5])
def test_a_print_absorbs_by_the_law_of_beer_and_lambert(phase_rad):
    config = holder_table()
    empty = intensity(config, WHITE, [])
    mount_prints(config, np.full((1, SIDE, SIDE), phase_rad))
    height_in_wavelengths = (phase_rad + np.pi) / (2 * np.pi) / 0.7
    passed = np.exp(-4 * np.pi * 0.05 * height_in_wavelengths)
    assert intensity(config, WHITE, []).sum() / empty.sum() == pytest.approx(passed, rel=0.005)


def test_a_clear_print_is_a_perfect_panel_and_can_be_changed_in_the_beam():
    clear = holder_table(material={"refractive_index": 1.5})
    panel = small(simulation=EXACT | {"crosstalk_px": 0}, layers=[{"slm": "slm1"}], distances_mm=[45, 45])
    scenes = [scene(panel, seed=seed) for seed in (0, 1)]
    amplitude = scenes[0][0]
    truths = [intensity(panel, amplitude, phases) for _, phases in scenes]
    with lit(clear) as bench:
        for (_, phases), truth in zip(scenes, truths, strict=True):
            mount_prints(clear, np.array(phases))
            assert difference(frame_of(bench, amplitude).counts[2:-2, 2:-2] / 1e4, truth) < 0.03
    assert difference(*truths) > 0.3


def delays_rad(phase_rad, **simulation):
    config = holder_table(simulation, wavelength_nm=750_000)
    cells = PrintedCells(config, Simulation.parse(config.simulation, ""), 0)
    cells.put(np.full((SIDE, SIDE), phase_rad, np.float32))
    return cells.at(0)


def test_height_errors_belong_to_the_print():
    errors_rad = delays_rad(1, height_error_mm=0.05) - delays_rad(1)
    assert errors_rad.std() == pytest.approx(2 * np.pi * 0.7 * 0.05 / 0.75, rel=0.1)
    assert np.array_equal(errors_rad, delays_rad(1, height_error_mm=0.05) - delays_rad(1))
    of_another_rad = delays_rad(2, height_error_mm=0.05) - delays_rad(2)
    assert abs(np.corrcoef(errors_rad.ravel(), of_another_rad.ravel())[0, 1]) < 0.15


def test_an_index_error_scales_every_delay():
    assert np.abs(delays_rad(1, index_error=0.07) / delays_rad(1) - 1) == pytest.approx(0.1, abs=1e-5)


@pytest.mark.parametrize(
    ("simulation", "material", "cause"),
    [({"height_error_mm": 0.1}, None, r"\[material\]"), ({"index_error": 0.7}, RESIN, "index above 1")],
)
def test_errors_that_the_material_cannot_have_are_refused(simulation, material, cause):
    with pytest.raises(LabctlError, match=cause):
        Bench(holder_table(simulation, material=material))


def test_only_holders_are_filled():
    phases = np.random.default_rng(0).normal(size=(2, SIDE, SIDE)).astype(np.float32)
    config = holder_table(layers=[{"slm": "slm1"}, {"fixed": "any"}], distances_mm=[45] * 3)
    assert mounted_prints(config) == {}
    with pytest.raises(LabctlError, match="shape"):
        mount_prints(config, phases[:1])
    mount_prints(config, phases)
    ((layer, mounted),) = mounted_prints(config).items()
    assert layer == 1
    assert np.array_equal(mounted, phases[1])
    (config.state_dir / PRINTS_FILE).write_bytes(b"broken")
    with pytest.raises(LabctlError, match=PRINTS_FILE):
        mounted_prints(config)
