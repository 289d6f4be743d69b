"""Masks from other programs into the workspace, and out of it to files, panels and printers."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from labctl.api.training import scored_mask
from labctl.devices.bench_file import load_bench
from labctl.devices.config import BenchConfig
from labctl.errors import LabctlError
from labctl.exchange.import_settings import ImportSettings
from labctl.exchange.importing import geometry_of, phases_of, read_source
from labctl.exchange.mask_files import expand
from labctl.exchange.mask_npz import write_npz
from labctl.exchange.panels import layers_by_slm, panel_levels, write_picture
from labctl.exchange.printed import Material, relief_um, write_stl
from labctl.files import write_atomically
from labctl.learning.datasets import Dataset, load_dataset
from labctl.measuring.deploy import require_fit
from labctl.settings import read_toml
from labctl.store.mask import HeldOut, Mask
from labctl.store.masks import load_mask, require_free_name, save_mask
from labctl.store.origin import AdaptedOrigin, ImportedFrom, Origin

PANEL_SUFFIXES = (".png", ".bmp")
PRINT_SUFFIXES = (".stl", ".tif", ".tiff", ".png")


@dataclass(frozen=True)
class Exported:
    path: Path
    description: str
    # Of a printed layer: what to write as `fixed` in a bench file.
    layer_hash: str | None = None
    simulated: bool = False


Plan = Iterator[tuple[Exported, Callable[[BinaryIO], None]]]


def import_mask(
    files: str | Path | Sequence[str | Path],
    name: str,
    *,
    geometry: str | Path | None = None,
    bench: str | Path | BenchConfig | None = None,
    dataset: str | Path | Dataset | None = None,
    **settings: Any,
) -> Mask:
    """`geometry` is a TOML file of `ImportSettings`, and `settings` are more of them, which win over it."""
    require_free_name(name)
    values = read_toml(Path(geometry)) if geometry else {}
    ImportSettings.parse(values, str(geometry))
    stated = ImportSettings.parse(values | {k: v for k, v in settings.items() if v is not None}, "")
    config = None if bench is None else _config(bench)
    paths = expand(
        [Path(file).expanduser() for file in ([files] if isinstance(files, str | os.PathLike) else files)]
    )
    source = read_source(paths, stated)
    phase_rad = phases_of(source, stated, config)

    extras = source.extras
    held_out = extras.held_out if dataset is None else _held_out(dataset, extras.held_out)
    classes = len(held_out.class_names) if held_out else 10
    layout = geometry_of(source, phase_rad.shape, stated, config, classes)
    if held_out and classes != layout.classes:
        raise LabctlError(
            f"{held_out.dataset} has {classes} classes, but the mask has {layout.classes} detectors."
        )

    imported = ImportedFrom(
        files=tuple(path.name for path in paths),
        simulator=source.peer.name if source.peer else None,
        settings=stated.model_dump(mode="json", exclude_defaults=True),
    )
    mask = Mask(name, phase_rad, layout, Origin(imported=imported), held_out)
    unchanged = mask.content_hash == extras.content_hash
    if unchanged:
        mask = replace(mask, origin=extras.origin.changed(imported=extras.origin.imported or imported))
    if unchanged and dataset is None and extras.readings:
        mask = replace(mask, readings=extras.readings)
    else:
        mask = scored_mask(name, phase_rad, layout, mask.origin, held_out)
    save_mask(mask)
    return mask


def export_mask(
    mask: str | Mask,
    file: str | Path,
    *,
    bench: str | Path | BenchConfig | None = None,
    overwrite: bool = False,
    **material: float | None,
) -> list[Exported]:
    """The suffix chooses the format. `material` holds `Material`'s settings, and asks for a printed mask."""
    mask = load_mask(mask) if isinstance(mask, str) else mask
    path = Path(file).expanduser()
    suffix = path.suffix.lower()
    material = {key: value for key, value in material.items() if value is not None}
    plan: Plan
    if suffix == ".npz" and not (bench or material):
        plan = iter([(Exported(path, "phases in radians, with their geometry"), partial(write_npz, mask))])
    elif isinstance(mask.origin, AdaptedOrigin):
        raise LabctlError(
            f"Mask {mask.name} is right only through its table's calibration, which `labctl deploy` applies. "
            f"Export its phases as .npz, or export its parent, {mask.origin.parent}."
        )
    elif suffix in PANEL_SUFFIXES and not material:
        plan = _panel_plan(mask, path, _config(bench or "sim"))
    elif suffix in PRINT_SUFFIXES and "refractive_index" in material and not bench:
        plan = _print_plan(mask, path, Material.parse(material, ""))
    else:
        raise LabctlError(
            f"Cannot export {path.name} with these options. Choose .npz with none; .png or .bmp with "
            "--bench, for panels; or .stl, .tif or .png with --refractive-index, for printing."
        )
    planned = list(plan)
    for exported, _ in planned:
        if exported.path.is_dir():
            raise LabctlError(f"{exported.path} is a folder. Choose another name.")
        if exported.path.exists() and not overwrite:
            raise LabctlError(f"{exported.path} exists. Choose another name, or add --overwrite.")
    for exported, write in planned:
        try:
            with write_atomically(exported.path) as stream:
                write(stream)
        except OSError as error:
            raise LabctlError(f"Cannot write {exported.path}: {error.strerror}.") from error
    return [exported for exported, _ in planned]


