"""The format of a campaign's journal, and every question that is asked of it."""

import json
import sqlite3
from collections import Counter
from pathlib import Path
from typing import Any

from labctl.campaign.entries import (
    BenchEntry,
    CampaignEntry,
    CampaignPoint,
    MeasuredPoint,
    MeasurementLink,
    PendingPoint,
    ReferenceCheck,
    Steadiness,
    WorkDone,
    key_prefix,
    point_label,
    reference_label,
)
from labctl.store.database import Format, reading

# A row of `steps` is a point. It is "pending", then "measured", and "done" once a reference has been
# measured after it; or "failed". A bench's `epoch` counts its drifts, each of which starts a new baseline.
SCHEMA = """
CREATE TABLE campaign (
    id TEXT NOT NULL, name TEXT NOT NULL, file TEXT NOT NULL, created TEXT NOT NULL, contents TEXT NOT NULL,
    benches_at_once INTEGER, default_bench TEXT
);
CREATE TABLE benches (
    name TEXT PRIMARY KEY, config TEXT NOT NULL, simulated INTEGER NOT NULL, candidates TEXT NOT NULL,
    epoch INTEGER NOT NULL DEFAULT 0, recalibration TEXT NOT NULL DEFAULT '', trouble TEXT
);
CREATE TABLE trainings (
    mask TEXT NOT NULL UNIQUE, training TEXT NOT NULL, planned_s REAL NOT NULL,
    state TEXT NOT NULL DEFAULT 'pending', seconds REAL, error TEXT
);
CREATE TABLE steps (
    id INTEGER PRIMARY KEY, bench TEXT NOT NULL, point TEXT NOT NULL, planned_s REAL NOT NULL,
    state TEXT NOT NULL DEFAULT 'pending', seconds REAL, error TEXT,
    retakes INTEGER NOT NULL DEFAULT 0, adapted_mask TEXT,
    measurement INTEGER, facts TEXT, drifted INTEGER NOT NULL DEFAULT 0, measurement_uid TEXT
);
CREATE INDEX steps_by_state ON steps (bench, state);
CREATE TABLE checks (
    id INTEGER PRIMARY KEY, bench TEXT NOT NULL, epoch INTEGER NOT NULL, mask TEXT NOT NULL,
    measurement INTEGER NOT NULL, change REAL, drifted INTEGER NOT NULL, seconds REAL NOT NULL,
    measurement_uid TEXT
);
CREATE TABLE batches (
    id INTEGER PRIMARY KEY, owner TEXT NOT NULL, take TEXT NOT NULL, content BLOB NOT NULL
);
CREATE TABLE samples (dataset TEXT PRIMARY KEY, images_sha256 TEXT NOT NULL, mask TEXT NOT NULL);
CREATE TABLE events (id INTEGER PRIMARY KEY, at TEXT NOT NULL, text TEXT NOT NULL);
"""
WORK_DONE = """
SELECT count(*), count(*) FILTER (WHERE state = 'pending'), count(*) FILTER (WHERE state = 'failed'),
    total(planned_s) FILTER (WHERE state = 'pending'), total(planned_s) FILTER (WHERE seconds NOTNULL),
    total(seconds)
"""


def _to_version_2(database: sqlite3.Connection) -> None:
    database.execute("ALTER TABLE steps ADD COLUMN measurement_uid TEXT")
    database.execute("ALTER TABLE checks ADD COLUMN measurement_uid TEXT")
    database.execute("ALTER TABLE campaign ADD COLUMN default_bench TEXT")
    # In version 1, a sweep that named no bench always ran on `sim`.
    database.execute("UPDATE campaign SET default_bench = 'sim'")


JOURNAL_FORMAT = Format("campaign's journal", version=2, schema=SCHEMA, migrations={1: _to_version_2})


