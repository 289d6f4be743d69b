"""A device's methods on the wire, the only place where they go by name.

Both ends read the names, arguments and results from the device protocols, so a new method needs no line here.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, get_type_hints

import numpy as np
from pydantic import TypeAdapter

from labctl.array_files import Array
from labctl.devices.checks import checked_argument, checked_levels
from labctl.devices.config import BenchConfig
from labctl.devices.protocols import INSTRUMENT_KINDS, Device, DeviceError, Levels, Slm
from labctl.errors import LabctlError, did_you_mean
from labctl.service import messages
from labctl.service.session import Session


@dataclass(frozen=True)
class Member:
    """A method or property of a device protocol."""

    is_property: bool
    signature: inspect.Signature
    # bool, float or np.ndarray; or NoneType for a member that takes no argument.
    argument_type: type
    # None where the result travels as an array.
    result: TypeAdapter[Any] | None


@cache
def members_of(device_name: str) -> dict[str, Member]:
    """Returns what may be asked of a device over the wire: its whole protocol but for `close`."""
    members = {}
    for name, declared in inspect.getmembers(INSTRUMENT_KINDS.get(device_name, Slm)):
        if name.startswith("_") or name == "close":
            continue
        function: Any = declared.fget if isinstance(declared, property) else declared
        hints = get_type_hints(function)
        result_type = hints.pop("return")
        argument_type = next(iter(hints.values()), type(None))
        members[name] = Member(
            is_property=isinstance(declared, property),
            signature=inspect.signature(function),
            argument_type=np.ndarray if argument_type == Levels else argument_type,
            result=None if result_type == Levels else TypeAdapter(result_type),
        )
    return members


def answer_call(devices: Mapping[str, Device], call: messages.Call, arrays: list[Array]) -> Any:
    """Does what a `call` request asks, and returns the result.

    Raises:
        LabctlError: The device, the method or the type of the argument is not in the protocols.
    """
    if call.device not in devices:
        raise LabctlError(f"No device here is called {call.device!r}.{did_you_mean(call.device, devices)}")
    member = members_of(call.device).get(call.method)
    if member is None:
        raise LabctlError(f"{call.device} has no operation {call.method!r}.")
    argument = arrays[0] if arrays else call.argument
    if not isinstance(argument, member.argument_type):
        raise DeviceError(f"{call.device}: {call.method} cannot take {str(argument)[:40]!r}.")
    found = getattr(devices[call.device], call.method)
    if member.is_property:
        return found
    return found() if argument is None else found(argument)


class RemoteDevice:
    """Implements the protocol of the device `name` by asking the service that has it.

    Args:
        config: The bench.
        name: The device's name in the bench file.
        session: The lease under which to ask.
        on_close: What `close` does. By default it does nothing, since the service owns the device.
    """

    def __init__(
        self, config: BenchConfig, name: str, session: Session, on_close: Callable[[], None] | None = None
    ) -> None:
        self._config = config
        self._name = name
        self._session = session
        self._on_close = on_close

    def close(self) -> None:
        """Runs `on_close`, if one was given."""
        if self._on_close:
            self._on_close()

    def __dir__(self) -> list[str]:
        return [*members_of(self._name), "close"]

    def __getattr__(self, method: str) -> Any:
        if method.startswith("_") or method not in members_of(self._name):
            raise AttributeError(f"This kind of device has no {method!r}.")
        member = members_of(self._name)[method]

        def call(*arguments: Any, **keywords: Any) -> Any:
            _, *given = member.signature.bind(self, *arguments, **keywords).args
            return self._ask(method, member, *given)

        return call() if member.is_property else call

    def _ask(self, method: str, member: Member, given: Any = None) -> Any:
        arrays = []
        argument: bool | float | None = None
        if member.argument_type is np.ndarray:
            arrays.append(checked_levels(self._config, self._name, given))
        elif member.argument_type is float:
            argument = checked_argument(self._name, given)
        elif member.argument_type is bool:
            argument = bool(given)
        reply = self._session.ask(messages.Call(device=self._name, method=method, argument=argument), arrays)
        if member.result is None:
            return reply.arrays[0]
        return member.result.validate_python(reply.body.value)
