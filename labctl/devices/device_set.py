"""The devices of one bench, each behind a worker that opens it when it is first used."""

from collections.abc import Collection
from contextlib import suppress
from functools import partial
from typing import Any

from labctl.devices.clock import RealClock, VirtualClock
from labctl.devices.config import BenchConfig, DeviceConfig
from labctl.devices.protocols import BenchContext, Camera, DeviceSetup, Laser, PowerMeter, Shutter, Slm, Stage
from labctl.devices.registry import Driver, driver_for
from labctl.devices.worker import Deadlines, DeviceWorker
from labctl.errors import LabctlError, did_you_mean

# Vendors' libraries for panels and cameras can take most of a minute to start.
SLOW_OPEN_S = 90
# A laser's own timeout allows for warming up. Nothing else that it does takes that long.
LASER_CALL_S = 60
# Lets the PC that has a device report a hang before the one that coordinates does.
REMOTE_GRACE_S = 1
SIMULATOR_S = 600
SIMULATOR_LATE = (
    "the simulator did not finish in {timeout_s:.3g} s. "
    "Lower neurons or samples_per_pixel, or raise timeout_s."
)


class DeviceSet:
    """Holds a bench's devices, and applies no rules to them. A device that it lacks is None.

    Args:
        config: The bench.
        only: The devices to hold, if this PC drives just some for a service on another.
        remote: The driver for any device that has an address. It is needed only without `only`.

    Raises:
        LabctlError: A device or a driver is unknown. Nothing has been opened by then.
    """

    def __init__(
        self, config: BenchConfig, only: Collection[str] | None = None, remote: Driver | None = None
    ) -> None:
        self.config = config
        self.is_whole = only is None
        for name in only or ():
            if name not in config.devices():
                raise LabctlError(f"The bench has no device {name!r}.{did_you_mean(name, config.devices())}")
        state_dir = config.state_dir
        with suppress(OSError):
            state_dir.mkdir(parents=True, exist_ok=True)
        clock = VirtualClock(state_dir / "clock") if config.simulated else RealClock()
        self.context = BenchContext(config, clock, state_dir)
        self.workers: dict[str, DeviceWorker[Any]] = {}
        for name, device in config.devices().items():
            if only is None or name in only:
                self.workers[name] = self._worker(name, device, remote)
        self.shutter: DeviceWorker[Shutter] | None = self.workers.get("shutter")
        self.laser: DeviceWorker[Laser] | None = self.workers.get("laser")
        self.camera: DeviceWorker[Camera] | None = self.workers.get("camera")
        self.stage: DeviceWorker[Stage] | None = self.workers.get("stage")
        self.meter: DeviceWorker[PowerMeter] | None = self.workers.get("meter")
        self.slms: dict[str, DeviceWorker[Slm]] = {
            name: worker for name, worker in self.workers.items() if name in config.slms
        }

    def faults(self) -> dict[str, str]:
        """Returns the cause for each device whose latest call failed."""
        return {name: fault for name, worker in self.workers.items() if (fault := worker.fault)}

    def close(self) -> None:
        """Closes every driver, the laser's and the shutter's last."""
        for worker in reversed(self.workers.values()):
            worker.close()
        if isinstance(self.context.clock, VirtualClock):
            self.context.clock.save()

    def _worker(self, name: str, device: DeviceConfig, remote: Driver | None) -> DeviceWorker[Any]:
        call_s = min(device.timeout_s, LASER_CALL_S) if name == "laser" else device.timeout_s
        if not (self.is_whole and device.address):
            driver = driver_for(self.config, name)
        elif self.config.simulated:
            raise LabctlError(f"{name}: a simulated bench is one model, so no device has an address.")
        elif remote is None:
            serve = self.config.command("serve")
            raise LabctlError(f"{name} is at {device.address}, so this bench needs `{serve}`.")
        else:
            driver = remote
            call_s += REMOTE_GRACE_S
        is_video = name == "camera" or name in self.config.slms
        if device.driver.startswith("sim-"):
            # Whichever device opens first builds the whole optical model.
            if device.timeout_s == type(device).model_fields["timeout_s"].default:
                call_s = SIMULATOR_S
            deadlines = Deadlines(call_s, open_s=SIMULATOR_S, message=SIMULATOR_LATE)
        else:
            deadlines = Deadlines(call_s, open_s=max(call_s, SLOW_OPEN_S) if is_video else call_s)
        open_driver = partial(driver, DeviceSetup(name, device, self.context))
        return DeviceWorker(name, open_driver, deadlines, keep_if_sound=not is_video)
