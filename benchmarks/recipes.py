"""The tables of docs/explanation/results.md. Stop it at any time: what has been made is reused.

    python benchmarks/recipes.py [paper] [smooth] [robust] [quick] [--home FOLDER]

Each mask is trained by the `labctl train` command, on one thread. Its processor time and peak memory are
recorded; on two cores the command takes a little over half that time.
"""

import argparse
import os
from pathlib import Path
from statistics import median

from runs import remembered, row, trained

import labctl

DATASETS = ("mnist", "fashion-mnist")
PAPER = {
    "baseline": "baseline",
    "A": "roughness",
    "B": "sparse",
    "C": "sparse-roughness",
    "D": "sparse-smooth",
}
SEEDS = (0, 1, 2)
# Recipes were tuned on bench seeds below 100.
UNSEEN_BENCH_SEED = 101
OTHER_CROSSTALK = {"crosstalk_form": "exponential", "crosstalk_px": (0.25, 0.4)}


def on_sim(mask, images, **simulation):
    """Returns a mask's accuracy on `sim`, with any settings of the simulation changed."""
    sim = labctl.load_bench("sim")
    bench = sim.changed(simulation=sim.simulation | simulation)
    key = "-".join([mask, str(images), *(f"{name}={value}" for name, value in simulation.items())])
    return remembered(key, lambda: labctl.measure(mask, bench, images=images).bench_accuracy)


def paper():
    """Prints the paper's five recipes on each dataset."""
    for dataset in DATASETS:
        print(f"\n{dataset}; cuts are against the baseline after its own 2π step")
        row(
            "Recipe",
            "Accuracy",
            "Roughness before 2π",
            "After",
            "Cut",
            "Displayed",
            "Efficiency",
            "On sim",
            "Time",
        )
        baseline = trained(dataset, "baseline")
        for letter, recipe in PAPER.items():
            run = trained(dataset, recipe)
            row(
                letter,
                f"{run['accuracy']:.2%}",
                f"{run['roughness_before_two_pi']:,.0f}",
                f"{run['roughness']:,.0f}",
                f"{1 - run['roughness'] / baseline['roughness']:.1%}",
                f"{run['displayed_roughness']:,.0f}",
                f"{run['efficiency']:.2%}",
                f"{on_sim(run['name'], 500):.1%}",
                f"{run['cpu_s']:.0f} s",
            )


def smooth():
    """Prints `smooth` on each dataset, over three seeds. records.py has `accurate`."""
    row("Dataset", "Median accuracy", "Each seed", "Median roughness", "Longest run", "Peak memory")
    for dataset in DATASETS:
        runs = [trained(dataset, "smooth", seed) for seed in SEEDS]
        row(
            dataset,
            f"{median(run['accuracy'] for run in runs):.2%}",
            ", ".join(f"{run['accuracy']:.2%}" for run in runs),
            f"{median(run['roughness'] for run in runs):,.0f}",
            f"{max(run['cpu_s'] for run in runs):.0f} s",
            f"{max(run['peak_gb'] for run in runs):.2f} GB",
        )


def robust():
    """Prints `robust` on MNIST, in the model and on simulated benches that it has never met."""
    row(
        "Seed",
        "Bench seed",
        "Model",
        "On sim",
        "Other crosstalk (2,000)",
        "Efficiency",
        "Time",
        "Peak memory",
    )
    for seed in SEEDS:
        run = trained("mnist", "robust", seed)
        bench_seed = UNSEEN_BENCH_SEED + seed
        row(
            str(seed),
            str(bench_seed),
            f"{run['accuracy']:.2%}",
            f"{on_sim(run['name'], 'all', seed=bench_seed):.2%}",
            f"{on_sim(run['name'], 2000, seed=bench_seed, **OTHER_CROSSTALK):.2%}",
            f"{run['efficiency']:.1%}",
            f"{run['cpu_s']:.0f} s",
            f"{run['peak_gb']:.2f} GB",
        )


def quick():
    """Prints `quick` on MNIST, for each seed."""
    row("Seed", "Validation accuracy", "Test accuracy", "Time", "Peak memory")
    for seed in SEEDS:
        run = trained("mnist", "quick", seed)
        row(
            str(seed),
            f"{run['validation_accuracy']:.2%}",
            f"{run['accuracy']:.2%}",
            f"{run['cpu_s']:.1f} s",
            f"{run['peak_gb']:.2f} GB",
        )


if __name__ == "__main__":
    tables = {table.__name__: table for table in (paper, smooth, robust, quick)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", default=list(tables))
    parser.add_argument("--home", default=".soak/recipes", help="the workspace; delete it to start afresh")
    arguments = parser.parse_args()
    os.environ["LABCTL_HOME"] = str(Path(arguments.home).resolve())
    for table in arguments.tables:
        tables[table]()
