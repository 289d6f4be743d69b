"""A camera that runs free behind a queue, and a stand-in for cv2.VideoCapture on top of it."""

from collections import deque

import cv2
import numpy as np


class FreeRunningSensor:
    """Behind the queue, one frame is always in transfer and another is being exposed."""

    def __init__(self, depth=4):
        self.depth = depth
        self.light = 1.0
        self.exposure_s = 0.01
        self._frames = deque()

    def let_time_pass(self):
        while len(self._frames) < self.depth + 2:
            self._frames.append(self.light * self.exposure_s)

    def set_light(self, light):
        self.let_time_pass()
        self.light = float(light)

    def next_signal(self):
        self.let_time_pass()
        return self._frames.popleft()


class Webcam(FreeRunningSensor):
    """Its green channel gains 2 counts a millisecond at a light of 1, or 20 counts in Y16."""

    def __init__(self):
        super().__init__()
        self.properties = {
            cv2.CAP_PROP_FRAME_WIDTH: 64,
            cv2.CAP_PROP_FRAME_HEIGHT: 48,
            cv2.CAP_PROP_FOURCC: cv2.VideoWriter.fourcc(*"YUYV"),
            cv2.CAP_PROP_CONVERT_RGB: 1,
            cv2.CAP_PROP_MODE: 0,
            cv2.CAP_PROP_EXPOSURE: 0,
        }
        self.automatic = True
        self.refused, self.ignored = set(), set()
        self.opened = False
        self.plugged_in = True
        self.alter_y16 = lambda frame: frame

    def open(self, device, api):
        self.api, self.opened = api, True
        return self

    def isOpened(self):
        return self.opened

    def release(self):
        self.opened = False

    def get(self, name):
        return self.properties.get(name, -1)

    def set(self, name, value):
        self.let_time_pass()
        if name in self.refused:
            return False
        if name in self.ignored:
            return True
        if name == cv2.CAP_PROP_AUTO_EXPOSURE:
            manual = {cv2.CAP_V4L2: value == 1, cv2.CAP_DSHOW: round(value) != 1, cv2.CAP_MSMF: value == 0}
            normalised = self.properties[cv2.CAP_PROP_MODE]
            self.automatic = value != 0.25 if normalised else not manual[self.api]
            return True
        if name == cv2.CAP_PROP_EXPOSURE:
            # The sensor takes the new exposure two frames late.
            self._frames.extend([self.light * self.exposure_s] * (self.depth + 4 - len(self._frames)))
            self.exposure_s = value * 1e-4 if self.api == cv2.CAP_V4L2 else 2.0**value
        if name in (cv2.CAP_PROP_FOURCC, cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT):
            self.properties[cv2.CAP_PROP_CONVERT_RGB] = 1
        self.properties[name] = value
        return True

    def grab(self):
        # DirectShow's grabFrame only asks whether the camera is connected, and the oldest frame stays.
        if self.api != cv2.CAP_DSHOW:
            self.next_signal()
        return self.plugged_in

    def read(self):
        if not self.plugged_in:
            return False, None
        signal = self.next_signal()
        counts = 100 if self.automatic else round(2000 * signal)
        shape = (self.get(cv2.CAP_PROP_FRAME_HEIGHT), self.get(cv2.CAP_PROP_FRAME_WIDTH))
        if self.get(cv2.CAP_PROP_CONVERT_RGB):
            return True, np.full((*shape, 3), (1, min(counts, 255), 3), np.uint8)
        ramp = 10 * counts + np.arange(shape[0] * shape[1]).reshape(shape)
        return True, self.alter_y16(np.minimum(ramp, 4095).astype(np.uint16))
