"""Pictures of whole panels, to show with a vendor's software, and back from them to phases."""

from typing import BinaryIO

import numpy as np

from labctl.array_files import Array
from labctl.devices.config import BenchConfig, Region
from labctl.devices.control import Pattern
from labctl.devices.levels import blank_panels, displayed_phase, layer_pattern
from labctl.errors import LabctlError


def layers_by_slm(config: BenchConfig) -> dict[str, dict[int, Region]]:
    """The layers that each panel shows, in the order that the light meets the panels."""
    panels: dict[str, dict[int, Region]] = {}
    for index, layer in enumerate(config.layers):
        if isinstance(layer, Region):
            panels.setdefault(layer.slm, {})[index] = layer
    return panels


def panel_levels(config: BenchConfig, slm: str, phase_rad: Array) -> Array:
    levels = next(blank.levels for blank in blank_panels(config) if blank.slm == slm)
    for index, region in layers_by_slm(config)[slm].items():
        levels[config.box(region).slices] = layer_pattern(config, index, phase_rad[index]).levels
    return levels


def phases_on_panels(config: BenchConfig, pictures: list[Array]) -> list[Array]:
    panels = layers_by_slm(config)
    expected = [config.slms[slm].shape_px for slm in panels]
    if [picture.shape for picture in pictures] != expected:
        raise LabctlError(
            f"Bench {config.name} needs one picture for each panel, of {expected} rows and columns."
        )
    phases = {}
    for (slm, layers), picture in zip(panels.items(), pictures, strict=True):
        if config.slms[slm].flatness_image:
            raise LabctlError(
                f"Pictures for {slm} include its flatness correction, so they are not the mask alone."
            )
        if picture.dtype.kind not in "ui" or picture.max() > config.slms[slm].top_level:
            raise LabctlError(
                f"The picture for {slm} must hold levels from 0 to {config.slms[slm].top_level}."
            )
        for index, region in layers.items():
            phases[index] = displayed_phase(config, index, Pattern(slm, picture[config.box(region).slices]))
    return [phases[index] for index in sorted(phases)]


def write_picture(values: Array, suffix: str, description: str, file: BinaryIO) -> None:
    """PNG and TIFF keep the description; BMP has no place for one."""
    from PIL import Image, PngImagePlugin

    text = PngImagePlugin.PngInfo()
    text.add_text("Description", description)
    image_format = Image.registered_extensions()[suffix]
    Image.fromarray(np.ascontiguousarray(values)).save(
        file, image_format, pnginfo=text, description=description
    )
