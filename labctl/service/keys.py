"""This PC's CURVE key pair, and the list of clients that its services let in."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import zmq
from filelock import FileLock
from zmq.utils import z85

from labctl.devices.address import parse_key
from labctl.errors import LabctlError, did_you_mean
from labctl.files import home, write_atomically, write_file


class KeyPair(NamedTuple):
    """A CURVE key pair, of 32 bytes each."""

    public: bytes
    secret: bytes


class Keys:
    """The workspace's keys. They are written in hexadecimal, since shells act on ZeroMQ's own Z85."""

    def __init__(self) -> None:
        self._folder = home() / "keys"
        self._clients = self._folder / "clients"

    def own(self) -> KeyPair:
        """Returns this PC's key pair, which is made on first use."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = self._folder / "secret.key"
        with FileLock(self._folder / "lock"):
            if not path.exists():
                with write_atomically(path) as file:
                    os.chmod(file.name, 0o600)  # noqa: PTH101
                    file.write(z85.decode(zmq.curve_keypair()[1]).hex().encode())
        secret = bytes.fromhex(_read_key(path))
        return KeyPair(z85.decode(zmq.curve_public(z85.encode(secret))), secret)

    def clients(self) -> dict[str, str]:
        """Returns each listed client's key, by its name. Raises `LabctlError` if an entry is damaged."""
        return {path.stem: _read_key(path) for path in sorted(self._clients.glob("*.key"))}

    def allow(self, name: str, key: str) -> None:
        """Lists a client. Raises `LabctlError` if the name or key is malformed, or the name is taken."""
        if not re.fullmatch(r"\w[\w .+@-]{0,63}", name):
            raise LabctlError(f"{name!r} cannot name a client. Use letters, digits, spaces and . + @ -")
        try:
            key = parse_key(key)
        except ValueError as error:
            raise LabctlError(f"{key!r} is no key: {error}.") from error
        path = self._clients / f"{name}.key"
        if path.exists() and _read_key(path) != key:
            raise LabctlError(f"{name} has another key already. Revoke that first, or choose another name.")
        self.own()
        write_file(path, key)

    def key_of(self, name: str) -> str | None:
        """Returns a client's key, or None if its entry is missing or damaged."""
        with suppress(LabctlError, OSError):
            return _read_key(self._clients / f"{name}.key")
        return None

    def revoke(self, name: str) -> list[str]:
        """Takes a client's key off the list under every name that it has there, and returns those names.

        Raises:
            LabctlError: No client is called `name`.
        """
        paths = {path.stem: path for path in sorted(self._clients.glob("*.key"))}
        if name not in paths:
            raise LabctlError(f"No client is called {name!r}.{did_you_mean(name, paths)}")
        key = self.key_of(name)
        aliases = [client for client in paths if key and client != name and self.key_of(client) == key]
        for client in (name, *aliases):
            paths[client].unlink()
        return [name, *aliases]


def _read_key(path: Path) -> str:
    try:
        return parse_key(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise LabctlError(f"{path} is damaged. Restore it or delete it.") from error
