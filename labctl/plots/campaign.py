"""A campaign's figures, at the width of a journal's page. Draw and save them under `STYLE`."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter
from numpy.typing import NDArray

from labctl.store.measurement import Measurement

Values = NDArray[np.float64]

PAGE_IN, PRINT_DPI = 7.2, 300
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


@dataclass(frozen=True, eq=False)
class Series:
    """The masks on one bench."""

    bench: str
    roughness: Values
    gap: Values
    gap_intervals: Values  # (masks, 2)
    sim_accuracy: Values
    bench_accuracy: Values


@dataclass(frozen=True, eq=False)
class Sweep:
    title: str
    setting: str
    values: list[float]
    roughness: list[float]
    sim_accuracy: list[float]
    bench_accuracies: dict[str, list[float]]


@dataclass(frozen=True, eq=False)
class Track:
    """The reference on one bench."""

    bench: str
    seconds: Values
    accuracy: Values
    change: Values  # NaN for a baseline
    drifted: NDArray[np.bool_]


class _Styles(dict[str, dict[str, Any]]):
    """A bench keeps its colour and marker in every panel."""

    def __missing__(self, label: str) -> dict[str, Any]:
        colour, marker = COLOURS[len(self) % len(COLOURS)], MARKERS[len(self) % len(MARKERS)]
        return self.setdefault(label, {"color": colour, "marker": marker})


def gap_figure(panels: Mapping[str, Sequence[Series]]) -> Figure:
    figure, grid = _roughness_panels(panels, "Gap (percentage points)")
    styles = _Styles()
    for axes, all_series in zip(grid, panels.values(), strict=True):
        axes.axhline(0, color="0.8", linewidth=0.6)
        for each in all_series:
            style, many = styles[each.bench], len(each.gap) > MAX_VECTOR_POINTS
            low, high = 100 * each.gap_intervals.T
            axes.vlines(each.roughness, low, high, style["color"], linewidth=0.6, alpha=0.6, rasterized=many)
            axes.plot(
                each.roughness, 100 * each.gap, linestyle="", label=each.bench, rasterized=many, **style
            )
    return _with_legend(figure)


def pareto_figure(panels: Mapping[str, Sequence[Series]]) -> Figure:
    figure, grid = _roughness_panels(panels, "Accuracy (%)")
    styles = _Styles()
    for axes, all_series in zip(grid, panels.values(), strict=True):
        roughness = np.concatenate([each.roughness for each in all_series])
        in_model = np.concatenate([each.sim_accuracy for each in all_series])
        _draw_front(axes, roughness, in_model, "In the model", {"color": "black", "marker": "x"})
        for each in all_series:
            _draw_front(axes, each.roughness, each.bench_accuracy, each.bench, styles[each.bench])
    return _with_legend(figure)


def pareto_front(roughness: Values, accuracy: Values) -> NDArray[np.intp]:
    """The masks that are more accurate than every smoother one, smoothest first."""
    order = np.lexsort((-accuracy, roughness))
    best_before = np.maximum.accumulate(np.r_[-np.inf, accuracy[order]])[:-1]
    return np.asarray(order[accuracy[order] > best_before])


def sweep_figure(sweeps: Sequence[Sweep]) -> Figure:
    columns = min(3, len(sweeps))
    bands = math.ceil(len(sweeps) / columns)
    figure = Figure((PAGE_IN if columns > 1 else 5, 0.4 + 3.6 * bands), layout="constrained")
    grid = figure.subplots(2 * bands, columns, squeeze=False, height_ratios=[3, 2] * bands)
    above, below, styles = grid[0::2].ravel(), grid[1::2].ravel(), _Styles()
    for sweep, top, bottom in zip(sweeps, above, below, strict=False):
        top.plot(100 * np.array(sweep.sim_accuracy), color="black", marker="x", label="In the model")
        for bench, accuracies in sweep.bench_accuracies.items():
            top.plot(100 * np.array(accuracies), label=bench, **styles[bench])
        bottom.plot(sweep.roughness, color="black", marker="x")
        ticks = range(0, len(sweep.values), math.ceil(len(sweep.values) / MAX_TICKS))
        top.set(title=sweep.title, ylabel="Accuracy (%)", xticks=ticks, xticklabels=[])
        bottom.set(xlabel=sweep.setting, ylabel="Roughness")
        bottom.set_xticks(
            ticks, [f"{sweep.values[tick]:g}" for tick in ticks], rotation=60 * (len(ticks) > 5)
        )
        bottom.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    for axes in (*above[len(sweeps) :], *below[len(sweeps) :]):
        axes.remove()
    return _with_legend(figure)


def gallery_figure(layers: Sequence[tuple[str, NDArray[np.float32]]]) -> Figure:
    width_in = min(PAGE_IN, 1 + 1.6 * len(layers))
    lines = max(title.count("\n") + 1 for title, _ in layers)
    figure = Figure((width_in, 2 * (width_in - 1) / len(layers) + 0.15 * lines + 0.1), layout="constrained")
    grid = figure.subplots(2, len(layers), squeeze=False)
    low, high = np.percentile(np.concatenate([phase.ravel() for _, phase in layers]), (0.1, 99.9))
    for (title, phase), top, bottom in zip(layers, *grid, strict=True):
        wrapped = top.imshow(
            phase % np.float32(math.tau), cmap="magma", vmin=0, vmax=math.tau, interpolation="nearest"
        )
        stored = bottom.imshow(phase, cmap="viridis", vmin=low, vmax=high, interpolation="nearest")
        top.set_title(title, fontsize=min(8, 36 / len(layers)))
    for axes in grid.ravel():
        axes.set_axis_off()
    figure.colorbar(wrapped, ax=grid[0], label="Modulo 2π (rad)", shrink=0.9, aspect=12, pad=0.02)
    figure.colorbar(stored, ax=grid[1], label="With turns (rad)", shrink=0.9, aspect=12, pad=0.02)
    return figure


def confusion_figure(rows: Sequence[tuple[str, Sequence[Measurement]]]) -> Figure:
    figure = Figure((PAGE_IN, 2.3 * len(rows)), layout="constrained")
    for band, (title, measurements) in zip(
        figure.subfigures(len(rows), squeeze=False).ravel(), rows, strict=True
    ):
        band.suptitle(title, fontweight="bold")
        grid = band.subplots(1, 2 * len(measurements))
        for each, in_model, on_bench in zip(measurements, grid[0::2], grid[1::2], strict=True):
            for axes, where, counts, accuracy in (
                (in_model, "Model", each.sim_confusion, each.sim_accuracy),
                (on_bench, "Bench", each.bench_confusion, each.bench_accuracy),
            ):
                shares = 100 * counts / np.maximum(1, counts.sum(axis=1, keepdims=True))
                image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, interpolation="nearest")
                axes.set_title(f"{textwrap.fill(each.mask, 32)}\n{where}: {accuracy:.1%}", fontsize=6)
                ticks = range(0, len(counts), math.ceil(len(counts) / 12))
                names = [each.class_names[tick][:10] for tick in ticks]
                axes.set_xticks(ticks, names, fontsize=6, rotation=90 * (max(map(len, names)) > 2))
                axes.set_yticks(ticks, names, fontsize=6)
                axes.set_xlabel("Predicted")
        grid[0].set_ylabel("True class")
        band.colorbar(image, ax=grid, label="% of the class", shrink=0.7, pad=0.02)
    return figure


def drift_figure(tracks: Sequence[Track], limit: float) -> Figure:
    figure = Figure((PAGE_IN, 3.8), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True)
    unit, unit_s = ("hours", 3600) if max(each.seconds.max() for each in tracks) > 7200 else ("minutes", 60)
    styles = _Styles()
    for each in tracks:
        style, times = styles[each.bench], each.seconds / unit_s
        style["rasterized"] = len(times) > MAX_VECTOR_POINTS
        top.plot(times, 100 * each.accuracy, label=each.bench, **style)
        bottom.plot(times, 100 * each.change, **style)
        for axes in (top, bottom):
            axes.vlines(times[each.drifted], 0, 1, style["color"], ":", transform=axes.get_xaxis_transform())
    bottom.axhline(100 * limit, color="0.4", linestyle="--", linewidth=0.8, label="Limit")
    top.set(ylabel="Accuracy (%)")
    bottom.set(ylabel="Change of readings (%)", xlabel=f"Time since the first reference ({unit})")
    bottom.set_ylim(bottom=-0.04 * bottom.get_ylim()[1])
    return _with_legend(figure)


def _roughness_panels(panels: Mapping[str, Any], quantity: str) -> tuple[Figure, list[Axes]]:
    columns = min(2, len(panels))
    rows = math.ceil(len(panels) / columns)
    figure = Figure((PAGE_IN if columns > 1 else 5.2, 0.7 + 2.9 * rows), layout="constrained")
    grid = [figure.add_subplot(rows, columns, number) for number in range(1, len(panels) + 1)]
    for axes, title in zip(grid, panels, strict=True):
        axes.set(title=title, xlabel="Roughness", ylabel=quantity)
        axes.xaxis.set_major_locator(MaxNLocator(6))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    return figure, grid


def _draw_front(axes: Axes, roughness: Values, accuracy: Values, label: str, style: dict[str, Any]) -> None:
    front, many = pareto_front(roughness, accuracy), len(roughness) > MAX_VECTOR_POINTS
    axes.plot(
        roughness, 100 * accuracy, linestyle="", alpha=0.3, markeredgewidth=0.6, rasterized=many, **style
    )
    axes.plot(roughness[front], 100 * accuracy[front], drawstyle="steps-post", label=label, **style)


def _with_legend(figure: Figure) -> Figure:
    # By hand, since matplotlib would drop a name that starts with an underscore.
    lines = {str(line.get_label()): line for axes in figure.axes for line in axes.get_lines()}
    named = {label: line for label, line in lines.items() if not label.startswith("_child")}
    figure.legend(list(named.values()), list(named), loc="outside lower center", ncols=2)
    return figure
