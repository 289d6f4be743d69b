"""Works through the tasks of one bench: retries what fails, and pauses while the bench is unavailable."""

import time
from collections import Counter
from contextlib import suppress

from labctl.acquire.watch import TableWatch
from labctl.bench_labels import bench_label
from labctl.campaign.bench_work import BenchWork
from labctl.campaign.context import RunContext, raise_if_storage_failed
from labctl.campaign.schedule import BenchSchedule, BenchTask
from labctl.campaign.stability import require_light
from labctl.campaign.training import TrainingQueue
from labctl.devices.config import BenchConfig
from labctl.devices.control import BenchControl
from labctl.devices.protocols import DeviceError, InterlockTripped, SwitchedOff
from labctl.devices.switch_off_notes import ASKED, OBEYED, read_note
from labctl.errors import LabctlError, one_line
from labctl.service.connection import connect, observe
from labctl.service.messages import BenchBusy, LeaseLost, ServiceLost, ServiceRestarted

FIRST_WAIT_S = 0.25
LONGEST_WAIT_S = 30
CONNECTION_ERRORS = (ServiceLost, ServiceRestarted, LeaseLost, BenchBusy)
# After these the bench waits for a person, since trying again would open the shutter.
SAFETY_STOPS = (InterlockTripped, SwitchedOff)


class BenchUnavailable(Exception):
    """The light, a device or the service is gone, and may come back."""


class BenchRunner:
    """Runs a campaign on the bench of `config`, with the masks that `trainings` delivers."""

    def __init__(self, context: RunContext, config: BenchConfig, trainings: TrainingQueue) -> None:
        self._context = context
        self._config = config
        self._title = bench_label(config.name, config.simulated)
        self._watch = TableWatch()
        self._schedule = BenchSchedule(context, BenchWork(context, config, self._watch), trainings)
        self._failures: Counter[str] = Counter()
        self._paused_at_s: float | None = None
        # A person has started or resumed this run, and so overrules every `labctl laser off` before it.
        self._asked_file = config.state_dir / ASKED
        self._overruled = {None, read_note(self._asked_file), read_note(config.state_dir / OBEYED)}
        with suppress(LabctlError), observe(config) as observer:
            self._overruled.add(observer.status()[0].last_switch_off)

    def run(self) -> None:
        """Returns when the bench has no task left, or cannot go on.

        A bench that stops keeps its points for a resume, and the journal says why. Raises StorageError if
        results cannot be kept, which ends the run on every bench.
        """
        try:
            while True:
                try:
                    self._run_tasks()
                    return
                except BenchUnavailable as lost:
                    # The lease is free by now, for whoever comes to mend the bench.
                    self._pause(str(lost))
        except LabctlError as error:
            raise_if_storage_failed(error)
            self._context.journal.set_trouble(self._config.name, one_line(error))
            self._context.log_event(f"{self._title} has stopped. {one_line(error)}")

    def _pause(self, cause: str) -> None:
        context = self._context
        if self._paused_at_s is None:
            self._paused_at_s = time.monotonic()
            context.log_event(f"{self._title} is paused, and goes on by itself once this is mended: {cause}")
        context.journal.set_trouble(self._config.name, cause)
        paused_s = time.monotonic() - self._paused_at_s
        if paused_s > 3600 * context.options.max_pause_hours:
            raise LabctlError(f"It was paused for over {context.options.max_pause_hours:g} hours. {cause}")
        context.sleep(min(LONGEST_WAIT_S, FIRST_WAIT_S + paused_s / 4))

    def _run_tasks(self) -> None:
        context = self._context
        context.raise_if_stopping()
        # Asked first, so that the bench is not held while the first mask is trained.
        task = self._schedule.next_task()
        if task is None:
            return
        try:
            with connect(self._config) as bench:
                self._require_available(bench)
                if self._paused_at_s is not None:
                    self._paused_at_s = None
                    context.journal.set_trouble(self._config.name, None)
                    context.log_event(f"{self._title} is back, and goes on.")
                while task is not None:
                    context.raise_if_stopping()
                    self._attempt(task, bench)
                    task = self._schedule.next_task()
        except SAFETY_STOPS:
            raise
        except (*CONNECTION_ERRORS, DeviceError) as error:
            raise BenchUnavailable(one_line(error)) from error

    def _attempt(self, task: BenchTask, bench: BenchControl) -> None:
        try:
            task.run(bench)
        except (*CONNECTION_ERRORS, *SAFETY_STOPS):
            raise
        except Exception as error:
            raise_if_storage_failed(error)
            # The failure counts against the task only if the bench itself still works.
            self._require_available(bench)
            self._count_failure(task, error)

    def _count_failure(self, task: BenchTask, error: Exception) -> None:
        context = self._context
        self._failures[task.title] += 1
        out_of_retries = self._failures[task.title] > context.options.retries
        outcome = "is given up" if out_of_retries else "is tried again"
        context.log_event(f"{self._title}: {task.title} failed, and {outcome}. {one_line(error)}")
        # A device's passing error spoils no finished batch. Anything else may call for a new exposure.
        if task.batch_key is not None and not isinstance(error, DeviceError):
            context.journal.drop_batches(task.batch_key)
        if out_of_retries:
            del self._failures[task.title]
            task.give_up(one_line(error))

    def _require_not_switched_off(self, bench: BenchControl) -> None:
        """The service refuses light only to the lease that was in force, and a waiting campaign has none."""
        for note in (bench.status().last_switch_off, read_note(self._asked_file)):
            if note not in self._overruled:
                raise SwitchedOff(f"The light of bench {self._config.name} was switched off by {note}.")

    def _require_available(self, bench: BenchControl) -> None:
        try:
            self._require_not_switched_off(bench)
            require_light(bench, self._watch)
        except SAFETY_STOPS:
            raise
        except LabctlError as error:
            raise BenchUnavailable(one_line(error)) from error
