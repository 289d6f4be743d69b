"""With the simulator's faults off, each kind of network gives its model's readings through ZeroMQ."""

import numpy as np
import pytest

import labctl
from labctl.service.hosting import serve_bench
from tests.sim.tables import difference, faultless, lens

IRIS = {"after_layer": 0, "distance_mm": 156, "diameter_mm": 0.8, "offset_mm": [0.05, 0]}
ONE_LAYER = {"layers": [{"slm": "slm1"}], "distances_mm": [45, 45]}
OWN_PLANES = {
    "input": {"neurons": (28, 28)},
    "layers": [{"slm": "slm1", "neurons": (24, 30), "neuron_pitch_um": 45, "magnification": 1.25}],
    "output": {"neuron_pitch_um": 40},
    "distances_mm": [70, 70],
}
PRINTED = {
    "layers": [{"fixed": "any"}, {"slm": "slm1"}, {"fixed": "any"}],
    "material": {"refractive_index": 1.7, "extinction_coefficient": 0.08},
}
# Each kind of network has the keys of its bench, and its settings for training.
NETWORKS = {
    "2f": (ONE_LAYER | {"distances_mm": [0, 156], "lenses": [lens(1, 78)]}, {}),
    "4f with an iris": (
        ONE_LAYER | {"distances_mm": [312, 45], "lenses": [lens(0, 78), lens(0, 234)], "irises": [IRIS]},
        {},
    ),
    "own pitch and size": (OWN_PLANES, {}),
    "tilt": (ONE_LAYER | {"layers": [{"slm": "slm1", "incidence_deg": (0, 20)}]}, {}),
    "carrier": (ONE_LAYER | {"carrier_period_px": (0, 4)}, {}),
    "differential head": (ONE_LAYER, {"head": "differential"}),
    "linear head": (ONE_LAYER, {"head": "linear"}),
    "passes": (ONE_LAYER | {"distances_mm": [0, 45]}, {"passes": 2, "head": "linear"}),
    "phase input": (
        ONE_LAYER | {"input": {"kind": "phase"}, "simulation": {"input_iris": False}},
        {"input_encoding": "phase"},
    ),
    "exponent and offset": (
        ONE_LAYER,
        {"input_exponent": 0.5, "input_shape": (20, 24), "input_offset": (-4, 3)},
    ),
    "levels": (ONE_LAYER | {"layer_bits": 2}, {}),
    "prints with absorption": (PRINTED, {}),
}


def measured(kind, steps, images):
    bench, settings = NETWORKS[kind]
    config = faultless(**bench)
    labctl.train("demo", "accurate", name="network", bench=config, steps=steps, method="direct", **settings)
    with serve_bench(config):
        return labctl.measure("network", config, images=images)


def as_shares(readings):
    return readings / readings.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("kind", NETWORKS)
def test_the_bench_gives_the_models_readings(kind):
    measurement = measured(kind, steps=5, images=40)
    assert difference(as_shares(measurement.bench_readings), as_shares(measurement.sim_readings)) < 2e-3
    assert np.sum(measurement.bench_predictions != measurement.sim_predictions) <= 1
