"""The CSV file of readings that were taken without labctl: one row an image, one column a detector."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from labctl.csv_tables import CsvTable, read_csv_table
from labctl.errors import LabctlError, listed, require_known_format
from labctl.store.mask import Mask

FORMAT_VERSION = 1
IMAGE_COLUMN = "image"
DETECTOR_COLUMN = re.compile(r"detector[ _-]?(?P<number>\d{1,6}) ?([(\[](?P<unit>.*)[)\]])?", re.IGNORECASE)
TITLE = re.compile(r"labctl-readings-v(?P<version>\d{1,6})-(?P<network>[0-9a-f]+)", re.IGNORECASE)
MAX_NAMES_LISTED = 6
# Subtracting a dark level leaves noise below zero, but at most this share of the usual brightest reading.
MAX_NEGATIVE_SHARE = 0.25
# Single precision, and the floor under a head's divisions, hold readings within this range.
BRIGHTEST_RANGE = (1e-15, 1e30)


@dataclass(frozen=True)
class ReadingsFile:
    """The rows of a file that hold readings.

    Attributes:
        indices: Each row's image, as its place in the mask's test images, counted from 0.
        readings: (rows, detectors) readings in the user's unit.
        notes: What was passed over, as sentences.
    """

    indices: NDArray[np.int64]
    readings: NDArray[np.float32]
    notes: tuple[str, ...]


def detector_column(number: int) -> str:
    """Returns the heading of a detector's column. Detectors are counted from 0, as classes are."""
    return f"detector_{number}"


def blank_readings(mask: Mask, indices: NDArray[np.int64]) -> str:
    """Returns the text of a file to fill in, with a row for each of these test images of the mask."""
    detectors = len(mask.geometry.detectors)
    lines = [f"# labctl-readings-v{FORMAT_VERSION}-{_network_id(mask)} for mask {mask.name}"]
    lines.append(",".join([IMAGE_COLUMN, *map(detector_column, range(detectors))]))
    for index in indices:
        lines.append(",".join([str(index), *[""] * detectors]))
    return "\n".join(lines) + "\n"


def read_readings(path: Path, mask: Mask) -> ReadingsFile:
    """Reads the readings of a mask that has test images. Rows that were not filled in are passed over.

    Raises:
        LabctlError: The file is unreadable or was made for another mask; a column is missing, repeated or
            unnamed; an image is unknown or repeated; or a reading is missing or cannot be a power of light.
    """
    assert mask.held_out
    table = read_csv_table(path)
    _require_same_network(table, mask)
    header = _header(table)
    columns = _detector_columns(path, header, len(mask.geometry.detectors))
    image_column = [name.lower() for name in header].index(IMAGE_COLUMN)
    notes = _unused_columns(table, header, [image_column, *columns])

    # A file whose last columns are empty throughout may have no cells for them.
    values = np.full((len(table.values), max(len(header), table.values.shape[1])), np.nan)
    values[:, : table.values.shape[1]] = table.values
    rows = _filled_rows(table, values[:, columns], values[:, image_column])
    if len(rows) < len(values):
        notes.append(f"Rows without readings were left out: {len(values) - len(rows):,} of {len(values):,}.")
    indices = _image_indices(table, rows, values[rows, image_column], len(mask.held_out.test))
    readings = values[np.ix_(rows, columns)]
    _require_no_thousands(path, readings)
    _require_light(table, rows, readings)
    return ReadingsFile(indices, readings.astype(np.float32), tuple(notes))


def _network_id(mask: Mask) -> str:
    """Ties a file to the network and to the images that its rows number."""
    assert mask.held_out
    return hashlib.sha256(mask.content_hash.encode() + mask.held_out.test.images.tobytes()).hexdigest()[:12]


def _require_same_network(table: CsvTable, mask: Mask) -> None:
    for cells in table.text_rows:
        title = TITLE.search(" ".join(cells))
        if title is None:
            continue
        require_known_format(table.path, int(title["version"]), FORMAT_VERSION)
        if title["network"].lower() != _network_id(mask):
            raise LabctlError(
                f"{table.path} is a template for another mask or other test images than those of "
                f"{mask.name}. Its title is: {' '.join(cells).strip()[:160]!r}"
            )


def _header(table: CsvTable) -> list[str]:
    for cells in reversed(table.text_rows):
        names = [cell.lstrip("# ") for cell in cells]
        if [name.lower() for name in names].count(IMAGE_COLUMN) == 1:
            return names
    raise LabctlError(
        f"{table.path} needs a header row with one column called {IMAGE_COLUMN}, and the columns "
        f"{detector_column(0)}, {detector_column(1)} and so on. `labctl measurements template` writes one."
    )


