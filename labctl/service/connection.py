"""Reaching a bench, wherever its service runs."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from labctl.devices.choice import BenchName, chosen_bench, watched_bench
from labctl.devices.config import BenchConfig
from labctl.devices.served import ServiceRecord, ServiceSlot
from labctl.service.client import Observer, RemoteBench
from labctl.service.link import Target
from labctl.service.messages import ServiceLost
from labctl.service.private import SILENCE_S, private_service


def find_service(config: BenchConfig) -> Target | None:
    """Returns the address in the bench file, or else the service that this workspace runs for the bench."""
    remedy = f"If it is not running, start it: {config.command('serve')}"
    name = f"The service of bench {config.name}"
    target = Target(config.service, name, remedy, config.service.timeout_s, bench_argument=config.argument)
    if config.service.address:
        return target
    slot = ServiceSlot.of_bench(config)
    if not slot.is_running():
        return None
    record = slot.record()
    if record is None:
        raise ServiceLost(f"{target.name} is of another labctl. Stop it, and run: {config.command('serve')}")
    return target._replace(endpoint=record.service, is_alive=slot.is_running)


def _find_private_service(config: BenchConfig) -> Target | None:
    slot = ServiceSlot.of_command(config)
    record = slot.record() if slot.is_running() else None
    if record is None:
        return None

    def is_alive() -> bool:
        return slot.is_running() and slot.record() == record

    name = f"The simulated bench {config.name}"
    return Target(record.service, name, "Its command has ended.", SILENCE_S, is_alive)


def _no_service(config: BenchConfig) -> ServiceLost:
    remedy = f"Start one in another terminal: {config.command('serve')}"
    return ServiceLost(f"No service is running for bench {config.name}. {remedy}")


def _remember_address(config: BenchConfig) -> None:
    """Lets `labctl laser off` reach the service even when the bench file can no longer be read."""
    if config.service.address:
        record = ServiceRecord.of(config, config.service.address, config.service.server_key)
        with suppress(OSError):
            ServiceSlot.of_other_pc(config).publish(record)


@contextmanager
def connect(bench: BenchName = None) -> Iterator[RemoteBench]:
    """Holds a bench's lease for the length of a `with` block, and closes the shutter at its end.

    A simulated bench with no running service gets one of its own.

    Args:
        bench: A preset's name, a bench file or its settings. By default, the chosen bench.

    Raises:
        ServiceLost: A real bench has no running service.
        BenchBusy: Another client holds the lease.
    """
    config = chosen_bench(bench)
    with ExitStack() as stack:
        target = find_service(config)
        if target is None:
            if not config.simulated:
                raise _no_service(config)
            target = stack.enter_context(private_service(config))
        remote = RemoteBench(config, target)
        try:
            _remember_address(config)
            yield remote
        except BaseException:
            remote.close(quietly=True)
            raise
        remote.close()


@contextmanager
def observe(bench: BenchName = None) -> Iterator[Observer]:
    """Watches a running service, or the one that a command has started for itself, without the lease."""
    config = watched_bench(bench)
    if (target := find_service(config) or _find_private_service(config)) is None:
        raise _no_service(config)
    with closing(Observer(config, target)) as observer:
        yield observer
