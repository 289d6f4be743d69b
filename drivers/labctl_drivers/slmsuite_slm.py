"""SLMs that need their vendor's SDK, through slmsuite."""

from contextlib import ExitStack
from typing import Any

from labctl.devices.config import SlmConfig
from labctl.devices.protocols import DeviceError, DeviceSetup, Levels
from labctl_drivers.libraries import reporting
from labctl_drivers.panel_frames import require_panel_frame
from labctl_drivers.slmsuite_loading import complaints, describe, load_model
from labctl_drivers.slmsuite_vendors import GUARDS, Guard, SlmsuiteSlmOptions

MODELS = {name.lower(): f"slmsuite.hardware.slms.{name.lower()}:{name}" for name in GUARDS}
SET_BY_THE_BENCH = ("wav_um", "wav_design_um", "pitch_um", "settle_time_s", "gpu")


class SlmsuiteSlm:
    def __init__(self, setup: DeviceSetup[SlmConfig]) -> None:
        self._panel = setup.config
        options = setup.options(SlmsuiteSlmOptions)
        for name in options.arguments.keys() & SET_BY_THE_BENCH:
            raise DeviceError(f"Remove options.arguments.{name}: it follows from the rest of the bench file.")
        base = load_model(options.model, MODELS)
        with reporting(f"Cannot open {options.model}"), ExitStack() as resources, complaints() as heard:
            # A lab's subclass of a vendor's class inherits its side effects, and so its guard.
            guards = [GUARDS[each.__name__] for each in base.__mro__ if each.__name__ in GUARDS]
            guard = self._guard = (guards[0] if guards else Guard)(setup, options, resources)
            arguments = options.arguments | guard.prepare()
            # Constructors call set_phase to show the top level, which on an amplitude panel is full light.
            # __del__ would close a second time, when the handle may belong to a newer connection.
            silenced = dict.fromkeys(("set_phase", "__del__"), _do_nothing)
            guarded = type(base.__name__, (base,), silenced | guard.overrides(base))
            self._slm = guarded(**arguments, wav_um=guard.wavelength_nm / 1e3, gpu=False)
            resources.callback(self._slm.close)
            self._identity = describe(self._slm, heard) | guard.adopt(self._slm, heard)
            self._require_same_panel()
            self._resources = resources.pop_all()

    def identity(self) -> dict[str, str]:
        return dict(self._identity)

    def check(self) -> None:
        with reporting("The SLM reports a fault"):
            self._guard.check(self._slm)

    def close(self) -> None:
        with reporting("Cannot close the SLM"):
            self._resources.close()

    def show(self, levels: Levels) -> None:
        require_panel_frame(levels, self._panel)
        with reporting("Cannot write the frame"), complaints() as heard:
            # The hooks that set_phase calls, less its conversion of every pixel back to radians.
            self._slm._set_phase_hw(self._slm._gray2display(levels))
        if heard:
            raise DeviceError(f"Cannot write the frame: {heard[0]}")

    def _require_same_panel(self) -> None:
        shape_px, bits = tuple(map(int, self._slm.shape)), self._slm.bitdepth
        if (shape_px, bits) != (self._panel.shape_px, self._panel.bits):
            raise DeviceError(
                f"The panel has shape_px = {list(shape_px)} and bits = {bits}, but the bench file says"
                f" {list(self._panel.shape_px)} and {self._panel.bits}."
            )


def _do_nothing(*_: Any, **__: Any) -> None:
    pass
