"""A campaign's figures, at the width of a journal's page. Draw and save them under `STYLE`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend_handler import HandlerTuple
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, StrMethodFormatter
from numpy.typing import NDArray

from labctl.array_files import Floats
from labctl.plots.text import wrapped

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
GALLERY_LETTERS = 26
IN_MODEL: dict[str, Any] = {"color": "black", "marker": "x"}


def bench_style(number: int) -> dict[str, Any]:
    """Returns the colour and the marker that a campaign's bench, counted from 0, has in every figure."""
    return {"color": COLOURS[number % len(COLOURS)], "marker": MARKERS[number % len(MARKERS)]}


@dataclass(frozen=True, eq=False)
class MaskPanel:
    """Masks that may be compared, with one value for each. Accuracies and gaps are shares of 1."""

    title: str
    bench_number: int
    roughness: Floats
    gap: Floats
    gap_intervals: Floats  # (masks, 2)
    sim_accuracy: Floats
    bench_accuracy: Floats


@dataclass(frozen=True, eq=False)
class SweepPanel:
    """Mean roughness and accuracy, from 0 to 1, at each of the `values` of one `setting` of a recipe."""

    title: str
    bench_number: int
    setting: str
    values: list[float]
    roughness: Floats
    sim_accuracy: Floats
    bench_accuracy: Floats


@dataclass(frozen=True, eq=False)
class ReferenceTrack:
    """The measurements of the reference on one bench, with one value for each."""

    bench: str
    bench_number: int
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
        style = bench_style(panel.bench_number)
        axes.vlines(panel.roughness, low, high, style["color"], linewidth=0.6, alpha=0.6, rasterized=many)
        axes.plot(panel.roughness, 100 * panel.gap, linestyle="", rasterized=many, **style)
    return figure


def pareto_figure(panels: Sequence[MaskPanel]) -> Figure:
    """Returns accuracy against roughness for each of `panels`, with the model's and the bench's front."""
    figure, grid = _roughness_axes(panels, "Accuracy (%)")
    for axes, panel in zip(grid, panels, strict=True):
        _draw_front(axes, panel.roughness, panel.sim_accuracy, IN_MODEL)
        _draw_front(axes, panel.roughness, panel.bench_accuracy, bench_style(panel.bench_number))
    return _with_legend(figure, panels)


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
        top.plot(100 * panel.sim_accuracy, **IN_MODEL)
        top.plot(100 * panel.bench_accuracy, **bench_style(panel.bench_number))
        bottom.plot(panel.roughness, **IN_MODEL)
        ticks = range(0, len(panel.values), math.ceil(len(panel.values) / MAX_TICKS))
        labels = [f"{panel.values[tick]:g}" for tick in ticks]
        top.set(title=_wrapped(panel.title, columns), ylabel="Accuracy (%)", xticks=ticks, xticklabels=[])
        bottom.set(xlabel=panel.setting, ylabel="Roughness")
        bottom.set_xticks(ticks, labels, rotation=60 if len(ticks) > 5 else 0)
        bottom.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    for axes in (*above[len(panels) :], *below[len(panels) :]):
        axes.remove()
    return _with_legend(figure, panels)


def gallery_figure(rows: Sequence[tuple[str, Sequence[tuple[str, NDArray[np.float32]]]]]) -> Figure:
    """Returns pictures of phases. Each of `rows` is a title, and some layers in radians with their labels."""
    most = max(len(layers) for _, layers in rows)
    width_in = min(PAGE_IN, max(4.2, 1 + 1.6 * most))
    heights_in = []
    for title, layers in rows:
        label_lines = max(wrapped(label, GALLERY_LETTERS).count("\n") for label, _ in layers)
        lines = _wrapped(title, 1).count("\n") + label_lines + 2
        heights_in.append(2 * min(1.6, (width_in - 1) / len(layers)) + 0.15 * lines + 0.1)
    figure = Figure((width_in, sum(heights_in)), layout="constrained")
    bands = figure.subfigures(len(rows), squeeze=False, height_ratios=heights_in).ravel()
    for band, (title, layers) in zip(bands, rows, strict=True):
        band.suptitle(_wrapped(title, 1), fontweight="bold", fontsize=7)
        grid = band.subplots(2, len(layers), squeeze=False)
        low, high = np.percentile(np.concatenate([phase.ravel() for _, phase in layers]), (0.1, 99.9))
        for (label, phase), top, bottom in zip(layers, *grid, strict=True):
            one_turn = phase % np.float32(math.tau)
            within_turn = top.imshow(one_turn, cmap="magma", vmin=0, vmax=math.tau, interpolation="nearest")
            stored = bottom.imshow(phase, cmap="viridis", vmin=low, vmax=high, interpolation="nearest")
            top.set_title(wrapped(label, GALLERY_LETTERS), fontsize=min(8, 36 / len(layers)))
            top.set_axis_off()
            bottom.set_axis_off()
        band.colorbar(within_turn, ax=grid[0], label="Modulo 2π (rad)", shrink=0.9, aspect=12, pad=0.02)
        band.colorbar(stored, ax=grid[1], label="With turns (rad)", shrink=0.9, aspect=12, pad=0.02)
    return figure


def drift_figure(tracks: Sequence[ReferenceTrack], limit: float) -> Figure:
    """Returns the reference's accuracy and change over time. `limit` is the change that counts as drift."""
    figure = Figure((PAGE_IN, 3.8), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True)
    in_hours = max(track.seconds.max() for track in tracks) > 7200
    lines = []
    for track in tracks:
        times = track.seconds / (3600 if in_hours else 60)
        style = bench_style(track.bench_number) | {"rasterized": len(times) > MAX_VECTOR_POINTS}
        lines += top.plot(times, 100 * track.accuracy, **style)
        bottom.plot(times, 100 * track.change, **style)
        for axes in (top, bottom):
            axes.vlines(times[track.drifted], 0, 1, style["color"], ":", transform=axes.get_xaxis_transform())
    lines.append(bottom.axhline(100 * limit, color="0.4", linestyle="--", linewidth=0.8))
    top.set(ylabel="Accuracy (%)")
    bottom.set_xlabel(f"Time since the first reference ({'hours' if in_hours else 'minutes'})")
    bottom.set_ylabel("Change of readings (%)")
    bottom.set_ylim(bottom=-0.04 * bottom.get_ylim()[1])
    labels = [wrapped(track.bench, 45) for track in tracks]
    figure.legend(lines, [*labels, "Limit"], loc="outside lower center", ncols=2)
    return figure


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
    return wrapped(title, min(60, 96 // columns))


def _draw_front(axes: Axes, roughness: Floats, accuracy: Floats, style: dict[str, Any]) -> None:
    front = pareto_front(roughness, accuracy)
    many = len(roughness) > MAX_VECTOR_POINTS
    percent = 100 * accuracy
    axes.plot(roughness, percent, linestyle="", alpha=0.3, markeredgewidth=0.6, rasterized=many, **style)
    axes.plot(roughness[front], percent[front], drawstyle="steps-post", **style)


def _with_legend(figure: Figure, panels: Sequence[MaskPanel | SweepPanel]) -> Figure:
    """Adds one legend below the panels. Their titles say which bench each colour is."""
    numbers = sorted({panel.bench_number for panel in panels})
    on_benches = tuple(Line2D([], [], **bench_style(number)) for number in numbers)
    handles: list[Any] = [Line2D([], [], **IN_MODEL), on_benches]
    figure.legend(
        handles,
        ["In the model", "On the bench"],
        handler_map={tuple: HandlerTuple(ndivide=None)},
        loc="outside lower center",
        ncols=2,
    )
    return figure
