"""Running a bench's service, and looking at one that runs."""

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from labctl.devices.choice import BenchName, chosen_bench
from labctl.devices.config import BenchConfig
from labctl.devices.control import Frame
from labctl.errors import LabctlError
from labctl.service.connection import observe

POLL_S = 0.1
# The key of a whole bench among the addresses that `serve` yields.
WHOLE_BENCH = "bench"


@dataclass(frozen=True, kw_only=True)
class ServedStatus:
    """What a running service says of its bench.

    Attributes:
        bench: The bench's name.
        simulated: Whether it is simulated.
        address: Where its service listens.
        holder: The program that holds its lease, or None.
        held_s: For how many seconds it has held it, or None.
        label: The name of the mask that is shown, or None.
        shown: The ids of the patterns on each SLM.
        interlock: What tripped the interlock, or None if it is clear.
        identities: What each device says of itself.
        config: The bench's settings.
    """

    bench: str
    simulated: bool
    address: str | None
    holder: str | None
    held_s: float | None
    label: str | None
    shown: dict[str, tuple[str, ...]]
    interlock: str | None
    identities: dict[str, dict[str, str]]
    config: BenchConfig


@contextmanager
def serve(bench: BenchName = None, only: Sequence[str] = ()) -> Iterator[dict[str, str]]:
    """Opens a bench's devices, and serves them in the background for the length of a `with` block.

    Args:
        bench: A preset's name, a bench file or its settings. None is the chosen bench.
        only: The names of the only devices to serve, each at the address that the bench file gives it.

    Yields:
        The address of each of those devices by its name, or else the whole bench's under "bench".

    Raises:
        LabctlError: A device cannot be opened or has no address, or a service is running already.
    """
    from labctl.service.awake import keep_awake
    from labctl.service.hosting import serve_bench, serve_device

    config = chosen_bench(bench)
    if isinstance(only, str):
        only = [only]
    for name in only:
        if name in config.devices() and not config.devices()[name].address:
            raise LabctlError(f"{name} has no address in the bench file, so no other PC could reach it.")
    addresses = {}
    with ExitStack() as services:
        if not config.simulated:
            services.enter_context(keep_awake())
        # The shutter and the laser start last, so that they are the first to be stopped.
        for name in sorted(only, key=lambda name: name in ("shutter", "laser")):
            addresses[name] = services.enter_context(serve_device(config, name))
        if not only:
            addresses[WHOLE_BENCH] = services.enter_context(serve_bench(config))
        yield addresses


def bench_status(bench: BenchName = None) -> ServedStatus:
    """Returns who holds a running bench and what it shows, without taking its lease.

    Raises:
        LabctlError: No service is running for the bench.
    """
    with observe(bench) as observer:
        state, holder = observer.status()
    return ServedStatus(
        bench=state.config.name,
        simulated=state.config.simulated,
        address=observer.address,
        holder=holder.name if holder else None,
        held_s=holder.held_s if holder else None,
        label=state.label,
        shown=state.shown,
        interlock=state.interlock,
        identities=state.identities,
        config=state.config,
    )


def watch(bench: BenchName = None) -> Generator[Frame, None, None]:
    """Yields the frames that another client takes, up to ten a second, without disturbing it.

    Each is the whole sensor's newest frame, in raw counts. It waits for as long as there is no new one.

    Raises:
        LabctlError: No service is running for the bench.
    """
    with observe(bench) as observer:
        while True:
            if frame := observer.new_frame():
                yield frame
            time.sleep(POLL_S)
