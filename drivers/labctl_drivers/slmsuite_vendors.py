"""What each of slmsuite's vendor SLM classes does unasked or leaves unsaid, and the guard against it."""

import ctypes
import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from importlib import import_module
from operator import methodcaller
from typing import Any

from pydantic import Field

from labctl.devices.config import SlmConfig
from labctl.devices.protocols import BenchContext, DeviceError, DeviceSetup
from labctl.settings import Settings
from labctl_drivers.sharing import exclusive, shared

SANTEC_BUSY = 2
MAX_HAMAMATSU_HEADS = 16


class SlmsuiteSlmOptions(Settings):
    """The options of the driver `slmsuite-slm`."""

    # A vendor's name, or "module:Class" for another subclass of slmsuite's SLM.
    model: str
    # For the class's constructor.
    arguments: dict[str, Any] = Field(default_factory=dict)
    # Permits a lasting change to the controller: Santec's phase table, or Hamamatsu's mode.
    reconfigure: bool = False


class VendorGuard:
    """The steps around opening one of slmsuite's SLM classes. This base suits one with no known faults.

    The driver calls `prepare`, constructs the class with the `overrides`, and then calls `examine`. Each may
    raise `DeviceError`. Whatever must be released goes on `resources`.
    """

    def __init__(
        self, setup: DeviceSetup[SlmConfig], options: SlmsuiteSlmOptions, resources: ExitStack
    ) -> None:
        self.setup = setup
        self.options = options
        self._resources = resources
        self.wavelength_nm = setup.bench.config.wavelength_nm

    def prepare(self) -> dict[str, Any]:
        """Returns further arguments for the constructor, or refuses before anything is changed."""
        return {"pitch_um": (self.setup.config.pitch_um,) * 2}

    def overrides(self, base: Any) -> dict[str, Any]:
        """Returns methods, by name, that replace those of the class `base`."""
        return {}

    def examine(self, slm: Any, logged: list[str]) -> dict[str, str]:
        """Checks the open `slm` and the warnings that it `logged`, and returns more of its identity."""
        return {}

    def check(self, slm: Any) -> None:
        """Raises if the open panel reports a fault."""

    def _reserve(self, hardware: str, argument: str) -> None:
        remedy = f"Give each SLM its own options.arguments.{argument}."
        self._resources.enter_context(exclusive(self.setup, hardware, remedy))


class SantecGuard(VendorGuard):
    """Keeps slmsuite from rewriting a Santec's phase table unasked."""

    def prepare(self) -> dict[str, Any]:
        """Reserves the controller and its display, and refuses a table for another wavelength."""
        controller = int(self.options.arguments.get("slm_number", 1))
        display = int(self.options.arguments.get("display_number", 2))
        self._reserve(f"Santec controller {controller}", "slm_number")
        self._reserve(f"Santec display {display}", "display_number")
        self._table_nm = self._read_table_nm(controller)
        if abs(self._table_nm - self.wavelength_nm) >= 1:
            if not self.options.reconfigure:
                raise DeviceError(
                    f"The controller's phase table is for {self._table_nm} nm, not {self.wavelength_nm:g} nm."
                    " To rewrite and save it, set options.reconfigure = true and timeout_s = 120."
                )
            self._table_nm = round(self.wavelength_nm)
        # slmsuite truncates to nanometres, and rewrites the table if rounding error leaves it one short.
        return super().prepare() | {"wav_design_um": (self._table_nm + 0.5) / 1e3}

    def examine(self, slm: Any, logged: list[str]) -> dict[str, str]:
        """Returns the phase table's wavelength and the drive board's number."""
        return {"phase_table_nm": str(self._table_nm), "drive_board": slm.driveboard_id}

    def check(self, slm: Any) -> None:
        """Raises if the controller has an error flag set."""
        slm.get_error(raise_error=True)

    def _read_table_nm(self, number: int) -> int:
        module = _module_with_sdk("santec", "slm_funcs", "SLMFunc.dll and FTD3XX.dll")
        sdk = module.slm_funcs
        require = module.Santec._parse_status
        require(sdk.SLM_Ctrl_Open(number))
        try:
            deadline_s = time.monotonic() + self.setup.config.timeout_s / 2
            while (status := sdk.SLM_Ctrl_ReadSU(number)) == SANTEC_BUSY and time.monotonic() < deadline_s:
                time.sleep(0.1)
            require(status)
            table_nm = ctypes.c_uint32()
            require(sdk.SLM_Ctrl_ReadWL(number, table_nm, ctypes.c_ulong()))
            return table_nm.value
        finally:
            sdk.SLM_Ctrl_Close(number)


