"""Registration, response and twin: three fits of one model, each to probes that bring out its own part."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import count
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from labctl.acquire.imager import Imager
from labctl.acquire.probes import Probes, take_probes
from labctl.devices.config import BenchConfig
from labctl.devices.layout import Layout
from labctl.errors import LabctlError
from labctl.progress import Progress
from labctl.store.calibration import Calibration, OwnTable
from labctl.store.twin_parameters import TwinParameters
from labctl_calibration.steps import schedules
from labctl_calibration.steps.proposal import PoorFitError, StepProposal
from labctl_calibration.steps.schedules import FINE, HELD_OUT, INPUTS, PHASE_CURVES, SMOOTH, FitSchedule
from labctl_calibration.steps.spots import locate_planes
from labctl_calibration.twin.fitting import FitStage, fit_twin
from labctl_calibration.twin.frames import FramePair, ProbeComparison
from labctl_calibration.twin.model import Resolution, Twin, load_twin_loops

QUALITY = "relative error of frames that it was not fitted to"
# With more than this left unexplained, something is wrong that no calibration mends.
MAX_ERROR = 0.3
# A lab's own table is compared with what this many steps make of it.
COMPARING_STEPS = 80


class OpticalSteps:
    """The steps that fit a twin of the bench of `config`, on the torch `device`. `effort` scales their steps.

    Each takes the calibration so far, `old`. It raises PoorFitError if its fit fails, and TableFault if its
    frames are dark, saturated or frozen.
    """

    def __init__(self, config: BenchConfig, effort: float, progress: Progress, device: str = "cpu") -> None:
        self._config = config
        self._effort = effort
        self._progress = progress
        self._device = device

    def registration(self, imager: Imager, old: Calibration) -> StepProposal:
        """Finds the camera and the planes: roughly from the foci of zone plates, and then by a fit."""
        assert old.camera
        old_layout = old.layout or Layout.typed(imager.status)
        try:
            before = self._faint_frames(imager, old.changed(layout=old_layout)).error()
        except LabctlError:
            # A typed layout may miss the light altogether. A true loss of light stops the next step.
            before = 1.0
        layout, spots = locate_planes(imager, old.camera)
        probes = self._take(imager, old, layout, schedules.REGISTRATION)
        twin = self._twin(layout)
        if old.model:
            # The panels' own properties outlast a move.
            kept = old.model.model_dump(include={"responses", "crosstalk"})
            twin = self._twin(layout, twin.fitted().changed(**kept))
        held: dict[str, Any] = {}
        if "response" in old.results:
            held = dict.fromkeys(schedules.CURVES, ...)
        else:
            # From no effect at all, the faint probes pull each panel's phase the way that it truly runs.
            twin.responses.stroke_rad.zero_()
        self._fit(twin, probes, schedules.REGISTRATION, held)

        # A lens in the last layer only magnifies the output, and the detectors should grow with it.
        magnification = twin.take_out_last_lens()
        layout = _with_camera_turned(twin.layout(), magnification).with_layers_near(old_layout, self._config)
        new = _without_twin(old).changed(layout=layout, model=twin.fitted())
        return _proposal(new, before, self._faint_frames(imager, new), {**asdict(probes), "spots": spots})

    def response(self, imager: Imager, old: Calibration, tables: Mapping[str, NDArray[Any]]) -> StepProposal:
        """Fits each modulator's curves. `tables` has a lab's own phases for some SLMs, which are kept."""
        assert old.layout
        assert old.model
        probes = self._take(imager, old, old.layout, schedules.RESPONSE)
        in_use = old.model
        if "response" not in old.results:
            # Until now a mask would have been shown through the typed response.
            in_use = old.model.changed(responses=self._twin(old.layout).fitted().responses)
        before = _held_out_frames(self._twin(old.layout, in_use), probes, SMOOTH).error()
        twin = self._twin(old.layout, old.model)
        for slm, phase_rad in tables.items():
            twin.responses.take_table(slm, torch.tensor(phase_rad))
        own_tables = self._fit_around_tables(twin, probes, schedules.RESPONSE, {*old.own_tables, *tables})
        new = _with_twin(_without_twin(old), twin).changed(own_tables=own_tables)
        return _proposal(new, before, _held_out_frames(twin, probes, SMOOTH), asdict(probes))

    def twin(self, imager: Imager, old: Calibration) -> StepProposal:
        """Fits every parameter to probes that are as rough as masks."""
        assert old.layout
        probes = self._take(imager, old, old.layout, schedules.TWIN)
        return self._fit_whole_twin(probes, old, old, schedules.TWIN, follows=())

    def refresh(self, imager: Imager, old: Calibration) -> StepProposal:
        """Follows the planes to where they have moved, and leaves the panels' own properties as they are."""
        assert old.layout
        return self.refit(
            self._take(imager, old, old.layout, schedules.REFRESH), old, old, schedules.REFRESH.name
        )

    def refit(self, probes: Probes, old: Calibration, taken_under: Calibration, plan: str) -> StepProposal:
        """Carries the twin of `old` on, with probes that were shown under the layout of `taken_under`.

        `plan` names the schedule that took them.
        """
        schedule = schedules.TWIN_SCHEDULES[plan]
        return self._fit_whole_twin(probes, old, taken_under, schedule, follows=(*old.follows, old.id))

    def _fit_whole_twin(
        self,
        probes: Probes,
        old: Calibration,
        taken_under: Calibration,
        schedule: FitSchedule,
        follows: Sequence[str],
    ) -> StepProposal:
        assert old.layout
        assert taken_under.layout
        twin = self._twin(old.layout.at_offsets_of(taken_under.layout, self._config), old.model)
        before = _held_out_frames(twin, probes, FINE).error()
        own_tables = self._fit_around_tables(twin, probes, schedule, old.own_tables)
        new = _with_twin(old, twin, ProbeComparison(twin, probes[:1], FINE).counts_per_intensity())
        layout = twin.layout().centred(self._config)
        if taken_under is not old:
            # Reference frames hold only while the regions stay put, and a refit takes no new ones.
            layout = layout.at_offsets_of(old.layout, self._config)
        new = new.changed(layout=layout, own_tables=own_tables, follows=follows)
        return _proposal(new, before, _held_out_frames(twin, probes, FINE), asdict(probes))

    def _twin(self, layout: Layout, fitted: TwinParameters | None = None) -> Twin:
        load_twin_loops(self._device, self._progress)
        return Twin(self._config, layout, fitted).to(self._device)

    def _faint_frames(self, imager: Imager, calibration: Calibration) -> FramePair:
        """Takes the frames that score a registration."""
        assert calibration.camera
        assert calibration.layout
        textures = [schedules.FAINT] * HELD_OUT
        probes = take_probes(imager, calibration.camera, calibration.layout, textures, INPUTS, seed=0)
        return _held_out_frames(self._twin(calibration.layout, calibration.model), probes, SMOOTH)

    def _take(self, imager: Imager, old: Calibration, layout: Layout, schedule: FitSchedule) -> Probes:
        assert old.camera

        def advance(done: int) -> None:
            self._progress(f"Probing: {schedule.name}", done, len(schedule.textures))

        seed = int.from_bytes(schedule.name.encode()[:4])
        return take_probes(imager, old.camera, layout, schedule.textures, INPUTS, seed, advance)

    def _fit(self, twin: Twin, probes: Probes, schedule: FitSchedule, held: Mapping[str, Any]) -> None:
        stages = [replace(each, steps=max(2, round(each.steps * self._effort))) for each in schedule.stages]
        total = sum(stage.steps for stage in stages)
        done = count(1)

        def advance() -> None:
            self._progress(f"Fitting: {schedule.name}", next(done), total)

        for stage in stages:
            fit_twin(twin, probes[:-HELD_OUT], stage, advance, held)

    def _fit_around_tables(
        self, twin: Twin, probes: Probes, schedule: FitSchedule, slms: Collection[str]
    ) -> dict[str, OwnTable]:
        """Fits all but the phase curves of `slms`, and returns what the frames say of those curves."""
        rows = {slm: twin.responses.slms.index(slm) for slm in sorted(slms)}
        held_rows = list(rows.values())
        self._fit(twin, probes, schedule, held=dict.fromkeys(PHASE_CURVES, held_rows))
        if not rows:
            return {}
        free = self._twin(twin.layout(), twin.fitted())
        # The other parameters have made up for some of the table's error, so they must be free to let go.
        last = schedule.stages[-1]
        names = (*last.free, *PHASE_CURVES)
        stage = FitStage(steps=COMPARING_STEPS, resolution=last.resolution, free=names, rate_factor=0.5)
        fit_twin(free, probes, stage)
        given_rad = twin.responses.phases_rad()
        fitted_rad = free.responses.phases_rad()
        compared = {}
        for slm, row in rows.items():
            compared[slm] = OwnTable(
                disagreement_rad=float((given_rad[row] - fitted_rad[row]).std()),
                stroke_rad=abs(float(given_rad[row, -1])),
                fitted_stroke_rad=abs(float(fitted_rad[row, -1])),
            )
        return compared


