"""Finding the detector plane, as the focus of a lens that the last layer shows."""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from labctl.acquire.beam import PlainBeam
from labctl.acquire.beam_shape import is_focused, is_imaged, lit_neurons, magnification
from labctl.acquire.exposure import hot_pixels, peak_fill, search_exposure
from labctl.acquire.faults import TableFault, saturation_fault
from labctl.acquire.imager import Imager
from labctl.acquire.patterns import even_input, neuron_offsets, plain_beam
from labctl.acquire.proof import prove_table
from labctl.devices.bench_optics import bench_system
from labctl.devices.config import BenchConfig
from labctl.devices.control import BenchControl, Frame, Pattern
from labctl.devices.levels import layer_pattern
from labctl.devices.protocols import Stage
from labctl.errors import LabctlError
from labctl.progress import Progress, no_progress
from labctl.store.calibration import Calibration

POSITIONS_A_SCAN = 13
MAX_SCANS = 4
TARGET_FILL = 0.5
# The spot must be this nearly as sharp when the stage comes back to it.
MIN_REPEAT_SHARE = 0.7
# The sharpest position must beat the bluntest of the first scan by this factor.
MIN_PEAK_RATIO = 1.2
MIN_SPOT_TO_NOISE = 15


@dataclass(frozen=True)
class Focus:
    """Where the stage found the detector plane, and where it started, in metres."""

    position_m: float
    start_m: float
    # Each position tried, and the spot's sharpness there as a share of the best.
    scan: tuple[tuple[float, float], ...]


def find_focus(
    bench: BenchControl,
    from_m: float | None = None,
    to_m: float | None = None,
    *,
    home: bool = False,
    progress: Progress = no_progress,
) -> Focus:
    """Moves the stage to where a lens on the last layer has its sharpest spot.

    It searches from `from_m` to `to_m`, or else the whole travel, after homing the stage if asked.

    Raises:
        LabctlError: There is no focus in that range, or the table fails a check. The stage goes back.
    """
    config = bench.status().config
    stage = bench.stage
    if not stage:
        raise LabctlError(f"Bench {config.name} has no [stage] to move the camera with.")
    lens = _lens(config)
    nearest_m, farthest_m = stage.travel_m
    low_m = nearest_m if from_m is None else from_m
    high_m = farthest_m if to_m is None else to_m
    if not nearest_m <= low_m < high_m <= farthest_m:
        raise LabctlError(
            f"The search from {low_m * 1e3:g} to {high_m * 1e3:g} mm must run upwards within the stage's "
            f"travel, {nearest_m * 1e3:g} to {farthest_m * 1e3:g} mm."
        )
    if home:
        stage.home()
    start_m = stage.position_m()
    with plain_beam(bench):
        try:
            imager = Imager(bench, Calibration.from_document(bench.calibration()).timing_on(config))
            spot = _Spot(prove_table(imager).beam, lens)
            position_m, scan = _search(spot, stage, low_m, high_m, _depth_m(config), progress)
            # From below, as in the scans, so that backlash is the same.
            stage.move_to(max(low_m, position_m - (high_m - low_m) / 100))
            stage.move_to(position_m)
            best = max(scan.values())
            if not MIN_REPEAT_SHARE < spot.sharpness() / best < 1 / MIN_REPEAT_SHARE:
                raise TableFault(
                    "The spot changed during the search. Check that the last layer's SLM keeps its pattern, "
                    "and that the stage comes back to where it has been."
                )
        except LabctlError:
            with suppress(LabctlError):
                stage.move_to(start_m)
            raise
    return Focus(position_m, start_m, tuple((at_m, scan[at_m] / best) for at_m in sorted(scan)))


