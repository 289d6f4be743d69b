"""What each of slmsuite's vendor SLM classes does unasked or leaves unsaid, and the guard against it."""

import ctypes
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module
from typing import Any

from pydantic import Field

from labctl.devices.config import SlmConfig
from labctl.devices.protocols import DeviceError, DeviceSetup
from labctl.settings import Settings

SANTEC_BUSY = 2


class SlmsuiteSlmOptions(Settings):
    # A vendor's name, or "module:Class" for another subclass of slmsuite's SLM.
    model: str
    # For the class's constructor.
    arguments: dict[str, Any] = Field(default_factory=dict)
    # Permits a lasting change to the controller: Santec's phase table, or Hamamatsu's mode.
    reconfigure: bool = False


class Guard:
    """For a class with no known side effect but the flat frame that they all write."""

    def __init__(self, setup: DeviceSetup[SlmConfig], options: SlmsuiteSlmOptions) -> None:
        self.setup, self.options = setup, options
        self.wavelength_nm = setup.bench.config.wavelength_nm

    def prepare(self) -> dict[str, Any]:
        """Refuses before anything is changed, or returns arguments for the constructor."""
        return {"pitch_um": (self.setup.config.pitch_um,) * 2}

    def overrides(self, base: Any) -> dict[str, Any]:
        """Methods that replace those of the class."""
        return {}

    def adopt(self, slm: Any, heard: list[str], resources: ExitStack) -> dict[str, str]:
        """Examines the open device and what it logged, and returns more of its identity."""
        return {}

    def check(self, slm: Any) -> None:
        pass


class SantecGuard(Guard):
    def prepare(self) -> dict[str, Any]:
        self._table_nm = self._read_table_nm()
        if abs(self._table_nm - self.wavelength_nm) >= 1:
            if not self.options.reconfigure:
                raise DeviceError(
                    f"The controller's phase table is for {self._table_nm} nm, not {self.wavelength_nm:g} nm."
                    " To rewrite and save it, set options.reconfigure = true and timeout_s = 120."
                )
            self._table_nm = round(self.wavelength_nm)
        # slmsuite truncates to nanometres, and rewrites the table if rounding error leaves it one short.
        return super().prepare() | {"wav_design_um": (self._table_nm + 0.5) / 1e3}

    def adopt(self, slm: Any, heard: list[str], resources: ExitStack) -> dict[str, str]:
        return {"phase_table_nm": str(self._table_nm), "drive_board": slm.driveboard_id}

    def check(self, slm: Any) -> None:
        slm.get_error(raise_error=True)

    def _read_table_nm(self) -> int:
        module = _module_with_sdk("santec", "slm_funcs", "SLMFunc.dll and FTD3XX.dll")
        sdk, require = module.slm_funcs, module.Santec._parse_status
        number = int(self.options.arguments.get("slm_number", 1))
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


class HamamatsuGuard(Guard):
    def prepare(self) -> dict[str, Any]:
        _module_with_sdk("hamamatsu", "Lcoslib", "hpkSLMdaLV.dll and hpkSLMda.dll")
        return super().prepare() | {"resolution": self.setup.config.shape_px[::-1]}

    def overrides(self, base: Any) -> dict[str, Any]:
        def refuse(*_: Any, **__: Any) -> None:
            raise DeviceError(
                'The controller is in DVI mode. Use driver = "display", or set options.reconfigure = true'
                " to switch it to USB and reboot it."
            )

        return {} if self.options.reconfigure else {"_Mode_Select": refuse}

    def adopt(self, slm: Any, heard: list[str], resources: ExitStack) -> dict[str, str]:
        return {"serial": slm.serial_number}


class MeadowlarkGuard(Guard):
    def prepare(self) -> dict[str, Any]:
        if self.setup.config.bits != 8:
            raise DeviceError("slmsuite drives Meadowlark panels reliably only at bits = 8.")
        self._lut = self.setup.bench.config.path(self.options.arguments.get("lut_path", "")).absolute()
        if not self._lut.is_file():
            raise DeviceError(
                "Set options.arguments.lut_path to this panel's .lut file for this wavelength."
                " Given anything else, slmsuite picks a file itself."
            )
        return super().prepare() | {"lut_path": str(self._lut)}

    def overrides(self, base: Any) -> dict[str, Any]:
        def load_lut(slm: Any, path: str) -> Any:
            # The HDMI SDK takes a char*, and slmsuite would hand it wide characters.
            return base.load_lut(slm, path if slm.sdk_mode.is_pcie else os.fsencode(path))

        return {"load_lut": load_lut}

    def adopt(self, slm: Any, heard: list[str], resources: ExitStack) -> dict[str, str]:
        # close() does nothing, and close_sdk() unloads the SDK from under every other board too.
        boards: set[str] = self.setup.bench.shared.setdefault(f"meadowlark {slm.sdk_mode.name}", set())
        boards.add(self.setup.name)

        @resources.callback
        def leave() -> None:
            boards.discard(self.setup.name)
            if not boards:
                slm.close_sdk()

        if any("LUT" in message for message in heard):
            raise DeviceError(f"The controller did not load {self._lut}.")
        sdk = slm._slm_lib[slm.sdk_mode]
        if not slm.sdk_mode.is_pcie:
            # slmsuite ignores the status of a write over HDMI.
            sdk.Write_image.errcheck = _require_success
        identity = {"lut": self._lut.name, "sdk": slm.sdk_mode.name}
        return identity | (
            {"sdk_version": slm.get_version_info()} if hasattr(sdk, "Get_version_info") else {}
        )


class HoloeyeGuard(Guard):
    def prepare(self) -> dict[str, Any]:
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
        return {}

    def adopt(self, slm: Any, heard: list[str], resources: ExitStack) -> dict[str, str]:
        return {"preselect": slm.preselect}


GUARDS: dict[str, type[Guard]] = {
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


def _require_success(status: int, function: Callable[..., int], arguments: object) -> int:
    if status != 1:
        raise DeviceError(f"The SDK did not write the frame (status {status}).")
    return status
