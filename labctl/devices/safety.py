"""The rules that keep a table safe, whatever its devices or their user do.

Every path darkens first. Only then does it write to the disk or the log, and the log never blocks.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum
from typing import TypeVar

from labctl.devices.checks import check_power, checked_number
from labctl.devices.device_set import DeviceSet
from labctl.devices.log import log
from labctl.devices.protocols import Device, DeviceError, InterlockTripped, Laser, Shutter, SwitchedOff
from labctl.devices.switch_off_notes import OBEYED, leave_note, new_note, read_note
from labctl.devices.worker import DeviceWorker
from labctl.errors import LabctlError
from labctl.files import write_file

WATCH_PERIOD_S = 0.25
LightSource = TypeVar("LightSource", Shutter, Laser)


class SafetyState(IntEnum):
    """Whether light is allowed. A state never gives way to a lower one, except where it is ended."""

    READY = 0
    # A watch has darkened the table. It ends when the bench's user has been told.
    FAULTED = 1
    # Somebody ran `labctl laser off`. It ends when another client takes the lease.
    SWITCHED_OFF = 2
    # An interlock has tripped. It ends only when a person clears it, and outlasts a restart.
    LATCHED = 3


class SafetyMonitor:
    """Darkens the table when a device fails, and decides whether light may be let through.

    Any thread may call any method. Only the monitor of a whole bench watches the devices and latches a trip,
    so that a person has one latch to clear.
    """

    def __init__(self, devices: DeviceSet) -> None:
        self._devices = devices
        self._config = devices.config
        self._light_sources = [worker for worker in (devices.shutter, devices.laser) if worker]
        # Guards the state and its cause. It is never held while a device, the disk or the log is used.
        self._lock = threading.Lock()
        self._state = SafetyState.READY
        self._cause = LabctlError()
        self._latch_file = devices.context.state_dir / "interlock"
        self._latch_file_lock = threading.Lock()
        # With no shutter only the laser can make the table safe, which a clean stop does not ask of it.
        self._laser_is_shutter = devices.laser is not None and self._config.shutter is None
        self._crash_file = devices.context.state_dir / "laser-in-use"
        self._note_file = devices.context.state_dir / OBEYED
        # Who last ran `labctl laser off`, and when. Unlike the state, it outlasts leases and restarts.
        self.last_switch_off: str | None = None
        self._shutter_is_stuck = False
        self._started = False
        self._stopping = threading.Event()

    @property
    def interlock(self) -> str | None:
        """What tripped the interlock, for as long as the trip is latched."""
        with self._lock:
            return str(self._cause) if self._state is SafetyState.LATCHED else None

    def start(self) -> None:
        """Darkens the table, opens every device and starts to watch. Raises `DeviceError` if one fails."""
        self.darken(emergency=self._laser_is_shutter and self._crash_file.exists())
        if self._laser_is_shutter:
            self._crash_file.touch()
        self.last_switch_off = read_note(self._note_file)
        if self._devices.is_whole and self._latch_file.exists():
            cause = self._latch_file.read_text("utf-8", "replace") or "an earlier trip"
            self._enter(SafetyState.LATCHED, InterlockTripped(cause))
        for worker in self._devices.workers.values():
            # A bench must open with its key off, or nobody could reach it to clear the latch.
            with suppress(InterlockTripped):
                self.check(worker)
        self._started = True
        if self._devices.is_whole:
            # Each device has a watch of its own, so that one which hangs does not blind the others.
            for worker in (*self._light_sources, *self._devices.slms.values()):
                threading.Thread(target=self._watch, args=[worker], name="labctl watch", daemon=True).start()

    def stop(self) -> None:
        """Darkens the table for the last time, and ends the watch."""
        if self._stopping.is_set():
            return
        self._stopping.set()
        self._darken_and_log(emergency=False)
        self._save_latch()
        if self._laser_is_shutter:
            self._crash_file.unlink(missing_ok=True)

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Makes the table safe if the block raises `DeviceError`, and then lets the error go on."""
        try:
            yield
        except DeviceError as error:
            self._respond_to(error)
            raise

    def check(self, worker: DeviceWorker[Device]) -> None:
        """Raises `DeviceError`, with the table made safe, if a device is not fit for use."""
        if not self._devices.is_whole and self._state is SafetyState.SWITCHED_OFF:
            # This is how the service that coordinates the bench hears of it.
            raise SwitchedOff(str(self._cause))
        with self.guard():
            worker.check()

    def check_light(self) -> None:
        """Asks the shutter and the laser for their interlocks, which on a serial line is slow."""
        for worker in self._light_sources:
            self.check(worker)

    def require_ready(self) -> None:
        """Raises the cause if the table went dark behind its user's back. A passing fault is raised once."""
        with self._lock:
            state = self._state
            cause = self._cause
            if state is SafetyState.FAULTED:
                self._state = SafetyState.READY
        if state is SafetyState.LATCHED:
            raise InterlockTripped(
                f"The bench is latched dark ({str(cause).rstrip('.')}). "
                f"Make the table safe, then run `{self._config.command('clear-interlock')}`."
            )
        if state is not SafetyState.READY:
            raise cause.with_traceback(None)

    def let_light_through(
        self,
        worker: DeviceWorker[LightSource],
        switch: Callable[[LightSource, bool], None],
        extra_s: float = 0,
    ) -> None:
        """Opens the shutter or starts the laser, by `switch(driver, True)`, if every rule allows it.

        Raises:
            LabctlError: The state forbids it, the laser is set above its ceiling, or a device failed.
        """
        self.require_ready()
        self.check_light()
        if laser := self._devices.laser:
            with self.guard():
                power_w = laser.run(lambda driver: checked_number(driver.power_setpoint_w()))
            check_power(self._config, power_w)

        def switch_on(driver: LightSource) -> None:
            # Those checks were slow, and the table may have been darkened during them.
            if self._allows_light():
                switch(driver, True)

        def switch_off(driver: LightSource) -> None:
            switch(driver, False)

        with self.guard():
            worker.run(switch_on, extra_s, undo=switch_off)
            if not self._allows_light():
                worker.run(switch_off)
        self.require_ready()

    def forget_fault(self) -> None:
        """Ends FAULTED, for a user who is about to open the shutter anyway. A lasting fault is found anew."""
        self._leave(SafetyState.FAULTED)

    def end_switch_off(self) -> None:
        """Ends SWITCHED_OFF, for a new client. The light itself stays off."""
        self._leave(SafetyState.SWITCHED_OFF)

    def clear_interlock(self) -> None:
        """Ends LATCHED. Raises `InterlockTripped` if the shutter or the laser still reports the trip."""
        self.check_light()
        with self._latch_file_lock:
            self._latch_file.unlink(missing_ok=True)
            self._leave(SafetyState.LATCHED)
        self.forget_fault()

    def darken(self, emergency: bool) -> None:
        """Closes the shutter. The laser goes off if that fails, or in an emergency with no shutter.

        Raises:
            DeviceError: The light may still be on.
        """
        problems = self._close_shutter()
        if problems or (emergency and self._devices.shutter is None):
            problems += self._stop_laser()
        _raise_together(problems)

    def switch_off(self, asker: str) -> list[str]:
        """Obeys `labctl laser off`: closes the shutter and stops the laser, whoever is using them.

        Args:
            asker: Who asked, for the message to the bench's user.

        Returns:
            Which of "shutter" and "laser" are here, and so are now dark.

        Raises:
            DeviceError: One of them did not obey. The other has been tried all the same.
        """
        note = self.last_switch_off = new_note(asker)
        if self._light_sources:
            cause = SwitchedOff(f"The light of bench {self._config.name} was switched off by {asker}.")
            self._enter(SafetyState.SWITCHED_OFF, cause)
        problems = self._cut_all_light()
        leave_note(self._note_file, note)
        _raise_together(problems)
        return [worker.name for worker in self._light_sources]

    def _allows_light(self) -> bool:
        with self._lock:
            return self._state is SafetyState.READY and not self._stopping.is_set()

    def _enter(self, state: SafetyState, cause: LabctlError) -> bool:
        """Returns whether the state has changed."""
        with self._lock:
            if state <= self._state:
                return False
            self._state = state
            self._cause = cause
            return True

    def _leave(self, state: SafetyState) -> None:
        with self._lock:
            if self._state is state:
                self._state = SafetyState.READY

    def _respond_to(self, error: DeviceError) -> None:
        is_trip = isinstance(error, InterlockTripped) and self._devices.is_whole
        if is_trip and self._enter(SafetyState.LATCHED, error):
            # The laser goes off too, or the beam would return by itself as the door closes or the key turns.
            self._log(*self._cut_all_light())
        elif isinstance(error.__cause__, SwitchedOff):
            # It was run on the PC that has the shutter or the laser, and holds for the whole bench.
            try:
                self.switch_off("`labctl laser off` on another of its PCs")
            except DeviceError as problem:
                self._log(problem)
        else:
            self._darken_and_log(emergency=True)
        self._log(error)

    def _cut_all_light(self) -> list[DeviceError]:
        """Darkens the shutter and the laser side by side, so that neither waits for the other."""
        laser_problems: list[DeviceError] = []
        stopping = threading.Thread(target=lambda: laser_problems.extend(self._stop_laser()), daemon=True)
        stopping.start()
        problems = self._close_shutter()
        self._save_latch()
        stopping.join()
        return problems + laser_problems

    def _close_shutter(self) -> list[DeviceError]:
        """Returns what went wrong, if anything did."""
        if shutter := self._devices.shutter:
            try:
                shutter.run(lambda driver: driver.set_open(False))
            except LabctlError as error:
                self._shutter_is_stuck = True
                return [_with_warning(error, "The shutter may be open.")]
        self._shutter_is_stuck = False
        return []

    def _stop_laser(self) -> list[DeviceError]:
        """Returns what went wrong, if anything did."""
        if laser := self._devices.laser:
            self._devices.context.switch_off_asked.set()
            try:
                laser.run(lambda driver: driver.set_emission(False))
            except LabctlError as error:
                return [_with_warning(error, "The laser may be on.")]
            finally:
                self._devices.context.switch_off_asked.clear()
        return []

    def _darken_and_log(self, emergency: bool) -> None:
        try:
            self.darken(emergency)
        except DeviceError as error:
            self._log(error)

    def _save_latch(self) -> None:
        if self.interlock is None:
            return
        try:
            with self._latch_file_lock:
                if (cause := self.interlock) and not self._latch_file.exists():
                    write_file(self._latch_file, cause)
        except (OSError, LabctlError) as error:
            log.error("The latch will not outlast this service: %s", error)

    def _log(self, *problems: DeviceError) -> None:
        # A failure to start reaches whoever reads the log as an error anyway.
        if self._started:
            for problem in problems:
                log.error("%s", problem)

    def _watch(self, worker: DeviceWorker[Device]) -> None:
        was_failing = False
        while not self._stopping.wait(WATCH_PERIOD_S):
            try:
                worker.check()
                was_failing = False
            except InterlockTripped as trip:
                if self.interlock is None:
                    self._respond_to(trip)
            except DeviceError as error:
                if not was_failing or self._allows_light():
                    self._enter(SafetyState.FAULTED, error)
                    self._respond_to(error)
                    # Again, for a user who opened the shutter just before it closed.
                    self._enter(SafetyState.FAULTED, error)
                was_failing = True
            except LabctlError:
                # The bench has closed under the watch.
                return
            if worker is self._devices.shutter and self._shutter_is_stuck:
                self._close_shutter()


def _with_warning(error: LabctlError, warning: str) -> DeviceError:
    problem = DeviceError(f"{error} {warning}")
    problem.__cause__ = error
    return problem


def _raise_together(problems: list[DeviceError]) -> None:
    if problems:
        raise DeviceError(" ".join(map(str, problems))) from problems[0]
