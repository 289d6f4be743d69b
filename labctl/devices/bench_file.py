"""Finding and reading a bench file."""

from pathlib import Path
from typing import Any

from labctl.devices.config import BenchConfig
from labctl.devices.names import name_from_file
from labctl.devices.presets import PRESETS
from labctl.devices.presets import preset_names as preset_names
from labctl.errors import LabctlError, did_you_mean
from labctl.settings import read_toml

MAX_EXTENDS = 16


def load_bench(name_or_path: str | Path) -> BenchConfig:
    """Reads a preset, by its name, or a bench file, with every file that it extends.

    Raises:
        LabctlError: There is no such bench, or a key is wrong. The message names the file and the key.
    """
    path = _find(name_or_path, Path())
    values = _read(path, MAX_EXTENDS)
    if isinstance(values.get("version"), int) and values["version"] > 1:
        raise LabctlError(f"{path} is a version {values['version']} bench file. It needs a newer labctl.")
    values["file"] = None if path.parent == PRESETS else str(path.parent.resolve() / path.name)
    return BenchConfig.parse(values, str(path))


def _find(name_or_path: str | Path, folder: Path) -> Path:
    if isinstance(name_or_path, str) and name_or_path.lower() in preset_names():
        return PRESETS / f"{name_or_path.lower()}.toml"
    path = folder / Path(name_or_path).expanduser()
    if not path.is_file():
        known = [*preset_names(), *(file.name for file in path.parent.glob("*.toml"))]
        raise LabctlError(
            f"No preset or bench file is called {str(name_or_path)!r}.{did_you_mean(path.name, known)}"
        )
    return path


def _read(path: Path, depth_left: int) -> dict[str, Any]:
    # The name is never inherited: a file that extends a bench describes another one.
    values = {"name": name_from_file(path)} | read_toml(path)
    slms = values.get("slms")
    for slm in slms.values() if isinstance(slms, dict) else ():
        _anchor(slm, "flatness_image", path)
    _anchor(values.get("simulation"), "printed_phases", path)
    base = values.pop("extends", None)
    if base is None:
        return values
    if not isinstance(base, str):
        raise LabctlError(f'{path}: extends is one preset or file, such as "sim".')
    if not depth_left:
        raise LabctlError(f"{path} extends itself, or a chain of over {MAX_EXTENDS} files.")
    return dict(_merge(_read(_find(base, path.parent), depth_left - 1), values))


def _anchor(table: Any, key: str, bench_file: Path) -> None:
    if isinstance(table, dict) and isinstance(table.get(key), str):
        table[key] = str(bench_file.absolute().parent / Path(table[key]).expanduser())


def _merge(base: Any, changes: Any) -> Any:
    if isinstance(base, dict) and isinstance(changes, dict):
        return base | {key: _merge(base.get(key), value) for key, value in changes.items()}
    return changes
