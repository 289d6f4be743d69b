"""Any GenICam camera, through harvesters and its vendor's GenTL producer."""

import signal
import threading
from contextlib import ExitStack
from importlib.metadata import version
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labctl.devices.config import CameraConfig
from labctl.devices.protocols import DeviceError, DeviceSetup
from labctl_drivers.genicam_nodes import CameraNodes, NodeOptions
from labctl_drivers.libraries import choose_serial, import_extra
from labctl_drivers.node_camera import NodeCamera, ReceivedFrame

# harvesters takes a timeout of 0 to mean for ever.
SHORTEST_WAIT_S = 0.001


class GenICamOptions(NodeOptions):
    """The options of the driver `genicam`."""

    # The vendor's .cti file.
    producer: str


class GenICamCamera(NodeCamera):
    """The driver `genicam`. Opening raises `DeviceError` unless the producer finds one matching camera."""

    def __init__(self, setup: DeviceSetup[CameraConfig]) -> None:
        self._options = setup.options(GenICamOptions)
        self._producer = setup.bench.config.path(self._options.producer).absolute()
        self._harvesters = import_extra("harvesters.core", "genicam")
        self._genapi = import_extra("genicam.genapi", "genicam")
        self._gentl = import_extra("genicam.gentl", "genicam")
        self._incomplete = threading.Event()
        super().__init__(self._options, setup.config.timeout_s)

    def _open(self, resources: ExitStack) -> tuple[CameraNodes, dict[str, str]]:
        producer = self._producer
        if not producer.is_file():
            raise DeviceError(f"There is no producer at {producer}. It is a .cti file in the camera's SDK.")
        harvester = resources.enter_context(self._harvesters.Harvester())
        harvester.add_file(str(producer), check_validity=True)
        harvester.update()
        found = harvester.device_info_list
        serials = [each.serial_number for each in found]
        index = choose_serial(self._options.serial, serials, f"by {producer.name}")
        # On the main thread harvesters takes Ctrl+C for itself, and the program would no longer stop.
        on_interrupt = signal.getsignal(signal.SIGINT)
        self._acquirer = resources.enter_context(harvester.create(index))
        if signal.getsignal(signal.SIGINT) is not on_interrupt:
            signal.signal(signal.SIGINT, on_interrupt)
        self._watch_for_incomplete_buffers()
        identity = {
            "model": f"{found[index].vendor} {found[index].model}",
            "serial": serials[index],
            "library": f"harvesters {version('harvesters')}, {producer.name}",
        }
        nodes = CameraNodes(self._find, self._genapi.is_available, self._genapi.is_writable, str.lower)
        return nodes, identity

    def _watch_for_incomplete_buffers(self) -> None:
        """try_fetch returns None both for a timeout and for an incomplete buffer. This event tells which."""
        callback = self._harvesters.Callback()
        callback.emit = lambda context: self._incomplete.set()
        self._acquirer.add_callback(self._acquirer.Events.INCOMPLETE_BUFFER, callback)

    def _find(self, name: str) -> Any:
        try:
            return self._acquirer.remote_device.node_map.get_node(name)
        except self._genapi.LogicalErrorException:
            return None

    def _start(self) -> None:
        self._acquirer.start()

    def _stop(self) -> None:
        self._acquirer.stop()

    def _receive(self, timeout_s: float) -> ReceivedFrame | None:
        self._incomplete.clear()
        # Unlike fetch, which starts its wait anew, this returns early when a buffer is incomplete.
        buffer = self._acquirer.try_fetch(timeout=max(timeout_s, SHORTEST_WAIT_S))
        if buffer is None:
            return ReceivedFrame(None) if self._incomplete.is_set() else None
        with buffer:
            return ReceivedFrame(_copy_pixels(buffer.payload.components[0]), self._frame_id(buffer))

    def _frame_id(self, buffer: Any) -> int | None:
        try:
            return int(buffer.module.frame_id)
        except self._gentl.GenericException:
            return None


def _copy_pixels(image: Any) -> NDArray[np.generic] | None:
    """Returns a copy of the image without its padding, or None if the data is too short."""
    data: NDArray[np.generic] = image.data
    stride = image.width + image.x_padding // data.itemsize
    if data.size < image.height * stride:
        return None
    return data[: image.height * stride].reshape(image.height, stride)[:, : image.width].copy()
