"""The service: one lease, its requests run in order and once each, and an answer even while a driver hangs.

Two threads share the socket. The working thread takes requests from it and runs them itself, with no
hand-over. While it is busy with one, the answering thread serves the socket: heartbeats, status, the end of
the lease and `labctl laser off`. Neither ever waits for a client or for the log.
"""

import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

from labctl.array_files import Array
from labctl.devices.bench import Bench
from labctl.devices.guarded import OpenDevices
from labctl.devices.log import log
from labctl.errors import LabctlError, one_line
from labctl.service import messages
from labctl.service.messages import Body, Holder, LeaseLost, Pulse, State, ValueReply, failure
from labctl.service.operations import Operations
from labctl.service.sockets import Listener, send
from labctl.service.wire import Malformed, Request, decode_request, encode

TICK_MS = 20
MAX_WAITING = 16
KEPT_REPLIES = 4
MESSAGES_A_TICK = 64


@dataclass(eq=False)
class Lease:
    """One client's hold on the bench. Times are on the monotonic clock."""

    token: str
    holder: str
    taken_s: float = field(default_factory=time.monotonic)
    heard_s: float = field(default_factory=time.monotonic)
    accepted: int = 0
    answered: int = 0
    # By turn, for a client that asks again because a reply was lost.
    replies: dict[int, list[Any]] = field(default_factory=dict)


class Task(NamedTuple):
    """Work that waits for the working thread."""

    run: Callable[[], object]
    # A client's requests are dropped when its lease ends. The service's own tasks are not.
    is_request: bool = False


