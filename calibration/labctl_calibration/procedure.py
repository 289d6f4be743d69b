"""Running steps in order: each result is stored, and made the bench's calibration only if it helps."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import Any

from numpy.typing import NDArray

from labctl.acquire.corrections import no_twin_error, require_no_print
from labctl.acquire.drift import take_reference
from labctl.acquire.imager import Imager
from labctl.acquire.probes import Probes
from labctl.devices.adopted import table_key
from labctl.devices.control import BenchControl
from labctl.errors import LabctlError
from labctl.progress import Progress
from labctl.store.calibration import STEPS, Calibration, Step
from labctl.store.calibrations import StepResult, load_arrays, load_result, save_result
from labctl.version import __version__
from labctl_calibration.steps.camera import calibrate_camera
from labctl_calibration.steps.optics import PLANS, OpticalSteps, PoorFitError
from labctl_calibration.steps.outcome import Outcome
from labctl_calibration.steps.timing import calibrate_timing

OPTICAL_STEPS = STEPS[2:]


class Procedure:
    """Calibrates one open bench. `results` has what has been stored, and `current` the calibration so far."""

    def __init__(
        self, bench: BenchControl, effort: float, progress: Progress, acquisition_id: str = ""
    ) -> None:
        self.results: list[StepResult] = []
        self.current = Calibration.in_use_on(bench)
        self._bench, self._progress, self._acquisition_id = bench, progress, acquisition_id
        self._status = bench.status()
        self._optics = OpticalSteps(self._status.config, effort, progress)
        self._imager: Imager | None = None
        self._effort = effort
        # What the bench itself has, which falls behind `current` while a twin is being replaced.
        self._in_use = self.current

    def run(self, asked: Sequence[Step], tables: Mapping[str, NDArray[Any]]) -> None:
        """Runs the steps, and any earlier one that the bench has no result for.

        A bench that has a twin keeps its calibration until the last step has ended well. Any other gets
        each result at once, so that an interrupted first calibration need not start again.
        """
        last = max(map(STEPS.index, asked))
        steps = [step for step in STEPS[: last + 1] if step in asked or step not in self.current.results]
        if set(steps) & set(OPTICAL_STEPS):
            require_no_print(self._status.config)
        actions: dict[Step, Callable[[Imager, Calibration], Outcome]] = {
            "camera": calibrate_camera,
            "timing": calibrate_timing,
            "registration": self._optics.registration,
            "response": partial(self._optics.response, tables=tables),
            "twin": self._optics.twin,
        }
        with self._explaining_failure():
            for done, step in enumerate(steps):
                self._progress("Calibrating", done, len(steps))
                result = self._acquire(step, step, actions[step])
                if not result.adopted and step not in self.current.results:
                    failure = PoorFitError if step in OPTICAL_STEPS else LabctlError
                    raise failure(
                        f"The {step} step made things worse ({result.before:.3g} before, {result.after:.3g} "
                        f"after), so it is not used. `labctl calibrations show {result.id}` draws it."
                    )
                if "twin" not in self._in_use.results:
                    self._adopt()
        self._adopt()
        self._progress("Calibrating", len(steps), len(steps))

    def refresh(self) -> None:
        """Follows a table that has drifted, in a few frames."""
        self._require_twin()
        with self._explaining_failure():
            self._acquire("twin", "refresh", self._optics.refresh)
        self._adopt()

    def refit(self) -> None:
        """Fits the twin again to the frames that it was fitted to, going on from where it stands."""
        self._require_twin()
        source = load_result(self.current.results["twin"])
        arrays, started_s = load_arrays(source.id), time.perf_counter()
        probes = Probes(arrays["drives"], arrays["amplitudes"], arrays["frames"])
        taken_under = Calibration.parse(source.started_from, source.id)
        with self._explaining_failure():
            outcome = self._optics.refit(probes, self.current, taken_under, PLANS[source.plan])
        self._keep("twin", source.plan, outcome, 0, 0, started_s, source.started_from)
        self._adopt()

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        """Adds the likely cause to the error of a poor fit, and what the bench is left with."""
        try:
            yield
        except PoorFitError as error:
            advice = (
                "Check that the beam is not partly blocked, that the table is still and the laser coherent, "
                "and that distances_mm and the pitches are right. After a knock, calibrate in full."
            )
            if self._effort < 1:
                advice = (
                    f"An effort of {self._effort:g} may leave the fit too few steps: run it again without "
                    "--effort."
                )
            if "twin" in self._in_use.results:
                advice += f" The bench keeps calibration {self._in_use.id}."
            raise LabctlError(f"{error} {advice}") from error

    def _adopt(self) -> None:
        if self.current is not self._in_use:
            self.current.adopt_on(self._bench)
            self._in_use = self.current

    def _acquire(self, step: Step, plan: str, action: Callable[[Imager, Calibration], Outcome]) -> StepResult:
        imager = self._imager = self._imager or Imager(self._bench, None, self._acquisition_id)
        imager.timing = (
            imager.patient if step in ("camera", "timing") else self.current.timing or imager.patient
        )
        imager.forget_darks()
        started_s, frames, flushed = time.perf_counter(), imager.frames, imager.flushed
        outcome = action(imager, self.current)
        if step in OPTICAL_STEPS and outcome.helps:
            reference = take_reference(imager, outcome.calibration)
            outcome = outcome.proposing(outcome.calibration.changed(reference=reference))
        before = self.current.model_dump(mode="json", include={"layout"})
        return self._keep(
            step, plan, outcome, imager.frames - frames, imager.flushed - flushed, started_s, before
        )

    def _keep(
        self,
        step: Step,
        plan: str,
        outcome: Outcome,
        frames: int,
        flushed: int,
        started_s: float,
        before: dict[str, Any],
    ) -> StepResult:
        result_id = StepResult.new_id(step)
        calibration = outcome.calibration.changed(results=outcome.calibration.results | {step: result_id})
        if step not in OPTICAL_STEPS and "twin" in calibration.results:
            calibration = calibration.changed(follows=(*calibration.follows, self.current.id))
        result = StepResult(
            id=result_id,
            created=datetime.now(UTC).isoformat(timespec="milliseconds"),
            bench=self._status.config.name,
            simulated=self._status.config.simulated,
            step=step,
            plan=plan,
            quality=outcome.quality,
            before=outcome.before,
            after=outcome.after,
            adopted=outcome.helps,
            frames=frames,
            flushed_frames=flushed,
            seconds=time.perf_counter() - started_s,
            depends_on=[
                each for name, each in self.current.results.items() if STEPS.index(name) < STEPS.index(step)
            ],
            table=table_key(self._status),
            started_from=before,
            calibration=calibration.id,
            labctl=__version__,
        )
        save_result(result, calibration.document, outcome.arrays)
        self.results.append(result)
        if result.adopted:
            self.current = calibration
        return result

    def _require_twin(self) -> None:
        if "twin" not in self.current.results:
            raise no_twin_error(self._status.config)
