"""The trade between accuracy and contrast, on `sim` with no calibration. It can be resumed.

    python benchmarks/contrast.py [--home FOLDER] [--picture FILE]

Each mask is trained once on MNIST, and measured on test images on five seeds that were never used in tuning.
"""

import argparse
import os
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from runs import bench_file, remembered, row, trained

import labctl
from labctl.learning.recipes import get_recipe

SEEDS = range(121, 126)
IMAGES = 3000
# The other masks serve only to draw the curve.
OTHER_IMAGES = 1000
OWN_TEMPERATURE = get_recipe("bright").temperature
TEMPERATURES = (15, 7, 4.5, OWN_TEMPERATURE, 2)
MODEL = slice(0, 2)
BENCH = slice(2, 4)


def measured(mask, images):
    """Returns, for each seed, the contrast and the accuracy in the model and then on the bench, in %."""

    def measure(seed):
        result = labctl.measure(mask, bench_file("sim", seed), images=images, seed=seed)
        return [result.sim_contrast, result.sim_accuracy, result.bench_contrast, result.bench_accuracy]

    scores = [remembered(f"contrast-{mask}-{seed}", lambda seed=seed: measure(seed)) for seed in SEEDS]
    return 100 * np.array(scores)


def print_row(name, scores):
    """Prints the medians of what `measured` returns, and the lowest figures on the bench."""
    figures = [*np.median(scores, axis=0), *scores[:, BENCH].min(axis=0)]
    row(name, *(f"{figure:.1f}" for figure in figures))


def draw(by_temperature, robust, picture):
    """Plots accuracy against contrast, with each mask's temperature beside its point."""
    figure = Figure(figsize=(6.4, 4.2), layout="constrained")
    axes = figure.subplots()
    scores = np.array(list(by_temperature.values()))
    medians = np.median(scores, axis=1)
    axes.plot(*medians[:, MODEL].T, "o-", color="grey", label="In the model")
    axes.plot(*medians[:, BENCH].T, "o-", color="C0", label="On sim (simulated), median")
    axes.plot(
        *scores[..., BENCH].reshape(-1, 2).T, ".", color="C0", alpha=0.3, label="On sim, each of five seeds"
    )
    axes.plot(*np.median(robust[:, BENCH], axis=0), "s", color="C1", label="The recipe robust on sim")
    for temperature, median in zip(by_temperature, medians, strict=True):
        text = f"{temperature:g} (bright)" if temperature == OWN_TEMPERATURE else f"{temperature:g}"
        axes.annotate(text, median[MODEL], (5, 5), textcoords="offset points", color="dimgrey")
        axes.annotate(text, median[BENCH], (-4, -13), textcoords="offset points", color="C0", ha="right")
    axes.set(
        title="The recipe bright on MNIST, at each temperature",
        xlabel="Contrast: the right detector's share of the detected light (%)",
        ylabel="Test accuracy (%)",
    )
    axes.margins(0.1)
    axes.legend(loc="lower left")
    figure.savefig(picture, dpi=110)


def main():
    """Prints the table, and draws it."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--home", default=".soak/recipes", help="the workspace; delete it to start afresh")
    parser.add_argument("--picture", default="docs/images/contrast.png")
    arguments = parser.parse_args()
    os.environ["LABCTL_HOME"] = str(Path(arguments.home).resolve())
    row("Temperature", "Model contrast", "Accuracy", "Bench contrast", "Accuracy", "Lowest", "Lowest")
    by_temperature = {}
    for temperature in TEMPERATURES:
        mask = trained("mnist", "bright", 0, ("--set", f"temperature={temperature}"), f"-{temperature:g}")
        images = IMAGES if temperature == OWN_TEMPERATURE else OTHER_IMAGES
        by_temperature[temperature] = measured(mask["name"], images)
        print_row(f"{temperature:g}", by_temperature[temperature])
    robust = measured(trained("mnist", "robust", seed=2)["name"], OTHER_IMAGES)
    print_row("robust", robust)
    draw(by_temperature, robust, arguments.picture)


if __name__ == "__main__":
    main()
