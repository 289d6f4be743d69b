"""Writing a new bench file, from a layout or as a simulated copy of another."""

import tomllib
from pathlib import Path
from typing import Any

import tomlkit

from labctl.devices.bench_file import load_bench
from labctl.devices.config import BenchConfig
from labctl.devices.names import MAX_STEM, name_from_file
from labctl.devices.new_bench_text import bench_text, simulation_text
from labctl.devices.new_optics import NewBenchOptions, optics_for
from labctl.devices.plane_config import ANY_PRINT
from labctl.devices.presets import preset_names
from labctl.errors import LabctlError
from labctl.files import write_file
from labctl.optics.feasibility import why_geometry_cannot_work
from labctl.optics.printing import NEW_PRINT

REAL_ONLY_KEYS = ("options", "address", "server_key", "timeout_s", "flatness_image", "flatness_two_pi_level")


def write_bench_file(path: str | Path, like: str | Path | None = None, **options: Any) -> BenchConfig:
    """Writes a commented bench file, and returns its settings.

    Args:
        path: The file to write.
        like: A preset or a bench file of which to write a simulated copy.
        **options: Otherwise, those of `labctl init`, such as `layout="2f"` or `wavelength_nm=633`.

    Raises:
        LabctlError: An option is wrong, no network could work in such optics, or the file exists already.
    """
    path = Path(path).expanduser()
    name = name_from_file(path)[:MAX_STEM]
    if name.lower() in preset_names():
        name = f"my-{name}"
    if like is None:
        chosen = NewBenchOptions.parse(options, "init")
        text = bench_text(name, chosen, optics_for(chosen))
    elif options.keys() - {"simulated"}:
        raise LabctlError("--like takes the geometry from its bench. Edit the copy to change it.")
    else:
        original = load_bench(like)
        if name.lower() == original.name.lower():
            name += "-sim"
        text = _simulated_copy_text(name, original)
    config = BenchConfig.parse(tomllib.loads(text), "init")
    if like is None and (cause := why_geometry_cannot_work(config.geometry())):
        raise LabctlError(f"{path} was not written, since no network could work on that table. {cause}")
    if path.exists():
        raise LabctlError(f"{path} exists already, and is left as it is. Give another file name.")
    write_file(path, text)
    return config


def _simulated_copy_text(name: str, original: BenchConfig) -> str:
    """The same optics, panels and registration, with a simulated driver for every device."""
    values = original.model_dump(
        mode="json", exclude_defaults=True, exclude={"file", "service", "simulation"}
    )
    values["name"] = name
    for device in original.devices():
        is_slm = device in original.slms
        table = values["slms"][device] if is_slm else values[device]
        for key in REAL_ONLY_KEYS:
            table.pop(key, None)
        table["driver"] = "sim-slm" if is_slm else f"sim-{device}"
    for layer in values["layers"]:
        if layer.get("fixed", "").lower() == NEW_PRINT:
            layer["fixed"] = ANY_PRINT
    most_px = max(map(original.pixels_per_neuron, original.regions()))
    simulation = simulation_text(most_px, original.has_print)
    return f"# The bench {original.name}, simulated.\n{tomlkit.dumps(values)}{simulation}"
