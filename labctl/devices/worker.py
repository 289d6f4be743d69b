"""One driver on a thread of its own, so that every call has a deadline."""

import threading
from collections.abc import Callable
from contextlib import suppress
from operator import methodcaller
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from labctl.devices.protocols import DeviceError, InterlockTripped
from labctl.errors import LabctlError

Result = TypeVar("Result")
Job = Callable[[Any], Any]
Outcome = SimpleQueue[tuple[Any, BaseException | None]]

# Vendors' libraries for panels and cameras can take most of a minute to start.
SLOW_OPEN_S = 90
BUSY_CLOSE_S = 0.5


class DriverThread:
    """Runs jobs on one driver object, in order. A thread that hangs is left behind, not killed."""

    def __init__(self, name: str) -> None:
        self.driver: Any = None
        self._jobs: SimpleQueue[tuple[Job, Outcome] | None] = SimpleQueue()
        threading.Thread(target=self._work, name=f"labctl {name}", daemon=True).start()

    def submit(self, job: Job) -> Outcome:
        outcome: Outcome = SimpleQueue()
        self._jobs.put((job, outcome))
        return outcome

    def retire(self) -> Outcome:
        closed = self.submit(lambda driver: driver is None or driver.close())
        self._jobs.put(None)
        return closed

    def _work(self) -> None:
        for job, outcome in iter(self._jobs.get, None):
            try:
                outcome.put((job(self.driver), None))
            except BaseException as error:  # A library that calls sys.exit must not end the thread.
                outcome.put((None, error))


class DeviceWorker:
    """Opens its device on first use, and again after a hang or a failure.

    With `keep_if_sound`, a device that failed but passes its check stays open: a stage stays homed.
    """

    def __init__(self, name: str, open_driver: Callable[[], Any], timeout_s: float, keep_if_sound: bool):
        self.name = name
        # Whatever was set on the device holds only as long as this count does.
        self.failures = 0
        # What went wrong in the latest call, if anything did.
        self.fault: str | None = None
        self._open_driver = open_driver
        self._timeout_s = timeout_s
        self._keep_if_sound = keep_if_sound
        self._turn = threading.Lock()
        self._thread: DriverThread | None = None
        self._suspect = False
        self._missed_trip: InterlockTripped | None = None
        self._closed = False

    def run(
        self,
        job: Callable[[Any], Result],
        extra_s: float = 0,
        *,
        undo: Job | None = None,
        meanwhile: Callable[[], None] | None = None,
    ) -> Result:
        """`undo` follows a job that finishes after its deadline. `meanwhile` runs on the caller's thread."""
        with self._turn:
            thread = self._ready()
            outcome = thread.submit(job)
            if meanwhile:
                meanwhile()
            result: Result = self._wait(thread, outcome, self._timeout_s + extra_s, undo)
            return result

    def check(self) -> None:
        self.run(methodcaller("check"))
        trip, self._missed_trip = self._missed_trip, None
        if trip:
            raise trip

    def close(self) -> None:
        self._closed = True
        idle = self._turn.acquire(timeout=BUSY_CLOSE_S)
        self._retire(self._timeout_s if idle else 0)
        if idle:
            self._turn.release()

    def _ready(self) -> DriverThread:
        if self._closed:
            raise LabctlError(f"{self.name}: the bench has been closed.")
        if self._suspect and self._thread and not self._is_sound(self._thread):
            self._retire(self._timeout_s)
        self._suspect = False
        return self._thread or self._open()

    def _is_sound(self, thread: DriverThread) -> bool:
        if not self._keep_if_sound:
            return False
        try:
            self._wait(thread, thread.submit(methodcaller("check")), self._timeout_s)
        except InterlockTripped as trip:
            # It must not stop the job at hand, which may close the shutter, yet a driver may report it once.
            self._missed_trip = trip
        except DeviceError:
            return False
        return True

    def _open(self) -> DriverThread:
        thread = self._thread = DriverThread(self.name)
        opened = thread.submit(lambda _: setattr(thread, "driver", self._open_driver()))
        try:
            self._wait(thread, opened, max(self._timeout_s, 0 if self._keep_if_sound else SLOW_OPEN_S))
        except BaseException:
            self._retire(0)
            raise
        return thread

    def _retire(self, wait_s: float) -> None:
        thread, self._thread = self._thread, None
        if thread:
            with suppress(Empty):
                thread.retire().get(timeout=wait_s)

    def _wait(self, thread: DriverThread, outcome: Outcome, timeout_s: float, undo: Job | None = None) -> Any:
        try:
            result, error = outcome.get(timeout=timeout_s)
        except Empty:
            if undo:
                thread.submit(undo)
            self._retire(0)
            error = DeviceError(f"no answer in {timeout_s:.3g} s. Check its power and its cable.")
        if error is None:
            self.fault = None
            return result
        self.failures += 1
        self._suspect = not isinstance(error, InterlockTripped)
        cause = str(error) if isinstance(error, LabctlError) else f"{type(error).__name__}: {error}"
        kind = type(error) if isinstance(error, DeviceError) else DeviceError
        self.fault = fault = " ".join(cause.removeprefix(f"{self.name}: ").split())
        raise kind(f"{self.name}: {fault}") from error
