"""Starting services in this process, and finding the one that runs for a bench."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

from filelock import FileLock, Timeout

from labctl.devices.address import Endpoint, host_and_port
from labctl.devices.bench import Bench
from labctl.devices.config import BenchConfig
from labctl.devices.rack import Rack
from labctl.errors import LabctlError
from labctl.files import write_atomically
from labctl.service.link import Target
from labctl.service.remote_device import connect_device, remote_driver
from labctl.service.server import Service
from labctl.service.sockets import Listener


class Signpost:
    """How clients on this PC find a bench's service. Its lock dies with the process, so it is never stale."""

    def __init__(self, config: BenchConfig, private: bool = False) -> None:
        """The service of a single command has a `private` one, which only those who watch follow."""
        self._folder = config.state_dir / ("private" if private else "")
        self._address_file = self._folder / "address"
        self.running = FileLock(self._folder / "service.lock", timeout=0, thread_local=False)

    def door(self) -> FileLock:
        """Held to test or take `running`, so that a client's test is never mistaken for a service."""
        self._folder.mkdir(parents=True, exist_ok=True)
        return FileLock(self._folder / "door.lock")

    def is_running(self) -> bool:
        with self.door():
            try:
                with self.running:
                    return False
            except Timeout:
                return True

    def last_address(self) -> str | None:
        with suppress(OSError, ValueError):
            return Endpoint(address=self._address_file.read_text("ascii")).address
        return None

    def publish(self, address: str) -> None:
        with write_atomically(self._address_file) as file:
            file.write(address.encode())


@contextmanager
def serve_bench(config: BenchConfig) -> Iterator[str]:
    """Serves in the background, and yields the address. Clients of this workspace find it by themselves."""
    signpost = Signpost(config)
    with ExitStack() as stack:
        with signpost.door():
            last = signpost.last_address()
            try:
                stack.enter_context(signpost.running)
            except Timeout:
                raise LabctlError(
                    f"A service for bench {config.name} is running already, at {last}."
                ) from None
            # The same port as last time, so that clients outlive a restart.
            listener = Listener(config.service, host_and_port(last)[1] if last else None)
            stack.callback(listener.close)
            signpost.publish(listener.address)
        bench = stack.enter_context(Bench(config, remote_driver))
        stack.enter_context(Service(bench, listener, config.service.timeout_s))
        yield listener.address


@contextmanager
def serve_device(config: BenchConfig, name: str) -> Iterator[str]:
    """Serves one device, at its address if it has one, for the service that coordinates the bench."""
    with (
        closing(Listener(config.devices().get(name, Endpoint()))) as listener,
        closing(Rack(config, only=[name])) as rack,
        Service(rack, listener, config.service.timeout_s),
    ):
        yield listener.address


@contextmanager
def device_over_wire(config: BenchConfig, name: str) -> Iterator[Any]:
    """One of the bench's devices, driven through a real service on loopback. For contract tests."""
    with serve_device(config, name) as address:
        endpoint = Endpoint(address=address, server_key=config.devices()[name].server_key)
        target = Target(endpoint, f"The service of {name}", "", config.service.timeout_s)
        with closing(connect_device(config, name, target)) as device:
            yield device
