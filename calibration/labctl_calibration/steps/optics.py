"""Response and twin: two fits of one model, each to probes that bring out its own part."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from typing import Any

import torch
from numpy.typing import NDArray

from labctl.acquire.imager import Imager
from labctl.acquire.probes import Probes
from labctl.store.calibration import Calibration, Curve, OwnTable
from labctl.store.sensor_gain import SensorGain
from labctl.store.twin_parameters import good_reading_error
from labctl_calibration.steps import schedules
from labctl_calibration.steps.fitter import (
    MAX_ERROR,
    TwinFitter,
    held_out_frames,
    scored_proposal,
    without_twin,
)
from labctl_calibration.steps.proposal import PoorFitError, StepProposal
from labctl_calibration.steps.schedules import FINE, HELD_OUT, PHASE_CURVES, FitSchedule
from labctl_calibration.twin.fitting import FitStage, fit_twin
from labctl_calibration.twin.frames import ProbeComparison
from labctl_calibration.twin.model import Twin
from labctl_calibration.twin.phase_input import PhaseInputTwin
from labctl_calibration.twin.sensor import evened, found_gain, stored_gain

# A lab's own table is compared with what this many steps make of it.
COMPARING_STEPS = 80
# A twin whose `reading_error` is not good gets more probes, so many times at most, and only while each
# time takes this share off the error.
MOST_REPEATS = 2
WORTHWHILE_IMPROVEMENT = 0.15


class OpticalSteps:
    """The steps that follow the registration of the bench of `fitter`.

    Each takes the calibration so far, `old`. It raises PoorFitError if its fit fails, and TableFault if its
    frames are dark, saturated or frozen.
    """

    def __init__(self, fitter: TwinFitter) -> None:
        self._fitter = fitter
        self._config = fitter.config

    def response(self, imager: Imager, old: Calibration, tables: Mapping[str, NDArray[Any]]) -> StepProposal:
        """Fits each modulator's curves. `tables` has a lab's own phases for some SLMs, which are kept."""
        assert old.layout
        assert old.model
        probes = self._fitter.take(imager, old, old.layout, schedules.RESPONSE)
        in_use = old.model
        if "response" not in old.results:
            # Until now a mask would have been shown through the typed response.
            in_use = old.model.changed(responses=self._fitter.twin(old.layout).fitted().responses)
        before = held_out_frames(self._fitter.twin(old.layout, in_use), probes, self._fitter.coarsest).error()
        twin = self._fitter.twin(old.layout, old.model)
        for slm, phase_rad in tables.items():
            twin.responses.take_table(slm, torch.tensor(phase_rad))
        with_tables = {*old.own_tables, *tables}
        self._fitter.fit(twin, probes, schedules.RESPONSE, _phase_curves(twin, with_tables))
        own_tables = self._compared_tables(twin, probes, schedules.RESPONSE, with_tables)
        is_first = "response" not in old.results and not own_tables
        if is_first and before < held_out_frames(twin, probes, self._fitter.coarsest).error():
            # The bench file is right already, to within what these probes can tell.
            twin = self._fitter.twin(old.layout, in_use)
        new = _with_twin(without_twin(old), twin).changed(own_tables=own_tables)
        if self._config.input.kind == "phase":
            new = new.changed(input_phase=self._input_phase(imager, new))
        return scored_proposal(
            new, before, held_out_frames(twin, probes, self._fitter.coarsest), asdict(probes)
        )

    def _input_phase(self, imager: Imager, known: Calibration) -> Curve:
        """Fits the phase of the input's panel through the rest of the table, which is `known` by now."""
        assert known.layout
        assert known.model
        probes = self._fitter.take(imager, known, known.layout, schedules.INPUT_PHASE)
        twin = PhaseInputTwin(self._config, known.layout, known.model).to(self._fitter.device)
        # From no effect at all, the first two probes, which are faint, find the way that the phase runs.
        sign = FitStage(steps=40, resolution=self._fitter.coarsest, free=("input_stroke_rad",), rate_factor=3)
        fit_twin(twin, probes[:2], sign)
        self._fitter.fit(twin, probes, schedules.INPUT_PHASE, held={})
        error = held_out_frames(twin, probes, self._fitter.coarsest).error()
        if not error < MAX_ERROR:
            raise PoorFitError(f"The best fit of the input's phase still misses the frames by {error:.0%}.")
        return twin.curve()

    def twin(self, imager: Imager, old: Calibration) -> StepProposal:
        """Fits every parameter to probes that are as rough as masks, and takes more while the fit is poor."""
        assert old.camera
        assert old.layout
        probes = self._fitter.take(imager, old, old.layout, schedules.TWIN)
        twin, before = self._twin_to_carry_on(probes, old, old)
        if "twin" not in old.results and schedules.TWIN.suited_to(self._config).finds_gain:
            # The earlier fits knew of no gain, and may have put its fringes on the planes.
            twin.forget_fine_aberrations()
        best = self._fit_whole_twin(twin, probes, old, schedules.TWIN, before)
        for repeat in range(MOST_REPEATS):
            if _reading_error(best) <= good_reading_error(twin.neurons):
                break
            probes = probes.then(self._fitter.take(imager, old, old.layout, schedules.MORE, repeat))
            # Both twins are judged on the same new frames.
            gain = stored_gain(best.calibration.sensor_gain, old.layout.camera, twin.neurons)
            frames = held_out_frames(twin, evened(probes, gain), FINE)
            error = frames.reading_error(old.camera, twin.camera.pixels_per_neuron)
            fitted_on = self._fit_whole_twin(twin, probes, old, schedules.MORE, before)
            if _reading_error(fitted_on) < error:
                best = fitted_on
            if _reading_error(fitted_on) > (1 - WORTHWHILE_IMPROVEMENT) * error:
                break
        return replace(best, calibration=best.calibration.changed(follows=()))

    def refresh(self, imager: Imager, old: Calibration) -> StepProposal:
        """Follows the planes to where they have moved, and leaves the panels' own properties as they are."""
        assert old.layout
        probes = self._fitter.take(imager, old, old.layout, schedules.REFRESH)
        proposal = self.refit(probes, old, old, schedules.REFRESH.name)
        assert proposal.calibration.layout
        # A move that the layers share is followed by the image and the detectors, and costs a mask nothing.
        layout = proposal.calibration.layout.with_layers_near(old.layout, self._config)
        return replace(proposal, calibration=proposal.calibration.changed(layout=layout))

    def refit(self, probes: Probes, old: Calibration, taken_under: Calibration, plan: str) -> StepProposal:
        """Carries the twin of `old` on, with probes that were shown under the layout of `taken_under`.

        `plan` names the schedule that took them.
        """
        assert old.layout
        twin, before = self._twin_to_carry_on(probes, old, taken_under)
        proposal = self._fit_whole_twin(twin, probes, old, schedules.TWIN_SCHEDULES[plan], before)
        new = proposal.calibration.changed(follows=(*old.follows, old.id))
        if taken_under is not old:
            # Reference frames hold only while the regions stay put, and a refit takes no new ones.
            new = new.changed(layout=twin.layout().at_offsets_of(old.layout, self._config))
        return replace(proposal, calibration=new)

    def _twin_to_carry_on(
        self, probes: Probes, old: Calibration, taken_under: Calibration
    ) -> tuple[Twin, float]:
        """Returns the twin of `old` as the probes met it, and its error on those that are held out."""
        assert old.layout
        assert taken_under.layout
        twin = self._fitter.twin(old.layout.at_offsets_of(taken_under.layout, self._config), old.model)
        twin.read_through(taken_under.layout.camera)
        gain = stored_gain(old.sensor_gain, taken_under.layout.camera, twin.neurons)
        before = held_out_frames(twin, evened(probes, gain), FINE).error()
        if self._config.has_print and not before < MAX_ERROR:
            # A print has been moved by hand, perhaps by several neurons.
            self._fitter.search(twin, probes, old)
        return twin, before

    def _fit_whole_twin(
        self, twin: Twin, probes: Probes, old: Calibration, schedule: FitSchedule, before: float
    ) -> StepProposal:
        """Fits `twin` in place, and proposes it with the sensor's gain in place of those of `old`."""
        assert old.camera
        sensor_gain = old.sensor_gain
        gain = stored_gain(sensor_gain, twin.camera, twin.neurons)
        held = _phase_curves(twin, old.own_tables)
        if schedule.suited_to(self._config).finds_gain:
            is_uneven = self._fitter.fit(twin, probes, schedule, held)
            gain = found_gain(twin, probes[:-HELD_OUT], probes[-HELD_OUT:], FINE) if is_uneven else None
            sensor_gain = None if gain is None else SensorGain.from_array(gain, twin.camera)
        else:
            self._fitter.fit(twin, evened(probes, gain), schedule, held)
        even = evened(probes, gain)
        own_tables = self._compared_tables(twin, even, schedule, old.own_tables)
        frames = held_out_frames(twin, even, FINE)
        counts = ProbeComparison(twin, even[:1], FINE).counts_per_intensity()
        reading_error = frames.reading_error(old.camera, twin.camera.pixels_per_neuron)
        new = _with_twin(old, twin, counts=counts, reading_error=reading_error).changed(
            layout=twin.layout().with_axis_on_prints(self._config),
            own_tables=own_tables,
            sensor_gain=sensor_gain,
        )
        return scored_proposal(new, before, frames, asdict(probes))

    def _compared_tables(
        self, twin: Twin, probes: Probes, schedule: FitSchedule, slms: Collection[str]
    ) -> dict[str, OwnTable]:
        """Returns what the frames say of the phase curves of `slms`, which the fit of `twin` has held."""
        rows = {slm: twin.responses.slms.index(slm) for slm in sorted(slms)}
        if not rows:
            return {}
        free = self._fitter.twin(twin.layout(), twin.fitted())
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


def _phase_curves(twin: Twin, slms: Collection[str]) -> dict[str, list[int]]:
    """Returns the rows of the parameters that make up the phase curves of `slms`."""
    return dict.fromkeys(PHASE_CURVES, sorted(twin.responses.slms.index(slm) for slm in slms))


def _with_twin(calibration: Calibration, twin: Twin, **measured: float) -> Calibration:
    responses, input_response = twin.responses.curves()
    model = twin.fitted().changed(**measured)
    return calibration.changed(
        layout=twin.layout(), model=model, responses=responses, input_response=input_response
    )


def _reading_error(proposal: StepProposal) -> float:
    model = proposal.calibration.model
    assert model
    assert model.reading_error is not None
    return model.reading_error
