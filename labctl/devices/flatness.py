"""A vendor's flatness correction for a panel, from a grey picture or a CSV file."""

import math
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from labctl.array_files import Array, Shape, open_picture, reading
from labctl.csv_tables import CSV_SUFFIXES, read_csv_grid
from labctl.devices.config import SlmConfig
from labctl.errors import LabctlError
from labctl.grey_pictures import grey_values
from labctl.wavelength_labels import require_wavelength, wavelengths_in

# A 16-bit picture that stays below this may hold unscaled levels of 14 bits or fewer.
UNSCALED_BELOW = 1 << 14
SANTEC_BITS = 10
# No panel is bent by this many waves, so a larger value means a wrong flatness_two_pi_level.
MAX_WAVES = 50


def flatness_rad(slm: SlmConfig, wavelength_nm: float) -> NDArray[np.float32]:
    """Returns the correction in the panel's `flatness_image`, in radians, with the panel's shape.

    It adds to the grey level as it stands, whichever way the panel's phase runs. The array is read-only.

    Raises:
        LabctlError: The file is unreadable, has colour, is not of the panel's size, is named for another
            wavelength than `wavelength_nm`, or leaves it unclear which value means one wave.
    """
    path = Path(slm.flatness_image or "")
    require_wavelength(f"The flatness file {path}", wavelengths_in(path.name), wavelength_nm)
    with reading(path, "a flatness file"):
        status = path.stat()
    return _read(
        path, (status.st_mtime_ns, status.st_size), slm.shape_px, slm.bits, slm.flatness_two_pi_level
    )


@lru_cache(maxsize=8)
def _read(
    path: Path, version: tuple[int, int], shape_px: Shape, bits: int, two_pi_level: float | None
) -> NDArray[np.float32]:
    """Every mask needs the file again, and a large CSV is slow to read. A new `version` is read afresh."""

    def require_panel_shape(path: Path, shape: Shape) -> None:
        if shape != shape_px:
            raise LabctlError(
                f"The flatness file {path} has {shape} rows and columns, but its panel has {shape_px}."
            )

    values: Array
    if path.suffix.lower() in CSV_SUFFIXES:
        grid = read_csv_grid(path)
        values = grid.values
        require_panel_shape(path, values.shape)
        if two_pi_level is None and grid.numbered and bits == SANTEC_BITS:
            two_pi_level = _wave_in_santec_table(values)
    else:
        with open_picture(path, require_panel_shape) as picture:
            if picture.format in ("JPEG", "WEBP"):
                raise LabctlError(f"The flatness file {path} is compressed with loss. Use the vendor's own.")
            values = grey_values(path, picture)
        if two_pi_level is None:
            two_pi_level = _wave_in_picture(values)

    span = f"The flatness file {path} has values from {values.min():g} to {values.max():g}"
    if two_pi_level is None:
        raise LabctlError(
            f"{span}, and it is not plain which value means one wave. Give that as flatness_two_pi_level "
            "beside flatness_image in the bench file: 1024 for 10-bit levels, 65536 for the full range of "
            "16 bits, 6.2832 for radians or 1 for waves."
        )
    waves = values.astype(np.float32) / np.float32(two_pi_level)
    if not np.abs(waves).max() <= MAX_WAVES:
        raise LabctlError(f"{span}, which no panel needs if flatness_two_pi_level is {two_pi_level:g}.")
    phase_rad = waves * np.float32(math.tau)
    phase_rad.flags.writeable = False
    return phase_rad


def _wave_in_picture(values: Array) -> float | None:
    """The full range of 8 or 16 bits is one wave. Returns None where that may not be meant."""
    if values.dtype == np.uint8:
        return 1 << 8
    if values.dtype.kind not in "ui" or values.min() < 0 or values.max() >= 1 << 16:
        return None
    if 0 < values.max() < UNSCALED_BELOW:
        return None
    return 1 << 16


def _wave_in_santec_table(values: Array) -> float | None:
    """Santec's tables hold whole 10-bit levels. Returns None for values that may be anything else."""
    whole = bool((values == np.rint(values)).all())
    if whole and values.min() >= 0 and values.max() < 1 << SANTEC_BITS:
        return 1 << SANTEC_BITS
    return None
