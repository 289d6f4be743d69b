"""Simulated devices with the faults of real ones."""

from collections import deque

import numpy as np

from labctl.devices.protocols import DeviceError
from labctl_drivers.sim.devices import SimCamera, SimMeter, SimShutter, SimSlm


class DeadSlm(SimSlm):
    def show(self, levels):
        pass


class BufferedSlm(SimSlm):
    def __init__(self, setup):
        super().__init__(setup)
        self._waiting = deque([np.zeros(setup.config.shape_px, np.uint8)])

    def show(self, levels):
        self._waiting.append(levels.copy())
        super().show(self._waiting.popleft())


class AutoExposureCamera(SimCamera):
    def set_exposure(self, exposure_s):
        super().set_exposure(0.05)
        return exposure_s


class GammaCamera(SimCamera):
    def capture(self):
        return (4095 * (super().capture() / 4095) ** 0.6).astype(np.uint16)


class ShutterBesideTheBeam(SimShutter):
    def set_open(self, is_open):
        super().set_open(True)


class CappedMeter(SimMeter):
    def read_w(self):
        return -1e-9


class Present:
    """Stands for a real instrument that works."""

    def __init__(self, setup):
        pass

    def identity(self):
        return {"model": "Present"}

    def check(self):
        pass

    def close(self):
        pass


class Unplugged(Present):
    def __init__(self, setup):
        raise DeviceError("Nothing answers. Check the cable.")
