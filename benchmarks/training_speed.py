"""Training and scoring speed, beside LightRidge, TorchOptics and a plain FFT loop, in one run.

    pip install torchoptics && pip install --no-deps lightridge==0.2.2
    python benchmarks/training_speed.py [default] [cases] [race]

All contenders get the same phases, images and loss, and their readings are compared before they are timed.
"""

import argparse
import math
import time
from functools import partial

import numpy as np
import torch
from contenders import PEERS, PlainFft, labctl_network, least_padding
from torch.nn import functional

from labctl import Geometry, geometry_for, load_dataset
from labctl.learning.losses import cross_entropy
from labctl.learning.recipes import get_recipe
from labctl.learning.scoring import read_detectors
from labctl.learning.tables import NominalTable
from labctl.learning.trainer import Trainer

BATCH_SIZES = (1, 2, 4, 8, 16, 64, 200)
SECONDS_PER_TRIAL = 0.3
CASES = {
    "64-pixel masks": geometry_for(10, shape=(64, 64), distances_m=(0.09,) * 4),
    "512-pixel masks": geometry_for(10, shape=(512, 512), distances_m=(0.7,) * 4),
    "1024-pixel masks": geometry_for(10, shape=(1024, 1024), distances_m=(1.4,) * 4),
    "1 layer": geometry_for(10, distances_m=(0.2794,) * 2),
    "8 layers": geometry_for(10, distances_m=(0.2794,) * 9),
    "47 classes": geometry_for(47),
    "Wide angle": geometry_for(10, pitch_m=0.55e-6, distances_m=(50e-6,) * 4),
    "128 x 128 inputs": Geometry(),
}


def seconds(work, repeats=1):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return float(np.median(times))


def gradient(model, images, labels, batch):
    model.zero_grad()
    for some, theirs in zip(images.split(batch), labels.split(batch), strict=True):
        (cross_entropy(model(some), theirs, 6.0) * len(some) / len(images)).backward()


@torch.no_grad()
def score(model, images, labels, batch):
    return torch.cat([model(some) for some in images.split(batch)])


def best_batch(work, model, images, labels):
    """The fastest batch size, and its images a second. The search ends once larger batches clearly lose."""
    rates = {}
    for batch in (size for size in BATCH_SIZES if size <= len(images)):
        one = partial(work, model, images[:batch], labels[:batch], batch)
        repeats = min(15, math.ceil(SECONDS_PER_TRIAL / seconds(one)))
        rates[batch] = batch / seconds(one, repeats)
        if rates[batch] < 0.8 * max(rates.values()):
            break
    return max(rates.items(), key=lambda item: item[1])


def random_phase(geometry):
    return (
        np.random.default_rng(0).uniform(0, math.tau, (geometry.layers, *geometry.shape)).astype(np.float32)
    )


def checked(build, geometry, padding, images):
    """The model, once its readings are seen to be labctl's."""
    model = build(geometry, random_phase(geometry), padding)
    ours = labctl_network(geometry, random_phase(geometry), padding)
    theirs, expected = (functional.normalize(score(each, images[:2], None, 2)) for each in (model, ours))
    if (difference := float((theirs - expected).norm(dim=1).max())) > 0.05:
        print(f"  ({build.__name__} differs from labctl by {difference:.0%} here)")
    return model


def default_geometry(test):
    geometry, images, labels = Geometry(), torch.tensor(test.images) / 255, torch.tensor(test.labels)
    print("| Contender | Padding | Gradient on 200 images | Batch | Scoring 10,000 images | Batch |")
    network = labctl_network(geometry, random_phase(geometry), 0)
    batch, _ = best_batch(gradient, network, images, labels)
    ours = seconds(partial(gradient, network, images[:200], labels[:200], batch), 7)
    scoring = seconds(partial(read_detectors, random_phase(geometry), geometry, test.images), 3)
    print(f"| labctl | own | {ours:.3f} s | {batch} | {scoring:.2f} s | all |")
    for name, build in {**PEERS, "Plain fft2": PlainFft}.items():
        for padding in (100, least_padding(geometry)):
            model = checked(build, geometry, padding, images)
            batch, _ = best_batch(gradient, model, images, labels)
            taken = seconds(partial(gradient, model, images[:200], labels[:200], batch), 3)
            scoring_batch, _ = best_batch(score, model, images, labels)
            # A twentieth of the images: a peer's time is proportional to their number.
            scored = 20 * seconds(partial(score, model, images[:500], None, scoring_batch))
            print(
                f"| {name} | {padding} | {taken:.2f} s ({taken / ours:.1f}x) | {batch} "
                f"| {scored:.0f} s ({scored / scoring:.0f}x) | {scoring_batch} |"
            )


