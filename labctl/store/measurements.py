"""Measurements on disk: one SQLite file, which several processes may read and write at once."""

import hashlib
import io
import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from labctl.errors import LabctlError
from labctl.files import home
from labctl.store.database import transaction
from labctl.store.measurement import Measurement, MeasurementSummary

FORMAT_VERSION = 1
KEY = "key"
JSON_PARTS = ("class_names", "provenance")
ARRAYS = ("image_indices", "labels", "sim_readings", "bench_readings", "exposures_s", "powers_w")

# The bulk lives apart from the rows, so that listing never reads it, and is stored once however many
# measurements share it, as they do labels, model readings and provenance.
SCHEMA = """
CREATE TABLE measurements (
    id INTEGER PRIMARY KEY AUTOINCREMENT, taken_at TEXT NOT NULL,
    mask TEXT NOT NULL COLLATE NOCASE, mask_hash TEXT NOT NULL,
    bench TEXT NOT NULL COLLATE NOCASE, simulated INTEGER NOT NULL, corrections TEXT NOT NULL,
    calibration TEXT, drift REAL, adapted INTEGER NOT NULL,
    dataset TEXT NOT NULL, split TEXT NOT NULL, images INTEGER NOT NULL,
    sim_accuracy REAL, bench_accuracy REAL, gap REAL, gap_low REAL, gap_high REAL,
    roughness REAL, displayed_roughness REAL,
    efficiency REAL, sim_contrast REAL, bench_contrast REAL, bench_signal_counts_per_s REAL,
    exposure_s REAL, retaken_images INTEGER, dark_images INTEGER, excluded_images INTEGER,
    frames INTEGER, seconds REAL
);
CREATE TABLE blobs (id INTEGER PRIMARY KEY, sha256 BLOB NOT NULL UNIQUE, content BLOB NOT NULL);
CREATE TABLE parts (
    measurement INTEGER NOT NULL REFERENCES measurements, name TEXT NOT NULL,
    blob INTEGER NOT NULL REFERENCES blobs, PRIMARY KEY (measurement, name)
) WITHOUT ROWID;
"""

Stored = TypeVar("Stored", bound=Measurement)


def database_path() -> Path:
    return home() / "measurements.sqlite"


def require_writable() -> None:
    """Lets a measurement fail before its time on the bench, and not after."""
    with _database() as database:
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def save_measurement(measurement: Stored, key: str | None = None) -> Stored:
    """Returns it with its id. A `key` is stored once: saving under it again gives the first one's id."""
    with _database() as database:
        if key is not None:
            query = (
                "SELECT measurement FROM blobs CROSS JOIN parts ON blob = id WHERE sha256 = ? AND name = ?"
            )
            if earlier := database.execute(query, (hashlib.sha256(key.encode()).digest(), KEY)).fetchone():
                return replace(measurement, id=earlier[0])
        return replace(measurement, id=_insert(database, measurement, key))


def _insert(database: sqlite3.Connection, measurement: Measurement, key: str | None) -> int | None:
    row = measurement.summary()
    del row["id"]
    row["gap_low"], row["gap_high"] = row.pop("gap_interval")
    parts = {name: json.dumps(getattr(measurement, name)).encode() for name in JSON_PARTS}
    for name in ARRAYS:
        np.save(buffer := io.BytesIO(), getattr(measurement, name), allow_pickle=False)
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


def list_measurements(
    mask: str | None = None, bench: str | None = None, last: int | None = None
) -> list[MeasurementSummary]:
    """Oldest first. `last` keeps only that many of the newest."""
    if not database_path().exists():
        return []
    with _database() as database:
        rows = database.execute(
            "SELECT * FROM measurements WHERE (:mask IS NULL OR mask = :mask) "
            "AND (:bench IS NULL OR bench = :bench) ORDER BY id DESC LIMIT :last",
            {"mask": mask, "bench": bench, "last": -1 if last is None else min(last, 1 << 62)},
        ).fetchall()
    return [MeasurementSummary(**_summary_values(row)) for row in reversed(rows)]


def load_measurement(measurement_id: int) -> Measurement:
    with _database() as database:
        return _load(database, measurement_id)


def load_measurements(ids: Iterable[int]) -> Iterator[Measurement]:
    """One at a time, so that any number fit in memory."""
    with _database() as database:
        for measurement_id in ids:
            yield _load(database, measurement_id)


def _load(database: sqlite3.Connection, measurement_id: int) -> Measurement:
    # As text, a number too large for SQLite is merely not found.
    key = (str(measurement_id),)
    row = database.execute("SELECT * FROM measurements WHERE id = ?", key).fetchone()
    query = "SELECT name, sha256, content FROM parts JOIN blobs ON blob = id WHERE measurement = ?"
    stored = database.execute(query, key).fetchall()
    if row is None:
        raise LabctlError(
            f"There is no measurement {measurement_id}. See them with: labctl measurements list"
        )
    parts = {name: content for name, digest, content in stored if hashlib.sha256(content).digest() == digest}
    if missing := {field.name for field in fields(Measurement)} - {*parts, *_summary_values(row)}:
        raise LabctlError(f"Measurement {measurement_id} in {database_path()} has damaged {min(missing)}.")
    return Measurement(
        **_summary_values(row),
        class_names=tuple(json.loads(parts["class_names"])),
        provenance=json.loads(parts["provenance"]),
        **{name: np.load(io.BytesIO(parts[name])) for name in ARRAYS},
    )


def _summary_values(row: sqlite3.Row) -> dict[str, Any]:
    values = dict(zip(row.keys(), row, strict=True))
    values["gap_interval"] = values.pop("gap_low"), values.pop("gap_high")
    return values | {name: bool(values[name]) for name in ("simulated", "adapted")}


def _database() -> AbstractContextManager[sqlite3.Connection]:
    return transaction(database_path(), SCHEMA, FORMAT_VERSION, "measurements")
