"""Tables a quarter of the presets' size, with their faults in proportion, and the truth about each."""

import numpy as np
from scipy.stats import binomtest

from labctl.devices.bench_file import load_bench
from labctl.devices.config import BenchConfig
from labctl_drivers.sim import panels
from labctl_drivers.sim.mount import Mount
from labctl_drivers.sim.settings import Simulation

SIDE = 48


def merged(base, changes):
    if isinstance(base, dict) and isinstance(changes, dict):
        return base | {key: merged(base.get(key), value) for key, value in changes.items()}
    return changes


def small(preset="sim-harsh", **changes):
    values = load_bench(preset).model_dump()
    values |= {
        "name": "small",
        "neurons": (SIDE, SIDE),
        "distances_mm": [67] * 3,
        "layers": values["layers"][:2],
    }
    del values["slms"]["slm3"]
    for panel in values["slms"].values():
        panel["shape_px"] = (96, 128)
    values["camera"]["registration"] = None
    if preset == "sim-harsh":
        camera = {"shape_px": (110, 120), "placement": {"centre_px": (54.5, 59.5)}}
        values = merged(values, {"simulation": {"shift_px": 6, "aberration_rad": 0.5, "camera": camera}})
    return BenchConfig.parse(merged(values, changes), "test")


def aligned_by_hand(layers, pixels_per_neuron, seed):
    """A table with the small errors that `sim` has, where a correction has the least to gain."""
    panel = {
        "driver": "sim-slm",
        "shape_px": (56 * pixels_per_neuron,) * 2,
        "pitch_um": 32 / pixels_per_neuron,
        "settle_ms": 150,
    }
    names = [f"slm{number}" for number in range(1, layers + 1)]
    values = {
        "name": f"layers{layers}-pixels{pixels_per_neuron}-seed{seed}",
        "wavelength_nm": 633,
        "neurons": (SIDE, SIDE),
        "neuron_pitch_um": 32,
        "distances_mm": [80 if layers == 1 else 45] * (layers + 1),
        "input": {"slm": "input", "kind": "amplitude"},
        "layers": [{"slm": name} for name in names],
        "slms": dict.fromkeys(["input", *names], panel),
        "camera": {
            "driver": "sim-camera",
            "registration": {"centre_px": (44.5, 44.5), "pixels_per_neuron": 1.5},
        },
        "simulation": {"seed": seed, "samples_per_pixel": 3 if pixels_per_neuron == 1 else 1},
    }
    return BenchConfig.parse(values, "test")


def is_worse(right, right_before):
    """Whether the paired 95 % interval of a change in accuracy lies below zero: McNemar's exact test."""
    lost = int(np.sum(np.less(right, right_before)))
    gained = int(np.sum(np.greater(right, right_before)))
    return lost > gained and binomtest(lost, lost + gained).pvalue < 0.05


def mounts(config):
    simulation = Simulation.parse(config.simulation, "")
    names = ["input", *(f"layer {number}" for number in range(1, len(config.layers) + 1))]
    return [Mount.drawn(simulation, name) for name in names]


def offset_error_px(config, calibration):
    """The largest, apart from a move of all the planes together, which no frame can show."""
    errors = np.array(
        [
            plane.position_px(config, region) * np.where(mount.flips, -1, 1) + mount.shift_px
            for plane, region, mount in zip(
                calibration.layout.planes, config.regions(), mounts(config), strict=True
            )
        ]
    )
    return float(np.abs(errors - errors.mean(axis=0)).max())


def true_response(config, layer):
    """The field that leaves an even panel at each level, worked out here from the simulator's settings."""
    simulation = Simulation.parse(config.simulation, "")
    phase = panels.phase_cells(config, simulation, layer, "any").response
    random = simulation.random(f"losses of {layer.slm}")
    dimmest_rad, unmodulated_rad = phase[-1] * random.uniform(0.5, 1), random.uniform(0, 2 * np.pi)
    amplitude = 1 - (1 - simulation.lowest_amplitude) * np.sin(np.pi / 2 * phase / dimmest_rad) ** 2
    share = simulation.unmodulated
    return np.sqrt(1 - share) * amplitude * np.exp(1j * phase) + np.sqrt(share) * np.exp(1j * unmodulated_rad)


def response_error_rad(config, calibration):
    """The largest rms over a panel's levels, apart from a constant."""
    return max(
        float(
            np.std(
                np.unwrap(np.angle(true_response(config, layer)))
                - calibration.responses[layer.slm].phase_at_levels(255)
            )
        )
        for layer in config.layers
    )
