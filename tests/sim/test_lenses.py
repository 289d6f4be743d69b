"""Simulated lenses, irises, tilts and carriers, against what optics says of them."""

import numpy as np
import pytest
from scipy.ndimage import center_of_mass

from labctl.devices.bench_file import load_bench
from labctl.devices.levels import layer_pattern
from tests.sim.tables import EXACT, SIDE, difference, frame_of, intensity, lens, lit, scene, small

WAVELENGTH_M = 532e-9
NEURON_M = 36e-6
WIDTH_M = SIDE * NEURON_M
FOCAL_M = 0.078
SHARP = {**EXACT, "crosstalk_px": 0}
WHITE = np.ones((SIDE, SIDE))
OUTPUT_UM = 9
# The plain beam's focus is a thousand times as bright as the beam.
DIM = {**SHARP, "light": {"photons_per_pixel_s": 5e4}}


def fourier_table(simulation=(), layer=(), **changes):
    """A 2f table whose output neurons are a quarter of the focus's width."""
    keys = {
        "layers": [{"slm": "slm1", **dict(layer)}],
        "distances_mm": [0, 156],
        "lenses": [lens(1, 78)],
        "output": {"neuron_pitch_um": OUTPUT_UM},
    }
    return small(simulation=DIM | dict(simulation), **keys | changes)


def focus_of(config):
    return intensity(config, WHITE, []) * 200


def sinc_focus(height_m, width_m, centre_m=(0, 0)):
    """Fraunhofer's pattern of a rectangle, averaged over each output neuron."""
    lines = []
    for side_m, middle_m in zip((height_m, width_m), centre_m, strict=True):
        at_m = (np.arange(9 * SIDE) - (9 * SIDE - 1) / 2) * OUTPUT_UM / 9e6 - middle_m
        line = side_m**2 / (WAVELENGTH_M * FOCAL_M) * np.sinc(side_m * at_m / (WAVELENGTH_M * FOCAL_M)) ** 2
        lines.append(line.reshape(SIDE, 9).mean(axis=1))
    return np.outer(*lines)


@pytest.mark.parametrize(
    ("changes", "sides_m"),
    [
        ({}, (WIDTH_M, WIDTH_M)),
        ({"layer": {"neurons": (32, 24)}}, (WIDTH_M, 0.75 * WIDTH_M)),
        ({"layer": {"neuron_pitch_um": 27, "magnification": 0.75}}, (0.75 * WIDTH_M, 0.75 * WIDTH_M)),
        ({"layer": {"incidence_deg": (40, 0)}}, (np.cos(np.radians(40)) * WIDTH_M, WIDTH_M)),
    ],
)
def test_the_focus_is_the_sinc_of_the_opening_that_the_beam_sees(changes, sides_m):
    assert difference(focus_of(fourier_table(**changes)), sinc_focus(*sides_m)) < 0.02


def test_a_lens_off_centre_takes_the_focus_along():
    found = focus_of(fourier_table({"lens_shift_mm": 0.05}))
    peak = np.where(found > found.max() / 10, found, 0)
    centre_m = (np.array(center_of_mass(peak)) - (SIDE - 1) / 2) * OUTPUT_UM / 1e6
    assert np.hypot(*centre_m) == pytest.approx(50e-6, abs=1e-6)
    assert difference(found, sinc_focus(WIDTH_M, WIDTH_M, centre_m)) < 0.04


def test_a_lens_off_focus_dims_the_focus_as_the_stage_does():
    defocused = focus_of(fourier_table({"lens_defocus_mm": 6}))
    assert defocused.max() < 0.8 * sinc_focus(WIDTH_M, WIDTH_M).max()
    moved = [focus_of(fourier_table({"focus_offset_mm": offset_mm})) for offset_mm in (-6, 6)]
    assert min(difference(defocused, each) for each in moved) < 0.02


def relay_table(simulation=(), **changes):
    """The input is imaged through two lenses onto a layer, against which the camera stands."""
    keys = {"layers": [{"slm": "slm1"}], "distances_mm": [312, 0], "lenses": [lens(0, 78), lens(0, 234)]}
    return small(simulation=SHARP | dict(simulation), **keys | changes)


def test_a_4f_relay_turns_the_image_over():
    amplitude, _ = scene(small())
    assert difference(intensity(relay_table(), amplitude, []), amplitude[::-1, ::-1] ** 2) < 0.02


