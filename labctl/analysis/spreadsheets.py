"""CSV files in which a user's text stays text when a spreadsheet opens them."""

import csv
import io
import json
from collections.abc import Iterable
from typing import Any

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def cell(value: Any) -> Any:
    """Returns a value for a cell: a collection as JSON, and what looks like a formula after an apostrophe."""
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and value.lstrip(" ").startswith(FORMULA_STARTS):
        return f"'{value}"
    return value


def csv_bytes(rows: Iterable[Iterable[Any]]) -> bytes:
    """Returns the content of a CSV file of these rows, with all text in quotes."""
    text = io.StringIO(newline="")
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    for row in rows:
        writer.writerow(map(cell, row))
    # Without the byte order mark, Excel misreads accents.
    return text.getvalue().encode("utf-8-sig", "backslashreplace")
