import math

import numpy as np
import pytest
import torch
from scipy.special import fresnel

from labctl import Geometry, LabctlError
from labctl.optics.kernels import FreeSpaceKernel
from labctl.optics.propagation import propagator
from labctl.optics.system import OpticalSystem

WAVELENGTH = 532e-9


def propagate(field, pitch, distance, propagation="rayleigh-sommerfeld"):
    field = torch.tensor(field, dtype=torch.complex128)[None]
    hop = FreeSpaceKernel(WAVELENGTH, pitch, tuple(field.shape[1:]), distance, propagation)
    return propagator(hop, field)(field)[0].numpy()


def axis(side, pitch):
    return (np.arange(side) - (side - 1) / 2) * pitch


def relative_error(found, expected):
    """Apart from a constant phase."""
    found = found * np.exp(1j * np.angle(np.vdot(found, expected)))
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("propagation", ["fresnel", "rayleigh-sommerfeld"])
@pytest.mark.parametrize("distance", [0, 0.003, 0.2794, 0.6, 1.0, 1.3, 3, 50])
def test_a_gaussian_beam_spreads_as_theory_says_at_any_distance(propagation, distance):
    waist, radius_squared = 150e-6, axis(128, 36e-6)[:, None] ** 2 + axis(160, 36e-6) ** 2
    q = 1 + 1j * distance * WAVELENGTH / (math.pi * waist**2)
    found = propagate(np.exp(-radius_squared / waist**2), 36e-6, distance, propagation)
    assert relative_error(found, np.exp(-radius_squared / (waist**2 * q)) / q) < 1e-3


def test_a_slit_gives_the_fresnel_integrals():
    pitch, distance, x = 4e-6, 0.06, axis(512, 4e-6)

    def edges(half_width):
        sine, cosine = fresnel(
            np.array([half_width - x, -half_width - x]) * math.sqrt(2 / (WAVELENGTH * distance))
        )
        return (cosine[0] - cosine[1] + 1j * (sine[0] - sine[1])) / np.sqrt(2j)

    slit = np.outer(abs(x) < 400e-6, abs(x) < 80e-6)
    assert relative_error(propagate(slit, pitch, distance), np.outer(edges(400e-6), edges(80e-6))) < 0.01


def test_a_grating_returns_at_the_talbot_distance_and_shifts_half_a_period_halfway():
    pitch, period = 10e-6, 80e-6
    grating = np.tile(1 + np.cos(math.tau * axis(400, pitch) / period), (400, 1))
    talbot, middle = 2 * period**2 / WAVELENGTH, np.s_[170:230, 170:230]
    assert relative_error(propagate(grating, pitch, talbot)[middle], grating[middle]) < 0.02
    assert (
        relative_error(propagate(grating, pitch, talbot / 2)[middle], np.roll(grating, 4, 1)[middle]) < 0.02
    )


@pytest.mark.parametrize("side", [64, 96, 200])
@pytest.mark.parametrize("moved_px", [10, 150, 500])
def test_a_tilted_beam_lands_where_it_should_or_leaves_whatever_the_grid(side, moved_px):
    pitch, frequency = 36e-6, 0.35 / 36e-6
    distance, waist, x = moved_px * pitch / (WAVELENGTH * frequency), 8 * pitch, axis(side, pitch)
    q = 1 + 1j * distance * WAVELENGTH / (math.pi * waist**2)
    beam = np.exp(-(x[:, None] ** 2 + x**2) / waist**2 + 1j * math.tau * frequency * x)
    expected = abs(np.exp(-(x[:, None] ** 2 + (x - moved_px * pitch) ** 2) / (waist**2 * q)) / q)
    assert abs(abs(propagate(beam, pitch, distance)) - expected).max() < 2e-3


@pytest.mark.parametrize("pitch_in_waves", [0.3, 0.5, 0.6, 1.0])
@pytest.mark.parametrize("distance_in_waves", [1, 10, 60, 400])
def test_wide_angles_agree_with_the_rayleigh_sommerfeld_integral(pitch_in_waves, distance_in_waves):
    pitch, z, k = pitch_in_waves * WAVELENGTH, distance_in_waves * WAVELENGTH, math.tau / WAVELENGTH

    def source(x):
        return np.exp(-(x[:, None] ** 2 + x**2) / (2.2 * pitch) ** 2)

    x, fine = axis(40, pitch), axis(160, pitch / 8)
    r = np.sqrt((x[:, None, None] - fine) ** 2 + (x[20] - fine[:, None]) ** 2 + z**2)
    integrand = source(fine) * z / (math.tau * r**2) * (1 / r - 1j * k) * np.exp(1j * k * r)
    assert not FreeSpaceKernel(WAVELENGTH, pitch, (40, 40), z).separable or distance_in_waves == 400
    assert relative_error(propagate(source(x), pitch, z)[20], integrand.sum((1, 2)) * (pitch / 8) ** 2) < 5e-3


def test_fraunhofer_gives_a_squares_sinc_pattern():
    pitch, distance, x = 36e-6, 8.0, axis(200, 36e-6)
    width = 40 * pitch
    found = propagate(np.outer(abs(x) < width / 2, abs(x) < width / 2), pitch, distance, "fraunhofer")
    line = width * np.sinc(width * x / (WAVELENGTH * distance)) / math.sqrt(WAVELENGTH * distance)
    assert abs(found) == pytest.approx(abs(np.outer(line, line)), abs=1e-3)


def test_fraunhofer_too_near_for_the_sampling_is_refused_with_the_least_distance():
    with pytest.raises(LabctlError, match=r"would alias.*at least 0\.4872 m"):
        propagate(np.ones((200, 200)), 36e-6, 0.2794, "fraunhofer")


def test_the_default_geometry_is_separable_within_its_error_bound():
    hop = OpticalSystem.of(Geometry()).kernels()[0]
    assert hop.separable
    assert relative_error(np.outer(hop.spectrum(0), hop.spectrum(1)), hop.spectrum_2d()) < 2e-3


@pytest.mark.parametrize(("pitch", "distance"), [(36e-6, 0.08), (36e-6, 1.5), (0.6e-6, 12e-6)])
def test_torchoptics_agrees(pitch, distance):
    from torchoptics import Field

    rng, x = np.random.default_rng(0), axis(64, 1)
    field = np.exp(1j * rng.uniform(0, math.tau, (64, 64)) - (x[:, None] ** 2 + x**2) / 20**2)
    theirs = Field(torch.tensor(field), wavelength=WAVELENGTH, spacing=pitch).propagate_to_z(distance)
    assert relative_error(propagate(field, pitch, distance), theirs.data.numpy()) < 5e-3
