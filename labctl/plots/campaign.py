"""A campaign's figures, at the width of a journal's page. Draw and save them under `STYLE`."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter
from numpy.typing import NDArray

from labctl.array_files import Floats
from labctl.store.measurement import Measurement

PAGE_IN = 7.2
PRINT_DPI = 300
STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "figure.titlesize": 8,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1,
    "lines.markersize": 3.5,
    # Journals refuse Type 3 fonts.
    "pdf.fonttype": 42,
    # A dollar sign in a name is not mathematics.
    "text.parse_math": False,
}
# Okabe and Ito's, which the colour-blind can tell apart. The markers do the same in grey.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9")
MARKERS = "os^Dv<>"
# More points than this would make a PDF slow to open, so they go in as pixels.
MAX_VECTOR_POINTS = 500
MAX_TICKS = 8
IN_MODEL: dict[str, Any] = {"color": "black", "marker": "x"}
ON_BENCH: dict[str, Any] = {"color": COLOURS[0], "marker": MARKERS[0]}


@dataclass(frozen=True, eq=False)
class MaskPanel:
    """Masks that may be compared, with one value for each. Accuracies and gaps are shares of 1."""

    title: str
    roughness: Floats
    gap: Floats
    gap_intervals: Floats  # (masks, 2)
    sim_accuracy: Floats
    bench_accuracy: Floats


@dataclass(frozen=True, eq=False)
class SweepPanel:
    """Mean roughness and accuracy, from 0 to 1, at each of the `values` of one `setting` of a recipe."""

    title: str
    setting: str
    values: list[float]
    roughness: Floats
    sim_accuracy: Floats
    bench_accuracy: Floats


@dataclass(frozen=True, eq=False)
class ReferenceTrack:
    """The measurements of the reference on one bench, with one value for each."""

    bench: str
    seconds: Floats
    accuracy: Floats
    # The relative change of its readings. It is NaN for a baseline.
    change: Floats
    drifted: NDArray[np.bool_]


def gap_figure(panels: Sequence[MaskPanel]) -> Figure:
    """Returns each mask's gap against its roughness, with all `panels` on one scale of gaps."""
    figure, grid = _roughness_axes(panels, "Gap (percentage points)")
    for axes, panel in zip(grid, panels, strict=True):
        many = len(panel.gap) > MAX_VECTOR_POINTS
        low, high = 100 * panel.gap_intervals.T
        axes.axhline(0, color="0.8", linewidth=0.6)
        axes.vlines(panel.roughness, low, high, ON_BENCH["color"], linewidth=0.6, alpha=0.6, rasterized=many)
        axes.plot(panel.roughness, 100 * panel.gap, linestyle="", rasterized=many, **ON_BENCH)
    return figure


def pareto_figure(panels: Sequence[MaskPanel]) -> Figure:
    """Returns accuracy against roughness for each of `panels`, with the model's and the bench's front."""
    figure, grid = _roughness_axes(panels, "Accuracy (%)")
    for axes, panel in zip(grid, panels, strict=True):
        _draw_front(axes, panel.roughness, panel.sim_accuracy, "In the model", IN_MODEL)
        _draw_front(axes, panel.roughness, panel.bench_accuracy, "On the bench", ON_BENCH)
    return _with_legend(figure)


def pareto_front(roughness: Floats, accuracy: Floats) -> NDArray[np.intp]:
    """Returns the indices of the masks whose `accuracy` beats all of less `roughness`, smoothest first."""
    order = np.lexsort((-accuracy, roughness))
    best_before = np.maximum.accumulate(np.r_[-np.inf, accuracy[order]])[:-1]
    return np.asarray(order[accuracy[order] > best_before])


