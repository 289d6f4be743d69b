"""The simulator's light against truths that share no code with it."""

import numpy as np
import pytest
from scipy.ndimage import convolve1d

from labctl.devices.bench_file import load_bench
from labctl.devices.levels import layer_pattern
from labctl.devices.registration import to_sensor
from labctl.errors import LabctlError
from labctl.optics.system import OpticalSystem
from labctl_drivers.sim import panels, surfaces
from labctl_drivers.sim.grid import SampleGrid
from labctl_drivers.sim.mount import Mount
from labctl_drivers.sim.optics import SimulatedOptics
from labctl_drivers.sim.settings import Simulation
from tests.sim.tables import CLEAN_CAMERA, EXACT, SIDE, difference, frame_of, intensity, lit, scene, small

FINE = 15
SHARP = {**EXACT, "crosstalk_px": 0}


def shown_rad(config, phases):
    return [layer_pattern(config, i, phase).levels * (2 * np.pi / 256) for i, phase in enumerate(phases)]


def brute_force(config, amplitude, phases_rad, widths_px=(0, 0), form="gaussian"):
    """The Fresnel integral as a plain sum over FINE x FINE points a pixel."""
    step_m, wavelength_m = config.neuron_pitch_um / 1e6 / FINE, config.wavelength_nm / 1e9
    field = np.kron(amplitude, np.ones((FINE, FINE)))
    for distance_mm, phase in zip(config.distances_mm, [*phases_rad, None], strict=True):
        scale = wavelength_m * distance_mm / 1e3
        rows, columns = (
            np.exp(1j * np.pi * np.subtract.outer(x, x) ** 2 / scale) * step_m / np.sqrt(scale)
            for x in (np.arange(count) * step_m for count in field.shape)
        )
        field = rows @ field @ columns
        if phase is not None:
            phase = np.kron(phase, np.ones((FINE, FINE)))
            for axis, width_px in enumerate(widths_px):
                if width_px:
                    x = np.arange(-4 * FINE, 4 * FINE + 1) / FINE / width_px
                    blur = np.exp(-(x**2) / 2 if form == "gaussian" else -np.sqrt(2) * np.abs(x))
                    phase = convolve1d(phase, blur / blur.sum(), axis, mode="constant")
            field = field * np.exp(1j * phase)
    return (np.abs(field) ** 2).reshape(config.neurons[0], FINE, -1, FINE).mean(axis=(1, 3))


def model(config, amplitude, phases):
    field = amplitude
    for hop, phase in zip(OpticalSystem.of(config.geometry()).kernels(), [*phases, 0], strict=True):
        field = hop.matrix(0) @ field @ hop.matrix(1).T * np.exp(1j * phase)
    return np.abs(field) ** 2


def rough_scene(config):
    amplitude, phases = scene(config, roughness_px=0.8)
    return np.sqrt(np.rint(amplitude**2 * 255) / 255), [1.5 * phase for phase in phases]


@pytest.mark.parametrize(
    ("widths_px", "form"), [((0, 0), "gaussian"), ((0.3, 0.3), "gaussian"), ((0.2, 0.5), "exponential")]
)
def test_agrees_with_a_brute_force_sum(widths_px, form):
    simulation = {**EXACT, "crosstalk_px": widths_px, "crosstalk_form": form, "samples_per_pixel": 6}
    config = small(simulation=simulation, neurons=(24, SIDE))
    amplitude, phases = rough_scene(config)
    found = intensity(config, amplitude, phases)
    error = difference(found, brute_force(config, amplitude, shown_rad(config, phases), widths_px, form))
    assert error < 0.02
    # The tolerance is fine enough to tell one crosstalk from another.
    assert difference(found, brute_force(config, amplitude, shown_rad(config, phases), (0.5, 0.2))) > 0.1


