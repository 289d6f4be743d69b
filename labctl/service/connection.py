"""Reaching a bench, wherever its service runs."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from labctl.devices.address import Endpoint
from labctl.devices.choice import chosen_bench
from labctl.devices.config import BenchConfig
from labctl.service.client import Observer, RemoteBench
from labctl.service.hosting import Signpost
from labctl.service.link import Target
from labctl.service.messages import ServiceLost
from labctl.service.private import SILENCE_S, private_service
from labctl.shell import labctl_command

BenchLike = str | Path | BenchConfig | None


def _serve_command(config: BenchConfig) -> str:
    return labctl_command("serve", "--bench", config.file or config.name)


def find_service(config: BenchConfig) -> Target | None:
    """The address in the bench file, or else a service that runs for this bench in this workspace."""
    remedy = f"If it is not running, start it: {_serve_command(config)}"
    target = Target(config.service, f"The service of bench {config.name}", remedy, config.service.timeout_s)
    if config.service.address:
        return target
    signpost = Signpost(config)
    if not signpost.is_running():
        return None
    endpoint = Endpoint(address=signpost.last_address(), server_key=config.service.server_key)
    return target._replace(endpoint=endpoint, is_alive=signpost.is_running)


def _find_private_service(config: BenchConfig) -> Target | None:
    signpost = Signpost(config, private=True)
    if not signpost.is_running():
        return None
    address, name = signpost.last_address(), f"The simulated bench {config.name}"

    def is_alive() -> bool:
        return signpost.is_running() and signpost.last_address() == address

    return Target(Endpoint(address=address), name, "Its command has ended.", SILENCE_S, is_alive)


def _no_service(config: BenchConfig) -> ServiceLost:
    remedy = f"Start one in another terminal: {_serve_command(config)}"
    return ServiceLost(f"No service is running for bench {config.name}. {remedy}")


@contextmanager
def connect(bench: BenchLike = None) -> Iterator[RemoteBench]:
    """Holds the lease, and closes the shutter at the end. A simulated bench with no service gets its own."""
    config = chosen_bench(bench)
    with ExitStack() as stack:
        target = find_service(config)
        if target is None:
            if not config.simulated:
                raise _no_service(config)
            target = stack.enter_context(private_service(config))
        remote = RemoteBench(config, target)
        try:
            yield remote
        except BaseException:
            remote.close(quietly=True)
            raise
        remote.close()


@contextmanager
def observe(bench: BenchLike = None) -> Iterator[Observer]:
    """Watches a running service, or the one that a command has started for itself, without the lease."""
    config = chosen_bench(bench)
    if (target := find_service(config) or _find_private_service(config)) is None:
        raise _no_service(config)
    with closing(Observer(config, target)) as observer:
        yield observer
