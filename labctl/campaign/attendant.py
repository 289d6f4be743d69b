"""Seeing one bench through its jobs: retrying what fails, and waiting out what is lost."""

import time
from collections import Counter
from contextlib import ExitStack

from labctl.campaign.shift import Shift, one_line, raise_if_fatal
from labctl.campaign.stability import require_light
from labctl.campaign.steps import BenchSteps, Job
from labctl.campaign.training import Trainings
from labctl.devices.config import BenchConfig
from labctl.devices.control import BenchControl
from labctl.devices.protocols import DeviceError, InterlockTripped
from labctl.errors import LabctlError
from labctl.service.connection import connect
from labctl.service.messages import BenchBusy, LeaseLost, ServiceLost, ServiceRestarted

FIRST_WAIT_S, LONGEST_WAIT_S = 0.25, 30
CONNECTION_ERRORS = (ServiceLost, ServiceRestarted, LeaseLost, BenchBusy)


class Unavailable(Exception):
    """The light, a device or the service is gone, and may come back."""


class Attendant:
    def __init__(self, shift: Shift, config: BenchConfig, trainings: Trainings) -> None:
        self._shift, self._config = shift, config
        self._steps = BenchSteps(shift, config, trainings)
        self._attempts: Counter[str] = Counter()
        self._brightness = 0.0
        self._paused_at_s: float | None = None

    def run(self) -> None:
        """A bench that cannot go on keeps its steps for a resume, and leaves the other benches be."""
        shift = self._shift
        try:
            self._until_done()
        except LabctlError as error:
            raise_if_fatal(error)
            shift.journal.set_trouble(self._config.name, one_line(error))
            shift.note(f"{self._steps.title} has stopped. {one_line(error)}")

    def _until_done(self) -> None:
        shift = self._shift
        while True:
            try:
                return self._while_available()
            except Unavailable as lost:
                cause = str(lost)
            # The lease is free by now, for whoever comes to mend it.
            if self._paused_at_s is None:
                self._paused_at_s = time.monotonic()
                shift.note(
                    f"{self._steps.title} is paused, and goes on by itself once this is mended: {cause}"
                )
            shift.journal.set_trouble(self._config.name, cause)
            paused_s = time.monotonic() - self._paused_at_s
            if paused_s > 3600 * shift.options.max_pause_hours:
                raise LabctlError(f"It was paused for over {shift.options.max_pause_hours:g} hours. {cause}")
            shift.sleep(min(LONGEST_WAIT_S, FIRST_WAIT_S + paused_s / 4))

    def _while_available(self) -> None:
        self._shift.go_on()
        # Asked first, so that the bench is not held while the first mask is trained.
        if (job := self._steps.next_job()) is None:
            return
        try:
            with ExitStack() as stack:
                bench = stack.enter_context(connect(self._config))
                self._require_well(bench)
                if self._paused_at_s is not None:
                    self._paused_at_s = None
                    self._shift.journal.set_trouble(self._config.name, None)
                    self._shift.note(f"{self._steps.title} is back, and goes on.")
                while job:
                    self._shift.go_on()
                    self._attempt(job, bench)
                    job = self._steps.next_job()
        except InterlockTripped:
            raise
        except (*CONNECTION_ERRORS, DeviceError) as error:
            raise Unavailable(one_line(error)) from error

    def _attempt(self, job: Job, bench: BenchControl) -> None:
        try:
            job.do(bench)
        except (*CONNECTION_ERRORS, InterlockTripped):
            raise
        except Exception as error:
            raise_if_fatal(error)
            # Only on a bench that is well is the failure the job's own.
            self._require_well(bench)
            self._attempts[job.title] += 1
            last = self._attempts[job.title] > self._shift.options.retries
            outcome = "and is given up" if last else "and is tried again"
            self._shift.note(f"{self._steps.title}: {job.title} failed, {outcome}. {one_line(error)}")
            # A device's hiccup spoils no finished batch. Anything else may call for a new exposure.
            if not isinstance(error, DeviceError):
                self._shift.journal.drop_batches(job.owner)
            if last:
                del self._attempts[job.title]
                job.give_up(one_line(error))

    def _require_well(self, bench: BenchControl) -> None:
        try:
            brightness = require_light(bench, self._brightness)
        except InterlockTripped:
            raise
        except LabctlError as error:
            raise Unavailable(one_line(error)) from error
        self._brightness = self._brightness or brightness
