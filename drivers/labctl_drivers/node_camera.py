"""Taking one fresh frame at a time from a GenICam camera. Subclasses supply the stream."""

import math
from abc import ABC, abstractmethod
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from labctl.devices.protocols import DeviceError, Levels
from labctl_drivers import genicam_nodes
from labctl_drivers.counts import CountFormat
from labctl_drivers.genicam_nodes import FORMAT_BITS, CameraNodes, NodeOptions
from labctl_drivers.libraries import LibraryDriver, reporting

ATTEMPTS = 3


class ReceivedFrame(NamedTuple):
    """What one of the camera's buffers held, and its frame number if the camera gives one."""

    # A copy of the buffer's pixels, or None if they were damaged on the way.
    pixels: NDArray[np.generic] | None
    frame_id: int | None = None


class NodeCamera(LibraryDriver, ABC):
    """A GenICam camera under manual control. Opening raises `DeviceError` if it refuses a setting.

    Args:
        options: The driver's options.
        timeout_s: The bench's deadline for a call, in seconds, within which all attempts at a frame must fit.
    """

    def __init__(self, options: NodeOptions, timeout_s: float) -> None:
        # Every attempt fits in the bench's deadline, so that the error which users see is the precise one.
        self._frame_timeout_s = timeout_s / (ATTEMPTS + 1)
        self._streaming = False
        self._last_id: int | None = None
        with reporting("Cannot open the camera"), ExitStack() as resources:
            self._nodes, identity = self._open(resources)
            self._required = genicam_nodes.configure(self._nodes, options)
            self._triggered = self._obeys_trigger = "TriggerMode" in self._required
            self.shape = (int(self._nodes.get("Height")), int(self._nodes.get("Width")))
            self._format = CountFormat(self.shape, FORMAT_BITS[self._nodes.get("PixelFormat")], options)
            self.saturation_level = self._format.saturation_level
            self._find_exposure(options)
            trigger = "software" if self._triggered else "none"
            self._identity = {**identity, **genicam_nodes.describe(self._nodes), "trigger": trigger}
            resources.callback(self._stop_stream)
            self._resources = resources.pop_all()

    def _find_exposure(self, options: NodeOptions) -> None:
        self._exposure_node: str | None = None
        if options.fixed_exposure_ms is None:
            name = self._exposure_node = genicam_nodes.exposure_node(self._nodes)
            self._exposure_s = float(self._nodes.get(name)) / 1e6
            shortest_us = self._nodes.nearest(name, 1)
            longest_us = self._nodes.nearest(name, math.inf)
            self.exposure_range_s = (shortest_us / 1e6, longest_us / 1e6)
        else:
            self._exposure_s = options.fixed_exposure_ms / 1e3
            self.exposure_range_s = (self._exposure_s, self._exposure_s)

    @abstractmethod
    def _open(self, resources: ExitStack) -> tuple[CameraNodes, dict[str, str]]:
        """Returns the camera's features and identity. Whatever must be released goes on `resources`."""

    @abstractmethod
    def _start(self) -> None: ...

    @abstractmethod
    def _stop(self) -> None:
        """Stops the stream, and discards every frame that is waiting or on its way."""

    @abstractmethod
    def _receive(self, timeout_s: float) -> ReceivedFrame | None:
        """Returns the oldest frame, with its buffer already handed back, or None if none came in time."""

    def _trigger(self) -> None:
        self._nodes.execute("TriggerSoftware")

    def check(self) -> None:
        """Raises `DeviceError` if the camera does not answer, or has left its manual, triggered mode."""
        with reporting("The camera does not answer"):
            self._nodes.verify(self._required)

    def set_exposure(self, exposure_s: float) -> float:
        """Sets the nearest exposure that the camera offers, and returns it. Both are in seconds."""
        if self._exposure_node is None or math.isclose(exposure_s, self._exposure_s):
            return self._exposure_s
        with reporting("Cannot set the exposure"):
            # A camera that is streaming may apply the change a frame late.
            self._stop_stream()
            exposure_us = self._nodes.nearest(self._exposure_node, round(exposure_s * 1e6, 3))
            self._nodes.set(self._exposure_node, exposure_us)
            self._exposure_s = float(self._nodes.get(self._exposure_node)) / 1e6
        return self._exposure_s

    def capture(self) -> Levels:
        """Returns the counts, (rows, columns), of an exposure that began after this call.

        Raises:
            DeviceError: Three attempts in a row gave no frame, or an incomplete one, or one out of turn.
        """
        with reporting("Cannot take a frame"):
            for _ in range(ATTEMPTS):
                outcome = self._attempt()
                if not isinstance(outcome, str):
                    return self._format.checked(outcome)
        raise DeviceError(f"No usable frame in {ATTEMPTS} attempts: {outcome}.")

    def _attempt(self) -> NDArray[np.generic] | str:
        """Returns a frame, or what went wrong. Any doubt stops the stream, so that no frame comes late."""
        keep_streaming = False
        try:
            if self._streaming and self._receive(0) is not None:
                # Nobody asked for that frame, so from now on the trigger is not relied upon.
                self._obeys_trigger = False
                self._stop_stream()
                self._nodes.verify(self._required)
            if not self._streaming:
                self._start()
                self._streaming = True
                self._last_id = None
            if self._triggered:
                self._trigger()
            wait_s = self._exposure_s + self._frame_timeout_s
            received = self._receive(wait_s)
            if received is None:
                return f"none came within {wait_s:.3g} s. Check the cable and the camera's trigger"
            if received.pixels is None:
                return "it arrived incomplete. Check the cable, and the packet size or bandwidth"
            if self._last_id is not None and received.frame_id != self._last_id + 1:
                return f"frame {received.frame_id} came after frame {self._last_id}"
            self._last_id = received.frame_id
            # Without a trigger, only the first frame of a new stream is known to be fresh.
            keep_streaming = self._obeys_trigger
            return received.pixels
        finally:
            if not keep_streaming:
                self._stop_stream()

    def _stop_stream(self) -> None:
        if self._streaming:
            self._streaming = False
            self._stop()