def _detector_columns(path: Path, header: list[str], detectors: int) -> list[int]:
    """Returns the index of each detector's column."""
    columns = {}
    units = set()
    for column, name in enumerate(header):
        match = DETECTOR_COLUMN.fullmatch(name)
        if match is None:
            continue
        number = int(match["number"])
        if number in columns:
            raise LabctlError(f"{path} has two columns for detector {number}.")
        if number >= detectors:
            raise LabctlError(
                f"{path} has the column {name}, but the detectors are numbered from 0 to {detectors - 1}."
            )
        columns[number] = column
        if match["unit"]:
            units.add(match["unit"].strip())
    missing = [detector_column(number) for number in range(detectors) if number not in columns]
    if missing:
        raise LabctlError(f"{path} has no column called {listed(missing, MAX_NAMES_LISTED)}.")
    if len(units) > 1:
        raise LabctlError(f"{path} has readings in {' and '.join(sorted(units))}. Give them all in one unit.")
    return [columns[number] for number in range(detectors)]


def _unused_columns(table: CsvTable, header: list[str], used: list[int]) -> list[str]:
    """Returns a note that names any other columns of numbers. Unnamed ones may have shifted the rest."""
    names = []
    for column in table.numeric_columns:
        if column in used:
            continue
        # Before the named columns, pandas and R write the rows' numbers without a heading.
        if column < len(header) and (header[column] or column < min(used)):
            names.append(header[column] or f"column {column + 1}")
            continue
        row = int(np.flatnonzero(~np.isnan(table.values[:, column]))[0])
        raise _line_error(
            table,
            row,
            f"has a number in column {column + 1}, which has no heading. If numbers have decimal commas, "
            "separate the cells with semicolons",
        )
    return [f"These columns were not used: {listed(names, MAX_NAMES_LISTED)}."] if names else []


def _filled_rows(table: CsvTable, readings: NDArray[np.float64], images: NDArray[np.float64]) -> list[int]:
    rows = []
    for row, (_, text) in enumerate(table.lines):
        if np.isnan(readings[row]).all():
            # A word in place of readings may mean an overload, and leaving those out would flatter the table.
            if np.isnan(images[row]) or not re.search(r"[^\d\s,;|\".]", text):
                continue
            raise _line_error(table, row, "has text but no readings. Fill the row in, or empty it")
        missing = np.flatnonzero(~np.isfinite(readings[row]))
        if missing.size:
            raise _line_error(
                table,
                row,
                f"lacks a finite number for {detector_column(int(missing[0]))}. Give a plain number, with "
                "no unit or separator of thousands, or empty the row",
            )
        rows.append(row)
    if not rows:
        raise LabctlError(f"{table.path} has no readings yet. Fill in a row for each image that was shown.")
    return rows


def _image_indices(
    table: CsvTable, rows: list[int], numbers: NDArray[np.float64], images: int
) -> NDArray[np.int64]:
    row_of_image: dict[float, int] = {}
    for row, number in zip(rows, numbers.tolist(), strict=True):
        if not (0 <= number < images and number.is_integer()):
            raise _line_error(
                table,
                row,
                f"names no test image. The {IMAGE_COLUMN} is a whole number from 0 to {images - 1}",
            )
        if number in row_of_image:
            first_line, _ = table.lines[row_of_image[number]]
            raise _line_error(
                table, row, f"repeats image {number:.0f} of line {first_line}. Keep one row, or their mean"
            )
        row_of_image[number] = row
    return numbers.astype(np.int64)


def _require_no_thousands(path: Path, readings: NDArray[np.float64]) -> None:
    """Among whole counts, 1,023 has been read as 1.023. Real fractions are seldom whole numbers."""
    is_whole = readings == np.rint(readings)
    fractions = readings[~is_whole]
    large_wholes = np.count_nonzero(is_whole & (readings >= 100))
    if fractions.size == 0 or fractions.min() < 1 or fractions.max() >= 1000:
        return
    has_three_decimals = _are_whole(1000 * fractions) and not _are_whole(100 * fractions)
    if has_three_decimals and large_wholes > max(2, readings.size / 100):
        raise LabctlError(
            f"{path} has whole numbers and also {fractions[0]:.3f}, which may mean "
            f"{1000 * fractions[0]:.0f}. Save it with no separator of thousands, or with more decimals."
        )


def _are_whole(values: NDArray[np.float64]) -> bool:
    return np.allclose(values, np.rint(values), rtol=0, atol=1e-6)


def _require_light(table: CsvTable, rows: list[int], readings: NDArray[np.float64]) -> None:
    remedy = "Readings must be proportional to the light's power, less the dark level, and not in dB"
    lowest, highest = BRIGHTEST_RANGE
    usual_brightest = np.median(readings.max(axis=1))
    for row, values in zip(rows, readings, strict=True):
        if values.max() <= 0:
            raise _line_error(table, row, f"has no reading above zero. {remedy}")
        if not lowest <= values.max() <= highest:
            raise _line_error(
                table, row, f"has its brightest reading outside {lowest:g} to {highest:g}. Use another unit"
            )
        if usual_brightest > 0 and values.min() < -MAX_NEGATIVE_SHARE * usual_brightest:
            raise _line_error(table, row, f"has {values.min():g}, too far below zero for noise. {remedy}")


def _line_error(table: CsvTable, row: int, cause: str) -> LabctlError:
    number, text = table.lines[row]
    return LabctlError(f"{table.path}, line {number}: {text.strip()!r} {cause}.")
