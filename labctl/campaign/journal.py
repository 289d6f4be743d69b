"""A campaign on disk: its steps and how far each has come. Every change is one transaction."""

import hashlib
import json
import re
import sqlite3
import unicodedata
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from labctl.errors import LabctlError, did_you_mean
from labctl.files import home
from labctl.store.database import transaction

FORMAT_VERSION = 1
MAX_NAME = 100
# Long enough to outlast a `status` that is trying the lock.
LOCK_WAIT_S = 1

# A step is "pending", then "measured", and "done" once a reference has vouched for it; or "failed".
SCHEMA = """
CREATE TABLE campaign (
    id TEXT NOT NULL, name TEXT NOT NULL, file TEXT NOT NULL, created TEXT NOT NULL, contents TEXT NOT NULL,
    benches_at_once INTEGER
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
    measurement INTEGER, facts TEXT, drifted INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX steps_by_state ON steps (bench, state);
CREATE TABLE checks (
    id INTEGER PRIMARY KEY, bench TEXT NOT NULL, epoch INTEGER NOT NULL, mask TEXT NOT NULL,
    measurement INTEGER NOT NULL, change REAL, drifted INTEGER NOT NULL, seconds REAL NOT NULL
);
CREATE TABLE batches (
    id INTEGER PRIMARY KEY, owner TEXT NOT NULL, take TEXT NOT NULL, content BLOB NOT NULL
);
CREATE TABLE samples (dataset TEXT PRIMARY KEY, images_sha256 TEXT NOT NULL, mask TEXT NOT NULL);
CREATE TABLE events (id INTEGER PRIMARY KEY, at TEXT NOT NULL, text TEXT NOT NULL);
"""


@dataclass(frozen=True)
class Point:
    bench: str
    mask: str
    corrections: str
    # What to measure on, if not the mask's own held-out images; and what to adapt on.
    dataset: str | None = None
    training_data: str | None = None
    adapt: bool = False
    repeat: int = 0


@dataclass(frozen=True)
class Step:
    id: int
    point: Point
    retakes: int
    adapted_mask: str | None

    @property
    def owner(self) -> str:
        """Of its batches."""
        return f"step {self.id}"


def reference_owner(bench: str) -> str:
    return f"reference on {bench}"


