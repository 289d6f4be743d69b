"""A bench's open devices, and the rules that keep the table safe whatever they or their user do."""

import logging
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from operator import methodcaller
from typing import Any

from labctl.devices.checks import (
    NUMBER_RESULTS,
    check_call,
    check_power,
    checked_frame,
    checked_number,
    checked_panel,
)
from labctl.devices.clock import RealClock, VirtualClock
from labctl.devices.config import BenchConfig
from labctl.devices.protocols import BenchContext, DeviceError, DeviceSetup, InterlockTripped
from labctl.devices.registry import Driver, driver_for
from labctl.devices.worker import DeviceWorker, Job, Result
from labctl.errors import LabctlError, did_you_mean
from labctl.files import write_atomically

log = logging.getLogger("labctl")
# Errors are raised to the caller too, so they are printed only where a service asks for its log.
log.addHandler(logging.NullHandler())

WATCH_PERIOD_S = 0.25
# Lets the PC that has a device report a hang before the one that coordinates does.
REMOTE_GRACE_S = 1
LIGHT_SOURCES = ("shutter", "laser")
LIGHT_SWITCHES = ("set_open", "set_emission")


class Rack:
    """Holds all of a bench's devices, or `only` some, which this PC then drives for a rack on another.

    The whole rack reaches a device that has an address through the driver `remote`. It alone watches
    the interlocks and latches a trip, so that a person has one latch to clear.
    """

    def __init__(
        self, config: BenchConfig, *, only: Collection[str] | None = None, remote: Driver | None = None
    ) -> None:
        self.config = config
        clock = VirtualClock(config.state_dir / "clock") if config.simulated else RealClock()
        self.context = BenchContext(config, clock, config.state_dir)
        self._whole = only is None
        for name in set(only or ()) - set(config.devices()):
            raise LabctlError(f"The bench has no device {name!r}.{did_you_mean(name, config.devices())}")
        self.workers = {
            name: self._worker(name, remote) for name in config.devices() if only is None or name in only
        }
        config.state_dir.mkdir(parents=True, exist_ok=True)
        self._latch_file = config.state_dir / "interlock"
        self.interlock: str | None = None
        if self._whole and self._latch_file.exists():
            self.interlock = self._latch_file.read_text("utf-8", "replace") or "an earlier trip"
        # With no shutter only the laser can make the table safe, which a clean stop does not ask of it.
        self._crash_file = config.state_dir / "laser-in-use"
        self._laser_is_shutter = "laser" in self.workers and config.shutter is None
        # A fault that the watch found, and that whoever drives the bench has yet to hear of.
        self._unreported: DeviceError | None = None
        self._shutter_stuck = False
        self._exposure_s = 0.0
        self._closing = threading.Event()
        self._started = False
        try:
            self._start()
        except BaseException as error:
            self.close()
            # The first simulated device builds the whole model, whose settings are not that device's fault.
            if config.simulated and (mistake := _settings_mistake(error)):
                raise mistake from None
            raise
        self._started = True

    def _worker(self, name: str, remote: Driver | None) -> DeviceWorker:
        device = self.config.devices()[name]
        timeout_s = device.timeout_s
        if not (self._whole and device.address):
            driver = driver_for(self.config, name)
        elif self.config.simulated:
            raise LabctlError(f"{name}: a simulated bench is one model, so no device has an address.")
        elif remote is None:
            raise LabctlError(f"{name} is at {device.address}, so this bench needs `labctl serve`.")
        else:
            driver, timeout_s = remote, timeout_s + REMOTE_GRACE_S
        keep_if_sound = name != "camera" and name not in self.config.slms
        opener = partial(driver, DeviceSetup(name, device, self.context))
        return DeviceWorker(name, opener, timeout_s, keep_if_sound)

    def _start(self) -> None:
        self.darken(emergency=self._laser_is_shutter and self._crash_file.exists())
        if self._laser_is_shutter:
            self._crash_file.touch()
        for name in self.workers:
            # A rack must open with its key off, or nobody could reach it to clear the latch.
            with suppress(InterlockTripped):
                self.check(name)
        for name in self.workers:
            if self._whole and (name in LIGHT_SOURCES or name in self.config.slms):
                threading.Thread(target=self._watch, args=[name], name="labctl watch", daemon=True).start()

    def close(self) -> None:
        if self._closing.is_set():
            return
        self._closing.set()
        try:
            self.darken()
        except DeviceError as error:
            self._log(error)
        for worker in reversed(self.workers.values()):
            worker.close()
        if self._laser_is_shutter:
            self._crash_file.unlink(missing_ok=True)
        if isinstance(self.context.clock, VirtualClock):
            self.context.clock.save()

    def run(self, name: str, job: Callable[[Any], Result], extra_s: float = 0, **options: Any) -> Result:
        """Runs `job(driver)` under the device's deadline. If it fails, the table is made safe."""
        try:
            return self.workers[name].run(job, extra_s, **options)
        except DeviceError as error:
            self._fail(error)
            raise

    def check(self, name: str) -> None:
        try:
            self.workers[name].check()
        except DeviceError as error:
            self._fail(error)
            raise

    def call(self, name: str, method: str, argument: Any = None) -> Any:
        """One method or property of a device's protocol."""
        if name not in self.workers:
            raise LabctlError(f"No device here is called {name!r}.{did_you_mean(name, self.workers)}")
        check_call(self.config, name, method, argument)
        if method in LIGHT_SWITCHES and argument:
            return self._let_light_through(name, method)
        if method == "check":
            return self.check(name)
        if method == "capture":
            return self.run(name, _capture, capture_s(self._exposure_s))
        if method == "show":
            argument = checked_panel(self.config, name, argument)
        result = self.run(name, _invocation(method, argument))
        if method == "set_exposure":
            self._exposure_s = result
        return result

    def _let_light_through(self, name: str, method: str) -> None:
        if name == "shutter":
            self.forget_fault()
        self.raise_fault()
        self.check_light()
        if "laser" in self.workers:
            check_power(self.config, self.call("laser", "power_setpoint_w"))
        switch_off = methodcaller(method, False)
        self.run(name, methodcaller(method, True), undo=switch_off)
        # The watch may have darkened the table just before the switch went on.
        if self.interlock or self._unreported or self._closing.is_set():
            self.run(name, switch_off)
            self.raise_fault()

    def check_light(self) -> None:
        """Asks the shutter and the laser for their interlocks, which on a serial line is slow."""
        for name in LIGHT_SOURCES:
            if name in self.workers:
                self.check(name)

    def raise_fault(self) -> None:
        """Raises if the table went dark behind its user's back."""
        fault, self._unreported = self._unreported, None
        if self.interlock:
            raise InterlockTripped(
                f"The bench is latched dark ({self.interlock.rstrip('.')}). "
                "Make the table safe, then run `labctl clear-interlock`."
            )
        if fault:
            raise fault

    def forget_fault(self) -> None:
        """For a user who is about to open the shutter anyway. A fault that lasts is found again."""
        self._unreported = None

    def clear_interlock(self) -> None:
        self.check_light()
        self._latch_file.unlink(missing_ok=True)
        self.interlock = self._unreported = None

    def darken(self, emergency: bool = False) -> None:
        """Closes the shutter. The laser goes off if that fails, or in an emergency with no shutter."""
        if "shutter" not in self.workers:
            if emergency:
                self._laser_off()
            return
        try:
            self.workers["shutter"].run(methodcaller("set_open", False))
        except DeviceError as error:
            self._shutter_stuck = True
            self._laser_off()
            raise DeviceError(f"{error} The shutter may be open.") from error
        self._shutter_stuck = False

    def _laser_off(self) -> None:
        if "laser" in self.workers:
            try:
                self.workers["laser"].run(methodcaller("set_emission", False))
            except DeviceError as error:
                self._log(f"{error} The laser may be on.")

    def _fail(self, error: DeviceError) -> None:
        tripped = isinstance(error, InterlockTripped) and self._whole and not self.interlock
        if tripped:
            self.interlock = str(error)
        self._log(error)
        try:
            self.darken(emergency=True)
        except DeviceError as stuck:
            self._log(stuck)
        if tripped:
            try:
                with write_atomically(self._latch_file) as file:
                    file.write(str(error).encode())
            except OSError as unsaved:
                log.error("The latch will not outlast this service: %s", unsaved)
            # Otherwise the beam would return by itself as the door closes or the key turns.
            self._laser_off()

    def _log(self, error: DeviceError | str) -> None:
        # A failure to start reaches whoever reads the log as an error anyway.
        if self._started:
            log.error("%s", error)

    def _watch(self, name: str) -> None:
        """Each device has a watch of its own, so that one which hangs does not blind the others."""
        failing = False
        while not self._closing.wait(WATCH_PERIOD_S):
            # The rack may close under the watch.
            with suppress(LabctlError):
                try:
                    self.workers[name].check()
                    failing = False
                except DeviceError as error:
                    trips = isinstance(error, InterlockTripped)
                    known = self.interlock if trips else failing and self._unreported
                    failing = True
                    if not known:
                        self._unreported = error
                        self._fail(error)
                        # Again, for a user who opened the shutter just before it closed.
                        self._unreported = None if trips else error
                if name == "shutter" and self._shutter_stuck:
                    self.workers[name].run(methodcaller("set_open", False))
                    self._shutter_stuck = False


def _settings_mistake(error: BaseException | None) -> LabctlError | None:
    while isinstance(error, DeviceError):
        error = error.__cause__
    return error if isinstance(error, LabctlError) else None


def capture_s(exposure_s: float) -> float:
    """What a capture may take beyond the camera's timeout: a driver drains queued frames first."""
    return 8 * exposure_s


def _invocation(method: str, argument: Any) -> Job:
    def invoke(driver: Any) -> Any:
        member = getattr(driver, method)
        if not callable(member):
            return member
        result = member() if argument is None else member(argument)
        return checked_number(result) if method in NUMBER_RESULTS else result

    return invoke


def _capture(camera: Any) -> Any:
    return checked_frame(camera.capture(), tuple(camera.shape), camera.saturation_level)
