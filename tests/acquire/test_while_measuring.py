"""A device that goes wrong without a word, among the images. `make soak` tries far more."""

import math

import numpy as np
import pytest

import labctl
from labctl.devices.bench import Bench
from labctl.devices.bench_file import load_bench
from labctl.store.masks import save_mask
from tests.acquire.silent_faults import random_fault, with_faulty_devices
from tests.acquire.trials import Healthy, campaign_with_fault, measure_with_fault
from tests.measuring.tables import LASER_AND_METER, NOISY_CAMERA, bench_file, mask_for, misfit, small_bench

IMAGES = 60


@pytest.fixture
def config(tmp_path):
    return with_faulty_devices(small_bench(tmp_path, simulation={"camera": NOISY_CAMERA}, **LASER_AND_METER))


@pytest.fixture
def mask(config):
    return mask_for(config.geometry())


@pytest.mark.parametrize(
    ("device", "kind", "named"),
    [
        ("input", "frozen", "input or the camera has frozen"),
        ("input", "lagging", "input began to lag"),
        ("input", "unsettled", "input began to settle too slowly"),
        ("slm2", "blank", r"lost its mask (slm1, slm2, slm3)"),
        ("camera", "frozen", "camera froze"),
        ("camera", "lagging", "camera lags"),
        ("camera", "covered", "partly covered"),
        ("meter", "gain", "power meter"),
        ("meter", "blank", "power meter stopped"),
        ("laser", "blank", "light was lost"),
    ],
)
def test_a_lasting_fault_is_refused_with_the_likely_device(config, mask, device, kind, named):
    assert named in measure_with_fault(mask, config, IMAGES, 30, (device, kind, math.inf, 0.5))


@pytest.mark.parametrize("length", [1, 6, 30])
@pytest.mark.parametrize(("device", "kind"), [("camera", "frozen"), ("slm1", "blank"), ("input", "lagging")])
def test_what_a_passing_fault_spoilt_is_taken_again(config, mask, device, kind, length):
    result = measure_with_fault(mask, config, IMAGES, 10, (device, kind, length, 0.5))
    assert result.provenance["checks"]["doubted_images"] >= length
    assert misfit(result, mask) < 0.02


def test_a_fault_at_the_very_last_image_is_seen(config, mask):
    assert "camera froze" in measure_with_fault(mask, config, IMAGES, IMAGES + 1, ("camera", "frozen"))


def test_random_faults_store_no_wrong_accuracy(config, mask):
    rng, healthy = np.random.default_rng(1), Healthy.measured(mask, config, IMAGES)
    stored = 0
    for _ in range(12):
        fault, image = random_fault(rng, config), int(rng.integers(1, IMAGES))
        result = measure_with_fault(mask, config, IMAGES, image, fault)
        if not isinstance(result, str):
            stored += 1
            assert healthy.explains(result.bench_accuracy), (fault, image)
    assert 0 < stored < 12


def test_the_checks_among_the_images_cost_about_a_twentieth(config):
    mask = mask_for(config.geometry(), 600)
    with Bench(config) as bench:
        few, many = (labctl.measure(mask, bench, images=images) for images in (100, 600))
    assert many.provenance["checks"]["doubted_images"] == 0
    assert many.frames - few.frames - (many.retaken_images - few.retaken_images) <= 500 * 1.055


def test_a_campaign_waits_while_the_camera_is_partly_covered(tmp_path, config, mask):
    save_mask(mask)
    drivers = {"camera": {"driver": config.camera.driver}, "simulation": {"camera": NOISY_CAMERA}}
    covered = load_bench(bench_file(tmp_path, "covered", **drivers))
    assert (
        campaign_with_fault(tmp_path, "study", [mask.name], covered, IMAGES, 10, ("camera", "covered")) == []
    )
    assert "partly covers" in labctl.campaign_status("study").benches[0].trouble
