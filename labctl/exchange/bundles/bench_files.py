"""A bench file in a bundle: one TOML text that extends nothing, with the files that it names beside it."""

from pathlib import Path
from typing import Any

import tomlkit

from labctl.devices.config import BenchConfig
from labctl.devices.names import IMPORTED_FOLDER
from labctl.errors import LabctlError
from labctl.exchange.bundles.archive import BundleReader, BundleWriter
from labctl.exchange.bundles.manifest import Attachment, BundledBench
from labctl.exchange.bundles.private_values import shareable_bench
from labctl.files import home, write_file
from labctl.settings import MAX_TOML_BYTES, parse_toml

HEADER = """\
# This bench file came in a bundle, without its addresses and keys.
# While it lies in this folder, labctl loads no driver for it other than the simulator's.
# To drive instruments with it, check its drivers and their options, and copy it to a folder of your own.
"""


def imported_folder() -> Path:
    """Returns the workspace's folder of bench files that came in bundles, which may not exist yet."""
    return home().resolve() / IMPORTED_FOLDER


def add_bench(writer: BundleWriter, number: int, name: str, config: BenchConfig) -> BundledBench:
    """Adds a bench's file and the files that it names, and returns its entry.

    Args:
        writer: The bundle.
        number: Tells this bench's members from those of the bundle's other benches.
        name: What the workspace calls the bench.
        config: Its settings, with the name that its file states.

    Raises:
        LabctlError: A file that it names cannot be read.
    """
    folder = f"benches/{number}"
    flatness = {}
    for index, (slm, panel) in enumerate(config.slms.items(), 1):
        if panel.flatness_image:
            path = config.path(panel.flatness_image)
            flatness[slm] = _attached(writer, f"{folder}/flatness-{index}", path)
    printed_phases = None
    if typed := (config.simulation or {}).get("printed_phases"):
        printed_phases = _attached(writer, f"{folder}/printed-phases", config.path(typed))
    file = writer.add(f"{folder}/bench.toml", tomlkit.dumps(_typed_values(config)).encode())
    return BundledBench(name=name, file=file, flatness=flatness, printed_phases=printed_phases)


def read_bench(reader: BundleReader, entry: BundledBench) -> BenchConfig | None:
    """Returns a bundled bench's settings, whose only paths are those that `store_bench` writes to.

    Returns None if the bundle has no file for it. `extends` is not followed: it is an unknown key here.

    Raises:
        LabctlError: The bench file, or a file that it names, is damaged or not valid.
    """
    if entry.file is None:
        return None
    label = str(reader.label(entry.file))
    with reader.checking(entry.file):
        text = reader.read(entry.file, MAX_TOML_BYTES).decode()
        values = shareable_bench(parse_toml(text, label))
        for slm, attachment in entry.flatness.items():
            values["slms"][slm]["flatness_image"] = str(_path_of(reader, attachment))
        if entry.printed_phases:
            values["simulation"]["printed_phases"] = str(_path_of(reader, entry.printed_phases))
        for attachment in _attachments(entry):
            reader.read(attachment.file)
        return BenchConfig.parse(values, label)


def store_bench(reader: BundleReader, entry: BundledBench, config: BenchConfig, path: Path) -> None:
    """Writes the settings from `read_bench` to `path`, after the files that they name. Raises WriteError."""
    for attachment in _attachments(entry):
        write_file(_path_of(reader, attachment), reader.read(attachment.file))
    values = config.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    write_file(path, HEADER + tomlkit.dumps(values))


def _typed_values(config: BenchConfig) -> dict[str, Any]:
    # Only what was typed, so that every default stays a default and the table's hash stays the same.
    return shareable_bench(config.model_dump(mode="json", exclude_unset=True, exclude_none=True))


def _attached(writer: BundleWriter, stem: str, path: Path) -> Attachment:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise LabctlError(f"Cannot read {path}, which the bench file names: {error.strerror}.") from error
    suffix = path.suffix.lower()
    return Attachment.parse({"file": writer.add(stem + suffix, content), "suffix": suffix}, str(path))


def _attachments(entry: BundledBench) -> list[Attachment]:
    attachments = list(entry.flatness.values())
    if entry.printed_phases:
        attachments.append(entry.printed_phases)
    return attachments


def _path_of(reader: BundleReader, attachment: Attachment) -> Path:
    # The suffix is never that of a program, so nothing here can be imported or run.
    return imported_folder() / f"{reader.manifest.sha256[attachment.file][:16]}{attachment.suffix}"
