"""Gradient and scoring speed, beside LightRidge, TorchOptics and a plain FFT loop, in one run.

    pip install torchoptics && pip install --no-deps lightridge==0.2.2
    python benchmarks/training_speed.py [default] [cases] [--without-avx512] [--device cuda]

All contenders get the same phases, images and loss, and their readings are compared before they are timed.
Each runs at its best batch size, and the peers get the least padding that does not wrap around.
"""

import argparse
import math
import os
import subprocess
import sys
import time
from functools import partial

import numpy as np
import torch
from contenders import PEERS, PlainFft, least_padding
from torch.nn import functional

from labctl import Geometry, Network, geometry_for, load_dataset
from labctl.learning.losses import cross_entropy
from labctl.learning.scoring import read_detectors
from labctl.optics.fused.compilation import load_kernel
from labctl.optics.fused.processor import LANES, NAME
from labctl.optics.heads import DEFAULT_HEAD

BATCH_SIZES = (1, 2, 4, 8, 16, 32, 64, 200, 500)
SECONDS_PER_TRIAL = 0.3
MOST_REPEATS = 15
GRADIENT_IMAGES = 200
# The other cases score this many images, and take gradients on as many as have about this many pixels.
CASE_IMAGES = 2000
CASE_PIXELS = 16_000_000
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
# These hold labctl's kernel, torch, MKL and oneDNN to AVX2. They are read when Python starts.
WITHOUT_AVX512 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}


def seconds(work, repeats=1):
    """Returns the median time that `work` takes."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return float(np.median(times))


def settled_seconds(work):
    """Returns the median time of `work` after a first call, which also says how many calls are affordable."""
    return seconds(work, min(MOST_REPEATS, math.ceil(SECONDS_PER_TRIAL / seconds(work))))


def gradient(model, images, labels, batch, temperature=6.0):
    """Leaves the loss's gradient over all the images in `model`, computed `batch` images at a time."""
    model.zero_grad()
    for some, theirs in zip(images.split(batch), labels.split(batch), strict=True):
        (cross_entropy(DEFAULT_HEAD, model(some), theirs, temperature).sum() / len(images)).backward()


@torch.no_grad()
def score(model, images, labels, batch):
    """Returns the model's readings. It takes `labels` only to be called as `gradient` is."""
    return torch.cat([model(some) for some in images.split(batch)])


def best_batch(work, model, images, labels):
    """Returns the fastest batch size, and its images a second. The search ends once larger batches lose."""
    rates = {}
    for batch in BATCH_SIZES:
        if batch > len(images):
            break
        rates[batch] = batch / settled_seconds(partial(work, model, images[:batch], labels[:batch], batch))
        if rates[batch] < 0.8 * max(rates.values()):
            break
    return max(rates.items(), key=lambda item: item[1])


def random_phase(geometry):
    """Returns the same random (layers, rows, columns) phases at every call."""
    shape = (geometry.layers, *geometry.shape)
    return np.random.default_rng(0).uniform(0, math.tau, shape).astype(np.float32)


def checked_peer(build, geometry, images):
    """Returns a peer's model, and says so if its readings are not labctl's."""
    model = build(geometry, random_phase(geometry), least_padding(geometry)).to(images.device)
    network = Network(geometry, random_phase(geometry)).to(images.device)
    found = functional.normalize(score(model, images[:2], None, 2))
    expected = functional.normalize(score(network, images[:2], None, 2))
    difference = float((found - expected).norm(dim=1).max())
    if difference > 0.05:
        print(f"  ({build.__name__} differs from labctl by {difference:.0%} here)")
    return model


def default_geometry(test, device):
    """Prints the time of one gradient and of scoring the test images, for each contender."""
    geometry = Geometry()
    images = torch.tensor(test.images, device=device) / 255
    labels = torch.tensor(test.labels, device=device)
    few = (images[:GRADIENT_IMAGES], labels[:GRADIENT_IMAGES])
    print(f"| Contender | Gradient on {GRADIENT_IMAGES} images | Batch | Scoring 10,000 images | Batch |")
    network = Network(geometry, random_phase(geometry)).to(device)
    batch, _ = best_batch(gradient, network, *few)
    ours = seconds(partial(gradient, network, *few, batch), MOST_REPEATS)
    scoring = seconds(partial(read_detectors, random_phase(geometry), geometry, test.images, device), 5)
    print(f"| labctl | {ours:.2g} s | {batch} | {scoring:.2g} s | all |")
    for name, build in {**PEERS, "Plain fft2": PlainFft}.items():
        model = checked_peer(build, geometry, images)
        batch, _ = best_batch(gradient, model, *few)
        taken = seconds(partial(gradient, model, *few, batch), 3)
        scoring_batch, _ = best_batch(score, model, images, labels)
        # A twentieth of the images: a peer's time is proportional to their number.
        scored = 20 * settled_seconds(partial(score, model, images[:500], None, scoring_batch))
        print(
            f"| {name} | {taken:.2g} s ({taken / ours:.1f}x) | {batch} "
            f"| {scored:.3g} s ({scored / scoring:.1f}x) | {scoring_batch} |"
        )


def other_cases(test, device):
    """Prints images a second in each of `CASES`, for labctl and for the faster peer."""
    print("| Case | Gradient, images/s | Faster peer | Ratio | Scoring, images/s | Faster peer | Ratio |")
    for case, geometry in CASES.items():
        pictures = test.images[:CASE_IMAGES]
        if "inputs" in case:
            small = torch.tensor(pictures)[:, None].float()
            pictures = functional.interpolate(small, (128, 128), mode="bilinear")[:, 0].byte().numpy()
        count = min(GRADIENT_IMAGES, CASE_PIXELS // math.prod(geometry.shape))
        images = torch.tensor(pictures[:count], device=device) / 255
        labels = torch.tensor(test.labels[:count], device=device)
        phase = random_phase(geometry)
        scoring = partial(read_detectors, phase, geometry, pictures, device)
        ours = {
            gradient: best_batch(gradient, Network(geometry, phase).to(device), images, labels)[1],
            score: len(pictures) / settled_seconds(scoring),
        }
        peers = {name: checked_peer(build, geometry, images) for name, build in PEERS.items()}
        cells = []
        for work, rate in ours.items():
            rates = {name: best_batch(work, peer, images, labels)[1] for name, peer in peers.items()}
            name = max(rates, key=rates.get)
            cells += [f"{rate:,.1f}", f"{rates[name]:,.1f} ({name})", f"{rate / rates[name]:.1f}x"]
        print(f"| {case} | {' | '.join(cells)} |", flush=True)


def main():
    """Runs the parts that the command line names."""
    parts = {"default": default_geometry, "cases": other_cases}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--without-avx512", action="store_true", help="hold every contender to AVX2")
    parser.add_argument("--device", default="cpu", help="the torch device of every contender")
    arguments = parser.parse_args()
    if arguments.without_avx512:
        command = [sys.executable, __file__, *arguments.parts]
        sys.exit(subprocess.run(command, env=os.environ | WITHOUT_AVX512, check=False).returncode)
    if arguments.device == "cpu":
        load_kernel()
        print(f"Compiled for {NAME}, with {LANES} lanes. Threads: {torch.get_num_threads()}.")
    else:
        print(f"On {torch.cuda.get_device_name(arguments.device)}, with torch {torch.__version__}.")
    test = load_dataset("mnist").test
    for part in arguments.parts:
        parts[part](test, arguments.device)


if __name__ == "__main__":
    main()
