"""The text of a new bench file, with the remarks that tell its reader what to fill in."""

import math
from dataclasses import dataclass

import tomlkit

from labctl.devices.new_optics import LAYOUTS, NewBenchOptions, NewOptics
from labctl.devices.plane_config import ANY_PRINT
from labctl.optics.printing import NEW_PRINT

PANEL_PX = (1080, 1920)
FOLD_GAP_PX = 40
DMD_MIRROR_UM = 7.56
CAMERA_PIXEL_UM = 5.86
CAMERA_ROWS = 1200
# The detectors lie within this share of the output plane's width.
DETECTED_SHARE = 0.8
# A DMD's dither and a phase SLM's chequerboard need this many pixels along a neuron.
PIXELS_PER_ENCODED_NEURON = 4
SAMPLES_PER_NEURON = 3
REMARK_COLUMN = 31

DESCRIPTIONS = {
    "row": "One SLM for each layer, in a row.",
    "folded": "One SLM, which the beam meets once for each layer by way of a mirror.",
    "single": "One SLM, with the input imaged onto it, and a bare sensor behind it.",
    "2f": "One SLM, with the input imaged onto it. A lens follows, with the sensor in its focal plane.",
    "4f": "One SLM, with the input imaged onto it. A relay follows, whose iris blocks the zero order.",
    "fourier-layer": "One SLM in the Fourier plane of a relay that images the input onto the sensor.",
    "printed": "Printed layers in a row.",
}

SIMULATION = """
# This table marks the bench as simulated. Its keys are in docs/reference/simulated-benches.md.
[simulation]
seed = 0                        # Draws the hidden errors and the noise.
samples_per_pixel = {samples}
crosstalk_px = 0.3              # Or [between rows, between columns].
crosstalk_form = "gaussian"     # Or "exponential".
"""
PRINT_SIMULATION = """\
print_shift_neurons = 0.5       # Each print is off by up to this.
# Prints absorb and scatter most of the light, so the source is brighter than the default.
light = { photons_per_pixel_s = 1e6 }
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


@dataclass(frozen=True)
class _Panel:
    """A panel that shows `planes` planes side by side, each of `neurons` a side."""

    pixel_um: float
    pixels_per_neuron: float
    neurons: int
    planes: int = 1

    @property
    def side_px(self) -> int:
        return round(self.neurons * self.pixels_per_neuron)

    @property
    def used_px(self) -> int:
        return self.planes * (self.side_px + FOLD_GAP_PX) - FOLD_GAP_PX

    @property
    def shape_px(self) -> list[int]:
        return [max(PANEL_PX[0], self.side_px), max(PANEL_PX[1], self.used_px)]

    def left_px(self, plane: int) -> int:
        return (self.shape_px[1] - self.used_px) // 2 + plane * (self.side_px + FOLD_GAP_PX)


def bench_text(name: str, options: NewBenchOptions, optics: NewOptics) -> str:
    """Returns the TOML of a bench called `name`, which has the `optics` that `options` stand for."""
    layer_panel = _layer_panel(options, optics)
    input_panel = _input_panel(options, optics, layer_panel)
    text = _network_text(name, options, optics) + _input_text(optics, input_panel)
    if options.layout == "printed":
        text += _prints_text(options, optics)
    else:
        text += _layers_text(options, optics, layer_panel)
    text += _beam_path_text(optics)
    text += _slm_text("input", _input_slm_lines(options, optics, input_panel))
    for index, slm in enumerate(_layer_slms(options, optics)):
        lines = _layer_slm_lines(options, optics, layer_panel)
        # The remarks are the same for every layer's panel.
        text += _slm_text(slm, lines, with_remarks=index == 0)
    text += _camera_text(optics, options.simulated) + _optional_devices_text(options.simulated)
    if options.simulated:
        shown_on = input_panel if options.layout == "printed" else layer_panel
        text += simulation_text(shown_on.pixels_per_neuron, has_print=options.layout == "printed")
    return text


def simulation_text(pixels_per_neuron: float, has_print: bool) -> str:
    """Returns a `[simulation]` table that samples neurons of this many pixels a side finely enough."""
    text = SIMULATION.format(samples=math.ceil(SAMPLES_PER_NEURON / max(1, pixels_per_neuron) - 1e-9))
    return text + PRINT_SIMULATION if has_print else text


def _layer_panel(options: NewBenchOptions, optics: NewOptics) -> _Panel:
    pitch_um = optics.layer_pitch_um or optics.neuron_pitch_um
    pixel_um = optics.slm_pixel_um
    # A simulation's time grows with its pixels, so in a row they are as large as the neurons.
    if options.layout == "printed" or (options.simulated and options.layout == "row"):
        pixel_um = pitch_um
    planes = optics.layers if options.layout == "folded" else 1
    return _Panel(pixel_um, pitch_um / pixel_um, optics.neurons, planes)


def _input_panel(options: NewBenchOptions, optics: NewOptics, layer_panel: _Panel) -> _Panel:
    pitch_um = optics.neuron_pitch_um
    if optics.input == "amplitude":
        return _Panel(
            layer_panel.pixel_um, pitch_um / layer_panel.pixel_um, optics.neurons, layer_panel.planes
        )
    if options.layout == "printed":
        return _Panel(pitch_um / PIXELS_PER_ENCODED_NEURON, PIXELS_PER_ENCODED_NEURON, optics.neurons)
    pixel_um = DMD_MIRROR_UM if optics.input == "dmd" else optics.slm_pixel_um
    pixels = max(PIXELS_PER_ENCODED_NEURON, 2 * math.floor(pitch_um / pixel_um / 2))
    return _Panel(pixel_um, pixels, optics.neurons)


def _layer_slms(options: NewBenchOptions, optics: NewOptics) -> list[str]:
    if options.layout == "printed":
        return []
    if options.layout == "row":
        return [f"slm{index + 1}" for index in range(optics.layers)]
    return ["slm"]


def _network_text(name: str, options: NewBenchOptions, optics: NewOptics) -> str:
    distances = ", ".join(f"{distance_mm:.10g}" for distance_mm in optics.distances_mm)
    imaged = "# A distance of 0 means that one plane is imaged onto the next.\n"
    return f"""\
