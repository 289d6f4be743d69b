"""The tables of docs/explanation/twin.md. Stop it at any time: what has been measured is reused.

    PYTHONPATH=. python benchmarks/closing_the_gap.py [CASE ...] [--home FOLDER]

Every case is a simulated table whose seed was never used in tuning. Each measurement starts at the simulated
moment at which its table's calibration ended, so that no case inherits the drift of the cases before it.
`calibrate` and `adapt` run as commands on one thread, and their processor time includes the simulator's.
"""

import argparse
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

import numpy as np
import torch
from runs import bench_file, remembered, row, timed_command, trained
from scipy.stats import binomtest

import labctl
from labctl.acquire.corrections import Corrections
from labctl.acquire.light import shutter_open
from labctl.learning.losses import cross_entropy
from labctl.measuring.deploy import show_mask
from labctl.measuring.photometer import Photometer
from labctl.measuring.preparation import show_on_proved_table, take_baseline
from labctl.optics.wrapping import fit_to_stroke
from labctl.store.calibration import Calibration
from labctl.store.mask import Mask
from labctl.store.origin import Origin
from tests.calibration.tables import offset_error_px, response_error_rad

IMAGES = 3000
SEEDS = range(111, 116)
REPOSITORY = Path(__file__).parents[1]
INDEPENDENT = (REPOSITORY / "tests/calibration/independent.toml").as_posix()
UNFORESEEN = (REPOSITORY / "benchmarks/unforeseen.toml").as_posix()
BOTH = ("sim-harsh", "sim-lab")
NOMINAL_BATCH = 32
NOMINAL_RATE = 0.03


@dataclass(frozen=True)
class Case:
    """One parent, adapted at some `effort` to the first `seeds` of each of `benches`."""

    parent: Callable[[], str]
    effort: float
    benches: tuple[str, ...]
    seeds: int


def default_parent():
    return trained("mnist", "robust", seed=2)["name"]


def folded_parent():
    options = ("--bench", "sim-folded", "--steps", "150")
    return trained("mnist", "robust", options=options, suffix="-folded")["name"]


def accurate_parent(dataset, settings, suffix):
    """Adapting keeps this parent's head and distortion but starts flat, so a short training will do."""
    options = ["--steps", "60"]
    for setting in settings.split():
        options += ["--set", setting]
    return lambda: trained(dataset, "accurate", options=options, suffix=suffix)["name"]


ACCURATE = accurate_parent("mnist", "input_noise=0.4", "-short")
DIFFERENTIAL = accurate_parent(
    "mnist", "head=differential distortion=0.035 warp=0.025 input_noise=0.35", "-short-head"
)
LINEAR = accurate_parent("mnist", "head=linear input_noise=0.4", "-short-linear")
FASHION = accurate_parent(
    "fashion-mnist",
    "head=differential input_exponent=0.5 distortion=0.01 warp=0.01 input_noise=0.18",
    "-short-head",
)
CASES = {
    "default": Case(default_parent, 1, (*BOTH, "sim", INDEPENDENT, UNFORESEEN), seeds=1),
    "folded": Case(folded_parent, 1, ("sim-folded",), seeds=1),
    "max": Case(ACCURATE, 1.5, BOTH, seeds=5),
    "head": Case(DIFFERENTIAL, 2.5, BOTH, seeds=5),
    "fashion": Case(FASHION, 4, BOTH, seeds=2),
}


def accuracy(mask, bench, images, **options):
    key = "-".join(["accuracy", mask, bench.stem, str(images), *options.values()])

    def measure():
        rewind(bench)
        return labctl.measure(mask, bench, images=images, **options).bench_accuracy

    return remembered(key, measure)


def prediction(mask, bench, images):
    return remembered(f"predict-{mask}-{bench.stem}", lambda: labctl.predict(mask, bench, images=images))


def with_interval(share, images):
    low, high = binomtest(round(share * images), images).proportion_ci(method="wilson")
    return f"{share:.1%} ({100 * low:.1f} to {100 * high:.1f})"


