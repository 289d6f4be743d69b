"""A campaign's measurements as CSV or netCDF."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from io import IOBase
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np
from numpy.typing import NDArray

from labctl.analysis.results import PointResult, results_of, with_readings
from labctl.analysis.spreadsheets import cell
from labctl.campaign.journal import Journal
from labctl.campaign.predictors import SCORE_KEYS
from labctl.errors import LabctlError
from labctl.files import require_free_path, write_atomically
from labctl.store.identity import stored_geometry
from labctl.store.measurement import Measurement
from labctl.version import __version__

FORMAT_VERSION = 1
# These may be unknown for every measurement, and are still numbers.
OPTIONAL_NUMBERS = (
    *("drift", "parent_accuracy", "sim_balanced_accuracy", "bench_balanced_accuracy"),
    *("twin_gap", "seed", "roughness_before_two_pi", "model_accuracy"),
    *("sim_contrast", "bench_contrast", "flat_accuracy", "levels"),
    *SCORE_KEYS,
)
NETWORK_KEYS = {"levels", "input_encoding", "input_exponent"}
CONFUSIONS = ("sim_confusion", "bench_confusion")
PER_IMAGE = ("image_indices", "labels", "sim_predictions", "bench_predictions")
DIMENSIONS = {
    "gap_interval": ("bound",),
    "class_names": ("true_class",),
    **dict.fromkeys(CONFUSIONS, ("true_class", "predicted_class")),
    **dict.fromkeys(PER_IMAGE, ("image",)),
}

ExportRow = tuple[dict[str, Any], Measurement]


def export_campaign(name: str, file: str | Path, *, overwrite: bool = False) -> int:
    """Writes a campaign's measurements so far to a file, and returns their number.

    Args:
        name: The campaign, which may still be running.
        file: Its ending chooses the format: `.csv`, or `.nc` for netCDF.
        overwrite: Whether to replace the file if it exists.

    Raises:
        LabctlError: There is no such campaign, it has measured nothing yet, its measurements are gone, or
            the file has another ending, exists or cannot be written.
    """
    journal = Journal.existing(name)
    path = Path(file).expanduser()
    writers = {".csv": _write_csv, ".nc": _write_netcdf}
    if path.suffix.lower() not in writers:
        raise LabctlError(f"Cannot export to {path}: the name must end in .csv, or in .nc for netCDF.")
    require_free_path(path, overwrite=overwrite)
    results = results_of(journal)
    write = writers[path.suffix.lower()]
    with write_atomically(path) as output:
        write(_rows(journal.campaign().name, results), output)
    return len(results)


def _rows(campaign: str, results: list[PointResult]) -> Iterator[ExportRow]:
    for result, measurement in zip(results, with_readings(results), strict=True):
        point = result.point
        place = {
            "campaign": campaign,
            "step": point.number,
            "repeat": point.repeat,
            "retakes": point.retakes,
            "table": point.steadiness,
        }
        geometry = stored_geometry(measurement.provenance["geometry"], f"measurement {measurement.id}")
        network = geometry.model_dump(include=NETWORK_KEYS)
        # An older labctl noted no scores, and every row has the same columns in the same order.
        scores = dict.fromkeys(SCORE_KEYS)
        yield measurement.report() | network | place | scores | point.facts, measurement


def _write_csv(rows: Iterable[ExportRow], output: BinaryIO) -> None:
    # Without the byte order mark, Excel misreads accents.
    text = io.TextIOWrapper(output, "utf-8-sig", newline="")
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    for number, (row, _) in enumerate(rows):
        row["gap_low"], row["gap_high"] = row["gap_interval"]
        if number == 0:
            writer.writerow(row)
        writer.writerow(map(cell, row.values()))
    text.detach()


def _write_netcdf(rows: Iterable[ExportRow], output: BinaryIO) -> None:
    try:
        import h5netcdf  # noqa: F401
        import xarray
    except ImportError as error:
        raise LabctlError('netCDF needs xarray and h5netcdf: pip install "donn-labctl[netcdf]"') from error
    columns: dict[str, list[Any]] = {}
    for row, measurement in rows:
        row |= {key: getattr(measurement, key) for key in PER_IMAGE}
        for key, value in row.items():
            is_counts = key in PER_IMAGE or key in CONFUSIONS
            columns.setdefault(key, []).append(np.asarray(value, np.int32) if is_counts else value)
    source = f"labctl {__version__}"
    if any(columns["simulated"]):
        source += ", with results from a SIMULATED bench"
    variables = {}
    for key in list(columns):
        # Popped, so that a large column is not in memory twice.
        variables[key] = (("measurement", *DIMENSIONS.get(key, ())), _array(key, columns.pop(key)))
    attributes = {
        "format_version": FORMAT_VERSION,
        "source": source,
        "comment": "Where a measurement has fewer images or classes than another, the rest is -1 or empty.",
    }
    dataset = xarray.Dataset(variables, {"bound": ["low", "high"]}, attributes)
    encoding = {key: {"zlib": True, "complevel": 1} for key in (*PER_IMAGE, *CONFUSIONS)}
    dataset.to_netcdf(cast(IOBase, output), engine="h5netcdf", encoding=encoding)


def _array(key: str, values: list[Any]) -> NDArray[Any]:
    if key in OPTIONAL_NUMBERS or key == "gap_interval":
        return np.array(values, float)
    if key == "class_names":
        return _padded(values, "", object)
    if key in DIMENSIONS:
        return _padded(values, -1, np.int32)
    if isinstance(values[0], int | float):
        return np.array(values)
    texts = [json.dumps(value) if isinstance(value, dict) else value or "" for value in values]
    return np.array(texts, object)


def _padded(values: list[Any], filler: str | int, dtype: type) -> NDArray[Any]:
    shape = np.max([np.shape(value) for value in values], axis=0)
    padded: NDArray[Any] = np.full((len(values), *shape), filler, dtype)
    for index, value in enumerate(values):
        corner = tuple(slice(side) for side in np.shape(value))
        padded[index][corner] = value
    return padded
