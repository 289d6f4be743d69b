"""Writing a new bench file."""

import math
import tomllib
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import Field, PositiveFloat

from labctl.devices.bench_file import load_bench
from labctl.devices.config import BenchConfig
from labctl.devices.names import MAX_STEM, name_from_file
from labctl.devices.presets import preset_names
from labctl.errors import LabctlError
from labctl.files import write_file
from labctl.optics.geometry import MAX_LAYERS, Side
from labctl.settings import Settings

PANEL_PX = (1080, 1920)
PIXEL_UM = 8
FOLD_GAP_PX = 40
SAMPLES_PER_NEURON = 3
REAL_ONLY_KEYS = ("options", "address", "server_key", "timeout_s", "flatness_image", "flatness_two_pi_level")

SIMULATION = """
# This table marks the bench as simulated. Its keys, with their defaults, are in docs/simulated-benches.md.
[simulation]
seed = 0                        # Draws the hidden errors and the noise.
samples_per_pixel = {samples}
crosstalk_px = 0.3              # Or [between rows, between columns].
crosstalk_form = "gaussian"     # Or "exponential".
"""

# Each with its use, a real driver and that driver's options.
OPTIONAL_DEVICES = {
    "shutter": ("Takes dark frames, and closes on any fault.", "sc10", '{ port = "COM3" }'),
    "laser": ("Only `labctl laser on` switches it on. Drivers: cobolt, obis.", "cobolt", '{ port = "COM4" }'),
    "stage": ("Carries the camera along the beam, for `labctl focus`.", "smc100", '{ port = "COM5" }'),
    "meter": (
        "Reads a sample of the beam with every frame, to cancel the laser's drift.",
        "thorlabs-pm",
        '{ resource = "USB0::0x1313::0x8078::P0000000::INSTR" }',
    ),
}


class NewBenchOptions(Settings):
    """The options of `labctl init`, which give a new bench file its geometry."""

    layers: int = Field(3, ge=1, le=MAX_LAYERS)
    folded: bool = False
    simulated: bool = False
    wavelength_nm: PositiveFloat = 532
    # The defaults of these three depend on `folded`.
    neurons: Side | None = None
    neuron_pitch_um: float | None = Field(None, gt=0, le=1e6)
    distance_mm: PositiveFloat | None = None


def write_bench_file(path: Path, like: str | Path | None = None, **layout: Any) -> BenchConfig:
    """Writes a commented bench file, and returns its settings.

    Args:
        path: The file to write.
        like: A preset or a bench file of which to write a simulated copy.
        **layout: Otherwise, the keys of `NewBenchOptions`.

    Raises:
        LabctlError: An option is wrong, or the file exists already.
    """
    name = name_from_file(path)[:MAX_STEM]
    if name.lower() in preset_names():
        name = f"my-{name}"
    if like is None:
        text = _layout_text(name, NewBenchOptions.parse(layout, "init"))
    elif layout.keys() - {"simulated"}:
        raise LabctlError("--like takes the geometry from its bench. Edit the copy to change it.")
    else:
        original = load_bench(like)
        if name.lower() == original.name.lower():
            name += "-sim"
        text = _simulated_copy_text(name, original)
    config = BenchConfig.parse(tomllib.loads(text), "init")
    if path.exists():
        raise LabctlError(f"{path} exists already, and is left as it is. Give another file name.")
    write_file(path, text)
    return config


