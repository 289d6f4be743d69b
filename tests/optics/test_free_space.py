"""A mask is deployed only if its model is the bench's free space."""

import re
import shlex

import numpy as np
import pytest

from labctl import LabctlError, load_mask
from labctl.devices.bench_file import load_bench
from labctl.measuring.deploy import require_fit
from labctl.store.mask import Mask
from labctl.store.masks import save_mask

PHASE = np.random.default_rng(0).uniform(0, 6.28, (3, 32, 32)).astype(np.float32)


def mask_and_bench(wavelength_nm=532, distance_mm=90, **model):
    changes = {"neurons": (32, 32), "distances_mm": [distance_mm] * 4, "wavelength_nm": wavelength_nm}
    config = load_bench("sim").changed(**changes)
    return Mask("m", PHASE, config.geometry().changed(**model)), config


@pytest.mark.parametrize(
    "model",
    [
        {"propagation": "fresnel"},
        {"sampling": "transfer-function", "padding": 64},
        {"sampling": "impulse-response", "padding": 16, "distance_mm": 250},
    ],
)
def test_a_model_that_behaves_as_free_space_fits(model):
    require_fit(*mask_and_bench(**model))


@pytest.mark.parametrize(
    "model",
    [
        {"propagation": "fraunhofer"},
        {"sampling": "transfer-function"},
        {"sampling": "impulse-response", "padding": 16, "distance_mm": 30},
        {"propagation": "fresnel", "wavelength_nm": 50_000, "distance_mm": 1},
    ],
)
def test_any_other_model_is_refused(model):
    with pytest.raises(LabctlError, match="other optics than the bench's"):
        require_fit(*mask_and_bench(**model))


def test_the_refusal_s_commands_make_a_mask_that_fits(run_labctl):
    mask, config = mask_and_bench(propagation="fraunhofer")
    save_mask(mask)
    with pytest.raises(LabctlError) as refusal:
        require_fit(mask, config)
    for command in re.findall("`labctl (.*?)`", str(refusal.value)):
        run_labctl(*shlex.split(command))
    copy = load_mask("m-free-space")
    require_fit(copy, config)
    assert np.array_equal(copy.phase_rad, PHASE)
