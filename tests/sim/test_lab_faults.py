"""The faults of a real lab's table, each against a truth that shares no code with the simulator."""

import numpy as np
import pytest

from labctl.devices.bench import Bench
from labctl.devices.bench_file import load_bench
from labctl.errors import LabctlError
from labctl_drivers.sim import panels, surfaces
from labctl_drivers.sim.grid import SampleGrid
from labctl_drivers.sim.screen import PhaseScreen
from labctl_drivers.sim.settings import Simulation
from tests.calibration.tables import merged
from tests.sim.tables import EXACT, SIDE, difference, frame_of, intensity, lit, small
from tests.sim.test_optics import rough_scene, shown_rad

FINE = 20
# Its first layer is turned by nearly the whole of `rotation_deg`.
SEED = 0
SHARP = {**EXACT, "crosstalk_px": 0}
WHITE = np.ones((SIDE, SIDE))


def summed(config, amplitude, phases_rad, share=1.0, gap_px=0.0, radius_m=np.inf):
    """The Fresnel integral as a plain sum, between planes whose columns the beam sees at `share` of their
    width. Each pixel has FINE x FINE points, and a dark rim."""
    step_m = config.neuron_pitch_um / 1e6 / FINE
    scale_m2 = config.wavelength_nm / 1e9 * config.distances_mm[0] / 1e3
    points = np.arange(SIDE * FINE) + 0.5 - SIDE * FINE / 2
    kernel = np.exp(1j * np.pi * (np.subtract.outer(points, points) * step_m) ** 2 / scale_m2)
    kernel = (kernel * step_m / np.sqrt(scale_m2)).astype(np.complex64)
    # Each point's pixel, counted from a border of level 0.
    rows, columns = (np.floor(points / FINE / each + SIDE / 2 + 1).astype(int) for each in (1, share))
    is_open = (0.5 - np.abs(points / FINE % 1 - 0.5) > gap_px / 2) / (1 - gap_px)
    beam = np.exp(1j * np.pi * (points * step_m) ** 2 / (config.wavelength_nm / 1e9 * radius_m))
    field = np.outer(beam, beam)
    for plane in [np.pad(amplitude, 1), *(np.exp(1j * np.pad(phase, 1)) for phase in phases_rad)]:
        field = field * plane[np.ix_(rows, columns)] * np.outer(is_open, is_open)
        field = kernel @ field.astype(np.complex64) @ kernel
    return (np.abs(field) ** 2).reshape(SIDE, FINE, SIDE, FINE).mean(axis=(1, 3))


@pytest.mark.parametrize(
    ("settings", "truth"),
    [
        ({"light": {"wavefront_radius_m": 0.5}}, {"radius_m": 0.5}),
        ({"light": {"wavefront_radius_m": -0.5}}, {"radius_m": -0.5}),
        ({"incidence_deg": 15}, {"share": np.cos(np.radians(15))}),
        ({"fill_factor": 0.81, "samples_per_pixel": 5}, {"gap_px": 0.1}),
    ],
)
def test_a_fault_changes_the_light_as_the_fresnel_integral_says(settings, truth):
    config = small(simulation=merged(SHARP, settings))
    amplitude, phases = rough_scene(config)
    found = intensity(config, amplitude, phases)
    # The least of these faults changes the light by 14 %.
    assert difference(found, summed(config, amplitude, shown_rad(config, phases), **truth)) < 0.05


def test_the_gaps_of_a_turned_panel_stay_between_its_pixels():
    """Behind stripes of 0 and π, all the unturned light comes from the blurred edges, which gaps darken."""

    def zero_order(**settings):
        config = small(simulation={**EXACT, **settings})
        simulation = Simulation.parse(config.simulation, "")
        cells = panels.phase_cells(config, simulation, config.layers[0], "layer 1")
        cells.show((np.indices((96, 128))[1] % 2 * 128).astype(np.uint8), 0)
        grid = SampleGrid((3 * SIDE, 3 * SIDE), 12e-6)
        return np.abs(PhaseScreen(cells, simulation, grid, None).at(np.inf, 0, pack=np.asarray).mean())

    square = zero_order(fill_factor=0.7) / zero_order()
    turned = zero_order(fill_factor=0.7, rotation_deg=2, seed=SEED) / zero_order(rotation_deg=2, seed=SEED)
    assert square < 0.92
    assert turned == pytest.approx(square, abs=0.01)


