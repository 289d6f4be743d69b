"""Stand-ins for the vendors' libraries, to go under slmsuite's own classes, and some slmsuite cameras."""

import codecs
import ctypes
import logging
from contextlib import contextmanager
from importlib import import_module
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np

from labctl_drivers.slmsuite_loading import load_model
from tests.video.webcam import FreeRunningSensor

ROWS, COLUMNS = 104, 128
Camera = load_model("slmsuite.hardware.cameras.camera:Camera", {})


def vendor_module(vendor):
    return import_module(load_model(f"slmsuite.hardware.slms.{vendor}:{vendor.capitalize()}", {}).__module__)


class Sdk:
    """Keeps the frames that were written. Any call not defined succeeds."""

    def __init__(self, success):
        self.frames = []
        self.write_status = self.success = success
        self.library = MagicMock()

    def define(self, succeeding, **functions):
        for name in succeeding.split():
            getattr(self.library, name).return_value = self.success
        for name, function in functions.items():
            getattr(self.library, name).side_effect = lambda *values, call=function: (
                call(*values) or self.success
            )

    def write(self, data, dtype=np.uint8):
        if self.write_status == self.success:
            self.frames.append(np.frombuffer(bytes(data), dtype).reshape(ROWS, COLUMNS))
        return self.write_status


@contextmanager
def santec(monkeypatch):
    sdk = Sdk(success=0)
    sdk.table_nm, sdk.fault = 532, 0

    def read_table(number, wavelength, phase):
        wavelength.value, phase.value = sdk.table_nm, 200

    def describe(number, width, height, name):
        width.value, height.value, name.value = COLUMNS, ROWS, b"LCOS-SLM,SOC,8001,2018021001"

    sdk.define(
        "SLM_Ctrl_Open SLM_Ctrl_Close SLM_Ctrl_ReadSU SLM_Ctrl_WriteVI SLM_Ctrl_WriteAW SLM_Ctrl_ReadSDO"
        " SLM_Disp_Open SLM_Disp_Close",
        SLM_Ctrl_ReadWL=read_table,
        SLM_Ctrl_WriteWL=lambda number, wavelength, phase: setattr(sdk, "table_nm", wavelength.value),
        SLM_Ctrl_ReadEDO=lambda number, drive, option: setattr(drive, "value", sdk.fault),
        SLM_Disp_Info2=describe,
        SLM_Disp_Data=lambda number, width, height, flags, data: sdk.write(data, np.uint16),
    )
    sdk.library.configure_mock(
        USHORT=ctypes.c_ushort,
        SLM_STATUS_DICT={0: ("SLM_OK", "fine"), 1: ("SLM_NG", "failed")},
        SLM_DRIVEBOARD_ERROR={1: "overheated"},
        SLM_OPTIONBOARD_ERROR={},
    )
    monkeypatch.setattr(vendor_module("santec"), "slm_funcs", sdk.library)

    def windows_codec(name):
        return codecs.lookup("ascii") if name == "mbcs" else None

    codecs.register(windows_codec)
    yield sdk
    codecs.unregister(windows_codec)


@contextmanager
def hamamatsu(monkeypatch):
    sdk = Sdk(success=1)
    sdk.mode = 1
    sdk.heads = {5: b"LSH0000001"}
    sdk.open_boards = set()
    sdk.boards_written = []

    def open_boards(boards, size):
        found = list(sdk.heads)[:size]
        boards[: len(found)] = found
        sdk.open_boards.update(found)
        return len(found)

    def write(board, data, *_):
        sdk.boards_written.append(board)
        return sdk.write(data) if board in sdk.open_boards else 0

    sdk.define(
        "Change_DispSlot Mode_Select",
        Close_Dev=lambda boards, size: sdk.open_boards.difference_update(boards),
        Check_HeadSerial=lambda board, text, size: setattr(text, "value", sdk.heads[board]),
        Mode_Check=lambda board, mode: setattr(mode._obj, "value", sdk.mode),
    )
    sdk.library.Open_Dev.side_effect = open_boards
    sdk.library.Write_FMemArray.side_effect = write
    monkeypatch.setattr(vendor_module("hamamatsu"), "Lcoslib", sdk.library)
    yield sdk


