"""The files that an export will write: their names, what they hold, and how each is written."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from labctl.acquire.corrections import Corrections
from labctl.errors import LabctlError
from labctl.exchange.mask_npz import write_npz
from labctl.exchange.panels import (
    CALIBRATED_IN_DESCRIPTION,
    CALIBRATED_IN_NAME,
    PANEL_DESCRIPTION,
    layers_by_slm,
    panel_levels,
    write_picture,
)
from labctl.exchange.printed import Material, relief_um, write_stl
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


@dataclass(frozen=True)
class PendingFile:
    """A file that is not yet written, so that all of an export's names can be checked first."""

    exported: Exported
    write: Callable[[BinaryIO], None]


def npz_file(mask: Mask, path: Path) -> PendingFile:
    """Returns the one file that holds a whole mask."""
    return PendingFile(Exported(path, "phases in radians, with their geometry"), partial(write_npz, mask))


def panel_files(mask: Mask, path: Path, corrections: Corrections) -> list[PendingFile]:
    """Returns a picture for each panel that shows a layer, named after `path`.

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

    levels = panel_levels(corrections, mask)
    files = []
    for slm, layers in panels.items():
        bits = config.slms[slm].bits
        if suffix == ".bmp" and bits > 8:
            raise LabctlError(f"{slm} has {bits} bits, and a grey BMP holds 8. Export a PNG.")
        numbers = "+".join(str(index + 1) for index in layers)
        description = f"{mask.name}, layer {numbers}{PANEL_DESCRIPTION}{slm} of {bench}"
        target = path.with_stem(f"{stem}{before_numbers}{numbers}")
        exported = Exported(target, description, simulated=config.simulated)
        files.append(PendingFile(exported, partial(write_picture, levels[slm], suffix, description)))
    return files


def printed_files(mask: Mask, path: Path, material: Material) -> list[PendingFile]:
    """Returns a relief in the material for each layer, named after `path` and in its format."""
    suffix = path.suffix.lower()
    pitch_m = mask.geometry.pitch_m
    files = []
    for index, phase_rad in enumerate(mask.phase_rad):
        heights_um = relief_um(phase_rad, mask.geometry.wavelength_m, material)
        highest_um = float(heights_um.max())
        write: Callable[[str, BinaryIO], None]
        if suffix == ".stl":
            meaning = f"in mm; {highest_um:.6g} um of relief on a base of {material.base_mm:g} mm"
            write = partial(write_stl, heights_um, pitch_m, material.base_mm)
        elif suffix == ".png":
            meaning = f"level {TOP_HEIGHT_LEVEL} is a height of {highest_um:.6g} um"
            levels = np.rint(heights_um * (TOP_HEIGHT_LEVEL / (highest_um or 1))).astype(np.uint16)
            write = partial(write_picture, levels, suffix)
        else:
            meaning = f"heights in um, up to {highest_um:.6g}"
            write = partial(write_picture, heights_um, suffix)
        description = f"{meaning}; pitch {pitch_m * 1e6:g} um"
        layer_hash = mask.layer_hash(index)
        exported = Exported(path.with_stem(f"{path.stem}-layer{index + 1}"), description, layer_hash)
        files.append(PendingFile(exported, partial(write, f"labctl {layer_hash}: {description}")))
    return files
