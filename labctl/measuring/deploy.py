"""Putting a mask on a bench that it was made for, and letting the light through."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from labctl.acquire.corrections import Corrections
from labctl.devices.config import BenchConfig, FixedLayer
from labctl.devices.control import BenchControl
from labctl.devices.levels import blank_panels
from labctl.errors import LabctlError
from labctl.learning.recipes import RECIPES
from labctl.shell import labctl_command
from labctl.store.catalogue import free_name
from labctl.store.mask import Mask

# Allows for a figure that was rounded when it was typed.
TOLERANCE = 1e-3


def require_fit(mask: Mask, config: BenchConfig) -> None:
    if differences := list(_differences(mask, config)):
        words = ["train", "--dataset", mask.held_out.source if mask.held_out else "mnist"]
        if (recipe := str(mask.origin.recipe)) in RECIPES:
            words += ["--recipe", recipe]
        words += ["--name", free_name(f"{mask.name}-retrained"), "--bench", config.file or config.name]
        raise LabctlError(
            f"Mask {mask.name} does not fit bench {config.name}: {'; '.join(differences)}. "
            f"Train one that does: {labctl_command(*words)}"
        )
    for index, layer in enumerate(config.layers):
        if isinstance(layer, FixedLayer) and layer.fixed.lower() != mask.layer_hash(index):
            raise LabctlError(
                f"Layer {index + 1} of bench {config.name} is the printed mask {layer.fixed}, but that layer "
                f"of {mask.name} is {mask.layer_hash(index)}. Use the mask that was printed, or mount a "
                "print of this one and put its hash in the bench file."
            )


def show_mask(bench: BenchControl, corrections: Corrections, mask: Mask) -> NDArray[np.float32]:
    """Returns the (layers, rows, columns) phases that are now in the beam."""
    patterns, displayed = corrections.layers(mask)
    bench.show(
        [bench.upload(pattern) for pattern in (*blank_panels(corrections.config), *patterns)], mask.name
    )
    return displayed


def _differences(mask: Mask, config: BenchConfig) -> Iterator[str]:
    geometry = mask.geometry
    compared: list[tuple[str, Sequence[float], Sequence[float], str]] = [
        ("wavelength", [geometry.wavelength_m * 1e9], [config.wavelength_nm], " nm"),
        ("pitch", [geometry.pitch_m * 1e6], [config.neuron_pitch_um], " µm"),
        ("size", geometry.shape, config.neurons, " neurons"),
    ]
    if geometry.layers == len(config.layers):
        compared.append(("distances", [d * 1e3 for d in geometry.distances_m], config.distances_mm, " mm"))
    else:
        compared.append(("layer count", [geometry.layers], [len(config.layers)], ""))
    for quantity, own, bench, unit in compared:
        tolerance = 0 if quantity == "size" else TOLERANCE
        if not all(math.isclose(a, b, rel_tol=tolerance) for a, b in zip(own, bench, strict=True)):
            joint = " x " if quantity == "size" else ", "
            own_text, bench_text = (joint.join(f"{value:g}" for value in side) for side in (own, bench))
            yield f"{quantity} {own_text}{unit} against the bench's {bench_text}{unit}"
