"""Merging a bundle into the workspace."""

import io
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from labctl.devices.choice import BenchName, named_bench
from labctl.devices.config import BenchConfig
from labctl.devices.names import is_imported
from labctl.errors import LabctlError
from labctl.exchange.bundles.archive import BundleReader, open_bundle
from labctl.exchange.bundles.contents import Contents, calibration_in, checked_contents
from labctl.exchange.bundles.local_benches import LocalBench, adopt_if_uncalibrated, place_benches
from labctl.exchange.bundles.merging import merge_frames, merge_masks, merge_measurements, merge_results
from labctl.exchange.bundles.private_values import shareable_bench
from labctl.files import home
from labctl.settings import first_difference
from labctl.store.calibrations import StepResult, list_results
from labctl.store.catalogue import workspace_lock
from labctl.store.measurement_rows import benches_by_uid
from labctl.wording import file_size


@dataclass(frozen=True)
class ImportedBundle:
    """What `import_bundle` did.

    Attributes:
        mask: This workspace's name for the mask that was exported.
        bench: What to give as `bench` to deploy it on its table. It is None if the mask is not adapted, or if
            the workspace has no file that may drive its table.
        masks: This workspace's name for each mask, by its name in the bundle.
        benches: The same for each bench.
        new_masks: The names of the masks that the workspace did not have.
        new_calibration_results: How many results of calibration steps it did not have.
        new_measurements: How many measurements it did not have.
        notes: Sentences on names that had to change, on bench files, and on the table's calibration.
    """

    mask: str
    bench: str | None
    masks: dict[str, str]
    benches: dict[str, str]
    new_masks: list[str]
    new_calibration_results: int
    new_measurements: int
    notes: list[str]


def import_bundle(file: str | Path, *, bench: BenchName = None) -> ImportedBundle:
    """Merges a bundle into the workspace. What is there already is neither replaced nor stored twice.

    The whole bundle is checked before any of it is stored. A mask or a bench whose name means something else
    here gets a number added to it. The table of an adapted mask gets the bundle's calibration if it has none.
    No bench is chosen or contacted, and no driver is loaded. After an interruption, the same call finishes
    the work.

    Args:
        file: The zip file that `export_bundle` wrote.
        bench: This PC's own file for the bundle's table, if that has another name here.

    Raises:
        LabctlError: The file is not a bundle, is damaged, is over a limit or is from a newer labctl; `bench`
            describes another table; or the workspace cannot be written.
    """
    with open_bundle(Path(file).expanduser()) as reader:
        contents = checked_contents(reader)
        own_file = named_bench(bench) if bench else None
        chosen = {_bundled_name_of(own_file, contents): own_file.name} if own_file else {}
        with workspace_lock():
            return _merge(reader, contents, chosen)


def _merge(reader: BundleReader, contents: Contents, chosen: dict[str, str]) -> ImportedBundle:
    results = list_results()
    measured_on = benches_by_uid()
    _require_room(reader)
    known = _benches_known_by_results(contents, results)
    for entry in reader.manifest.measurements:
        if entry.figures.uid in measured_on:
            known[entry.figures.bench] = measured_on[entry.figures.uid]
    recorded = {*measured_on.values(), *(result.bench for result in results)}

    # Each step stores only what refers to nothing that comes later.
    merge_frames(reader)
    benches = place_benches(reader, contents.benches, known | chosen, recorded)
    bench_names = {name: local.name for name, local in benches.items()}
    new_results = merge_results(reader, contents.results, bench_names)
    mask_names, new_masks = merge_masks(reader, contents.masks, bench_names)
    new_measurements = merge_measurements(reader, mask_names, bench_names)
    notes = _notes(mask_names, benches, contents) + _adopt_calibrations(reader, contents, benches)

    exported = contents.masks[-1].record
    table = exported["origin"].get("bench")
    argument = benches[table].argument if table else None
    if is_imported(argument) and not exported["origin"]["simulated"]:
        argument = None
    return ImportedBundle(
        mask=mask_names[exported["name"]],
        bench=argument,
        masks=mask_names,
        benches=bench_names,
        new_masks=new_masks,
        new_calibration_results=new_results,
        new_measurements=new_measurements,
        notes=notes,
    )


def _require_room(reader: BundleReader) -> None:
    free_bytes = shutil.disk_usage(home()).free
    if reader.size_bytes > free_bytes:
        raise LabctlError(
            f"{reader.path} unpacks to {file_size(reader.size_bytes)}, and the workspace's disk has "
            f"{file_size(free_bytes)} free. See what takes the room: labctl disk"
        )


def _benches_known_by_results(contents: Contents, stored: Sequence[StepResult]) -> dict[str, str]:
    """A result that both have tells what this workspace calls its bench."""
    by_id = {result.id: result for result in stored}
    known = {}
    for result in contents.results.values():
        if result.id not in by_id:
            continue
        if by_id[result.id].calibration != result.calibration:
            raise LabctlError(f"This workspace has another calibration result with the id {result.id}.")
        known[result.bench] = by_id[result.id].bench
    return known


def _bundled_name_of(own: BenchConfig, contents: Contents) -> str:
    """Returns the name of the bundle's bench that has the hardware of a user's own file."""
    differences = []
    for name, config in contents.benches.items():
        difference = first_difference(_hardware(own), _hardware(config)) if config else None
        if config and difference is None:
            return name
        if config:
            differences.append(f"Bench {name} has another `{difference}`.")
    causes = " ".join(differences) or "It holds no bench file."
    raise LabctlError(f"No bench of the bundle is the table that {own.argument} describes. {causes}")


def _hardware(config: BenchConfig) -> dict[str, object]:
    return config.hardware() | shareable_bench({"simulation": config.simulation})


def _adopt_calibrations(
    reader: BundleReader, contents: Contents, benches: dict[str, LocalBench]
) -> list[str]:
    notes = []
    members = {result.calibration: member for member, result in contents.results.items()}
    for entry in reader.manifest.benches:
        if entry.calibration:
            member = members[entry.calibration]
            calibration = calibration_in(io.BytesIO(reader.read(member)), member)
            notes.append(adopt_if_uncalibrated(benches[entry.name], contents.results[member], calibration))
    return notes


def _notes(masks: dict[str, str], benches: dict[str, LocalBench], contents: Contents) -> list[str]:
    notes = [f"Mask {name} is called {local} here." for name, local in masks.items() if name != local]
    for name, local in benches.items():
        if local.name != name:
            notes.append(f"Bench {name} is called {local.name} here.")
        config = contents.benches[name]
        if config and is_imported(local.argument):
            notes.append(f"The file of bench {local.name} is {local.argument}")
            if not config.simulated:
                notes.append(
                    "labctl loads no driver for that file. To drive the table from this PC, check the file "
                    "and copy it to a folder of your own."
                )
    return notes
