"""Running steps in order: each result is stored, and made the bench's calibration only if it helps."""

import importlib
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from labctl.acquire.corrections import no_twin_error
from labctl.acquire.drift import take_reference
from labctl.acquire.imager import Imager
from labctl.acquire.probe_scenes import print_drives, print_hashes
from labctl.acquire.probes import Probes
from labctl.devices.adopted import table_key
from labctl.devices.control import BenchControl
from labctl.errors import LabctlError
from labctl.progress import Progress
from labctl.store.calibration import STEPS, Calibration, Step
from labctl.store.calibrations import StepResult, load_arrays, load_result, save_result
from labctl.version import __version__
from labctl_calibration.steps.camera import calibrate_camera
from labctl_calibration.steps.proposal import PoorFitError, StepProposal
from labctl_calibration.steps.spots import TYPED_START_ADVICE, has_spots, require_locatable
from labctl_calibration.steps.timing import calibrate_timing

if TYPE_CHECKING:
    from labctl_calibration.steps.fitter import TwinFitter
    from labctl_calibration.steps.optics import OpticalSteps

OPTICAL_STEPS = STEPS[2:]


class CalibrationRun:
    """Calibrates one open bench. Its methods raise LabctlError if a step fails.

    Args:
        bench: With its laser on and its shutter open, unless only `refit` is called.
        effort: Scales the steps of each fit.
        progress: Is told of each step, probe and step of a fit.
        acquisition_id: Labels the frames for those who watch them.
        device: The torch device to fit on, or "auto".

    Attributes:
        results: What has been stored.
        current: The calibration so far.
    """

    def __init__(
        self,
        bench: BenchControl,
        effort: float,
        progress: Progress,
        acquisition_id: str = "",
        device: str = "cpu",
    ) -> None:
        self.results: list[StepResult] = []
        self.current = Calibration.in_use_on(bench)
        self._bench = bench
        self._effort = effort
        self._progress = progress
        self._acquisition_id = acquisition_id
        self._status = bench.status()
        self._device = device
        self._imager: Imager | None = None
        # What the bench itself has, which falls behind `current` while a twin is being replaced.
        self._in_use = self.current

    @cached_property
    def _fitter(self) -> "TwinFitter":
        """Made when first needed, since the steps before the optical ones need no torch."""
        from labctl.learning.fitting import choose_device
        from labctl_calibration.steps.fitter import TwinFitter

        return TwinFitter(self._status.config, self._effort, self._progress, choose_device(self._device))

    @property
    def _optics(self) -> "OpticalSteps":
        from labctl_calibration.steps.optics import OpticalSteps

        return OpticalSteps(self._fitter)

    def _register(self, imager: Imager, old: Calibration) -> StepProposal:
        from labctl_calibration.steps.registration import RegistrationStep

        return RegistrationStep(self._fitter).run(imager, old)

    @property
    def has_located_planes(self) -> bool:
        """Whether it has adopted a result that says where the planes lie."""
        return any(result.adopted and result.step in OPTICAL_STEPS for result in self.results)

    def run(self, asked: Sequence[Step], tables: Mapping[str, NDArray[Any]]) -> None:
        """Runs the `asked` steps, and any earlier one that the bench has no result for.

        `tables` has a lab's own phase curves, in radians, for some SLMs.

        A bench that has a twin keeps its calibration until the last step has ended well. Any other gets
        each result at once, so that an interrupted first calibration need not start again.
        """
        last = max(map(STEPS.index, asked))
        steps = [step for step in STEPS[: last + 1] if step in asked or step not in self.current.results]
        if set(steps) & set(OPTICAL_STEPS):
            require_locatable(self._status.config)
            # A print that is missing or unknown is refused before any frame is taken.
            print_drives(self._status.config)
            # They load while the bench takes the first steps' frames.
            threading.Thread(target=_import_slow_modules, name="labctl-imports").start()
        actions: dict[Step, Callable[[Imager, Calibration], StepProposal]] = {
            "camera": calibrate_camera,
            "timing": calibrate_timing,
            "registration": self._register,
            "response": lambda imager, old: self._optics.response(imager, old, tables),
            "twin": lambda imager, old: self._optics.twin(imager, old),
        }
        with self._explaining_failure(own_tables=tables):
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
        started_s = time.perf_counter()
        arrays = load_arrays(source.id)
        probes = Probes(arrays["drives"], arrays["amplitudes"], arrays["frames"])
        taken_under = Calibration.parse(source.started_from, source.id)
        with self._explaining_failure():
            proposal = self._optics.refit(probes, self.current, taken_under, source.plan)
        self._keep("twin", source.plan, proposal, started_s, source.started_from, frames=0, flushed=0)
        self._adopt()

    @contextmanager
    def _explaining_failure(self, own_tables: Collection[str] = ()) -> Iterator[None]:
        """Adds the likely cause to the error of a poor fit, and what the bench is left with.

        `own_tables` names the SLMs for which a lab's own phase curve has just been given.
        """
        try:
            yield
        except PoorFitError as error:
            advice = (
                "Check that the beam is not partly blocked, that the table is still and the laser coherent, "
                "and that distances_mm and the pitches are right. After a knock, calibrate in full."
            )
            if not has_spots(self._status.config):
                advice += f" {TYPED_START_ADVICE}"
            if self._effort < 1:
                advice = (
                    f"An effort of {self._effort:g} may leave the fit too few steps: run it again without "
                    "--effort."
                )
            if own_tables:
                advice = (
                    f"The response table for {' and '.join(own_tables)} may be in other units, or for "
                    f"another panel or wavelength: try without it. {advice}"
                )
            if "twin" in self._in_use.results:
                advice += f" The bench keeps calibration {self._in_use.id}."
            raise LabctlError(f"{error} {advice}") from error

    def _adopt(self) -> None:
        if self.current is not self._in_use:
            self.current.adopt_on(self._bench)
            self._in_use = self.current

    def _acquire(
        self, step: Step, plan: str, action: Callable[[Imager, Calibration], StepProposal]
    ) -> StepResult:
        if self._imager is None:
            self._imager = Imager(self._bench, None, self._acquisition_id)
        imager = self._imager
        imager.timing = imager.patient
        if step in OPTICAL_STEPS and self.current.timing:
            imager.timing = self.current.timing
        imager.camera = self.current.camera if step in OPTICAL_STEPS else None
        imager.forget_darks()
        started_s = time.perf_counter()
        frames_before = imager.frames
        flushed_before = imager.flushed
        proposal = action(imager, self.current)
        if step in OPTICAL_STEPS and proposal.helps:
            reference = take_reference(imager, proposal.calibration)
            proposal = replace(
                proposal,
                calibration=proposal.calibration.changed(
                    reference=reference, prints=print_hashes(imager.config)
                ),
            )
        started_from = self.current.model_dump(mode="json", include={"layout"})
        frames = imager.frames - frames_before
        flushed = imager.flushed - flushed_before
        return self._keep(step, plan, proposal, started_s, started_from, frames=frames, flushed=flushed)

    def _keep(
        self,
        step: Step,
        plan: str,
        proposal: StepProposal,
        started_s: float,
        started_from: dict[str, Any],
        *,
        frames: int,
        flushed: int,
    ) -> StepResult:
        result_id = StepResult.new_id(step)
        calibration = proposal.calibration.changed(results=proposal.calibration.results | {step: result_id})
        if step not in OPTICAL_STEPS and "twin" in calibration.results:
            calibration = calibration.changed(follows=(*calibration.follows, self.current.id))
        result = StepResult(
            id=result_id,
            created=datetime.now(UTC).isoformat(timespec="milliseconds"),
            bench=self._status.config.name,
            simulated=self._status.config.simulated,
            step=step,
            plan=plan,
            quality=proposal.quality,
            before=proposal.before,
            after=proposal.after,
            adopted=proposal.helps,
            frames=frames,
            flushed_frames=flushed,
            seconds=time.perf_counter() - started_s,
            depends_on=[
                each for name, each in self.current.results.items() if STEPS.index(name) < STEPS.index(step)
            ],
            table=table_key(self._status),
            started_from=started_from,
            calibration=calibration.id,
            labctl=__version__,
        )
        save_result(result, calibration.document, proposal.arrays)
        self.results.append(result)
        if result.adopted:
            self.current = calibration
        return result

    def _require_twin(self) -> None:
        if "twin" not in self.current.results:
            raise no_twin_error(self._status.config)


def _import_slow_modules() -> None:
    for name in ("torch", "matplotlib.figure"):
        importlib.import_module(name)
