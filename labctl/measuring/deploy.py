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
from labctl.optics.geometry import Geometry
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
    if reason := _optics_mismatch(mask.geometry, config):
        raise LabctlError(
            f"Mask {mask.name} does not fit bench {config.name}: {reason}. "
            f"Train one that does: {_train_command(mask, config)}"
        )
    for index, print_name in _real_prints(config).items():
        if print_name == NEW_PRINT:
            raise LabctlError(
                f"Layer {index + 1} of bench {config.name} is yet to be printed. Mount a print of this "
                f'mask, and put fixed = "{mask.layer_hash(index)}" in the bench file.'
            )
        if print_name != mask.layer_hash(index):
            raise LabctlError(
                f"Layer {index + 1} of bench {config.name} is the printed mask {print_name}, but that "
                f"layer of {mask.name} is {mask.layer_hash(index)}. Use the mask that was printed, or mount "
                "a print of this one and put its hash in the bench file."
            )
    # An adapted mask's model is its twin, whatever its parent was trained in.
    if not mask.adapted:
        _require_free_space(mask, config)


def why_geometry_does_not_fit(geometry: Geometry, config: BenchConfig) -> str | None:
    """Returns a phrase that says why no network trained with this geometry would fit a bench, or None."""
    if reason := _optics_mismatch(geometry, config):
        return reason
    for index, print_name in _real_prints(config).items():
        if print_name == NEW_PRINT:
            return f"layer {index + 1} of the bench is yet to be printed"
        if not geometry.prints or geometry.prints[index] != print_name:
            return f"layer {index + 1} of the bench is the print {print_name}, which training would not keep"
    return None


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


def _optics_mismatch(geometry: Geometry, config: BenchConfig) -> str | None:
    found = differences(OpticalSystem.of(geometry), bench_system(config))
    if geometry.passes > 1 and config.has_print:
        found.append(f"passes={geometry.passes} needs every layer on an SLM, and the bench has a print")
    if geometry.input_encoding == "phase" and config.input.kind != "phase":
        found.append(f'input_encoding=phase needs an input of kind = "phase", not "{config.input.kind}"')
    return "; ".join(found) or None


def _real_prints(config: BenchConfig) -> dict[int, str]:
    """The name of each print by its layer, apart from a simulated bench's holders, which take any."""
    names = {}
    for index, layer in enumerate(bench_system(config).layers):
        if layer.print_name and index not in print_holders(config):
            names[index] = layer.print_name
    return names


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
