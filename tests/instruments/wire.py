"""The far end of a cable: serves a fake instrument's bytes on a loopback socket or a pseudo-terminal."""

import os
import re
import select
import socket
import threading
from contextlib import suppress


class FakeInstrument:
    """Subclasses give `command_end`, and `answer`, which turns a command into the reply's text."""

    # Silence, for an instrument that has no error replies.
    refusal = ""

    def __init__(self):
        self.commands = []
        self.pending = b""
        self._faults = []
        self._withheld = b""

    def fail(self, pattern, fault):
        """Spoils the next command that matches the pattern. Late bytes come when the next command does."""
        self._faults.append((pattern, fault))

    def receive(self, data):
        """The bytes to send back, and whether to hang up after them."""
        self.pending += data
        output = b""
        while self.command_end in self.pending:
            line, self.pending = self.pending.split(self.command_end, 1)
            command = line.decode("latin-1")
            self.commands.append(command)
            fault = self._take_fault(command)
            reply = b"" if fault in ("unheard", "refused") else self.answer(command).encode("latin-1")
            half = len(reply) // 2
            now, later = {
                None: (reply, b""),
                "late": (b"", reply),
                "late tail": (reply[:half], reply[half:]),
                "lost tail": (reply[:half], b""),
                "unheard": (b"", b""),
                "noise": (b"\xff\x00" + reply, b""),
                "refused": (self.refusal.format(command).encode(), b""),
                "hang up": (reply[:half], b""),
            }[fault]
            output += self._withheld + now
            self._withheld = later
            if fault == "hang up":
                return output, True
        return output, False

    def _take_fault(self, command):
        for entry in self._faults:
            if re.fullmatch(entry[0], command):
                self._faults.remove(entry)
                return entry[1]
        return None


class Cable:
    def __init__(self, instrument):
        self.instrument = instrument
        self._wake, self._woken = socket.socketpair()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self):
        self._wake.close()
        self._thread.join()


class SocketCable(Cable):
    """Like a serial-to-Ethernet adapter: a new connection replaces the old one."""

    def __init__(self, instrument):
        self._listener = socket.create_server(("127.0.0.1", 0))
        port = self._listener.getsockname()[1]
        self.port = f"socket://127.0.0.1:{port}"
        self.resource = f"TCPIP::127.0.0.1::{port}::SOCKET"
        super().__init__(instrument)

    def _serve(self):
        clients, current = [], None
        while self._woken not in (ready := select.select([self._listener, self._woken, *clients], [], [])[0]):
            for client in (client for client in clients.copy() if client in ready):
                data = b""
                with suppress(OSError):
                    data = client.recv(4096)
                if not data:
                    clients.remove(client)
                    client.close()
                elif client is current:
                    reply, hang_up = self.instrument.receive(data)
                    with suppress(OSError):
                        client.sendall(reply)
                        if hang_up:
                            client.shutdown(socket.SHUT_WR)
                            current = None
            if self._listener in ready:
                current = self._listener.accept()[0]
                current.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                clients.append(current)
        for end in (*clients, self._listener, self._woken):
            end.close()


class TerminalCable(Cable):
    """POSIX only. The driver opens it as it would a real serial port."""

    def __init__(self, instrument):
        self._master, self.terminal = os.openpty()
        self.port = os.ttyname(self.terminal)
        self.resource = f"ASRL{self.port}::INSTR"
        super().__init__(instrument)

    def _serve(self):
        while self._woken not in select.select([self._master, self._woken], [], [])[0]:
            reply, hang_up = self.instrument.receive(os.read(self._master, 4096))
            os.write(self._master, reply)
            if hang_up:
                break
        os.close(self._master)
        os.close(self.terminal)
        self._woken.close()