def calibrated(bench):
    done = remembered(f"calibrate-{bench.stem}", lambda: timed_command("calibrate", "--bench", bench))
    remembered(f"clock-{bench.stem}", clock_file(bench).read_text)
    return done


def clock_file(bench):
    return labctl.load_bench(bench).state_dir / "clock"


def rewind(bench):
    """Sets a simulated table's clock back to the end of its calibration."""
    clock_file(bench).write_text(remembered(f"clock-{bench.stem}", clock_file(bench).read_text))


def adapted_row(name, bench):
    """Prints one adapted mask's figures, and returns its accuracy on the bench."""
    case = CASES[name]
    calibrated(bench)
    mask = f"adapted-{name}-{bench.stem}"
    adapt = ("adapt", "--mask", case.parent(), "--name", mask, "--bench", bench, "--effort", case.effort)
    adapted = remembered(mask, lambda: timed_command(*adapt))
    measured = accuracy(mask, bench, IMAGES)
    low, high = adapted["predicted_interval"]
    row(
        name,
        bench.stem,
        f"{measured:.2%}",
        f"{prediction(mask, bench, IMAGES):.2%}",
        f"±{50 * (high - low):.2f}",
        f"{adapted['cpu_s']:.0f} s",
        f"{adapted['peak_gb']:.1f} GB",
    )
    return measured


def case(name):
    row("Case", "Table", "On the bench", "Predicted", "Its interval", "Adapting", "Memory")
    for preset in CASES[name].benches:
        measured = [adapted_row(name, bench_file(preset, seed)) for seed in SEEDS[: CASES[name].seeds]]
        row(name, Path(preset).stem, f"median {median(measured):.2%}", f"worst {min(measured):.2%}")


def calibrations():
    """What calibration finds, beside the simulator's hidden truth where that can be worked out."""
    row("Table", "Frames", "Flushed", "Time", "Memory", "Reading error", "Offsets", "Response", "Settling")
    benches = [bench_file(preset, seed) for preset in BOTH for seed in SEEDS]
    benches += [bench_file(preset, SEEDS[0]) for preset in ("sim", "sim-folded", INDEPENDENT, UNFORESEEN)]
    for bench in benches:
        done = calibrated(bench)
        config = labctl.load_bench(bench)
        with labctl.connect(bench) as control:
            found = Calibration.in_use_on(control)
        truth = ["", ""]
        if bench.stem.startswith("sim") and "lab" not in bench.stem:
            truth = [
                f"{offset_error_px(config, found):.2f} px",
                f"{response_error_rad(config, found):.3f} rad",
            ]
        settle_ms = [found.timing.settle_ms[layer.slm] for layer in config.regions() if layer.slm != "dmd"]
        row(
            bench.stem,
            str(done["frames"]),
            str(done["flushed_frames"]),
            f"{done['cpu_s']:.0f} s",
            f"{done['peak_gb']:.1f} GB",
            f"{found.model.reading_error:.1%}",
            *truth,
            f"{min(settle_ms):.0f} to {max(settle_ms):.0f} ms",
        )


def other_masks():
    """The twin's prediction for masks that were not made with it, and what the bare table does to them."""
    row("Table", "Mask", "No corrections", "All corrections", "The twin's prediction")
    masks = [trained("mnist", "baseline")["name"], trained("mnist", "smooth")["name"], default_parent()]
    for preset, mask in product(BOTH, masks):
        bench = bench_file(preset, SEEDS[0])
        calibrated(bench)
        row(
            bench.stem,
            mask,
            f"{accuracy(mask, bench, 100, corrections='none'):.0%}",
            f"{accuracy(mask, bench, IMAGES):.1%}",
            f"{prediction(mask, bench, IMAGES):.1%}",
        )


