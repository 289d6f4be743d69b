"""Whether any level of correction is worse than the one below it: see docs/reference/calibration.md.

    PYTHONPATH=. OMP_NUM_THREADS=1 python benchmarks/corrections.py [--home FOLDER]

Every table is simulated, and its seed was never used in tuning. Each is calibrated once, and then measures
unadapted masks on the same test images at every level. A row has the mean accuracy over the seeds, and every
level that is worse than the one below it beyond the paired interval. What has been measured is reused.
"""

import argparse
import os
from functools import partial
from itertools import pairwise, product
from pathlib import Path

import numpy as np
from runs import remembered, row

import labctl
from labctl.acquire.corrections import LEVELS
from labctl.devices.bench import Bench
from labctl.store.calibration import Calibration
from labctl.store.catalogue import mask_paths
from tests.calibration.tables import aligned_by_hand, is_worse

SEEDS = range(301, 306)
LAYERS = (1, 3)
PIXELS_PER_NEURON = (1, 4)
IMAGES = 300
# The default recipe, and one that is trained with no thought of crosstalk.
RECIPES = ("robust", "smooth")


def mask_for(recipe, config):
    """Returns the name of the recipe's mask for this many layers, which is trained if it is missing."""
    name = f"{recipe}-{len(config.layers)}"
    if name not in mask_paths():
        labctl.train("mnist", recipe, name=name, bench=config, steps=300)
    return name


def right_at_each_level(config):
    """For each recipe and level, whether each image was classified correctly."""
    right = {recipe: {} for recipe in RECIPES}
    masks = {recipe: mask_for(recipe, config) for recipe in RECIPES}
    with Bench(config) as bench:
        if "twin" not in Calibration.in_use_on(bench).results:
            labctl.calibrate(bench)
        for recipe, level in product(RECIPES, LEVELS):
            measured = labctl.measure(masks[recipe], bench, images=IMAGES, corrections=level)
            right[recipe][level] = (measured.bench_readings.argmax(axis=1) == measured.labels).tolist()
    return right


def compare(recipe, layers, pixels):
    """Prints the row of one recipe on one kind of table."""
    accuracies = []
    worse = []
    for seed in SEEDS:
        config = aligned_by_hand(layers, pixels, seed)
        right = remembered(config.name, partial(right_at_each_level, config))[recipe]
        accuracies.append([np.mean(right[level]) for level in LEVELS])
        for lower, higher in pairwise(LEVELS):
            if is_worse(right[higher], right[lower]):
                points = 100 * (np.mean(right[lower]) - np.mean(right[higher]))
                worse.append(f"`{higher}` by {points:.1f} points on seed {seed}")
    means = [f"{100 * mean:.1f} %" for mean in np.mean(accuracies, axis=0)]
    row(f"`{recipe}`", str(layers), str(pixels), *means, "; ".join(worse) or "Never")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--home", default=".soak/corrections", help="the workspace; delete it to start afresh"
    )
    os.environ["LABCTL_HOME"] = str(Path(parser.parse_args().home).resolve())
    row(
        "Recipe",
        "Layers",
        "Pixels a neuron",
        *(f"`{level}`" for level in LEVELS),
        "Worse than the level below",
    )
    for case in product(RECIPES, LAYERS, PIXELS_PER_NEURON):
        compare(*case)