@contextmanager
def holoeye(monkeypatch):
    sdk = Sdk(success=0)
    panel = sdk.panel = sdk.library.SLM.Init.return_value
    for call in (sdk.library.SDK.Init, panel.errorCode, panel.setWavelength, panel.window().close):
        call.return_value = 0
    panel.pixelsize_um.return_value, panel.width_px.return_value, panel.height_px.return_value = (
        8,
        COLUMNS,
        ROWS,
    )
    panel.showPhaseData.side_effect = lambda data, phase_unit: sdk.write(data)
    sdk.library.SDK.ErrorString.return_value = "no window"
    module = vendor_module("holoeye")
    monkeypatch.setattr(module, "HEDS", sdk.library)
    monkeypatch.setattr(module, "heds_types", SimpleNamespace(HEDSERR_NoError=0), raising=False)
    yield sdk


@contextmanager
def meadowlark(monkeypatch, link="HDMI"):
    sdk = Sdk(success=1)
    sdk.lut_status, sdk.luts = 1, []
    module = vendor_module("meadowlark")
    mode = module._SDK_MODE[link]

    def load_lut(*arguments):
        sdk.luts.append(arguments[-1])
        # The function takes a char*.
        return sdk.lut_status if isinstance(arguments[-1], bytes) else 0

    def write(data):
        return sdk.write(ctypes.string_at(data, ROWS * COLUMNS))

    library = sdk.library
    for name, value in {"Width": COLUMNS, "Height": ROWS, "Depth": 8}.items():
        getattr(library, f"Get_{name}").return_value = getattr(
            library, f"Get_image_{name.lower()}"
        ).return_value = value
    library.Load_lut = library.Load_LUT_file = load_lut
    library.ImageWriteComplete.return_value = 1
    library.Read_Serial_Number.return_value = 5001
    library.Get_version_info.return_value = b"Blink 1.2"
    if mode.is_pcie:
        library.Write_image = lambda board, data, timeout: write(data)
    else:
        # A real foreign function, because the guard relies on what ctypes does with its result.
        signature = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_ubyte), ctypes.c_uint)
        library.Write_image = signature(lambda data, is_8_bit: write(data))
    sdk.close_sdk = MagicMock()
    sdk.load = MagicMock(return_value=mode)
    replacements = {
        "_load_lib": sdk.load,
        "_slm_lib": {mode: library},
        "_slm_lib_trace": {mode: (0, 2)},
        "_number_of_boards": {mode: 2},
        "close_sdk": sdk.close_sdk,
    }
    for name, value in replacements.items():
        monkeypatch.setattr(module.Meadowlark, name, value)
    monkeypatch.setattr(ctypes, "windll", MagicMock(), raising=False)
    yield sdk


class Sensor(FreeRunningSensor):
    shape = (ROWS, COLUMNS)
    complaint = None
    timeouts = 0
    closings = 0
    shift = 0


class QueuedCamera(Camera):
    """12 bits, behind a queue deeper than slmsuite's flush."""

    def __init__(self, sensor, **arguments):
        self.sensor = sensor
        super().__init__((COLUMNS, ROWS), bitdepth=12, exposure_bounds_s=(1e-4, 2), **arguments)

    def close(self):
        self.sensor.closings += 1

    def _get_exposure_hw(self):
        return self.sensor.exposure_s

    def _set_exposure_hw(self, exposure_s):
        self.sensor.let_time_pass()
        self.sensor.exposure_s = exposure_s

    def _get_image_hw(self, timeout_s):
        if self.sensor.complaint:
            logging.getLogger("slmsuite.camera").warning(self.sensor.complaint)
        if self.sensor.timeouts:
            self.sensor.timeouts -= 1
            raise TimeoutError("timed out")
        counts = round(1e4 * self.sensor.next_signal()) << self.sensor.shift
        return np.full(self.sensor.shape, counts, np.uint16)
