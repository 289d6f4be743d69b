"""The twin is one model, whether it is fitted or used, and on any torch device."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import labctl
from labctl.acquire.corrections import Corrections
from labctl.acquire.probes import Probes
from labctl.devices.bench import Bench
from labctl.learning.imperfections import imperfect_transmission
from labctl.optics import panel_bands, panel_grids, step_light
from labctl.optics.encoding import input_amplitude
from labctl_calibration.steps.schedules import EVERYTHING, FINE, PIXELS, SMOOTH, WITHOUT_PIXELS
from labctl_calibration.twin.fitting import FitStage, fit_twin
from labctl_calibration.twin.forward_model import (
    TwinForwardModel,
    twin_in_use,
)
from labctl_calibration.twin.frames import ProbeComparison
from labctl_calibration.twin.layer_ranges import LayerRanges
from labctl_calibration.twin.model import Twin
from labctl_calibration.twin.prediction import TwinNetwork
from tests.calibration.tables import SIDE


@pytest.fixture
def table(calibrated):
    mask = labctl.load_mask("m")
    with Bench(calibrated) as bench:
        corrections = Corrections.of(bench)
    return SimpleNamespace(
        corrections=corrections,
        mask=mask,
        geometry=mask.geometry,
        shown_rad=corrections.layers(mask)[1],
        split=mask.held_out.validation.take(np.arange(6)),
    )


def random_probes():
    rng = np.random.default_rng(0)
    drives, amplitudes = rng.integers(0, 256, (2, 1, 2, SIDE, SIDE), np.uint8)
    frames = rng.random((1, 2, SIDE, SIDE), np.float32)
    frames[0, 0, :5] = np.nan
    return Probes(drives, amplitudes, frames)


@pytest.mark.parametrize("input_shape", [None, (30, 36)])
def test_the_fitted_and_the_used_twin_give_the_same_readings(table, input_shape):
    geometry = table.geometry.changed(input_shape=input_shape)
    network = TwinNetwork.deployed(table.corrections, replace(table.mask, geometry=geometry), (28, 28))
    used = network.read(table.split.images).intensities

    # As in a fit, it is made at the typed distances and moved from there.
    stored = twin_in_use(table.corrections)
    twin = Twin(table.corrections.config, stored.layout())
    twin.load_state_dict(stored.state_dict())
    assert twin.responses.input_leak > 0.03
    assert twin.distance_error.abs().max() > 0.005
    # The corrections straighten the input's curve.
    twin.responses.input_bends.zero_()
    drives = LayerRanges(table.corrections).drives(torch.tensor(table.shown_rad))
    frames = twin(drives, torch.tensor(input_amplitude(table.split.images, geometry)), FINE)
    margin = (twin.window[0] - SIDE) // 2
    on_neurons = torch.nn.functional.avg_pool2d(frames, 2)[:, margin:, margin:]
    fitted = np.array([[frame[box.slices].sum() for box in geometry.detectors] for frame in on_neurons])
    assert used == pytest.approx(fitted, rel=2e-4)


@pytest.mark.parametrize("resolution", [SMOOTH, PIXELS, FINE])
def test_the_processors_kernels_give_the_frames_and_gradients_that_torch_gives(
    table, resolution, monkeypatch
):
    def frames_and_gradients():
        panel_grids._shears.cache_clear()
        twin = twin_in_use(table.corrections).requires_grad_()
        frames = ProbeComparison(twin, random_probes(), resolution).scene(0, blur=1, free_camera=True)
        (frames.predicted - frames.seen).square().sum().backward()
        panel_grids._shears.cache_clear()
        gradients = [each.grad for each in twin.parameters() if each.grad is not None]
        return [frames.predicted.detach(), *gradients]

    compiled = frames_and_gradients()
    monkeypatch.setattr(step_light, "runs_compiled", lambda device: False)
    monkeypatch.setattr(panel_bands, "runs_compiled", lambda device: False)
    for ours, reference in zip(compiled, frames_and_gradients(), strict=True):
        # A single number's gradient is usually about 50, but its terms may happen to cancel.
        size = reference.norm() if reference.dim() else max(reference.norm(), 1)
        assert (ours - reference).norm() < 1e-3 * size


@pytest.mark.parametrize(("resolution", "free"), [(SMOOTH, WITHOUT_PIXELS), (FINE, EVERYTHING)])
def test_a_fit_stays_on_its_device(table, resolution, free):
    twin = twin_in_use(table.corrections).to("meta")
    stage = FitStage(steps=2, resolution=resolution, free=free, rate_factor=1, free_camera=True)
    fit_twin(twin, random_probes(), stage, held={"responses.bends": [0]})
    assert twin.wavefront.is_meta


def test_adapting_and_random_tables_stay_on_their_device(table):
    images = torch.tensor(table.split.images, device="meta") / 255
    model = TwinForwardModel(table.corrections, table.geometry, (28, 28), table.shown_rad, 2, device="meta")
    rng = np.random.default_rng(0)
    phase_rad = model.first_phase(rng).requires_grad_()
    pixels = model.path.first.source.encode(images)
    readings = model.path.readings(model.transmission(phase_rad, 0, rng), pixels, {})
    (readings.sum() + imperfect_transmission(phase_rad, model.path.system, 1, rng).abs().sum()).backward()
    model.constrain(phase_rad.detach())
    assert readings.shape == (6, 10)
    assert phase_rad.grad.is_meta


def test_a_device_that_is_not_there_is_refused(calibrated):
    with Bench(calibrated) as bench:
        with pytest.raises(labctl.LabctlError, match="no device 'cuda:9'"):
            labctl.calibrate(bench, device="cuda:9")
        with pytest.raises(labctl.LabctlError, match="no device 'gpu'"):
            labctl.adapt("m", bench, name="a", device="gpu")
