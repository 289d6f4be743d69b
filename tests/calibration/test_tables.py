"""Calibrating tables with lenses, prints, few levels or a phase input, against what the simulator hides."""

import re

import numpy as np
import pytest
import torch

import labctl
from labctl import LabctlError
from labctl.acquire.imager import Imager
from labctl.acquire.patterns import even_input, plain_beam, smooth_noise
from labctl.acquire.probe_scenes import Texture, random_drives
from labctl.api.calibrating import check_drift
from labctl.devices.bench import Bench
from labctl.devices.config import Registration
from labctl.devices.layout import Layout, Placement
from labctl.devices.levels import drive_pattern
from labctl.devices.prints import mount_prints
from labctl.devices.registration import sensor_matrix
from labctl.optics.fused.hops import hop_steps
from labctl.optics.fused.steps import Screen
from labctl.optics.step_light import light_along
from labctl.store.calibration import Calibration
from labctl.store.calibrations import list_results
from labctl_calibration.twin.model import Resolution, Twin
from labctl_drivers.sim import panels
from labctl_drivers.sim.settings import Simulation
from tests.calibration.tables import SIDE, merged, mounts, offset_error_px, small

# This lens fits the angles of the neurons exactly onto a plane of their size.
FOCAL_MM = SIDE * 0.036**2 / 532e-6
CAMERA = {"centre_px": (54.5, 59.5), "pixels_per_neuron": 1.5}


def table(camera=CAMERA, **changes):
    simulation = {"seed": 1, "camera": {"shape_px": (110, 120)}}
    return small("sim", **merged({"camera": {"registration": camera}, "simulation": simulation}, changes))


def lens(after_layer):
    return {"after_layer": after_layer, "distance_mm": FOCAL_MM, "focal_length_mm": FOCAL_MM}


def moves_in(calibrated):
    """The advice, apart from the twin's own error, which is large at these tests' low effort."""
    return [sentence for sentence in calibrated.advice if not sentence.startswith("The twin misses")]


def mount_random_prints(config, seed):
    rng = np.random.default_rng(seed)
    mount_prints(config, np.array([3 * smooth_noise(rng, config.neurons, 2) for _ in config.layers]))


def test_the_twins_system_gives_its_own_light_through_lenses_irises_tilts_and_prints():
    config = table(
        distances_mm=[0, 67, 2 * FOCAL_MM],
        layers=[{"slm": "slm1", "incidence_deg": (0, 10), "neurons": (40, 44)}, {"fixed": "any"}],
        lenses=[lens(2)],
        irises=[{"after_layer": 1, "distance_mm": 30, "diameter_mm": 1.5}],
        output={"neuron_pitch_um": 30},
    )
    layout = Layout(planes=(Placement(),) * 3, camera=Registration(**CAMERA))
    drives, amplitudes = torch.rand(2, 2, SIDE, SIDE, generator=torch.Generator().manual_seed(0))
    resolution = Resolution(samples=2)
    fitted = Twin(config, layout)
    as_typed = fitted(drives, amplitudes, resolution)
    fitted.distance_error += torch.tensor([-0.02, 0.03, 0.02])
    moved = fitted(drives, amplitudes, resolution)
    assert (moved - as_typed).norm() > 0.05 * moved.norm()

    stored = Twin(config, layout, fitted.fitted())
    steps = [step for kernel in stored.system(2).kernels() for step in (Screen(), *hop_steps(kernel))]
    beam, *optics = stored.fixed_optics(2)
    cells = stored.responses.layer_cells(drives)
    layers = [
        panel.transmission(each) for panel, each in zip(stored.panels(resolution, optics), cells, strict=True)
    ]
    rows, columns = (band.matrix(SIDE + 2)[:, 1:-1] for band in stored.input_bands(2))
    fields = (rows @ amplitudes @ columns.T).to(torch.complex64)
    light = light_along(stored.grid_shape(2), steps, stored.device)(fields, [beam, *layers])
    assert (light.abs().square() - moved).norm() < 1e-3 * moved.norm()


def test_a_camera_at_the_focus_is_centred_on_it_and_the_panels_sign_is_found():
    config = table(
        distances_mm=[40, 2 * FOCAL_MM],
        layers=[{"slm": "slm1"}],
        lenses=[lens(1)],
        camera={"centre_px": (50, 50), "pixels_per_neuron": 1.4},
        simulation={
            "shift_px": 3,
            "random_orientations": True,
            "unmodulated": 0.05,
            "camera": {"placement": CAMERA},
        },
    )
    with Bench(config) as bench:
        found = labctl.calibrate(bench, ["response"], effort=0.6)
        with plain_beam(bench):
            imager = Imager(bench, None)
            (frame,) = imager.raw([even_input(config, 0.2)], imager.within_range(2e-3))
    camera = found.calibration.layout.camera
    assert camera.centre_px == pytest.approx(
        np.unravel_index(frame.counts.argmax(), frame.counts.shape), abs=1
    )
    assert camera.pixels_per_neuron == pytest.approx(1.5, rel=0.015)
    assert offset_error_px(config, found.calibration) < 0.2
    true_rad = panels.phase_cells(
        config, Simulation.parse(config.simulation, ""), config.layers[0], "any"
    ).response
    assert true_rad[-1] < 0
    assert found.calibration.responses["slm1"].phase_rad[-1] < -5


