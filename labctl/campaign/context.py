"""What the threads of one run of a campaign share."""

import errno
import threading
from collections.abc import Callable

from labctl.campaign.file import CampaignOptions
from labctl.campaign.journal import Journal
from labctl.progress import Progress
from labctl.store.database import StorageError

Log = Callable[[str], None]

DISK_ERRORS = ("ENOSPC", "EDQUOT", "EFBIG", "EROFS")
# Where stored settings come from, for a message about them.
JOURNAL = "the campaign's journal"


class RunStopping(BaseException):
    """Unwinds a thread when the run ends early. No handler of a failed point catches it."""


class RunContext:
    """A run's `journal` and settings, its signal to stop, and its `progress` and `log` callbacks.

    The callbacks are called by one thread at a time.
    """

    def __init__(self, journal: Journal, progress: Progress, log: Log) -> None:
        self.journal = journal
        self.campaign = journal.campaign()
        self.options = CampaignOptions.parse(self.campaign.contents["options"], JOURNAL)
        self.stop = threading.Event()
        self._progress = progress
        self._log = log
        self._callback_lock = threading.Lock()

    def raise_if_stopping(self, *progress: object) -> None:
        """Raises RunStopping once the run is ending.

        It ignores its arguments, so it can be the progress callback of a long task, and stop that task.
        """
        if self.stop.is_set():
            raise RunStopping

    def sleep(self, seconds: float) -> None:
        """Waits for `seconds`, and raises RunStopping at once if the run is ending."""
        self.stop.wait(seconds)
        self.raise_if_stopping()

    def progress(self, stage: str, done: int, total: int) -> None:
        """Reports that `done` of the `total` parts of a `stage` are over, or raises RunStopping."""
        self.raise_if_stopping()
        with self._callback_lock:
            self._progress(stage, done, total)

    def log(self, text: str) -> None:
        """Tells the user a line of `text`."""
        with self._callback_lock:
            self._log(text)

    def log_event(self, text: str) -> None:
        """Tells the user a line of `text`, and keeps it for the report."""
        self.journal.add_event(text)
        self.log(text)


def raise_if_storage_failed(error: Exception) -> None:
    """Raises StorageError if `error` means that results cannot be kept, so that no bench time is wasted."""
    if isinstance(error, StorageError):
        raise error
    if isinstance(error, OSError) and errno.errorcode.get(error.errno or 0) in DISK_ERRORS:
        raise StorageError(f"Cannot write to the workspace: {error.strerror}.") from error
