"""slmsuite's own camera classes, on stand-ins for the vendors' libraries that start in automatic modes."""

import sys
from importlib import import_module
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest

from labctl.devices.protocols import DeviceError
from labctl_drivers.slmsuite_camera import MODELS
from labctl_drivers.slmsuite_loading import load_model

FRAME = np.full((6, 8), 7, np.uint8)
AUTOMATIC = {"GainAuto": "Continuous", "ExposureAuto": "Continuous", "ExposureMode": "TriggerWidth"}


class Feature:
    """A GenICam feature, as vmbpy and PySpin each spell it."""

    def __init__(self, value):
        self.value = value
        self.writable = True

    def get(self):
        return self.value

    def set(self, value):
        if not self.writable:
            raise RuntimeError("read-only")
        self.value = value

    def GetAccessMode(self):
        return "RW" if self.writable else "RO"

    GetValue = get
    SetValue = set


def vendor_class(monkeypatch, model):
    """Returns the class and its module. Only its constructor runs as slmsuite wrote it."""
    vendor = load_model(model, MODELS)
    hooks = {
        "_get_image_hw": lambda self, timeout_s: FRAME,
        "_get_exposure_hw": lambda self: 0.01,
        "_get_woi_hw": lambda self: (0, 8, 0, 6),
        "_set_woi_hw": lambda self, woi: None,
        "_get_binning_hw": lambda self: (1, 1),
        "_set_binning_hw": lambda self, binning: None,
        "sdk": None,
    }
    for name, hook in hooks.items():
        monkeypatch.setattr(vendor, name, hook, raising=False)
    return vendor, import_module(vendor.__module__)


@pytest.fixture
def open_model(open_driver):
    def open_model(model, **arguments):
        options = {"model": model, "arguments": arguments, "exposure_range_ms": (1, 100)}
        return open_driver("camera", {"driver": "slmsuite-camera", "options": options})

    return open_model


def test_allied_visions_automatic_exposure_is_found_whatever_slmsuite_logs(monkeypatch, open_model):
    _, module = vendor_class(monkeypatch, "alliedvision")
    values = AUTOMATIC | {"PixelSize": "Bpp8", "SensorWidth": 8, "SensorHeight": 6}
    camera = MagicMock(**{name: Feature(value) for name, value in values.items()})
    camera.get_serial.return_value = "1"
    system = MagicMock()
    system.get_instance().get_all_cameras.return_value = [camera]
    monkeypatch.setattr(module, "vimba_system", system)
    camera.ExposureAuto.writable = False
    with pytest.raises(DeviceError, match="ExposureAuto is not Off"):
        open_model("alliedvision")
    camera.ExposureAuto.writable = True
    assert np.array_equal(open_model("alliedvision").capture(), FRAME)


@pytest.mark.parametrize(
    ("locked", "refusal"),
    [
        ("TriggerSelector", None),
        ("GainAuto", "GainAuto is not Off"),
        ("TriggerMode", "TriggerMode is not On"),
    ],
)
def test_flir_is_judged_by_its_settings_and_not_by_its_warnings(monkeypatch, open_model, locked, refusal):
    vendor, module = vendor_class(monkeypatch, "flir")
    monkeypatch.setattr(vendor, "_configure_adc_depth", lambda self, bitdepth: 8)
    monkeypatch.setattr(vendor, "_configure_frame_rate", lambda self: None)
    trigger = {"TriggerMode": "Off", "TriggerSource": "Line0", "TriggerSelector": "FrameStart"}
    values = AUTOMATIC | trigger | {"WidthMax": 8, "HeightMax": 6}
    camera = MagicMock(**{name: Feature(value) for name, value in values.items()})
    camera.ExposureTime.GetMin.return_value = 10
    camera.ExposureTime.GetMax.return_value = 1e6
    getattr(camera, locked).writable = False
    entries = "GainAuto_Off ExposureAuto_Off ExposureMode_Timed TriggerMode_On TriggerSource_Software"
    entries += " TriggerSelector_FrameStart"
    constants = {entry: entry.partition("_")[2] for entry in entries.split()}
    spinnaker = MagicMock(RW="RW", SpinnakerException=RuntimeError, **constants)
    spinnaker.CStringPtr().GetValue.return_value = "1"
    cameras = spinnaker.System.GetInstance().GetCameras()
    cameras.GetSize.return_value = 1
    cameras.GetByIndex.return_value = camera
    monkeypatch.setattr(module, "PySpin", spinnaker)
    monkeypatch.setitem(sys.modules, "PySpin", spinnaker)
    if refusal:
        with pytest.raises(DeviceError, match=refusal):
            open_model("flir")
    else:
        assert "TriggerSelector is not writable" in open_model("flir").identity()["warnings"]


def test_the_imaging_sources_automatic_gain_and_exposure_are_switched_off(monkeypatch, open_model):
    vendor, module = vendor_class(monkeypatch, "imagingsource")
    switches = {(b"Gain", b"Auto"): 1, (b"Exposure", b"Auto"): 1}

    def switch(grabber, name, element, value):
        switches[name, element] = value
        return 1

    def describe(grabber, width, height, bits, colour_format):
        width.value, height.value, bits.value = 8, 6, 24
        return 1

    sdk = MagicMock(IC_SetPropertySwitch=switch, IC_GetImageDescription=describe)
    sdk.IC_OpenDevByUniqueName.return_value = sdk.IC_PrepareLive.return_value = 1
    monkeypatch.setattr(vendor, "sdk", sdk)
    monkeypatch.setattr(module, "tis", SimpleNamespace(T=str.encode))
    open_model("imagingsource", serial="DMK 1")
    assert set(switches.values()) == {0}
    sdk.IC_SetPropertySwitch = lambda *_: 0
    with pytest.raises(DeviceError, match="manual control"):
        open_model("imagingsource", serial="DMK 1")


def test_micro_managers_automatic_gain_and_exposure_are_switched_off(monkeypatch, open_model):
    _, module = vendor_class(monkeypatch, "mmcore")
    allowed = {"Gain Auto": ("Continuous", "Off"), "AutoExposure": ("1", "0"), "AutoShutter": ("1", "0")}
    properties = {name: values[0] for name, values in allowed.items()}
    core = MagicMock(
        getImageWidth=lambda: 8,
        getImageHeight=lambda: 6,
        getImageBitDepth=lambda: 8,
        getDevicePropertyNames=lambda device: tuple(properties),
        getAllowedPropertyValues=lambda device, name: allowed[name],
        getProperty=lambda device, name: properties[name],
        setProperty=lambda device, name, value: properties.update({name: value}),
    )
    monkeypatch.setattr(module, "pymmcore", SimpleNamespace(CMMCore=lambda: core))
    open_model("mmcore", config="camera.cfg")
    assert properties == {"Gain Auto": "Off", "AutoExposure": "0", "AutoShutter": "1"}
    properties["Gain Auto"] = "Continuous"
    core.setProperty = lambda *_: None
    with pytest.raises(DeviceError, match="Gain Auto is not Off"):
        open_model("mmcore", config="camera.cfg")
