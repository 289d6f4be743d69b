"""Measurements on disk: one SQLite file, which several processes may read and write at once."""

import hashlib
import io
import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from filelock import FileLock

from labctl.errors import LabctlError
from labctl.files import home
from labctl.store.measurement import Measurement, MeasurementSummary

FORMAT_VERSION = 1
LOCK_WAIT_S = 30
JSON_PARTS = ("class_names", "provenance")
ARRAYS = ("image_indices", "labels", "sim_readings", "bench_readings", "exposures_s", "powers_w")

# The bulk lives apart from the rows, so that listing never reads it, and is stored once however many
# measurements share it, as they do labels, model readings and provenance.
SCHEMA = f"""
BEGIN;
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
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""

Stored = TypeVar("Stored", bound=Measurement)


def database_path() -> Path:
    return home() / "measurements.sqlite"


def require_writable() -> None:
    """Lets a measurement fail before its time on the bench, and not after."""
    with _database() as database:
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def save_measurement(measurement: Stored) -> Stored:
    """Returns it with its id."""
    row = measurement.summary()
    del row["id"]
    row["gap_low"], row["gap_high"] = row.pop("gap_interval")
    # A mask made in Python may have anything in its origin, which must not cost a finished measurement.
    parts = {name: json.dumps(getattr(measurement, name), default=str).encode() for name in JSON_PARTS}
    for name in ARRAYS:
        np.save(buffer := io.BytesIO(), getattr(measurement, name), allow_pickle=False)
        parts[name] = buffer.getvalue()

    with _database() as database:
        insert = f"INSERT INTO measurements ({', '.join(row)}) VALUES (:{', :'.join(row)})"
        new_id = database.execute(insert, row).lastrowid
        for name, content in parts.items():
            digest = hashlib.sha256(content).digest()
            database.execute("INSERT OR IGNORE INTO blobs (sha256, content) VALUES (?, ?)", (digest, content))
            database.execute(
                "INSERT INTO parts SELECT ?, ?, id FROM blobs WHERE sha256 = ?", (new_id, name, digest)
            )
    return replace(measurement, id=new_id)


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


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    """One transaction: all that is written in it is kept, or none."""
    path = database_path()
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=LOCK_WAIT_S)) as database:
            database.row_factory = sqlite3.Row
            if _version(database) == 0:
                # SQLite does not wait its turn when two processes switch a new file to WAL.
                with FileLock(path.with_name(".measurements.lock")):
                    if _version(database) == 0:
                        database.execute("PRAGMA journal_mode = WAL")
                        database.executescript(SCHEMA)
            if (version := _version(database)) > FORMAT_VERSION:
                raise LabctlError(
                    f"{path} has format {version}, from a newer labctl; this one reads up to "
                    f"{FORMAT_VERSION}. Upgrade labctl."
                )
            with database:
                yield database
    except sqlite3.Error as error:
        raise LabctlError(f"Cannot use the measurements in {path}: {error}.") from error


def _version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])
