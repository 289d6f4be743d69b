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
    """A device failed, missed its deadline, or may not be given a value."""


class InterlockTripped(DeviceError):
    """An interlock is open or a key is off. The bench stays dark until a person clears it."""


class DisplayChanged(DeviceError):
    """What the panel shows is no longer known, so frames taken since the last check are void."""


class SwitchedOff(LabctlError):
    """Somebody ran `labctl laser off`. It is no device's fault, and no program should try to undo it."""


class Clock(Protocol):
    """The bench's time. A driver waits on it, so that a simulated bench need not really wait."""

    def now_s(self) -> float:
        """Returns the seconds since an arbitrary start."""

    def sleep(self, duration_s: float) -> None:
        """Waits for at least `duration_s` seconds."""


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
    """What a driver's constructor is given: the device's name, its table in the file, and its bench."""

    name: str
    config: Config
    bench: BenchContext

    def options(self, model: type[Options]) -> Options:
        """The device's `options` table, checked against the driver's own settings."""
        return model.parse(self.config.options, f"options of {self.name}")


class Device(Protocol):
    """What every driver offers, whatever its kind."""

    def identity(self) -> dict[str, str]:
        """Model, serial number, firmware and library versions, as far as known. Stored with results."""

    def check(self) -> None:
        """Raises if the device is not fit for use. Called often, so it changes nothing and is quick."""

    def close(self) -> None:
        """Releases the device. Safe to call twice."""


class Slm(Device, Protocol):
    """A panel that shows grey levels: a phase or amplitude SLM, or a DMD."""

    def show(self, levels: Levels) -> None:
        """Returns once the panel has the frame; the bench then waits for it to settle.

        `levels` has the panel's shape, as uint8 up to 8 bits and uint16 above. It may be read-only, and
        the caller reuses it.
        """


class Camera(Device, Protocol):
    """A monochrome camera whose counts are proportional to the light."""

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and columns of every frame."""

    @property
    def saturation_level(self) -> int:
        """The highest count that the pixel format can hold."""

    @property
    def exposure_range_s(self) -> tuple[float, float]:
        """The shortest and the longest exposure, in seconds."""

    def set_exposure(self, exposure_s: float) -> float:
        """Sets the exposure, in seconds, and returns the nearest one that the camera achieves."""

    def capture(self) -> Levels:
        """A frame whose exposure began after this call did. The array belongs to the caller."""


class Shutter(Device, Protocol):
    """A shutter that blocks the whole beam."""

    def set_open(self, is_open: bool) -> None:
        """Opens or closes the shutter, and returns once the state is confirmed."""

    def is_open(self) -> bool:
        """Returns whether the beam can pass."""


class Laser(Device, Protocol):
    """A laser whose emission and power can be set."""

    def set_emission(self, on: bool) -> None:
        """Switches the beam on or off, and returns once the laser has done so."""

    def is_emitting(self) -> bool:
        """Returns whether the beam is on."""

    def set_power(self, power_w: float) -> None:
        """Sets the power, in watts. It does not switch the beam on."""

    def power_setpoint_w(self) -> float:
        """Returns the power that is set, in watts, whether or not the beam is on."""


class Stage(Device, Protocol):
    """A stage that carries the camera along the beam."""

    @property
    def travel_m(self) -> tuple[float, float]:
        """The lowest and the highest position, in metres."""

    def home(self) -> None:
        """Finds the stage's reference position, and returns once it has stopped."""

    def move_to(self, position_m: float) -> None:
        """Moves to a position, in metres, and returns once the stage has stopped there."""

    def position_m(self) -> float:
        """Returns the present position, in metres."""


class PowerMeter(Device, Protocol):
    """A meter that reads a sample of the beam."""

    def read_w(self) -> float:
        """Returns a new reading in watts, at the bench's wavelength."""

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
