"""The client's end of a connection: request ids, deadlines, and asking again for what was lost."""

import itertools
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import zmq
from zmq.utils.monitor import recv_monitor_message

from labctl.array_files import Array
from labctl.devices.address import Endpoint
from labctl.service import messages
from labctl.service.keys import Keys
from labctl.service.messages import ERRORS, Body, Failure, LeaseLost, Pulse, ServiceError, ServiceLost
from labctl.service.sockets import Socket, new_socket, receive, send
from labctl.service.wire import Received, decode_reply, encode
from labctl.shell import quoted

BENCH_IN_HINT = r"(`labctl (?:clear-interlock|laser) [^`]*?--bench )[^`]*`"
PROBE_S = 0.25
# Clean-up code calls a service that has just been given up on, and should not wait it out again.
SECOND_WAIT_S = 1
HANDSHAKE_FAILED = (
    zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
)


class Target(NamedTuple):
    """A service to connect to, and how messages speak of it."""

    endpoint: Endpoint
    # Such as "The service of bench sim".
    name: str
    # A sentence on what to do if it does not answer.
    remedy: str
    timeout_s: float
    # Lets a client that can see the service's process give up at once.
    is_alive: Callable[[], bool] = lambda: True
    # What follows --bench on this PC. The service's hints name the path on its own.
    bench_argument: str | None = None


class Unanswered(NamedTuple):
    """A request that may have to be sent again. Its turn is None unless it drives the bench."""

    parts: list[Any]
    turn: int | None


