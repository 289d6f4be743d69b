"""Each kind of device under the bench's rules: arguments and answers are checked, and a failure darkens."""

from collections.abc import Callable, Collection
from typing import Generic, NamedTuple

from labctl.devices.batches import UNNAMED, new_acquisition_id
from labctl.devices.checks import (
    check_frame_periods,
    check_power,
    checked_argument,
    checked_frame,
    checked_number,
    checked_panel,
)
from labctl.devices.config import BenchConfig
from labctl.devices.control import Pattern
from labctl.devices.device_set import LASER_CALL_S, DeviceSet
from labctl.devices.displays import Displays
from labctl.devices.protocols import (
    Camera,
    Device,
    DeviceError,
    Laser,
    Levels,
    PowerMeter,
    Shutter,
    Slm,
    Stage,
)
from labctl.devices.registry import Driver
from labctl.devices.safety import SafetyMonitor
from labctl.devices.worker import DeviceWorker, Kind, Result
from labctl.errors import LabctlError

# A driver drains its queued frames first, so a capture may take this many exposures.
EXPOSURES_A_CAPTURE = 8


class OpenDevices:
    """A bench's devices, open and under its safety rules. The arguments are those of `DeviceSet`.

    The table is darkened first. If a device then fails to open, all are closed and `DeviceError` is raised.
    """

    def __init__(
        self, config: BenchConfig, only: Collection[str] | None = None, remote: Driver | None = None
    ) -> None:
        devices = DeviceSet(config, only, remote)
        self.config = config
        self.context = devices.context
        self.unguarded = devices
        self._opened_at_s = self.context.clock.now_s()
        self._unnamed_readings = 0
        self.safety = SafetyMonitor(devices)
        self.displays = Displays(devices, self.safety)
        self.shutter = GuardedShutter(devices.shutter, self) if devices.shutter else None
        self.laser = GuardedLaser(devices.laser, self) if devices.laser else None
        self.camera = GuardedCamera(devices.camera, self) if devices.camera else None
        self.stage = GuardedStage(devices.stage, self) if devices.stage else None
        self.meter = GuardedMeter(devices.meter, self) if devices.meter else None
        self.slms = {name: GuardedSlm(worker, self) for name, worker in devices.slms.items()}
        every = (self.shutter, self.laser, self.camera, self.stage, self.meter, *self.slms.values())
        self.by_name: dict[str, Device] = {device.worker.name: device for device in every if device}
        try:
            self.safety.start()
        except BaseException as error:
            self.close()
            # The first simulated device builds the whole model, whose settings are not that device's fault.
            if config.simulated and (mistake := _settings_mistake(error)):
                raise mistake from None
            raise

    def close(self) -> None:
        """Darkens the table, and then closes every device. It is safe to call twice."""
        self.safety.stop()
        self.unguarded.close()

    def begin_reading(self, acquisition_id: str = UNNAMED) -> None:
        """Tells the drivers the name of the next frame or power reading, which seeds simulated noise.

        One that the caller did not name is counted instead. So a repeat has other noise, and yet the same
        commands in a new workspace give the same results.
        """
        if acquisition_id.startswith(UNNAMED):
            self._unnamed_readings += 1
            acquisition_id = f"{UNNAMED}{self._opened_at_s:.3f}/{self._unnamed_readings}"
        self.context.acquisition_id = acquisition_id


class GuardedDevice(Generic[Kind]):
    """Implements `Device`. Any call that fails makes the table safe, and raises `DeviceError`."""

    def __init__(self, worker: DeviceWorker[Kind], devices: OpenDevices) -> None:
        self.worker = worker
        self._devices = devices
        self._safety = devices.safety

    def identity(self) -> dict[str, str]:
        """Returns what the device says about itself, as text."""
        identity = self._run(lambda device: dict(device.identity()))
        return {str(key): str(value) for key, value in identity.items()}

    def check(self) -> None:
        """Raises `DeviceError` if the device is not fit for use."""
        self._safety.check(self.worker)

    def close(self) -> None:
        """Does nothing, because only whoever opened the bench closes its devices."""

    def _run(self, job: Callable[[Kind], Result], extra_s: float = 0) -> Result:
        with self._safety.guard():
            return self.worker.run(job, extra_s)


class GuardedSlm(GuardedDevice[Slm]):
    """Implements `Slm`, and keeps the bench's account of what is shown true."""

    def show(self, levels: Levels) -> None:
        """Shows grey levels of the panel's whole shape, in place of every pattern on it."""
        name = self.worker.name
        whole = Pattern(name, checked_panel(self._devices.config, name, levels))
        self._devices.displays.draw(new_acquisition_id(), whole)
        self._devices.displays.send()


class ExposureSetting(NamedTuple):
    """An exposure that a camera was given. It holds until the camera's count of failures changes."""

    asked_s: float
    achieved_s: float
    failures: int


