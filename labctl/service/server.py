"""The service: one lease, its requests run in order and once each, and an answer even while a driver hangs.

Two threads share the socket. The driver takes requests from it and runs them itself, with no hand-over.
While it is busy with one, the attendant minds the socket: heartbeats, status, and the end of the lease.
"""

import logging
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

from labctl.devices.bench import Bench
from labctl.devices.rack import Rack
from labctl.errors import LabctlError
from labctl.service import messages
from labctl.service.messages import Body, Holder, LeaseLost, Pulse, State, Value, failure
from labctl.service.operations import Operations
from labctl.service.sockets import Listener, send
from labctl.service.wire import Array, Malformed, Request, decode_request, encode

log = logging.getLogger("labctl")

TICK_MS = 20
MAX_WAITING = 16
KEPT_REPLIES = 4
MESSAGES_A_TICK = 64


@dataclass(eq=False)
class Lease:
    token: str
    holder: str
    taken_s: float = field(default_factory=time.monotonic)
    heard_s: float = field(default_factory=time.monotonic)
    accepted: int = 0
    answered: int = 0
    # By turn, for a client that asks again because a reply was lost.
    replies: dict[int, list[Any]] = field(default_factory=dict)


class Service:
    """Serves in the background from `with` to its end. It closes neither the bench nor the listener."""

    def __init__(self, served: Bench | Rack, listener: Listener, timeout_s: float) -> None:
        self._operations = Operations(served)
        self._rack = self._operations.rack
        self._listener = listener
        self._timeout_s = timeout_s
        self._instance = uuid.uuid4().hex
        self._lease: Lease | None = None
        self._tasks: deque[Callable[[], object]] = deque()
        self._busy = False
        # Guards the socket, the lease and the tasks.
        self._desk = threading.Lock()
        self._stopping = threading.Event()

    def __enter__(self) -> Self:
        for work in (self._drive, self._attend):
            threading.Thread(target=work, name="labctl service", daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopping.set()
        with self._desk:
            interrupted, self._lease = self._lease, None
        if interrupted:
            self._darken(emergency=True)

    def _drive(self) -> None:
        while True:
            with self._desk:
                if self._stopping.is_set():
                    return
                self._busy = False
                if not self._tasks:
                    self._take_message(TICK_MS)
                    if not self._tasks:
                        continue
                task = self._tasks.popleft()
                self._busy = True
            task()

    def _attend(self) -> None:
        while not self._stopping.wait(TICK_MS / 1e3):
            if self._desk.acquire(blocking=False):
                try:
                    for _ in range(MESSAGES_A_TICK):
                        if self._stopping.is_set() or not self._take_message(0):
                            break
                finally:
                    self._desk.release()

    def _take_message(self, wait_ms: int) -> bool:
        message = self._listener.next_message(wait_ms)
        # Before the message is read: after a freeze, it may come from a client that has given up.
        if self._lease and time.monotonic() - self._lease.heard_s > self._timeout_s:
            log.warning("%s fell silent. Closing the shutter.", self._lease.holder)
            self._end_lease(partial(self._darken, emergency=True), emergency=True)
        if message is None:
            return False
        route = bytes(message[0])
        try:
            request, arrays = decode_request(message[1:])
        except Malformed as error:
            self._send(route, encode(error.message_id, failure(error)))
            return True
        try:
            self._dispatch(route, request, arrays)
        except Exception as error:
            self._send(route, _encode_error(request, error))
        return True

    def _dispatch(self, route: bytes, request: Request, arrays: list[Array]) -> None:
        body = request.body
        if isinstance(body, messages.TakeLease) and self._lease is None and request.lease:
            log.info("%s holds the bench.", body.holder)
            self._lease = Lease(request.lease, body.holder)
            self._tasks.append(self._rack.forget_fault)
        lease = self._lease if self._lease and self._lease.token == request.lease else None
        if lease:
            lease.heard_s = time.monotonic()
        if lease and type(body) in messages.DRIVING:
            return self._accept(lease, route, request, arrays)
        answer: Body
        parts: Sequence[Array] = ()
        match body:
            case messages.Status() | messages.TakeLease():
                answer = self._state(yours=lease is not None)
            case messages.Latest():
                answer, parts = self._operations.latest(body.seen)
            case messages.Panels():
                answer, parts = Value(), self._operations.previews()
            case messages.GetCalibration():
                answer, parts = self._operations.calibration()
            case messages.Heartbeat() if lease:
                answer = Pulse(yours=True, accepted=lease.accepted, answered=lease.answered)
            case messages.Heartbeat():
                answer = Pulse(yours=False)
            case messages.Release() if lease:
                log.info("%s released the bench.", lease.holder)
                return self._end_lease(partial(self._confirm_release, route, request), emergency=False)
            case _:
                raise LeaseLost("This client does not hold the lease.")
        return self._send(route, encode(request.id, answer, parts))

    def _accept(self, lease: Lease, route: bytes, request: Request, arrays: list[Array]) -> None:
        """A turn that comes early is dropped, like one that is lost. The client's heartbeat finds out."""
        if request.turn == lease.accepted and len(self._tasks) < MAX_WAITING:
            lease.accepted += 1
            self._tasks.append(partial(self._run, lease, route, request, arrays))
        elif request.turn in lease.replies:
            self._send(route, lease.replies[request.turn])
        elif request.turn < lease.answered:
            raise LabctlError("The request has run already, and its reply is no longer kept.")

    def _run(self, lease: Lease, route: bytes, request: Request, arrays: list[Array]) -> None:
        try:
            reply = encode(request.id, *self._operations.run(request.body, arrays))
        except Exception as error:
            reply = _encode_error(request, error)
        with self._desk:
            self._send(route, reply)
            lease.answered += 1
            lease.replies[request.turn] = reply
            lease.replies.pop(request.turn - KEPT_REPLIES, None)

    def _end_lease(self, last_task: Callable[[], object], emergency: bool) -> None:
        """The shutter closes now, and again after the running request, which may be about to open it."""
        self._lease = None
        self._tasks = deque(task for task in self._tasks if getattr(task, "func", None) != self._run)
        self._tasks.append(last_task)
        if self._busy:
            threading.Thread(target=self._darken, args=[emergency], daemon=True).start()

    def _confirm_release(self, route: bytes, request: Request) -> None:
        error = self._darken(emergency=False)
        with self._desk:
            self._send(route, encode(request.id, failure(error) if error else Value()))

    def _darken(self, emergency: bool) -> LabctlError | None:
        try:
            self._rack.darken(emergency)
        except LabctlError as error:
            log.error("%s", error)
            return error
        return None

    def _state(self, yours: bool) -> State:
        holder, now_s = None, time.monotonic()
        if lease := self._lease:
            holder = Holder(name=lease.holder, held_s=now_s - lease.taken_s, silent_s=now_s - lease.heard_s)
        return State(
            instance=self._instance,
            timeout_s=self._timeout_s,
            holder=holder,
            yours=yours,
            settings=self._operations.settings,
            bench=self._operations.bench_status(),
        )

    def _send(self, route: bytes, parts: list[Any]) -> None:
        if not self._stopping.is_set():
            send(self._listener.socket, [route, *parts])


def _encode_error(request: Request, error: Exception) -> list[Any]:
    if not isinstance(error, LabctlError):
        log.error("A request failed.", exc_info=error)
        error = LabctlError(f"The service failed: {type(error).__name__}: {' '.join(str(error).split())}")
    return encode(request.id, failure(error))
