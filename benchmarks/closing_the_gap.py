"""The tables of docs/how-to/calibration.md. Stop it at any time: what has been measured is reused.

    PYTHONPATH=. python benchmarks/closing_the_gap.py [CASE ...] [--home FOLDER]

Every case is a simulated table whose seed was never used in tuning, sampled more finely than the twin.
`calibrate` and `adapt` run as commands on one thread, and their processor time includes the simulator's.
"""

import argparse
import math
import os
from pathlib import Path

import numpy as np
import torch
from runs import remembered, row, timed_command, trained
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
INDEPENDENT = (Path(__file__).parents[1] / "tests/calibration/independent.toml").as_posix()
# The bench, its seed and samples a pixel, the dataset, and the options of `adapt`.
CASES = {
    **{f"harsh-{seed}": ("sim-harsh", seed, 5, "mnist", ()) for seed in range(101, 106)},
    "sim": ("sim", 101, 5, "mnist", ()),
    "folded": ("sim-folded", 101, 1, "mnist", ()),
    "fashion": ("sim-harsh", 101, 5, "fashion-mnist", ("--effort", "2")),
    "independent": (INDEPENDENT, 101, None, "mnist", ()),
}
NOMINAL_BATCH, NOMINAL_RATE = 32, 0.03


def bench_file(preset, seed, samples):
    path = Path(os.environ["LABCTL_HOME"], f"{Path(preset).stem}-{seed}.toml")
    sampling = f"samples_per_pixel = {samples}\n" if samples else ""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"extends = {preset!r}\n[simulation]\nseed = {seed}\n{sampling}")
    return path


def accuracy(mask, bench, images, **options):
    key = "-".join(["accuracy", mask, bench.stem, str(images), *options.values()])
    return remembered(key, lambda: labctl.measure(mask, bench, images=images, **options).bench_accuracy)


def with_interval(share, images):
    low, high = binomtest(round(share * images), images).proportion_ci(method="wilson")
    return f"{share:.1%} ({100 * low:.1f} to {100 * high:.1f})"


def default_parent():
    return trained("mnist", "robust", seed=2)["name"]


def calibrated(bench):
    return remembered(f"calibrate-{bench.stem}", lambda: timed_command("calibrate", "--bench", bench))


def case(name):
    preset, seed, samples, dataset, options = CASES[name]
    bench = bench_file(preset, seed, samples)
    if preset == "sim-folded":
        parent = trained(dataset, "robust", options=("--bench", preset, "--steps", "150"), suffix="-folded")[
            "name"
        ]
    else:
        parent = default_parent() if dataset == "mnist" else trained(dataset, "smooth")["name"]
    calibration = calibrated(bench)
    adapt = ("adapt", "--mask", parent, "--name", f"adapted-{name}", "--bench", bench, *options)
    adapted = remembered(f"adapt-{name}", lambda: timed_command(*adapt))
    config, found = labctl.load_bench(bench), found_on(bench)
    truth = ["", ""]
    if samples:
        truth = [f"{offset_error_px(config, found):.2f} px", f"{response_error_rad(config, found):.3f} rad"]
    settle_ms = [found.timing.settle_ms[layer.slm] for layer in config.regions() if layer.slm != "dmd"]
    row(
        name,
        with_interval(accuracy(adapted["name"], bench, IMAGES), IMAGES),
        f"{remembered(f'predict-{name}', lambda: labctl.predict(adapted['name'], bench, images=IMAGES)):.1%}",
        f"{calibration['frames']} ({calibration['flushed_frames']})",
        f"{calibration['cpu_s']:.0f} + {adapted['cpu_s']:.0f} s",
        f"{max(calibration['peak_gb'], adapted['peak_gb']):.1f} GB",
        *truth,
        f"{min(settle_ms):.0f} to {max(settle_ms):.0f} ms",
    )


def found_on(bench):
    with labctl.connect(bench) as control:
        return Calibration.in_use_on(control)


def other_masks():
    """The twin's prediction for masks that were not made with it, and what the bare table does to them."""
    bench = bench_file("sim-harsh", 101, 5)
    calibrated(bench)
    row("Mask", "No corrections", "All corrections", "The twin's prediction")
    for mask in (trained("mnist", "baseline")["name"], trained("mnist", "smooth")["name"], default_parent()):
        predicted = remembered(f"predict-{mask}", lambda mask=mask: labctl.predict(mask, bench, images=500))
        row(
            mask,
            f"{accuracy(mask, bench, 100, corrections='none'):.0%}",
            f"{accuracy(mask, bench, 500):.1%}",
            f"{predicted:.1%}",
        )


def nominal_in_loop():
    """The usual remedy: a measured forward pass and the model's backward pass, for 20 times our frames.

    It is given the measured responses as well as the registration, and starts from the same mask.
    """
    steps = math.ceil(20 * calibrated(bench_file("sim-harsh", 101, 5))["frames"] / NOMINAL_BATCH)
    # The same table, at the preset's own sampling, or this would take three times as long.
    bench = labctl.load_bench(bench_file("sim-harsh", 101, 5))
    bench = bench.changed(simulation=bench.simulation | {"samples_per_pixel": 3})
    parent, train = labctl.load_mask(default_parent()), labctl.load_dataset("mnist").train

    def run():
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
    extras = {"other-masks": other_masks, "nominal-in-loop": nominal_in_loop}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=[*CASES, *extras], help=", ".join([*CASES, *extras]))
    parser.add_argument("--home", default=".soak/recipes", help="the workspace; delete it to start afresh")
    arguments = parser.parse_args()
    os.environ["LABCTL_HOME"] = str(Path(arguments.home).resolve())
    row(
        "Case",
        "On the bench",
        "Predicted",
        "Frames (flushed)",
        "Time",
        "Memory",
        "Offsets",
        "Response",
        "Settling",
    )
    for name in arguments.cases:
        extras[name]() if name in extras else case(name)
