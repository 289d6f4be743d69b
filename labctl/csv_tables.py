"""Tables of numbers in text files, as spreadsheets and instruments save them.

Cells are separated by tabs, semicolons, bars, commas or spaces. Numbers have decimal points or decimal
commas. Titles and a header may stand above them, and empty rows and comments anywhere.
"""

import csv
import math
import re
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from labctl.errors import LabctlError
from labctl.files import read_text

CSV_SUFFIXES = (".csv", ".tsv", ".txt")
MAX_BYTES = 64_000_000
MAX_LINES = 200_000
MAX_LINE_LENGTH = 500_000
NUMBER = r"[-+]?(\d+([.,]\d+)?|\.\d+)([eE][-+]?\d+)?"


@dataclass(frozen=True)
class CsvTable:
    """The contents of a file, split into the text above its numbers and the numbers."""

    path: Path
    # The cells of each line above the numbers. The last of these lines may be a header.
    text_rows: list[list[str]]
    # (rows, columns). A cell that is empty or holds text is NaN.
    values: NDArray[np.float64]
    # For each row of `values`, its line's number in the file, from 1, and the start of its text.
    lines: list[tuple[int, str]]

    @property
    def numeric_columns(self) -> list[int]:
        """The indices of the columns that hold any number, as opposed to notes or nothing."""
        return np.flatnonzero(~np.isnan(self.values).all(axis=0)).tolist()

    def numbers(self, columns: Sequence[int], first_row: int = 0) -> NDArray[np.float64]:
        """Returns (rows, columns) numbers, or raises LabctlError naming a line that lacks one of them."""
        chosen = self.values[first_row:, columns]
        gaps = np.argwhere(~np.isfinite(chosen))
        if len(gaps):
            row, column = gaps[0]
            number, text = self.lines[first_row + row]
            raise LabctlError(
                f"{self.path}, line {number}: {text!r} lacks a finite number in column {columns[column] + 1}."
            )
        return chosen


@dataclass(frozen=True)
class CsvGrid:
    """A file with one number for each pixel of a plane."""

    # (rows, columns), without the file's row and column numbers.
    values: NDArray[np.float64]
    # Whether the file numbered its rows and columns.
    numbered: bool


@dataclass(frozen=True)
class _Row:
    line_number: int
    line: str
    values: NDArray[np.float64]
    number_count: int
    looks_like_data: bool


def read_csv_table(path: Path) -> CsvTable:
    """Reads a UTF-8 table of numbers.

    Raises:
        LabctlError: The file is unreadable, too large or not UTF-8, has no numbers, or mixes decimal points
            with decimal commas.
    """
    lines = _read_lines(path)
    separator = _separator(lines)
    rows = list(_rows(lines, separator))
    if not any(row.number_count for row in rows):
        raise LabctlError(f"{path} has no rows of numbers.")
    start = _first_data_row(rows)
    data = [row for row in rows[start:] if row.number_count or not row.line.lstrip('" ').startswith("#")]
    _require_one_decimal_mark(path, data, separator)

    width = max(len(row.values) for row in data)
    if len(data) * width > MAX_BYTES // 2:
        raise LabctlError(f"{path} has {len(data):,} rows of up to {width:,} cells, which is too many.")
    values = np.full((len(data), width), math.nan)
    for index, row in enumerate(data):
        values[index, : len(row.values)] = row.values
    return CsvTable(
        path=path,
        text_rows=[_cells(row.line, separator) for row in rows[:start]],
        values=values,
        lines=[(row.line_number, row.line[:60]) for row in data],
    )


def read_csv_grid(path: Path) -> CsvGrid:
    """Reads a plane of numbers. Row and column numbers around it, as Santec and pandas write, are left out.

    Raises:
        LabctlError: As `read_csv_table` does; or a cell has no number; or it is not plain whether the first
            row or column is data.
    """
    table = read_csv_table(path)
    numeric = table.numeric_columns
    columns = list(range(numeric[0], numeric[-1] + 1))
    corner = table.values[0, columns[0]]
    if math.isnan(corner) and _counts_up(table.values[0, columns[1:]]):
        values = table.numbers(columns, first_row=1)[:, 1:]
        _require_no_thousands(path, values)
        return CsvGrid(values, numbered=True)
    values = table.numbers(columns)
    _require_no_thousands(path, values)
    for kind, lines in (("row", values), ("column", values.T)):
        if len(lines) > 1 and _counts_up(lines[0]) and not (np.diff(lines[1]) == 1).all():
            raise LabctlError(
                f"The first {kind} of {path} counts up from {lines[0, 0]:g}, so it looks like labels and not "
                f"like data. Save the file without that {kind}."
            )
    return CsvGrid(values, numbered=False)


