"""Adapting, predicting and explaining networks with heads, passes, encodings, prints and few levels."""

import numpy as np
import pytest

import labctl
from labctl.devices.bench import Bench

QUICK = {"steps": 30, "basis_size": (24, 32)}


def test_a_head_trains_on_and_its_ancestors_head_and_loss_are_kept(calibrated):
    settings = {"head": "linear", "loss": "softmax-mse", "class_weights": "balanced", "input_exponent": 0.5}
    trained = labctl.train("demo", "robust", name="h", bench=calibrated, **QUICK, **settings)
    with Bench(calibrated) as bench:
        adapted = labctl.adapt("h", bench, name="a", effort=0.2)
        labctl.adapt("a", bench, name="b", effort=0.05, in_loop=True)
        measurement = labctl.measure("b", bench, images=150)
    parent, child, grandchild = map(labctl.load_mask, "hab")
    assert not np.allclose(child.electronics["head_weights"], parent.electronics["head_weights"], atol=0.01)
    assert grandchild.parent_accuracy == trained.accuracy
    assert grandchild.flat_accuracy == adapted.flat_accuracy == trained.flat_accuracy
    assert (grandchild.origin.loss, grandchild.origin.class_weights) == ("softmax-mse", "balanced")
    assert measurement.bench_accuracy > 0.75
    assert measurement.sim_accuracy == pytest.approx(measurement.bench_accuracy, abs=0.08)


def test_passes_are_adapted_and_explained_as_one_network(calibrated):
    labctl.train("demo", "robust", name="p", bench=calibrated, steps=40, passes=2, head="linear", warp=0.01)
    with Bench(calibrated) as bench:
        labctl.adapt("p", bench, name="a", effort=0.08, in_loop=True)
        measurement = labctl.measure("a", bench, images=100)
        causes = labctl.explain(measurement, bench)
    parent, child = map(labctl.load_mask, "pa")
    assert child.origin.warp == 0.01
    assert child.electronics["pass_threshold"] != parent.electronics["pass_threshold"]
    assert measurement.bench_accuracy > 0.7
    assert causes["recalibration"] == 0
    assert abs(causes["unexplained"]) < 0.1