class Service:
    """Serves in the background for the length of a `with` block. It closes neither bench nor listener.

    Args:
        served: A whole bench, or the devices that this PC drives for a service on another.
        listener: The socket to serve on.
        timeout_s: How long the holder of the lease may stay silent before the table is darkened.
    """

    def __init__(self, served: Bench | OpenDevices, listener: Listener, timeout_s: float) -> None:
        self._operations = Operations(served)
        self.safety = self._operations.devices.safety
        self._listener = listener
        self._timeout_s = timeout_s
        self._instance = uuid.uuid4().hex
        # Guards the socket and everything below it here.
        self._lock = threading.Lock()
        self._lease: Lease | None = None
        self._tasks: deque[Task] = deque()
        self._busy = False
        # The route and id of each request to switch off that is being obeyed.
        self._switching_off: set[tuple[bytes, int]] = set()
        self._stopping = threading.Event()

    def __enter__(self) -> Self:
        _in_background(self._work)
        _in_background(self._answer_while_busy)
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopping.set()
        with self._lock:
            was_held = self._lease is not None
            self._lease = None
        if was_held:
            self._darken(emergency=True)

    def _work(self) -> None:
        while True:
            with self._lock:
                if self._stopping.is_set():
                    return
                self._busy = False
                if not self._tasks:
                    self._take_message(TICK_MS)
                    if not self._tasks:
                        continue
                task = self._tasks.popleft()
                self._busy = True
            task.run()

    def _answer_while_busy(self) -> None:
        while not self._stopping.wait(TICK_MS / 1e3):
            if self._lock.acquire(blocking=False):
                try:
                    for _ in range(MESSAGES_A_TICK):
                        if self._stopping.is_set() or not self._take_message(wait_ms=0):
                            break
                finally:
                    self._lock.release()

    def _take_message(self, wait_ms: int) -> bool:
        message = self._listener.next_message(wait_ms)
        # Before the message is read: after a freeze, it may come from a client that has given up.
        lease = self._lease
        if lease and time.monotonic() - lease.heard_s > self._timeout_s:
            self._end_lease(partial(self._darken, emergency=True), emergency=True)
            log.warning("%s fell silent. Closing the shutter.", lease.holder)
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
            self._lease = Lease(request.lease, body.holder)
            self.safety.end_switch_off()
            self._tasks.append(Task(self.safety.forget_fault))
            log.info("%s holds the bench.", body.holder)
        lease = None
        if self._lease and self._lease.token == request.lease:
            lease = self._lease
            lease.heard_s = time.monotonic()
        if isinstance(body, messages.SwitchOff):
            # A client asks again while it waits, and one thread for it is enough.
            if (route, request.id) not in self._switching_off:
                self._switching_off.add((route, request.id))
                _in_background(partial(self._switch_off, route, request, body.asker))
        elif lease and type(body) in messages.DRIVING:
            self._accept(lease, route, request, arrays)
        elif lease and isinstance(body, messages.Release):
            self._end_lease(partial(self._confirm_release, route, request), emergency=False)
            log.info("%s released the bench.", lease.holder)
        else:
            self._send(route, encode(request.id, *self._answer(body, lease)))

    def _answer(self, body: Body, lease: Lease | None) -> tuple[Body, Sequence[Array]]:
        """Answers a request that touches no device."""
        match body:
            case messages.Status() | messages.TakeLease():
                return self._state(yours=lease is not None), []
            case messages.Latest():
                return self._operations.latest(body.seen)
            case messages.Panels():
                return self._operations.previews()
            case messages.GetCalibration():
                return self._operations.calibration()
            case messages.Heartbeat() if lease:
                return Pulse(yours=True, accepted=lease.accepted, answered=lease.answered), []
            case messages.Heartbeat():
                return Pulse(yours=False), []
        raise LeaseLost("This client does not hold the lease.")

    def _accept(self, lease: Lease, route: bytes, request: Request, arrays: list[Array]) -> None:
        """A turn that comes early is dropped, like one that is lost. The client's heartbeat finds out."""
        if request.turn == lease.accepted and len(self._tasks) < MAX_WAITING:
            lease.accepted += 1
            self._tasks.append(Task(partial(self._run, lease, route, request, arrays), is_request=True))
        elif request.turn in lease.replies:
            self._send(route, lease.replies[request.turn])
        elif request.turn < lease.answered:
            raise LabctlError("The request has run already, and its reply is no longer kept.")

    def _run(self, lease: Lease, route: bytes, request: Request, arrays: list[Array]) -> None:
        try:
            reply = encode(request.id, *self._operations.run(request.body, arrays))
        except Exception as error:
            reply = _encode_error(request, error)
        with self._lock:
            self._send(route, reply)
            lease.answered += 1
            lease.replies[request.turn] = reply
            lease.replies.pop(request.turn - KEPT_REPLIES, None)

    def _switch_off(self, route: bytes, request: Request, asker: str) -> None:
        try:
            reply = encode(request.id, ValueReply(value=self.safety.switch_off(asker)))
            log.warning("%s switched the light off.", asker)
        except Exception as error:
            reply = _encode_error(request, error)
            log.error("%s", error)
        with self._lock:
            self._switching_off.remove((route, request.id))
            self._send(route, reply)

    def _end_lease(self, last_task: Callable[[], object], emergency: bool) -> None:
        """The shutter closes now, and again after the running request, which may be about to open it."""
        self._lease = None
        self._tasks = deque(task for task in self._tasks if not task.is_request)
        self._tasks.append(Task(last_task))
        if self._busy:
            _in_background(partial(self._darken, emergency))

    def _confirm_release(self, route: bytes, request: Request) -> None:
        error = self._darken(emergency=False)
        with self._lock:
            self._send(route, encode(request.id, failure(error) if error else ValueReply()))

    def _darken(self, emergency: bool) -> LabctlError | None:
        try:
            self.safety.darken(emergency)
        except LabctlError as error:
            log.error("%s", error)
            return error
        return None

    def _state(self, yours: bool) -> State:
        holder = None
        if lease := self._lease:
            now_s = time.monotonic()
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


def _in_background(work: Callable[[], object]) -> None:
    threading.Thread(target=work, name="labctl service", daemon=True).start()


def _encode_error(request: Request, error: Exception) -> list[Any]:
    if not isinstance(error, LabctlError):
        log.error("A request failed.", exc_info=error)
        error = LabctlError(f"The service failed: {one_line(error)}")
    return encode(request.id, failure(error))
