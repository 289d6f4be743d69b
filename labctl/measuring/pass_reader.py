"""Reading a few images at a time through phases that keep changing, as training in the loop does."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from labctl.acquire.corrections import Corrections, PhasesRad
from labctl.devices.control import BenchControl, Pattern
from labctl.devices.prints import mount_prints
from labctl.learning.datasets import Split
from labctl.measuring.between_passes import as_frames, next_images
from labctl.measuring.photometer import Photometer
from labctl.measuring.preparation import (
    Baseline,
    baseline_from,
    probe_images,
    reader,
    show_in_place_of,
    show_on_proved_table,
)
from labctl.optics.geometry import Geometry
from labctl.optics.heads import Electronics


@dataclass(frozen=True, eq=False)
class PassReadings:
    """What a table made of some images, pass by pass. Counts are above dark, at each pass's own exposure.

    Attributes:
        inputs: For each pass, the (images, height, width) grey levels that it was shown.
        frames: For each pass but the last, the (images, rows, columns) counts in its bins.
        counts: The (images, detectors) counts of the last pass.
        sound: For each image, whether it had light, and no saturated pixel, in every pass.
    """

    inputs: list[NDArray[np.uint8]]
    frames: list[NDArray[np.float64]]
    counts: NDArray[np.float64]
    sound: NDArray[np.bool_]


class PassReader:
    """Proves a table, sets each pass's exposure and references, and then reads images through any phases.

    The shutter must be open. Phases are those of the cells, for the layers of each pass in turn, and are
    shown as they are. Simulated prints are mounted once, from the starting phases.

    Args:
        bench: An open bench.
        corrections: As much of its calibration as is to be used.
        geometry: The network's.
        phase_rad: The starting phases.
        electronics: The network's at the start, as NumPy arrays.
        validation: The images from which the exposures and the references are chosen.
        acquisition_id: Seeds the noise of a simulated bench.

    Raises:
        LabctlError: The detectors cannot be placed on the camera, or the table fails a check.
    """

    def __init__(
        self,
        bench: BenchControl,
        corrections: Corrections,
        geometry: Geometry,
        phase_rad: PhasesRad,
        electronics: Electronics,
        validation: Split,
        acquisition_id: str = "",
    ) -> None:
        self._geometry = geometry
        self._corrections = corrections
        first = Photometer(bench, geometry, corrections, acquisition_id)
        self._imager = first.imager
        self._photometers = [first.for_pass(index) for index in range(geometry.passes)]
        self._start = [self._patterns(phase_rad, index) for index in range(geometry.passes)]
        self._baselines: list[Baseline] = []
        mount_prints(corrections.config, phase_rad)
        shown = show_on_proved_table(first, self._start[0], None)
        probes = probe_images(validation)
        for index, photometer in enumerate(self._photometers):
            if index > 0:
                counts, _ = self._read_pass(index - 1, probes)
                probes = next_images(as_frames(counts, geometry), electronics, index - 1)
                shown = show_in_place_of(shown, self._start[index], None)
            self._baselines.append(baseline_from(photometer, shown, probes))

    @property
    def frames_used(self) -> int:
        """How many frames it has used, checks included."""
        return self._imager.frames

    def read(self, phase_rad: PhasesRad, electronics: Electronics, images: NDArray[np.uint8]) -> PassReadings:
        """Takes all of the (count, height, width) images through one pass, and then through the next."""
        inputs = [images]
        frames = []
        sound = np.ones(len(images), bool)
        for index in range(self._geometry.passes):
            self._show(self._patterns(phase_rad, index))
            counts, is_sound = self._read_pass(index, inputs[-1])
            sound &= is_sound
            if index < self._geometry.passes - 1:
                frames.append(as_frames(counts, self._geometry))
                inputs.append(next_images(frames[-1], electronics, index))
        return PassReadings(inputs, frames, counts, sound)

    def require_sound(self) -> None:
        """Shows the starting phases again, and raises TableFault unless the references read as they did."""
        for index, baseline in enumerate(self._baselines):
            self._show(self._start[index])
            read = reader(self._photometers[index], baseline.exposure_s)
            baseline.references.require_sound(read, self._imager)

    def _read_pass(
        self, index: int, images: NDArray[np.uint8]
    ) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        taken = list(self._photometers[index].read(images, self._baselines[index].exposure_s))
        is_sound = [not reading.saturated and reading.counts.sum() > 0 for reading in taken]
        return np.array([reading.counts for reading in taken]), np.array(is_sound)

    def _patterns(self, phase_rad: PhasesRad, index: int) -> list[Pattern]:
        return self._corrections.pass_patterns(phase_rad[self._geometry.layers_of_pass(index)])

    def _show(self, patterns: list[Pattern]) -> None:
        bench = self._imager.bench
        bench.show([bench.upload(pattern) for pattern in patterns])
