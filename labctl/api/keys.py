"""The keys by which this PC's services know their clients."""

from labctl.service.keys import Keys


def public_key() -> str:
    """Returns this PC's public key in hexadecimal. Its key pair is made on first use."""
    return Keys().own().public.hex()


def allow_client(name: str, key: str) -> None:
    """Lets the PC whose `public_key` is `key` connect to this PC's services, and lists it as `name`.

    Raises:
        LabctlError: The name or the key is malformed, or the name has another key.
    """
    Keys().allow(name, key)


def revoke_client(name: str) -> list[str]:
    """Takes a client's key off the list, and returns every name that it had there.

    A connection that is open lasts until it ends, and this PC's own key may always connect.

    Raises:
        LabctlError: No client is called `name`.
    """
    return Keys().revoke(name)


def list_clients() -> dict[str, str]:
    """Returns the key of each client that may connect besides this PC, by its name."""
    return Keys().clients()