def _require_no_thousands(path: Path, values: NDArray[np.float64]) -> None:
    """Among whole grey levels, 1,023 has been read as 1.023. Real fractions are not all that small."""
    fractions = values[values != np.rint(values)]
    if fractions.size == 0 or values.max() < 100 or fractions.min() < 1 or fractions.max() > 65.536:
        return
    if np.allclose(1000 * fractions, np.rint(1000 * fractions), rtol=0, atol=1e-6):
        raise LabctlError(
            f"{path} has whole numbers and also {fractions[0]:.3f}, which may mean "
            f"{1000 * fractions[0]:.0f}. Save it with no separator of thousands."
        )


def _counts_up(values: NDArray[np.float64]) -> bool:
    return len(values) > 2 and values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def _read_lines(path: Path) -> list[str]:
    text = read_text(path, MAX_BYTES, kind="a table of numbers", save_as="as CSV UTF-8")
    if "\0" in text:
        raise LabctlError(f"{path} is not UTF-8 text. Save it again as CSV UTF-8.")
    lines = text.replace("−", "-").split("\n", MAX_LINES)
    if len(lines) > MAX_LINES or max(map(len, lines)) > MAX_LINE_LENGTH:
        raise LabctlError(f"{path} has over {MAX_LINES:,} lines, or {MAX_LINE_LENGTH:,} characters in one.")
    return lines


def _separator(lines: list[str]) -> str:
    """Judges by a line from the middle, which is neither a title nor a footnote."""
    with_digits = [line for line in lines if re.search(r"\d", line)]
    if not with_digits:
        return ","
    sample = re.sub(r'"[^"]*"', "0", with_digits[len(with_digits) // 2]).strip()
    for separator in "\t;|":
        if separator in sample:
            return separator
    words = sample.split()
    if len(words) > 1 and ("," not in sample or all(re.fullmatch(NUMBER, word) for word in words)):
        return " "
    return ","


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = " ".join(line.split())
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return [line]
    return [cell.strip() for cell in cells]


def _rows(lines: list[str], separator: str) -> Iterator[_Row]:
    """Yields the lines that are not empty."""
    for line_number, line in enumerate(lines, 1):
        cells = _cells(line, separator)
        filled = [cell for cell in cells if cell]
        if not filled:
            continue
        values = np.array([_number(cell) for cell in cells])
        count = int(np.count_nonzero(~np.isnan(values)))
        looks_like_data = not math.isnan(_number(filled[0])) or 2 * count > len(filled)
        yield _Row(line_number, line, values, count, looks_like_data)


def _first_data_row(rows: list[_Row]) -> int:
    """A title may hold numbers too, so the data is found from its first full row, and followed upwards."""
    usual_count = statistics.median_high(row.number_count for row in rows if row.number_count)
    full = [index for index, row in enumerate(rows) if row.number_count >= usual_count]
    typical = rows[full[len(full) // 2]]
    start = next(index for index in full if rows[index].looks_like_data or not typical.looks_like_data)
    while start > 0 and rows[start - 1].looks_like_data:
        start -= 1
    return start


def _number(cell: str) -> float:
    """Returns NaN for text. A written "nan" becomes infinity, so it counts as a number, but a bad one."""
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        return math.nan
    return math.inf if math.isnan(value) else value


def _require_one_decimal_mark(path: Path, rows: list[_Row], separator: str) -> None:
    """With both marks in one table, one of them groups thousands, and 1,023 could be read as 1.023."""
    examples: dict[str, str] = {}
    for row in rows:
        for mark in ".,":
            if mark in examples or mark not in row.line or (mark == separator and '"' not in row.line):
                continue
            for cell in _cells(row.line, separator):
                if mark in cell and re.fullmatch(NUMBER, cell):
                    examples[mark] = f"{cell} on line {row.line_number}"
                    break
    if len(examples) > 1:
        raise LabctlError(
            f"{path} has both {examples['.']} and {examples[',']}. Save it with one decimal mark, and no "
            "separator of thousands."
        )
