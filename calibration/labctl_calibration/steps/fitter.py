"""What the optical steps share: taking probes, fitting a twin to them, and scoring it."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from labctl.acquire.imager import Imager
from labctl.acquire.probe_scenes import print_drives
from labctl.acquire.probes import Probes, take_probes
from labctl.devices.config import BenchConfig
from labctl.devices.layout import Layout
from labctl.progress import Progress
from labctl.store.calibration import Calibration
from labctl.store.twin_parameters import TwinParameters
from labctl_calibration.steps import schedules
from labctl_calibration.steps.proposal import PoorFitError, StepProposal
from labctl_calibration.steps.schedules import HELD_OUT, INPUTS, FitSchedule
from labctl_calibration.twin.fitting import fit_twin
from labctl_calibration.twin.frames import FramePair, ProbeComparison
from labctl_calibration.twin.model import Resolution, Twin, load_twin_loops
from labctl_calibration.twin.search import search_shifts
from labctl_calibration.twin.sensor import evened, found_gain

QUALITY = "relative error of frames that it was not fitted to"
# With more than this left unexplained, something is wrong that no calibration mends.
MAX_ERROR = 0.3


class TwinFitter:
    """Fits twins of the bench of `config` on the torch `device`. `effort` scales the steps of each fit.

    Attributes:
        coarsest: The resolution that is enough for smooth probes on this bench.
    """

    def __init__(self, config: BenchConfig, effort: float, progress: Progress, device: str = "cpu") -> None:
        self.config = config
        self._effort = effort
        self._progress = progress
        self.device = device
        self.coarsest = schedules.coarsest_resolution(config)

    def twin(self, layout: Layout, fitted: TwinParameters | None = None) -> Twin:
        """Returns a twin on the device. With no `fitted`, it starts from a typical table's parameters."""
        load_twin_loops(self.device, self._progress)
        return Twin(self.config, layout, fitted).to(self.device)

    def take(
        self, imager: Imager, old: Calibration, layout: Layout, schedule: FitSchedule, repeat: int = 0
    ) -> Probes:
        """Takes a schedule's probes under `layout`, with the camera's facts from `old`.

        Each `repeat` has other scenes.
        """
        assert old.camera

        def advance(done: int) -> None:
            self._progress(f"Probing: {schedule.name}", done, len(schedule.textures))

        seed = int.from_bytes(schedule.name.encode()[:4]) + repeat
        return take_probes(
            imager,
            old.camera,
            layout,
            schedule.textures,
            INPUTS,
            seed,
            advance,
            prints=print_drives(self.config),
            shows_phase=schedule is schedules.INPUT_PHASE,
        )

    def fit(self, twin: Twin, probes: Probes, schedule: FitSchedule, held: Mapping[str, Any]) -> bool:
        """Runs a schedule on all but the last `HELD_OUT` probes. `held` is as `fit_twin` takes it.

        Returns whether its last stage found that the sensor's gain is uneven.
        """
        schedule = schedule.suited_to(self.config)
        stages = []
        for stage in schedule.stages:
            stages.append(replace(stage, steps=max(2, round(stage.steps * self._effort))))
        total = sum(stage.steps for stage in stages)
        done = count(1)

        def advance() -> None:
            self._progress(f"Fitting: {schedule.name}", next(done), total)

        fitted = probes[:-HELD_OUT]
        gain = None
        for stage in stages:
            if schedule.finds_gain:
                gain = found_gain(twin, fitted, probes[-HELD_OUT:], stage.resolution)
            fit_twin(twin, evened(fitted, gain), stage, advance, held)
        return gain is not None

    def search(self, twin: Twin, probes: Probes, old: Calibration) -> None:
        """Moves the planes of `twin` by whole neurons to where they fit best."""
        # A panel whose response is unknown has no effect in the twin yet, so it cannot be searched for.
        planes = range(len(self.config.planes))
        unknown = [] if "response" in old.results else list(self.config.panel_planes)[1:]
        search_shifts(twin, probes, [plane for plane in planes if plane not in unknown])


def held_out_frames(twin: Twin, probes: Probes, resolution: Resolution) -> FramePair:
    """Returns the frames of the probes that every fit leaves out."""
    return ProbeComparison(twin, probes[-HELD_OUT:], resolution).all_scenes()


def without_twin(calibration: Calibration) -> Calibration:
    """Returns the calibration without its twin step, which rested on results that are being replaced."""
    results = {step: result for step, result in calibration.results.items() if step != "twin"}
    return calibration.changed(results=results, follows=(), sensor_gain=None)


def scored_proposal(
    calibration: Calibration, before: float, frames: FramePair, arrays: dict[str, Any]
) -> StepProposal:
    """Returns a step's proposal with the error of `frames` as its score, or raises PoorFitError."""
    after = frames.error()
    if not after < MAX_ERROR:
        raise PoorFitError(f"The best fit still misses the frames by {after:.0%}, so it is not used.")
    shown = {"predicted": frames.predicted[0].numpy(force=True), "seen": frames.seen[0].numpy(force=True)}
    if not np.isfinite(before):
        before = 1.0
    return StepProposal(
        calibration=calibration, quality=QUALITY, before=before, after=after, arrays=arrays | shown
    )