def test_an_iris_in_the_fourier_plane_takes_out_a_fine_grating():
    stripes = np.resize([1.0, 1, 0, 0], (SIDE, SIDE))
    # The grating's first orders lie 0.29 mm from the axis.
    iris = {"after_layer": 0, "distance_mm": 156, "diameter_mm": 0.3}
    filtered = intensity(relay_table(irises=[iris]), stripes, [])
    spectrum = np.fft.fft2(np.kron(stripes, np.ones((3, 3))), (1024, 1024))
    aside_m = WAVELENGTH_M * FOCAL_M * np.fft.fftfreq(1024, NEURON_M / 3)
    image = np.fft.ifft2(spectrum * (np.hypot(aside_m[:, None], aside_m) < 0.15e-3))[: 3 * SIDE, : 3 * SIDE]
    truth = (np.abs(image) ** 2).reshape(SIDE, 3, SIDE, 3).mean(axis=(1, 3))
    assert difference(filtered, truth[::-1, ::-1]) < 0.03
    assert np.ptp(filtered[8:-8, 8:-8]) < 0.2


def test_the_stage_moves_the_camera_behind_an_iris():
    irises = [{"after_layer": 1, "distance_mm": 100, "diameter_mm": 0.7}]
    with lit(fourier_table(irises=irises)) as bench:
        before = frame_of(bench, WHITE).counts
        bench.stage.move_to(bench.stage.position_m() + 0.02)
        moved = frame_of(bench, WHITE).counts
    with lit(fourier_table(irises=irises, distances_mm=[0, 176], stage=None)) as bench:
        assert difference(moved, frame_of(bench, WHITE).counts) < 1e-3
    assert difference(moved, before) > 0.2


def test_lenses_off_centre_steer_the_light_as_their_phases_would():
    """One sum over points, with each lens's phase written about its own centre, is the truth."""
    config = small(
        simulation=SHARP | {"lens_shift_mm": 0.1},
        layers=[{"slm": "slm1"}],
        distances_mm=[0, 60],
        lenses=[lens(0, 0, 90)],
    )
    amplitude = np.sqrt(np.rint(scene(config)[0] ** 2 * 255) / 255)
    found = intensity(config, amplitude, [])
    at_m = (np.arange(9 * SIDE) - (9 * SIDE - 1) / 2) * NEURON_M / 9
    spread = np.exp(1j * np.pi * np.subtract.outer(at_m, at_m) ** 2 / (WAVELENGTH_M * 0.06))
    spread *= NEURON_M / 9 / np.sqrt(WAVELENGTH_M * 0.06)
    errors = []
    for heading_rad in np.radians(np.arange(0, 360, 4)):
        rows, columns = (
            spread * np.exp(-1j * np.pi * (at_m - centre_m) ** 2 / (WAVELENGTH_M * 0.09))
            for centre_m in 1e-4 * np.array([np.sin(heading_rad), np.cos(heading_rad)])
        )
        rows, columns = (each.reshape(-1, SIDE, 9).sum(axis=2) for each in (rows, columns))
        truth = np.abs(rows @ amplitude @ columns.T) ** 2
        errors.append(difference(found, truth.reshape(SIDE, 9, SIDE, 9).mean(axis=(1, 3))))
    assert min(errors) < 0.04
    assert np.median(errors) > 0.3


@pytest.mark.parametrize("seed", range(4))
def test_the_axis_follows_a_carriers_first_order_and_the_zero_order_leaves_it(seed):
    simulation = {"unmodulated": 0.2, "random_orientations": True, "seed": seed, "samples_per_pixel": 2}
    simulation["light"] = {"photons_per_pixel_s": 1e4}
    slms = small().model_dump()["slms"]
    slms["slm1"] |= {"pitch_um": 18, "carrier_period_px": (0, 8)}
    found = intensity(fourier_table(simulation, slms=slms, output={"neuron_pitch_um": 36}), WHITE, []) * 1000
    # A period of 4 neurons puts the orders 8 output neurons apart.
    left, middle, right = (found[13:19, start : start + 6].sum() / SIDE**2 for start in (5, 13, 21))
    on_axis = sinc_focus(WIDTH_M, WIDTH_M)[4:-4, 4:-4].sum() / 16 / SIDE**2
    assert middle == pytest.approx(0.8 * np.sinc(1 / 8) ** 2 * on_axis, abs=0.02)
    assert max(left, right) == pytest.approx(0.2 * on_axis, abs=0.02)
    assert min(left, right) < 0.01


@pytest.mark.parametrize("preset", ["sim-single", "sim-fourier"])
def test_the_presets_exposures_span_a_plain_beam_and_a_scattered_one(preset):
    config = load_bench(preset)
    white = np.ones(config.neurons)
    _, (phase,) = scene(config)
    with lit(config) as bench:
        shortest_s, longest_s = bench.status().exposure_range_s
        # The camera hands out each frame four captures late.
        plain = [frame_of(bench, white, shortest_s).counts for _ in range(5)][-1]
        bench.show([bench.upload(layer_pattern(config, 0, 3 * phase))])
        scattered = [frame_of(bench, white, longest_s).counts for _ in range(6)][-1]
    assert plain.max() < 2000
    assert np.percentile(scattered, 99) > 500
