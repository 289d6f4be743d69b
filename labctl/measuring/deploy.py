"""Putting a mask on a bench that it was made for."""

import numpy as np
from numpy.typing import NDArray

from labctl.acquire.corrections import Corrections
from labctl.devices.bench_optics import bench_system
from labctl.devices.config import BenchConfig
from labctl.devices.control import BenchControl
from labctl.devices.levels import blank_panels
from labctl.devices.prints import mount_prints, print_holders
from labctl.errors import LabctlError
from labctl.learning.recipes import RECIPES
from labctl.optics.comparison import differences, free_space_error
from labctl.optics.printing import NEW_PRINT
from labctl.optics.system import OpticalSystem
from labctl.shell import labctl_command
from labctl.store.catalogue import free_name
from labctl.store.mask import Mask

# A model whose readings are closer than this to free space's costs under a point of accuracy there.
MAX_FREE_SPACE_ERROR = 0.05
IMAGES_COMPARED = 8


def require_fit(mask: Mask, config: BenchConfig) -> None:
    """Raises LabctlError, with a remedy, unless the mask's model describes the bench's optics.

    The wavelength, pitch, size and distances must agree, the model must propagate light as free space does,
    and every printed layer of the bench must be a print of this mask's layer.
    """
    of_bench = bench_system(config)
    if found := differences(OpticalSystem.of(mask.geometry), of_bench):
        raise LabctlError(
            f"Mask {mask.name} does not fit bench {config.name}: {'; '.join(found)}. "
            f"Train one that does: {_train_command(mask, config)}"
        )
    if mask.geometry.passes > 1 and config.has_print:
        raise LabctlError(
            f"Mask {mask.name} has passes, which the printed layer of bench {config.name} rules out."
        )
    if mask.geometry.input_encoding == "phase" and config.input.kind != "phase":
        raise LabctlError(
            f"Mask {mask.name} has input_encoding=phase, and the input of bench {config.name} is of the kind "
            f'"{config.input.kind}", which cannot show a phase. Train one that fits: '
            f"{_train_command(mask, config)}"
        )
    for index, layer in enumerate(of_bench.layers):
        if layer.print_name == NEW_PRINT and index not in print_holders(config):
            raise LabctlError(
                f"Layer {index + 1} of bench {config.name} is yet to be printed. Mount a print of this "
                f'mask, and put fixed = "{mask.layer_hash(index)}" in the bench file.'
            )
        if layer.print_name not in (None, NEW_PRINT, mask.layer_hash(index)):
            raise LabctlError(
                f"Layer {index + 1} of bench {config.name} is the printed mask {layer.print_name}, but that "
                f"layer of {mask.name} is {mask.layer_hash(index)}. Use the mask that was printed, or mount "
                "a print of this one and put its hash in the bench file."
            )
    # An adapted mask's model is its twin, whatever its parent was trained in.
    if not mask.adapted:
        _require_free_space(mask, config)


def pass_label(mask: Mask, pass_index: int) -> str:
    """Returns what a bench calls the patterns of a mask's pass, which is counted from 0."""
    if mask.geometry.passes == 1:
        return mask.name
    return f"{mask.name}, pass {pass_index + 1} of {mask.geometry.passes}"


def show_mask(bench: BenchControl, corrections: Corrections, mask: Mask) -> NDArray[np.float32]:
    """Shows a mask's first pass and mounts any simulated prints. Returns all its displayed phases."""
    patterns, displayed_rad = corrections.layers(mask)
    mount_prints(corrections.config, displayed_rad)
    pattern_ids = []
    for pattern in (*blank_panels(corrections.config), *patterns):
        pattern_ids.append(bench.upload(pattern))
    bench.show(pattern_ids, pass_label(mask, 0))
    return displayed_rad


def _require_free_space(mask: Mask, config: BenchConfig) -> None:
    geometry = mask.geometry
    if mask.held_out:
        images = mask.held_out.validation.images[:IMAGES_COMPARED]
    else:
        images = np.random.default_rng(0).integers(0, 256, (IMAGES_COMPARED, 7, 7), np.uint8)
    error = free_space_error(mask.phase_rad, OpticalSystem.of(geometry), images)
    if error <= MAX_FREE_SPACE_ERROR:
        return
    model = f"{geometry.propagation} propagation"
    if geometry.sampling != "band-limited":
        model += f" with {geometry.sampling} sampling and padding {geometry.padding}"
    copy = free_name(f"{mask.name}-free-space")
    options = ("--propagation", "rayleigh-sommerfeld", "--sampling", "band-limited")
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
