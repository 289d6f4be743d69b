"""The gap against the scores that might predict it. Draw and save the figure under `campaign.STYLE`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from labctl.array_files import Floats
from labctl.plots.campaign import COLOURS, MARKERS, MAX_VECTOR_POINTS, PAGE_IN
from labctl.plots.text import wrapped

FamilyStyles = dict[str, tuple[str, str]]

# The longest names of families would not fit the page in three.
LEGEND_COLUMNS = 2


@dataclass(frozen=True, eq=False)
class PredictorRow:
    """Masks that may be compared, with one value for each. A gap of 0.01 is one point."""

    title: str
    families: list[str]
    gap: Floats
    # By the label of its axis. Each gets a panel.
    predictors: dict[str, Floats]


def predictor_figure(rows: Sequence[PredictorRow]) -> Figure:
    """Returns a row of panels for each of `rows`, with a marker for each family and a least-squares line."""
    families = sorted({family for row in rows for family in row.families})
    styles = dict(zip(families, zip(cycle(COLOURS), cycle(MARKERS)), strict=False))
    legend_in = 0.2 + 0.2 * len(families) / LEGEND_COLUMNS
    figure = Figure((PAGE_IN, legend_in + 2.5 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), max(len(row.predictors) for row in rows), squeeze=False, sharey="row")
    for row, panels in zip(rows, grid, strict=True):
        for (label, values), axes in zip(row.predictors.items(), panels, strict=False):
            _draw_panel(axes, row, values, styles)
            axes.set_xlabel(label)
        for axes in panels[len(row.predictors) :]:
            axes.remove()
        panels[0].set_ylabel("Gap (points)")
        panels[0].set_title(wrapped(row.title, 60), loc="left")
    lines = {line.get_gid(): line for axes in figure.axes for line in axes.get_lines()}
    figure.legend(
        [lines[family] for family in families], families, loc="outside lower center", ncols=LEGEND_COLUMNS
    )
    return figure


def _draw_panel(axes: Axes, row: PredictorRow, values: Floats, styles: FamilyStyles) -> None:
    points = 100 * row.gap
    ends = np.array([values.min(), values.max()])
    axes.plot(ends, np.polyval(np.polyfit(values, points, 1), ends), color="0.6", linewidth=0.8)
    many = len(values) > MAX_VECTOR_POINTS
    for family in sorted(set(row.families)):
        colour, marker = styles[family]
        own = np.array(row.families) == family
        axes.plot(values[own], points[own], marker, color=colour, alpha=0.8, gid=family, rasterized=many)
    axes.xaxis.set_major_locator(MaxNLocator(5))
