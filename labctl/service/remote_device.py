"""The driver of any device that another PC serves."""

from functools import partial
from typing import Any

from labctl.devices.checks import checked_levels
from labctl.devices.config import BenchConfig
from labctl.devices.protocols import DeviceSetup
from labctl.devices.proxies import proxy_type
from labctl.service.client import require_same
from labctl.service.link import Target
from labctl.service.messages import State
from labctl.service.session import Session


def connect_device(config: BenchConfig, name: str, target: Target) -> Any:
    """The device's protocol, under that service's lease until it is closed."""

    def own(settings: dict[str, Any]) -> dict[str, Any]:
        return {name: settings.get("slms", {}).get(name) or settings.get(name)}

    def verify(state: State) -> None:
        require_same(target, own(config.portable()), own(state.settings))

    def call(device: str, method: str, argument: Any = None) -> Any:
        if method == "show":
            argument = checked_levels(config, device, argument)
        return session.call(device, method, argument)

    session = Session(target, verify)
    return proxy_type(name)(name, call, partial(session.close, quietly=True))


def remote_driver(setup: DeviceSetup[Any]) -> Any:
    config = setup.bench.config
    remedy = f"On its PC, run `labctl serve --bench FILE --only {setup.name}`."
    return connect_device(
        config, setup.name, Target(setup.config, "Its service", remedy, config.service.timeout_s)
    )
