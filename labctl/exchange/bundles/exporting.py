"""Gathering a mask, its parents, its calibration, its bench file and its measurements into a bundle."""

import hashlib
import io
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from labctl.devices.adopted import ADOPTED_FILE, DAMAGE, read_adopted
from labctl.devices.bench_file import load_bench, preset_names
from labctl.devices.choice import BenchName, named_bench
from labctl.devices.config import BenchConfig
from labctl.devices.names import read_claims, state_folder
from labctl.errors import LabctlError
from labctl.exchange.bundles.archive import MAX_JSON_BYTES, BundleWriter, require_within
from labctl.exchange.bundles.bench_files import add_bench
from labctl.exchange.bundles.manifest import (
    MANIFEST,
    BundledBench,
    CalibrationEntry,
    Manifest,
    MaskEntry,
    MeasurementEntry,
)
from labctl.exchange.bundles.private_values import shareable_data, shareable_provenance
from labctl.files import require_free_path, write_atomically
from labctl.settings import first_difference
from labctl.store.calibrations import StepResult, list_results, with_foundations
from labctl.store.catalogue import mask_path, mask_paths, read_record
from labctl.store.frames import frames_path, has_frames
from labctl.store.masks import held_out_path, load_mask
from labctl.store.measurement import MeasurementSummary
from labctl.store.measurements import load_parts, measurements_of
from labctl.store.records import copy_with_changes
from labctl.version import __version__

Record = Mapping[str, Any]


@dataclass(frozen=True)
class ExportedBundle:
    """What `export_bundle` wrote.

    Attributes:
        file: The bundle.
        size_bytes: Its size.
        masks: The names of the exported mask and then of its parents.
        benches: The names of the benches whose files it holds.
        calibration_results: How many results of calibration steps it holds.
        measurements: How many measurements it holds.
        measurements_with_frames: How many of those come with saved frames.
        notes: A sentence for each thing that could not be included.
    """

    file: str
    size_bytes: int
    masks: list[str]
    benches: list[str]
    calibration_results: int
    measurements: int
    measurements_with_frames: int
    notes: list[str]


def export_bundle(
    mask: str, file: str | Path, *, bench: BenchName = None, frames: bool = True, overwrite: bool = False
) -> ExportedBundle:
    """Writes one zip file that gives a mask, with all that it rests on, to another workspace.

    It holds the mask with its held-out images and measurements, and the bench files and calibrations that
    those name. An adapted mask brings its parents, their measurements on its table, and the calibration that
    the table has now. The file is written whole or not at all, and holds no key and no service's address.

    Args:
        mask: The mask's name.
        file: Where to write. The name must end in `.zip`.
        bench: The file of one of its benches, if that is not where the workspace last saw it.
        frames: Whether to include the camera frames that the measurements saved.
        overwrite: Whether to replace an existing file.

    Raises:
        LabctlError: There is no such mask, something that it needs is damaged, the bundle would be over a
            limit, or the file exists or cannot be written.
    """
    path = Path(file).expanduser()
    if path.suffix.lower() != ".zip":
        raise LabctlError(f"A bundle is a zip file, so its name must end in .zip, which {path} does not.")
    require_free_path(path, overwrite=overwrite)
    notes: list[str] = []
    lineage = _lineage(mask, notes)
    table = lineage[0]["origin"].get("bench")
    measurements = _measurements(lineage, table)
    results, deploy_with = _calibrations(lineage, measurements, notes)
    names = [record["origin"].get("bench") for record in lineage]
    names += [measurement.bench for measurement in measurements]
    names += [result.bench for result in results]
    configs = _bench_files([name for name in dict.fromkeys(names) if name], bench, notes)
    for result in results:
        if result.calibration == deploy_with:
            _note_edited_file(configs[result.bench], result, notes)

    with write_atomically(path) as output, zipfile.ZipFile(output, "w") as archive:
        writer = BundleWriter(archive)
        benches = []
        for number, (name, config) in enumerate(configs.items(), 1):
            entry = add_bench(writer, number, name, config) if config else BundledBench(name=name)
            benches.append(entry.changed(calibration=deploy_with) if name == table else entry)
        contents = {
            "labctl": __version__,
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "masks": [_add_mask(writer, number, record) for number, record in enumerate(lineage[::-1], 1)],
            "benches": benches,
            "calibrations": [_add_result(writer, result) for result in results],
            "measurements": _add_measurements(writer, measurements, frames),
            "sha256": writer.sha256,
        }
        manifest = Manifest.parse(contents, "The bundle would be over a limit")
        text = manifest.model_dump_json(indent=1).encode()
        require_within(len(text), MAX_JSON_BYTES, f"The bundle's {MANIFEST}")
        archive.writestr(MANIFEST, text, zipfile.ZIP_DEFLATED, compresslevel=1)
    return ExportedBundle(
        file=str(path),
        size_bytes=path.stat().st_size,
        masks=[record["name"] for record in lineage],
        benches=[entry.name for entry in benches if entry.file],
        calibration_results=len(results),
        measurements=len(measurements),
        measurements_with_frames=sum(entry.frames is not None for entry in manifest.measurements),
        notes=notes,
    )


