"""The optical system as data, and what can be added to it without touching anything else."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from labctl import LabctlError, geometry_for, load_bench
from labctl.devices.bench_optics import bench_system
from labctl.optics.comparison import differences
from labctl.optics.geometry import Box
from labctl.optics.light_path import LightPath
from labctl.optics.system import Hop, OpticalSystem

SIDE, FOCAL_M = 64, 0.2


@dataclass(frozen=True)
class GradedRod:
    """A quarter pitch of graded-index rod, which gives a Fourier transform."""

    length_m: float

    @property
    def ray_matrix(self):
        return np.array([[0, FOCAL_M], [-1 / FOCAL_M, 0]])


@pytest.fixture
def system():
    return OpticalSystem.of(geometry_for(2, shape=(SIDE, SIDE), distances_m=(0, FOCAL_M)))


def test_a_new_element_needs_no_change_to_the_model(system):
    middle = Box(SIDE // 2 - 1, SIDE // 2 - 1, 2, 2)
    focusing = replace(
        system,
        hops=(system.hops[0], Hop((GradedRod(0.01),))),
        output=replace(system.output, detectors=(middle, Box(0, 0, 2, 2))),
    )
    flat = torch.ones(1, SIDE, SIDE, dtype=torch.complex64)
    in_focus = float(LightPath(focusing, (1, 1)).readings(flat, torch.ones(1, 1, 1))[0, 0])
    # A square aperture's sinc², half a neuron from its peak on each axis.
    fresnel = SIDE * system.input.pitch_m**2 / (system.wavelength_m * FOCAL_M)
    assert in_focus == pytest.approx(4 * (fresnel * np.sinc(fresnel / 2) ** 2) ** 2, rel=0.01)


def test_a_system_that_is_not_stated_to_be_linear_gets_no_exact_shortcut(system):
    nonlinear = replace(system, is_linear=False)
    assert (system.has_quadratic_readings, nonlinear.has_quadratic_readings) == (True, False)
    with pytest.raises(LabctlError, match="linear optics alone"):
        LightPath(nonlinear, (28, 28))


def test_a_print_is_a_plane_like_any_other():
    config = load_bench("sim").changed(layers=[{"fixed": "AB12"}, {"slm": "slm2"}, {"slm": "slm3"}])
    system = bench_system(config)
    assert [layer.print_name for layer in system.layers] == ["ab12", None, None]
    assert list(config.panel_planes) == [0, 2, 3]
    assert len(system.planes) == len(system.hops) + 1 == len(config.planes) + 1
    assert differences(OpticalSystem.of(config.geometry()), system) == []