@pytest.mark.parametrize("distance_mm", [25, 400])
def test_agrees_at_distances_that_need_a_convolution(distance_mm):
    config = small(simulation=EXACT, distances_mm=[44.7, distance_mm, 44.7, distance_mm])
    hops = SimulatedOptics(config, Simulation.parse(config.simulation, ""))._route.hops
    assert [type(hop).__name__[0] for hop in hops] == list("FCFC")
    amplitude, phases = scene(config)
    truth = brute_force(config, amplitude, shown_rad(config, phases), (0.3, 0.3))
    assert difference(intensity(config, amplitude, phases), truth) < 0.02


def test_converges_with_sampling():
    amplitude, phases = rough_scene(small())
    frames = {
        samples: intensity(
            small(simulation={**CLEAN_CAMERA, "samples_per_pixel": samples}), amplitude, phases
        )
        for samples in (1, 3, 5, 9)
    }
    errors = [difference(frames[samples], frames[9]) for samples in (1, 3, 5)]
    assert errors == sorted(errors, reverse=True)
    assert errors[1] < 0.03
    assert errors[2] < 0.01


def test_ideal_bench_is_the_model_even_for_random_masks():
    config = load_bench("sim-ideal")
    amplitude, _ = scene(config)
    phases = np.random.default_rng(1).uniform(0, 2 * np.pi, (3, 200, 200))
    truth = model(config, amplitude, phases)
    with lit(config, phases) as bench:
        counts = frame_of(bench, amplitude, 0.005).counts[12:-12, 12:-12]
    assert difference(counts * truth.sum() / counts.sum(), truth) < 2e-3


def test_rough_masks_stray_further_from_the_model_than_smooth_ones():
    config = small(simulation=EXACT)
    errors = []
    for roughness_px in (3, 1, 0.3):
        amplitude, phases = scene(config, roughness_px)
        errors.append(difference(intensity(config, amplitude, phases), model(config, amplitude, phases)))
    assert 1.5 * errors[0] < errors[1] < errors[2] / 1.5


@pytest.mark.parametrize(
    ("layers", "changes"),
    [(1, {"wavelength_nm": 1064}), (2, {"distances_mm": [0, 30, 0]}), (4, {"neurons": (31, 20)})],
)
def test_any_geometry(layers, changes):
    places = [{"slm": "slm1", "left_px": 32 * index} for index in range(layers)]
    changes = {"layers": places, "distances_mm": [45] * (layers + 1), **changes}
    config = small("sim-ideal", CLEAN_CAMERA, **changes)
    amplitude, phases = scene(config)
    assert difference(intensity(config, amplitude, phases), model(config, amplitude, phases)) < 5e-3


@pytest.mark.parametrize(
    "region",
    [
        {"kind": "amplitude", "level_sets": "amplitude"},
        {"kind": "dmd", "magnification": 0.25},
        {"kind": "phase", "magnification": 0.5},
        {"kind": "amplitude", "flip_rows": True, "top_px": 3},
    ],
)
def test_each_kind_of_input_gives_the_field_asked_for(region):
    plain = small(simulation=SHARP, slm={"shape_px": (160, 160)})
    config = small(simulation=SHARP, slm={"shape_px": (160, 160)}, input=region)
    amplitude, phases = scene(config)
    assert difference(intensity(config, amplitude, phases), intensity(plain, amplitude, phases)) < 0.04


def test_a_folded_flipped_panel_with_its_own_response_does_what_a_row_does():
    row = small(simulation=SHARP)
    layers = [
        {"slm": "slm1", "left_px": 10 + 80 * index, "magnification": 0.5, "flip_columns": index == 1}
        for index in range(3)
    ]
    panel = {"shape_px": (96, 256), "phase_sign": -1, "two_pi_level": 220}
    folded = small(simulation={**SHARP, "samples_per_pixel": 2}, slm=panel, layers=layers)
    amplitude, phases = scene(row)
    assert difference(intensity(folded, amplitude, phases), intensity(row, amplitude, phases)) < 0.03