def _lineage(name: str, notes: list[str]) -> list[Record]:
    """Returns the record of a mask, and then those of its parents as far as the workspace has them."""
    lineage: list[Record] = [read_record(mask_path(name))]
    while parent := lineage[-1]["origin"].get("parent"):
        path = mask_paths().get(parent.casefold())
        record = read_record(path) if path else None
        if not record or record["content_hash"] != lineage[-1]["origin"]["parent_hash"] or record in lineage:
            notes.append(f"The parent of {lineage[-1]['name']}, {parent}, is not in this workspace.")
            break
        lineage.append(record)
    return lineage


def _measurements(lineage: Sequence[Record], table: str | None) -> list[MeasurementSummary]:
    measurements = measurements_of(lineage[0]["name"], lineage[0]["content_hash"])
    for parent in lineage[1:]:
        of_parent = measurements_of(parent["name"], parent["content_hash"])
        measurements += [each for each in of_parent if each.bench == table]
    return sorted(measurements, key=lambda each: each.id or 0)


def _calibrations(
    lineage: Sequence[Record], measurements: Sequence[MeasurementSummary], notes: list[str]
) -> tuple[list[StepResult], str | None]:
    """Returns the results to include, and the id of the calibration to deploy an adapted mask with."""
    stored = list_results()
    stored_ids = {result.calibration for result in stored}
    origin = lineage[0]["origin"]
    deploy_with = origin.get("calibration")
    if deploy_with:
        if deploy_with not in stored_ids:
            notes.append(f"Calibration {deploy_with}, which it was adapted with, is not in this workspace.")
        with suppress(FileNotFoundError, *DAMAGE):
            # It has followed the table's drift since the mask was adapted.
            in_use = read_adopted(state_folder(origin["bench"]) / ADOPTED_FILE)[0].id
            if in_use in stored_ids:
                deploy_with = in_use
    wanted = {deploy_with, *(record["origin"].get("calibration") for record in lineage)}
    wanted |= {each.calibration for each in measurements}
    return with_foundations(wanted, stored), deploy_with if deploy_with in stored_ids else None


def _bench_files(names: list[str], bench: BenchName, notes: list[str]) -> dict[str, BenchConfig | None]:
    """Returns each bench's settings under the name that its file states, or None if it has no file."""
    given = named_bench(bench) if bench else None
    if given and given.name not in names:
        raise LabctlError(
            f"This mask was neither adapted to bench {given.name} nor measured on it. Its benches are: "
            f"{', '.join(names) or 'none'}."
        )
    claims = read_claims()
    configs: dict[str, BenchConfig | None] = dict.fromkeys(names)
    for name in names:
        try:
            if name in claims:
                configs[name] = load_bench(claims[name].file)
            elif given and name == given.name:
                configs[name] = given
            elif name in preset_names():
                configs[name] = load_bench(name)
            else:
                notes.append(
                    f"The workspace knows no file of bench {name}. To include one, add --bench FILE."
                )
        except LabctlError as error:
            notes.append(f"The file of bench {name} is left out. {error} If it has moved, add --bench FILE.")
    return configs


def _note_edited_file(config: BenchConfig | None, result: StepResult, notes: list[str]) -> None:
    if config is None:
        return
    # A result also has what the devices said of themselves, which no bench file states.
    described = config.hardware()
    for key, values in described.items():
        if key.startswith("device "):
            described[key] = result.table.get(key, {}) | values
    if changed := first_difference(result.table, described):
        notes.append(
            f"The file of bench {result.bench} has another `{changed}` than when it was calibrated, so the "
            "mask will not deploy with it."
        )


def _add_mask(writer: BundleWriter, number: int, record: Record) -> MaskEntry:
    # A damaged mask is refused here, where it can be mended, and not on the other PC.
    load_mask(record["name"])
    content = io.BytesIO()
    copy_with_changes(mask_path(record["name"]), content, {"data": shareable_data(record)})
    held_out = None
    if record["data"]:
        path = held_out_path(record["data"]["content_hash"])
        held_out = writer.add(f"held-out/{path.name}", path.read_bytes())
    file = writer.add(f"masks/{number}.npz", content.getvalue(), compress=False)
    return MaskEntry(name=record["name"], file=file, held_out=held_out)


def _add_result(writer: BundleWriter, result: StepResult) -> CalibrationEntry:
    file = writer.add(f"calibrations/{result.id}.npz", result.file.read_bytes())
    return CalibrationEntry(id=result.id, file=file)


def _add_measurements(
    writer: BundleWriter, measurements: Sequence[MeasurementSummary], with_frames: bool
) -> list[MeasurementEntry]:
    entries = []
    stored_parts = load_parts(str(each.uid) for each in measurements)
    for measurement, parts in zip(measurements, stored_parts, strict=True):
        parts["provenance"] = shareable_provenance(parts["provenance"])
        members = {}
        for name, content in parts.items():
            # Named by its content, so that what measurements share goes in once. Readings do not compress.
            member = f"readings/{hashlib.sha256(content).hexdigest()[:32]}"
            members[name] = writer.add(member, content, compress=not name.endswith("readings"))
        frames = None
        if with_frames and has_frames(measurement):
            frames = writer.add_file(f"frames/{measurement.uid}.npz", frames_path(str(measurement.uid)))
        entries.append(MeasurementEntry(figures=replace(measurement, id=None), parts=members, frames=frames))
    return entries
