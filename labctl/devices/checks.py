"""What may be asked of a driver, and what is accepted from it."""

import math
from typing import Any

import numpy as np

from labctl.devices.config import BenchConfig, SlmConfig
from labctl.devices.protocols import DeviceError, Levels
from labctl.errors import LabctlError, did_you_mean

# A camera's exposure comes in steps, so it may miss a whole number of frame periods by the smaller of these.
PERIOD_SLACK_S = 1e-4
PERIOD_SLACK_SHARE = 0.05


def checked_argument(device: str, value: float) -> float:
    """Returns a number for a device as a float. Raises `DeviceError` if it is not finite."""
    if not math.isfinite(value):
        raise DeviceError(f"{device}: it cannot take {value}.")
    return float(value)


def check_power(config: BenchConfig, power_w: float) -> None:
    """Raises `DeviceError` if a power, in watts, is negative or above the bench file's ceiling."""
    # The slack forgives the rounding of milliwatts to watts.
    if config.laser and not 0 <= power_w * 1e3 <= config.laser.max_power_mw * (1 + 1e-9):
        ceiling_mw = f"{config.laser.max_power_mw:g}"
        raise DeviceError(
            f"laser: {power_w * 1e3:g} mW is outside the bench file's ceiling, max_power_mw = {ceiling_mw}. "
            f"Set a power within it, such as with `{config.command('laser', '--power-mw', ceiling_mw)}`."
        )


def check_frame_periods(config: BenchConfig, exposure_s: float, subject: str) -> None:
    """Raises `LabctlError` if the bench has a frame period and an exposure is not a whole number of them.

    The message starts with `subject`, which says whose exposure it is.
    """
    period_s = config.frame_period_s
    if period_s is None:
        return
    nearest_s = max(round(exposure_s / period_s), 1) * period_s
    if abs(exposure_s - nearest_s) > min(PERIOD_SLACK_S, PERIOD_SLACK_SHARE * period_s):
        raise LabctlError(
            f"{subject} {exposure_s * 1e3:g} ms is not a whole number of frame periods "
            f"(frame_period_ms = {period_s * 1e3:g}), so it would see only part of a picture. "
            f"The nearest whole number lasts {nearest_s * 1e3:g} ms."
        )


def level_type(slm: SlmConfig) -> type[np.uint8 | np.uint16]:
    """Returns the integer type in which a panel takes its grey levels."""
    return np.uint8 if slm.bits <= 8 else np.uint16


def checked_levels(config: BenchConfig, name: str, levels: Any) -> Levels:
    """Returns grey levels in the type of the SLM `name`, with no copy if they have it already.

    Raises:
        LabctlError: There is no such SLM, or `levels` is not a 2-D array of integers within its range.
    """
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
    """Like `checked_levels`, for a picture that must fill the whole panel."""
    checked = checked_levels(config, name, levels)
    if checked.shape != config.slms[name].shape_px:
        raise DeviceError(f"{name}: the panel is {config.slms[name].shape_px}, not {checked.shape}.")
    return checked


def checked_number(result: Any) -> float:
    """Returns a driver's answer as a float. Raises `DeviceError` if it is not finite."""
    if not math.isfinite(number := float(result)):
        raise DeviceError(f"it answered {number}.")
    return number


def checked_frame(frame: Any, shape: tuple[int, int], saturation_level: int) -> Levels:
    """Returns a driver's frame if it is unsigned counts of `shape`. Otherwise it raises `DeviceError`.

    Libraries hand back colour, narrowed or resized frames without a word.
    """
    if (
        isinstance(frame, np.ndarray)
        and frame.shape == tuple(shape)
        and frame.dtype in (np.uint8, np.uint16)
        and saturation_level < 1 << 8 * frame.itemsize
    ):
        return frame
    found = f"{frame.dtype} of shape {frame.shape}" if isinstance(frame, np.ndarray) else type(frame).__name__
    raise DeviceError(
        f"a frame came as {found}, not as unsigned counts up to {saturation_level} of shape {shape}. "
        "Check the pixel format."
    )