# A labctl bench file. Every key is described in docs/reference/bench-file.md.
# After editing, check it with `labctl doctor --bench FILE`. Pairs are [rows, columns].
# {DESCRIPTIONS[options.layout]}
version = 1
name = {tomlkit.item(name).as_string()}

# The network. `labctl train --bench FILE` trains for this geometry.
wavelength_nm = {optics.wavelength_nm:.10g}
neurons = [{optics.neurons}, {optics.neurons}]
neuron_pitch_um = {optics.neuron_pitch_um:.10g}
# From the input to the first layer, between the layers, and from the last layer to the camera.
{imaged if 0 in optics.distances_mm else ""}distances_mm = [{distances}]

"""


def _input_text(optics: NewOptics, panel: _Panel) -> str:
    kinds = '"amplitude", "dmd", or "phase" for a phase SLM, which can show either.'
    lines = [
        "# Where each plane lies. It is centred on its panel unless top_px and left_px give its corner.",
        "# A relay may add magnification, flip_rows and flip_columns.",
        "[input]",
        'slm = "input"',
        _remarked(f'kind = "{optics.input}"', kinds),
    ]
    if optics.input == "amplitude":
        lines.append(
            _remarked('level_sets = "intensity"', 'Or "amplitude": what grey level is proportional to.')
        )
    magnification = optics.neuron_pitch_um / (panel.pixels_per_neuron * panel.pixel_um)
    if not math.isclose(magnification, 1):
        pixels = f"{panel.pixels_per_neuron:g}"
        remark = f"Put in your relay's. This one makes a neuron of {pixels} x {pixels} pixels."
        lines.append(_remarked(f"magnification = {magnification:.6g}", remark))
    return "\n".join(lines) + "\n\n"


def _layers_text(options: NewBenchOptions, optics: NewOptics, panel: _Panel) -> str:
    slms = _layer_slms(options, optics)
    text = '# One table for each layer, in the beam\'s order. A printed layer has only: fixed = "its hash".\n'
    for index in range(optics.layers):
        lines = ["[[layers]]", f'slm = "{slms[index % len(slms)]}"']
        if options.layout == "folded":
            lines.append(f"left_px = {panel.left_px(index)}")
        if optics.layer_pitch_um:
            remark = "At most wavelength x focal length / the input's width."
            lines.append(_remarked(f"neuron_pitch_um = {optics.layer_pitch_um:.10g}", remark))
        if options.incidence_deg:
            remark = "Turned about the vertical, so its columns seem narrower."
            lines.append(_remarked(f"incidence_deg = [0, {options.incidence_deg:.10g}]", remark))
        text += "\n".join(lines) + "\n\n"
    return text


def _prints_text(options: NewBenchOptions, optics: NewOptics) -> str:
    if options.simulated:
        text = f'# One table for each layer. "{ANY_PRINT}" is an empty holder, for a print of any mask.\n'
    else:
        text = (
            f'# One table for each layer. "{NEW_PRINT}" is yet to be printed. Once a print is mounted,\n'
            "# put in the hash that `labctl masks show` gives for its layer.\n"
        )
    for _ in range(optics.layers):
        text += f'[[layers]]\nfixed = "{ANY_PRINT if options.simulated else NEW_PRINT}"\n\n'
    lines = ["[material]", "refractive_index = 1.72", "extinction_coefficient = 0.03"]
    if optics.wavelength_nm == LAYOUTS["printed"].wavelength_nm:
        text += "# What the prints are made of. These values are typical of a resin: put in your own.\n"
    else:
        text += "# Put in what the prints are made of, at this wavelength. Until then they absorb nothing.\n"
        lines = [f"# {line}" for line in lines]
    return text + "\n".join(lines) + "\n\n"


def _beam_path_text(optics: NewOptics) -> str:
    text = ""
    if optics.lenses:
        text += "# Each part stands distance_mm behind the layer after_layer. Layer 0 is the input.\n"
    for table, parts in (("lenses", optics.lenses), ("irises", optics.irises)):
        for part in parts:
            text += f"[[{table}]]\n"
            for key, value in part.model_dump(exclude_defaults=True).items():
                text += f"{key} = {value:.10g}\n"
            text += "\n"
    if optics.output_pitch_um:
        remark = "Wavelength x focal length / the layer's width."
        text += f"[output]\n{_remarked(f'neuron_pitch_um = {optics.output_pitch_um:.10g}', remark)}\n\n"
    return text


def _panel_lines(panel: _Panel, simulated: bool, bits: int = 8) -> list[tuple[str, str]]:
    if simulated:
        driver = [('driver = "sim-slm"', "")]
    else:
        driver = [
            ('driver = "display"', 'A video output. "slmsuite-slm" drives a vendor\'s SDK.'),
            ('options = { monitor = "" }', "While this is empty, `labctl doctor` lists the names."),
        ]
    return [
        *driver,
        (f"shape_px = {panel.shape_px}", ""),
        (f"pitch_um = {panel.pixel_um:.10g}", ""),
        (f"bits = {bits}", ""),
        (f"settle_ms = {60 if simulated else 300}", "The wait between showing and exposing."),
    ]


def _phase_lines() -> list[tuple[str, str]]:
    return [
        ("# two_pi_level = 256", "The grey level that gives 2π at this wavelength."),
        ("# phase_sign = 1", "-1 if a higher level advances the phase."),
        ('# flatness_image = "x.bmp"', "The vendor's correction for this panel."),
    ]


def _input_slm_lines(options: NewBenchOptions, optics: NewOptics, panel: _Panel) -> list[tuple[str, str]]:
    lines = _panel_lines(panel, options.simulated, bits=1 if optics.input == "dmd" else 8)
    if options.simulated:
        return lines
    if optics.input == "phase":
        return lines + _phase_lines()
    return [*lines, ("# frame_period_ms = 16.667", "For a DMD in video mode: one over its refresh rate.")]


def _layer_slm_lines(options: NewBenchOptions, optics: NewOptics, panel: _Panel) -> list[tuple[str, str]]:
    lines = _panel_lines(panel, options.simulated)
    if optics.carrier_period_px:
        remark = "A blazed grating. Centre the relay on its first order."
        lines.append((f"carrier_period_px = [0, {optics.carrier_period_px}]", remark))
    return lines if options.simulated else lines + _phase_lines()


def _slm_text(name: str, lines: list[tuple[str, str]], with_remarks: bool = True) -> str:
    text = f"[slms.{name}]\n"
    for line, remark in lines:
        text += f"{_remarked(line, remark) if remark and with_remarks else line}\n"
    return text + "\n"


def _camera_text(optics: NewOptics, simulated: bool) -> str:
    remark = "# Where the output plane's centre lies on the sensor, and its scale. `measure` needs this.\n"
    if simulated:
        centre_px = (optics.neurons - 1) / 2 + math.ceil(0.06 * optics.neurons)
        registration = f"{{ centre_px = [{centre_px}, {centre_px}], pixels_per_neuron = 1 }}"
        return f'[camera]\ndriver = "sim-camera"\n{remark}registration = {registration}\n'
    pitch_um = optics.output_pitch_um or optics.neuron_pitch_um
    example = "This example has one pixel a neuron."
    scale = 1.0
    if DETECTED_SHARE * optics.neurons * pitch_um <= CAMERA_ROWS * CAMERA_PIXEL_UM:
        example = f"This example is a bare sensor of {CAMERA_ROWS} x 1920 pixels of {CAMERA_PIXEL_UM} µm."
        scale = pitch_um / CAMERA_PIXEL_UM
    return f"""\
[camera]
driver = "basler"               # Or "genicam", "opencv", "slmsuite-camera".
options = {{ serial = "00000000" }}
# discard_frames = 0            # For a camera that lags; `labctl doctor` gives the number.
{remark}# It may also have rotation_deg, flip_rows and flip_columns.
# {example}
# registration = {{ centre_px = [599.5, 959.5], pixels_per_neuron = {scale:.4g} }}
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


def _remarked(line: str, remark: str) -> str:
    return f"{line:<{REMARK_COLUMN}} # {remark}"
