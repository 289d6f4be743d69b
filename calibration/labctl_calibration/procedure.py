"""Running steps in order: each result is stored, and made the bench's calibration only if it helps."""

import time
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

from numpy.typing import NDArray

from labctl.acquire.corrections import calibrate_command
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
from labctl_calibration.steps.optics import PLANS, OpticalSteps
from labctl_calibration.steps.outcome import Outcome
from labctl_calibration.steps.timing import calibrate_timing

OPTICAL_STEPS = STEPS[2:]


class Procedure:
    def __init__(
        self, bench: BenchControl, effort: float, progress: Progress, acquisition_id: str = ""
    ) -> None:
        self.results: list[StepResult] = []
        self.current = Calibration.from_document(bench.calibration())
        self._bench, self._progress, self._acquisition_id = bench, progress, acquisition_id
        self._status = bench.status()
        self._optics = OpticalSteps(self._status.config, effort, progress)
        self._imager: Imager | None = None

    def run(self, asked: Sequence[Step], tables: Mapping[str, NDArray[Any]]) -> None:
        """Also runs any earlier step that the bench has no result for."""
        last = max(map(STEPS.index, asked))
        steps = [step for step in STEPS[: last + 1] if step in asked or step not in self.current.results]
        if set(steps) & set(OPTICAL_STEPS):
            self._require_no_print()
        actions: dict[Step, Callable[[Imager, Calibration], Outcome]] = {
            "camera": calibrate_camera,
            "timing": calibrate_timing,
            "registration": self._optics.registration,
            "response": partial(self._optics.response, tables=tables),
            "twin": self._optics.twin,
        }
        for done, step in enumerate(steps):
            self._progress("Calibrating", done, len(steps))
            if not self._acquire(step, step, actions[step]).adopted and step not in self.current.results:
                result = self.results[-1]
                raise LabctlError(
                    f"The {step} step made things worse ({result.before:.3g} before, {result.after:.3g} "
                    f"after), so it is not used. See: labctl calibrations show {result.id}"
                )
        self._progress("Calibrating", len(steps), len(steps))

    def refresh(self) -> None:
        self._require_twin()
        self._acquire("twin", "refresh", self._optics.refresh)

    def refit(self) -> None:
        """Fits the twin again to the frames that it was fitted to, going on from where it stands."""
        self._require_twin()
        source = load_result(self.current.results["twin"])
        arrays, started_s = load_arrays(source.id), time.perf_counter()
        probes = Probes(arrays["drives"], arrays["amplitudes"], arrays["frames"])
        outcome = self._optics.refit(
            probes, self.current, Calibration.parse(source.started_from, source.id), PLANS[source.plan]
        )
        self._keep("twin", source.plan, outcome, 0, 0, started_s, source.started_from)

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
        save_result(result, calibration.model_dump_json().encode(), outcome.arrays)
        self.results.append(result)
        if result.adopted:
            calibration.adopt_on(self._bench)
            self.current = calibration
        return result

    def _require_twin(self) -> None:
        if "twin" not in self.current.results:
            config = self._status.config
            raise LabctlError(f"Bench {config.name} has no twin yet. Run: {calibrate_command(config)}")

    def _require_no_print(self) -> None:
        config = self._status.config
        if len(list(config.regions())) <= len(config.layers):
            raise LabctlError(
                f"Bench {config.name} has a printed layer, which cannot be made flat, so only its camera and "
                f"timing can be calibrated: {calibrate_command(config, 'camera', 'timing')}"
            )