@pytest.mark.parametrize("turn", [{}, {"rotation_deg": 90}, {"rotation_deg": -20, "flip_rows": True}])
def test_the_camera_lies_where_its_registration_says(turn):
    registration = {"centre_px": (60.2, 70), "pixels_per_neuron": 2.3, **turn}
    config = small(simulation=SHARP, distances_mm=[0] * 4, camera={"registration": registration})
    amplitude = np.zeros((SIDE, SIDE))
    amplitude[4:7, 20:23] = 1
    with lit(config) as bench:
        counts = frame_of(bench, amplitude).counts
    centroid = [np.average(index, weights=counts) for index in np.indices(counts.shape)]
    assert centroid == pytest.approx(to_sensor(config.camera.registration, config.neurons, (5, 21)), abs=0.05)
    assert counts.sum() == pytest.approx(1e4 * 9 * 2.3**2, rel=0.01)


def test_the_preset_has_the_stated_imperfections():
    config = load_bench("sim")
    simulation = Simulation.parse(config.simulation, "")
    assert (simulation.crosstalk_px, simulation.settling_ms, simulation.camera.bits) == ((0.3, 0.3), 40, 12)
    assert all(hop.target.pitch_m <= 12e-6 for hop in SimulatedOptics(config, simulation)._route.hops)
    turns, strokes, shifts_px = np.arange(256) / 256, [], []
    for seed in range(20):
        drawn = simulation.changed(seed=seed)
        response = panels.phase_cells(config, drawn, config.layers[0], "layer 1").response
        stroke, bow = np.linalg.lstsq(np.c_[2 * np.pi * turns, np.sin(np.pi * turns)], response)[0]
        assert abs(bow) == pytest.approx(0.25, abs=1e-4)
        surface = surfaces.aberration_rad(drawn, "layer 1", SampleGrid((200, 200), 1), (200, 200))
        assert surface.std() == pytest.approx(0.3, rel=0.01)
        strokes.append(stroke)
        shifts_px += Mount.drawn(drawn, "layer 1").shift_px
    assert 0.04 < np.abs(np.array(strokes) - 1).max() <= 0.05
    assert 0.4 < np.abs(shifts_px).max() <= 0.5


@pytest.mark.parametrize(
    "error", ["stroke_error", "shift_px", "distance_error", "nonlinearity_rad", "aberration_rad"]
)
def test_each_hidden_error_reaches_the_camera_and_follows_the_seed(error):
    amplitude, phases = scene(small())
    one = {**EXACT, error: getattr(Simulation(), error)}
    without, first, again, other = (
        intensity(small(simulation=simulation), amplitude, phases)
        for simulation in (EXACT, one, one, {**one, "seed": 1})
    )
    assert np.array_equal(first, again)
    assert difference(first, without) > 2e-3
    assert difference(first, other) > 2e-3


def test_shifting_every_plane_alike_changes_nothing(monkeypatch):
    config = small(simulation={**EXACT, "shift_px": 0.5, "stop_margin_neurons": 12})
    amplitude, phases = scene(config)
    frames = []
    for shift_px in ((0, 0), (0.47, -0.3)):
        monkeypatch.setattr(
            Mount, "drawn", lambda *_, shift=shift_px: Mount(shift, 0, (False, False), (0, 0))
        )
        frames.append(intensity(config, amplitude, phases))
    # The stops stay behind, but little light meets such wide ones.
    assert difference(*frames) < 0.02


@pytest.mark.parametrize("side", [25, 31, 40, 50])
def test_with_no_registration_the_plane_is_centred_on_the_sensor(side):
    with lit(small(simulation=SHARP, neurons=(side, side))) as bench:
        counts = frame_of(bench, np.ones((side, side))).counts
    assert difference(counts[::-1, ::-1], counts) < 1e-3


def test_a_plane_too_large_to_simulate_is_refused_at_once():
    config = small(simulation={"samples_per_pixel": 16}, neurons=(1000, 1000), slm={"shape_px": (1000, 1000)})
    with pytest.raises(LabctlError, match="Lower samples_per_pixel"), lit(config):
        pass