class JournalReader:
    """Reads the journal in `folder`, which need not be writable.

    It keeps no connection, so any thread or process may use one. Every method raises StorageError, naming
    the file, if the journal is damaged or comes from a newer labctl. A `bench` is given by its name.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / "journal.sqlite"

    def exists(self) -> bool:
        """Returns whether a campaign has been started in this folder."""
        return self.path.exists() and bool(self._rows("SELECT 1 FROM campaign"))

    def campaign(self) -> CampaignEntry:
        """Returns what the campaign was started from."""
        values = dict(self._rows("SELECT * FROM campaign")[0])
        values["contents"] = json.loads(values["contents"])
        return CampaignEntry(**values)

    def benches(self) -> list[BenchEntry]:
        """Returns the campaign's benches, in the order of its file."""
        return [_bench_entry(row) for row in self._rows("SELECT * FROM benches ORDER BY rowid")]

    def bench(self, bench: str) -> BenchEntry:
        """Returns the present state of one bench."""
        return _bench_entry(self._rows("SELECT * FROM benches WHERE name = ?", bench)[0])

    def pending_trainings(self) -> list[dict[str, Any]]:
        """Returns the settings of each mask that has yet to be trained, as JSON, in the order of need."""
        rows = self._rows("SELECT training FROM trainings WHERE state = 'pending' ORDER BY rowid")
        return [json.loads(row["training"]) for row in rows]

    def next_point(self, bench: str) -> PendingPoint | None:
        """Returns the point that `bench` measures next, or None if it has none left."""
        query = "SELECT * FROM steps WHERE bench = ? AND state = 'pending' ORDER BY id LIMIT 1"
        rows = self._rows(query, bench)
        if not rows:
            return None
        row = rows[0]
        point = CampaignPoint(**json.loads(row["point"]))
        return PendingPoint(row["id"], point, row["retakes"])

    def adapted_masks(self, point: CampaignPoint) -> list[str]:
        """Returns the names of the masks adapted for any repeat of `point`, the last step's first."""
        query = """
            SELECT adapted_mask FROM steps
            WHERE bench = ? AND adapted_mask NOTNULL
                AND json_extract(point, '$.mask') = ? AND json_extract(point, '$.training_data') IS ?
            GROUP BY adapted_mask ORDER BY max(id) DESC
        """
        return [row[0] for row in self._rows(query, point.bench, point.mask, point.training_data)]

    def unconfirmed_points(self, bench: str) -> int:
        """Returns how many points have been measured on `bench` and still await a reference."""
        return self._count("steps WHERE bench = ? AND state = 'measured'", bench)

    def unconfirmed_point_drifted(self, bench: str) -> bool:
        """Returns whether the calibration's reference frames showed drift during any such point."""
        return self._count("steps WHERE bench = ? AND state = 'measured' AND drifted", bench) > 0

    def batches(self, batch_key: str, conditions: str) -> list[bytes]:
        """Returns the finished batches that `add_batch` kept under these two names, in order."""
        query = "SELECT content FROM batches WHERE owner = ? AND take = ? ORDER BY id"
        return [row["content"] for row in self._rows(query, batch_key, conditions)]

    def checks_made(self, bench: str) -> int:
        """Returns how often the reference has been measured on `bench`."""
        return self._count("checks WHERE bench = ?", bench)

    def drifts(self, bench: str) -> int:
        """Returns how often `bench` has been found to have drifted."""
        return self._count("checks WHERE bench = ? AND drifted", bench)

    def baseline(self, bench: str, mask: str) -> list[MeasurementLink]:
        """Returns the first two measurements of the reference `mask` since `bench` last drifted, or fewer."""
        query = """
            SELECT checks.*,
                (SELECT count(*) FROM checks AS other WHERE other.bench = name AND other.id < checks.id)
                AS earlier_checks
            FROM checks JOIN benches ON name = bench AND benches.epoch = checks.epoch
            WHERE bench = ? AND mask = ? ORDER BY id LIMIT 2
        """
        campaign_id = self._campaign_id()
        rows = self._rows(query, bench, mask)
        return [_link(row, campaign_id, reference_label(row["earlier_checks"])) for row in rows]

    def reference_checks(self) -> list[ReferenceCheck]:
        """Returns every measurement of a reference, on all benches, oldest first."""
        campaign_id = self._campaign_id()
        earlier_checks: Counter[str] = Counter()
        checks = []
        for row in self._rows("SELECT * FROM checks ORDER BY id"):
            link = _link(row, campaign_id, reference_label(earlier_checks[row["bench"]]))
            checks.append(ReferenceCheck(row["change"], bool(row["drifted"]), link))
            earlier_checks[row["bench"]] += 1
        return checks

    def measured_points(self) -> list[MeasuredPoint]:
        """Returns the points that have a measurement, in the plan's order. A retake replaces the first."""
        campaign_id = self._campaign_id()
        points = []
        for row in self._rows("SELECT * FROM steps WHERE measurement NOTNULL ORDER BY id"):
            point = MeasuredPoint(
                number=row["id"],
                repeat=json.loads(row["point"])["repeat"],
                retakes=row["retakes"],
                steadiness=_steadiness(row),
                facts=json.loads(row["facts"]),
                link=_link(row, campaign_id, point_label(row["id"], row["retakes"])),
            )
            points.append(point)
        return points

    def failures(self, most: int) -> list[tuple[CampaignPoint, str]]:
        """Returns up to `most` points that have failed, each with its cause."""
        rows = self._rows("SELECT point, error FROM steps WHERE state = 'failed' LIMIT ?", most)
        return [(CampaignPoint(**json.loads(row["point"])), row["error"]) for row in rows]

    def events(self) -> list[tuple[str, str]]:
        """Returns the time, in ISO 8601, and the text of each event, oldest first."""
        return [(row["at"], row["text"]) for row in self._rows("SELECT * FROM events ORDER BY id")]

    def training_work(self) -> WorkDone:
        """Returns how far the trainings have come."""
        return WorkDone(*self._rows(f"{WORK_DONE} FROM trainings")[0])

    def bench_work(self, bench: str) -> WorkDone:
        """Returns how far the points of `bench` have come. The time spent includes its references."""
        query = (
            f"{WORK_DONE} + (SELECT total(seconds) FROM checks WHERE bench = ?) FROM steps WHERE bench = ?"
        )
        return WorkDone(*self._rows(query, bench, bench)[0])

    def _campaign_id(self) -> str:
        return str(self._rows("SELECT id FROM campaign")[0]["id"])

    def _count(self, rows: str, *values: object) -> int:
        return int(self._rows(f"SELECT count(*) FROM {rows}", *values)[0][0])

    def _rows(self, query: str, *values: object) -> list[sqlite3.Row]:
        with reading(self.path, JOURNAL_FORMAT) as database:
            return database.execute(query, values).fetchall()


def _bench_entry(row: sqlite3.Row) -> BenchEntry:
    return BenchEntry(
        name=row["name"],
        simulated=bool(row["simulated"]),
        config=json.loads(row["config"]),
        reference_candidates=[CampaignPoint(**point) for point in json.loads(row["candidates"])],
        recalibration=row["recalibration"],
        trouble=row["trouble"],
    )


def _link(row: sqlite3.Row, campaign_id: str, label: str) -> MeasurementLink:
    prefix = key_prefix(campaign_id, row["bench"], label)
    return MeasurementLink(row["measurement"], row["measurement_uid"], prefix)


def _steadiness(row: sqlite3.Row) -> Steadiness:
    if row["state"] == "measured":
        return "unconfirmed"
    if row["drifted"]:
        return "unsteady"
    return "steady"