def _held_out_frames(twin: Twin, probes: Probes, resolution: Resolution) -> FramePair:
    return ProbeComparison(twin, probes[-HELD_OUT:], resolution).all_scenes()


def _without_twin(calibration: Calibration) -> Calibration:
    results = {step: result for step, result in calibration.results.items() if step != "twin"}
    return calibration.changed(results=results, follows=())


def _with_twin(calibration: Calibration, twin: Twin, counts: float | None = None) -> Calibration:
    responses, input_response = twin.responses.curves()
    model = twin.fitted().changed(counts=counts)
    return calibration.changed(
        layout=twin.layout(), model=model, responses=responses, input_response=input_response
    )


def _with_camera_turned(layout: Layout, magnification: float) -> Layout:
    """Returns the layout with the turn and the scale that all modulators share given to the camera."""
    turn_deg = float(np.mean([plane.rotation_deg for plane in layout.planes]))
    scale = float(np.mean([plane.scale for plane in layout.planes]))
    camera = layout.camera
    mirrored = camera.flip_rows != camera.flip_columns
    return Layout(
        planes=tuple(
            p.changed(rotation_deg=p.rotation_deg - turn_deg, scale=p.scale / scale) for p in layout.planes
        ),
        camera=camera.changed(
            rotation_deg=camera.rotation_deg + (-turn_deg if mirrored else turn_deg),
            pixels_per_neuron=camera.pixels_per_neuron * scale * magnification,
        ),
    )


def _proposal(
    calibration: Calibration, before: float, frames: FramePair, arrays: dict[str, Any]
) -> StepProposal:
    after = frames.error()
    if not after < MAX_ERROR:
        raise PoorFitError(f"The best fit still misses the frames by {after:.0%}, so it is not used.")
    shown = {"predicted": frames.predicted[0].numpy(force=True), "seen": frames.seen[0].numpy(force=True)}
    if not np.isfinite(before):
        before = 1.0
    return StepProposal(
        calibration=calibration, quality=QUALITY, before=before, after=after, arrays=arrays | shown
    )
