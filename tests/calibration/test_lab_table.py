"""The faults of a real lab, learned from frames alone, and what a twin knows of its own errors."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage, special

import labctl
from labctl.acquire.corrections import Corrections
from labctl.acquire.twin_change import changes_rad
from labctl.devices.bench import Bench
from labctl.devices.config import Registration
from labctl.devices.layout import Placement, resampled
from labctl.optics.geometry import Box
from labctl.optics.panel import sample_positions
from labctl.optics.panel_bands import Band, blended_field
from labctl.store.calibration import Calibration
from labctl.store.sensor_gain import SensorGain
from labctl.store.twin_parameters import SHARPEST_EDGE
from labctl_calibration.steps import optics
from labctl_calibration.twin.adaptation import Adaptation, Weights
from labctl_calibration.twin.adaptation_stages import coarse_stage, fine_stage
from labctl_calibration.twin.crosstalk import Crosstalk
from labctl_calibration.twin.forward_model import TwinOptics, twin_in_use
from labctl_calibration.twin.layer_ranges import LayerRanges
from labctl_calibration.twin.prediction import TwinNetwork
from labctl_calibration.twin.sensor import stored_gain
from labctl_calibration.twin.uncertainty import predicted
from labctl_drivers.sim import cover_glass
from labctl_drivers.sim.mount import Mount
from labctl_drivers.sim.settings import Simulation
from tests.calibration.tables import SIDE, small

SENSOR = (110, 120)


def small_lab():
    """On so small a plane, a panel must be met more steeply for its edge to move as far."""
    camera = {"shape_px": SENSOR, "placement": {"centre_px": (54.5, 59.5)}, "dust_specks": 4}
    faults = {"shift_px": 6, "aberration_rad": 0.5, "incidence_deg": (10, 14), "camera": camera}
    return small("sim-lab", simulation=faults)


def test_the_twin_learns_a_labs_faults_and_takes_more_probes_while_it_is_poor(monkeypatch):
    config = small_lab()
    simulation = Simulation.parse(config.simulation, "")
    monkeypatch.setattr(optics, "good_reading_error", lambda neurons: 0)
    monkeypatch.setattr(optics, "MOST_REPEATS", 1)
    with Bench(config) as bench:
        done = labctl.calibrate(bench)
        found = Calibration.in_use_on(bench)
    assert done.results[-1].frames > 4 * len(optics.schedules.TWIN.textures)
    assert found.model.reading_error < 0.05

    assert np.abs(found.model.asymmetry)[..., 0] == pytest.approx(simulation.crosstalk_asymmetry, abs=0.1)
    for number, region in enumerate(config.layers, start=1):
        down, across = found.layout.planes[number].scales
        true_share = Mount.of_panel(simulation, f"layer {number}", region).foreshortening[1]
        assert across / down == pytest.approx(true_share, abs=0.008)
    # A stroke that reaches ±5 % varies by about 2 % rms.
    assert np.linalg.norm(found.model.stroke_maps(), axis=(1, 2)) == pytest.approx(0.022, abs=0.012)

    middle = Box(35, 40, 40, 40)
    true_gain = cover_glass.transmission(simulation, SENSOR, 1.37)[middle.slices]
    # What is as smooth as the beam's own profile cannot be told from it.
    true_detail, left = (
        np.log(gain) - ndimage.gaussian_filter(np.log(gain), 8)
        for gain in (true_gain, true_gain / found.sensor_gain.at_pixels(middle))
    )
    assert left.std() < 0.5 * true_detail.std()


def test_an_even_sensor_gets_no_gain_map_and_a_good_twin_no_more_probes(calibrated):
    with Bench(calibrated) as bench:
        found = Calibration.in_use_on(bench)
    assert found.sensor_gain is None
    assert found.model.ripples is None
    assert found.model.reading_error < 0.03


def test_a_rising_edge_is_drawn_wider_than_a_falling_one():
    width = 0.3
    asymmetry = 0.2
    gaussians = torch.tensor([math.log(width - SHARPEST_EDGE)] * 2 + [0.0])
    positions = sample_positions(160, 16)
    (across,) = Crosstalk(gaussians[None], torch.tensor([[asymmetry, 0]])).bands(positions[None], 16, [True])
    one_row = Band(torch.zeros(1, 1, dtype=torch.int64), torch.ones(1, 1))
    cells = torch.zeros(1, 1, 18)
    cells[..., 5:13] = 1
    drawn_rad = blended_field(cells, one_row, across, reads_steps=True).angle()[0].numpy()
    rising = special.ndtr((positions.numpy() + 4) / (width * (1 + asymmetry)))
    falling = special.ndtr((positions.numpy() - 4) / (width * (1 - asymmetry)))
    # A blur that is the same on both edges misses by 0.05.
    assert drawn_rad == pytest.approx(rising - falling, abs=0.012)


def test_a_stretched_plane_is_resampled_along_each_axis_by_its_own_scale():
    rows, columns = np.indices((21, 21)) - 10.0
    stretched = Placement(stretch=0.02)
    inside = np.s_[2:-2, 2:-2]
    assert resampled(rows, Placement(), stretched, order=1)[inside] == pytest.approx(1.02 * rows[inside])
    assert resampled(columns, Placement(), stretched, order=1)[inside] == pytest.approx(
        0.98 * columns[inside]
    )


def test_a_stored_gain_stays_on_the_sensor_when_the_output_plane_moves():
    gain = np.exp(ndimage.gaussian_filter(np.random.default_rng(0).standard_normal((20, 20)), 2))
    then = Registration(centre_px=(50, 50), pixels_per_neuron=2)
    now = then.changed(centre_px=(56, 50))
    moved = stored_gain(SensorGain.from_array(gain, then), now, (20, 20))
    assert moved[:-3] == pytest.approx(gain[3:], rel=1e-3)


@pytest.fixture
def corrections(calibrated):
    with Bench(calibrated) as bench:
        return Corrections.of(bench)


def with_model(corrections, **changes):
    calibration = corrections.calibration
    corrections.calibration = calibration.changed(model=calibration.model.changed(**changes))
    return corrections


def test_a_poorer_twin_promises_less_and_less_surely(corrections):
    mask = labctl.load_mask("m")
    split = mask.held_out.validation
    network = TwinNetwork.deployed(corrections, mask, (28, 28))
    noises = network.expected_noises(corrections, split)
    intensities = network.read(split.images).intensities
    good, poor = (
        predicted(network, with_model(corrections, reading_error=error), split, noises, intensities)
        for error in (0.005, 0.25)
    )
    assert good.interval[0] < good.accuracy < good.interval[1]
    assert poor.accuracy < good.accuracy - 0.02
    assert np.diff(poor.interval) > 2 * np.diff(good.interval)


def test_a_poorer_twin_trains_with_more_noise(corrections):
    mask = labctl.load_mask("m")
    stage = fine_stage(mask.geometry, mask.phase_rad, crosstalk=0.3, effort=1)
    noises = []
    for error in (0, 0.1):
        adaptation = Adaptation(
            corrections=with_model(corrections, reading_error=error),
            geometry=mask.geometry,
            train=mask.held_out.validation,
            kept={},
            effort=1,
            seed=0,
            device="cpu",
            progress=print,
        )
        recipe = adaptation.recipe(stage, Weights(mask.phase_rad, {}, temperature=17))
        assert recipe.temperature == 17
        noises.append(recipe.reading_noise)
    assert noises[0] == stage.recipe.reading_noise
    assert noises[1] > 0.1


def test_a_brighter_middle_of_the_beam_does_not_raise_the_efficiency(corrections):
    flat = labctl.load_mask("m")
    whole_plane = flat.geometry.changed(detectors=[(0, 0, SIDE // 2, SIDE), (SIDE // 2, 0, SIDE // 2, SIDE)])
    flat = replace(flat, geometry=whole_plane, phase_rad=0 * flat.phase_rad, readings={}, held_out=None)
    images = labctl.load_mask("m").held_out.validation.images[:4]
    profile = np.zeros_like(corrections.calibration.model.profile)
    shares = []
    for curvature in (0, -0.25):
        profile[0, [2, 0], [0, 2]] = curvature
        network = TwinNetwork.deployed(with_model(corrections, profile=profile.tolist()), flat, (28, 28))
        shares.append(network.read(images).shares.sum(axis=1))
    # Against an even beam's power it would be several times as much.
    assert shares[1] == pytest.approx(shares[0], rel=0.15)


def test_half_samples_are_used_only_where_they_cut_no_detector(corrections):
    mask = labctl.load_mask("m")
    drives = LayerRanges(corrections).drives(torch.tensor(corrections.layers(mask)[1]))
    pixels = torch.tensor(mask.held_out.validation.images[:4]) / 255

    def read(top, samples):
        geometry = mask.geometry.changed(detectors=[(top, 8, 12, 12), (28, 28, 12, 12)])
        twin = TwinOptics(twin_in_use(corrections), geometry, (28, 28), samples)
        transmission = twin.transmission(twin.cells(drives))
        return twin.samples, twin.path.readings(transmission, twin.path.first.source.encode(pixels), {})

    samples, readings = read(top=8, samples=1.5)
    assert samples == 1.5
    assert readings == pytest.approx(read(top=8, samples=2)[1], rel=0.06)
    assert read(top=9, samples=1.5)[0] == 2


@pytest.mark.parametrize(
    ("name", "shape", "cause"),
    [
        ("asymmetry", (2, 2, 2), "the crosstalk"),
        ("stroke_map", (2, 5, 5), "the panels' responses"),
        ("ripples", (3, 2, 12, 12), "the aberrations"),
    ],
)
def test_a_change_of_a_labs_fault_counts_against_an_adapted_mask(corrections, name, shape, cause):
    then = corrections.calibration
    now = with_model(corrections, **{name: np.full(shape, 0.5).tolist()}).calibration
    changes = changes_rad(labctl.load_mask("m"), then, now, corrections.config)
    assert changes.pop(cause) > 0.03
    assert max(changes.values()) < 1e-3


def test_a_rough_mask_gets_more_fine_steps_and_a_random_one_starts_flat():
    geometry = labctl.geometry_for(10, small())
    random_rad = np.random.default_rng(0).uniform(0, math.tau, geometry.phase_shape).astype(np.float32)
    smooth, rough = (
        fine_stage(geometry, share * random_rad, crosstalk=0.3, effort=1) for share in (0.3, 0.55)
    )
    assert rough.recipe.steps > 2 * smooth.recipe.steps
    assert coarse_stage(geometry, random_rad, crosstalk=0.3).starts_flat
    assert not coarse_stage(geometry, 0.55 * random_rad, crosstalk=0.3).starts_flat
