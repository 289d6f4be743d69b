"""A bench as a calibrated instrument: radians and amplitudes go in, and frames of the output come out."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labctl.acquire.corrections import Corrections
from labctl.acquire.drift import measure_drift
from labctl.acquire.faults import saturation_fault
from labctl.acquire.free_phases import phase_pattern
from labctl.acquire.imager import Imager
from labctl.acquire.probes import PlaneView
from labctl.acquire.proof import prove_table, timing_for_masks
from labctl.devices.control import BenchControl, Pattern
from labctl.devices.plane_config import Region
from labctl.devices.prints import mount_prints, print_holders
from labctl.errors import LabctlError
from labctl.optics.plane_values import real_values, require_amplitudes

LABEL = "the instrument's phases"
TARGET_FILL = 0.6
# The last exposure is kept while the brightest neuron fills at least this share of the camera's range.
LOWEST_FILL = 0.2
# Exposures are rounded down to a power of this, so that few of them need dark frames.
EXPOSURE_STEP = math.sqrt(2)
# A dark frame's noise is in every frame that it is taken from.
DARK_FRAMES = 8


@dataclass(frozen=True, eq=False, kw_only=True)
class CalibratedFrame:
    """The light on the output plane, on the neurons' grid and along the model's axes.

    Attributes:
        counts: The (rows, columns) counts of a camera pixel at each neuron, above the dark level and with the
            sensor's uneven gain taken out. Noise can make them negative. A neuron that is saturated, or lies
            off the sensor, is NaN.
        exposure_s: The exposure, in seconds.
        saturated: Whether any neuron is saturated. That can happen only at an exposure that you gave.
        bench: The bench's name.
        simulated: Whether the bench is simulated.
    """

    counts: NDArray[np.float32]
    exposure_s: float
    saturated: bool
    bench: str
    simulated: bool

    @property
    def counts_per_s(self) -> NDArray[np.float32]:
        """The (rows, columns) counts in a second, by which frames of different exposures compare."""
        return self.counts / np.float32(self.exposure_s)


class Instrument:
    """Shows phases and amplitudes on a bench, and takes frames. `labctl.open_instrument` gives one.

    All arrays are on the neurons' grid and along the model's axes. At first the layers are flat and the input
    is fully bright. Whatever is shown stays until something else takes its place.

    Attributes:
        shape: The rows and columns of the neurons.
        layers: The number of layers.
        drift: By which share the calibration's reference frames had changed on opening, or None if unknown.
        notes: What had to change in the timing on opening, in sentences.
    """

    def __init__(self, bench: BenchControl, corrections: Corrections) -> None:
        calibration = corrections.calibration
        assert calibration.camera
        self._camera = calibration.camera
        self._corrections = corrections
        self._config = config = corrections.config
        self._imager = Imager(bench, calibration.timing_on(config), config=config, camera=calibration.camera)
        self._view = PlaneView(self._imager, corrections.layout)
        self._gain: NDArray[np.float32] | float = 1.0
        if corrections.sensor_gain:
            self._gain = corrections.sensor_gain.at_pixels(self._view.crop)
        self.shape = config.neurons
        self.layers = len(config.layers)
        proof = prove_table(self._imager)
        self.notes = proof.notes
        self.drift = None
        if calibration.reference:
            self.drift = measure_drift(bench, calibration, timing=self._imager.timing)
        self._exposure_s = proof.beam.exposure_s
        self._imager.forget_darks()
        self._imager.timing = timing_for_masks(self._imager)
        # A search takes single dark frames, which are too noisy to be kept for the user's frames.
        self._searcher = Imager(bench, self._imager.timing, config=config)
        self._imager.show([])
        self._show_layers(dict.fromkeys(self._slm_layers(), np.zeros(self.shape, np.float32)))
        self.show_amplitude(np.ones(self.shape))

    @property
    def frames_used(self) -> int:
        """How many exposures it has used, with dark frames, checks and searches for an exposure."""
        return self._imager.frames + self._searcher.frames

    def show_phase(self, phase_rad: ArrayLike, layer: int | None = None) -> None:
        """Shows a phase on every layer, or on one.

        Each layer is moved into place and shown through its panel's measured response. It gets a constant
        offset, which changes no intensity. A phase beyond the panel's stroke is wrapped by whole turns.

        Args:
            phase_rad: The (layers, rows, columns) phases in radians, or the (rows, columns) of one layer.
                They may be an array or a torch tensor.
            layer: That one layer's number, from 1. The other layers keep what they show.

        Raises:
            LabctlError: The phases have another shape or are not finite, or a layer is a mounted print.
        """
        if layer is not None:
            if layer not in range(1, self.layers + 1):
                raise LabctlError(f"The layers are numbered from 1 to {self.layers}, and {layer} is none.")
            self._require_slms([layer - 1])
            self._show_layers({layer - 1: real_values(phase_rad, self.shape, "The phase")})
            return
        if self.layers > 1 and np.ndim(phase_rad) == 2:
            raise LabctlError(f"This bench has {self.layers} layers. Say which shows this phase, as layer=1.")
        phases_rad = real_values(phase_rad, (self.layers, *self.shape), "The phase")
        self._require_slms(set(range(self.layers)) - set(print_holders(self._config)))
        mount_prints(self._config, phases_rad)
        self._show_layers({index: phases_rad[index] for index in self._slm_layers()})

    def show_amplitude(self, amplitude: ArrayLike) -> None:
        """Shows (rows, columns) amplitudes on the input, from 0 at its darkest to 1 at its brightest.

        Raises:
            LabctlError: They have another shape, or lie outside that range.
        """
        values = real_values(amplitude, self.shape, "The amplitude")
        require_amplitudes(values)
        self._show_input(self._corrections.input_pattern(values))

    def show_input_phase(self, phase_rad: ArrayLike) -> None:
        """Shows (rows, columns) phases, in radians, on an input of `kind = "phase"`, at full brightness.

        Raises:
            LabctlError: They have another shape or are not finite, or the input cannot show a phase.
        """
        turns = real_values(phase_rad, self.shape, "The input's phase") / math.tau
        self._show_input(self._corrections.input_pattern(turns, white_phase_rad=math.tau))

    def take_frame(self, exposure_s: float | None = None, average: int = 1) -> CalibratedFrame:
        """Waits for the panels to settle, and returns a frame of what is shown.

        Args:
            exposure_s: The exposure in seconds. By default it follows the light, so that nothing saturates.
            average: How many exposures to take the mean of.

        Raises:
            LabctlError: The camera cannot expose for that long, or saturates even at its shortest exposure.
        """
        if average < 1:
            raise LabctlError(f"The number of exposures to average must be 1 or more, not {average}.")
        if exposure_s is not None:
            self._require_possible(exposure_s)
            return self._exposed(exposure_s, average)
        frame = self._exposed(self._exposure_s, average)
        if frame.saturated or self._is_too_dim(frame):
            found_s = self._found_exposure_s()
            if found_s != self._exposure_s:
                self._exposure_s = found_s
                frame = self._exposed(found_s, average)
        if frame.saturated:
            raise saturation_fault(self._exposure_s)
        return frame

    def forget_darks(self) -> None:
        """Has the dark frames taken again. Call it after the room's light has changed."""
        self._imager.forget_darks()
        self._searcher.forget_darks()

    def _slm_layers(self) -> list[int]:
        return [index for index, layer in enumerate(self._config.layers) if isinstance(layer, Region)]

    def _require_slms(self, indices: Iterable[int]) -> None:
        printed = sorted(set(indices) - set(self._slm_layers()))
        if printed:
            raise LabctlError(
                f"Layer {printed[0] + 1} of bench {self._config.name} is a print, which cannot be changed "
                "from here. Show the layers that are on SLMs one at a time, by their number."
            )

    def _show_layers(self, phases_rad: dict[int, NDArray[np.float32]]) -> None:
        bench = self._imager.bench
        pattern_ids = []
        for index, phase_rad in phases_rad.items():
            pattern_ids.append(bench.upload(phase_pattern(self._corrections, index, phase_rad).pattern))
        bench.show(pattern_ids, LABEL)

    def _show_input(self, pattern: Pattern) -> None:
        self._input = pattern
        self._imager.bench.show([self._imager.bench.upload(pattern)], LABEL)

    def _require_possible(self, exposure_s: float) -> None:
        if not (exposure_s > 0 and math.isclose(self._imager.within_range(exposure_s), exposure_s)):
            allowed = self._imager.exposures
            steps = f", in steps of {allowed.period_s:g} s" if allowed.period_s else ""
            raise LabctlError(
                f"Bench {self._config.name} can expose from {allowed.shortest_s:g} to {allowed.longest_s:g} "
                f"s{steps}, and not for {exposure_s:g} s."
            )

    def _exposed(self, exposure_s: float, count: int) -> CalibratedFrame:
        imager = self._imager
        crop = self._view.crop
        imager.dark(exposure_s, crop, DARK_FRAMES)
        # The input is sent with the frame, because a table with no shutter darkens it for dark frames.
        patterns = [self._input] + [None] * (count - 1)
        total: Any = 0
        saturated: Any = False
        for picture, clipped in imager.pictures(patterns, self._camera, exposure_s, crop=crop):
            total = total + picture
            saturated = saturated | clipped
        counts = self._view.on_plane(total / count / self._gain, saturated)
        off_sensor = np.isnan(self._view.on_plane(total, np.zeros_like(saturated)))
        return CalibratedFrame(
            counts=counts,
            exposure_s=exposure_s,
            saturated=bool((np.isnan(counts) & ~off_sensor).any()),
            bench=self._config.name,
            simulated=self._config.simulated,
        )

    def _is_too_dim(self, frame: CalibratedFrame) -> bool:
        can_be_longer = self._imager.within_range(EXPOSURE_STEP * frame.exposure_s) > frame.exposure_s
        peak_counts = float(np.nanmax(frame.counts))
        return can_be_longer and peak_counts < LOWEST_FILL * self._corrections.saturation_level

    def _found_exposure_s(self) -> float:
        searcher = self._searcher
        found = searcher.find_exposure([self._input], TARGET_FILL, self._exposure_s, self._view.crop)
        steps = math.floor(math.log(found.exposure_s, EXPOSURE_STEP))
        return searcher.within_range(EXPOSURE_STEP**steps)
