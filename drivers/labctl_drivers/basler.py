"""Basler cameras, through pypylon."""

from contextlib import ExitStack
from importlib.metadata import version
from typing import Any, Literal

from labctl.devices.config import CameraConfig
from labctl.devices.protocols import DeviceError, DeviceSetup
from labctl_drivers.genicam_nodes import CameraNodes, NodeOptions
from labctl_drivers.libraries import choose_serial, import_extra
from labctl_drivers.node_camera import NodeCamera, ReceivedFrame

TRANSPORTS = {
    "usb": "BaslerUsb",
    "gige": "BaslerGigE",
    "cxp": "BaslerGTC/Basler/CXP",
    "emulator": "BaslerCamEmu",
}


class BaslerOptions(NodeOptions):
    """The options of the driver `basler`."""

    # Only this one is searched, so nothing is broadcast on the network unless it is "gige".
    transport: Literal["usb", "gige", "cxp", "emulator"] = "usb"


class BaslerCamera(NodeCamera):
    """The driver `basler`. Opening raises `DeviceError` unless exactly one camera matches the options."""

    def __init__(self, setup: DeviceSetup[CameraConfig]) -> None:
        self._options = setup.options(BaslerOptions)
        self._pylon = import_extra("pypylon.pylon", "basler")
        self._genicam = import_extra("pypylon.genicam", "basler")
        super().__init__(self._options, setup.config.timeout_s)

    def _open(self, resources: ExitStack) -> tuple[CameraNodes, dict[str, str]]:
        factory = self._pylon.TlFactory.GetInstance()
        transport = factory.CreateTl(TRANSPORTS[self._options.transport])
        where = f'with transport = "{self._options.transport}"'
        if transport is None:
            raise DeviceError(f"This pylon installation does not work {where}.")
        resources.callback(factory.ReleaseTl, transport)
        found = transport.EnumerateDevices()
        serials = [each.GetSerialNumber() for each in found]
        info = found[choose_serial(self._options.serial, serials, where)]
        self._camera = self._pylon.InstantCamera(transport.CreateDevice(info))
        resources.callback(self._camera.DestroyDevice)
        self._camera.Open()
        identity = {
            "model": f"{info.GetVendorName()} {info.GetModelName()}",
            "serial": info.GetSerialNumber(),
            "library": f"pypylon {version('pypylon')}, pylon {self._pylon.GetPylonVersionString()}",
        }
        nodes = CameraNodes(self._find, self._genicam.IsAvailable, self._genicam.IsWritable, str.capitalize)
        return nodes, identity

    def _find(self, name: str) -> Any:
        # Older pypylon raises for an unknown name; newer gives a node that is never available.
        try:
            return self._camera.GetNodeMap().GetNode(name)
        except self._genicam.LogicalErrorException:
            return None

    def check(self) -> None:
        """Raises `DeviceError` if the camera was unplugged, or has left its manual, triggered mode."""
        if self._camera.IsCameraDeviceRemoved():
            raise DeviceError("The camera was unplugged.")
        super().check()

    def _start(self) -> None:
        self._camera.StartGrabbing(self._pylon.GrabStrategy_OneByOne)

    def _stop(self) -> None:
        self._camera.StopGrabbing()

    def _trigger(self) -> None:
        # A trigger sent before the camera is ready is dropped.
        if self._camera.CanWaitForFrameTriggerReady():
            timeout_ms = round(self._frame_timeout_s * 1e3)
            self._camera.WaitForFrameTriggerReady(timeout_ms, self._pylon.TimeoutHandling_ThrowException)
        super()._trigger()

    def _receive(self, timeout_s: float) -> ReceivedFrame | None:
        result = self._camera.RetrieveResult(round(timeout_s * 1e3), self._pylon.TimeoutHandling_Return)
        if not result.IsValid():
            return None
        try:
            # GetArray copies.
            return ReceivedFrame(result.GetArray() if result.GrabSucceeded() else None, result.GetBlockID())
        finally:
            result.Release()
