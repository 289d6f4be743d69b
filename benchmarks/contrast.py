"""The trade between accuracy and contrast, on `sim` with no calibration. It can be resumed.

    python benchmarks/contrast.py [--home FOLDER] [--picture FILE]

Each mask is trained once on MNIST, and measured on test images on a seed that was never used in tuning.
"""

import argparse
import os
from pathlib import Path

from matplotlib.figure import Figure
from runs import remembered, row, trained

import labctl
from labctl.learning.recipes import get_recipe

IMAGES = 3000
OWN_WEIGHT = get_recipe("bright").contrast_weight
WEIGHTS = (0, 1, 2, OWN_WEIGHT, 6)


def measured(mask, bench):
    """Returns the mask's accuracy and contrast in the model, and then on the bench."""

    def measure():
        result = labctl.measure(mask, bench, images=IMAGES)
        return [result.sim_accuracy, result.sim_contrast, result.bench_accuracy, result.bench_contrast]

    return remembered(f"contrast-{mask}", measure)


def draw(by_weight, robust, picture):
    """Plots accuracy against contrast, with each mask's weight beside its point."""
    figure = Figure(figsize=(6.4, 4.2), layout="constrained")
    axes = figure.subplots()
    for first, place, colour in ((0, "In the model", "grey"), (2, "On sim (simulated), uncalibrated", "C0")):
        accuracies = [100 * scores[first] for scores in by_weight.values()]
        contrasts = [100 * scores[first + 1] for scores in by_weight.values()]
        axes.plot(contrasts, accuracies, "o-", color=colour, label=place)
    for weight, (_, _, accuracy, contrast) in by_weight.items():
        text = f"{weight:g} (bright)" if weight == OWN_WEIGHT else f"{weight:g}"
        axes.annotate(
            text, (100 * contrast, 100 * accuracy), (-4, -12), textcoords="offset points", ha="right"
        )
    axes.plot(
        100 * robust[3], 100 * robust[2], "s", color="C1", label="robust on sim, with its larger detectors"
    )
    axes.set(
        title="The recipe bright on MNIST, at each contrast_weight",
        xlabel="Share of the detected light on the right detector (%)",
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
    home = Path(arguments.home).resolve()
    home.mkdir(parents=True, exist_ok=True)
    os.environ["LABCTL_HOME"] = str(home)
    bench = home / "contrast.toml"
    bench.write_text('extends = "sim"\n[simulation]\nseed = 111\n')
    row("contrast_weight", "Model accuracy", "Model contrast", "Bench accuracy", "Bench contrast")
    by_weight = {}
    for weight in WEIGHTS:
        options = ("--set", f"contrast_weight={weight}")
        by_weight[weight] = measured(trained("mnist", "bright", 0, options, f"-{weight:g}")["name"], bench)
        row(f"{weight:g}", *(f"{score:.1%}" for score in by_weight[weight]))
    robust = measured(trained("mnist", "robust", seed=2)["name"], bench)
    row("robust", *(f"{score:.1%}" for score in robust))
    draw(by_weight, robust, arguments.picture)


if __name__ == "__main__":
    main()
