"""The tables in docs/explanation/results.md: heads, passes, lenses, prints, few levels. It can be resumed.

    python benchmarks/records.py [ROW ...] [--home FOLDER]

Every row is three seeds on all the test images. Settings were chosen on validation images, and the benches'
seeds were never used in tuning. Commands run on one thread, and their processor time is recorded.
"""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from runs import remembered, row, timed_command, trained

import labctl

SEEDS = (0, 1, 2)
UNSEEN_BENCH_SEED = 101
# Fashion-MNIST's pictures are already aligned, so they gain little from being distorted.
FASHION = "input_exponent=0.5 distortion=0.01 warp=0.01"
TWO_BITS = "[slms]\n" + "".join(f"slm{number} = {{ bits = 2 }}\n" for number in (1, 2, 3))


@dataclass(frozen=True)
class Row:
    """One network, and what is done with it on a simulated bench.

    Attributes:
        settings: What `--set` is given, with spaces between.
        preset: The bench whose geometry it has. None is the default geometry, in the model alone.
        changes: Lines that change the preset.
        adapted: Whether the bench is calibrated and the mask adapted before it is measured.
    """

    dataset: str
    recipe: str
    settings: str = ""
    preset: str | None = None
    changes: str = ""
    adapted: bool = True


ROWS = {
    "max-mnist": Row("mnist", "accurate"),
    "max-fashion": Row("fashion-mnist", "accurate", FASHION),
    "head-mnist": Row(
        "mnist",
        "accurate",
        "head=linear basis_size=60,170 batch_size=3000 distortion=0.045 warp=0.035 input_noise=0.3",
    ),
    "head-fashion": Row(
        "fashion-mnist", "accurate", f"head=differential input_encoding=phase {FASHION} input_noise=0.3"
    ),
    "passes-mnist": Row("mnist", "multipass", "passes=3 head=linear", "sim-single"),
    "passes-fashion": Row("fashion-mnist", "multipass", f"passes=3 head=linear {FASHION}", "sim-single"),
    "fourier": Row("mnist", "roughness", "head=linear input_exponent=0.5 start=flat", "sim-fourier"),
    "printed": Row("mnist", "robust", "", "sim-printed", adapted=False),
    "two-bits": Row("mnist", "robust", "", "sim", TWO_BITS),
    "eight-bits": Row("mnist", "robust", "", "sim"),
}


def bench_file(name, case, seed):
    """Writes the bench for one seed of a row, and returns its path."""
    path = Path(os.environ["LABCTL_HOME"], f"{name}-{seed}.toml")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        f'extends = "{case.preset}"\n{case.changes}[simulation]\nseed = {UNSEEN_BENCH_SEED + seed}\n'
    )
    return path


def in_model(name, case, seed):
    """Returns what `labctl train` reports for one seed."""
    options = [word for setting in case.settings.split() for word in ("--set", setting)]
    if case.preset:
        options += ["--bench", bench_file(name, case, seed)]
    return trained(case.dataset, case.recipe, seed, options, f"-{name}")


def on_bench(name, case, seed):
    """Returns the accuracy on the bench for one seed, and that of the model that it was compared with."""
    bench = bench_file(name, case, seed)
    mask = in_model(name, case, seed)["name"]
    if case.adapted:
        remembered(f"calibrate-{bench.stem}", lambda: timed_command("calibrate", "--bench", bench))
        adapt = ("adapt", "--mask", mask, "--name", f"adapted-{bench.stem}", "--bench", bench)
        mask = remembered(f"adapt-{bench.stem}", lambda: timed_command(*adapt))["name"]
    return remembered(f"measure-{bench.stem}", lambda: labctl.measure(mask, bench, images="all").summary())


def percentages(shares):
    """Returns the median of some shares, and then each of them."""
    if None in shares:
        return ""
    return f"{median(shares):.2%} ({', '.join(f'{100 * share:.2f}' for share in shares)})"


def main():
    """Prints the rows that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=", ".join(ROWS))
    parser.add_argument("--home", default=".soak/recipes", help="the workspace; delete it to start afresh")
    parser.add_argument("--model-only", action="store_true", help="leave out the benches")
    arguments = parser.parse_args()
    os.environ["LABCTL_HOME"] = str(Path(arguments.home).resolve())
    row("Row", "Validation", "Test", "Flat masks", "Head size", "Longest training", "Twin", "Bench")
    for name in arguments.rows:
        case = ROWS[name]
        runs = [in_model(name, case, seed) for seed in SEEDS]
        cells = [
            percentages([run[key] for run in runs])
            for key in ("validation_accuracy", "accuracy", "flat_accuracy")
        ]
        cells += [str(runs[0]["head_size"]), f"{max(run['cpu_s'] for run in runs):.0f} s"]
        if case.preset and not arguments.model_only:
            measured = [on_bench(name, case, seed) for seed in SEEDS]
            cells += [
                percentages([each[key] for each in measured]) for key in ("sim_accuracy", "bench_accuracy")
            ]
        row(name, *cells)


if __name__ == "__main__":
    main()
