"""What a driver must offer. A driver is a class whose constructor takes a `DeviceSetup` and opens the device.

Drivers deal in integer grey levels and SI units. One driver's methods, its constructor included, are all
called on one thread. They raise `DeviceError`; the bench adds the device's name. A driver with no
instrument behind it says so with the class attribute `simulated = True`.
"""

import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from labctl.devices.config import BenchConfig, DeviceConfig
from labctl.errors import LabctlError
from labctl.settings import Settings

Levels = NDArray[np.uint8 | np.uint16]
Config = TypeVar("Config", bound=DeviceConfig, covariant=True)
Options = TypeVar("Options", bound=Settings)


class DeviceError(LabctlError):
    pass


class InterlockTripped(DeviceError):
    """An interlock is open or a key is off. The bench stays dark until a person clears it."""


class DisplayChanged(DeviceError):
    """What the panel shows is no longer known, so frames taken since the last check are void."""


class Clock(Protocol):
    def now_s(self) -> float: ...

    def sleep(self, duration_s: float) -> None: ...


@dataclass
class BenchContext:
    """What the devices of one open bench have in common."""

    config: BenchConfig
    clock: Clock
    # A folder of this bench's own, for what must outlive the process.
    state_dir: Path
    # Names the exposure being taken. Simulated noise is seeded by it.
    acquisition_id: str = ""
    # For drivers that share one connection or one optical model.
    shared: dict[str, Any] = field(default_factory=dict)
    # Set while the bench waits to switch the laser off. A driver that waits for a start should give up.
    switch_off_asked: threading.Event = field(default_factory=threading.Event)


@dataclass(frozen=True)
class DeviceSetup(Generic[Config]):
    name: str
    config: Config
    bench: BenchContext

    def options(self, model: type[Options]) -> Options:
        """The device's `options` table, checked against the driver's own settings."""
        return model.parse(self.config.options, f"options of {self.name}")


class Device(Protocol):
    def identity(self) -> dict[str, str]:
        """Model, serial number, firmware and library versions, as far as known. Stored with results."""

    def check(self) -> None:
        """Raises if the device is not fit for use. Called often, so it changes nothing and is quick."""

    def close(self) -> None:
        """Releases the device. Safe to call twice."""


class Slm(Device, Protocol):
    def show(self, levels: Levels) -> None:
        """Returns once the panel has the frame; the bench then waits for it to settle.

        `levels` has the panel's shape, as uint8 up to 8 bits and uint16 above. It may be read-only, and
        the caller reuses it.
        """


class Camera(Device, Protocol):
    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def saturation_level(self) -> int:
        """The highest count that the pixel format can hold."""

    @property
    def exposure_range_s(self) -> tuple[float, float]: ...

    def set_exposure(self, exposure_s: float) -> float:
        """Returns the exposure achieved."""

    def capture(self) -> Levels:
        """A frame whose exposure began after this call did. The array belongs to the caller."""


class Shutter(Device, Protocol):
    def set_open(self, is_open: bool) -> None:
        """Returns once the state is confirmed."""

    def is_open(self) -> bool: ...


class Laser(Device, Protocol):
    def set_emission(self, on: bool) -> None: ...

    def is_emitting(self) -> bool: ...

    def set_power(self, power_w: float) -> None: ...

    def power_setpoint_w(self) -> float: ...


class Stage(Device, Protocol):
    @property
    def travel_m(self) -> tuple[float, float]: ...

    def home(self) -> None: ...

    def move_to(self, position_m: float) -> None:
        """Returns once the stage has stopped there."""

    def position_m(self) -> float: ...


class PowerMeter(Device, Protocol):
    def read_w(self) -> float:
        """A new reading, at the bench's wavelength."""

    def zero(self) -> None:
        """Takes the present reading as dark. The beam must be blocked."""


# The protocol of each device that has a table of its own in the bench file. Any other device is an SLM.
INSTRUMENT_KINDS: dict[str, type] = {
    "shutter": Shutter,
    "laser": Laser,
    "camera": Camera,
    "stage": Stage,
    "meter": PowerMeter,
}