class GuardedCamera(GuardedDevice[Camera]):
    """Implements `Camera`, and refuses an exposure that is not a whole number of the panels' frames."""

    setting: ExposureSetting | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and columns of every frame."""
        rows, columns = self._run(lambda camera: camera.shape)
        return int(rows), int(columns)

    @property
    def saturation_level(self) -> int:
        """The highest count that a pixel can have."""
        return self._run(lambda camera: int(camera.saturation_level))

    @property
    def exposure_range_s(self) -> tuple[float, float]:
        """The shortest and the longest exposure, in seconds."""
        shortest_s, longest_s = self._run(lambda camera: camera.exposure_range_s)
        return float(shortest_s), float(longest_s)

    def set_exposure(self, exposure_s: float) -> float:
        """Sets the exposure, in seconds, and returns the one achieved."""
        asked_s = checked_argument("camera", exposure_s)
        check_frame_periods(self._devices.config, asked_s, "An exposure of")
        self.setting = None
        failures = self.worker.failures
        achieved_s = self._run(lambda camera: checked_number(camera.set_exposure(asked_s)))
        check_frame_periods(self._devices.config, achieved_s, "The camera's nearest exposure of")
        self.setting = ExposureSetting(asked_s, achieved_s, failures)
        return achieved_s

    def capture(self) -> Levels:
        """Returns one frame of raw counts, without waiting for any SLM to settle."""

        def capture(camera: Camera) -> Levels:
            return checked_frame(camera.capture(), camera.shape, camera.saturation_level)

        self._devices.begin_reading()
        exposure_s = self.setting.achieved_s if self.setting else 0
        return self._run(capture, EXPOSURES_A_CAPTURE * exposure_s)


class GuardedShutter(GuardedDevice[Shutter]):
    """Implements `Shutter`. It opens only when the safety monitor allows light."""

    def set_open(self, is_open: bool) -> None:
        """Opens or closes the shutter. Closing is always allowed."""
        if is_open:
            # An SLM that failed may be showing the desktop.
            self._devices.displays.send()
            self._safety.forget_fault()
            self._safety.let_light_through(self.worker, lambda shutter, state: shutter.set_open(state))
        else:
            self._run(lambda shutter: shutter.set_open(False))

    def is_open(self) -> bool:
        """Returns whether the beam can pass."""
        return self._run(lambda shutter: bool(shutter.is_open()))


class GuardedLaser(GuardedDevice[Laser]):
    """Implements `Laser`. It starts only when the safety monitor allows light, and keeps to its ceiling."""

    def set_emission(self, on: bool) -> None:
        """Switches the beam on or off. Switching off is always allowed."""
        if on:
            warm_up_s = max(self._devices.config.devices()["laser"].timeout_s - LASER_CALL_S, 0)
            self._safety.let_light_through(self.worker, lambda laser, on: laser.set_emission(on), warm_up_s)
        else:
            self._run(lambda laser: laser.set_emission(False))

    def is_emitting(self) -> bool:
        """Returns whether the beam is on."""
        return self._run(lambda laser: bool(laser.is_emitting()))

    def set_power(self, power_w: float) -> None:
        """Sets the power, in watts. Raises `DeviceError` if it is above `max_power_mw`."""
        power_w = checked_argument("laser", power_w)
        check_power(self._devices.config, power_w)
        self._run(lambda laser: laser.set_power(power_w))

    def power_setpoint_w(self) -> float:
        """Returns the power that is set, in watts."""
        return self._run(lambda laser: checked_number(laser.power_setpoint_w()))


class GuardedStage(GuardedDevice[Stage]):
    """Implements `Stage`."""

    @property
    def travel_m(self) -> tuple[float, float]:
        """The lowest and the highest position, in metres."""
        nearest_m, farthest_m = self._run(lambda stage: stage.travel_m)
        return float(nearest_m), float(farthest_m)

    def home(self) -> None:
        """Finds the stage's reference position."""
        self._run(lambda stage: stage.home())

    def move_to(self, position_m: float) -> None:
        """Moves to a position, in metres, and returns once the stage has stopped."""
        position_m = checked_argument("stage", position_m)
        self._run(lambda stage: stage.move_to(position_m))

    def position_m(self) -> float:
        """Returns the present position, in metres."""
        return self._run(lambda stage: checked_number(stage.position_m()))


class GuardedMeter(GuardedDevice[PowerMeter]):
    """Implements `PowerMeter`."""

    def read_w(self) -> float:
        """Returns a new reading, in watts."""
        self._devices.begin_reading()
        return self._run(lambda meter: checked_number(meter.read_w()))

    def zero(self) -> None:
        """Takes the present reading as dark."""
        self._run(lambda meter: meter.zero())


def _settings_mistake(error: BaseException | None) -> LabctlError | None:
    while isinstance(error, DeviceError):
        error = error.__cause__
    return error if isinstance(error, LabctlError) else None