class ServiceLink:
    """A connection to one service, for one thread at a time."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.lease = ""
        self._own = Keys().own() if target.endpoint.server_key else None
        self._context: zmq.Context[Socket] = zmq.Context()
        self._socket: Socket | None = None
        self._events: Socket | None = None
        self._patience_s = target.timeout_s
        self._ids = itertools.count(1)
        self._next_turn = 0
        self._unanswered: dict[int, Unanswered] = {}
        self._wanted: set[int] = set()
        self._replies: dict[int, Received] = {}

    def close(self) -> None:
        """Ends the connection, and drops whatever has not been sent."""
        self._disconnect()
        self._context.term()

    def begin_lease(self, token: str) -> None:
        """Sends `token` with every later request, and counts turns from 0. An empty one means no lease."""
        self.lease = token
        self._next_turn = 0
        self._unanswered.clear()

    def ask(self, body: Body, arrays: Sequence[Array] = ()) -> Received:
        """Sends a request and returns its reply. It raises as `wait` does."""
        return self.wait(self.submit(body, arrays))

    def submit(self, body: Body, arrays: Sequence[Array] = ()) -> int:
        """Sends a request without waiting, and returns the id to `wait` for."""
        request_id = next(self._ids)
        turn = self._next_turn if type(body) in messages.DRIVING else None
        parts = encode(request_id, body, arrays, lease=self.lease, turn=turn or 0)
        self._unanswered[request_id] = Unanswered(parts, turn)
        if turn is not None:
            self._next_turn += 1
        self._wanted.add(request_id)
        self._send(parts)
        return request_id

    def abandon(self, request_id: int) -> None:
        """Drops a request's reply. The request still takes its turn."""
        self._wanted.discard(request_id)
        self._replies.pop(request_id, None)

    def beat(self) -> int:
        """Sends a heartbeat, and returns its id."""
        request_id = next(self._ids)
        self._send(encode(request_id, messages.Heartbeat(), lease=self.lease))
        return request_id

    def drain(self) -> None:
        """Reads the replies that have arrived, without waiting for more."""
        while self._receive(0):
            pass

    def wait(self, request_id: int) -> Received:
        """Returns a request's reply, waiting for as long as the service answers heartbeats.

        Raises:
            ServiceLost: The service has been silent for the target's `timeout_s`.
            LabctlError: The request failed. The type is that of the error in the service.
        """
        try:
            self._await(request_id)
            reply = self._replies[request_id]
        finally:
            self.abandon(request_id)
        if isinstance(reply.body, Failure):
            raise ERRORS[reply.body.error](self._with_own_bench(reply.body.message))
        return reply

    def wait_briefly(self, request_id: int, timeout_s: float) -> Received | None:
        """Returns a request's reply, even a failure, or None after `timeout_s` seconds."""
        end_s = time.monotonic() + timeout_s
        while request_id not in self._replies and time.monotonic() < end_s and self.target.is_alive():
            self._receive(PROBE_S)
        return self._replies.pop(request_id, None)

    def _with_own_bench(self, message: str) -> str:
        argument = self.target.bench_argument
        if argument is None:
            return message
        return re.sub(BENCH_IN_HINT, lambda hint: f"{hint[1]}{quoted(argument)}`", message)

    def _await(self, request_id: int) -> None:
        # Counted in probes, so that time for which this process slept is not held against the service.
        silent_s = 0.0
        probe_id = None
        while request_id not in self._replies:
            if request_id not in self._unanswered:
                raise LeaseLost("The lease ended before the request was answered.")
            if heard := self._receive(PROBE_S):
                silent_s = 0
                self._patience_s = self.target.timeout_s
                reply_id, reply = heard
                if probe_id and reply_id >= probe_id and isinstance(reply.body, Pulse):
                    self._send_again(reply.body)
                    probe_id = None
                continue
            silent_s += PROBE_S
            self._check_handshake()
            if silent_s >= self._patience_s or not self.target.is_alive():
                # What is queued must not reach a service that comes up later.
                self._disconnect()
                self._unanswered.clear()
                self._patience_s = min(self._patience_s, SECOND_WAIT_S)
                address = self.target.endpoint.address
                raise ServiceLost(f"{self.target.name} at {address} does not answer. {self.target.remedy}")
            latest_id = self.beat()
            probe_id = probe_id or latest_id

    def _send_again(self, pulse: Pulse) -> None:
        """The pulse answers a probe that went after every request, so whatever is not under way was lost."""
        turns = [sent.turn for sent in self._unanswered.values() if sent.turn is not None]
        if pulse.yours and turns and min(turns) > pulse.accepted:
            raise LeaseLost("The service waits for a request that it could not read.")
        for request_id, sent in list(self._unanswered.items()):
            if sent.turn is None and request_id not in self._wanted:
                del self._unanswered[request_id]
            elif sent.turn is None or not pulse.answered <= sent.turn < pulse.accepted:
                self._send(sent.parts)

    def _connected(self) -> Socket:
        if self._socket is None:
            self._socket = new_socket(self._context, zmq.DEALER)
            endpoint = self.target.endpoint
            if self._own and endpoint.server_key:
                self._socket.curve_publickey, self._socket.curve_secretkey = self._own
                self._socket.curve_serverkey = bytes.fromhex(endpoint.server_key)
                self._events = self._socket.get_monitor_socket(HANDSHAKE_FAILED)
            self._socket.connect(str(endpoint.address))
        return self._socket

    def _disconnect(self) -> None:
        if self._socket and self._events:
            self._socket.disable_monitor()
            self._events.close(linger=0)
        if self._socket:
            self._socket.close()
        self._socket = self._events = None

    def _check_handshake(self) -> None:
        if not (self._own and self._events and self._events.poll(0)):
            return
        unlisted = recv_monitor_message(self._events)["event"] == zmq.EVENT_HANDSHAKE_FAILED_AUTH
        self._disconnect()
        if unlisted:
            raise ServiceError(
                f"{self.target.name} does not know this PC's key. "
                f"On its PC, run: labctl keys allow NAME {self._own.public.hex()}"
            )
        raise ServiceError(
            f"{self.target.name} broke off the handshake. Check that server_key in the bench file "
            "is what `labctl keys` prints on its PC."
        )

    def _send(self, parts: list[Any]) -> None:
        try:
            # A full queue loses the message, which is then sent again like any other lost one.
            with suppress(zmq.Again):
                send(self._connected(), parts)
        except BaseException:
            # Half a message, cut by Ctrl-C, would spoil the next.
            self._disconnect()
            raise

    def _receive(self, timeout_s: float) -> tuple[int, Received] | None:
        source = self._connected()
        if not zmq.zmq_poll([(source, int(zmq.POLLIN))], int(timeout_s * 1e3)):
            return None
        try:
            parts = receive(source)
        except BaseException:
            self._disconnect()
            raise
        reply_id, reply = decode_reply(parts)
        if self._unanswered.pop(reply_id, None) and reply_id in self._wanted:
            self._replies[reply_id] = reply
        return reply_id, reply
