"""Measurements on disk: one SQLite file, which several processes may read and write at once."""

import hashlib
import io
import json
import sqlite3
import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from labctl.errors import LabctlError
from labctl.files import home
from labctl.store.database import reading, writing
from labctl.store.measurement import Measurement, MeasurementSummary
from labctl.store.measurement_format import MEASUREMENTS, sound_parts

KEY = "key"
JSON_PARTS = ("class_names", "provenance")
ARRAYS = ("image_indices", "labels", "sim_readings", "bench_readings", "exposures_s", "powers_w")
LARGEST_INTEGER = 2**63 - 1

Stored = TypeVar("Stored", bound=Measurement)


def database_path() -> Path:
    """Returns the file of the workspace's measurements, which may not exist yet."""
    return home() / "measurements.sqlite"


def require_writable() -> None:
    """Raises StorageError if nothing can be stored, so that a measurement fails before it uses the bench."""
    with writing(database_path(), MEASUREMENTS) as database:
        database.execute(f"PRAGMA user_version = {MEASUREMENTS.version}")


def save_measurement(measurement: Stored, key: str | None = None) -> Stored:
    """Stores a measurement, and returns it with its `id` and `uid`.

    A `key` is stored once: saving under it again stores nothing, and gives the first one's `id` and `uid`.

    Raises:
        StorageError: The workspace is read-only or damaged, or the disk is full.
    """
    with writing(database_path(), MEASUREMENTS) as database:
        if key is not None:
            earlier = saved_under(database, key.encode())
            if earlier:
                return replace(measurement, id=earlier["id"], uid=earlier["uid"])
        measurement = replace(measurement, uid=uuid.uuid4().hex)
        return replace(measurement, id=insert_measurement(database, measurement, key))


def saved_under(database: sqlite3.Connection, key: bytes) -> sqlite3.Row | None:
    """Returns the `id` and `uid` of the measurement that was saved under `key`, or None."""
    earlier: sqlite3.Row | None = database.execute(
        "SELECT measurements.id, uid FROM blobs CROSS JOIN parts ON blob = blobs.id "
        "JOIN measurements ON measurements.id = measurement WHERE sha256 = ? AND name = ?",
        (hashlib.sha256(key).digest(), KEY),
    ).fetchone()
    return earlier


def list_measurements(
    mask: str | None = None, bench: str | None = None, last: int | None = None
) -> list[MeasurementSummary]:
    """Returns the stored measurements without their readings, oldest first.

    `mask` and `bench` are names, in any letter case, and keep only theirs. `last` keeps that many of the
    newest.
    """
    rows = query_rows(
        "SELECT * FROM measurements WHERE (:mask IS NULL OR mask = :mask) "
        "AND (:bench IS NULL OR bench = :bench) ORDER BY id DESC LIMIT :last",
        mask=mask,
        bench=bench,
        last=-1 if last is None else min(last, LARGEST_INTEGER),
    )
    return [MeasurementSummary(**_summary_values(row)) for row in reversed(rows)]


def measurements_of(name: str, content_hash: str) -> list[MeasurementSummary]:
    """Returns the measurements of one mask, oldest first, without any of an earlier mask of its name."""
    return [each for each in list_measurements(name) if each.mask_hash == content_hash]


def measurement_keys() -> dict[int, str]:
    """Returns the key of each measurement that was saved under one, by its id."""
    query = "SELECT measurement, content FROM parts JOIN blobs ON blob = id WHERE name = :name"
    return {row["measurement"]: row["content"].decode() for row in query_rows(query, name=KEY)}


def load_measurement(measurement_id: int | str) -> Measurement:
    """Returns a measurement with each image's readings, by its `id` (a number) or its `uid` (text).

    Raises:
        LabctlError: There is no such measurement, or it is damaged.
    """
    (measurement,) = load_measurements([measurement_id])
    return measurement


