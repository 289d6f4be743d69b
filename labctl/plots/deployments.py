"""Masks beside the camera frames that they give, one network a row."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Polygon
from scipy import ndimage

from labctl.class_labels import keyed_names, short_labels
from labctl.optics.heads.names import detector_names
from labctl.plots.masks import draw_phase, layer_title
from labctl.plots.text import shortened, wrapped
from labctl.store.measurement import Deployment, Measurement

# The heading needs this much room.
LEAST_WIDTH_IN = 9
LETTERS_AN_INCH = 10
MAX_NAMED_DETECTORS = 30
# As a share of the frame.
OUTLINE_GAP = 0.012


def comparison_figure(rows: Sequence[tuple[Deployment, Measurement]]) -> Figure:
    """Draws each deployment's layers and camera frame in a row, headed by its measurement's figures."""
    layers = len(rows[0][0].displayed_phase_rad)
    figure = Figure(figsize=(max(LEAST_WIDTH_IN, 2.5 * (layers + 1)), 3.1 * len(rows)), layout="constrained")
    for band, (row, result) in zip(figure.subfigures(len(rows), squeeze=False).ravel(), rows, strict=True):
        bench = "the simulated bench" if result.simulated else "bench"
        heading = (
            f"{result.mask}: roughness {result.roughness:,.0f}, {result.sim_accuracy:.1%} in the "
            f"{result.compared_with}, {result.bench_accuracy:.1%} on {bench} {result.bench}"
        )
        letters = int(LETTERS_AN_INCH * figure.get_figwidth())
        band.suptitle(wrapped(heading, letters), fontweight="bold", parse_math=False)
        *for_layers, for_camera = band.subplots(1, layers + 1)
        for index, (axes, phase) in enumerate(zip(for_layers, row.displayed_phase_rad, strict=True)):
            draw_phase(axes, phase, layer_title(index, row.passes, layers))
        _draw_frame(for_camera, row)
    return figure


def _draw_frame(axes: Axes, row: Deployment) -> None:
    names = short_labels(row.class_names)
    frame = row.example
    title = f"Camera: class {shortened(keyed_names(row.class_names)[frame.label], 16)}"
    axes.set(xticks=[], yticks=[])
    axes.set_title(title, parse_math=False)
    # White is the brightest spot, and not one hot pixel.
    brightest = ndimage.uniform_filter(frame.counts.astype(np.float32), 2).max()
    axes.imshow(frame.counts, cmap="gray", vmax=brightest)
    count = len(frame.detector_corners_px)
    written = detector_names(row.head.name, names, count)
    for index, corners in enumerate(frame.detector_corners_px):
        if not written[index]:
            axes.add_patch(Polygon(corners[:, ::-1], fill=False, edgecolor="orange", linewidth=0.3))
            continue
        is_right = index % len(names) == frame.label
        colour = "lime" if is_right else "orange"
        # Drawn outside the detector, since a line on a small one would hide its light.
        outline = corners + OUTLINE_GAP * max(frame.counts.shape) * np.sign(corners - corners.mean(axis=0))
        axes.add_patch(Polygon(outline[:, ::-1], fill=False, edgecolor=colour, linewidth=0.9))
        if is_right or count <= MAX_NAMED_DETECTORS:
            top, left = outline.min(axis=0)
            size = 8 if count == len(names) else 6
            axes.text(left, top, written[index], color=colour, fontsize=size, va="bottom", parse_math=False)
