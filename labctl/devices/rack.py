"""One device by itself, for `labctl doctor`."""

from collections.abc import Collection
from typing import Any

from labctl.devices.config import BenchConfig
from labctl.devices.guarded import OpenDevices


class Rack(OpenDevices):
    def __init__(self, config: BenchConfig, only: Collection[str]) -> None:
        super().__init__(config, only)

    def call(self, name: str, method: str) -> Any:
        return getattr(self.by_name[name], method)()
