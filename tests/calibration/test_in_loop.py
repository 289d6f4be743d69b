"""Winning back what a twin has wrong from the camera's own readings, and what explaining switches off."""

import numpy as np
import pytest
import torch

import labctl
from labctl.acquire.corrections import Corrections
from labctl.devices.bench import Bench
from labctl.optics.heads import head_with
from labctl.progress import no_progress
from labctl_calibration.twin import in_loop
from labctl_calibration.twin.adaptation import Adaptation, Weights
from labctl_calibration.twin.explanation import PERFECT
from labctl_calibration.twin.forward_model import twin_in_use
from labctl_calibration.twin.reading_map import ReadingMap, gains_between
from tests.calibration.tables import small


def shares(readings):
    return readings / readings.sum(axis=1, keepdims=True)


def test_a_map_learns_gains_and_stray_light_and_a_head_takes_it_over():
    rng = np.random.default_rng(0)
    twin = rng.uniform(0.5, 2, (400, 12))
    gains = rng.uniform(0.7, 1.3, 12)
    camera = gains * twin + 0.1 * np.roll(twin, 1, axis=1)
    mapped = ReadingMap.fitted(twin[:200], camera[:200])(torch.tensor(twin[200:])).numpy()
    assert np.std(shares(mapped) - shares(camera[200:])) < np.std(shares(twin) - shares(camera)) / 8
    found = gains_between(twin, gains * twin)
    assert found / found.mean() == pytest.approx(gains / gains.mean(), abs=0.02)

    own = {"head_weights": rng.standard_normal((3, 12)), "head_bias": rng.standard_normal(3)}
    refitted = ReadingMap.fitted(camera[:200], twin[:200]).before_head(own)
    wanted = head_with("linear", own).scores(twin[200:])
    error_before = np.std(head_with("linear", own).scores(camera[200:]) - wanted)
    assert np.std(head_with("linear", refitted).scores(camera[200:]) - wanted) < error_before / 8


def looped(bench, name):
    mask = labctl.load_mask(name)
    corrections = Corrections.of(bench)
    adaptation = Adaptation(
        corrections=corrections,
        geometry=mask.geometry,
        train=labctl.load_dataset("demo").train,
        kept=mask.origin.kept_settings(),
        effort=0.5,
        seed=0,
        device="cpu",
        progress=no_progress,
    )
    start = Weights(mask.phase_rad, mask.electronics, mask.origin.temperature)
    return start, in_loop.train_in_loop(adaptation, start, bench)


def test_the_loop_wins_back_a_fault_that_the_twin_lacks_and_keeps_no_change_for_the_worse(
    calibrated, monkeypatch
):
    with Bench(calibrated) as bench:
        labctl.adapt("m", bench, name="a", effort=0.2)
    fringed = small(simulation={"camera": {"fringe_depth": 0.45, "fringe_period_neurons": 25}})
    with Bench(fringed) as bench:
        _, mended = looped(bench, "a")
        monkeypatch.setattr(
            in_loop, "_retrained", lambda _, start, *rest: Weights(start.phase_rad[:, ::-1].copy(), {})
        )
        start, spoiled = looped(bench, "a")
    assert mended.changed == "network"
    assert mended.accuracy_after > mended.accuracy_before + 0.05
    assert max(mended.detector_gains) > 1.5 * min(mended.detector_gains)
    assert (spoiled.changed, spoiled.accuracy_after) == ("nothing", spoiled.accuracy_before)
    assert spoiled.weights is start


def test_every_parameter_of_the_twin_belongs_to_a_cause(calibrated):
    with Bench(calibrated) as bench:
        twin = twin_in_use(Corrections.of(bench))
    # The camera's are no part of a detector's light, and the corrections undo the input's bends.
    unused = {"camera_shift", "camera_blur", "responses.input_bends"}
    switched_by_layer = {"crosstalk", "responses.stroke_rad", "responses.bends", "responses.losses"}
    switched = {name for names in PERFECT.values() for name in names}
    assert set(dict(twin.named_parameters())) == switched | switched_by_layer | unused
