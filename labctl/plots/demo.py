"""Masks beside the camera frames that they give, one network a row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Polygon
from numpy.typing import NDArray

from labctl.plots.masks import draw_phase
from labctl.store.measurement import Measurement


@dataclass(frozen=True, eq=False)
class Row:
    measurement: Measurement
    displayed_phase_rad: NDArray[np.float32]
    counts: NDArray[Any]
    label: int
    detector_corners_px: NDArray[np.float64]


def comparison_figure(rows: Sequence[Row]) -> Figure:
    layers = len(rows[0].displayed_phase_rad)
    figure = Figure(figsize=(2.5 * (layers + 1), 3.1 * len(rows)), layout="constrained")
    for band, row in zip(figure.subfigures(len(rows), squeeze=False).ravel(), rows, strict=True):
        result = row.measurement
        band.suptitle(
            f"{result.mask}: roughness {result.roughness:,.0f}, {result.sim_accuracy:.1%} in the model, "
            f"{result.bench_accuracy:.1%} on the {'simulated ' * result.simulated}bench",
            fontweight="bold",
            parse_math=False,
        )
        *for_layers, for_camera = band.subplots(1, layers + 1)
        for index, (axes, phase) in enumerate(zip(for_layers, row.displayed_phase_rad, strict=True)):
            draw_phase(axes, phase, f"Layer {index + 1}")
        _draw_frame(for_camera, row)
    return figure


def _draw_frame(axes: Axes, row: Row) -> None:
    names = row.measurement.class_names
    axes.set(xticks=[], yticks=[], title=f"Camera, for a {names[row.label]}")
    axes.imshow(row.counts, cmap="gray", vmax=np.percentile(row.counts, 99.8))
    for label, corners in enumerate(row.detector_corners_px):
        colour = "lime" if label == row.label else "orange"
        axes.add_patch(Polygon(corners[:, ::-1], fill=False, edgecolor=colour, linewidth=0.9))
        top, left = corners.min(axis=0)
        axes.text(left, top - 2, names[label], color=colour, fontsize=8, parse_math=False)