def sweep_figure(panels: Sequence[SweepPanel]) -> Figure:
    """Returns accuracy, with roughness below it, against the swept setting of each of `panels`."""
    columns = min(3, len(panels))
    bands = math.ceil(len(panels) / columns)
    figure = Figure((PAGE_IN if columns > 1 else 5, 0.4 + 3.8 * bands), layout="constrained")
    grid = figure.subplots(2 * bands, columns, squeeze=False, height_ratios=[3, 2] * bands)
    above = grid[0::2].ravel()
    below = grid[1::2].ravel()
    for panel, top, bottom in zip(panels, above, below, strict=False):
        top.plot(100 * panel.sim_accuracy, label="In the model", **IN_MODEL)
        top.plot(100 * panel.bench_accuracy, label="On the bench", **ON_BENCH)
        bottom.plot(panel.roughness, **IN_MODEL)
        ticks = range(0, len(panel.values), math.ceil(len(panel.values) / MAX_TICKS))
        labels = [f"{panel.values[tick]:g}" for tick in ticks]
        top.set(title=_wrapped(panel.title, columns), ylabel="Accuracy (%)", xticks=ticks, xticklabels=[])
        bottom.set(xlabel=panel.setting, ylabel="Roughness")
        bottom.set_xticks(ticks, labels, rotation=60 if len(ticks) > 5 else 0)
        bottom.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    for axes in (*above[len(panels) :], *below[len(panels) :]):
        axes.remove()
    return _with_legend(figure)


def gallery_figure(rows: Sequence[tuple[str, Sequence[tuple[str, NDArray[np.float32]]]]]) -> Figure:
    """Returns pictures of phases. Each of `rows` is a title, and some layers in radians with their labels."""
    most = max(len(layers) for _, layers in rows)
    width_in = min(PAGE_IN, max(4.2, 1 + 1.6 * most))
    heights_in = []
    for title, layers in rows:
        lines = _wrapped(title, 1).count("\n") + max(label.count("\n") for label, _ in layers) + 2
        heights_in.append(2 * min(1.6, (width_in - 1) / len(layers)) + 0.15 * lines + 0.1)
    figure = Figure((width_in, sum(heights_in)), layout="constrained")
    bands = figure.subfigures(len(rows), squeeze=False, height_ratios=heights_in).ravel()
    for band, (title, layers) in zip(bands, rows, strict=True):
        band.suptitle(_wrapped(title, 1), fontweight="bold", fontsize=7)
        grid = band.subplots(2, len(layers), squeeze=False)
        low, high = np.percentile(np.concatenate([phase.ravel() for _, phase in layers]), (0.1, 99.9))
        for (label, phase), top, bottom in zip(layers, *grid, strict=True):
            one_turn = phase % np.float32(math.tau)
            wrapped = top.imshow(one_turn, cmap="magma", vmin=0, vmax=math.tau, interpolation="nearest")
            stored = bottom.imshow(phase, cmap="viridis", vmin=low, vmax=high, interpolation="nearest")
            top.set_title(label, fontsize=min(8, 36 / len(layers)))
            top.set_axis_off()
            bottom.set_axis_off()
        band.colorbar(wrapped, ax=grid[0], label="Modulo 2π (rad)", shrink=0.9, aspect=12, pad=0.02)
        band.colorbar(stored, ax=grid[1], label="With turns (rad)", shrink=0.9, aspect=12, pad=0.02)
    return figure


