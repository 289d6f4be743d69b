"""The rules that every serial laser follows, whatever its commands."""

import math
from abc import ABC, abstractmethod
from contextlib import suppress

from labctl.devices.config import DeviceConfig
from labctl.devices.protocols import DeviceError, DeviceSetup
from labctl_drivers.links.link import Link, action_timeout_s, wait_until


def fault_error(cause: str) -> DeviceError:
    """Returns the error for a laser that reports a fault, which `cause` names."""
    return DeviceError(f"The laser has a fault ({cause}). Mend its cause, then cycle the laser's power.")


class SerialLaser(ABC):
    """A laser on a `Link`. Opening and closing the driver leave the laser as it is.

    A subclass supplies the commands and sets `_identity`. Every call raises `DeviceError` if the laser
    refuses it or does not answer.
    """

    start_advice = "If it is warming up, raise the laser's timeout_s in the bench file."
    _identity: dict[str, str]

    def __init__(self, link: Link, setup: DeviceSetup[DeviceConfig]) -> None:
        self._link = link
        self._action_timeout_s = action_timeout_s(setup.config)
        self._switch_off_asked = setup.bench.switch_off_asked

    def identity(self) -> dict[str, str]:
        """Returns the laser's model, serial number and firmware, as far as it gave them on opening."""
        return dict(self._identity)

    def set_emission(self, on: bool) -> None:
        """Switches the laser on, in constant-power mode, or off, and returns once it has done so.

        A start also returns as soon as the bench asks for the laser to be switched off.

        Raises:
            InterlockTripped: A start finds the key off or the interlock open.
            DeviceError: The laser did not get there in time. A start is then cancelled.
        """
        if not on:
            self._stop()
            if not wait_until(lambda: not self.is_emitting(), self._action_timeout_s):
                raise DeviceError("The laser is still on after the command to stop. Turn its key off.")
            return
        self.check()
        try:
            self._start()
            if not wait_until(self._start_has_ended, self._action_timeout_s):
                self.check()
                raise DeviceError(
                    f"The laser gave no light in {self._action_timeout_s:g} s, so the start was cancelled. "
                    + self.start_advice
                )
        except BaseException:
            # A start that was reported as failed must not light the table later.
            with suppress(DeviceError):
                self._stop()
            raise

    def set_power(self, power_w: float) -> None:
        """Sets the power in watts, without switching the laser on.

        Raises:
            DeviceError: The power is out of range, or the laser is on in another mode than constant power.
        """
        if not 0 <= power_w < math.inf:
            raise DeviceError(f"A laser cannot be set to {power_w * 1e3:g} mW.")
        self._require_constant_power()
        self._write_setpoint(power_w)

    def power_setpoint_w(self) -> float:
        """Returns the set power in watts, or raises `DeviceError` if the laser is on in another mode."""
        self._require_constant_power()
        return self._read_setpoint_w()

    def close(self) -> None:
        """Releases the port, and leaves the laser on or off as it is."""
        self._link.close()

    def _start_has_ended(self) -> bool:
        # A warm-up takes minutes, and the command to switch off must not wait for it.
        return self._switch_off_asked.is_set() or self._has_started()

    def _require_constant_power(self) -> None:
        # Changing the mode here could give light: a modulated laser with no signal is on, but dark.
        if self.is_emitting() and not self._in_constant_power():
            raise DeviceError(
                "The laser is on, but not in constant-power mode, so its set point limits nothing. "
                "Switch it off first."
            )

    @abstractmethod
    def check(self) -> None:
        """Raises `InterlockTripped` for the key or the interlock, and `DeviceError` for any other fault."""

    @abstractmethod
    def is_emitting(self) -> bool:
        """Returns whether emission is switched on."""

    @abstractmethod
    def _start(self) -> None:
        """Starts in constant-power mode, without restarting a laser that runs."""

    @abstractmethod
    def _has_started(self) -> bool:
        """Returns whether the laser gives light, and raises if it has a fault."""

    @abstractmethod
    def _stop(self) -> None: ...

    @abstractmethod
    def _in_constant_power(self) -> bool: ...

    @abstractmethod
    def _write_setpoint(self, power_w: float) -> None: ...

    @abstractmethod
    def _read_setpoint_w(self) -> float: ...
