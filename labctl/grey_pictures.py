"""Pictures whose pixels are data, and so must be read exactly as they were stored."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from labctl.array_files import Array
from labctl.errors import LabctlError

if TYPE_CHECKING:
    from PIL.Image import Image


def grey_values(path: Path, picture: "Image") -> Array:
    """Returns the (rows, columns) values of an open picture, which `path` names in messages.

    A picture with three equal channels counts as grey. LabctlError is raised for one with real colour or
    transparency, because it is then not plain which channel holds the data.
    """
    if picture.mode != "P" and len(picture.getbands()) == 1:
        return np.asarray(picture)
    # Pillow would keep only the high byte of each.
    if any(";16" in str(tile[3]) for tile in getattr(picture, "tile", ())):
        raise LabctlError(f"{path} has several 16-bit channels. Save it as one grey channel.")
    channels = np.asarray(picture.convert("RGBA"))
    if (channels[..., 1:3] != channels[..., :1]).any() or channels[..., 3].min() < 255:
        raise LabctlError(
            f"{path} has colour or transparency, so it is not plain which channel holds the values. "
            "Save that channel alone, as a plain grey picture."
        )
    return channels[..., 0].copy()