def confusion_figure(rows: Sequence[tuple[str, Sequence[Measurement]]]) -> Figure:
    """Returns the model's and the bench's confusion matrices. Each of `rows` is a title and measurements."""
    figure = Figure((PAGE_IN, 2.3 * len(rows)), layout="constrained")
    bands = figure.subfigures(len(rows), squeeze=False).ravel()
    for band, (title, measurements) in zip(bands, rows, strict=True):
        band.suptitle(title, fontweight="bold")
        grid = band.subplots(1, 2 * len(measurements))
        for each, in_model, on_bench in zip(measurements, grid[0::2], grid[1::2], strict=True):
            for axes, where, counts, accuracy in (
                (in_model, each.compared_with.capitalize(), each.sim_confusion, each.sim_accuracy),
                (on_bench, "Bench", each.bench_confusion, each.bench_accuracy),
            ):
                shares = 100 * counts / np.maximum(1, counts.sum(axis=1, keepdims=True))
                image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, interpolation="nearest")
                axes.set_title(f"{textwrap.fill(each.mask, 32)}\n{where}: {accuracy:.1%}", fontsize=6)
                ticks = range(0, len(counts), math.ceil(len(counts) / 12))
                names = [each.class_names[tick][:10] for tick in ticks]
                axes.set_xticks(ticks, names, fontsize=6, rotation=90 if max(map(len, names)) > 2 else 0)
                axes.set_yticks(ticks, names, fontsize=6)
                axes.set_xlabel("Predicted")
        grid[0].set_ylabel("True class")
        band.colorbar(image, ax=grid, label="% of the class", shrink=0.7, pad=0.02)
    return figure


def drift_figure(tracks: Sequence[ReferenceTrack], limit: float) -> Figure:
    """Returns the reference's accuracy and change over time. `limit` is the change that counts as drift."""
    figure = Figure((PAGE_IN, 3.8), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True)
    in_hours = max(track.seconds.max() for track in tracks) > 7200
    for track, colour, marker in zip(tracks, cycle(COLOURS), cycle(MARKERS)):
        times = track.seconds / (3600 if in_hours else 60)
        style = {"color": colour, "marker": marker, "rasterized": len(times) > MAX_VECTOR_POINTS}
        top.plot(times, 100 * track.accuracy, label=track.bench, **style)
        bottom.plot(times, 100 * track.change, **style)
        for axes in (top, bottom):
            axes.vlines(times[track.drifted], 0, 1, colour, ":", transform=axes.get_xaxis_transform())
    bottom.axhline(100 * limit, color="0.4", linestyle="--", linewidth=0.8, label="Limit")
    top.set(ylabel="Accuracy (%)")
    bottom.set_xlabel(f"Time since the first reference ({'hours' if in_hours else 'minutes'})")
    bottom.set_ylabel("Change of readings (%)")
    bottom.set_ylim(bottom=-0.04 * bottom.get_ylim()[1])
    return _with_legend(figure)


def _roughness_axes(panels: Sequence[MaskPanel], quantity: str) -> tuple[Figure, list[Axes]]:
    columns = min(2, len(panels))
    rows = math.ceil(len(panels) / columns)
    figure = Figure((PAGE_IN if columns > 1 else 5.2, 0.7 + 2.9 * rows), layout="constrained")
    grid: list[Axes] = []
    for number, panel in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, number, sharey=grid[0] if grid else None)
        axes.set(title=_wrapped(panel.title, columns), xlabel="Roughness", ylabel=quantity)
        axes.xaxis.set_major_locator(MaxNLocator(6))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        grid.append(axes)
    return figure, grid


def _wrapped(title: str, columns: int) -> str:
    """Breaks the lines of a title to the width of one of so many columns."""
    width = min(60, 96 // columns)
    return "\n".join(textwrap.fill(line, width) for line in title.splitlines())


def _draw_front(axes: Axes, roughness: Floats, accuracy: Floats, label: str, style: dict[str, Any]) -> None:
    front = pareto_front(roughness, accuracy)
    many = len(roughness) > MAX_VECTOR_POINTS
    percent = 100 * accuracy
    axes.plot(roughness, percent, linestyle="", alpha=0.3, markeredgewidth=0.6, rasterized=many, **style)
    axes.plot(roughness[front], percent[front], drawstyle="steps-post", label=label, **style)


def _with_legend(figure: Figure) -> Figure:
    # By hand, since matplotlib would drop a name that starts with an underscore.
    lines = {str(line.get_label()): line for axes in figure.axes for line in axes.get_lines()}
    named = {label: line for label, line in lines.items() if not label.startswith("_child")}
    figure.legend(list(named.values()), list(named), loc="outside lower center", ncols=2)
    return figure
