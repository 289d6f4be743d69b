"""The time to 96 % on MNIST's test images: `labctl train --recipe quick` against LightRidge, the faster peer.

    pip install --no-deps lightridge==0.2.2
    python benchmarks/race.py [--search]

labctl's time is that of the whole command, from starting Python to the stored and scored mask. The peer's is
that of its training steps alone, and it is stopped as soon as it has 96 %. It has the least padding that does
not wrap around, and settings that were searched on the validation images. `--search` searches them again,
which takes about seven minutes on one core.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from contenders import LightRidge, least_padding
from training_speed import best_batch, gradient, random_phase

from labctl import Geometry, Network, load_dataset
from labctl.files import home
from labctl.learning.scoring import read_detectors
from labctl.learning.two_pi import cut_grid
from labctl.optics.fused.compilation import load_kernel

GOAL = 0.96
GEOMETRY = Geometry()
SEEDS = (0, 1, 2)
# The peer is scored this many times in the course of its schedule.
LOOKS = 40
# A schedule that falls short is followed by one that is this much longer.
LENGTHENING = 1.3


@dataclass(frozen=True)
class PeerSettings:
    """How the peer is trained, with Adam and labctl's loss.

    Attributes:
        images: How many images the whole schedule shows.
        start: "random" or "flat".
        learning_rate: Adam's rate at the start.
        batch_size: The images in one step.
        temperature: The power of the readings in the loss.
        decaying_share: The rate falls to zero over this last share of the steps.
        betas: Those of Adam.
    """

    images: int
    start: str
    learning_rate: float
    batch_size: int
    temperature: float
    decaying_share: float
    betas: tuple[float, float]

    @property
    def steps(self):
        """The number of steps in the schedule."""
        return math.ceil(self.images / self.batch_size)

    def first_phase(self):
        """Returns the (layers, rows, columns) phases to start from, in radians."""
        phase = random_phase(GEOMETRY)
        return phase if self.start == "random" else np.zeros_like(phase)

    def lengthened(self):
        """Returns these settings with a longer schedule."""
        return replace(self, images=int(round(LENGTHENING * self.images, -2)))


# For each start, the search tries each setting's choices in turn, and holds the others at their best.
FIRST_GUESS = PeerSettings(10_000, "random", 0.2, 32, 6, 1, (0.9, 0.999))
CHOICES = (
    ("learning_rate", (0.05, 0.1, 0.2, 0.4)),
    ("batch_size", (8, 16, 32, 64, 128)),
    ("temperature", (3, 6, 9, 12)),
    ("decaying_share", (0.1, 0.6, 1)),
    ("betas", ((0.9, 0.999), (0.8, 0.95), (0.5, 0.99))),
    ("learning_rate", (0.05, 0.1, 0.2, 0.3, 0.4)),
)
# What `--search` finds: 96.2 % in validation, and 95.8 % on the next shorter schedule.
SEARCHED = PeerSettings(28_600, "random", 0.05, 16, 9, 1, (0.8, 0.95))


def accuracy(model, split):
    """Returns the share of `split` that the model's phases classify rightly, in labctl's exact model."""
    readings = read_detectors(model.phase_rad.detach().numpy(), GEOMETRY, split.images)
    return float(np.mean(readings.argmax(1) == split.labels))


def training_steps(model, train, settings, at_once):
    """Trains `model` on `at_once` images at a time, and yields the seconds that each step took."""
    optimiser = torch.optim.Adam(model.parameters(), betas=settings.betas, eps=1e-12)
    rng = np.random.default_rng(0)
    epochs = math.ceil(settings.steps * settings.batch_size / len(train))
    order = np.concatenate([rng.permutation(len(train)) for _ in range(epochs)])
    for step in range(settings.steps):
        started = time.perf_counter()
        batch = train.take(order[step * settings.batch_size : (step + 1) * settings.batch_size])
        images = torch.tensor(batch.images) / 255
        gradient(model, images, torch.tensor(batch.labels), at_once, settings.temperature)
        rate_share = min(1, (1 - step / settings.steps) / settings.decaying_share)
        optimiser.param_groups[0]["lr"] = settings.learning_rate * rate_share
        optimiser.step()
        yield time.perf_counter() - started


def search(mnist):
    """Returns the best settings for the peer, with the shortest schedule that reaches the goal in validation.

    The trials run in labctl's network, which has the peer's gradients and affords many more trials.
    """

    @cache
    def trial(settings):
        model = Network(GEOMETRY, settings.first_phase())
        list(training_steps(model, mnist.train, settings, at_once=16))
        reached = accuracy(model, mnist.validation)
        print(f"{reached:.2%} with {settings}", flush=True)
        return reached

    finalists = []
    # Short trials favour a flat start more than long ones do, so each start is followed to the goal.
    for start in ("random", "flat"):
        best = replace(FIRST_GUESS, start=start)
        for name, choices in CHOICES:
            best = max((replace(best, **{name: choice}) for choice in choices), key=trial)
        while trial(best) < GOAL:
            best = best.lengthened()
        finalists.append(best)
    best = min(finalists, key=lambda settings: settings.images)
    print(f"Chosen: {best}")
    return best


def peer_seconds(mnist, settings):
    """Returns the peer's time to the goal. A schedule that falls short is not counted against it."""
    model = LightRidge(GEOMETRY, settings.first_phase(), least_padding(GEOMETRY))
    some = mnist.train.take(slice(settings.batch_size))
    at_once, _ = best_batch(gradient, model, torch.tensor(some.images) / 255, torch.tensor(some.labels))
    spent_s = 0
    for step, seconds in enumerate(training_steps(model, mnist.train, settings, at_once), start=1):
        spent_s += seconds
        if (settings.steps - step) % math.ceil(settings.steps / LOOKS):
            continue
        reached = accuracy(model, mnist.test)
        print(f"LightRidge, step {step} of {settings.steps}: {spent_s:.1f} s, {reached:.2%}", flush=True)
        if reached >= GOAL:
            return spent_s
    return peer_seconds(mnist, settings.lengthened())


def command_seconds(seed):
    """Returns the time of the whole command, in an empty workspace. Raises if it falls short of the goal."""
    arguments = ["train", "--recipe", "quick", "--name", "first", "--seed", str(seed), "--json"]
    # The dataset stays where it was downloaded.
    data = os.environ.get("LABCTL_DATA") or str(home() / "data")
    with tempfile.TemporaryDirectory() as workspace:
        environment = os.environ | {"LABCTL_HOME": workspace, "LABCTL_DATA": data}
        started = time.perf_counter()
        output = subprocess.check_output([sys.executable, "-m", "labctl", *arguments], env=environment)
        seconds = time.perf_counter() - started
    reached = json.loads(output)["accuracy"]
    print(f"labctl, seed {seed}: {seconds:.2f} s, {reached:.2%}", flush=True)
    if reached < GOAL:
        raise RuntimeError(f"labctl fell short of {GOAL:.0%}.")
    return seconds


def main():
    """Runs the race, after the search if the command line asks for it."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--search", action="store_true", help="search the peer's settings again first")
    arguments = parser.parse_args()
    mnist = load_dataset("mnist")
    # What is compiled only once on a PC stays off the clock.
    load_kernel()
    cut_grid.load()
    settings = search(mnist) if arguments.search else SEARCHED
    ours_s = statistics.median(command_seconds(seed) for seed in SEEDS)
    theirs_s = peer_seconds(mnist, settings)
    print(
        f"LightRidge takes {theirs_s:.1f} s, which is {theirs_s / ours_s:.1f} times labctl's {ours_s:.2f} s."
    )


if __name__ == "__main__":
    main()
