"""Wrong answers as sheets of pictures. Draw and save them under `campaign.STYLE`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import Affine2D
from numpy.typing import NDArray

from labctl.bench_labels import bench_label
from labctl.class_labels import keyed_names
from labctl.devices.registration import to_sensor
from labctl.measuring.wrong_answer import WrongAnswer
from labctl.optics.geometry import Geometry
from labctl.plots.campaign import PAGE_IN
from labctl.plots.text import legible, shortened
from labctl.store.frames import FramesRecord, SavedFrame
from labctl.store.identity import stored_geometry
from labctl.store.measurement import Measurement

ANSWERS_A_ROW = 2
PICTURE_IN = 1.1
PICTURE_GAP_IN = 0.04
# Above each row are the image's name and the answers.
CAPTION_IN = 0.4
HEADING_IN = 0.55
TRUE_COLOUR = "#56B4E9"
WRONG_COLOUR = "#FF7F0E"
OTHER_COLOUR = "0.55"
# One hot pixel, or a focused zero order, must not leave the rest of a picture black.
WHITE_PERCENTILE = 99.8
# A larger frame has more pixels than its picture has dots, so it is smoothed down to those.
MAX_WHOLE_FRAME_PX = 330


def wrong_answers_figure(
    measurement: Measurement, answers: Sequence[WrongAnswer], frames: FramesRecord | None, first: int = 0
) -> Figure:
    """Returns a sheet with each answer's input, the model's output plane and the camera's frame.

    Args:
        measurement: The measurement that the answers belong to.
        answers: One or more of its wrong answers.
        frames: The record of its saved frames, if it has any.
        first: How many of its wrong answers come before these.
    """
    rows = math.ceil(len(answers) / ANSWERS_A_ROW)
    sheet = _Sheet(measurement, frames, height_in=HEADING_IN + rows * (CAPTION_IN + PICTURE_IN) + 0.1)
    sheet.draw_heading(first, len(answers))
    for index, answer in enumerate(answers):
        row, column = divmod(index, ANSWERS_A_ROW)
        left_in = 0.1 + column * PAGE_IN / ANSWERS_A_ROW
        sheet.draw_answer(answer, left_in, HEADING_IN + row * (CAPTION_IN + PICTURE_IN))
    return sheet.figure


class _Sheet:
    """A figure whose parts are placed in inches from its top left corner. A layout would be slow."""

    def __init__(self, measurement: Measurement, frames: FramesRecord | None, height_in: float) -> None:
        self.figure = Figure((PAGE_IN, height_in))
        self._height_in = height_in
        self._measurement = measurement
        self._frames = frames
        self._geometry = stored_geometry(measurement.provenance["geometry"], f"measurement {measurement.id}")
        self._names = keyed_names([legible(name) for name in measurement.class_names])

    def draw_heading(self, first: int, count: int) -> None:
        measurement = self._measurement
        bench = bench_label(shortened(measurement.bench, 20), measurement.simulated)
        heading = (
            f"Measurement {measurement.id}, {shortened(measurement.mask, 20)} on {bench}: wrong answers "
            f"{first + 1} to {first + count} of {len(measurement.wrong_positions):,}"
        )
        self._write(heading, 0.1, 0.22, fontweight="bold")
        note = "Frames are turned to lie as the model's plane does. Each picture has its own grey scale."
        if measurement.passes > 1:
            note = f"Both planes are those of pass {measurement.passes}.\n{note}"
        self._write(note, 0.1, 0.5, fontsize=6)
        if measurement.head.detectors_a_class is not None:
            keys = [Line2D([], [], color=TRUE_COLOUR), Line2D([], [], color=WRONG_COLOUR)]
            corner = (0.99, 1 - 0.58 / self._height_in)
            labels = ["True class", "Wrong answer"]
            self.figure.legend(keys, labels, loc="lower right", bbox_to_anchor=corner, ncols=2)

    def draw_answer(self, answer: WrongAnswer, left_in: float, top_in: float) -> None:
        self._write(shortened(answer.name, 52), left_in, top_in + 0.2, fontsize=7, fontweight="bold")
        model = self._measurement.compared_with.capitalize()
        for_input = self._axes(0, left_in, top_in, "True", answer.label)
        for_model = self._axes(1, left_in, top_in, model, answer.sim_prediction)
        for_bench = self._axes(2, left_in, top_in, "Bench", answer.bench_prediction)
        if answer.image is None:
            _say_missing(for_input, "The image\nwas not found")
        else:
            for_input.imshow(answer.image, cmap="gray", vmin=0, vmax=255, interpolation="none")
        if answer.model_plane is None:
            _say_missing(for_model, f"The {model.lower()}\nis not at hand")
        else:
            _draw_light(for_model, answer.model_plane, interpolation="none")
            self._outline_detectors(for_model, answer.label, answer.sim_prediction)
        if answer.frame is None or self._frames is None:
            _say_missing(for_bench, "No frame\nwas saved")
        else:
            _draw_frame(for_bench, answer.frame, self._frames, self._geometry)
            self._outline_detectors(for_bench, answer.label, answer.bench_prediction)

    def _axes(self, column: int, left_in: float, top_in: float, title: str, label: int) -> Axes:
        left_in += column * (PICTURE_IN + PICTURE_GAP_IN)
        text = f"{title}: {shortened(self._names[label], 15)}"
        self._write(text, left_in, top_in + CAPTION_IN - 0.05, fontsize=6.5)
        bottom = 1 - (top_in + CAPTION_IN + PICTURE_IN) / self._height_in
        axes = self.figure.add_axes(
            (left_in / PAGE_IN, bottom, PICTURE_IN / PAGE_IN, PICTURE_IN / self._height_in)
        )
        # Even hidden ticks are slow to make.
        axes.set(xticks=[], yticks=[], frame_on=False)
        return axes

    def _write(self, text: str, left_in: float, baseline_in: float, **style: Any) -> None:
        self.figure.text(left_in / PAGE_IN, 1 - baseline_in / self._height_in, text, **style)

    def _outline_detectors(self, axes: Axes, label: int, prediction: int) -> None:
        rows, columns = self._geometry.shape
        axes.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5))
        # A linear head's bins belong to no class.
        if self._measurement.head.detectors_a_class is None:
            return
        outlines = []
        colours = []
        styles = []
        for index, box in enumerate(self._geometry.detectors):
            left = box.left - 0.5
            top = box.top - 0.5
            right = left + box.width
            bottom = top + box.height
            outlines.append([(left, top), (right, top), (right, bottom), (left, bottom)])
            speaks_against, own_class = divmod(index, len(self._names))
            colours.append({prediction: WRONG_COLOUR, label: TRUE_COLOUR}.get(own_class, OTHER_COLOUR))
            styles.append(":" if speaks_against else "-")
        widths = [0.3 if colour == OTHER_COLOUR else 0.8 for colour in colours]
        boxes = PolyCollection(
            outlines, facecolors="none", edgecolors=colours, linewidths=widths, linestyles=styles
        )
        axes.add_collection(boxes, autolim=False)


def _draw_light(axes: Axes, light: NDArray[np.float32], **options: Any) -> None:
    white = max(float(np.percentile(light, WHITE_PERCENTILE)), float(np.finfo(np.float32).tiny))
    axes.imshow(light, cmap="gray", vmin=0, vmax=white, **options)


def _draw_frame(axes: Axes, frame: SavedFrame, record: FramesRecord, geometry: Geometry) -> None:
    """Draws a frame's own pixels, less the dark level, at their places on the output plane."""
    origin, down, across = to_sensor(record.registration, geometry.shape, [(0, 0), (1, 0), (0, 1)])
    # Figures put the column before the row.
    matrix = np.eye(3)
    matrix[:2, 0] = (across - origin)[::-1]
    matrix[:2, 1] = (down - origin)[::-1]
    matrix[:2, 2] = (origin - (record.crop.top, record.crop.left))[::-1]
    to_neurons = Affine2D(matrix).inverted()
    interpolation = "none" if max(frame.counts.shape) <= MAX_WHOLE_FRAME_PX else "antialiased"
    light = frame.counts - frame.dark_counts
    _draw_light(axes, light, transform=to_neurons + axes.transData, interpolation=interpolation)


def _say_missing(axes: Axes, words: str) -> None:
    axes.text(0.5, 0.5, words, color="0.4", fontsize=7, ha="center", va="center", transform=axes.transAxes)
