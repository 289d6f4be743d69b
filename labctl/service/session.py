"""Holding a service's lease: taking it, keeping it alive, and taking it anew after it was lost."""

import os
import platform
import secrets
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from labctl.array_files import Array
from labctl.devices.protocols import DeviceError
from labctl.errors import LabctlError
from labctl.service import messages
from labctl.service.link import ServiceLink, Target
from labctl.service.messages import BenchBusy, Body, Failure, LeaseLost, ServiceLost, ServiceRestarted, State
from labctl.service.wire import Received

BEAT_S = 0.5
ASK_AGAIN_S = 0.1
RELEASE_S = 5


def program_name() -> str:
    """Returns how other users see this program: its name, its process and its PC."""
    program = Path(sys.argv[0] if sys.argv else "")
    name = program.parent.name if program.name == "__main__.py" else program.name
    # Only a subcommand: other arguments are nobody else's business.
    words = [name or "python"]
    if program.stem in ("labctl", "__main__"):
        words += sys.argv[1:2]
    return f"{' '.join(words)[:80]} (process {os.getpid()} on {platform.node()[:80]})"


class Session:
    """A lease on one service, which a thread keeps alive.

    Args:
        target: The service.
        verify: Sees the service's state each time the lease is taken, and may refuse it by raising.

    Raises:
        BenchBusy: Another client holds the lease.
    """

    def __init__(self, target: Target, verify: Callable[[State], None]) -> None:
        self.link = ServiceLink(target)
        self._target = target
        self._verify = verify
        self._instance: str | None = None
        self._stop_beating: threading.Event | None = None
        self._closed = False
        try:
            self._take_lease()
        except BaseException:
            self.close(quietly=True)
            raise

    def close(self, quietly: bool = False) -> None:
        """Gives the lease back, which closes the shutter. Raises if that fails, unless `quietly`."""
        if self._closed:
            return
        self._closed = True
        try:
            error = self._release()
        finally:
            self.link.close()
        if error and not quietly:
            raise DeviceError(error)

    def ask(self, body: Body, arrays: Sequence[Array] = ()) -> Received:
        """Sends a request under the lease, and returns its reply. It raises as `wait` does."""
        return self.wait(self.submit(body, arrays))

    def submit(self, body: Body, arrays: Sequence[Array] = ()) -> int:
        """Sends a request under the lease without waiting, and returns the id to `wait` for."""
        self.hold_lease()
        return self.link.submit(body, arrays)

    def hold_lease(self) -> None:
        """Takes the lease again if it was lost. Raises `LabctlError` once the session is closed."""
        if self._closed:
            raise LabctlError("The connection to the bench has been closed.")
        if not self.link.lease:
            self._take_lease()

    def wait(self, request_id: int) -> Received:
        """Returns a request's reply. Raises its error, `ServiceLost`, `ServiceRestarted` or `LeaseLost`."""
        try:
            return self.link.wait(request_id)
        except ServiceLost:
            self._drop_lease()
            raise
        except LeaseLost:
            raise self.lease_lost() from None

    def lease_lost(self) -> LabctlError:
        """Forgets the lease, and returns the error that says why the service ended it."""
        self._drop_lease()
        return self._restart(self.link.ask(messages.Status()).body) or LeaseLost(
            f"{self._target.name} heard nothing from this client for too long, "
            "so it ended the lease and closed the shutter."
        )

    def _restart(self, state: State) -> ServiceRestarted | None:
        before = self._instance
        self._instance = state.instance
        if before in (None, state.instance):
            return None
        return ServiceRestarted(f"{self._target.name} has restarted, so the masks must be shown again.")

    def _take_lease(self) -> None:
        self.link.begin_lease(secrets.token_hex(16))
        try:
            state = self._wait_for_lease()
        except BaseException:
            self._drop_lease()
            raise
        self._stop_beating = threading.Event()
        arguments = (self.link.lease, min(BEAT_S, state.timeout_s / 8), self._stop_beating)
        threading.Thread(target=self._beat, args=arguments, name="labctl heartbeat", daemon=True).start()
        try:
            self._verify(state)
        except LabctlError:
            self._release()
            raise
        if restart := self._restart(state):
            raise restart

    def _wait_for_lease(self) -> State:
        """A holder that has died is waited out. One that shows a sign of life is not."""
        silent_s = -1.0
        while True:
            asked_s = time.monotonic()
            state: State = self.link.ask(messages.TakeLease(holder=program_name())).body
            if state.yours or state.holder is None:
                return state
            if state.holder.silent_s < silent_s + ASK_AGAIN_S / 2 and silent_s >= 0:
                raise BenchBusy(
                    f"{self._target.name} is in use by {state.holder.name}, "
                    f"for {state.holder.held_s:.0f} s so far."
                )
            silent_s = state.holder.silent_s
            time.sleep(max(ASK_AGAIN_S, time.monotonic() - asked_s))

    def _beat(self, token: str, period_s: float, stop: threading.Event) -> None:
        link = ServiceLink(self._target)
        link.begin_lease(token)
        try:
            while not stop.wait(period_s):
                link.beat()
                link.drain()
        finally:
            link.close()

    def _drop_lease(self) -> None:
        if self._stop_beating:
            self._stop_beating.set()
        self.link.begin_lease("")

    def _release(self) -> str | None:
        if not self.link.lease:
            return None
        try:
            reply = self.link.wait_briefly(self.link.submit(messages.Release()), RELEASE_S)
        finally:
            self._drop_lease()
        if reply and isinstance(reply.body, Failure) and reply.body.error != "lease":
            return reply.body.message
        return None
