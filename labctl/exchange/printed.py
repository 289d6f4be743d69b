"""A layer as a relief in a transparent material."""

import math
import struct
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from labctl.array_files import Array
from labctl.errors import LabctlError
from labctl.optics.printing import relief_rad
from labctl.optics.wrapping import fit_to_stroke
from labctl.settings import Settings

# A step's wall leans over this share of the pitch. Upright walls would leave edges that four faces share.
WALL_SHARE = 0.01
# Refractive indices that differ by less than this would need a relief of over 1,000 wavelengths.
MIN_CONTRAST = 1e-3
TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attributes", "<u2")])


class Material(Settings):
    """What a layer is printed in. The indices are those at the mask's wavelength."""

    refractive_index: float = Field(ge=1, le=20)
    surrounding_index: float = Field(1, ge=1, le=20)
    # The thickness of the plate under an STL file's relief.
    base_mm: PositiveFloat = 1
    # The deepest relief, as a delay in waves.
    max_waves: int = Field(2, ge=1, le=100)


def relief_um(phase_rad: Array, wavelength_m: float, material: Material) -> NDArray[np.float32]:
    """Returns the heights, in µm above the lowest neuron, that delay light by (rows, columns) phases.

    More than one wave is used only where that leaves smaller steps. LabctlError is raised if the material's
    refractive index equals that of its surroundings.
    """
    contrast = material.refractive_index - material.surrounding_index
    if abs(contrast) < MIN_CONTRAST:
        raise LabctlError("The material's refractive index must differ from that of its surroundings.")
    signed_rad = math.copysign(1, contrast) * phase_rad
    shallow_rad = fit_to_stroke(signed_rad, math.tau)
    deep_rad = fit_to_stroke(signed_rad, material.max_waves * math.tau)
    delay_rad = min(shallow_rad, deep_rad, key=_total_steps)
    um_per_rad = 1e6 * wavelength_m / math.tau / abs(contrast)
    heights_um: NDArray[np.float32] = (delay_rad - delay_rad.min()) * um_per_rad
    return heights_um


def trained_relief_um(
    phase_rad: Array, wavelength_m: float, material: Material, incidence_deg: tuple[float, float]
) -> NDArray[np.float32]:
    """Returns the heights, in µm above the plate, of a layer that was trained as a print.

    The model's absorption follows `relief_rad`, so the (rows, columns) phases get no offset and no second
    wave. `incidence_deg` is the plane's tilt along its rows and along its columns.

    Raises:
        LabctlError: The material does not delay light, or more than one wave was asked for.
    """
    inside = material.refractive_index
    outside = material.surrounding_index
    if inside - outside < MIN_CONTRAST:
        raise LabctlError(
            "The layer was trained as a print that delays the light, so the material's refractive index must "
            "be above that of its surroundings."
        )
    if "max_waves" in material.model_fields_set and material.max_waves != 1:
        raise LabctlError("The layer was trained as a print that is one wave deep. Leave out --max-waves.")
    # A plate delays an oblique beam by its thickness times the difference of n cos θ inside and outside.
    cosine = math.prod(math.cos(math.radians(angle_deg)) for angle_deg in incidence_deg)
    contrast = math.sqrt(inside**2 - outside**2 * (1 - cosine**2)) - outside * cosine
    heights_um: NDArray[np.float32] = relief_rad(phase_rad) * (1e6 * wavelength_m / math.tau / contrast)
    return heights_um


def _total_steps(plane: Array) -> float:
    return float(np.abs(np.diff(plane, axis=0)).sum() + np.abs(np.diff(plane, axis=1)).sum())


def write_stl(heights_um: Array, pitch_m: float, base_mm: float, description: str, file: BinaryIO) -> None:
    """Writes (rows, columns) heights on a plate as a closed solid, in binary STL and in millimetres.

    Seen from +z, the relief looks like the array: row 0 is at the greatest y. The header keeps the first 80
    characters of the description.
    """
    vertex_rows = 2 * heights_um.shape[0]
    vertex_columns = 2 * heights_um.shape[1]
    rim_edges = 2 * (vertex_rows + vertex_columns - 2)
    # Two triangles for each cell of the top; two in the wall and one in the floor for each edge of the rim.
    count = 2 * (vertex_rows - 1) * (vertex_columns - 1) + 3 * rim_edges
    file.write(struct.pack("<80sI", description.encode("ascii", "replace").ljust(80), count))
    for corners in _triangles(base_mm + heights_um / np.float64(1e3), 1e3 * pitch_m):
        triangles = np.zeros(len(corners), TRIANGLE)
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        triangles["normal"] = normals / np.linalg.norm(normals, axis=1, keepdims=True)
        triangles["corners"] = corners
        file.write(triangles.data)


def _triangles(tops_mm: Array, pitch_mm: float) -> Iterator[Array]:
    """Batches of (triangles, 3 corners, xyz), anticlockwise from outside. Each neuron has four vertices."""
    down_mm = _edges(tops_mm.shape[0]) * pitch_mm
    y = down_mm[-1] - down_mm
    x = _edges(tops_mm.shape[1]) * pitch_mm
    rows = np.arange(len(y))
    columns = np.arange(len(x))

    def vertices(row: Array | int, column: Array | int) -> Array:
        return np.stack(np.broadcast_arrays(x[column], y[row], tops_mm[row // 2, column // 2]), axis=-1)

    for row in range(len(y) - 1):
        yield _strip(vertices(row, columns), vertices(row + 1, columns))
    last_row = len(y) - 1
    last_column = len(x) - 1
    sides = (
        (rows[:-1], 0),
        (last_row, columns[:-1]),
        (rows[:0:-1], last_column),
        (0, columns[:0:-1]),
        (rows[:1], 0),
    )
    rim = np.concatenate([vertices(*side) for side in sides])
    foot = rim * (1, 1, 0)
    yield _strip(rim, foot)
    centre = np.broadcast_to((x[-1] / 2, y[0] / 2, 0), foot[1:].shape)
    yield np.stack([centre, foot[1:], foot[:-1]], axis=1)


def _edges(side: int) -> Array:
    """Where each neuron's flat top starts and ends, in pitches."""
    edges = (np.arange(side)[:, None] + (WALL_SHARE / 2, 1 - WALL_SHARE / 2)).ravel()
    edges[[0, -1]] = 0, side
    return edges


def _strip(upper: Array, lower: Array) -> Array:
    """Joins two lines of vertices that run left to right as seen from outside."""
    lower_halves = np.stack([upper[:-1], lower[:-1], lower[1:]], axis=1)
    upper_halves = np.stack([upper[:-1], lower[1:], upper[1:]], axis=1)
    return np.concatenate([lower_halves, upper_halves])
