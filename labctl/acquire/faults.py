"""The errors by which a table is refused when its frames cannot be believed."""

from labctl.errors import LabctlError


class TableFault(LabctlError):
    """The table is not doing what labctl believes. The message names the likely device."""


def saturation_fault(exposure_s: float) -> TableFault:
    """Returns the error for a camera that saturates although it cannot expose for less than `exposure_s`."""
    return TableFault(
        f"The camera saturates at an exposure of {exposure_s * 1e3:.3g} ms. Lower the laser's power or the "
        "camera's gain, add a filter, or shield the camera from stray light."
    )


def darkness_fault(exposure_s: float) -> TableFault:
    """Returns the error for a camera that sees next to nothing in `exposure_s`."""
    return TableFault(
        f"Too little light reaches the camera: it is too dark to read at {exposure_s * 1e3:.3g} ms. Check "
        "that the laser shines, that nothing blocks the beam, and that the input and the camera work, or "
        "raise the power. If the camera lags by over 8 frames, raise discard_frames under [camera]."
    )
