"""Does what peer_imports.py does, for networks with lenses, apertures or a phase input.

    pip install torchoptics svetlanna
    python -m benchmarks.peer_lenses

The peers run in double precision. One that is not installed is reported and skipped.
"""

import math
import os
import tempfile
from pathlib import Path

import torch
from torch import nn

from benchmarks.peer_imports import PITCH_M, WAVELENGTH_M, amplitudes, compare, detector_maps
from labctl.learning.datasets import load_dataset

# Each builder returns the module to save, a function from images to readings, and what to tell labctl.


def torchoptics_lens(side, distance_m, method):
    """A lens and two apertures along the hops, which the file shows."""
    from torchoptics import Field, System
    from torchoptics.elements import AmplitudeModulator, Lens, LinearDetector, PhaseModulator
    from torchoptics.profiles import circle, rectangle

    width_m = side * PITCH_M
    slit = rectangle(side, (0.6 * width_m, 0.8 * width_m), PITCH_M, (PITCH_M, 0))
    stop = circle(side, 0.42 * width_m, PITCH_M, (1.3 * PITCH_M, -0.6 * PITCH_M))
    model = System(
        AmplitudeModulator(slit, distance_m / 2, PITCH_M),
        PhaseModulator(nn.Parameter(torch.rand(side, side)), distance_m, PITCH_M),
        AmplitudeModulator(stop, 2 * distance_m, PITCH_M),
        PhaseModulator(nn.Parameter(torch.rand(side, side)), 2 * distance_m, PITCH_M),
        Lens(side, 3 * distance_m, 3 * distance_m, PITCH_M),
        LinearDetector(detector_maps(side), 4 * distance_m, PITCH_M),
    )

    def read(images):
        field = Field(amplitudes(images, side), WAVELENGTH_M, spacing=PITCH_M)
        return model(field, propagation_method=method) / PITCH_M**2

    return model, read, {"method": method}


def torchoptics_phase_input(side, distance_m, method):
    """Pixels set the phase, up to 2 rad, and a lens touches the first mask."""
    from torchoptics import Field, System
    from torchoptics.elements import Lens, LinearDetector, PhaseModulator

    model = System(
        PhaseModulator(nn.Parameter(torch.rand(side, side)), distance_m, PITCH_M),
        Lens(side, -5 * distance_m, distance_m, PITCH_M),
        PhaseModulator(nn.Parameter(torch.rand(side, side)), 2 * distance_m, PITCH_M),
        LinearDetector(detector_maps(side), 3 * distance_m, PITCH_M),
    )

    def read(images):
        field = Field(torch.exp(2j * amplitudes(images, side)), WAVELENGTH_M, spacing=PITCH_M)
        return model(field, propagation_method=method) / PITCH_M**2

    return model, read, {"method": method, "input_encoding": "phase", "input_phase_rad": 2}


def svetlanna_lens(side, distance_m, method):
    """A lens and two apertures that leave no trace in the file, and so are stated."""
    from svetlanna.elements import FreeSpace, RectangularAperture, RoundAperture, ThinLens

    grid = _svetlanna_grid(side)
    width_m = side * PITCH_M
    elements = [
        FreeSpace(grid, distance_m, method),
        RoundAperture(grid, 0.45 * width_m),
        _svetlanna_layer(grid, side),
        FreeSpace(grid, distance_m / 2, method),
        RectangularAperture(grid, 0.6 * width_m, 0.8 * width_m),
        FreeSpace(grid, distance_m / 2, method),
        _svetlanna_layer(grid, side),
        FreeSpace(grid, distance_m, method),
        ThinLens(grid, 3 * distance_m),
        FreeSpace(grid, distance_m, method),
    ]
    settings = {
        "distances_m": [distance_m, distance_m, 2 * distance_m],
        "lenses": [{"after_layer": 2, "distance_m": distance_m, "focal_length_m": 3 * distance_m}],
        "irises": [
            {"after_layer": 0, "distance_m": distance_m, "diameter_m": 0.9 * width_m},
            {"after_layer": 1, "distance_m": distance_m / 2, "sides_m": (0.6 * width_m, 0.8 * width_m)},
        ],
    }
    return _svetlanna_network(elements, side, method, settings, lambda images: amplitudes(images, side))


def svetlanna_phase_input(side, distance_m, method):
    """Pixels set the phase, and the file holds an aperture's mask and a trained focal length."""
    from svetlanna import ConstrainedParameter
    from svetlanna.elements import Aperture, FreeSpace, ThinLens

    grid = _svetlanna_grid(side)
    window = torch.zeros(side, side)
    window[2:-4, 3:-1] = 1
    elements = [
        FreeSpace(grid, distance_m, method),
        Aperture(grid, window),
        _svetlanna_layer(grid, side),
        FreeSpace(grid, distance_m, method),
        _svetlanna_layer(grid, side),
        ThinLens(grid, ConstrainedParameter(4 * distance_m, 2 * distance_m, 8 * distance_m)),
        FreeSpace(grid, distance_m, method),
    ]
    inner = 3 * side // 4
    settings = {
        "distances_m": distance_m,
        "input_encoding": "phase",
        "input_shape": (inner, inner),
        "resize": "nearest",
    }

    def encode(images):
        return torch.exp(1j * math.pi * amplitudes(images, side, inner, "nearest"))

    return _svetlanna_network(elements, side, method, settings, encode)


def _svetlanna_grid(side):
    from svetlanna import SimulationParameters

    axis = (torch.arange(side) - (side - 1) / 2) * PITCH_M
    return SimulationParameters(x=axis, y=axis, wavelength=WAVELENGTH_M)


def _svetlanna_layer(grid, side):
    from svetlanna import ConstrainedParameter
    from svetlanna.elements import DiffractiveLayer

    return DiffractiveLayer(grid, ConstrainedParameter(math.pi + torch.rand(side, side), 0.0, math.tau))


def _svetlanna_network(elements, side, method, settings, encode):
    from svetlanna import LinearOpticalSetup, Wavefront

    model = LinearOpticalSetup(elements)

    def read(images):
        intensity = model(Wavefront(encode(images))).abs().as_subclass(torch.Tensor) ** 2
        return torch.einsum("nyx,cyx->nc", intensity, detector_maps(side))

    return model, read, settings | {"pitch_m": PITCH_M, "detectors": "default", "method": method}


CASES = [
    (torchoptics_lens, "AUTO"),
    (torchoptics_lens, "DIM_FRESNEL"),
    (torchoptics_phase_input, "ASM"),
    (svetlanna_lens, "zpASM"),
    (svetlanna_phase_input, "ASM"),
]


def main():
    dataset = load_dataset("demo")
    print(f"{len(dataset.test):,} test images")
    print("| Network | Method | Peer's accuracy | Same prediction | Largest difference in a share |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LABCTL_HOME"] = folder
        for build, method in CASES:
            try:
                figures = compare(build, method, torch.float64, dataset, Path(folder), 32, 0.04, steps=20)
                result = "{:.1%} | {:.1%} | {:.1e}".format(*figures)
            except ModuleNotFoundError as error:
                result = f"{error.name} is not installed | |"
            print(f"| {build.__name__} | {method} | {result} |", flush=True)


if __name__ == "__main__":
    main()
