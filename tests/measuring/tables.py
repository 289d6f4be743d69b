"""Small simulated tables, faulty cameras for them, and masks that fit."""

import json
from functools import cache

import numpy as np
from scipy.ndimage import gaussian_filter

from labctl.api.scoring import scored_mask
from labctl.devices.bench_file import load_bench
from labctl.learning.datasets import Split, load_dataset
from labctl.optics.encoding import input_amplitude
from labctl.store.mask import HeldOut, Mask
from labctl.store.origin import Origin
from labctl_drivers.sim.devices import SimCamera

SMALL = {
    "extends": "sim-ideal",
    "neurons": [40, 40],
    "distances_mm": [56] * 4,
    "slms": {name: {"shape_px": [96, 96]} for name in ("input", "slm1", "slm2", "slm3")},
    "camera": {"registration": {"centre_px": [23.5, 23.5]}},
}
NOISY_CAMERA = {"bits": 12, "shot_noise": True, "read_noise_electrons": 6, "dark_level": 64}
LASER_AND_METER = {"laser": {"driver": "sim-laser", "max_power_mw": 1}, "meter": {"driver": "sim-meter"}}


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(_toml, value))}]" if isinstance(value, list) else json.dumps(value)


def toml_text(values):
    return "".join(f"{key} = {_toml(value)}\n" for key, value in values.items())


def bench_file(folder, name="table", **changes):
    """An ideal table of 40 x 40 neurons, with changes merged in as a user's own file would."""
    for stem, values in (("small", SMALL), (name, {"extends": "small.toml", **changes})):
        (folder / f"{stem}.toml").write_text(toml_text(values))
    return folder / f"{name}.toml"


def small_bench(folder, **changes):
    return load_bench(bench_file(folder, **changes))


@cache
def mask_for(geometry, images=120, name="probe"):
    """Random phases, with the model's own answers as labels: any fault on the bench shows as a gap."""
    noise = np.random.default_rng(0).normal(size=(geometry.layers, *geometry.shape))
    phase = gaussian_filter(noise, (0, 2, 2))
    phase = (phase * 2 / phase.std()).astype(np.float32)
    demo = load_dataset("demo")
    splits = (
        split.take(split.sample_indices(n)) for split, n in ((demo.validation, 40), (demo.test, images))
    )
    held_out = HeldOut("demo", demo.class_names, *splits, demo.train.fingerprints())
    readings = scored_mask(name, phase, geometry, Origin(), held_out).readings
    splits = (Split(getattr(held_out, s).images, readings[s].argmax(axis=1)) for s in ("validation", "test"))
    held_out = HeldOut("demo", demo.class_names, *splits, held_out.trained_on)
    return Mask(name, phase, geometry, Origin(recipe="roughness"), held_out, readings)


def misfit(measurement, mask):
    """How far the bench's readings are from the model's, once one scale is fitted for all images."""
    images = getattr(mask.held_out, measurement.split).images[measurement.image_indices]
    model = measurement.sim_readings * (input_amplitude(images, mask.geometry) ** 2).sum((1, 2))[:, None]
    bench = measurement.bench_readings
    return np.linalg.norm(bench / bench.sum() - model / model.sum()) / np.linalg.norm(model / model.sum())


class LeftAligned(SimCamera):
    """12 bits at the top of 16, so that counts move in steps of 16 and stop at 65520."""

    def __init__(self, setup):
        super().__init__(setup)
        self.saturation_level = 4095 << 4

    def capture(self):
        return super().capture() << 4


class ClipsEarly(SimCamera):
    def __init__(self, setup):
        super().__init__(setup)
        self.saturation_level = 65535


class IgnoresExposure(SimCamera):
    def set_exposure(self, exposure_s):
        super().set_exposure(1e-4)
        return exposure_s


class PowersOfTwo(SimCamera):
    def set_exposure(self, exposure_s):
        return super().set_exposure(2.0 ** round(np.log2(exposure_s)))


class HotAndUneven(SimCamera):
    """A stuck pixel in detector 0, and a glow over half of the sensor."""

    def capture(self):
        frame = super().capture()
        frame[:, 24:] = np.minimum(frame[:, 24:].astype(int) + 3000, self.saturation_level)
        frame[13, 13] = self.saturation_level
        return frame


class Inert:
    """An SLM or a camera of a bench that is not simulated, for what is settled before the first frame."""

    shape, saturation_level, exposure_range_s = (48, 48), 255, (1e-3, 1.0)

    def __init__(self, setup):
        self.show = self.check = self.close = lambda *arguments: None

    def identity(self):
        return {}
