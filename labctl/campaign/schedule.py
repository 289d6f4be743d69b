"""Decides what a bench does next. That follows from the journal alone, so a crash never loses the place."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from labctl.campaign.bench_work import BenchWork
from labctl.campaign.context import RunContext
from labctl.campaign.entries import CampaignPoint, reference_batch_key
from labctl.campaign.training import TrainingQueue
from labctl.devices.control import BenchControl
from labctl.devices.prints import print_holders
from labctl.errors import LabctlError


@dataclass(frozen=True, kw_only=True)
class BenchTask:
    """One thing to do on a bench: a calibration, a reference or a point."""

    # For messages, and for counting failures.
    title: str
    run: Callable[[BenchControl], None]
    # Called with the cause, once the task is out of retries.
    give_up: Callable[[str], None]
    # Which batches to throw away, to start it afresh.
    batch_key: str | None = None


class BenchSchedule:
    """The order of the `work` on one bench, whose masks come from `trainings`."""

    def __init__(self, context: RunContext, work: BenchWork, trainings: TrainingQueue) -> None:
        self._context = context
        self._journal = context.journal
        self._bench = work.config.name
        self._trainings = trainings
        self._work = work
        self._candidates = self._journal.bench(work.config.name).reference_candidates
        self._may_need_calibrating = context.options.calibrate

    def next_task(self) -> BenchTask | None:
        """Returns the next task, once its mask has been trained, or None if the bench has finished."""
        journal = self._journal
        while True:
            pending = journal.next_point(self._bench)
            unconfirmed = journal.unconfirmed_points(self._bench)
            if pending is None and not unconfirmed:
                return None
            calibration = self._calibration_task()
            if calibration is not None:
                return calibration

            reference = self._reference()
            if pending is None or self._is_check_due(unconfirmed):
                if reference is not None:
                    return self._reference_task(reference)
                journal.end_without_reference(self._bench)
                continue
            if reference is not None and len(journal.baseline(self._bench, reference.mask)) < 2:
                return self._reference_task(reference)

            failure = self._trainings.wait_for(pending.point.mask)
            if failure is not None:
                journal.fail_point(pending, failure)
                continue
            return BenchTask(
                title=f"Step {pending.number} ({pending.point.mask})",
                run=partial(self._work.measure_point, pending),
                give_up=partial(journal.fail_point, pending),
                batch_key=pending.batch_key,
            )

    def _is_check_due(self, unconfirmed: int) -> bool:
        if unconfirmed >= self._context.options.reference.every:
            return True
        return self._journal.unconfirmed_point_drifted(self._bench)

    def _calibration_task(self) -> BenchTask | None:
        if self._may_need_calibrating:
            return BenchTask(title="Calibrating", run=self._calibrate, give_up=_stop_bench)
        if self._journal.bench(self._bench).recalibration == "due":
            return BenchTask(
                title="Recalibrating",
                run=self._work.recalibrate,
                give_up=lambda cause: self._journal.end_recalibration(self._bench),
            )
        return None

    def _calibrate(self, bench: BenchControl) -> None:
        # An empty holder has no position to find.
        reference = self._reference() if print_holders(self._work.config) else None
        self._work.complete_calibration(bench, reference.mask if reference else None)
        self._may_need_calibrating = False

    def _reference_task(self, reference: CampaignPoint) -> BenchTask:
        return BenchTask(
            title=f"Reference {self._journal.checks_made(self._bench) + 1} ({reference.mask})",
            run=partial(self._work.check_reference, reference),
            give_up=lambda cause: self._drop_reference(),
            batch_key=reference_batch_key(self._bench),
        )

    def _reference(self) -> CampaignPoint | None:
        while self._candidates:
            failure = self._trainings.wait_for(self._candidates[0].mask)
            if failure is None:
                return self._candidates[0]
            self._drop_reference()
        return None

    def _drop_reference(self) -> None:
        dropped = self._candidates.pop(0)
        then = f"{self._candidates[0].mask} takes its place" if self._candidates else "drift goes unchecked"
        self._context.log_event(f"{self._work.title}: {dropped.mask} cannot be the reference, so {then}.")


def _stop_bench(cause: str) -> None:
    raise LabctlError(f"It could not be calibrated. {cause}")