class HamamatsuGuard(VendorGuard):
    """Chooses a Hamamatsu head by its serial number, and keeps slmsuite from rebooting it unasked."""

    def prepare(self) -> dict[str, Any]:
        """Reserves the one head that matches `serial_number`, or refuses with a list of the heads."""
        vendor = _module_with_sdk("hamamatsu", "Lcoslib", "hpkSLMdaLV.dll and hpkSLMda.dll").Hamamatsu
        boards = self._resources.enter_context(_hamamatsu_boards(self.setup.bench, vendor))
        serials = [vendor._Check_HeadSerial(board) for board in boards]
        wanted = str(self.options.arguments.get("serial_number", "")).upper()
        matches = [serial for serial in serials if wanted in serial.upper()]
        if len(matches) != 1:
            raise DeviceError(
                f"Set options.arguments.serial_number to one of the heads found: {', '.join(serials)}."
            )
        serial = matches[0]
        self._reserve(f"The Hamamatsu head {serial}", "serial_number")
        self._board = boards[serials.index(serial)]
        return super().prepare() | {"resolution": self.setup.config.shape_px[::-1], "serial_number": serial}

    def overrides(self, base: Any) -> dict[str, Any]:
        """Returns methods that use the chosen board, and leave DVI mode only with `reconfigure`."""

        def refuse(*_: Any, **__: Any) -> None:
            raise DeviceError(
                'The controller is in DVI mode. Use driver = "display", or set options.reconfigure = true'
                " to switch it to USB and reboot it."
            )

        # slmsuite would open the first board, whichever head is on it, and close it under another SLM.
        methods: dict[str, Any] = {
            "_Open_Device": lambda *_, **__: (1, [self._board]),
            "_Close_Device": lambda *_, **__: None,
        }
        if not self.options.reconfigure:
            methods["_Mode_Select"] = refuse
        return methods

    def examine(self, slm: Any, logged: list[str]) -> dict[str, str]:
        """Returns the head's serial number."""
        return {"serial": slm.serial_number}


