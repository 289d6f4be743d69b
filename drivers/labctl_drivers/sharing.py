"""Resources that the drivers of one bench share, and hardware that only one of them may use."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from labctl.devices.config import DeviceConfig
from labctl.devices.protocols import BenchContext, DeviceError, DeviceSetup

Resource = TypeVar("Resource")


@contextmanager
def shared(
    bench: BenchContext, key: str, create: Callable[[], Resource], release: Callable[[Resource], object]
) -> Iterator[Resource]:
    """Yields `bench.shared[key]`, which the first driver to enter creates and the last to leave releases."""
    lock = bench.shared.setdefault(f"{key} lock", threading.Lock())
    users = f"{key} users"
    with lock:
        if key not in bench.shared:
            bench.shared[key] = create()
            bench.shared[users] = 0
        bench.shared[users] += 1
    try:
        yield bench.shared[key]
    finally:
        with lock:
            bench.shared[users] -= 1
            if not bench.shared[users]:
                release(bench.shared.pop(key))


@contextmanager
def exclusive(setup: DeviceSetup[DeviceConfig], hardware: str, remedy: str) -> Iterator[None]:
    """Reserves hardware for one device. Two SLMs that write to one panel would both report success.

    Args:
        setup: The device that is opening.
        hardware: A phrase that identifies the hardware and can begin a sentence.
        remedy: A sentence that says how to give each device its own.

    Raises:
        DeviceError: Another device of the bench has reserved it.
    """
    owners: dict[str, str] = setup.bench.shared.setdefault("hardware owners", {})
    if owners.setdefault(hardware, setup.name) != setup.name:
        raise DeviceError(f"{hardware} already belongs to {owners[hardware]}. {remedy}")
    try:
        yield
    finally:
        owners.pop(hardware, None)
