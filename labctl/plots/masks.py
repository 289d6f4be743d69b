"""A mask's layers above their roughness maps."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from numpy.typing import NDArray

from labctl.learning.roughness import roughness_map
from labctl.store.mask import Mask

MAX_COLUMNS = 6


def draw_phase(axes: Axes, phase_rad: NDArray[np.floating], title: str) -> AxesImage:
    """Draws (rows, columns) radians on a cyclic colour map, since light cannot tell 0 from 2π."""
    axes.set(xticks=[], yticks=[], title=title)
    wrapped = phase_rad % math.tau
    return axes.imshow(wrapped, cmap="twilight", vmin=0, vmax=math.tau, interpolation_stage="rgba")


def mask_figure(mask: Mask) -> Figure:
    """Draws each of a mask's layers above the map of its roughness."""
    columns = min(MAX_COLUMNS, mask.geometry.layers)
    bands = math.ceil(mask.geometry.layers / columns)
    figure = Figure(figsize=(3 * columns + 1.2, 6.2 * bands), layout="constrained")
    grid = figure.subplots(2 * bands, columns, squeeze=False)
    above = grid[0::2].ravel()
    below = grid[1::2].ravel()
    maps = roughness_map(mask.phase_rad)
    for index, (phase, local) in enumerate(zip(mask.phase_rad, maps, strict=True)):
        phases = draw_phase(above[index], phase, f"Layer {index + 1}")
        below[index].set(xticks=[], yticks=[], title=f"Roughness {local.sum():,.0f}")
        heat = below[index].imshow(local, cmap="magma", vmin=0, vmax=max(float(maps.max()), 1e-6))
    for axes in (*above[len(maps) :], *below[len(maps) :]):
        axes.set_axis_off()
    figure.colorbar(phases, ax=grid[0], label="Phase modulo 2π (rad)")
    figure.colorbar(heat, ax=grid[1], label="Mean step to a neighbour (rad)")
    figure.suptitle(mask.name, parse_math=False)
    return figure
