"""Starting services in this process."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from labctl.devices.address import Endpoint, host_and_port
from labctl.devices.bench import Bench
from labctl.devices.config import BenchConfig
from labctl.devices.guarded import OpenDevices
from labctl.devices.served import ServiceRecord, ServiceSlot
from labctl.devices.switch_off_notes import ASKED, read_note
from labctl.errors import LabctlError, did_you_mean
from labctl.service.link import Target
from labctl.service.remote_device import connect_device, remote_driver
from labctl.service.server import Service
from labctl.service.sockets import Listener


@contextmanager
def listening(config: BenchConfig, slot: ServiceSlot, endpoint: Endpoint) -> Iterator[Listener]:
    """Listens at `endpoint`, and tells the workspace so. Raises `LabctlError` if the slot is taken."""
    with ExitStack() as stack:
        with slot.turn():
            last = slot.record()
            last_address = last.service.address if last else None
            if not slot.take():
                raise LabctlError(f"A service for bench {config.name} is running already, at {last_address}.")
            stack.callback(slot.release)
            # The same port as last time, so that clients outlive a restart.
            last_port = host_and_port(last_address)[1] if last_address else None
            listener = stack.enter_context(closing(Listener(endpoint, last_port)))
            address = listener.address.replace("//0.0.0.0:", "//127.0.0.1:")
            slot.publish(ServiceRecord.of(config, address, endpoint.server_key))
        yield listener


@contextmanager
def serve_bench(config: BenchConfig) -> Iterator[str]:
    """Serves in the background, and yields the address. Clients of this workspace find it by themselves."""
    config = config.in_workspace()
    with _serving(config, ServiceSlot.of_bench(config), config.service, only=None) as address:
        yield address


@contextmanager
def serve_device(config: BenchConfig, name: str) -> Iterator[str]:
    """Serves one device, at its address if it has one, for the service that coordinates the bench."""
    config = config.in_workspace()
    if name not in config.devices():
        raise LabctlError(f"The bench has no device {name!r}.{did_you_mean(name, config.devices())}")
    with _serving(config, ServiceSlot.of_device(config, name), config.devices()[name], only=name) as address:
        yield address


@contextmanager
def _serving(config: BenchConfig, slot: ServiceSlot, endpoint: Endpoint, only: str | None) -> Iterator[str]:
    earlier_note = read_note(config.state_dir / ASKED)
    with ExitStack() as stack:
        listener = stack.enter_context(listening(config, slot, endpoint))
        served = OpenDevices(config, only=[only]) if only else Bench(config, remote_driver)
        stack.callback(served.close)
        service = Service(served, listener, config.service.timeout_s)
        # Nobody answered while the devices were opening, which can take minutes.
        if read_note(config.state_dir / ASKED) != earlier_note:
            service.safety.switch_off("`labctl laser off`, while the service was starting")
        stack.enter_context(service)
        yield listener.address


@contextmanager
def device_over_wire(config: BenchConfig, name: str) -> Iterator[Any]:
    """One of the bench's devices, driven through a real service on loopback. For contract tests."""
    with serve_device(config, name) as address:
        endpoint = Endpoint(address=address, server_key=config.devices()[name].server_key)
        target = Target(endpoint, f"The service of {name}", "", config.service.timeout_s)
        with closing(connect_device(config, name, target)) as device:
            yield device
