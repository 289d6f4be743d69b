"""Masks beside the camera frames that they give, one network a row."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Polygon

from labctl.plots.masks import draw_phase
from labctl.store.measurement import Deployment, Measurement


def comparison_figure(rows: Sequence[tuple[Deployment, Measurement]]) -> Figure:
    """Draws each deployment's layers and camera frame in a row, headed by its measurement's figures."""
    layers = len(rows[0][0].displayed_phase_rad)
    figure = Figure(figsize=(2.5 * (layers + 1), 3.1 * len(rows)), layout="constrained")
    for band, (row, result) in zip(figure.subfigures(len(rows), squeeze=False).ravel(), rows, strict=True):
        bench = "the simulated bench" if result.simulated else "bench"
        band.suptitle(
            f"{result.mask}: roughness {result.roughness:,.0f}, {result.sim_accuracy:.1%} in the "
            f"{result.compared_with}, {result.bench_accuracy:.1%} on {bench} {result.bench}",
            fontweight="bold",
            parse_math=False,
        )
        *for_layers, for_camera = band.subplots(1, layers + 1)
        for index, (axes, phase) in enumerate(zip(for_layers, row.displayed_phase_rad, strict=True)):
            draw_phase(axes, phase, f"Layer {index + 1}")
        _draw_frame(for_camera, row)
    return figure


def _draw_frame(axes: Axes, row: Deployment) -> None:
    names = row.class_names
    frame = row.example
    axes.set(xticks=[], yticks=[], title=f"Camera: class {names[frame.label]}".replace("$", r"\$"))
    axes.imshow(frame.counts, cmap="gray", vmax=np.percentile(frame.counts, 99.8))
    for label, corners in enumerate(frame.detector_corners_px):
        colour = "lime" if label == frame.label else "orange"
        axes.add_patch(Polygon(corners[:, ::-1], fill=False, edgecolor=colour, linewidth=0.9))
        top, left = corners.min(axis=0)
        axes.text(left, top - 2, names[label], color=colour, fontsize=8, parse_math=False)
