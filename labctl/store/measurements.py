"""Measurements on disk: one SQLite file, which several processes may read and write at once."""

import hashlib
import io
import json
import sqlite3
import uuid
from collections.abc import Iterable, Iterator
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
            earlier = database.execute(
                "SELECT measurements.id, uid FROM blobs CROSS JOIN parts ON blob = blobs.id "
                "JOIN measurements ON measurements.id = measurement WHERE sha256 = ? AND name = ?",
                (hashlib.sha256(key.encode()).digest(), KEY),
            ).fetchone()
            if earlier:
                return replace(measurement, id=earlier["id"], uid=earlier["uid"])
        measurement = replace(measurement, uid=uuid.uuid4().hex)
        return replace(measurement, id=_insert(database, measurement, key))


def list_measurements(
    mask: str | None = None, bench: str | None = None, last: int | None = None
) -> list[MeasurementSummary]:
    """Returns the stored measurements without their readings, oldest first.

    `mask` and `bench` are names, in any letter case, and keep only theirs. `last` keeps that many of the
    newest.
    """
    rows = _query(
        "SELECT * FROM measurements WHERE (:mask IS NULL OR mask = :mask) "
        "AND (:bench IS NULL OR bench = :bench) ORDER BY id DESC LIMIT :last",
        mask=mask,
        bench=bench,
        last=-1 if last is None else min(last, LARGEST_INTEGER),
    )
    return [MeasurementSummary(**_summary_values(row)) for row in reversed(rows)]


def measurement_keys() -> dict[int, str]:
    """Returns the key of each measurement that was saved under one, by its id."""
    query = "SELECT measurement, content FROM parts JOIN blobs ON blob = id WHERE name = :name"
    return {row["measurement"]: row["content"].decode() for row in _query(query, name=KEY)}


def load_measurement(measurement_id: int | str) -> Measurement:
    """Returns a measurement with each image's readings, by its `id` (a number) or its `uid` (text).

    Raises:
        LabctlError: There is no such measurement, or it is damaged.
    """
    (measurement,) = load_measurements([measurement_id])
    return measurement


def load_measurements(ids: Iterable[int | str]) -> Iterator[Measurement]:
    """Yields what `load_measurement` returns for each of `ids`, one at a time, so that any number fit."""
    ids = list(ids)
    if not ids:
        return
    if not database_path().exists():
        raise _not_found(ids[0])
    with reading(database_path(), MEASUREMENTS) as database:
        for measurement_id in ids:
            yield _load(database, measurement_id)


def _query(query: str, **values: Any) -> list[sqlite3.Row]:
    if not database_path().exists():
        return []
    with reading(database_path(), MEASUREMENTS) as database:
        return database.execute(query, values).fetchall()


def _insert(database: sqlite3.Connection, measurement: Measurement, key: str | None) -> int | None:
    row = measurement.summary()
    del row["id"]
    row["gap_low"], row["gap_high"] = row.pop("gap_interval")
    parts = {name: json.dumps(getattr(measurement, name)).encode() for name in JSON_PARTS}
    for name in ARRAYS:
        buffer = io.BytesIO()
        np.save(buffer, getattr(measurement, name), allow_pickle=False)
        parts[name] = buffer.getvalue()
    if key is not None:
        parts[KEY] = key.encode()

    insert = f"INSERT INTO measurements ({', '.join(row)}) VALUES (:{', :'.join(row)})"
    new_id = database.execute(insert, row).lastrowid
    for name, content in parts.items():
        digest = hashlib.sha256(content).digest()
        database.execute("INSERT OR IGNORE INTO blobs (sha256, content) VALUES (?, ?)", (digest, content))
        database.execute(
            "INSERT INTO parts SELECT ?, ?, id FROM blobs WHERE sha256 = ?", (new_id, name, digest)
        )
    return new_id


def _load(database: sqlite3.Connection, measurement_id: int | str) -> Measurement:
    # As text, a number too large for SQLite is merely not found.
    query = "SELECT * FROM measurements WHERE id = :wanted OR uid = :wanted"
    row = database.execute(query, {"wanted": str(measurement_id)}).fetchone()
    if row is None:
        raise _not_found(measurement_id)
    parts = sound_parts(database, row["id"])
    for name in (*JSON_PARTS, *ARRAYS):
        if name not in parts:
            raise LabctlError(f"Measurement {row['id']} in {database_path()} has damaged {name}.")
    return Measurement(
        **_summary_values(row),
        class_names=tuple(json.loads(parts["class_names"])),
        provenance=json.loads(parts["provenance"]),
        **{name: np.load(io.BytesIO(parts[name])) for name in ARRAYS},
    )


def _not_found(measurement_id: int | str) -> LabctlError:
    return LabctlError(f"There is no measurement {measurement_id}. See them with: labctl measurements list")


def _summary_values(row: sqlite3.Row) -> dict[str, Any]:
    values = dict(row)
    values["gap_interval"] = (values.pop("gap_low"), values.pop("gap_high"))
    values["simulated"] = bool(values["simulated"])
    values["adapted"] = bool(values["adapted"])
    return values
