import numpy as np
import pytest
import torch

import labctl
from labctl.learning.losses import wrong_share
from labctl.optics.heads import DEFAULT_HEAD

GEOMETRY = labctl.geometry_for(10, shape=(64, 64), distances_m=(0.09,) * 3)
SHORT = {"steps": 120, "basis_size": (16, 32), "imperfection": 0}


def contrast_of(name):
    mask = labctl.load_mask(name)
    return mask.head.contrast(mask.readings["validation"], mask.held_out.validation.labels)


def test_the_wrong_share_is_what_the_contrast_leaves():
    readings = torch.tensor([[1.0, 3.0], [4.0, 1.0]])
    assert wrong_share(DEFAULT_HEAD, readings, torch.tensor([1, 1])) == pytest.approx(1 - (0.75 + 0.2) / 2)


def test_bright_lights_the_right_detector_far_more_than_robust_does():
    for recipe in ("robust", "bright"):
        labctl.train("demo", recipe, name=recipe, geometry=GEOMETRY, **SHORT)
    assert contrast_of("bright") > 1.3 * contrast_of("robust")
    usual = np.array(GEOMETRY.detectors)
    smaller = np.array(labctl.load_mask("bright").geometry.detectors)
    assert (smaller[:, 2:] == 4).all()
    assert (2 * smaller[:, :2] + smaller[:, 2:] == 2 * usual[:, :2] + usual[:, 2:]).all()


def test_bright_keeps_the_detectors_that_the_user_placed():
    own = GEOMETRY.changed(detectors=[(5 * label, 20, 5, 9) for label in range(10)])
    labctl.train("demo", "bright", name="own", geometry=own, **SHORT | {"steps": 2})
    assert labctl.load_mask("own").geometry.detectors == own.detectors
