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


def layer_title(index: int, passes: int, layers_in_all: int) -> str:
    """Returns the title of one of a network's layers, which are counted from 0 through all its passes."""
    if passes == 1:
        return f"Layer {index + 1}"
    if passes == layers_in_all:
        return f"Pass {index + 1}"
    pass_index, layer = divmod(index, layers_in_all // passes)
    return f"Pass {pass_index + 1}, layer {layer + 1}"


def mask_figure(mask: Mask) -> Figure:
    """Draws each of a mask's layers, in every pass, above the map of its roughness."""
    layers = len(mask.phase_rad)
    columns = min(MAX_COLUMNS, layers)
    bands = math.ceil(layers / columns)
    figure = Figure(figsize=(3 * columns + 1.2, 6.2 * bands), layout="constrained")
    grid = figure.subplots(2 * bands, columns, squeeze=False)
    above = grid[0::2].ravel()
    below = grid[1::2].ravel()
    maps = roughness_map(mask.phase_rad)
    for index, (phase, local) in enumerate(zip(mask.phase_rad, maps, strict=True)):
        title = layer_title(index, mask.geometry.passes, layers)
        if index in mask.geometry.printed_layers:
            title += ", printed"
        phases = draw_phase(above[index], phase, title)
        below[index].set(xticks=[], yticks=[], title=f"Roughness {local.sum():,.0f}")
        heat = below[index].imshow(local, cmap="magma", vmin=0, vmax=max(float(maps.max()), 1e-6))
    for axes in (*above[len(maps) :], *below[len(maps) :]):
        axes.set_axis_off()
    figure.colorbar(phases, ax=grid[0], label="Phase modulo 2π (rad)")
    figure.colorbar(heat, ax=grid[1], label="Mean step to a neighbour (rad)")
    figure.suptitle(mask.name, parse_math=False)
    return figure
