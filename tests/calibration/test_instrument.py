"""The bench as an instrument, and the output fields of the model and the twin."""

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

import labctl
from labctl import LabctlError
from labctl.devices.bench import Bench
from tests.calibration.tables import SIDE, small

ROWS, COLUMNS = np.indices((SIDE, SIDE)) - (SIDE - 1) / 2


def relative_error(values, truth):
    return np.linalg.norm(values - truth) / np.linalg.norm(truth)


def smooth_phases(*shape, rms_rad=1.0):
    values = gaussian_filter(np.random.default_rng(0).standard_normal(shape), 3, axes=(-2, -1))
    return (rms_rad * values / values.std()).astype(np.float32)


def test_a_lens_off_centre_focuses_where_the_rays_say(calibrated):
    """The table's planes are flipped and shifted, and one of its panels runs backwards."""
    rad_per_neuron2 = np.pi * 36e-6**2 / (532e-9 * 0.134)
    lens_rad = -rad_per_neuron2 * ((ROWS - 6.5) ** 2 + (COLUMNS + 9.5) ** 2)
    with Bench(calibrated) as bench:
        with labctl.open_instrument(bench) as table:
            plain = table.take_frame()
            table.show_phase(lens_rad, layer=1)
            focused = table.take_frame()
            too_long = table.take_frame(plain.exposure_s)
            table.show_amplitude(np.full(table.shape, 0.5))
            dimmed = table.take_frame(average=2)
        assert not bench.shutter.is_open()
    assert np.unravel_index(focused.counts.argmax(), focused.counts.shape) == (30, 14)
    assert focused.exposure_s < plain.exposure_s / 4
    assert not focused.saturated
    assert too_long.saturated
    assert np.isnan(too_long.counts[30, 14])
    assert 0.2 < dimmed.counts_per_s.max() / focused.counts_per_s.max() < 0.36


def test_the_twin_gives_the_frame_that_the_table_does_and_the_model_does_not(calibrated):
    phase_rad = smooth_phases(2, SIDE, SIDE, rms_rad=2)
    amplitude = np.exp(-((ROWS - 4) ** 2 + COLUMNS**2) / 500)
    with Bench(calibrated) as bench:
        twin = labctl.twin_of(bench)
        with labctl.open_instrument(bench) as table:
            table.show_phase(torch.tensor(phase_rad, requires_grad=True))
            table.show_amplitude(amplitude)
            seen = table.take_frame().counts_per_s
    expected = twin.intensity(phase_rad, amplitude).numpy()
    ideal = labctl.model_of(calibrated).intensity(phase_rad, amplitude).numpy()
    assert relative_error(twin.counts_per_s * expected, seen) < 0.2
    assert relative_error(ideal * seen.sum() / ideal.sum(), seen) > 0.3
    assert relative_error(twin.field(phase_rad, amplitude).abs().square().numpy(), expected) < 0.2


def test_the_twins_gradient_is_the_slope_of_its_values(calibrated):
    with Bench(calibrated) as bench:
        twin = labctl.twin_of(bench)
    phase_rad = torch.tensor(smooth_phases(2, SIDE, SIDE, rms_rad=0.5), requires_grad=True)

    def in_middle(phases):
        return twin.intensity(phases)[20:28, 16:24].sum()

    in_middle(phase_rad).backward()
    step = 0.2 * phase_rad.grad / phase_rad.grad.abs().max()
    change = in_middle(phase_rad.detach() + step) - in_middle(phase_rad.detach() - step)
    assert float(change) == pytest.approx(float(2 * (phase_rad.grad * step).sum()), rel=0.15)


@pytest.mark.parametrize("lens_m", [None, 0.03])
def test_the_models_field_is_the_fresnel_integral(lens_m):
    """A lens right behind the layer leaves a curvature on the output that its samples cannot hold."""
    distance_m = 0.2
    lenses = [{"after_layer": 1, "distance_m": 0, "focal_length_m": lens_m}] if lens_m else []
    geometry = labctl.geometry_for(2, shape=(SIDE, SIDE), distances_m=(0, distance_m), lenses=lenses)
    places_m = ROWS[:, 0] * geometry.pitch_m
    fine_m = (np.arange(8 * SIDE) - (8 * SIDE - 1) / 2) * geometry.pitch_m / 8

    def along_one_axis(x_m):
        return np.exp(-((x_m / 3e-4) ** 2) + 3e3j * x_m)

    kernel = np.exp(1j * np.pi * (places_m[:, None] - fine_m) ** 2 / (geometry.wavelength_m * distance_m))
    lens = np.exp(-1j * np.pi * fine_m**2 / (geometry.wavelength_m * (lens_m or np.inf)))
    line = kernel @ (lens * along_one_axis(fine_m)) * geometry.pitch_m / 8
    truth = np.outer(line, line) / (geometry.wavelength_m * distance_m)
    start = np.outer(along_one_axis(places_m), along_one_axis(places_m))
    field = labctl.model_of(geometry).field(np.angle(start), np.abs(start)).numpy()
    shared = np.exp(1j * np.angle(np.vdot(field, truth)))
    assert relative_error(field * shared, truth) < 0.03


def test_an_inputs_phase_acts_as_that_of_a_layer_on_it():
    model = labctl.model_of(labctl.geometry_for(2, shape=(SIDE, SIDE), distances_m=(0, 0.1)))
    phases_rad = smooth_phases(3, SIDE, SIDE)
    fields = model.field(np.zeros((1, SIDE, SIDE)), input_phase_rad=phases_rad)
    assert relative_error(fields[2].numpy(), model.field(phases_rad[2]).numpy()) < 1e-4


def test_a_masks_output_plane_has_its_readings_on_the_detectors(calibrated):
    mask = labctl.load_mask("m")
    planes = labctl.output_planes(mask, mask.held_out.test.images[:20])
    sums = np.array([planes[:, *box.slices].sum(axis=(1, 2)) for box in mask.geometry.detectors]).T
    stored = mask.readings["test"][:20]
    assert sums / sums.sum(1, keepdims=True) == pytest.approx(stored / stored.sum(1, keepdims=True), abs=1e-4)


def test_what_cannot_be_shown_is_refused_by_its_cause(calibrated):
    flat = np.zeros((SIDE, SIDE))
    with Bench(calibrated) as bench, labctl.open_instrument(bench) as table:
        refusals = {
            "Say which shows this phase": lambda: table.show_phase(flat),
            "numbered from 1 to 2": lambda: table.show_phase(flat, layer=0),
            r"has the shape \(47, 48\)": lambda: table.show_phase(flat[1:], layer=1),
            "not finite": lambda: table.show_phase(flat + np.nan, layer=1),
            "must be real": lambda: table.show_amplitude(flat + 1j),
            "run from 0 to 1": lambda: table.show_amplitude(flat + 255),
            "cannot show a phase": lambda: table.show_input_phase(flat),
            "not for 50 s": lambda: table.take_frame(50),
        }
        for cause, call in refusals.items():
            with pytest.raises(LabctlError, match=cause):
                call()
    with Bench(small(name="new")) as bench:
        with pytest.raises(LabctlError, match="labctl calibrate"), labctl.open_instrument(bench):
            pass
        with pytest.raises(LabctlError, match="has no twin"):
            labctl.twin_of(bench)
