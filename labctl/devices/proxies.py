"""The device protocols over one function, which may lead to a driver's thread or to another PC."""

from collections.abc import Callable
from typing import Any

from labctl.devices.config import BenchConfig
from labctl.devices.protocols import Levels

# Takes a device's name, a method's name and that method's argument, if it has one.
Call = Callable[..., Any]


class DeviceProxy:
    def __init__(self, name: str, call: Call, close: Callable[[], None] | None = None) -> None:
        self._name = name
        self._call = call
        self._close = close

    def identity(self) -> dict[str, str]:
        return {str(key): str(value) for key, value in self._call(self._name, "identity").items()}

    def check(self) -> None:
        self._call(self._name, "check")

    def close(self) -> None:
        """Only whoever opened a device closes it, so on a bench's devices this does nothing."""
        if self._close:
            self._close()


class SlmProxy(DeviceProxy):
    def show(self, levels: Levels) -> None:
        self._call(self._name, "show", levels)


class CameraProxy(DeviceProxy):
    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self._call(self._name, "shape")
        return int(rows), int(columns)

    @property
    def saturation_level(self) -> int:
        return int(self._call(self._name, "saturation_level"))

    @property
    def exposure_range_s(self) -> tuple[float, float]:
        shortest_s, longest_s = self._call(self._name, "exposure_range_s")
        return float(shortest_s), float(longest_s)

    def set_exposure(self, exposure_s: float) -> float:
        return float(self._call(self._name, "set_exposure", float(exposure_s)))

    def capture(self) -> Levels:
        frame: Levels = self._call(self._name, "capture")
        return frame


class ShutterProxy(DeviceProxy):
    def set_open(self, is_open: bool) -> None:
        self._call(self._name, "set_open", bool(is_open))

    def is_open(self) -> bool:
        return bool(self._call(self._name, "is_open"))


class LaserProxy(DeviceProxy):
    def set_emission(self, on: bool) -> None:
        self._call(self._name, "set_emission", bool(on))

    def is_emitting(self) -> bool:
        return bool(self._call(self._name, "is_emitting"))

    def set_power(self, power_w: float) -> None:
        self._call(self._name, "set_power", float(power_w))

    def power_setpoint_w(self) -> float:
        return float(self._call(self._name, "power_setpoint_w"))


class StageProxy(DeviceProxy):
    @property
    def travel_m(self) -> tuple[float, float]:
        nearest_m, farthest_m = self._call(self._name, "travel_m")
        return nearest_m, farthest_m

    def home(self) -> None:
        self._call(self._name, "home")

    def move_to(self, position_m: float) -> None:
        self._call(self._name, "move_to", float(position_m))

    def position_m(self) -> float:
        return float(self._call(self._name, "position_m"))


class MeterProxy(DeviceProxy):
    def read_w(self) -> float:
        return float(self._call(self._name, "read_w"))

    def zero(self) -> None:
        self._call(self._name, "zero")


_INSTRUMENTS: dict[str, type[DeviceProxy]] = {
    "camera": CameraProxy,
    "shutter": ShutterProxy,
    "laser": LaserProxy,
    "stage": StageProxy,
    "meter": MeterProxy,
}


def proxy_type(name: str) -> type[DeviceProxy]:
    return _INSTRUMENTS.get(name, SlmProxy)


class Instruments:
    """The device attributes of `BenchControl`."""

    def __init__(self, config: BenchConfig, call: Call) -> None:
        self.slms = {name: SlmProxy(name, call) for name in config.slms}
        self.camera = CameraProxy("camera", call)
        self.shutter = ShutterProxy("shutter", call) if config.shutter else None
        self.laser = LaserProxy("laser", call) if config.laser else None
        self.stage = StageProxy("stage", call) if config.stage else None
        self.meter = MeterProxy("meter", call) if config.meter else None
