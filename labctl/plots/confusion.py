"""Confusion matrices, in the model and on the bench. Draw and save them under `campaign.STYLE`."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from numpy.typing import NDArray

from labctl.class_labels import keyed_names, short_labels
from labctl.plots.campaign import PAGE_IN
from labctl.plots.text import legible, shortened, wrapped
from labctl.store.measurement import Measurement

# With more classes, a cell has no room for its number, and only some classes get a label.
MAX_NUMBERED_CLASSES = 30
NAME_LETTERS = 30
BAND_IN = 3.3


def confusion_figure(rows: Sequence[tuple[str, Sequence[Measurement]]]) -> Figure:
    """Returns the model's and the bench's confusion matrices, side by side for each measurement.

    Each of `rows` is a title and its measurements. A cell gives its number of images, and is shaded by its
    share of the true class.
    """
    titled = [(title, measurement) for title, measurements in rows for measurement in measurements]
    figure = Figure((PAGE_IN, BAND_IN * len(titled)), layout="constrained")
    bands = figure.subfigures(len(titled), squeeze=False).ravel()
    for band, (title, measurement) in zip(bands, titled, strict=True):
        band.suptitle(wrapped(f"{measurement.mask} on {title}", 90), fontweight="bold")
        in_model, on_bench = band.subplots(1, 2)
        in_model.set_title(f"{measurement.compared_with.capitalize()}: {measurement.sim_accuracy:.1%}")
        on_bench.set_title(f"Bench: {measurement.bench_accuracy:.1%}")
        _draw_matrix(in_model, measurement.sim_confusion)
        image = _draw_matrix(on_bench, measurement.bench_confusion)
        _label_classes(in_model, on_bench, measurement.class_names)
        band.colorbar(image, ax=[in_model, on_bench], label="% of the true class", shrink=0.6, pad=0.02)
    return figure


def _draw_matrix(axes: Axes, counts: NDArray[np.intp]) -> AxesImage:
    shares = 100 * counts / np.maximum(1, counts.sum(axis=1, keepdims=True))
    if len(counts) <= MAX_NUMBERED_CLASSES:
        size = min(8, 220 / (len(counts) * max(3, len(str(counts.max())))))
        for row, column in zip(*np.nonzero(counts), strict=True):
            colour = "white" if shares[row, column] > 55 else "black"
            number = str(counts[row, column])
            axes.text(column, row, number, color=colour, size=size, ha="center", va="center", in_layout=False)
    return axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, aspect="auto", interpolation="none")


def _label_classes(left: Axes, right: Axes, class_names: Sequence[str]) -> None:
    """Labels the rows of the left matrix in full, so that they are the key to all the short labels."""
    names = [legible(name) for name in class_names]
    ticks = range(0, len(names), math.ceil(len(names) / MAX_NUMBERED_CLASSES))
    short = short_labels(names)
    keyed = keyed_names(names)
    size = 7 if len(ticks) <= 12 else 4.5
    for axes in (left, right):
        axes.set_xticks(
            ticks, [short[tick] for tick in ticks], fontsize=size, rotation=0 if size == 7 else 90
        )
        axes.set_xlabel("Answer")
        axes.tick_params(length=2)
    left.set_yticks(ticks, [shortened(keyed[tick], NAME_LETTERS) for tick in ticks], fontsize=size)
    right.set_yticks(ticks, [short[tick] for tick in ticks], fontsize=size)
    left.set_ylabel("True class")
