"""The files that an export will write: their names, what they hold, and how each is written."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from labctl.acquire.corrections import Corrections
from labctl.array_files import Array
from labctl.errors import LabctlError
from labctl.exchange.mask_npz import write_npz
from labctl.exchange.own_neurons import own_box
from labctl.exchange.panels import (
    CALIBRATED_IN_DESCRIPTION,
    CALIBRATED_IN_NAME,
    PANEL_DESCRIPTION,
    layers_by_slm,
    panel_levels,
    write_picture,
)
from labctl.exchange.printed import Material, relief_um, trained_relief_um, write_stl
from labctl.optics.system import LayerPlane, OpticalSystem
from labctl.store.mask import Mask

PANEL_SUFFIXES = (".png", ".bmp")
PRINT_SUFFIXES = (".stl", ".tif", ".tiff", ".png")
TOP_HEIGHT_LEVEL = 65535


@dataclass(frozen=True)
class Exported:
    """One file of an export, and a description of what it holds."""

    path: Path
    description: str
    # Of a printed layer: what to write as `fixed` in a bench file.
    layer_hash: str | None = None
    simulated: bool = False
    # A sentence on what the network needs besides these files, if anything.
    left_out: str | None = None


@dataclass(frozen=True)
class PendingFile:
    """A file that is not yet written, so that all of an export's names can be checked first."""

    exported: Exported
    write: Callable[[BinaryIO], None]


def npz_file(mask: Mask, path: Path) -> PendingFile:
    """Returns the one file that holds a whole mask."""
    return PendingFile(Exported(path, "phases in radians, with their geometry"), partial(write_npz, mask))


def panel_files(mask: Mask, path: Path, corrections: Corrections) -> list[PendingFile]:
    """Returns a picture for each pass and each panel that shows a layer, named after `path`.

    Raises LabctlError if every layer is printed, or if the format cannot hold a panel's levels.
    """
    config = corrections.config
    panels = layers_by_slm(config)
    if not panels:
        raise LabctlError(f"Every layer of bench {config.name} is printed, so no panel shows one.")
    suffix = path.suffix.lower()
    stem = path.stem
    bench = f"bench {config.name}"
    if config.simulated:
        stem += "-simulated"
        bench = f"simulated {bench}"
    before_numbers = "-layer"
    if corrections.level != "none":
        bench += f"{CALIBRATED_IN_DESCRIPTION}{corrections.calibration.id}"
        if suffix == ".bmp":
            before_numbers = CALIBRATED_IN_NAME

    for slm in panels:
        bits = config.slms[slm].bits
        if suffix == ".bmp" and bits > 8:
            raise LabctlError(f"{slm} has {bits} bits, and a grey BMP holds 8. Export a PNG.")

    left_out = _left_out(mask, "pictures", [index for layers in panels.values() for index in layers])
    files = []
    for pass_index in range(mask.geometry.passes):
        levels = panel_levels(corrections, mask, pass_index)
        title = mask.name
        pass_stem = stem
        if mask.geometry.passes > 1:
            title += f", pass {pass_index + 1}"
            pass_stem += f"-pass{pass_index + 1}"
        for slm, layers in panels.items():
            numbers = "+".join(str(index + 1) for index in layers)
            description = f"{title}, layer {numbers}{PANEL_DESCRIPTION}{slm} of {bench}"
            target = path.with_stem(f"{pass_stem}{before_numbers}{numbers}")
            exported = Exported(target, description, simulated=config.simulated, left_out=left_out)
            files.append(PendingFile(exported, partial(write_picture, levels[slm], suffix, description)))
    return files


def printed_files(mask: Mask, path: Path, material: Material) -> list[PendingFile]:
    """Returns a relief in the material for each layer to be printed, named after `path` and in its format.

    These are the geometry's printed layers, or all if it has none. Each has its own plane's pitch and size.

    Raises:
        LabctlError: The mask has passes or a carrier, or the material cannot make such a relief.
    """
    geometry = mask.geometry
    if geometry.passes > 1:
        raise LabctlError(
            f"Mask {mask.name} has passes={geometry.passes}, whose layers change between passes, so it "
            "cannot be printed. Export it as .npz, or as pictures for a bench's panels."
        )
    planes = OpticalSystem.of(geometry).layers
    layers = geometry.printed_layers or list(range(geometry.layers))
    left_out = _left_out(mask, "reliefs", layers)
    files = []
    for index in layers:
        plane = planes[index]
        heights_um = _heights_um(mask, index, plane, material)
        meaning, write = _relief_writer(heights_um, plane.pitch_m, material, path.suffix.lower())
        description = f"{meaning}; pitch {plane.pitch_m * 1e6:g} um"
        layer_hash = mask.layer_hash(index)
        target = path.with_stem(f"{path.stem}-layer{index + 1}")
        exported = Exported(target, description, layer_hash, left_out=left_out)
        files.append(PendingFile(exported, partial(write, f"labctl {layer_hash}: {description}")))
    return files


def _heights_um(mask: Mask, index: int, plane: LayerPlane, material: Material) -> Array:
    if any(plane.carrier_periods_m):
        raise LabctlError(
            f"Layer {index + 1} of {mask.name} was trained for a panel with a carrier grating, which a print "
            "does not have. Train for a bench with printed layers."
        )
    phase_rad = mask.phase_rad[index][own_box(plane).slices]
    if plane.print_name is not None:
        return trained_relief_um(phase_rad, mask.geometry.wavelength_m, material, plane.incidence_deg)
    if any(plane.incidence_deg):
        raise LabctlError(
            f"Layer {index + 1} of {mask.name} was trained for a tilted panel (incidence_deg), and not as a "
            "print. Train for a bench with printed layers."
        )
    return relief_um(phase_rad, mask.geometry.wavelength_m, material)


def _relief_writer(
    heights_um: Array, pitch_m: float, material: Material, suffix: str
) -> tuple[str, Callable[[str, BinaryIO], None]]:
    """Returns what the file's values mean, and a function that writes it with a description."""
    highest_um = float(heights_um.max())
    if suffix == ".stl":
        meaning = f"in mm; {highest_um:.6g} um of relief on a base of {material.base_mm:g} mm"
        return meaning, partial(write_stl, heights_um, pitch_m, material.base_mm)
    if suffix == ".png":
        meaning = f"level {TOP_HEIGHT_LEVEL} is a height of {highest_um:.6g} um"
        levels = np.rint(heights_um * (TOP_HEIGHT_LEVEL / (highest_um or 1))).astype(np.uint16)
        return meaning, partial(write_picture, levels, suffix)
    return f"heights in um, up to {highest_um:.6g}", partial(write_picture, heights_um, suffix)


def _left_out(mask: Mask, files: str, layers_written: list[int]) -> str | None:
    parts = [f"layer {index + 1}" for index in range(mask.geometry.layers) if index not in layers_written]
    if mask.electronics:
        parts.append(f"the electronics ({', '.join(mask.electronics)})")
    if not parts:
        return None
    return f"The {files} leave out {' and '.join(parts)}, which the network needs too. An .npz holds it all."
