"""Small simulated benches with the proportions of the presets."""

from contextlib import contextmanager

import numpy as np
from scipy.ndimage import gaussian_filter

from labctl.devices.bench import Bench
from labctl.devices.bench_file import load_bench
from labctl.devices.config import BenchConfig
from labctl.devices.levels import blank_panels, input_pattern, layer_pattern

SIDE = 32
NO_HIDDEN_ERRORS = {
    "stroke_error": 0,
    "shift_px": 0,
    "distance_error": 0,
    "nonlinearity_rad": 0,
    "aberration_rad": 0,
}
# One count is one 10,000th of the plain beam in EXPOSURE_S.
CLEAN_CAMERA = {
    "camera": {
        "bits": 16,
        "shot_noise": False,
        "read_noise_electrons": 0,
        "dark_level": 0,
        "quantum_efficiency": 1,
        "electrons_per_count": 1,
    },
    "light": {"photons_per_pixel_s": 1e7},
}
EXPOSURE_S = 1e-3
EXACT = {**NO_HIDDEN_ERRORS, **CLEAN_CAMERA, "stop_margin_neurons": 0}


def small(preset="sim", simulation=None, slm=None, **changes):
    values = load_bench(preset).model_dump()
    values |= {"name": "small", "neurons": (SIDE, SIDE), "distances_mm": [279.4 * SIDE / 200] * 4}
    values["camera"]["registration"] = None
    for panel in values["slms"].values():
        panel |= {"shape_px": (96, 128), **(slm or {})}
    values["simulation"] |= simulation or {}
    for key, change in changes.items():
        values[key] = values.get(key, {}) | change if isinstance(change, dict) else change
    return BenchConfig.parse(values, "test")


def faultless(simulation=None, carrier_period_px=None, layer_bits=16, **changes):
    """A small `sim-ideal`. With a carrier, the first layer's panel has 4 x 4 pixels a neuron."""
    slms = small("sim-ideal").model_dump()["slms"]
    slms["slm1"]["bits"] = layer_bits
    if carrier_period_px:
        slms["slm1"] |= {"pitch_um": 9, "shape_px": (160, 160), "carrier_period_px": carrier_period_px}
    return small("sim-ideal", simulation, slms=slms, **changes)


def lens(after_layer, distance_mm, focal_length_mm=78):
    return {"after_layer": after_layer, "distance_mm": distance_mm, "focal_length_mm": focal_length_mm}


def scene(config, roughness_px=1.5, seed=0):
    """An input amplitude, and a phase for each layer."""
    random = np.random.default_rng(seed)

    def smooth(width_px):
        values = gaussian_filter(random.normal(size=config.neurons), width_px)
        return values / values.std()

    return np.clip(0.4 + 0.4 * smooth(2), 0, 1), [0.8 * smooth(roughness_px) for _ in config.layers]


@contextmanager
def lit(config, phases=()):
    with Bench(config) as bench:
        patterns = blank_panels(config)
        patterns += [layer_pattern(config, i, phase) for i, phase in enumerate(phases) if phase is not None]
        bench.show([bench.upload(pattern) for pattern in patterns])
        bench.shutter.set_open(True)
        yield bench


def frame_of(bench, amplitude, exposure_s=EXPOSURE_S, **options):
    (frame,) = bench.acquire([input_pattern(bench.config, amplitude)], exposure_s, **options)
    return frame


def intensity(config, amplitude, phases):
    """On the output plane of a bench with the clean camera, as a multiple of the plain beam's."""
    with lit(config, phases) as bench:
        counts = frame_of(bench, amplitude).counts
    top, left = ((sensor - plane) // 2 for sensor, plane in zip(counts.shape, config.neurons, strict=True))
    return counts[top : top + config.neurons[0], left : left + config.neurons[1]] / 1e4


def difference(found, truth):
    return np.linalg.norm(np.subtract(found, truth, dtype=float)) / np.linalg.norm(truth)
