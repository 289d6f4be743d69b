"""Masks from other programs into the workspace, and out of it to files, panels and printers."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labctl.acquire.corrections import Corrections, Level, level_called
from labctl.api.adaptation_images import held_out_for
from labctl.api.benches import BenchLike, config_of, is_open, opened
from labctl.api.scoring import scored_mask, with_flat_accuracy
from labctl.devices.choice import named_bench
from labctl.devices.config import BenchConfig
from labctl.devices.stored_status import stored_status
from labctl.errors import LabctlError
from labctl.exchange.exported_files import (
    PANEL_SUFFIXES,
    PRINT_SUFFIXES,
    Exported,
    PendingFile,
    npz_file,
    panel_files,
    printed_files,
)
from labctl.exchange.import_settings import ImportSettings
from labctl.exchange.imported_electronics import electronics_of
from labctl.exchange.imported_geometry import geometry_of
from labctl.exchange.imported_phases import phases_for, phases_of
from labctl.exchange.mask_files import layer_files
from labctl.exchange.mask_npz import Extras
from labctl.exchange.mask_source import MaskSource, read_source
from labctl.exchange.panels import phases_on_panels, require_uncalibrated_pictures
from labctl.exchange.printed import Material
from labctl.files import require_free_path, write_atomically
from labctl.learning.datasets import Dataset
from labctl.learning.datasets.loading import as_dataset
from labctl.measuring.deploy import require_fit
from labctl.measuring.matching import match_dataset
from labctl.optics.feasibility import why_geometry_cannot_work
from labctl.service.connection import find_service, observe
from labctl.settings import read_toml
from labctl.store.calibration import Calibration
from labctl.store.catalogue import require_free_name
from labctl.store.mask import Mask
from labctl.store.masks import load_mask, save_mask
from labctl.store.origin import AdaptedOrigin, ImportedFrom, Origin

__all__ = ["Exported", "export_mask", "import_mask"]


def import_mask(
    files: str | Path | Sequence[str | Path],
    name: str,
    *,
    geometry: str | Path | None = None,
    bench: BenchLike = None,
    dataset: str | Path | Dataset | None = None,
    **settings: Any,
) -> Mask:
    """Reads a mask from files, stores it in the workspace and returns it.

    Someone else's network is imported as it is. If its geometry cannot classify, a warning on the standard
    error stream says why.

    Args:
        files: One file with all the layers, or one for each layer in order, or their folder or a wildcard.
            The electronics of a linear head or of passes are arrays or files of their own names.
        name: What to call the mask.
        geometry: A TOML file of the same settings as `settings`.
        bench: The bench that supplies whatever the geometry lacks, or whose panels the pictures show.
        dataset: A dataset whose held-out images are attached to the mask, and scored in its model.
        **settings: What the files do not say, such as `units="radians"`, `wavelength_m=532e-9`,
            `pitch_m=36e-6`, `distances_m=0.2794` and `detectors="default"`. They win over the `geometry`
            file. `ImportSettings` lists them all.

    Raises:
        LabctlError: The name is taken, a file is unreadable or too large, or the units, layers or geometry
            are missing, ambiguous or contradictory. Nothing is stored then.
    """
    require_free_name(name)
    stated = _import_settings(geometry, settings)
    config = None if bench is None else config_of(bench)
    if isinstance(files, str | os.PathLike):
        files = [files]
    paths = layer_files([Path(file).expanduser() for file in files])
    source = read_source(paths, stated)
    if stated.units == "panel":
        config = config or named_bench(None)
        phase_rad = _phases_on_panels(paths, source, stated, config)
    else:
        require_uncalibrated_pictures(paths, bench_is_calibrated=False)
        phase_rad = phases_of(source, stated)

    held_out = source.extras.held_out
    data = None if dataset is None else as_dataset(dataset)
    if data is not None:
        held_out = held_out_for(data, held_out, name)
    classes = len(held_out.class_names) if held_out else None
    optics = geometry_of(source, phase_rad.shape, stated, config, classes)
    if held_out and classes != optics.classes:
        raise LabctlError(
            f"{held_out.dataset} has {classes} classes, but the mask has {len(optics.detectors)} detectors, "
            f"and with head={optics.head} tells {optics.classes} classes apart."
        )
    electronics = electronics_of(source.label, source.electronics, optics)

    imported = ImportedFrom(
        files=tuple(path.name for path in paths),
        simulator=source.peer.name if source.peer else None,
        settings=stated.model_dump(mode="json", exclude_defaults=True),
    )
    mask = Mask(name, phase_rad, optics, Origin(imported=imported), held_out, electronics=electronics)
    if mask.content_hash != source.extras.content_hash:
        mask = replace(mask, phase_rad=phases_for(optics, phase_rad, source.label))
    cause = why_geometry_cannot_work(optics)
    mask = _with_readings(mask, source.extras, data)
    save_mask(mask)
    if cause is not None:
        print(f"Warning: {name} cannot classify in its geometry. {cause}", file=sys.stderr)
    return mask


def export_mask(
    mask: str | Mask,
    file: str | Path,
    *,
    bench: BenchLike = None,
    corrections: str = "all",
    overwrite: bool = False,
    **material: float | None,
) -> list[Exported]:
    """Writes a mask as arrays, as pictures for a bench's panels, or as reliefs to print.

    Args:
        mask: A stored mask's name, or a mask.
        file: Its suffix chooses the format: .npz for arrays; .png or .bmp for panels; .stl, .tif or .png
            for printing. Pictures and reliefs get the numbers of their layers, and of any passes, added
            to the name. A mask that was trained with printed layers gets reliefs of those alone.
        bench: For panels, the bench whose grey levels to write. None stands for the chosen bench. The
            pictures hold what `deploy` sends, and no device is opened to make them.
        corrections: For panels, how much of the bench's calibration to apply, as in `deploy`.
        overwrite: Whether to replace files that exist.
        **material: For printing, `refractive_index`, and optionally `surrounding_index`, `base_mm` and
            `max_waves`.

    Returns:
        The files that were written. Their `left_out` says what of the network the format cannot hold.

    Raises:
        LabctlError: The options do not go with the suffix, the mask does not fit the bench, or a file
            exists or cannot be written.
    """
    if isinstance(mask, str):
        mask = load_mask(mask)
    path = Path(file).expanduser()
    suffix = path.suffix.lower()
    level = level_called(corrections)
    material = {key: value for key, value in material.items() if value is not None}
    if suffix == ".npz" and not bench and not material:
        pending = [npz_file(mask, path)]
    elif suffix in PANEL_SUFFIXES and not material:
        config = config_of(bench)
        require_fit(mask, config)
        pending = panel_files(mask, path, _corrections_in_use(bench, config, level))
    elif suffix in PRINT_SUFFIXES and "refractive_index" in material and not bench:
        if isinstance(mask.origin, AdaptedOrigin) and not mask.geometry.printed_layers:
            raise LabctlError(
                f"Mask {mask.name} makes up for the faults of one table's panels, so a print of it would "
                f"not work. Export its parent, {mask.origin.parent}."
            )
        pending = printed_files(mask, path, Material.parse(material, ""))
    else:
        raise LabctlError(
            f"Cannot export {path.name} with these options. Choose .npz with none; .png or .bmp with "
            "--bench, for panels; or .stl, .tif or .png with --refractive-index, for printing."
        )
    _write(pending, overwrite)
    return [each.exported for each in pending]


def _import_settings(file: str | Path | None, keywords: dict[str, Any]) -> ImportSettings:
    values = {}
    if file:
        values = read_toml(Path(file))
        # Checked alone first, so that a mistake in the file is reported with the file's name.
        ImportSettings.parse(values, str(file))
    for key, value in keywords.items():
        if value is not None:
            values[key] = value
    return ImportSettings.parse(values, "")


def _phases_on_panels(
    paths: list[Path], source: MaskSource, settings: ImportSettings, config: BenchConfig | None
) -> NDArray[np.float32]:
    if config is None:
        raise LabctlError("Pictures of whole panels need the --bench that they were made for.")
    _, calibration = stored_status(config)
    require_uncalibrated_pictures(paths, calibration is not None and settings.corrections != "none")
    return settings.phase_sign * phases_on_panels(config, source.planes, settings.passes or 1)


def _with_readings(mask: Mask, extras: Extras, data: Dataset | None) -> Mask:
    """An unedited export keeps its origin, and its figures unless `data` brings other images."""
    if mask.content_hash == extras.content_hash:
        imported = extras.origin.imported or mask.origin.imported
        mask = replace(mask, origin=extras.origin.changed(imported=imported))
        if data is None and (extras.readings or mask.adapted):
            return replace(
                mask,
                readings=extras.readings,
                twin_readings=extras.twin_readings,
                flat_accuracy=extras.flat_accuracy,
                typical_gap=extras.typical_gap,
            )
    if mask.adapted:
        # Only its twin can score it, and the twin's figure was for other images.
        return replace(mask, origin=mask.origin.changed(predicted_accuracy=None))
    mask = scored_mask(
        mask.name, mask.phase_rad, mask.geometry, mask.origin, mask.held_out, electronics=mask.electronics
    )
    if data is None or (mask.geometry.head == "max" and not mask.electronics):
        return mask
    assert mask.held_out
    train = match_dataset(data, mask.held_out, mask.name)["train"]
    return with_flat_accuracy(mask, train.split.where(~(train.validated | train.tested)))


def _corrections_in_use(bench: BenchLike, config: BenchConfig, level: Level) -> Corrections:
    """Takes no lease and opens no real device, since a vendor's software may be driving the panels."""
    status, document = stored_status(config)
    served = find_service(config) is not None
    # A simulated table's identity is its seed, which only the running simulator reports.
    if is_open(bench) or (config.simulated and document is not None and not served):
        with opened(bench, config) as control:
            return Corrections.of(control, level)
    if served and level != "none":
        try:
            with observe(config) as observer:
                status, _ = observer.status()
                document = observer.calibration()
        except LabctlError as error:
            # The service may be on another PC, whose workspace then holds the calibration.
            if document is None:
                raise LabctlError(
                    f"The pictures depend on the calibration of {config.title}, which its service keeps. "
                    f"Add --corrections none to go without it. {error}"
                ) from error
    return Corrections(status, Calibration.from_document(document), level)


def _write(pending: list[PendingFile], overwrite: bool) -> None:
    for each in pending:
        require_free_path(each.exported.path, overwrite=overwrite)
    for each in pending:
        with write_atomically(each.exported.path) as stream:
            each.write(stream)
