"""One driver on a thread of its own, so that every call has a deadline."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from labctl.devices.protocols import Device, DeviceError, InterlockTripped
from labctl.errors import LabctlError, one_line

Result = TypeVar("Result")
Kind = TypeVar("Kind", bound=Device, covariant=True)
# Receives a job's result, or the error that it raised.
JobReply = SimpleQueue[tuple[Any, BaseException | None]]

BUSY_CLOSE_S = 0.5


@dataclass(frozen=True)
class Deadlines:
    """How long a device may take, in seconds, and what to tell the user when it takes longer."""

    call_s: float
    open_s: float
    # A format with the field `timeout_s`.
    message: str = "no answer in {timeout_s:.3g} s. Check its power and its cable."


class DriverThread:
    """Runs jobs on one driver object, in order. A thread that hangs is left behind, not killed."""

    def __init__(self, name: str) -> None:
        self._driver: Device | None = None
        self._jobs: SimpleQueue[tuple[Callable[[Any], object], JobReply] | None] = SimpleQueue()
        threading.Thread(target=self._work, name=f"labctl {name}", daemon=True).start()

    def open(self, open_driver: Callable[[], Device]) -> JobReply:
        """Makes the driver, as the thread's first job."""

        def keep_driver(_: None) -> None:
            self._driver = open_driver()

        return self.submit(keep_driver)

    def submit(self, job: Callable[[Any], object]) -> JobReply:
        """Queues `job(driver)`, and returns at once."""
        reply: JobReply = SimpleQueue()
        self._jobs.put((job, reply))
        return reply

    def retire(self) -> JobReply:
        """Closes the driver after the jobs that are queued, and ends the thread."""
        closed = self.submit(_close)
        self._jobs.put(None)
        return closed

    def _work(self) -> None:
        for job, reply in iter(self._jobs.get, None):
            try:
                reply.put((job(self._driver), None))
            except BaseException as error:  # A library that calls sys.exit must not end the thread.
                reply.put((None, error))


class DeviceWorker(Generic[Kind]):
    """Opens its device on first use, and again after a hang or a failure.

    With `keep_if_sound`, a device that failed but passes its check stays open: a stage stays homed.
    """

    def __init__(self, name: str, open_driver: Callable[[], Kind], deadlines: Deadlines, keep_if_sound: bool):
        self.name = name
        # Whatever was set on the device holds only as long as this count does.
        self.failures = 0
        # What went wrong in the latest call, if anything did.
        self.fault: str | None = None
        self._open_driver = open_driver
        self._deadlines = deadlines
        self._keep_if_sound = keep_if_sound
        self._turn = threading.Lock()
        self._thread: DriverThread | None = None
        self._suspect = False
        self._missed_trip: InterlockTripped | None = None
        self._closed = False

    def run(
        self,
        job: Callable[[Kind], Result],
        extra_s: float = 0,
        *,
        undo: Callable[[Kind], None] | None = None,
        meanwhile: Callable[[], None] | None = None,
    ) -> Result:
        """Runs `job(driver)` on the driver's thread, and returns its result.

        Args:
            job: What to do with the driver.
            extra_s: Seconds to allow beyond the device's deadline.
            undo: Follows a job that finishes after its deadline.
            meanwhile: Runs on the caller's thread while the job does.

        Raises:
            DeviceError: The job failed or missed its deadline. The message starts with the device's name.
        """
        with self._turn:
            thread = self._ready()
            reply = thread.submit(job)
            if meanwhile:
                meanwhile()
            result: Result = self._wait(thread, reply, self._deadlines.call_s + extra_s, undo)
            return result

    def check(self) -> None:
        """Raises `DeviceError` if the device is not fit for use, or reported a trip while it recovered."""
        self.run(_check)
        trip = self._missed_trip
        if trip:
            self._missed_trip = None
            raise trip

    def close(self) -> None:
        """Closes the driver for good. One that is busy is left to close when it can."""
        self._closed = True
        if self._turn.acquire(timeout=BUSY_CLOSE_S):
            self._retire(self._deadlines.call_s)
            self._turn.release()
        else:
            self._retire(wait_s=0)

    def _ready(self) -> DriverThread:
        if self._closed:
            raise LabctlError(f"{self.name}: the bench has been closed.")
        if self._suspect and self._thread and not self._is_sound(self._thread):
            self._retire(self._deadlines.call_s)
        self._suspect = False
        return self._thread or self._open()

    def _is_sound(self, thread: DriverThread) -> bool:
        if not self._keep_if_sound:
            return False
        try:
            self._wait(thread, thread.submit(_check), self._deadlines.call_s)
        except InterlockTripped as trip:
            # It must not stop the job at hand, which may close the shutter, yet a driver may report it once.
            self._missed_trip = trip
        except DeviceError:
            return False
        return True

    def _open(self) -> DriverThread:
        thread = DriverThread(self.name)
        self._thread = thread
        try:
            self._wait(thread, thread.open(self._open_driver), self._deadlines.open_s)
        except BaseException:
            self._retire(wait_s=0)
            raise
        return thread

    def _retire(self, wait_s: float) -> None:
        thread = self._thread
        self._thread = None
        if thread:
            with suppress(Empty):
                thread.retire().get(timeout=wait_s)

    def _wait(
        self,
        thread: DriverThread,
        reply: JobReply,
        timeout_s: float,
        undo: Callable[[Kind], None] | None = None,
    ) -> Any:
        try:
            result, error = reply.get(timeout=timeout_s)
        except Empty:
            if undo:
                thread.submit(undo)
            self._retire(wait_s=0)
            error = DeviceError(self._deadlines.message.format(timeout_s=timeout_s))
        if error is None:
            self.fault = None
            return result
        self.failures += 1
        self._suspect = not isinstance(error, InterlockTripped)
        fault = one_line(error).removeprefix(f"{self.name}: ")
        self.fault = fault
        error_type = type(error) if isinstance(error, DeviceError) else DeviceError
        raise error_type(f"{self.name}: {fault}") from error


def _check(driver: Device) -> None:
    driver.check()


def _close(driver: Device | None) -> None:
    if driver is not None:
        driver.close()
