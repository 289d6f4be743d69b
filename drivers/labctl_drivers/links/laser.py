"""The rules that every serial laser follows, whatever its commands."""

import math
from abc import ABC, abstractmethod
from contextlib import suppress

from labctl.devices.config import DeviceConfig
from labctl.devices.protocols import DeviceError
from labctl_drivers.links.link import Link, patience_s, wait_until


class SerialLaser(ABC):
    """Opening and closing the driver leave the laser as it is."""

    start_advice = "If it is warming up, raise the laser's timeout_s in the bench file."

    def __init__(self, link: Link, config: DeviceConfig) -> None:
        self._link = link
        self._patience_s = patience_s(config)

    def set_emission(self, on: bool) -> None:
        if not on:
            self._stop()
            if not wait_until(lambda: not self.is_emitting(), self._patience_s):
                raise DeviceError("The laser is still on after the command to stop. Turn its key off.")
            return
        self.check()
        try:
            self._start()
            if not wait_until(self._has_started, self._patience_s):
                self.check()
                raise DeviceError(
                    f"The laser gave no light in {self._patience_s:g} s, so the start was cancelled. "
                    + self.start_advice
                )
        except BaseException:
            # A start that was reported as failed must not light the table later.
            with suppress(DeviceError):
                self._stop()
            raise

    def set_power(self, power_w: float) -> None:
        if not 0 <= power_w < math.inf:
            raise DeviceError(f"A laser cannot be set to {power_w * 1e3:g} mW.")
        self._require_constant_power()
        self._write_setpoint(power_w)

    def power_setpoint_w(self) -> float:
        self._require_constant_power()
        return self._read_setpoint_w()

    def close(self) -> None:
        self._link.close()

    def _require_constant_power(self) -> None:
        # Changing the mode here could give light: a modulated laser with no signal is on, but dark.
        if self.is_emitting() and not self._in_constant_power():
            raise DeviceError(
                "The laser is on, but not in constant-power mode, so its set point limits nothing. "
                "Switch it off first."
            )

    @abstractmethod
    def check(self) -> None: ...

    @abstractmethod
    def is_emitting(self) -> bool: ...

    @abstractmethod
    def _start(self) -> None:
        """Starts in constant-power mode, without restarting a laser that runs."""

    @abstractmethod
    def _has_started(self) -> bool:
        """Raises on a fault."""

    @abstractmethod
    def _stop(self) -> None: ...

    @abstractmethod
    def _in_constant_power(self) -> bool: ...

    @abstractmethod
    def _write_setpoint(self, power_w: float) -> None: ...

    @abstractmethod
    def _read_setpoint_w(self) -> float: ...