class _Spot:
    def __init__(self, beam: PlainBeam, lens: Pattern) -> None:
        self._imager = imager = beam.imager
        self._inputs = [even_input(beam.config, 0), even_input(beam.config, beam.amplitude)]
        self._exposure_s = beam.exposure_s
        imager.bench.show([imager.bench.upload(lens)])

    def sharpness(self) -> float:
        """The sum of squared intensities, which for a given power is greatest where the spot is smallest."""
        frames: list[Frame] = []

        def fill_at(exposure_s: float) -> float:
            frames[:] = self._imager.raw(self._inputs, exposure_s)
            return peak_fill(
                frames[1].counts, frames[0].counts.astype(np.float32), frames[1].saturation_level
            )

        self._exposure_s, saturated = search_exposure(
            fill_at, self._imager.exposures, TARGET_FILL, self._exposure_s
        )
        if saturated:
            raise saturation_fault(self._exposure_s)
        dark, lit = frames
        light = (lit.counts.astype(np.float32) - dark.counts) * ~hot_pixels(
            dark.counts, dark.saturation_level
        )
        # Light only adds, so the negative differences are noise alone.
        noise_energy = 2 * float(np.square(np.minimum(light, 0)).sum())
        if light.max() <= MIN_SPOT_TO_NOISE * math.sqrt(noise_energy / light.size):
            doctor = self._imager.config.command("doctor")
            raise TableFault(f"The camera sees no spot. To check the light's path, run: {doctor}")
        power = lit.power_w if lit.power_w and lit.power_w > 0 else 1
        return (float(np.square(light).sum()) - noise_energy) / (lit.exposure_s * power) ** 2


def _search(
    spot: _Spot, stage: Stage, low_m: float, high_m: float, depth_m: float, progress: Progress
) -> tuple[float, dict[float, float]]:
    scan: dict[float, float] = {}
    for round_ in range(MAX_SCANS):
        positions_m = np.linspace(low_m, high_m, POSITIONS_A_SCAN)
        for done, position_m in enumerate(positions_m.tolist(), 1):
            stage.move_to(position_m)
            scan[position_m] = spot.sharpness()
            progress(f"Scan {round_ + 1}", done, POSITIONS_A_SCAN)
        sharpness = np.array([scan[position_m] for position_m in positions_m])
        best = int(sharpness.argmax())
        if round_ == 0 and sharpness[best] < MIN_PEAK_RATIO * sharpness.min():
            raise LabctlError(
                f"The spot hardly changes between {low_m * 1e3:g} and {high_m * 1e3:g} mm. Search a wider "
                "range, and check the last SLM's phase_sign and that the camera moves along the beam."
            )
        if round_ == 0 and best in (0, POSITIONS_A_SCAN - 1):
            raise LabctlError(
                f"The spot is sharpest at the end of the search, {positions_m[best] * 1e3:g} mm, so the "
                "focus lies there or beyond. Search further or move the stage's base that way, and check "
                "the last of distances_mm and the last SLM's phase_sign."
            )
        if positions_m[1] - positions_m[0] < depth_m / 2:
            break
        low_m = positions_m[max(best - 1, 0)]
        high_m = positions_m[min(best + 1, POSITIONS_A_SCAN - 1)]
    # The peak is symmetric but its top may be flat, where the spot is smaller than a pixel.
    weights = np.maximum(sharpness - max(sharpness[0], sharpness[-1], sharpness[best] / 2), 0)
    return float(np.average(positions_m, weights=weights) if weights.any() else positions_m[best]), scan


def _lens(config: BenchConfig) -> Pattern:
    if config.has_print:
        raise LabctlError(
            "A printed layer scatters the plain beam that focusing needs. Take it out of the beam and out of "
            "a copy of the bench file, and focus with that."
        )
    last = len(config.layers)
    if is_focused(config, last):
        raise LabctlError(
            "The last layer is at the focus of the plain beam, so no lens on it can mark the detector plane. "
            f"Focus by eye, on a cross: {config.command('align', 'cross', '--plane', '0')}"
        )
    if is_imaged(config, last):
        raise LabctlError(
            "The last of distances_mm is 0, or lenses image the last layer onto the camera, so no lens on "
            "that layer can mark the plane."
        )
    system = bench_system(config)
    # The table's own lenses do their share. With the camera at their focus, the layer stays flat.
    power_per_m = magnification(config, last) / system.ray_matrix(last)[0, 1]
    pitches_m = [line.pitch_m for line in system.layers[-1].lines]
    radii_squared = np.square(neuron_offsets(config) * pitches_m).sum(axis=-1)
    extra_m = power_per_m * radii_squared / (1 + np.sqrt(1 + radii_squared * power_per_m**2))
    return layer_pattern(config, last - 1, -math.tau * extra_m / system.wavelength_m)


def _depth_m(config: BenchConfig) -> float:
    """The lens's depth of focus."""
    system = bench_system(config)
    last = len(config.layers)
    aperture = lit_neurons(config, last) * system.layers[-1].pitch_m / 2 / system.ray_matrix(last)[0, 1]
    return float(system.wavelength_m / aperture**2)
