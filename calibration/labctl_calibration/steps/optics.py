"""Registration, response and twin: three fits of one model, each to probes that bring out its own part."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import count
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from labctl.acquire.imager import Imager
from labctl.acquire.probe_scenes import print_drives
from labctl.acquire.probes import Probes, take_probes
from labctl.acquire.spreading import last_panel, needs_spreading
from labctl.devices.bench_optics import bench_system
from labctl.devices.config import BenchConfig
from labctl.devices.layout import Layout
from labctl.devices.levels import typed_response
from labctl.errors import LabctlError
from labctl.progress import Progress
from labctl.store.calibration import Calibration, Curve, OwnTable
from labctl.store.twin_parameters import TwinParameters
from labctl_calibration.steps import schedules
from labctl_calibration.steps.proposal import PoorFitError, StepProposal
from labctl_calibration.steps.schedules import FINE, HELD_OUT, INPUTS, PHASE_CURVES, FitSchedule
from labctl_calibration.steps.spots import has_spots, locate_planes
from labctl_calibration.twin.fitting import FitStage, fit_twin
from labctl_calibration.twin.frames import FramePair, ProbeComparison
from labctl_calibration.twin.model import Resolution, Twin, load_twin_loops
from labctl_calibration.twin.phase_input import PhaseInputTwin
from labctl_calibration.twin.search import search_shifts

QUALITY = "relative error of frames that it was not fitted to"
# With more than this left unexplained, something is wrong that no calibration mends.
MAX_ERROR = 0.3
# A lab's own table is compared with what this many steps make of it.
COMPARING_STEPS = 80


@dataclass(frozen=True, eq=False)
class _Registered:
    """One attempt at a registration, and its error on the probes that were kept from the fit."""

    twin: Twin
    probes: Probes
    spots: NDArray[Any]
    error: float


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
        self._coarsest = schedules.coarsest_resolution(config)

    def registration(self, imager: Imager, old: Calibration) -> StepProposal:
        """Finds the camera and the planes: roughly from the foci of zone plates, and then by a fit."""
        assert old.camera
        old_layout = old.layout or Layout.typed(imager.status)
        try:
            before = self._faint_frames(imager, old.changed(layout=old_layout)).error()
        except LabctlError:
            # A typed layout may miss the light altogether. A true loss of light stops the next step.
            before = 1.0
        if has_spots(self._config):
            found = self._best_from_spots(imager, old)
        else:
            found = self._from_bench_file(imager, old)

        # A lens in the last layer only magnifies the output, and the detectors should grow with it.
        magnification = found.twin.take_out_last_lens()
        layout = _with_camera_turned(found.twin.layout(), magnification)
        layout = layout.with_layers_near(old_layout, self._config)
        new = _without_twin(old).changed(layout=layout, model=found.twin.fitted())
        arrays = {**asdict(found.probes), "spots": found.spots}
        return _proposal(new, before, self._faint_frames(imager, new), arrays)

    def _best_from_spots(self, imager: Imager, old: Calibration) -> "_Registered":
        """At the focus the spots depend on the last panel's phase sign, so each may have to be tried."""
        config = self._config
        if not needs_spreading(config):
            return self._from_spots(imager, old, phase_sign=None)
        if "response" in old.results:
            known_rad = old.responses[config.regions()[-1].slm].phase_rad[-1]
            return self._from_spots(imager, old, phase_sign=1 if known_rad > 0 else -1)
        typed_sign = last_panel(config).phase_sign
        if _sign_only_turns_picture(config):
            return self._from_spots(imager, old, typed_sign)
        found = []
        errors = []
        for sign in (typed_sign, -typed_sign):
            try:
                found.append(self._from_spots(imager, old, sign))
            except LabctlError as error:
                errors.append(error)
        if not found:
            raise errors[0]
        return min(found, key=lambda each: each.error)

    def _from_spots(self, imager: Imager, old: Calibration, phase_sign: int | None) -> "_Registered":
        assert old.camera
        layout, spots = locate_planes(imager, old.camera, phase_sign or 1)
        probes = self._take(imager, old, layout, schedules.REGISTRATION)
        twin = self._first_twin(layout, old)
        if phase_sign and "response" not in old.results:
            # The lens has to be there from the start.
            row = twin.responses.slms.index(self._config.regions()[-1].slm)
            typed_rad = typed_response(last_panel(self._config))[-1]
            twin.responses.stroke_rad[row] = phase_sign * abs(float(typed_rad))
        return self._registered(twin, probes, old, spots)

    def _from_bench_file(self, imager: Imager, old: Calibration) -> "_Registered":
        layout = Layout.typed(imager.status)
        probes = self._take(imager, old, layout, schedules.REGISTRATION)
        twin = self._first_twin(layout, old)
        self._search(twin, probes, old)
        return self._registered(twin, probes, old, spots=np.empty((0, 0, 2)))

    def _search(self, twin: Twin, probes: Probes, old: Calibration) -> None:
        """A panel whose response is unknown has no effect in the twin yet, so it cannot be searched for."""
        planes = range(len(self._config.planes))
        unknown = [] if "response" in old.results else list(self._config.panel_planes)[1:]
        search_shifts(twin, probes, [plane for plane in planes if plane not in unknown])

    def _first_twin(self, layout: Layout, old: Calibration) -> Twin:
        twin = self._twin(layout)
        if old.model:
            # The panels' own properties outlast a move.
            kept = old.model.model_dump(include={"responses", "crosstalk"})
            twin = self._twin(layout, twin.fitted().changed(**kept))
        if "response" not in old.results:
            # From no effect at all, the faint probes pull each panel's phase the way that it truly runs.
            twin.responses.stroke_rad[: len(twin.responses.slms)] = 0
        return twin

    def _registered(self, twin: Twin, probes: Probes, old: Calibration, spots: NDArray[Any]) -> "_Registered":
        held = dict.fromkeys(schedules.CURVES, ...) if "response" in old.results else {}
        self._fit(twin, probes, schedules.REGISTRATION, held)
        held_out = ProbeComparison(twin, probes[-HELD_OUT:], self._coarsest)
        errors = [held_out.scene(scene, free_camera=True).error() for scene in range(HELD_OUT)]
        return _Registered(twin, probes, spots, error=float(np.nan_to_num(np.mean(errors), nan=1)))

    def response(self, imager: Imager, old: Calibration, tables: Mapping[str, NDArray[Any]]) -> StepProposal:
        """Fits each modulator's curves. `tables` has a lab's own phases for some SLMs, which are kept."""
        assert old.layout
        assert old.model
        probes = self._take(imager, old, old.layout, schedules.RESPONSE)
        in_use = old.model
        if "response" not in old.results:
            # Until now a mask would have been shown through the typed response.
            in_use = old.model.changed(responses=self._twin(old.layout).fitted().responses)
        before = _held_out_frames(self._twin(old.layout, in_use), probes, self._coarsest).error()
        twin = self._twin(old.layout, old.model)
        for slm, phase_rad in tables.items():
            twin.responses.take_table(slm, torch.tensor(phase_rad))
        own_tables = self._fit_around_tables(twin, probes, schedules.RESPONSE, {*old.own_tables, *tables})
        is_first = "response" not in old.results and not own_tables
        if is_first and before < _held_out_frames(twin, probes, self._coarsest).error():
            # The bench file is right already, to within what these probes can tell.
            twin = self._twin(old.layout, in_use)
        new = _with_twin(_without_twin(old), twin).changed(own_tables=own_tables)
        if self._config.input.kind == "phase":
            new = new.changed(input_phase=self._input_phase(imager, new))
        return _proposal(new, before, _held_out_frames(twin, probes, self._coarsest), asdict(probes))

    def _input_phase(self, imager: Imager, known: Calibration) -> Curve:
        """Fits the phase of the input's panel through the rest of the table, which is `known` by now."""
        assert known.layout
        assert known.model
        probes = self._take(imager, known, known.layout, schedules.INPUT_PHASE)
        twin = PhaseInputTwin(self._config, known.layout, known.model).to(self._device)
        # From no effect at all, the first two probes, which are faint, find the way that the phase runs.
        sign = FitStage(steps=40, resolution=self._coarsest, free=("input_stroke_rad",), rate_factor=3)
        fit_twin(twin, probes[:2], sign)
        self._fit(twin, probes, schedules.INPUT_PHASE, held={})
        error = _held_out_frames(twin, probes, self._coarsest).error()
        if not error < MAX_ERROR:
            raise PoorFitError(f"The best fit of the input's phase still misses the frames by {error:.0%}.")
        return twin.curve()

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
        twin.read_through(taken_under.layout.camera)
        before = _held_out_frames(twin, probes, FINE).error()
        if self._config.has_print and not before < MAX_ERROR:
            # A print has been moved by hand, perhaps by several neurons.
            self._search(twin, probes, old)
        own_tables = self._fit_around_tables(twin, probes, schedule, old.own_tables)
        new = _with_twin(old, twin, ProbeComparison(twin, probes[:1], FINE).counts_per_intensity())
        layout = twin.layout().with_axis_on_prints(self._config)
        if taken_under is not old:
            # Reference frames hold only while the regions stay put, and a refit takes no new ones.
            layout = twin.layout().at_offsets_of(old.layout, self._config)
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
        prints = print_drives(self._config)
        probes = take_probes(
            imager, calibration.camera, calibration.layout, textures, INPUTS, seed=0, prints=prints
        )
        return _held_out_frames(self._twin(calibration.layout, calibration.model), probes, self._coarsest)

    def _take(self, imager: Imager, old: Calibration, layout: Layout, schedule: FitSchedule) -> Probes:
        assert old.camera

        def advance(done: int) -> None:
            self._progress(f"Probing: {schedule.name}", done, len(schedule.textures))

        seed = int.from_bytes(schedule.name.encode()[:4])
        return take_probes(
            imager,
            old.camera,
            layout,
            schedule.textures,
            INPUTS,
            seed,
            advance,
            prints=print_drives(self._config),
            shows_phase=schedule is schedules.INPUT_PHASE,
        )

    def _fit(self, twin: Twin, probes: Probes, schedule: FitSchedule, held: Mapping[str, Any]) -> None:
        stages = []
        for stage in schedule.suited_to(self._config).stages:
            stages.append(replace(stage, steps=max(2, round(stage.steps * self._effort))))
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
        last = schedule.suited_to(self._config).stages[-1]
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


def _sign_only_turns_picture(config: BenchConfig) -> bool:
    """At the focus, a real input and a layer with the opposite phase give the picture turned by 180°."""
    system = bench_system(config)
    is_imaged = abs(system.ray_matrix(0, 1)[0, 1]) < 1e-6
    is_symmetric = not any(last_panel(config).carrier_period_px) and not config.irises
    return len(config.layers) == 1 and is_imaged and is_symmetric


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
