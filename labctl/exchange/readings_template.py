"""The files with which a mask is measured by other means: images to show, and where to read the light."""

from pathlib import Path

import numpy as np

from labctl.exchange.own_neurons import own_box
from labctl.exchange.panels import write_picture
from labctl.exchange.readings_file import blank_readings, detector_column
from labctl.files import write_atomically, write_file
from labctl.measuring.images import Sample
from labctl.optics.encoding import values_on
from labctl.optics.system import InputPlane, OpticalSystem, OutputPlane
from labctl.store.mask import Mask

READINGS_NAME = "readings.csv"
DETECTORS_NAME = "detectors.csv"
WHITE = 255


def write_template(mask: Mask, sample: Sample, folder: Path) -> Path:
    """Writes the sample's images, the detectors' places and a file to fill in, and returns that file.

    Raises:
        LabctlError: A file cannot be written.
    """
    system = OpticalSystem.of(mask.geometry)
    description = _meaning_of_levels(system.input)
    for index, image in zip(sample.indices, sample.split.images, strict=True):
        values = values_on(system.input, image)[own_box(system.input).slices]
        with write_atomically(folder / f"image-{index:05d}.png") as file:
            write_picture(np.rint(WHITE * values).astype(np.uint8), ".png", description, file)
    write_file(folder / DETECTORS_NAME, _detector_places(system.output))
    write_file(folder / READINGS_NAME, blank_readings(mask, sample.indices))
    return folder / READINGS_NAME


def _meaning_of_levels(plane: InputPlane) -> str:
    pitch = f"pitch {plane.pitch_m * 1e6:g} um"
    if plane.white_phase_rad is None:
        return f"labctl input: level {WHITE} is the full amplitude; {pitch}"
    return f"labctl input: level {WHITE} is a phase of {plane.white_phase_rad:.6g} rad; {pitch}"


def _detector_places(plane: OutputPlane) -> str:
    """Returns CSV text with each detector's centre, from the optical axis, and its size."""
    lines = ["column,down_mm,right_mm,height_mm,width_mm"]
    for number, box in enumerate(plane.detectors):
        down = box.top + (box.height - plane.shape[0]) / 2
        right = box.left + (box.width - plane.shape[1]) / 2
        lengths_mm = 1e3 * plane.pitch_m * np.array([down, right, box.height, box.width])
        lines.append(",".join([detector_column(number), *(f"{length:.6g}" for length in lengths_mm)]))
    return "\n".join(lines) + "\n"