def _config(bench: str | Path | BenchConfig) -> BenchConfig:
    return bench if isinstance(bench, BenchConfig) else load_bench(bench)


def _held_out(dataset: str | Path | Dataset, before: HeldOut | None) -> HeldOut:
    """Where the file says which images trained the mask, none of them is held out."""
    held_out = HeldOut.of(dataset if isinstance(dataset, Dataset) else load_dataset(dataset))
    if before is None:
        return held_out
    validation, test = (
        split.take(np.flatnonzero(~np.isin(split.fingerprints(), before.trained_on)))
        for split in (held_out.validation, held_out.test)
    )
    if not (validation and test):
        raise LabctlError(f"The mask was trained on the held-out images of {held_out.dataset}.")
    return replace(held_out, validation=validation, test=test, trained_on=before.trained_on)


def _panel_plan(mask: Mask, path: Path, config: BenchConfig) -> Plan:
    require_fit(mask, config)
    if not (panels := layers_by_slm(config)):
        raise LabctlError(f"Every layer of bench {config.name} is printed, so no panel shows one.")
    suffix, simulated = path.suffix.lower(), "simulated " * config.simulated
    for slm, layers in panels.items():
        if suffix == ".bmp" and config.slms[slm].bits > 8:
            raise LabctlError(
                f"{slm} has {config.slms[slm].bits} bits, and a grey BMP holds 8. Export a PNG."
            )
        numbers = "+".join(str(index + 1) for index in layers)
        description = f"{mask.name}, layer {numbers}: grey levels for {slm} of {simulated}bench {config.name}"
        target = path.with_stem(f"{path.stem}{'-simulated' * config.simulated}-layer{numbers}")
        write = partial(write_picture, panel_levels(config, slm, mask.phase_rad), suffix, description)
        yield Exported(target, description, simulated=config.simulated), write


def _print_plan(mask: Mask, path: Path, material: Material) -> Plan:
    suffix, pitch_m = path.suffix.lower(), mask.geometry.pitch_m
    for index, phase_rad in enumerate(mask.phase_rad):
        heights_um = relief_um(phase_rad, mask.geometry.wavelength_m, material)
        highest_um, layer_hash = float(heights_um.max()), mask.layer_hash(index)
        values, meaning = heights_um, f"heights in um, up to {highest_um:.6g}"
        if suffix == ".png":
            values = np.rint(heights_um * (65535 / (highest_um or 1))).astype(np.uint16)
            meaning = f"level 65535 is a height of {highest_um:.6g} um"
        elif suffix == ".stl":
            meaning = f"in mm; {highest_um:.6g} um of relief on a base of {material.base_mm:g} mm"
        description = f"{meaning}; pitch {pitch_m * 1e6:g} um"
        embedded = f"labctl {layer_hash}: {description}"
        target = path.with_stem(f"{path.stem}-layer{index + 1}")
        if suffix == ".stl":
            write = partial(write_stl, heights_um, pitch_m, material.base_mm, embedded)
        else:
            write = partial(write_picture, values, suffix, embedded)
        yield Exported(target, description, layer_hash), write