def load_measurements(ids: Iterable[int | str]) -> Iterator[Measurement]:
    """Yields what `load_measurement` returns for each of `ids`, one at a time, so that any number fit."""
    for row, parts in _rows_with_parts(ids):
        values = {name: decoded_part(name, parts[name]) for name in (*JSON_PARTS, *ARRAYS)}
        yield Measurement(**_summary_values(row), **values)


def load_parts(ids: Iterable[int | str]) -> Iterator[dict[str, bytes]]:
    """Yields each measurement's parts by name, as they are stored. It raises as `load_measurement` does."""
    for _, parts in _rows_with_parts(ids):
        yield parts


def decoded_part(name: str, content: bytes) -> Any:
    """Returns the value that a measurement's part of this name stores. Nothing is unpickled."""
    if name in ARRAYS:
        return np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    if name == KEY:
        return content.decode()
    values = json.loads(content)
    return tuple(values) if name == "class_names" else values


def query_rows(query: str, **values: Any) -> list[sqlite3.Row]:
    """Returns the rows of an SQL `query` with named `values`. A workspace with no measurements gives none."""
    if not database_path().exists():
        return []
    with reading(database_path(), MEASUREMENTS) as database:
        return database.execute(query, values).fetchall()


def insert_measurement(database: sqlite3.Connection, measurement: Measurement, key: str | None) -> int | None:
    """Adds a measurement that has a `uid` to an open transaction, under any `key`, and returns its new id."""
    parts = {name: json.dumps(getattr(measurement, name)).encode() for name in JSON_PARTS}
    for name in ARRAYS:
        buffer = io.BytesIO()
        np.save(buffer, getattr(measurement, name), allow_pickle=False)
        parts[name] = buffer.getvalue()
    if key is not None:
        parts[KEY] = key.encode()
    return insert_parts(database, measurement, parts)


def insert_parts(
    database: sqlite3.Connection, summary: MeasurementSummary, parts: Mapping[str, bytes]
) -> int | None:
    """Adds a measurement's figures and its encoded `parts` to an open transaction, and returns its new id."""
    row = summary.summary()
    del row["id"]
    row["gap_low"], row["gap_high"] = row.pop("gap_interval")
    insert = f"INSERT INTO measurements ({', '.join(row)}) VALUES (:{', :'.join(row)})"
    new_id = database.execute(insert, row).lastrowid
    for name, content in parts.items():
        digest = hashlib.sha256(content).digest()
        database.execute("INSERT OR IGNORE INTO blobs (sha256, content) VALUES (?, ?)", (digest, content))
        database.execute(
            "INSERT INTO parts SELECT ?, ?, id FROM blobs WHERE sha256 = ?", (new_id, name, digest)
        )
    return new_id


def _rows_with_parts(ids: Iterable[int | str]) -> Iterator[tuple[sqlite3.Row, dict[str, bytes]]]:
    ids = list(ids)
    if not ids:
        return
    if not database_path().exists():
        raise no_measurement_error(ids[0])
    with reading(database_path(), MEASUREMENTS) as database:
        for measurement_id in ids:
            # As text, a number too large for SQLite is merely not found.
            query = "SELECT * FROM measurements WHERE id = :wanted OR uid = :wanted"
            row = database.execute(query, {"wanted": str(measurement_id)}).fetchone()
            if row is None:
                raise no_measurement_error(measurement_id)
            parts = sound_parts(database, row["id"])
            for name in (*JSON_PARTS, *ARRAYS):
                if name not in parts:
                    raise LabctlError(f"Measurement {row['id']} in {database_path()} has damaged {name}.")
            yield row, parts


def no_measurement_error(measurement_id: int | str) -> LabctlError:
    """Returns the error for an id that no stored measurement has."""
    return LabctlError(f"There is no measurement {measurement_id}. See them with: labctl measurements list")


def _summary_values(row: sqlite3.Row) -> dict[str, Any]:
    values = dict(row)
    values["gap_interval"] = (values.pop("gap_low"), values.pop("gap_high"))
    values["simulated"] = bool(values["simulated"])
    values["adapted"] = bool(values["adapted"])
    return values
