"""300 measurements and campaign points with a silent fault, and 300 on sound tables."""

from collections import Counter

import numpy as np
import pytest

import labctl
from labctl.devices.bench import Bench
from labctl.devices.bench_file import load_bench, preset_names
from labctl.store.mask import Mask
from labctl.store.masks import load_mask, save_mask
from tests.acquire.silent_faults import random_fault, with_faulty_devices
from tests.acquire.trials import Healthy, campaign_with_fault, measure_with_fault
from tests.calibration.tables import small
from tests.measuring.tables import mask_for, toml_text

IMAGES = 200
QUICK = {"basis_size": (24, 40), "two_pi": "none"}


def trained(config, recipe, steps, name):
    labctl.train("demo", recipe, name=name, bench=config, steps=steps, **QUICK)
    return load_mask(name)


def as_file(folder, config):
    (folder / "faulty.toml").write_text(toml_text(config.model_dump(mode="json", exclude_none=True)))
    return load_bench(folder / "faulty.toml")


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_no_fault_is_stored_as_an_accuracy(tmp_path, seed):
    """The second table has no shutter and no meter, and the third flickers."""
    restless = {"flicker_rad": 0.05, "light": {"noise": 0.01, "drift": 0.03, "beam_radius": 1.4}}
    changes = [{}, {"shutter": None, "meter": None}, {"simulation": restless}][seed]
    config = as_file(tmp_path, with_faulty_devices(small("sim", **changes)))
    masks = [trained(config, "robust", 80, "robust"), trained(config, "roughness", 40, "rough")]
    healthy = {mask.name: Healthy.measured(mask, config, IMAGES) for mask in masks}
    rng, tally, wrong = np.random.default_rng(seed), Counter(), []
    for trial in range(100):
        fault, image, mask = random_fault(rng, config), int(rng.integers(1, IMAGES + 1)), masks[trial % 2]
        if trial % 5:
            result = measure_with_fault(mask, config, IMAGES, image, fault, f"trial {trial}")
            stored = [] if isinstance(result, str) else [result]
        else:
            stored = campaign_with_fault(tmp_path, f"c{trial}", [mask.name], config, IMAGES, image, fault)
        tally["measurement" if trial % 5 else "campaign point", "stored" if stored else "refused"] += 1
        for each in stored:
            if not healthy[mask.name].explains(each.bench_accuracy):
                wrong.append((trial, mask.name, fault, image, each.bench_accuracy))
    print(healthy, tally, *wrong, sep="\n")
    assert wrong == []


@pytest.mark.parametrize("preset", preset_names())
def test_a_sound_table_raises_no_alarm(preset, real_data):
    """A full-size preset with a mask at chance and with a good one, on 75 samples."""
    config = load_bench(preset)
    labctl.train("mnist", "baseline", name="rough", bench=config, steps=160 if preset == "sim-ideal" else 20)
    labctl.train("mnist", "robust", name="robust", bench=config, steps=60, **QUICK)
    flat = mask_for(config.geometry())
    save_mask(Mask("flat", 0 * flat.phase_rad, flat.geometry, held_out=load_mask("rough").held_out))
    accuracies, doubted = {}, 0
    with Bench(config) as bench:
        for seed in range(75):
            mask = ("rough", "robust", "flat")[seed % 3]
            result = labctl.measure(mask, bench, images=50, seed=seed, acquisition_id=f"sound {seed}")
            accuracies.setdefault(mask, []).append(result.bench_accuracy)
            doubted += result.provenance["checks"]["doubted_images"]
    print(preset, {mask: round(float(np.mean(each)), 3) for mask, each in accuracies.items()}, doubted)
    assert doubted == 0