def _layout_text(name: str, layout: NewBenchOptions) -> str:
    neurons = layout.neurons or (150 if layout.folded else 200)
    pitch_um = layout.neuron_pitch_um or (32 if layout.folded else 36)
    distance_mm = layout.distance_mm or (165 if layout.folded else 279.4)
    # A simulation's time grows with its pixels, so in a row they are as large as the neurons.
    pixel_um = pitch_um if layout.simulated and not layout.folded else min(PIXEL_UM, pitch_um)
    side_px = round(neurons * pitch_um / pixel_um)
    across_px = layout.layers * (side_px + FOLD_GAP_PX) - FOLD_GAP_PX if layout.folded else side_px
    shape_px = [max(PANEL_PX[0], side_px), max(PANEL_PX[1], across_px)]
    slms = ["slm"] if layout.folded else [f"slm{index + 1}" for index in range(layout.layers)]

    text = f"""\
# A labctl bench file. Every key is described in docs/bench-file.md.
# After editing, check it with `labctl doctor --bench FILE`. Pairs are [rows, columns].
version = 1
name = {tomlkit.item(name).as_string()}

# The network. `labctl train --bench FILE` trains for this geometry.
wavelength_nm = {layout.wavelength_nm:.10g}
neurons = [{neurons}, {neurons}]
neuron_pitch_um = {pitch_um:.10g}
# From the input to the first layer, between the layers, and from the last layer to the camera.
distances_mm = {[distance_mm] * (layout.layers + 1)}

# Where each plane lies. It is centred on its panel unless top_px and left_px give its corner.
# A relay may add magnification, flip_rows and flip_columns.
[input]
slm = "input"
kind = "amplitude"              # Or "dmd", or "phase" for amplitude encoded on a phase SLM.
level_sets = "intensity"        # Or "amplitude": what grey level is proportional to.

# One table for each layer, in the beam's order. A printed layer has only: fixed = "its hash".
"""
    for index in range(layout.layers):
        text += f'[[layers]]\nslm = "{slms[0 if layout.folded else index]}"\n'
        if layout.folded:
            text += f"left_px = {(shape_px[1] - across_px) // 2 + index * (side_px + FOLD_GAP_PX)}\n"
        text += "\n"
    for index, slm in enumerate(["input", *slms]):
        text += _slm_text(slm, index, shape_px, pixel_um, layout.simulated)
    text += _camera_text(neurons, layout.simulated) + _optional_devices_text(layout.simulated)
    if layout.simulated:
        text += SIMULATION.format(samples=math.ceil(SAMPLES_PER_NEURON * pixel_um / pitch_um - 1e-9))
    return text


def _slm_text(name: str, index: int, shape_px: list[int], pixel_um: float, simulated: bool) -> str:
    lines = [
        ('driver = "display"', 'A video output. "slmsuite-slm" drives a vendor\'s SDK.'),
        ('options = { monitor = "" }', "While this is empty, `labctl doctor` lists the names."),
        (f"shape_px = {shape_px}", ""),
        (f"pitch_um = {pixel_um:.10g}", ""),
        ("bits = 8", ""),
        (f"settle_ms = {60 if simulated else 300}", "The wait between showing and exposing."),
    ]
    if simulated:
        lines[:2] = [('driver = "sim-slm"', "")]
    elif name == "input":
        lines.append(("# frame_period_ms = 16.667", "For a DMD in video mode: one over its refresh rate."))
    else:
        lines += [
            ("# two_pi_level = 256", "The grey level that gives 2π at this wavelength."),
            ("# phase_sign = 1", "-1 if a higher level advances the phase."),
            ('# flatness_image = "x.bmp"', "The vendor's correction for this panel."),
        ]
    # The remarks are the same for every panel, so they stop after the first layer's.
    body = (f"{line:<31} # {remark}" if remark and index < 2 else line for line, remark in lines)
    return f"[slms.{name}]\n" + "\n".join(body) + "\n\n"


def _camera_text(neurons: int, simulated: bool) -> str:
    remark = "# Where the output plane's centre lies on the sensor, and its scale. `measure` needs this.\n"
    if simulated:
        centre_px = (neurons - 1) / 2 + math.ceil(0.06 * neurons)
        registration = f"{{ centre_px = [{centre_px}, {centre_px}], pixels_per_neuron = 1 }}"
        return f'[camera]\ndriver = "sim-camera"\n{remark}registration = {registration}\n'
    return f"""\
[camera]
driver = "basler"               # Or "genicam", "opencv", "slmsuite-camera".
options = {{ serial = "00000000" }}
# discard_frames = 0            # For a camera that lags; `labctl doctor` gives the number.
{remark}# It may also have rotation_deg, flip_rows and flip_columns.
# registration = {{ centre_px = [599.5, 959.5], pixels_per_neuron = 6.14 }}
"""


def _optional_devices_text(simulated: bool) -> str:
    text = "\n# The remaining devices are optional.\n"
    for kind, (use, driver, options) in OPTIONAL_DEVICES.items():
        lines = [f'driver = "sim-{kind}"'] if simulated else [f'driver = "{driver}"', f"options = {options}"]
        if kind == "laser":
            lines.append("max_power_mw = 1")
        comment_mark = "" if simulated else "# "
        text += f"\n# {use}\n"
        for line in (f"[{kind}]", *lines):
            text += f"{comment_mark}{line}\n"
    return text


def _simulated_copy_text(name: str, original: BenchConfig) -> str:
    """The same geometry, panels and registration, with a simulated driver for every device."""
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
    most_px = max(map(original.pixels_per_neuron, original.regions()))
    simulation = SIMULATION.format(samples=math.ceil(SAMPLES_PER_NEURON / max(1, most_px) - 1e-9))
    return f"# The bench {original.name}, simulated.\n{tomlkit.dumps(values)}{simulation}"
