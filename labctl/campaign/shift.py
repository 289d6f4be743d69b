"""What the threads of one run of a campaign share."""

import errno
import threading
from collections.abc import Callable
from typing import Any

from labctl.campaign.file import Options
from labctl.campaign.journal import Journal
from labctl.errors import LabctlError
from labctl.progress import Progress
from labctl.store.database import StorageError

Log = Callable[[str], None]

DISK_ERRORS = ("ENOSPC", "EDQUOT", "EFBIG", "EROFS")


class Stopping(BaseException):
    """Unwinds a thread when the run ends early. No handler of a failed step catches it."""


class Shift:
    def __init__(self, journal: Journal, progress: Progress, log: Log) -> None:
        self.journal = journal
        self.about: dict[str, Any] = journal.about()
        self.options = Options.parse(self.about["contents"]["options"], "the campaign's journal")
        self.stop = threading.Event()
        self._progress, self._log, self._lock = progress, log, threading.Lock()

    def go_on(self, *progress: object) -> None:
        """Also serves as the progress callback of a long job, which is how that job is stopped."""
        if self.stop.is_set():
            raise Stopping

    def sleep(self, seconds: float) -> None:
        self.stop.wait(seconds)
        self.go_on()

    def progress(self, stage: str, done: int, total: int) -> None:
        self.go_on()
        with self._lock:
            self._progress(stage, done, total)

    def say(self, text: str) -> None:
        with self._lock:
            self._log(text)

    def note(self, text: str) -> None:
        """Says it, and keeps it for the report."""
        self.journal.note(text)
        self.say(text)


def raise_if_fatal(error: Exception) -> None:
    """With nowhere to keep results, going on would only throw bench time away."""
    if isinstance(error, StorageError):
        raise error
    if isinstance(error, OSError) and errno.errorcode.get(error.errno or 0) in DISK_ERRORS:
        raise StorageError(f"Cannot write to the workspace: {error.strerror}.") from error


def one_line(error: Exception) -> str:
    text = " ".join(str(error).split())
    return text if isinstance(error, LabctlError) else f"{type(error).__name__}: {text}"
