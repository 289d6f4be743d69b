"""Trains a small network in each peer, imports its state dict, and compares predictions on the same images.

    pip install torchoptics svetlanna && pip install --no-deps lightridge==0.2.2
    python benchmarks/peer_imports.py

A peer that is not installed is reported and skipped. Inputs and detectors are computed here with torch
alone, so that nothing of labctl's model is on both sides of a comparison.
"""

import argparse
import contextlib
import io
import math
import os
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from labctl.api.exchange import import_mask
from labctl.learning.datasets import load_dataset
from labctl.optics.geometry import default_detectors

WAVELENGTH_M, PITCH_M, LAYERS = 532e-9, 36e-6, 2


def boxes(side):
    return default_detectors((side, side), 10)


def detector_maps(side):
    maps = torch.zeros(10, side, side)
    for plane, box in zip(maps, boxes(side), strict=True):
        plane[box.slices] = 1
    return maps


def amplitudes(images, side, inner=None, mode="bilinear"):
    inner = inner or side
    grey = torch.tensor(images)[:, None] / 255
    # As torchvision's Resize does it.
    resized = functional.interpolate(grey, (inner, inner), mode=mode, antialias=mode == "bilinear")[:, 0]
    before = (side - inner) // 2
    return functional.pad(resized, (before, side - inner - before) * 2) + 0j


# Each builder returns the module to save, a function from images to readings, and what to tell labctl.


def lightridge(side, distance_m, method):
    from lightridge import layers

    # The stock classifier's own module does not import in 0.2.2, so its layout is rebuilt from the layers.
    layer = partial(
        layers.DiffractLayer_Raw, WAVELENGTH_M, PITCH_M, side, side // 2, distance_m, approx=method
    )
    model = nn.Module()
    model.diffractive_layers = nn.Sequential(*(layer() for _ in range(LAYERS)))
    model.last_diffraction = layer(phase_mod=False)
    tops, lefts, heights, _ = zip(*boxes(side), strict=True)
    detector = layers.Detector(tops, lefts, heights[0], side, activation=None)
    # Fresnel2 leaves out its kernel's scale, which would overflow single precision.
    gain = 1 / side if method == "Fresnel2" else 1

    def read(images):
        field = model.last_diffraction(model.diffractive_layers(gain * amplitudes(images, side)))
        # labctl reports a mean amplitude squared, which keeps the order of the classes.
        return detector(field) ** 2

    return model, read, {"pitch_m": PITCH_M, "distances_m": distance_m, "detectors": "default"}


def torchoptics(side, distance_m, method):
    from torchoptics import Field, System
    from torchoptics.elements import LinearDetector, PhaseModulator

    # The input lies on the first mask.
    masks = [
        PhaseModulator(nn.Parameter(torch.rand(side, side)), i * distance_m, PITCH_M) for i in range(LAYERS)
    ]
    model = System(*masks, LinearDetector(detector_maps(side), LAYERS * distance_m, PITCH_M))

    def read(images):
        field = Field(amplitudes(images, side), WAVELENGTH_M, spacing=PITCH_M)
        return model(field, propagation_method=method) / PITCH_M**2

    return model, read, {"method": method}


def svetlanna(side, distance_m, method):
    from svetlanna import ConstrainedParameter, LinearOpticalSetup, SimulationParameters, Wavefront
    from svetlanna.elements import DiffractiveLayer, FreeSpace

    axis = (torch.arange(side) - (side - 1) / 2) * PITCH_M
    grid = SimulationParameters(x=axis, y=axis, wavelength=WAVELENGTH_M)
    elements = [FreeSpace(grid, distance_m, method)]
    for _ in range(LAYERS):
        phase = ConstrainedParameter(math.pi + torch.rand(side, side), 0.0, math.tau)
        elements += [DiffractiveLayer(grid, phase), FreeSpace(grid, distance_m, method)]
    model, inner = LinearOpticalSetup(elements), 3 * side // 4

    def read(images):
        field = model(Wavefront(amplitudes(images, side, inner, "nearest")))
        return torch.einsum("nyx,cyx->nc", field.abs().as_subclass(torch.Tensor) ** 2, detector_maps(side))

    settings = {"pitch_m": PITCH_M, "distances_m": distance_m, "detectors": "default", "method": method}
    return model, read, settings | {"input_shape": (inner, inner), "resize": "nearest"}


# Each peer at its default precision. SVETlANNa's single precision rounds kz, so it also runs in double.
CASES = [
    *((lightridge, method, torch.float32) for method in ("Fresnel3", "Fresnel", "Fresnel2", "Sommerfeld")),
    *((torchoptics, method, torch.float64) for method in ("AUTO", "ASM_FRESNEL", "DIM")),
    *((svetlanna, method, dtype) for dtype in (torch.float32, torch.float64) for method in ("zpASM", "ASM")),
]


def shares(readings):
    return readings / readings.sum(1, keepdims=True)


def compare(build, method, dtype, dataset, folder, side=48, distance_m=0.06, steps=40):
    """The peer's accuracy, the share of equal predictions, and the largest difference in a reading."""
    torch.manual_seed(0)
    torch.set_default_dtype(dtype)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            model, read, settings = build(side, distance_m, method)
            optimiser = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr=0.2)
            for _ in range(steps):
                batch = dataset.train.take(torch.randint(len(dataset.train), (16,)).numpy())
                optimiser.zero_grad()
                functional.cross_entropy(
                    20 * shares(read(batch.images)), torch.tensor(batch.labels)
                ).backward()
                optimiser.step()
            with torch.no_grad():
                images = dataset.test.images
                theirs = torch.cat([read(images[i : i + 16]) for i in range(0, len(images), 16)]).numpy()
    finally:
        torch.set_default_dtype(torch.float32)
    name = f"{build.__name__}-{method}-{8 * dtype.itemsize}"
    torch.save(model.state_dict(), folder / f"{name}.pt")
    mask = import_mask(folder / f"{name}.pt", name, dataset=dataset, wavelength_m=WAVELENGTH_M, **settings)
    ours = mask.readings["test"]
    accuracy = np.mean(theirs.argmax(1) == dataset.test.labels)
    return accuracy, np.mean(theirs.argmax(1) == ours.argmax(1)), np.abs(shares(theirs) - shares(ours)).max()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--side", type=int, default=48)
    parser.add_argument("--distance-m", type=float, default=0.06)
    parser.add_argument("--steps", type=int, default=40)
    options = vars(parser.parse_args())
    dataset = load_dataset("demo")
    print(f"{len(dataset.test):,} test images, {LAYERS} layers, {options}")
    print("| Peer | Method | Precision | Peer's accuracy | Same prediction | Largest difference in a share |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LABCTL_HOME"] = folder
        for build, method, dtype in CASES:
            try:
                result = "{:.1%} | {:.1%} | {:.1e}".format(
                    *compare(build, method, dtype, dataset, Path(folder), **options)
                )
            except ModuleNotFoundError as error:
                result = f"{error.name} is not installed | |"
            print(f"| {build.__name__} | {method} | {8 * dtype.itemsize} | {result} |", flush=True)


if __name__ == "__main__":
    main()
