"""Pictures of whole panels, to show with a vendor's software, and back from them to phases."""

from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from labctl.acquire.corrections import Corrections
from labctl.array_files import LOSSLESS_SUFFIXES, Array, open_picture
from labctl.devices.config import BenchConfig
from labctl.devices.control import Pattern
from labctl.devices.levels import blank_panels, displayed_phase
from labctl.devices.panel import box_of
from labctl.devices.plane_config import Region
from labctl.errors import LabctlError
from labctl.store.mask import Mask

# Every picture that labctl exports for a panel has these words in its description.
PANEL_DESCRIPTION = ": grey levels for "
# These mark a picture whose levels went through a calibration. A BMP has no description, only its name.
CALIBRATED_IN_DESCRIPTION = ", with calibration "
CALIBRATED_IN_NAME = "-calibrated-layer"


def layers_by_slm(config: BenchConfig) -> dict[str, dict[int, Region]]:
    """Returns the layers that each panel shows, by index, in the order that the light meets the panels."""
    panels: dict[str, dict[int, Region]] = {}
    for index, layer in enumerate(config.layers):
        if isinstance(layer, Region):
            panels.setdefault(layer.slm, {})[index] = layer
    return panels


def panel_levels(corrections: Corrections, mask: Mask, pass_index: int) -> dict[str, Array]:
    """Returns the (rows, columns) grey levels on each whole panel during a pass, counted from 0.

    Raises LabctlError for a mask that was adapted to another table or calibration.
    """
    panels = {blank.slm: blank.levels for blank in blank_panels(corrections.config)}
    patterns, _ = corrections.layers(mask, pass_index)
    for pattern in patterns:
        panels[pattern.slm][box_of(pattern).slices] = pattern.levels
    return panels


def require_uncalibrated_pictures(paths: list[Path], bench_is_calibrated: bool) -> None:
    """Raises LabctlError for a picture whose levels went through a calibration, or may have.

    Such levels hold one table's shifts and response, so they are not the mask's own phases. If
    `bench_is_calibrated`, only a picture whose description shows that they did not is accepted.
    """
    for path in paths:
        if path.suffix.lower() not in LOSSLESS_SUFFIXES:
            continue
        with open_picture(path) as picture:
            description = str(picture.info.get("Description", ""))
        if CALIBRATED_IN_DESCRIPTION in description or CALIBRATED_IN_NAME in path.name:
            raise LabctlError(
                f"{path} was exported through a bench's calibration, so it is not the mask alone. "
                "Export the mask as .npz, and import that."
            )
        if bench_is_calibrated and PANEL_DESCRIPTION not in description:
            raise LabctlError(
                f"The bench is calibrated, and {path} does not say whether its levels include the "
                "calibration. If they do not, add --corrections none. If they do, import the mask's .npz."
            )


def phases_on_panels(config: BenchConfig, pictures: list[Array], passes: int) -> NDArray[np.float32]:
    """Returns the (layers, rows, columns) phases, in radians, that pictures show on an uncalibrated bench.

    Each of the `passes` in turn has one picture for each panel of `layers_by_slm`. LabctlError is raised if
    they do not fit the panels or include a flatness correction, and if the bench has a printed layer.
    """
    if config.has_print:
        raise LabctlError(
            f"Bench {config.name} has a printed layer, which no panel shows. Import the mask's .npz."
        )
    panels = layers_by_slm(config)
    expected = [config.slms[slm].shape_px for slm in panels]
    if [picture.shape for picture in pictures] != passes * expected:
        raise LabctlError(
            f"Bench {config.name} needs one picture for each panel, of {expected} rows and columns, in each "
            f"pass. There are {len(pictures)} pictures, and --passes is {passes}."
        )
    phases = []
    for start in range(0, len(pictures), len(panels)):
        phases += _phases_of_pass(config, pictures[start : start + len(panels)])
    return np.array(phases, np.float32)


def _phases_of_pass(config: BenchConfig, pictures: list[Array]) -> list[Array]:
    panels = layers_by_slm(config)
    phases = {}
    for (slm, layers), picture in zip(panels.items(), pictures, strict=True):
        top_level = config.slms[slm].top_level
        if config.slms[slm].flatness_image:
            raise LabctlError(
                f"Pictures for {slm} include its flatness correction, so they are not the mask alone."
            )
        if picture.dtype.kind not in "ui" or picture.min() < 0 or picture.max() > top_level:
            raise LabctlError(f"The picture for {slm} must hold levels from 0 to {top_level}.")
        for index, region in layers.items():
            levels = picture[config.box(region).slices]
            phases[index] = displayed_phase(config, index, Pattern(slm, levels))
    return [phases[index] for index in sorted(phases)]


def write_picture(values: Array, suffix: str, description: str, file: BinaryIO) -> None:
    """Writes (rows, columns) values in the format of `suffix`. Only PNG and TIFF keep the description."""
    from PIL import Image, PngImagePlugin

    text = PngImagePlugin.PngInfo()
    text.add_text("Description", description)
    image_format = Image.registered_extensions()[suffix]
    picture = Image.fromarray(np.ascontiguousarray(values))
    picture.save(file, image_format, pnginfo=text, description=description)