def in_loop():
    """What `adapt --in-loop` adds on the table whose faults the twin has no names for."""
    row("Head", "Through the twin", "In the loop", "Kept", "Frames", "Adapting")
    bench = bench_file(UNFORESEEN, SEEDS[1])
    calibrated(bench)
    for name, parent in (("default", default_parent), ("linear", LINEAR)):
        plain = f"adapted-{name}-{bench.stem}"
        looped = f"{plain}-looped"
        adapt = partial(timed_command, "adapt", "--mask", parent(), "--bench", bench, "--name")
        remembered(plain, partial(adapt, plain))
        rewind(bench)
        done = remembered(looped, partial(adapt, looped, "--in-loop"))
        accuracies = [f"{accuracy(mask, bench, IMAGES):.2%}" for mask in (plain, looped)]
        row(name, *accuracies, done["in_loop"]["changed"], str(done["frames"]), f"{done['cpu_s']:.0f} s")


def nominal_in_loop():
    """The usual remedy: a measured forward pass and the model's backward pass, for 20 times our frames.

    It is given the measured responses as well as the registration, and starts from the same mask.
    """
    bench = bench_file("sim-harsh", SEEDS[0])
    steps = math.ceil(20 * calibrated(bench)["frames"] / NOMINAL_BATCH)
    parent, train = labctl.load_mask(default_parent()), labctl.load_dataset("mnist").train

    def run():
        rewind(bench)
        with labctl.connect(bench) as control, shutter_open(control):
            corrections = Corrections.of(control)
            strokes = [float(corrections.response(layer)[-1]) for layer in range(parent.geometry.layers)]
            fitted = [
                fit_to_stroke(layer, abs(stroke))
                for layer, stroke in zip(parent.phase_rad, strokes, strict=True)
            ]
            network = labctl.Network(parent.geometry, np.stack(fitted))
            optimiser, rng = torch.optim.Adam(network.parameters(), eps=1e-12), np.random.default_rng(0)
            photometer = Photometer(control, parent.geometry, corrections)

            def current():
                return Mask(
                    "in-loop",
                    network.phase_rad.detach().numpy(),
                    parent.geometry,
                    Origin(),
                    parent.held_out,
                    parent.readings,
                )

            proof = show_on_proved_table(photometer, corrections.layers(current())[0], None)
            exposure_s = take_baseline(photometer, proof, parent.held_out.validation).exposure_s
            for step in range(steps):
                batch = train.take(rng.choice(len(train), NOMINAL_BATCH))
                show_mask(control, corrections, current())
                counts = np.array([reading.counts for reading in photometer.read(batch.images, exposure_s)])
                expected, measured = (
                    network(torch.tensor(batch.images) / 255),
                    torch.tensor(counts).float().clamp_min(0),
                )
                measured *= (expected.sum(1, keepdim=True) / measured.sum(1, keepdim=True)).detach()
                optimiser.zero_grad()
                cross_entropy(
                    parent.head, expected + (measured - expected).detach(), torch.tensor(batch.labels), 20
                ).mean().backward()
                optimiser.param_groups[0]["lr"] = NOMINAL_RATE * (1 - step / steps)
                optimiser.step()
                for layer, stroke in zip(network.phase_rad.detach(), strokes, strict=True):
                    layer.clamp_(0, abs(stroke))
            return [photometer.imager.frames, labctl.measure(current(), control, images=1000).bench_accuracy]

    frames, reached = remembered("nominal-in-loop", run)
    print(f"In the loop through the nominal model: {with_interval(reached, 1000)} after {frames:,} frames")


if __name__ == "__main__":
    extras = {
        "calibrations": calibrations,
        "other-masks": other_masks,
        "in-loop": in_loop,
        "nominal-in-loop": nominal_in_loop,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=[*CASES, *extras], help=", ".join([*CASES, *extras]))
    parser.add_argument("--home", default=".soak/recipes", help="the workspace; delete it to start afresh")
    arguments = parser.parse_args()
    os.environ["LABCTL_HOME"] = str(Path(arguments.home).resolve())
    for name in arguments.cases:
        extras[name]() if name in extras else case(name)
