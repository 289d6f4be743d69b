"""What may be asked of a driver, and what is accepted from it."""

import math
from typing import Any

import numpy as np

from labctl.devices.config import BenchConfig, SlmConfig
from labctl.devices.protocols import DeviceError, Levels
from labctl.devices.proxies import proxy_type
from labctl.errors import LabctlError, did_you_mean

ARGUMENTS: dict[str, type] = {
    "show": np.ndarray,
    "set_exposure": float,
    "set_open": bool,
    "set_emission": bool,
    "set_power": float,
    "move_to": float,
}
NUMBER_RESULTS = ("set_exposure", "power_setpoint_w", "position_m", "read_w")


def check_call(config: BenchConfig, name: str, method: str, argument: Any) -> None:
    """Only the methods of the device's protocol pass, each with the argument that it takes."""
    if method.startswith("_") or method == "close" or method not in dir(proxy_type(name)):
        raise LabctlError(f"{name} has no operation {method!r}.")
    expected = ARGUMENTS.get(method, type(None))
    if not isinstance(argument, expected) or (isinstance(argument, float) and not math.isfinite(argument)):
        raise DeviceError(f"{name}: {method} cannot take {str(argument)[:40]!r}.")
    if method == "set_power":
        check_power(config, argument)


def check_power(config: BenchConfig, power_w: Any) -> None:
    # The slack forgives the rounding of milliwatts to watts.
    if config.laser and not 0 <= power_w * 1e3 <= config.laser.max_power_mw * (1 + 1e-9):
        raise DeviceError(
            f"laser: {power_w * 1e3:g} mW is outside the bench file's ceiling, max_power_mw = "
            f"{config.laser.max_power_mw:g}. Set a power within it with `labctl laser --power-mw`."
        )


def level_type(slm: SlmConfig) -> type[np.uint8 | np.uint16]:
    return np.uint8 if slm.bits <= 8 else np.uint16


def checked_levels(config: BenchConfig, name: str, levels: Any) -> Levels:
    """The same levels in the panel's own type, with no copy if they have it already."""
    if name not in config.slms:
        raise LabctlError(f"No SLM is called {name!r}.{did_you_mean(name, config.slms)}")
    slm = config.slms[name]
    if not isinstance(levels, np.ndarray) or levels.dtype.kind not in "ui" or levels.ndim != 2:
        raise DeviceError(f"{name}: a pattern is a 2-D array of integer grey levels.")
    if not levels.size:
        raise DeviceError(f"{name}: the pattern is empty.")
    # A type that holds nothing out of range needs no pass over its megabytes.
    if (levels.dtype.kind == "i" and levels.min() < 0) or (
        levels.itemsize * 8 > slm.bits and levels.max() > slm.top_level
    ):
        raise DeviceError(
            f"{name}: the pattern has levels {levels.min()} to {levels.max()}, "
            f"but the panel takes 0 to {slm.top_level}."
        )
    return levels.astype(level_type(slm), copy=False)


def checked_panel(config: BenchConfig, name: str, levels: Any) -> Levels:
    checked = checked_levels(config, name, levels)
    if checked.shape != config.slms[name].shape_px:
        raise DeviceError(f"{name}: the panel is {config.slms[name].shape_px}, not {checked.shape}.")
    return checked


def checked_number(result: Any) -> float:
    if not math.isfinite(number := float(result)):
        raise DeviceError(f"it answered {number}.")
    return number


def checked_frame(frame: Any, shape: tuple[int, int], saturation_level: int) -> Levels:
    """Libraries hand back colour, narrowed or resized frames without a word."""
    if (
        isinstance(frame, np.ndarray)
        and frame.shape == shape
        and frame.dtype in (np.uint8, np.uint16)
        and saturation_level < 1 << 8 * frame.itemsize
    ):
        return frame
    found = f"{frame.dtype} of shape {frame.shape}" if isinstance(frame, np.ndarray) else type(frame).__name__
    raise DeviceError(
        f"a frame came as {found}, not as unsigned counts up to {saturation_level} of shape {shape}. "
        "Check the pixel format."
    )
