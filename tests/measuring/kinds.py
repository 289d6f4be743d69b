"""Small tables of every kind, and networks with heads and passes that fit them."""

from functools import cache

import numpy as np
from scipy.ndimage import gaussian_filter

from labctl.api.scoring import scored_mask
from labctl.learning.datasets import Split, load_dataset
from labctl.store.mask import HeldOut, Mask
from labctl.store.origin import Origin
from tests.measuring.tables import small_bench

# Its focal plane has the pitch of the other planes, 36 µm.
FOCAL_MM = 97.4


def lens(after_layer):
    return {"after_layer": after_layer, "distance_mm": FOCAL_MM, "focal_length_mm": FOCAL_MM}


ONE_SLM = {"layers": [{"slm": "slm1"}]}
KINDS = {
    "single": ONE_SLM | {"distances_mm": [0, 56]},
    "2f": ONE_SLM | {"distances_mm": [0, 2 * FOCAL_MM], "lenses": [lens(1)]},
    "4f": ONE_SLM | {"distances_mm": [2 * FOCAL_MM] * 2, "lenses": [lens(0), lens(1)]},
    # The beam goes through a focus, and reaches the camera upside down and at 0.7 of its width.
    "past the focus": ONE_SLM
    | {"distances_mm": [30, 68], "lenses": [{"after_layer": 1, "distance_mm": 0, "focal_length_mm": 40}]},
    "printed": {"layers": [{"fixed": "any"}, {"slm": "slm1"}], "distances_mm": [56] * 3},
}


def table(folder, kind, **changes):
    return small_bench(folder, **KINDS[kind] | changes)


@cache
def network_for(geometry, images=60):
    """Random phases and electronics, with the model's own answers as labels."""
    rng = np.random.default_rng(0)
    phase = gaussian_filter(rng.normal(size=geometry.phase_shape), (0, 2, 2))
    phase = (phase * 2 / phase.std()).astype(np.float32)
    if geometry.levels:
        step = 2 * np.pi / geometry.levels
        phase = (np.floor(phase / step) % geometry.levels + 0.5) * step - np.pi
    electronics = {}
    for name, shape in geometry.electronics_shapes.items():
        typical = {"pass_gain": 3, "pass_threshold": 1}.get(name, 0)
        electronics[name] = rng.normal(typical, 0.1, shape).astype(np.float32)
    demo = load_dataset("demo")
    validation = demo.validation.take(demo.validation.sample_indices(40))
    test = demo.test.take(demo.test.sample_indices(images))
    held_out = HeldOut("demo", demo.class_names, validation, test, demo.train.fingerprints())
    scored = scored_mask("probe", phase, geometry, Origin(), held_out, electronics=electronics)
    validation = Split(validation.images, scored.head.classify(scored.readings["validation"]))
    test = Split(test.images, scored.head.classify(scored.readings["test"]))
    held_out = HeldOut("demo", demo.class_names, validation, test, held_out.trained_on)
    return Mask("probe", phase, geometry, Origin(), held_out, scored.readings, electronics=electronics)


def share_error(measurement):
    """How far each image's readings on the bench are from the model's, apart from their brightness."""
    model = measurement.sim_readings / measurement.sim_readings.sum(axis=1, keepdims=True)
    bench = measurement.bench_readings / measurement.bench_readings.sum(axis=1, keepdims=True)
    return np.linalg.norm(bench - model) / np.linalg.norm(model)
