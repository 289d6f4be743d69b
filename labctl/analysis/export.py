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

from labctl.analysis.results import Result, results_of
from labctl.campaign.journal import Journal
from labctl.errors import LabctlError
from labctl.files import write_atomically
from labctl.store.measurement import Measurement
from labctl.store.measurements import load_measurements
from labctl.version import __version__

FORMAT_VERSION = 1
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# These may be unknown for every measurement, and are still numbers.
OPTIONAL_NUMBERS = ("drift", "twin_gap", "seed", "roughness_before_two_pi", "model_accuracy")
PER_IMAGE = ("image_indices", "labels", "sim_predictions", "bench_predictions")
DIMENSIONS = {
    "gap_interval": ("bound",),
    "class_names": ("true_class",),
    **dict.fromkeys(("sim_confusion", "bench_confusion"), ("true_class", "predicted_class")),
    **dict.fromkeys(PER_IMAGE, ("image",)),
}

Row = tuple[dict[str, Any], Measurement]


def export_campaign(name: str, file: str | Path, *, overwrite: bool = False) -> int:
    """Writes the measurements so far, and returns their number. The file's ending chooses the format."""
    journal, path = Journal.existing(name), Path(file).expanduser()
    writers = {".csv": _write_csv, ".nc": _write_netcdf}
    if path.suffix.lower() not in writers:
        raise LabctlError(f"Cannot export to {path}: the name must end in .csv, or in .nc for netCDF.")
    if path.exists() and not overwrite:
        raise LabctlError(f"{path} exists. Choose another name, or add --overwrite.")
    name, results = journal.about()["name"], results_of(journal)
    if not results:
        raise LabctlError(f"Campaign {name} has measured nothing yet.")
    with write_atomically(path) as output:
        writers[path.suffix.lower()](_rows(name, results), output)
    return len(results)


def _rows(campaign: str, results: list[Result]) -> Iterator[Row]:
    measurements = load_measurements(result.measurement.id or 0 for result in results)
    for result, measurement in zip(results, measurements, strict=True):
        place = {key: getattr(result, key) for key in ("step", "repeat", "retakes", "table")}
        yield measurement.report() | {"campaign": campaign} | place | result.facts, measurement


def _write_csv(rows: Iterable[Row], output: BinaryIO) -> None:
    # Without the byte order mark, Excel misreads accents.
    text = io.TextIOWrapper(output, "utf-8-sig", newline="")
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    for number, (row, _) in enumerate(rows):
        row["gap_low"], row["gap_high"] = row["gap_interval"]
        if number == 0:
            writer.writerow(row)
        writer.writerow(map(_cell, row.values()))
    text.detach()


def _cell(value: Any) -> Any:
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, ensure_ascii=False)
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(FORMULA_STARTS) else value


def _write_netcdf(rows: Iterable[Row], output: BinaryIO) -> None:
    try:
        import h5netcdf  # noqa: F401
        import xarray
    except ImportError as error:
        raise LabctlError('netCDF needs xarray and h5netcdf: pip install "donn-labctl[netcdf]"') from error
    columns: dict[str, list[Any]] = {}
    for row, measurement in rows:
        row |= {key: getattr(measurement, key) for key in PER_IMAGE}
        for key, value in row.items():
            is_counts = key in PER_IMAGE or key.endswith("_confusion")
            columns.setdefault(key, []).append(np.asarray(value, np.int32) if is_counts else value)
    simulated = any(columns["simulated"])
    variables = {
        key: (("measurement", *DIMENSIONS.get(key, ())), _array(key, columns.pop(key))) for key in [*columns]
    }
    attributes = {
        "format_version": FORMAT_VERSION,
        "source": f"labctl {__version__}" + ", with results from a SIMULATED bench" * simulated,
        "comment": "Where a measurement has fewer images or classes than another, the rest is -1 or empty.",
    }
    dataset = xarray.Dataset(variables, {"bound": ["low", "high"]}, attributes)
    encoding = {
        key: {"zlib": True, "complevel": 1} for key in (*PER_IMAGE, "sim_confusion", "bench_confusion")
    }
    dataset.to_netcdf(cast(IOBase, output), engine="h5netcdf", encoding=encoding)


def _array(key: str, values: list[Any]) -> NDArray[Any]:
    if key in OPTIONAL_NUMBERS or key == "gap_interval":
        return np.array(values, float)
    if key in DIMENSIONS:
        is_text = key == "class_names"
        shape = np.max([np.shape(value) for value in values], axis=0)
        padded = np.full((len(values), *shape), "" if is_text else -1, object if is_text else np.int32)
        for index, value in enumerate(values):
            padded[index][tuple(slice(side) for side in np.shape(value))] = value
        return padded
    if isinstance(values[0], int | float):
        return np.array(values)
    return np.array(
        [json.dumps(value) if isinstance(value, dict) else value or "" for value in values], object
    )
