"""A log that never makes its writer wait.

A handler can block for as long as a terminal is paused. So the threads that guard the table or answer clients
only queue their records, and one other thread hands them to the logger "labctl".
"""

import logging
import threading
from contextlib import suppress
from queue import Full, Queue

MAX_WAITING_RECORDS = 1000

# Errors are raised to the caller too, so they are printed only where a program asks for the log.
logging.getLogger("labctl").addHandler(logging.NullHandler())


class _BackgroundHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.waiting: Queue[logging.LogRecord] = Queue(MAX_WAITING_RECORDS)
        self._thread: threading.Thread | None = None

    def emit(self, record: logging.LogRecord) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._pass_on, name="labctl log", daemon=True)
            self._thread.start()
        with suppress(Full):
            self.waiting.put_nowait(record)

    def _pass_on(self) -> None:
        while True:
            record = self.waiting.get()
            with suppress(Exception):
                logging.getLogger("labctl").handle(record)
            self.waiting.task_done()


_handler = _BackgroundHandler()
log = logging.getLogger("labctl.table")
log.propagate = False
log.addHandler(_handler)


def wait_for_log(timeout_s: float) -> None:
    """Waits until every record has been handled, or for `timeout_s` seconds if that comes first."""
    waiter = threading.Thread(target=_handler.waiting.join, daemon=True)
    waiter.start()
    waiter.join(timeout_s)
