"""One measurement's confusion matrix and wrong answers, as figures and as CSV files."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from labctl.analysis.report_folder import write_report_files
from labctl.analysis.spreadsheets import csv_bytes
from labctl.api.wrong_answers import wrong_answers
from labctl.bench_labels import bench_label
from labctl.errors import LabctlError
from labctl.learning.datasets import Dataset
from labctl.plots.campaign import PRINT_DPI, STYLE
from labctl.plots.confusion import confusion_figure
from labctl.plots.saving import figure_bytes
from labctl.plots.text import missing_font_note
from labctl.plots.wrong_answers import wrong_answers_figure
from labctl.store.frames import has_frames, load_frames
from labctl.store.measurement import Measurement
from labctl.store.measurements import load_measurement

FORMATS = ("png", "pdf", "svg")
ANSWERS_A_SHEET = 12
MAX_SHEETS = 20


@dataclass(frozen=True)
class MeasurementReport:
    """What `report_measurement` wrote.

    Attributes:
        files: The figures and the CSV files.
        notes: Sentences that say which pictures could not be drawn, and why.
    """

    files: list[Path]
    notes: list[str]


def report_measurement(
    measurement: Measurement | int | str,
    folder: str | Path,
    *,
    wrong: int = ANSWERS_A_SHEET,
    dataset: str | Path | Dataset | None = None,
    overwrite: bool = False,
) -> MeasurementReport:
    """Writes a measurement's confusion matrices and wrong answers, as PNG, PDF and SVG figures and as CSV.

    It needs no campaign and no bench. The files of an earlier report in the folder are replaced.

    Args:
        measurement: A measurement, or the `id` or `uid` of a stored one.
        folder: Where to write. It is made if it is missing.
        wrong: How many wrong answers to draw, up to 240, at 12 a sheet. The CSV files have all of them.
        dataset: Where the dataset that was given to `measure` is now, if it has moved.
        overwrite: Whether to replace files of the same names that labctl did not write.

    Raises:
        LabctlError: There is no such measurement, `dataset` has other images, the folder cannot be written,
            or a file is in the way.

    Example:
        >>> labctl.report_measurement(labctl.measure("run42", save_frames="wrong"), "closer").files[0].name
        'confusion.csv'
    """
    if not 0 <= wrong <= ANSWERS_A_SHEET * MAX_SHEETS:
        raise LabctlError(
            f"From 0 to {ANSWERS_A_SHEET * MAX_SHEETS} wrong answers can be drawn, not {wrong:,}."
        )
    if not isinstance(measurement, Measurement):
        measurement = load_measurement(measurement)
    folder = Path(folder).expanduser()
    if folder.is_file():
        raise LabctlError(f"{folder} is a file. Give a folder for the figures and the CSV files.")
    files: dict[str, bytes | None] = {
        "confusion.csv": csv_bytes(_confusion_rows(measurement)),
        "wrong-answers.csv": csv_bytes(_image_rows(measurement, measurement.wrong_positions.tolist())),
        "images.csv": csv_bytes(_image_rows(measurement, range(len(measurement.labels)))),
    }
    record = None
    if has_frames(measurement):
        with load_frames(measurement) as frames:
            record = frames.record
    answers = wrong_answers(measurement, wrong, dataset=dataset)
    notes: list[str] = []
    with matplotlib.rc_context(STYLE):
        bench = bench_label(measurement.bench, measurement.simulated)
        files |= _in_every_format("confusion", confusion_figure([(bench, [measurement])]))
        for sheet in range(MAX_SHEETS):
            some = list(islice(answers, ANSWERS_A_SHEET))
            figure = (
                wrong_answers_figure(measurement, some, record, sheet * ANSWERS_A_SHEET) if some else None
            )
            files |= _in_every_format(f"wrong-answers-{sheet + 1}" if sheet else "wrong-answers", figure)
            for answer in some:
                notes += [*answer.notes, missing_font_note([answer.name])]
    notes.append(missing_font_note([measurement.mask, measurement.bench, *measurement.class_names]))
    write_report_files(folder, files, overwrite=overwrite)
    written = [folder / name for name, content in files.items() if content is not None]
    return MeasurementReport(written, [note for note in dict.fromkeys(notes) if note])


def _in_every_format(name: str, figure: Figure | None) -> dict[str, bytes | None]:
    """With no figure, the files have no content, so that an earlier report's are removed."""
    files = {}
    for ending in FORMATS:
        files[f"{name}.{ending}"] = None if figure is None else figure_bytes(figure, ending, PRINT_DPI)
    return files


def _confusion_rows(measurement: Measurement) -> Iterator[list[Any]]:
    names = measurement.class_names
    yield ["source", "true_class", *names]
    bench = "simulated bench" if measurement.simulated else "bench"
    matrices = {measurement.compared_with: measurement.sim_confusion, bench: measurement.bench_confusion}
    for source, matrix in matrices.items():
        for name, counts in zip(names, matrix.tolist(), strict=True):
            yield [source, name, *counts]


def _image_rows(measurement: Measurement, positions: Iterable[int]) -> Iterator[list[Any]]:
    detectors = range(measurement.bench_readings.shape[1])
    bench_unit = "reading" if measurement.imported else "counts_per_s"
    yield [
        *("position", "image_index", "file", "true_class", "sim_prediction", "bench_prediction"),
        *("sim_right", "bench_right", "simulated", "exposure_s", "power_w"),
        *(f"sim_share_{detector}" for detector in detectors),
        *(f"bench_{bench_unit}_{detector}" for detector in detectors),
    ]
    names = measurement.class_names
    files = measurement.image_files
    in_model = measurement.sim_predictions
    on_bench = measurement.bench_predictions
    for position in positions:
        label = measurement.labels[position]
        numbers = [
            measurement.exposures_s[position],
            measurement.powers_w[position],
            *measurement.sim_readings[position].tolist(),
            *measurement.bench_readings[position].tolist(),
        ]
        yield [
            position,
            int(measurement.image_indices[position]),
            files[position] if files else "",
            names[label],
            names[in_model[position]],
            names[on_bench[position]],
            int(in_model[position] == label),
            int(on_bench[position] == label),
            int(measurement.simulated),
            *map(_rounded, numbers),
        ]


def _rounded(value: float) -> float | None:
    """Readings are stored to about seven digits, and NaN stands for one that was not taken."""
    return None if math.isnan(value) else float(f"{value:.7g}")
