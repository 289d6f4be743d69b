"""Where a service listens, and the rule that only loopback may go without encryption."""

import re
from ipaddress import ip_address
from typing import Self

from pydantic import field_validator, model_validator

from labctl.settings import Settings

ADDRESS = re.compile(r"(?:tcp://)?(?P<host>[a-z0-9][a-z0-9.-]*):(?P<port>\d{1,5})", re.ASCII)


def parse_key(text: str) -> str:
    """Returns a public key in lower case. Raises `ValueError` unless it is 64 hexadecimal digits."""
    key = text.strip().lower()
    if not re.fullmatch("[0-9a-f]{64}", key):
        raise ValueError("a key is the 64 hexadecimal digits that `labctl keys` prints")
    return key


def host_and_port(address: str) -> tuple[str, int]:
    """Splits an address such as "tcp://127.0.0.1:5555". Raises `ValueError` if it is not one."""
    match = ADDRESS.fullmatch(address.strip().lower())
    if not match or not 0 < int(match["port"]) < 65536:
        raise ValueError('an address is a host and a port, such as "tcp://127.0.0.1:5555"')
    host = "127.0.0.1" if match["host"] == "localhost" else match["host"]
    return host, int(match["port"])


def is_loopback(address: str) -> bool:
    """Returns whether an address can be reached only from this PC. No host name is looked up."""
    try:
        return ip_address(host_and_port(address)[0]).is_loopback
    except ValueError:
        return False


class Endpoint(Settings):
    """Where a service listens. Any address but loopback needs the public key of its PC."""

    address: str | None = None
    # The public key of the PC at that address. With it, the connection is encrypted.
    server_key: str | None = None

    @field_validator("address")
    @classmethod
    def _normalise_address(cls, address: str | None) -> str | None:
        return None if address is None else "tcp://{}:{}".format(*host_and_port(address))

    @field_validator("server_key")
    @classmethod
    def _normalise_key(cls, key: str | None) -> str | None:
        return None if key is None else parse_key(key)

    @model_validator(mode="after")
    def _require_key(self) -> Self:
        if self.address and not self.server_key and not is_loopback(self.address):
            raise ValueError(
                f"{self.address} is not loopback, so it needs a server_key. "
                "Run `labctl keys` on the PC at that address."
            )
        return self