class MeadowlarkGuard(VendorGuard):
    """Makes sure that a Meadowlark panel gets its own lookup table, and that failed writes are errors."""

    def prepare(self) -> dict[str, Any]:
        """Returns the absolute paths of the lookup table and the SDK, or refuses if one is missing."""
        if self.setup.config.bits != 8:
            raise DeviceError("slmsuite drives Meadowlark panels reliably only at bits = 8.")
        self._lut = self.setup.bench.config.path(self.options.arguments.get("lut_path", "")).absolute()
        if not self._lut.is_file():
            raise DeviceError(
                "Set options.arguments.lut_path to this panel's .lut file for this wavelength."
                " Given anything else, slmsuite picks a file itself."
            )
        arguments = super().prepare() | {"lut_path": str(self._lut)}
        if "sdk_path" in self.options.arguments:
            sdk_path = self.setup.bench.config.path(self.options.arguments["sdk_path"]).absolute()
            if not sdk_path.exists():
                raise DeviceError(f"options.arguments.sdk_path is {sdk_path}, which does not exist.")
            # slmsuite drops the last part of the path, unless a separator follows it.
            arguments["sdk_path"] = f"{sdk_path}{os.sep}" if sdk_path.is_dir() else str(sdk_path)
        return arguments

    def overrides(self, base: Any) -> dict[str, Any]:
        """Returns a `load_lut` that first reserves the panel."""

        def load_lut(slm: Any, path: str) -> Any:
            # By now the constructor has loaded the SDK, and has yet to change anything on a panel.
            # close() does nothing, and close_sdk() unloads the SDK for every board at once.
            key = f"meadowlark {slm.sdk_mode.name}"
            sdk_in_use = shared(self.setup.bench, key, create=lambda: slm, release=methodcaller("close_sdk"))
            self._resources.enter_context(sdk_in_use)
            if slm.sdk_mode.is_pcie:
                self._reserve(f"Meadowlark board {slm.slm_number}", "slm_number")
                return base.load_lut(slm, path)
            remedy = 'Through slmsuite that SDK drives one panel. Use driver = "display" for the others.'
            self._resources.enter_context(exclusive(self.setup, "Meadowlark's HDMI SDK", remedy))
            # The HDMI SDK takes a char*, and slmsuite would hand it wide characters.
            return base.load_lut(slm, os.fsencode(path))

        return {"load_lut": load_lut}

    def examine(self, slm: Any, logged: list[str]) -> dict[str, str]:
        """Refuses if the lookup table did not load, and returns its name and the SDK's version."""
        if any("LUT" in message for message in logged):
            raise DeviceError(f"The controller did not load {self._lut}.")
        sdk = slm._slm_lib[slm.sdk_mode]
        if not slm.sdk_mode.is_pcie:
            # slmsuite ignores the status of a write over HDMI.
            sdk.Write_image.errcheck = _require_success
        identity = {"lut": self._lut.name, "sdk": slm.sdk_mode.name}
        if hasattr(sdk, "Get_version_info"):
            identity["sdk_version"] = slm.get_version_info()
        return identity


class HoloeyeGuard(VendorGuard):
    """Keeps Holoeye's SDK from choosing a panel by itself."""

    def prepare(self) -> dict[str, Any]:
        """Reserves the panel in `preselect`, and refuses a `two_pi_level` that the SDK would ignore."""
        _module_with_sdk("holoeye", "HEDS", "version 4.0 of the SLM Display SDK")
        if not self.options.arguments.get("preselect"):
            raise DeviceError(
                'Name the panel in options.arguments.preselect, as in "name:pluto;serial:0001".'
            )
        if self.setup.config.two_pi_level not in (None, 256):
            raise DeviceError(
                "Holoeye's SDK takes levels as phase, 256 to a cycle, so two_pi_level does not apply."
                ' Remove it, or use driver = "display" to send raw levels.'
            )
        self._reserve(f'The Holoeye panel "{self.options.arguments["preselect"].lower()}"', "preselect")
        return {}

    def examine(self, slm: Any, logged: list[str]) -> dict[str, str]:
        """Returns the text by which the panel was chosen."""
        return {"preselect": slm.preselect}


GUARDS: dict[str, type[VendorGuard]] = {
    "Santec": SantecGuard,
    "Hamamatsu": HamamatsuGuard,
    "Meadowlark": MeadowlarkGuard,
    "Holoeye": HoloeyeGuard,
}


def _module_with_sdk(vendor: str, handle: str, needs: str) -> Any:
    module = import_module(f"slmsuite.hardware.slms.{vendor}")
    if getattr(module, handle) is None:
        raise DeviceError(f"slmsuite cannot find {vendor.capitalize()}'s software. It needs {needs}.")
    return module


def _hamamatsu_boards(bench: BenchContext, vendor: Any) -> AbstractContextManager[list[int]]:
    """Opens every controller on USB, once for the whole bench, and gives their board numbers."""

    def open_all() -> list[int]:
        count, boards = vendor._Open_Device(bID_size=MAX_HAMAMATSU_HEADS)
        if count < 1:
            raise DeviceError("No Hamamatsu controller was found on USB.")
        return list(boards)[:count]

    def close_all(boards: list[int]) -> None:
        vendor._Close_Device((ctypes.c_uint8 * len(boards))(*boards), bID_size=len(boards))

    return shared(bench, "hamamatsu boards", create=open_all, release=close_all)


def _require_success(status: int, function: Callable[..., int], arguments: object) -> int:
    if status != 1:
        raise DeviceError(f"The SDK did not write the frame (status {status}).")
    return status