def test_the_stroke_varies_smoothly_by_its_share_either_way():
    config = small(simulation={**EXACT, "stroke_variation": 0.05})
    cells = panels.phase_cells(config, Simulation.parse(config.simulation, ""), config.layers[0], "layer 1")
    cells.show(np.full((96, 128), 128, np.uint8), 0)
    border = (cells.shape[0] - SIDE) // 2
    shares = cells.at(np.inf)[border:-border, border:-border] / np.pi
    assert (shares.min(), shares.max()) == pytest.approx((0.95, 1.05), abs=1e-4)
    assert np.abs(np.gradient(shares)).max() < 0.015


def test_a_backplane_is_mostly_defocus_and_astigmatism():
    simulation = Simulation.parse(load_bench("sim-lab").simulation, "")
    surface = surfaces.aberration_rad(simulation, "layer 2", SampleGrid((200, 200), 1), (200, 200)).ravel()
    down, across = np.indices((200, 200)).reshape(2, -1) - 99.5
    quadratics = np.column_stack([down**0, down**2, down * across, across**2])
    fitted = quadratics @ np.linalg.lstsq(quadratics, surface)[0]
    assert surface.std() == pytest.approx(1.5, rel=0.01)
    assert fitted.var() / surface.var() == pytest.approx(0.8, abs=0.01)


def gain_of(**camera):
    sensor = {"placement": {"centre_px": (63.5, 63.5), "pixels_per_neuron": 4}, "shape_px": (128, 128)}
    frames = []
    for settings in (sensor | camera, sensor):
        with lit(small(simulation=merged(EXACT, {"camera": settings}))) as bench:
            frames.append(frame_of(bench, WHITE).counts)
    return frames[0] / frames[1]


def test_fringes_have_their_depth_and_their_period():
    gain = gain_of(fringe_depth=0.12, fringe_period_neurons=5)
    assert (gain.min(), gain.max()) == pytest.approx((0.88, 1.12), abs=0.01)
    peak = np.unravel_index(np.abs(np.fft.fft2(gain - 1, (1024, 1024))).argmax(), (1024, 1024))
    assert 1 / np.hypot(*np.fft.fftfreq(1024)[list(peak)]) == pytest.approx(20, rel=0.03)


def test_dust_darkens_small_spots_and_nothing_else():
    gain = gain_of(dust_specks=4, dust_radius_neurons=1)
    assert gain.max() == 1
    assert 0.3 < gain.min() < 0.8
    assert np.mean(gain < 0.99) < 0.06


def test_room_light_grows_with_the_exposure_behind_a_closed_shutter():
    with Bench(small(simulation=merged(EXACT, {"light": {"room_light": 0.03}}))) as bench:
        assert np.unique(frame_of(bench, WHITE, 1e-3).counts) == [300]
        assert np.unique(frame_of(bench, WHITE, 4e-3).counts) == [1200]


def test_sim_lab_has_the_misalignments_of_sim_harsh_and_types_none_of_its_faults():
    lab = load_bench("sim-lab")
    harsh = load_bench("sim-harsh")
    for key in ("shift_px", "rotation_deg", "distance_error", "random_orientations", "wander_px", "stroke"):
        assert lab.simulation[key] == harsh.simulation[key]
    assert lab.hardware() == harsh.hardware()
    assert lab.shutter is None


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"incidence_deg": [10, 5]}, "incidence_deg: give the smallest angle first"),
        ({"light": {"wavefront_radius_m": 0}}, "wavefront_radius_m: a radius cannot be 0"),
        ({"fill_factor": 93}, "fill_factor"),
    ],
)
def test_an_impossible_fault_is_refused_by_its_key(settings, cause):
    with pytest.raises(LabctlError, match=cause):
        Simulation.parse(settings, "")
