"""Lenses, irises, pitches and tilts, against analytic optics and a peer."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from labctl import LabctlError, Network, geometry_for
from labctl.optics.collins import CollinsKernel, line_transforms
from labctl.optics.comparison import differences
from labctl.optics.feasibility import require_working_geometry
from labctl.optics.fused.hops import hop_steps
from labctl.optics.fused.path import FusedPath
from labctl.optics.rays import SampledLine, curving_matrix, free_space_matrix
from labctl.optics.system import OpticalSystem

SIDE, PITCH_M, WAVELENGTH_M, FOCAL_M = 64, 32e-6, 532e-9, 0.15
FOURIER_PITCH_M = WAVELENGTH_M * FOCAL_M / (SIDE * PITCH_M)


def lens(distance_m, focal_length_m=FOCAL_M, after_layer=1):
    return {"after_layer": after_layer, "distance_m": distance_m, "focal_length_m": focal_length_m}


def table(length_m, output_pitch_m=PITCH_M, **changes):
    values = {"distances_m": (0, length_m), "plane_pitches_m": (PITCH_M, PITCH_M, output_pitch_m)} | changes
    return geometry_for(2, shape=(SIDE, SIDE), pitch_m=PITCH_M, **values)


def carried(geometry, field):
    steps = [step for kernel in OpticalSystem.of(geometry).kernels() for step in hop_steps(kernel)]
    return FusedPath(field.shape, steps).forward(field[None].astype(np.complex64))[0]


def positions_m(pitch_m):
    return SampledLine(SIDE, pitch_m).positions_m


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def smooth_field(seed=0):
    x = np.linspace(-1, 1, SIDE)
    waves = np.random.default_rng(seed).uniform(-12, 12, (6, 2))
    field = sum(np.exp(1j * (down * x[:, None] + across * x)) for down, across in waves)
    return field * np.exp(-8 * (x[:, None] ** 2 + (x - 0.2) ** 2))


def test_a_square_beam_focuses_to_a_sinc():
    pitch_m = FOURIER_PITCH_M / 8
    focus = carried(table(2 * FOCAL_M, pitch_m, lenses=lens(FOCAL_M)), np.ones((SIDE, SIDE)))
    line = SIDE / 8 * np.sinc(positions_m(pitch_m) / FOURIER_PITCH_M) ** 2
    assert error(np.abs(focus) ** 2, np.outer(line, line)) < 0.002


def test_a_round_iris_focuses_to_an_airy_pattern():
    diameter_m, pitch_m = 1.6e-3, FOURIER_PITCH_M / 6
    iris = {"after_layer": 1, "distance_m": 0, "diameter_m": diameter_m}
    focus = carried(table(2 * FOCAL_M, pitch_m, lenses=lens(FOCAL_M), irises=iris), np.ones((SIDE, SIDE)))
    x = positions_m(pitch_m)
    argument = math.pi * diameter_m * np.hypot(x[:, None], x) / (WAVELENGTH_M * FOCAL_M)
    peak = math.pi * diameter_m**2 / 4 / (WAVELENGTH_M * FOCAL_M) * pitch_m / PITCH_M
    assert error(np.abs(focus), peak * np.abs(2 * special.j1(argument) / argument)) < 0.005


@pytest.mark.parametrize("magnification", [1, 0.5, 1.7])
def test_a_4f_relay_gives_an_inverted_and_scaled_image(magnification):
    second_m = magnification * FOCAL_M
    lenses = [lens(FOCAL_M), lens(2 * FOCAL_M + second_m, second_m)]
    field = smooth_field()
    image = carried(table(2 * (FOCAL_M + second_m), magnification * PITCH_M, lenses=lenses), field)
    assert error(image, field[::-1, ::-1]) < 1e-4


def test_an_iris_in_a_4f_relay_stops_the_waves_that_miss_it():
    x = positions_m(PITCH_M)
    beam = np.exp(-(x[:, None] ** 2 + x**2) / (0.45e-3) ** 2)
    tilt = np.exp(1j * math.tau * x / (4 * PITCH_M))
    lenses = [lens(FOCAL_M), lens(3 * FOCAL_M)]
    aside_m = WAVELENGTH_M * FOCAL_M / (4 * PITCH_M)
    for offset_m, passed in ((0, beam), (aside_m, beam * tilt)):
        iris = {"after_layer": 1, "distance_m": 2 * FOCAL_M, "diameter_m": aside_m, "offset_m": (0, offset_m)}
        image = carried(table(4 * FOCAL_M, lenses=lenses, irises=iris), beam * (1 + tilt))
        assert error(image, passed[::-1, ::-1]) < 0.01


@settings(max_examples=40)
@given(st.floats(0, 0.3), st.floats(0.03, 0.4), st.booleans(), st.floats(0, 0.3), st.integers(40, 90))
def test_a_gaussian_beam_follows_the_abcd_law(before_m, focal_m, diverges, after_m, count):
    matrix = free_space_matrix(after_m) @ curving_matrix((1 if diverges else -1) / focal_m)
    matrix = matrix @ free_space_matrix(before_m)
    waist_m, source = 0.25e-3, SampledLine(SIDE, PITCH_M)
    q = -1j * math.pi * waist_m**2 / WAVELENGTH_M
    (a, b), (c, d) = matrix
    inverse_q = (c * q + d) / (a * q + b)
    width_m = math.sqrt(WAVELENGTH_M / math.pi / inverse_q.imag)
    target = SampledLine(count, 6 * width_m / count)
    transforms = line_transforms(matrix, WAVELENGTH_M, source, target)
    kernel = CollinsKernel((transforms, transforms))
    line = np.exp(-((source.positions_m / waist_m) ** 2))
    expected = np.exp(1j * math.pi * inverse_q * target.positions_m**2 / WAVELENGTH_M)
    expected *= np.linalg.norm(line) / np.linalg.norm(expected)
    found = kernel.matrix(0) @ line
    assert error(found * np.exp(-1j * np.angle(np.vdot(expected, found))), expected) < 1e-4
    fused = FusedPath((SIDE, SIDE), hop_steps(kernel)).forward(np.outer(line, line)[None])[0]
    assert error(fused, np.outer(found, found)) < 1e-5


def test_a_curved_wavefront_is_carried_through_a_layer_whose_neurons_cannot_hold_it():
    field = smooth_field()
    direct = table(0.06, PITCH_M / 2, lenses=lens(0, 0.04))
    pitches_m = (PITCH_M, PITCH_M, 0.75 * PITCH_M, PITCH_M / 2)
    in_two = table(0, distances_m=(0, 0.01, 0.05), plane_pitches_m=pitches_m, lenses=lens(0, 0.04))
    assert (
        OpticalSystem.of(in_two).paraxial_hops()[1].axes_on([SampledLine(SIDE, 24e-6)] * 2)[0].curvature_per_m
    )
    assert error(np.abs(carried(in_two, field)), np.abs(carried(direct, field))) < 0.005


def test_a_tilt_foreshortens_a_grating_and_so_steepens_its_order():
    x = positions_m(PITCH_M)
    grating = np.exp(-(x[:, None] ** 2 + x**2) / (0.4e-3) ** 2) * np.exp(1j * math.tau * x / (5 * PITCH_M))
    geometry = table(2 * FOCAL_M, FOURIER_PITCH_M, lenses=lens(FOCAL_M), incidence_deg=[(0, 30), (0, 30)])
    power = (np.abs(carried(geometry, grating)) ** 2).sum(axis=0)
    expected_m = WAVELENGTH_M * FOCAL_M / (5 * PITCH_M * math.cos(math.radians(30)))
    assert power @ positions_m(FOURIER_PITCH_M) / power.sum() == pytest.approx(expected_m, rel=1e-3)


def test_a_smaller_layer_blocks_the_light_around_it():
    geometry = table(0, plane_shapes=[(SIDE, SIDE), (20, 40)])
    assert np.array_equal(carried(geometry, np.ones((SIDE, SIDE))), np.pad(np.ones((20, 40)), [(22,), (12,)]))


def test_a_lens_off_its_focus_agrees_with_torchoptics():
    peer = pytest.importorskip("torchoptics")
    from torchoptics.elements import Lens

    field = smooth_field()
    light = peer.Field(torch.tensor(np.pad(field, 64)), wavelength=WAVELENGTH_M, spacing=PITCH_M)
    light = Lens(192, 0.2, z=0.05, spacing=PITCH_M)(light.propagate_to_z(0.05, propagation_method="ASM"))
    theirs = light.propagate_to_z(0.17, propagation_method="ASM").intensity().numpy()[64:-64, 64:-64]
    ours = np.abs(carried(table(0.17, lenses=lens(0.05, 0.2)), field)) ** 2
    assert error(ours, theirs) < 0.002


def test_the_fused_kernel_and_torch_agree_on_readings_and_gradients():
    iris = {"after_layer": 1, "distance_m": 0.3, "sides_m": (1e-3, 2e-3)}
    geometry = table(
        0.65, lenses=[lens(0.15), lens(0.45), lens(0.01, 1, 0)], irises=iris, distances_m=(0.02, 0.65)
    )
    phase_rad = np.random.default_rng(0).uniform(0, 2, geometry.phase_shape)
    images = torch.rand(3, 9, 9, generator=torch.Generator().manual_seed(0))
    results = []
    for network in (Network(geometry, phase_rad), Network(geometry, phase_rad).double()):
        readings = network(images)
        readings[:, 0].sum().backward()
        results.append((readings.detach().numpy(), network.phase_rad.grad.numpy()))
    assert max(map(error, *results)) < 1e-4


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"length_m": 0.3, "lenses": lens(0.15), "output_pitch_m": 2 * FOURIER_PITCH_M}, "at most 39 µm"),
        ({"length_m": 0.6, "lenses": [lens(0.15), lens(0.45)]}, "imaged onto the detectors"),
        ({"length_m": 0.3, "lenses": lens(0.15), "wavelength_m": 1e-5}, "small angles"),
        ({"length_m": 0.3, "lenses": lens(0.4)}, "a lens stands 0.4 m along a hop of only 0.3 m"),
        ({"length_m": 0.1, "output_pitch_m": 3e-5, "sampling": "transfer-function"}, "own pitch"),
        ({"length_m": 0.1, "plane_shapes": [(64, 64), (31, 32)]}, "cannot be centred"),
    ],
)
def test_what_cannot_be_modelled_is_refused_by_name(changes, cause):
    with pytest.raises(LabctlError, match=cause):
        require_working_geometry(table(**changes))


def test_another_lens_is_a_difference_between_a_network_and_a_bench():
    with_lens, other, without = (
        OpticalSystem.of(table(0.3, lenses=each)) for each in (lens(0.15), lens(0.15, 0.2), [])
    )
    assert differences(with_lens, with_lens) == []
    assert (
        "lens of 150 mm at 150 mm after layer 1, against the bench's lens of 200"
        in differences(with_lens, other)[0]
    )
    assert "free space" in differences(with_lens, without)[0]
