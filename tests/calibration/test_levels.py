"""Mending a panel's response costs no accuracy, even where its error happened to offset its crosstalk."""

import math
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import labctl
from labctl.acquire.corrections import LEVELS, Corrections
from labctl.devices.bench import Bench
from labctl.devices.config import BenchConfig
from labctl.devices.layout import Placement
from labctl.optics.crosstalk import compensate_crosstalk
from labctl.store.calibration import Calibration, Curve
from labctl.store.mask import Mask
from tests.calibration.tables import SIDE, aligned_by_hand, is_worse, merged


def test_a_mask_trained_without_crosstalk_gains_from_the_measured_response():
    config = aligned_by_hand(layers=1, pixels_per_neuron=1, seed=204)
    labctl.train("demo", "smooth", name="m", bench=config, steps=100, basis_size=(24, 40))
    right = {}
    with Bench(config) as bench:
        labctl.calibrate(bench, effort=0.5)
        for level in LEVELS:
            measured = labctl.measure("m", bench, images=200, corrections=level)
            right[level] = measured.bench_readings.argmax(axis=1) == measured.labels
    for lower, higher in pairwise(LEVELS):
        assert not is_worse(right[higher], right[lower])
    assert is_worse(right["registration"], right["response"])


def error_of_light(asked_rad, wanted_rad, widths):
    """The share of the light within the model's angles that is not the wanted field, on a fine grid."""
    samples = 9
    fine_rad = np.kron(asked_rad, np.ones((samples, samples)))
    field = np.exp(1j * ndimage.gaussian_filter(fine_rad, samples * np.array(widths)))
    spectrum = np.fft.fft2(np.roll(field, -(samples // 2), axis=(0, 1)))
    rows, columns = (np.rint(np.fft.fftfreq(side) * side).astype(int) for side in asked_rad.shape)
    passed = np.fft.ifft2(spectrum[np.ix_(rows, columns)])
    overlap = np.mean(passed * np.exp(-1j * wanted_rad))
    return 1 - abs(overlap) ** 2 / np.mean(abs(passed) ** 2)


@pytest.mark.parametrize("end_rad", [6.3, -6.3])
@pytest.mark.parametrize("widths", [(0.12, 0.12), (0.2, 0.4)])
def test_compensated_phases_stay_in_the_stroke_and_give_light_nearer_to_the_models(widths, end_rad):
    rows, columns = np.mgrid[-16:16, -20:20]
    wanted_rad = np.sign(end_rad) * ((rows**2 + columns**2) / 40 % math.tau)
    asked_rad = compensate_crosstalk(wanted_rad, widths, end_rad)
    assert 0 <= (asked_rad / end_rad).min() <= (asked_rad / end_rad).max() <= 1 + 1e-6
    assert error_of_light(asked_rad, wanted_rad, widths) < 0.9 * error_of_light(
        wanted_rad, wanted_rad, widths
    )


@pytest.mark.parametrize("stroke_rad", [5.8, 6.7])
def test_a_flatness_image_leaves_the_jumps_in_the_same_places_at_every_level(tmp_path, stroke_rad):
    config = aligned_by_hand(layers=1, pixels_per_neuron=4, seed=1)
    rows, columns = np.indices(config.slms["slm1"].shape_px)
    path = tmp_path / "flat.png"
    Image.fromarray(((rows**2 + columns**2) // 200 % 256).astype(np.uint8)).save(path)
    flatness = {"slms": {"slm1": {"flatness_image": str(path)}}}
    config = BenchConfig.parse(merged(config.model_dump(), flatness), "test")
    noise = np.random.default_rng(0).standard_normal((1, SIDE, SIDE))
    mask = Mask("m", 25 * ndimage.gaussian_filter(noise, (0, 3, 3)), labctl.geometry_for(10, config))
    with Bench(config) as bench:
        status = bench.status()
    typed = Corrections(status, Calibration())
    calibration = Calibration(
        layout=typed.layout.changed(planes=[Placement(), Placement(shift=(0.1, -0.08))]),
        responses={"slm1": Curve(amplitude=(1, 1), phase_rad=(0, stroke_rad))},
    )
    measured = Corrections(status, calibration)
    measured.layout = calibration.layout
    measured.level = "response"
    before = typed.layers(mask)[0][0].levels.astype(int)
    after = measured.layers(mask)[0][0].levels.astype(int)
    assert np.abs(np.diff(before)).max() > 200
    assert np.abs(after - before).max() < 32
