"""The driver of any device that another PC serves."""

from functools import partial
from typing import Any

from labctl.devices.config import BenchConfig
from labctl.devices.protocols import DeviceSetup
from labctl.service.client import require_same
from labctl.service.device_calls import RemoteDevice
from labctl.service.link import Target
from labctl.service.messages import State
from labctl.service.session import Session


def connect_device(config: BenchConfig, name: str, target: Target) -> RemoteDevice:
    """Returns the device `name` of the service at `target`, whose lease is held until it is closed."""

    def of_device(settings: dict[str, Any]) -> dict[str, Any]:
        return {name: settings.get("slms", {}).get(name) or settings.get(name)}

    def verify(state: State) -> None:
        require_same(target, of_device(config.portable()), of_device(state.settings))

    session = Session(target, verify)
    return RemoteDevice(config, name, session, on_close=partial(session.close, quietly=True))


def remote_driver(setup: DeviceSetup[Any]) -> RemoteDevice:
    """Opens a device that has an address in the bench file, as a driver's constructor would."""
    config = setup.bench.config
    remedy = (
        f"On its PC, with its copy of the bench file, run `{config.command('serve', '--only', setup.name)}`."
    )
    target = Target(setup.config, "Its service", remedy, config.service.timeout_s)
    return connect_device(config, setup.name, target)
