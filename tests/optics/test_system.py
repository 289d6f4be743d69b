"""The optical system as data, and what can be added to it without touching anything else."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from labctl import LabctlError, geometry_for, load_bench
from labctl.devices.bench_optics import bench_system
from labctl.optics.comparison import differences
from labctl.optics.elements.free_space import FreeSpace
from labctl.optics.geometry import Box
from labctl.optics.light_path import LightPath
from labctl.optics.system import Hop, OpticalSystem

SIDE, FOCAL_M = 64, 0.2


@dataclass(frozen=True)
class LensKernel:
    shape: tuple[int, int]
    rad_per_squared_sample: float
    separable = True

    def matrix(self, axis):
        offsets = np.arange(self.shape[axis]) - (self.shape[axis] - 1) / 2
        return np.diag(np.exp(-1j * self.rad_per_squared_sample * offsets**2))


@dataclass(frozen=True)
class ThinLens:
    focal_m: float
    length_m = 0.0

    def kernel(self, wavelength_m, pitch_m, shape):
        return LensKernel(shape, np.pi * pitch_m**2 / (wavelength_m * self.focal_m))


@pytest.fixture
def system():
    return OpticalSystem.of(geometry_for(2, shape=(SIDE, SIDE), distances_m=(0, FOCAL_M)))


def test_a_new_element_needs_no_change_to_the_model(system):
    middle = Box(SIDE // 2 - 1, SIDE // 2 - 1, 2, 2)
    focusing = replace(
        system,
        hops=(system.hops[0], Hop((ThinLens(FOCAL_M), FreeSpace(FOCAL_M)))),
        output=replace(system.output, detectors=(middle, Box(0, 0, 2, 2))),
    )
    flat = torch.ones(1, SIDE, SIDE, dtype=torch.complex64)
    in_focus = float(LightPath(focusing, (1, 1)).readings(flat, torch.ones(1, 1, 1))[0, 0])
    # A square aperture's sinc², half a neuron from its peak on each axis.
    fresnel = SIDE * system.input.pitch_m**2 / (system.wavelength_m * FOCAL_M)
    assert in_focus == pytest.approx(4 * (fresnel * np.sinc(fresnel / 2) ** 2) ** 2, rel=0.01)
    with pytest.raises(LabctlError, match="The twin cannot take a hop with the element ThinLens"):
        focusing.hops[1].free_space_m("The twin")


def test_a_system_that_is_not_stated_to_be_linear_gets_no_exact_shortcut(system):
    nonlinear = replace(system, is_linear=False)
    assert (system.has_quadratic_readings, nonlinear.has_quadratic_readings) == (True, False)
    with pytest.raises(LabctlError, match="linear optics alone"):
        LightPath(nonlinear, (28, 28))


def test_a_print_is_a_plane_like_any_other():
    config = load_bench("sim").changed(layers=[{"fixed": "AB12"}, {"slm": "slm2"}, {"slm": "slm3"}])
    system = bench_system(config)
    assert [layer.print_hash for layer in system.layers] == ["ab12", None, None]
    assert list(config.panel_planes) == [0, 2, 3]
    assert len(system.planes) == len(system.hops) + 1 == len(config.planes) + 1
    assert differences(OpticalSystem.of(config.geometry()), system) == []