def other_cases(test):
    print(
        "| Case | Gradient, images/s: labctl | Faster peer | Ratio | Scoring: labctl | Faster peer | Ratio |"
    )
    for case, geometry in CASES.items():
        pictures = test.images[:2000]
        if "inputs" in case:
            larger = functional.interpolate(
                torch.tensor(pictures)[:, None].float(), (128, 128), mode="bilinear"
            )
            pictures = larger[:, 0].to(torch.uint8).numpy()
        few = max(2, min(200, 8_000_000 // math.prod(geometry.shape)))
        images, labels = torch.tensor(pictures[:few]) / 255, torch.tensor(test.labels[:few])
        network = labctl_network(geometry, random_phase(geometry), 0)
        ours = {
            gradient: best_batch(gradient, network, images, labels)[1],
            score: len(pictures)
            / seconds(partial(read_detectors, random_phase(geometry), geometry, pictures)),
        }
        peers = {
            name: checked(build, geometry, least_padding(geometry), images) for name, build in PEERS.items()
        }
        cells = []
        for work, rate in ours.items():
            theirs, name = max(
                (best_batch(work, peer, images, labels)[1], name) for name, peer in peers.items()
            )
            cells += [f"{rate:,.1f}", f"{theirs:,.1f} ({name})", f"{rate / theirs:.1f}x"]
        print(f"| {case} | {' | '.join(cells)} |")


def race(mnist, cap_s):
    """Time to 96 % on the test set. Scoring is off the clock for both, and done by labctl's exact model."""
    geometry = Geometry()

    def accuracy(phase):
        return np.mean(read_detectors(phase, geometry, mnist.test.images).argmax(1) == mnist.test.labels)

    for seed in range(3):
        started = time.perf_counter()
        recipe = get_recipe("baseline", steps=45, basis_size=(24, 48), efficiency_weight=0)
        trainer = Trainer(NominalTable(geometry, (28, 28), recipe), mnist.train, recipe, seed)
        for _ in range(trainer.recipe.steps):
            trainer.step()
        print(
            f"labctl, seed {seed}: {time.perf_counter() - started:.1f} s, {accuracy(trainer.phase_rad):.2%}"
        )

    images, labels = torch.tensor(mnist.train.images) / 255, torch.tensor(mnist.train.labels)
    peers = {name: checked(build, geometry, least_padding(geometry), images) for name, build in PEERS.items()}
    speeds = {name: best_batch(gradient, peer, images, labels) for name, peer in peers.items()}
    name = max(speeds, key=lambda name: speeds[name][1])
    model, batch, spent, look_at = peers[name], speeds[name][0], 0.0, cap_s / 8
    optimiser = torch.optim.Adam(model.phases.parameters(), eps=1e-12)
    generator = torch.Generator().manual_seed(0)
    while spent < cap_s:
        started, some = time.perf_counter(), torch.randint(len(images), (64,), generator=generator)
        gradient(model, images[some], labels[some], batch)
        optimiser.param_groups[0]["lr"] = 0.2 * (1 - spent / cap_s)
        optimiser.step()
        spent += time.perf_counter() - started
        if spent >= look_at:
            reached, look_at = accuracy(model.phase_rad.detach().numpy()), look_at + cap_s / 8
            print(f"{name}: {spent:.0f} s, {reached:.2%}")
            if reached >= 0.96:
                return
    print(f"{name} had not reached 96% after {spent:.0f} s.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["default", "cases", "race"])
    parser.add_argument("--cap-s", type=float, default=240, help="how long the peer may train")
    arguments, data = parser.parse_args(), load_dataset("mnist")
    parts = {
        "default": partial(default_geometry, data.test),
        "cases": partial(other_cases, data.test),
        "race": partial(race, data, arguments.cap_s),
    }
    for part in arguments.parts:
        parts[part]()
