"""A correction never costs accuracy."""

import math
from itertools import pairwise

import numpy as np
import pytest

import labctl
from labctl.acquire.corrections import LEVELS, Corrections
from labctl.devices.bench import Bench
from labctl.devices.layout import Layout, Placement
from labctl.devices.registration import to_sensor
from labctl.store.calibration import Calibration, Curve
from labctl.store.mask import Mask
from labctl.store.origin import Origin
from tests.calibration.tables import SIDE, aligned_by_hand, is_worse


def test_no_level_is_worse_than_the_one_below_on_a_table_with_one_slm():
    config = aligned_by_hand(layers=1, pixels_per_neuron=1, seed=1)
    labctl.train("demo", "robust", name="m", bench=config, steps=100, basis_size=(24, 40))
    right = []
    with Bench(config) as bench:
        labctl.calibrate(bench, effort=0.5)
        for level in LEVELS:
            measured = labctl.measure("m", bench, images=200, corrections=level)
            right.append(measured.bench_readings.argmax(axis=1) == measured.labels)
    assert right[-1].mean() > 0.6
    for lower, higher in pairwise(right):
        assert not is_worse(higher, lower)


@pytest.mark.parametrize("stroke_rad", [5.3, 6.0, 6.6, -6.6])
def test_a_small_shift_and_another_stroke_leave_a_masks_jumps_where_it_was_trained(stroke_rad):
    config = aligned_by_hand(layers=1, pixels_per_neuron=1, seed=1)
    rows, columns = np.mgrid[:SIDE, :SIDE]
    trained_rad = 0.97 * np.angle(np.exp(1j * (rows**2 + 2 * columns**2) / 150))
    # The 2π step adds whole turns, which hide where the jumps were.
    stored_rad = np.unwrap(trained_rad)[None].astype(np.float32)
    mask = Mask("m", stored_rad, labctl.geometry_for(10, config), Origin(), None, {})
    with Bench(config) as bench:
        status = bench.status()
    layout = Layout.typed(status).changed(planes=[Placement(), Placement(shift=(0.08, -0.05))])
    curve = Curve(amplitude=(1, 1), phase_rad=(0, stroke_rad))
    corrections = Corrections(status, Calibration())
    corrections.calibration = Calibration(responses={"slm1": curve})
    corrections.layout = layout
    corrections.level = "response"
    shown_rad = corrections.layers(mask)[1][0]
    assert np.abs(shown_rad - stroke_rad / 2 - trained_rad).max() < math.pi / 4


def test_the_axis_is_put_where_one_layer_needs_no_interpolation_and_nothing_moves_on_the_sensor():
    config = aligned_by_hand(layers=1, pixels_per_neuron=1, seed=1)
    camera = config.camera.registration.changed(rotation_deg=30, flip_rows=True)
    typed = Layout(planes=(Placement(), Placement()), camera=camera)
    found = typed.changed(planes=[Placement(shift=(0.1, 0)), Placement(shift=(0.4, -0.3))])
    moved = found.with_layers_near(typed, config)
    assert moved.planes[1].shift == pytest.approx((0, 0), abs=1e-9)
    for before, after in zip(found.planes, moved.planes, strict=True):
        on_sensor = to_sensor(moved.camera, config.neurons, after.shift)
        assert on_sensor == pytest.approx(to_sensor(camera, config.neurons, before.shift))
