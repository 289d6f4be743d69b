"""ZeroMQ sockets that never block, linger or accept an unbounded part."""

import socket
from collections.abc import Sequence
from typing import Any

import zmq

from labctl.devices.address import Endpoint, host_and_port
from labctl.devices.log import log
from labctl.errors import LabctlError
from labctl.service.keys import Keys
from labctl.service.wire import MAX_PART_BYTES

Socket = zmq.Socket[bytes]
QUEUED_MESSAGES = 64
# Plain integers, as arithmetic on pyzmq's enumerations costs more than a small send.
NO_WAIT = int(zmq.DONTWAIT)
MORE = int(zmq.DONTWAIT | zmq.SNDMORE)


def new_socket(context: zmq.Context[Socket], kind: int) -> Socket:
    """Returns a socket of ZeroMQ's type `kind`, with labctl's limits set."""
    made = context.socket(kind)
    made.linger = 0
    made.maxmsgsize = MAX_PART_BYTES
    made.sndhwm = made.rcvhwm = QUEUED_MESSAGES
    return made


def send(to: Socket, parts: Sequence[Any]) -> None:
    """Sends one message without a copy. Raises `zmq.Again` where it would have to wait."""
    for part in parts[:-1]:
        to.send(part, MORE, copy=False)
    to.send(parts[-1], NO_WAIT, copy=False)


def receive(source: Socket) -> list[memoryview]:
    """Returns the parts of a message that has been polled for, without a copy."""
    frames = [source.recv(NO_WAIT, copy=False)]
    while frames[-1].more:
        frames.append(source.recv(NO_WAIT, copy=False))
    return [frame.buffer for frame in frames]


class Listener:
    """The service's socket. With a server key it speaks CURVE, and only to clients on the list."""

    def __init__(self, endpoint: Endpoint, spare_port: int | None = None) -> None:
        """With no address in `endpoint`, it listens on loopback, at `spare_port` if that is free."""
        self._context: zmq.Context[Socket] = zmq.Context()
        self.socket = new_socket(self._context, zmq.ROUTER)
        self._authenticator: Socket | None = None
        self._keys = Keys()
        self._polled = [(self.socket, int(zmq.POLLIN))]
        try:
            if endpoint.server_key:
                self._encrypt(endpoint.server_key)
            self._bind(endpoint.address, spare_port)
        except BaseException:
            self.close()
            raise
        self.address = self.socket.getsockopt_string(zmq.LAST_ENDPOINT)

    def _encrypt(self, server_key: str) -> None:
        own = self._keys.own()
        if own.public.hex() != server_key:
            raise LabctlError(f"server_key in the bench file is not this PC's, which is {own.public.hex()}.")
        self._keys.clients()
        self._own_key = own.public
        self._authenticator = new_socket(self._context, zmq.REP)
        self._authenticator.bind("inproc://zeromq.zap.01")
        self._polled.append((self._authenticator, int(zmq.POLLIN)))
        self.socket.zap_domain = b"labctl"
        self.socket.curve_secretkey = own.secret
        self.socket.curve_server = True

    def _bind(self, address: str | None, spare_port: int | None) -> None:
        if address is None:
            try:
                self.socket.bind(f"tcp://127.0.0.1:{spare_port or '*'}")
            except zmq.ZMQError:
                self.socket.bind("tcp://127.0.0.1:*")
            return
        host, port = host_and_port(address)
        try:
            self.socket.bind(f"tcp://{socket.gethostbyname(host)}:{port}")
        except (zmq.ZMQError, OSError) as error:
            raise LabctlError(f"Cannot listen on {address}: {error}.") from error

    def next_message(self, wait_ms: int) -> list[memoryview] | None:
        """Returns the sender's route and the message's parts, or None after `wait_ms` milliseconds."""
        ready = [source for source, _ in zmq.zmq_poll(self._polled, wait_ms)]
        if self._authenticator and self._authenticator in ready:
            self._admit(self._authenticator)
        return receive(self.socket) if self.socket in ready else None

    def _admit(self, authenticator: Socket) -> None:
        """Answers ZeroMQ's authentication request (its RFC 27). The list is read anew each time."""
        version, request_id, _, peer, _, mechanism, *credentials = authenticator.recv_multipart()
        try:
            allowed = mechanism == b"CURVE" and self._allows(credentials[0])
        except (LabctlError, OSError) as error:
            log.error("%s", error)
            allowed = False
        if not allowed:
            log.warning("Refused a client at %s whose key is not on the list.", peer.decode())
        authenticator.send_multipart([version, request_id, b"200" if allowed else b"400", b"", b"", b""])

    def _allows(self, key: bytes) -> bool:
        return key == self._own_key or key.hex() in self._keys.clients().values()

    def close(self) -> None:
        """Stops listening, and drops whatever has not been sent."""
        self._context.destroy(linger=0)