def test_prints_are_found_and_the_advice_brings_them_into_line_as_a_mirrored_camera_shows_it():
    camera = CAMERA | {"flip_columns": True, "rotation_deg": 90}
    changes = {"layers": [{"fixed": "any"}] * 2, "camera": camera}
    config = table(**changes, simulation={"print_shift_neurons": 3, "crosstalk_px": 0})
    mount_random_prints(config, seed=0)
    with Bench(config) as bench:
        found = labctl.calibrate(bench, effort=0.4)
        assert check_drift(bench) < 0.03
    # The mounts are drawn in proportion to the largest shift, which is 0.5 for panels.
    true = np.array([mount.shift_px for mount in mounts(config)[1:]]) * 3 / 0.5
    true -= true.mean(axis=0)
    assert np.abs(true).min() > 0.5
    positions = [plane.position for plane in found.calibration.layout.planes[1:]]
    assert np.abs(positions - true).max() < 0.2

    for number, (sentence, position) in enumerate(zip(moves_in(found), true, strict=True), start=1):
        down_mm, right_mm = sensor_matrix(Registration(**camera)) @ -position / 1.5 * 0.036
        ways = ("down" if down_mm > 0 else "up", "right" if right_mm > 0 else "left")
        words = rf"Move layer {number} by (\S+) mm {ways[0]} and (\S+) mm to the {ways[1]}, as the camera's"
        lengths_mm = np.array(re.match(words, sentence).groups(), float)
        assert lengths_mm == pytest.approx(np.abs([down_mm, right_mm]), abs=0.2 * 0.036)

    with Bench(table(**changes, simulation={"print_shift_neurons": 0, "crosstalk_px": 0})) as bench:
        assert check_drift(bench) > 0.2
        mount_random_prints(config, seed=1)
        with pytest.raises(LabctlError, match=r"other prints.*labctl calibrate --refresh"):
            check_drift(bench)
        assert moves_in(labctl.calibrate(bench, refresh=True, effort=0.5)) == []
        assert check_drift(bench) < 0.03


def test_probes_hold_the_levels_that_a_panel_of_few_bits_shows():
    config = table(slms={"slm1": {"bits": 2}})
    ((few, many),) = random_drives(config, np.random.default_rng(0), [Texture(width=2, span=1)])
    assert np.unique(few).tolist() == [0, 85, 170, 255]
    assert np.array_equal(drive_pattern(config, 0, few / 255).levels * 85, few)
    assert len(np.unique(many)) > 200


def test_the_phase_of_an_input_is_measured_with_its_sign_behind_a_two_bit_layer():
    config = table(
        distances_mm=[67, 67],
        input={"kind": "phase"},
        layers=[{"slm": "slm1"}],
        slms={
            "input": {"pitch_um": 9, "shape_px": (256, 256), "phase_sign": -1},
            "slm1": {"bits": 2},
        },
        simulation={"samples_per_pixel": 1, "random_orientations": True},
    )
    with Bench(config) as bench:
        found = labctl.calibrate(bench, ["response"], effort=0.5).calibration
    simulation = Simulation.parse(config.simulation, "")
    true_rad = panels.phase_cells(config, simulation, config.input, "any").response
    assert np.std(found.input_phase.phase_at_levels(255) - true_rad) < 0.1
    true_rad = panels.phase_cells(config, simulation, config.layers[0], "any").response
    assert np.std(found.responses["slm1"].phase_at_levels(3) - true_rad) < 0.1
    assert Calibration.from_document(found.document).input_phase == found.input_phase


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"layers": [{"slm": "slm1"}, {"fixed": "any"}]}, "holder of layer 2.*labctl deploy --mask NAME"),
        ({"layers": [{"fixed": "any"}] * 2, "camera": None}, r"starts from \[camera.registration\]"),
        ({"distances_mm": [67, 67, 0]}, "Layer 2 of bench small is imaged onto the camera"),
        (
            {"layers": [{"slm": "slm1"}, {"slm": "slm2", "neurons": (24, 24), "neuron_pitch_um": 72}]},
            "finer detail",
        ),
    ],
)
def test_a_table_that_cannot_be_calibrated_is_refused_before_any_step(changes, message):
    with Bench(table(**changes)) as bench, pytest.raises(LabctlError, match=message):
        labctl.calibrate(bench)
    assert list_results() == []
