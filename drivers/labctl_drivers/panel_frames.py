"""The check that an SLM driver makes before a frame goes out."""

import numpy as np

from labctl.devices.checks import level_type
from labctl.devices.config import SlmConfig
from labctl.devices.protocols import DeviceError, Levels


def require_panel_frame(levels: Levels, panel: SlmConfig) -> None:
    """Raises `DeviceError` unless `levels` has the panel's shape, type and range.

    Toolkits and SDKs would stretch, crop or wrap a frame that does not fit, and say nothing.
    """
    dtype = np.dtype(level_type(panel))
    if levels.shape != panel.shape_px or levels.dtype != dtype:
        raise DeviceError(
            f"The panel takes {dtype} of shape {panel.shape_px}, not {levels.dtype} of shape {levels.shape}."
        )
    if panel.bits % 8 and levels.max() > panel.top_level:
        raise DeviceError(f"Level {levels.max()} is beyond the panel's top level, {panel.top_level}.")