class Journal:
    """It keeps no connection, so any thread or process may use one."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def called(cls, name: str) -> Self:
        """Whether or not it exists. Names that differ in case or in how accents are encoded are one."""
        if not 0 < len(name.strip()) <= len(name) <= MAX_NAME or any(map(_is_control, name)):
            raise LabctlError(
                f"{name[: 2 * MAX_NAME]!r} cannot name a campaign: use 1 to {MAX_NAME} characters."
            )
        plain = unicodedata.normalize("NFC", name).casefold()
        readable = re.sub(r"[^a-z0-9]+", "-", plain)[:40].strip("-") or "campaign"
        return cls(home() / "campaigns" / f"{readable}-{hashlib.sha256(plain.encode()).hexdigest()[:8]}")

    @classmethod
    def existing(cls, name: str) -> Self:
        if (journal := cls.called(name)).exists():
            return journal
        # The file's name is the likeliest slip.
        if name.lower().endswith(".toml") and (journal := cls.called(Path(name).stem)).exists():
            return journal
        hint = did_you_mean(name, (each.about()["name"] for each in cls.all()))
        raise LabctlError(f"No campaign is called {name!r}.{hint or ' Start one: labctl campaign run FILE'}")

    @classmethod
    def all(cls) -> list[Self]:
        journals = [journal for folder in home().glob("campaigns/*") if (journal := cls(folder)).exists()]
        return sorted(journals, key=lambda journal: journal.about()["created"])

    def exists(self) -> bool:
        return (self.folder / "journal.sqlite").exists() and bool(self.rows("SELECT 1 FROM campaign"))

    @contextmanager
    def held(self, name: str) -> Iterator[None]:
        """The lock dies with its process, so a crash leaves none behind."""
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.folder / "runner.lock").acquire(LOCK_WAIT_S)
        except Timeout:
            raise LabctlError(f"Campaign {name} is running already. See: labctl campaign status") from None
        with held:
            yield

    def is_held(self) -> bool:
        try:
            with FileLock(self.folder / "runner.lock", timeout=0.05):
                return False
        except Timeout:
            return True

    def rows(self, query: str, *values: Any) -> list[sqlite3.Row]:
        with self._transaction() as database:
            return database.execute(query, values).fetchall()

    def create(
        self,
        name: str,
        file: Path,
        contents: Mapping[str, Any],
        benches: Iterable[tuple[str, str, bool, list[Point]]],
        trainings: Iterable[tuple[str, str, float]],
        steps: Iterable[tuple[Point, float]],
    ) -> None:
        with self._transaction() as database:
            about = (uuid.uuid4().hex, name, str(file.absolute()), _now(), json.dumps(contents))
            database.execute("INSERT INTO campaign VALUES (?, ?, ?, ?, ?, NULL)", about)
            database.executemany(
                "INSERT INTO benches (name, config, simulated, candidates) VALUES (?, ?, ?, ?)",
                ((*bench, json.dumps(list(map(asdict, candidates)))) for *bench, candidates in benches),
            )
            database.executemany(
                "INSERT INTO trainings (mask, training, planned_s) VALUES (?, ?, ?)", trainings
            )
            database.executemany(
                "INSERT INTO steps (bench, point, planned_s) VALUES (?, ?, ?)",
                ((point.bench, json.dumps(vars(point)), planned_s) for point, planned_s in steps),
            )

    def about(self) -> dict[str, Any]:
        (row,) = self.rows("SELECT * FROM campaign")
        return {**row, "contents": json.loads(row["contents"])}

    def follow_file(self, file: Path) -> None:
        """For a campaign whose folder has moved, perhaps to another PC: paths inside it move along."""
        old_folder = re.sub(r"[^/\\]*$", "", self.about()["file"], count=1)

        def moved(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: moved(each) for key, each in value.items()}
            if isinstance(value, list):
                return list(map(moved, value))
            if isinstance(value, str) and value.startswith(old_folder):
                return str(file.absolute().parent.joinpath(*re.split(r"[/\\]", value[len(old_folder) :])))
            return value

        with self._transaction() as database:
            database.create_function("moved", 1, lambda text: json.dumps(moved(json.loads(text))))
            database.execute("UPDATE benches SET config = moved(config), candidates = moved(candidates)")
            database.execute("UPDATE trainings SET training = moved(training)")
            database.execute("UPDATE steps SET point = moved(point)")
            database.execute("UPDATE campaign SET file = ?", (str(file.absolute()),))

    def reopen(self, benches_at_once: int | None) -> None:
        """What failed in an earlier run gets another chance."""
        with self._transaction() as database:
            for table in ("steps", "trainings"):
                database.execute(f"UPDATE {table} SET state = 'pending', error = NULL WHERE state = 'failed'")
            database.execute("UPDATE benches SET trouble = NULL")
            database.execute("UPDATE campaign SET benches_at_once = ?", (benches_at_once,))

    def note(self, text: str) -> None:
        self.rows("INSERT INTO events (at, text) VALUES (?, ?)", _now(), text)

    def end_training(self, mask: str, seconds: float | None, error: str | None = None) -> None:
        query = "UPDATE trainings SET state = ?, seconds = ?, error = ? WHERE mask = ?"
        self.rows(query, "failed" if error else "done", seconds, error, mask)

    def bench(self, name: str) -> sqlite3.Row:
        return self.rows("SELECT * FROM benches WHERE name = ?", name)[0]

    def candidates(self, bench: str) -> list[Point]:
        """For the reference."""
        return [Point(**point) for point in json.loads(self.bench(bench)["candidates"])]

    def set_trouble(self, bench: str, trouble: str | None) -> None:
        self.rows("UPDATE benches SET trouble = ? WHERE name = ?", trouble, bench)

    def end_recalibration(self, bench: str) -> None:
        self.rows("UPDATE benches SET recalibration = 'done' WHERE name = ?", bench)

    def next_step(self, bench: str) -> Step | None:
        for row in self.rows(
            "SELECT * FROM steps WHERE bench = ? AND state = 'pending' ORDER BY id LIMIT 1", bench
        ):
            return Step(row["id"], Point(**json.loads(row["point"])), row["retakes"], row["adapted_mask"])
        return None

    def unconfirmed(self, bench: str) -> list[bool]:
        """For each step that awaits a reference, whether its own drift frames were over their limit."""
        query = "SELECT drifted FROM steps WHERE bench = ? AND state = 'measured'"
        return [bool(row[0]) for row in self.rows(query, bench)]

    def set_adapted_mask(self, step: Step, name: str) -> None:
        self.rows("UPDATE steps SET adapted_mask = ? WHERE id = ?", name, step.id)

    def first_sample(self, dataset: str, images_sha256: str, mask: str) -> sqlite3.Row:
        """The images of the first mask to be measured on a dataset, which may be this one."""
        with self._transaction() as database:
            database.execute("INSERT OR IGNORE INTO samples VALUES (?, ?, ?)", (dataset, images_sha256, mask))
            row: sqlite3.Row = database.execute(
                "SELECT * FROM samples WHERE dataset = ?", (dataset,)
            ).fetchone()
        return row

    def batches(self, owner: str, take: str) -> list[bytes]:
        query = "SELECT content FROM batches WHERE owner = ? AND take = ? ORDER BY id"
        return [row[0] for row in self.rows(query, owner, take)]

    def add_batch(self, owner: str, take: str, content: bytes) -> None:
        self.rows("INSERT INTO batches (owner, take, content) VALUES (?, ?, ?)", owner, take, content)

    def drop_batches(self, owner: str) -> None:
        with self._transaction() as database:
            _drop_batches(database, owner)

    def end_step(
        self, step: Step, measurement: int | None, facts: Mapping[str, Any], drifted: bool, seconds: float
    ) -> None:
        with self._transaction() as database:
            database.execute(
                "UPDATE steps SET state = 'measured', measurement = ?, facts = ?, drifted = ?, seconds = ? "
                "WHERE id = ?",
                (measurement, json.dumps(facts), drifted, seconds, step.id),
            )
            _drop_batches(database, step.owner)

    def fail_step(self, step: Step, error: str) -> None:
        self.rows("UPDATE steps SET state = 'failed', error = ? WHERE id = ?", error, step.id)

    def checks_made(self, bench: str) -> int:
        return int(self.rows("SELECT count(*) FROM checks WHERE bench = ?", bench)[0][0])

    def baseline(self, bench: str, mask: str) -> list[int]:
        """Up to two measurements of the reference: the first since the bench last drifted."""
        query = (
            "SELECT measurement FROM checks JOIN benches ON name = bench AND benches.epoch = checks.epoch "
            "WHERE bench = ? AND mask = ? ORDER BY id LIMIT 2"
        )
        return [row[0] for row in self.rows(query, bench, mask)]

    def end_check(
        self,
        point: Point,
        measurement: int | None,
        seconds: float,
        change: float | None,
        *,
        drifted: bool,
        recalibrate: bool,
        max_retakes: int,
    ) -> int:
        """Settles the steps since the last check, if it can judge them. Returns how many must be retaken."""
        bench, retakes = point.bench, 0
        with self._transaction() as database:
            database.execute(
                "INSERT INTO checks (bench, epoch, mask, measurement, change, drifted, seconds) "
                "SELECT name, epoch, ?, ?, ?, ?, ? FROM benches WHERE name = ?",
                (point.mask, measurement, change, drifted, seconds, bench),
            )
            _drop_batches(database, reference_owner(bench))
            if drifted:
                retakes = database.execute(
                    "UPDATE steps SET state = 'pending', retakes = retakes + 1, measurement = NULL "
                    "WHERE bench = ? AND state = 'measured' AND retakes < ?",
                    (bench, max_retakes),
                ).rowcount
                query = "UPDATE benches SET epoch = epoch + 1, recalibration = ? WHERE name = ?"
                database.execute(query, ("due" if recalibrate else "", bench))
            if drifted or change is not None:
                _confirm(database, bench, drifted)
        return retakes

    def end_unchecked(self, bench: str) -> None:
        """With no reference that can be read, nothing vouches for these steps."""
        with self._transaction() as database:
            _confirm(database, bench, True)

    def _transaction(self) -> AbstractContextManager[sqlite3.Connection]:
        return transaction(self.folder / "journal.sqlite", SCHEMA, FORMAT_VERSION, "campaign's journal")


def _confirm(database: sqlite3.Connection, bench: str, drifted: bool) -> None:
    query = "UPDATE steps SET state = 'done', drifted = ? WHERE bench = ? AND state = 'measured'"
    database.execute(query, (drifted, bench))


def _drop_batches(database: sqlite3.Connection, owner: str) -> None:
    database.execute("DELETE FROM batches WHERE owner = ?", (owner,))


def _is_control(character: str) -> bool:
    return unicodedata.category(character) in ("Cc", "Cs")


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
