"""The tables of `measurements.sqlite`, and how a file of an older version becomes one of the present."""

import hashlib
import io
import json
import sqlite3

import numpy as np

from labctl.optics.heads import DEFAULT_HEAD
from labctl.store.database import Format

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
    frames INTEGER, seconds REAL,
    uid TEXT, compared_with TEXT, parent_accuracy REAL,
    sim_balanced_accuracy REAL, bench_balanced_accuracy REAL
);
CREATE UNIQUE INDEX measurements_by_uid ON measurements (uid);
CREATE TABLE blobs (id INTEGER PRIMARY KEY, sha256 BLOB NOT NULL UNIQUE, content BLOB NOT NULL);
CREATE TABLE parts (
    measurement INTEGER NOT NULL REFERENCES measurements, name TEXT NOT NULL,
    blob INTEGER NOT NULL REFERENCES blobs, PRIMARY KEY (measurement, name)
) WITHOUT ROWID;
"""


def sound_parts(database: sqlite3.Connection, measurement_id: int) -> dict[str, bytes]:
    """Returns a measurement's parts by name, without any that no longer matches its hash."""
    query = "SELECT name, sha256, content FROM parts JOIN blobs ON blob = id WHERE measurement = ?"
    parts = {}
    for name, digest, content in database.execute(query, (measurement_id,)):
        if hashlib.sha256(content).digest() == digest:
            parts[name] = content
    return parts


def _from_version_1(database: sqlite3.Connection) -> None:
    """Adds the uid, what the bench was compared with, and balanced accuracies. No figure changes."""
    rows = database.execute("SELECT * FROM measurements").fetchall()
    for column in (
        "uid TEXT",
        "compared_with TEXT",
        "parent_accuracy REAL",
        "sim_balanced_accuracy REAL",
        "bench_balanced_accuracy REAL",
    ):
        database.execute(f"ALTER TABLE measurements ADD COLUMN {column}")
    database.execute("UPDATE measurements SET compared_with = 'model' WHERE NOT adapted")
    database.execute(
        "UPDATE measurements SET compared_with = 'parent', parent_accuracy = sim_accuracy WHERE adapted"
    )
    for row in rows:
        # From the row, with its time and its duration, so that every copy of the file gives the same.
        uid = hashlib.sha256(json.dumps(tuple(row)).encode()).hexdigest()[:32]
        parts = sound_parts(database, row["id"])
        database.execute(
            "UPDATE measurements SET uid = ?, sim_balanced_accuracy = ?, bench_balanced_accuracy = ? "
            "WHERE id = ?",
            (uid, _balanced(parts, "sim_readings"), _balanced(parts, "bench_readings"), row["id"]),
        )
    database.execute("CREATE UNIQUE INDEX measurements_by_uid ON measurements (uid)")


def _balanced(parts: dict[str, bytes], readings: str) -> float | None:
    # One damaged measurement must not keep the others from opening.
    if readings not in parts or "labels" not in parts:
        return None
    return DEFAULT_HEAD.balanced_accuracy(
        np.load(io.BytesIO(parts[readings])), np.load(io.BytesIO(parts["labels"]))
    )


MEASUREMENTS = Format(contents="measurements", version=2, schema=SCHEMA, migrations={1: _from_version_1})
