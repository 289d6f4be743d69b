"""Putting a mask on a bench that it was made for."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from labctl.acquire.corrections import Corrections
from labctl.devices.config import BenchConfig, FixedLayer
from labctl.devices.control import BenchControl
from labctl.devices.levels import blank_panels
from labctl.errors import LabctlError
from labctl.learning.recipes import RECIPES
from labctl.optics.free_space import FREE_SPACE, free_space_error
from labctl.shell import labctl_command
from labctl.store.catalogue import free_name
from labctl.store.mask import Mask

# Allows for a figure that was rounded when it was typed.
TOLERANCE = 1e-3
# A model whose readings are closer than this to free space's costs under a point of accuracy there.
MAX_FREE_SPACE_ERROR = 0.05
IMAGES_COMPARED = 8


def require_fit(mask: Mask, config: BenchConfig) -> None:
    """Raises LabctlError, with a remedy, unless the mask's model describes the bench's optics.

    The wavelength, pitch, size and distances must agree, the model must propagate light as free space does,
    and every printed layer of the bench must be a print of this mask's layer.
    """
    differences = _differences(mask, config)
    if differences:
        raise LabctlError(
            f"Mask {mask.name} does not fit bench {config.name}: {'; '.join(differences)}. "
            f"Train one that does: {_train_command(mask, config)}"
        )
    for index, layer in enumerate(config.layers):
        if isinstance(layer, FixedLayer) and layer.fixed.lower() != mask.layer_hash(index):
            raise LabctlError(
                f"Layer {index + 1} of bench {config.name} is the printed mask {layer.fixed}, but that layer "
                f"of {mask.name} is {mask.layer_hash(index)}. Use the mask that was printed, or mount a "
                "print of this one and put its hash in the bench file."
            )
    # An adapted mask's model is its twin, whatever its parent was trained in.
    if not mask.adapted:
        _require_free_space(mask, config)


def show_mask(bench: BenchControl, corrections: Corrections, mask: Mask) -> NDArray[np.float32]:
    """Shows the mask on the panels, and returns the (layers, rows, columns) phases now in the beam."""
    patterns, displayed_rad = corrections.layers(mask)
    pattern_ids = []
    for pattern in (*blank_panels(corrections.config), *patterns):
        pattern_ids.append(bench.upload(pattern))
    bench.show(pattern_ids, mask.name)
    return displayed_rad


def _require_free_space(mask: Mask, config: BenchConfig) -> None:
    geometry = mask.geometry
    if mask.held_out:
        images = mask.held_out.validation.images[:IMAGES_COMPARED]
    else:
        images = np.random.default_rng(0).integers(0, 256, (IMAGES_COMPARED, 7, 7), np.uint8)
    error = free_space_error(mask.phase_rad, geometry, images)
    if error <= MAX_FREE_SPACE_ERROR:
        return
    model = f"{geometry.propagation} propagation"
    if geometry.sampling != FREE_SPACE["sampling"]:
        model += f" with {geometry.sampling} sampling and padding {geometry.padding}"
    copy = free_name(f"{mask.name}-free-space")
    options = ("--propagation", FREE_SPACE["propagation"], "--sampling", FREE_SPACE["sampling"])
    export = labctl_command("masks", "export", mask.name, f"{copy}.npz")
    import_again = labctl_command("masks", "import", f"{copy}.npz", "--name", copy, *options)
    raise LabctlError(
        f"Mask {mask.name} does not fit bench {config.name}: it was made for other optics than the bench's. "
        f"Its model has {model}, whose detector readings differ by {error:.0%} from those in free space. "
        f"To use these phases all the same, with free space as their model, run `{export}` and then "
        f"`{import_again}`. Or train one that fits: {_train_command(mask, config)}"
    )


def _train_command(mask: Mask, config: BenchConfig) -> str:
    words = ["train", "--dataset", mask.held_out.source if mask.held_out else "mnist"]
    if mask.origin.recipe in RECIPES:
        words += ["--recipe", str(mask.origin.recipe)]
    words += ["--name", free_name(f"{mask.name}-retrained")]
    return config.command(*words)


def _differences(mask: Mask, config: BenchConfig) -> list[str]:
    geometry = mask.geometry
    differences = [
        _difference("wavelength", [geometry.wavelength_m * 1e9], [config.wavelength_nm], unit="nm"),
        _difference("pitch", [geometry.pitch_m * 1e6], [config.neuron_pitch_um], unit="µm"),
    ]
    if geometry.shape != config.neurons:
        own = " x ".join(map(str, geometry.shape))
        of_bench = " x ".join(map(str, config.neurons))
        differences.append(f"size {own} neurons against the bench's {of_bench} neurons")
    if geometry.layers == len(config.layers):
        distances_mm = [distance_m * 1e3 for distance_m in geometry.distances_m]
        differences.append(_difference("distances", distances_mm, config.distances_mm, unit="mm"))
    else:
        differences.append(f"layer count {geometry.layers} against the bench's {len(config.layers)}")
    return [difference for difference in differences if difference is not None]


def _difference(quantity: str, own: Sequence[float], of_bench: Sequence[float], unit: str) -> str | None:
    pairs = zip(own, of_bench, strict=True)
    if all(math.isclose(first, second, rel_tol=TOLERANCE) for first, second in pairs):
        return None
    own_text = ", ".join(f"{value:g}" for value in own)
    bench_text = ", ".join(f"{value:g}" for value in of_bench)
    return f"{quantity} {own_text} {unit} against the bench's {bench_text} {unit}"
