"""SLMs that need their vendor's SDK, through slmsuite."""

from contextlib import ExitStack
from typing import Any

from labctl.devices.config import SlmConfig
from labctl.devices.protocols import DeviceError, DeviceSetup, Levels
from labctl_drivers.libraries import LibraryDriver, reporting
from labctl_drivers.panel_frames import require_panel_frame
from labctl_drivers.slmsuite_loading import describe, load_model, logged_warnings
from labctl_drivers.slmsuite_vendors import GUARDS, SlmsuiteSlmOptions, VendorGuard

MODELS = {name.lower(): f"slmsuite.hardware.slms.{name.lower()}:{name}" for name in GUARDS}
SET_BY_THE_BENCH = ("wav_um", "wav_design_um", "pitch_um", "settle_time_s", "gpu")


class SlmsuiteSlm(LibraryDriver):
    """The driver `slmsuite-slm`. Opening writes no frame.

    It raises `DeviceError` if the panel is not the one in the bench file, belongs to another SLM, or is
    refused by its vendor's guard.
    """

    def __init__(self, setup: DeviceSetup[SlmConfig]) -> None:
        self._panel = setup.config
        options = setup.options(SlmsuiteSlmOptions)
        if refused := options.arguments.keys() & SET_BY_THE_BENCH:
            raise DeviceError(f"Remove options.arguments.{min(refused)}: it follows from the bench file.")
        base = load_model(options.model, MODELS)
        with reporting(f"Cannot open {options.model}"), ExitStack() as resources, logged_warnings() as logged:
            # A lab's subclass of a vendor's class inherits its side effects, and so its guard.
            guards = [GUARDS[each.__name__] for each in base.__mro__ if each.__name__ in GUARDS]
            guard_class = guards[0] if guards else VendorGuard
            guard = self._guard = guard_class(setup, options, resources)
            arguments = options.arguments | guard.prepare()
            # Constructors call set_phase to show the top level, which on an amplitude panel is full light.
            # __del__ would close a second time, when the handle may belong to a newer connection.
            silenced = dict.fromkeys(("set_phase", "__del__"), _do_nothing)
            guarded = type(base.__name__, (base,), silenced | guard.overrides(base))
            self._slm = guarded(**arguments, wav_um=guard.wavelength_nm / 1e3, gpu=False)
            resources.callback(self._slm.close)
            self._identity = describe(self._slm, logged) | guard.examine(self._slm, logged)
            self._require_same_panel()
            self._resources = resources.pop_all()

    def check(self) -> None:
        """Raises `DeviceError` if the controller reports a fault. Only Santec's can."""
        with reporting("The SLM reports a fault"):
            self._guard.check(self._slm)

    def show(self, levels: Levels) -> None:
        """Writes `levels`, of the panel's shape and type, with none of slmsuite's corrections.

        Raises:
            DeviceError: The frame does not fit the panel, or the write failed.
        """
        require_panel_frame(levels, self._panel)
        with reporting("Cannot write the frame"), logged_warnings() as logged:
            # The hooks that set_phase calls, less its conversion of every pixel back to radians.
            self._slm._set_phase_hw(self._slm._gray2display(levels))
        if logged:
            raise DeviceError(f"Cannot write the frame: {logged[0]}")

    def _require_same_panel(self) -> None:
        shape_px = list(map(int, self._slm.shape))
        if shape_px != list(self._panel.shape_px) or self._slm.bitdepth != self._panel.bits:
            raise DeviceError(
                f"The panel has shape_px = {shape_px} and bits = {self._slm.bitdepth}, but the bench file"
                f" says {list(self._panel.shape_px)} and {self._panel.bits}."
            )


def _do_nothing(*_: Any, **__: Any) -> None:
    pass
