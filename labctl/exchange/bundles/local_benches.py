"""Which bench of this workspace each bench of a bundle is. Two different tables never share a name."""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from labctl.devices.adopted import ADOPTED_FILE, DAMAGE, ActiveCalibration, read_adopted
from labctl.devices.bench_file import preset_names
from labctl.devices.config import BenchConfig
from labctl.devices.names import (
    CLAIM_FILE,
    FOLDER_PREFIX,
    MAX_STEM,
    Claim,
    benches_folder,
    read_claims,
    state_folder,
)
from labctl.devices.served import running_services
from labctl.exchange.bundles.archive import BundleReader
from labctl.exchange.bundles.bench_files import imported_folder, store_bench
from labctl.exchange.bundles.manifest import BundledBench
from labctl.files import write_file
from labctl.shell import labctl_command
from labctl.store.calibration import Calibration
from labctl.store.calibrations import StepResult


@dataclass(frozen=True)
class LocalBench:
    """A bundle's bench in this workspace: its name, and what follows --bench, or None if it has no file."""

    name: str
    argument: str | None


def place_benches(
    reader: BundleReader,
    configs: Mapping[str, BenchConfig | None],
    known: Mapping[str, str],
    recorded: Collection[str],
) -> dict[str, LocalBench]:
    """Finds or makes a bench of this workspace for each of a bundle's, and returns them by bundled name.

    A preset is itself. Another bench is the one here that has the same name and hardware. Otherwise it gets
    a name that nothing here has, and its file is stored.

    Args:
        reader: The bundle.
        configs: The settings of its benches, by name.
        known: This workspace's name for those of them that are already known.
        recorded: The bench names that this workspace's records have.
    """
    benches: dict[str, LocalBench] = {}
    benches_folder().mkdir(parents=True, exist_ok=True)
    with FileLock(benches_folder() / "names.lock"):
        for entry in reader.manifest.benches:
            config = configs[entry.name]
            name = known.get(entry.name)
            if name is None and entry.name in preset_names():
                name = entry.name
            if name is None:
                placed = [bench.name for bench in benches.values()]
                name = _same_table(entry, config, placed) or _claim_new_name(entry, config, recorded)
            benches[entry.name] = _with_file(reader, entry, config, name)
    return benches


def adopt_if_uncalibrated(bench: LocalBench, result: StepResult, calibration: Calibration) -> str:
    """Gives a bench that has no calibration this one, and returns a sentence on what the bench now uses.

    The bench still sets the calibration aside if its devices are not those that it was made with.
    """
    folder = state_folder(bench.name)
    use = labctl_command("calibrations", "use", calibration.id, "--bench", bench.argument or "FILE")
    if (folder / ADOPTED_FILE).exists():
        if _adopted_id(bench) != calibration.id:
            return f"Bench {bench.name} keeps its own calibration. To use the bundle's instead, run: {use}"
    elif any(record.name == bench.name for record in running_services()):
        return f"Bench {bench.name} is being served. To give it the bundle's calibration, run: {use}"
    else:
        ActiveCalibration(folder, result.table).replace(
            calibration.id, calibration.timing, calibration.document
        )
    return f"Bench {bench.name} uses the bundle's calibration, {calibration.id}."


def _adopted_id(bench: LocalBench) -> str | None:
    try:
        return read_adopted(state_folder(bench.name) / ADOPTED_FILE)[0].id
    except DAMAGE:
        return None


def _identity(entry: BundledBench, config: BenchConfig | None) -> tuple[str, str]:
    """Returns the stated name and the hardware of a claim. With no file, it only reserves the name."""
    return (config.name, config.hardware_hash()) if config else (entry.name, "")


def _same_table(entry: BundledBench, config: BenchConfig | None, placed: Collection[str]) -> str | None:
    stated_name, hardware = _identity(entry, config)
    for name, claim in read_claims().items():
        if name not in placed and claim.hardware == hardware and stated_name in (name, claim.stated_name):
            return name
    return None


def _claim_new_name(entry: BundledBench, config: BenchConfig | None, recorded: Collection[str]) -> str:
    stated_name, hardware = _identity(entry, config)
    taken = {name.casefold() for name in (*recorded, *preset_names(), *read_claims())}
    # labctl 0.1.0 left folders that have no claim. A hidden file is only what an interruption left.
    for file in benches_folder().glob(f"{FOLDER_PREFIX}*/[!.]*"):
        taken.add(file.parent.name.removeprefix(FOLDER_PREFIX).casefold())
    numbered = (f"{stated_name[:MAX_STEM]}-{number}" for number in itertools.count(2))
    names = itertools.chain([stated_name], numbered)
    name = next(name for name in names if name.casefold() not in taken and not _file_of(name).exists())
    claim = Claim(stated_name=stated_name, file=str(_file_of(name)), hardware=hardware)
    write_file(state_folder(name) / CLAIM_FILE, claim.model_dump_json())
    return name


def _with_file(
    reader: BundleReader, entry: BundledBench, config: BenchConfig | None, name: str
) -> LocalBench:
    if name in preset_names():
        return LocalBench(name, name)
    claim = read_claims().get(name)
    if claim is None:
        return LocalBench(name, None)
    file = _file_of(name)
    if config and claim.file == str(file) and not file.exists():
        store_bench(reader, entry, config, file)
    return LocalBench(name, claim.file if Path(claim.file).exists() else None)


def _file_of(name: str) -> Path:
    return imported_folder() / f"{FOLDER_PREFIX}{name}.toml"
