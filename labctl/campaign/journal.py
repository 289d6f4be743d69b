"""A campaign on disk: where it lies, its lock, and every change to it. Each change is one transaction."""

import hashlib
import json
import re
import sqlite3
import unicodedata
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from filelock import FileLock, Timeout

from labctl.campaign.entries import BenchEntry, CampaignPoint, PendingPoint, reference_batch_key
from labctl.campaign.journal_reader import JOURNAL_FORMAT, JournalReader
from labctl.errors import LabctlError, did_you_mean
from labctl.files import home
from labctl.shell import labctl_command
from labctl.store.database import StorageError, writing

# `labctl campaign status` starts without numpy.
if TYPE_CHECKING:
    from labctl.store.measurement import Measurement

MAX_NAME = 100
SMALLEST_PAGE_BYTES = 512
# Long enough to outlast a `status` that is trying the lock.
LOCK_WAIT_S = 1


def campaign_command(verb: str, name: str, *options: str) -> str:
    """Returns `labctl campaign` with a `verb`, a campaign's `name` and any `options`, quoted for pasting."""
    if name.startswith("-"):
        return labctl_command("campaign", verb, *options, "--", name)
    return labctl_command("campaign", verb, name, *options)


class Journal(JournalReader):
    """All of a campaign that must outlast a crash. Its methods raise StorageError if it cannot be used."""

    @classmethod
    def called(cls, name: str) -> Self:
        """Returns the journal of the campaign `name`, whether or not it exists yet.

        Names that differ only in case, or in how accents are encoded, are one name. Raises LabctlError for
        a name that is blank, is too long or has control characters.
        """
        has_control = any(unicodedata.category(character) in ("Cc", "Cs") for character in name)
        if not name.strip() or len(name) > MAX_NAME or has_control:
            shown = name[: 2 * MAX_NAME]
            raise LabctlError(f"{shown!r} cannot name a campaign: use 1 to {MAX_NAME} characters.")
        plain = unicodedata.normalize("NFC", name).casefold()
        readable = re.sub(r"[^a-z0-9]+", "-", plain)[:40].strip("-") or "campaign"
        digest = hashlib.sha256(plain.encode()).hexdigest()[:8]
        return cls(home() / "campaigns" / f"{readable}-{digest}")

    @classmethod
    def existing(cls, name: str) -> Self:
        """Returns the journal of the campaign `name`. Raises LabctlError if it is missing or damaged."""
        journal = cls.called(name)
        # The file's name is the likeliest slip.
        if not journal.path.exists() and name.lower().endswith(".toml"):
            journal = cls.called(Path(name).stem)
        if journal.is_readable_campaign():
            return journal
        names = []
        for other in cls.in_workspace():
            with suppress(StorageError):
                if other.exists():
                    names.append(other.campaign().name)
        hint = did_you_mean(name, names) or " To start one, see: labctl campaign run --help"
        raise LabctlError(f"No campaign is called {name!r}.{hint}")

    @classmethod
    def in_workspace(cls) -> list[Self]:
        """Returns a journal for each campaign's folder. It opens none, so any of them may be damaged."""
        return [cls(path.parent) for path in sorted(home().glob("campaigns/*/journal.sqlite"))]

    def is_readable_campaign(self) -> bool:
        """Returns whether a campaign exists here, and raises StorageError if its file has been cut short."""
        if not self.path.exists():
            return False
        # SQLite takes an empty file for a new one, and fills a partial page with zeros, without complaint.
        size = self.path.stat().st_size
        is_whole = size > 0 and size % SMALLEST_PAGE_BYTES == 0
        # While there is a write-ahead log, the file may be partly written and is mended from the log.
        has_log = self.path.with_name(f"{self.path.name}-wal").exists()
        if not is_whole and not has_log and not self.is_locked():
            raise StorageError(f"The campaign's journal {self.path} is truncated. Restore it from a copy.")
        return self.exists()

    @contextmanager
    def locked(self, name: str) -> Iterator[None]:
        """Keeps other runners out, and raises LabctlError, with the campaign's `name`, if one is in.

        The lock dies with its process, so a crash leaves none behind.
        """
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.folder / "runner.lock").acquire(LOCK_WAIT_S)
        except Timeout:
            status = campaign_command("status", name)
            raise LabctlError(f"Campaign {name} is running already. See: {status}") from None
        with lock:
            yield

    def is_locked(self) -> bool:
        """Returns whether a runner is at work. In a workspace that cannot be written, none is."""
        try:
            with FileLock(self.folder / "runner.lock", timeout=0.05):
                return False
        except Timeout:
            return True
        except OSError:
            return False

    def create(
        self,
        *,
        name: str,
        file: Path,
        contents: Mapping[str, Any],
        default_bench: str | None,
        benches: Iterable[BenchEntry],
        trainings: Iterable[tuple[str, str, float]],
        points: Iterable[tuple[CampaignPoint, float]],
    ) -> None:
        """Starts a campaign. The first four arguments are those of `CampaignEntry`.

        Each of `trainings` is a mask's name, its settings as JSON and its planned seconds. Each of `points`
        comes with its planned seconds too. Both are worked through in the order given.
        """
        entry = (uuid.uuid4().hex, name, str(file.absolute()), _now(), json.dumps(contents), default_bench)
        with self._writing() as database:
            database.execute("INSERT INTO campaign VALUES (?, ?, ?, ?, ?, NULL, ?)", entry)
            for bench in benches:
                candidates = [asdict(point) for point in bench.reference_candidates]
                database.execute(
                    "INSERT INTO benches (name, config, simulated, candidates) VALUES (?, ?, ?, ?)",
                    (bench.name, json.dumps(bench.config), bench.simulated, json.dumps(candidates)),
                )
            database.executemany(
                "INSERT INTO trainings (mask, training, planned_s) VALUES (?, ?, ?)", trainings
            )
            database.executemany(
                "INSERT INTO steps (bench, point, planned_s) VALUES (?, ?, ?)",
                ((point.bench, json.dumps(vars(point)), planned_s) for point, planned_s in points),
            )

    def follow_file(self, file: Path) -> None:
        """Notes that the campaign's file is now `file`. Paths inside its old folder move along with it."""
        campaign = self.campaign()

        def moved_json(text: str) -> str:
            return json.dumps(moved_paths(json.loads(text), campaign.file, file))

        with self._writing() as database:
            database.create_function("moved", 1, moved_json)
            database.execute("UPDATE benches SET config = moved(config), candidates = moved(candidates)")
            database.execute("UPDATE trainings SET training = moved(training)")
            database.execute("UPDATE steps SET point = moved(point)")
            database.execute(
                "UPDATE campaign SET file = ?, default_bench = ?",
                (str(file.absolute()), moved_paths(campaign.default_bench, campaign.file, file)),
            )

    def reopen(self, benches_at_once: int | None) -> None:
        """Begins a run on `benches_at_once` benches, or on all. What had failed gets another chance."""
        with self._writing() as database:
            for table in ("steps", "trainings"):
                database.execute(f"UPDATE {table} SET state = 'pending', error = NULL WHERE state = 'failed'")
            database.execute("UPDATE benches SET trouble = NULL")
            database.execute("UPDATE campaign SET benches_at_once = ?", (benches_at_once,))

    def add_event(self, text: str) -> None:
        """Keeps a line of `text`, with the time, for the report."""
        self._write("INSERT INTO events (at, text) VALUES (?, ?)", _now(), text)

    def end_training(self, mask: str, seconds: float) -> None:
        """Notes that `mask` has been trained and stored, which took `seconds`."""
        self._write("UPDATE trainings SET state = 'done', seconds = ? WHERE mask = ?", seconds, mask)

    def fail_training(self, mask: str, cause: str) -> None:
        """Notes that the training of `mask` has been given up, for this `cause`."""
        self._write("UPDATE trainings SET state = 'failed', error = ? WHERE mask = ?", cause, mask)

    def set_trouble(self, bench: str, trouble: str | None) -> None:
        """Notes why `bench` is paused or has stopped. None means that it works again."""
        self._write("UPDATE benches SET trouble = ? WHERE name = ?", trouble, bench)

    def end_recalibration(self, bench: str) -> None:
        """Notes that the recalibration that was due on `bench` is over."""
        self._write("UPDATE benches SET recalibration = 'done' WHERE name = ?", bench)

    def set_adapted_mask(self, pending: PendingPoint, name: str) -> None:
        """Notes the `name` of the mask that was adapted for a point."""
        self._write("UPDATE steps SET adapted_mask = ? WHERE id = ?", name, pending.number)

    def first_sample(self, dataset: str, images_sha256: str, mask: str) -> tuple[str, str]:
        """Returns the images' hash and the name of the first mask that was measured on `dataset`.

        If there is none yet, `images_sha256` and `mask` become the first.
        """
        with self._writing() as database:
            database.execute("INSERT OR IGNORE INTO samples VALUES (?, ?, ?)", (dataset, images_sha256, mask))
            row = database.execute("SELECT * FROM samples WHERE dataset = ?", (dataset,)).fetchone()
        return row["images_sha256"], row["mask"]

    def add_batch(self, batch_key: str, conditions: str, content: bytes) -> None:
        """Keeps the `content` of a finished batch until its measurement is stored.

        `batch_key` names the point or the reference. `conditions` is all else that the batch depends on.
        """
        statement = "INSERT INTO batches (owner, take, content) VALUES (?, ?, ?)"
        self._write(statement, batch_key, conditions, content)

    def drop_batches(self, batch_key: str) -> None:
        """Throws away the batches under `batch_key`, so that their measurement starts afresh."""
        with self._writing() as database:
            _drop_batches(database, batch_key)

    def end_point(
        self, pending: PendingPoint, measurement: "Measurement", facts: Mapping[str, Any], seconds: float
    ) -> None:
        """Notes a point's stored `measurement`, its mask's `facts`, and the `seconds` that it took."""
        values = (measurement.id, measurement.uid, json.dumps(facts), measurement.drifted, seconds)
        with self._writing() as database:
            database.execute(
                "UPDATE steps SET state = 'measured', measurement = ?, measurement_uid = ?, facts = ?, "
                "drifted = ?, seconds = ? WHERE id = ?",
                (*values, pending.number),
            )
            _drop_batches(database, pending.batch_key)

    def fail_point(self, pending: PendingPoint, cause: str) -> None:
        """Notes that a point has been given up, for this `cause`."""
        self._write("UPDATE steps SET state = 'failed', error = ? WHERE id = ?", cause, pending.number)

    def end_steady_check(
        self, reference: CampaignPoint, measurement: "Measurement", seconds: float, change: float | None
    ) -> None:
        """Notes a stored `measurement` of the `reference` that took `seconds` and showed no drift.

        `change` is that of its readings from their baseline, and confirms the points since the last check.
        None means that there was no baseline to compare with, which confirms nothing.
        """
        with self._writing() as database:
            _add_check(database, reference, measurement, seconds, change, drifted=False)
            if change is not None:
                _settle_points(database, reference.bench, drifted=False)

    def end_drifted_check(
        self,
        reference: CampaignPoint,
        measurement: "Measurement",
        seconds: float,
        change: float | None,
        *,
        recalibrate: bool,
        max_retakes: int,
        crept: bool,
    ) -> int:
        """Like `end_steady_check`, for a drift. Returns how many points are to be measured again.

        Those are the points since the last check. One that has had `max_retakes` is kept instead, as
        unsteady. The baseline starts anew, after a recalibration if `recalibrate` is set.

        If the table has only `crept`, a point stands if a later one still found the calibration good.
        """
        with self._writing() as database:
            _add_check(database, reference, measurement, seconds, change, drifted=True)
            if crept:
                database.execute(
                    "UPDATE steps SET state = 'done' WHERE bench = :bench AND state = 'measured' "
                    "AND NOT drifted AND measurement < (SELECT max(measurement) FROM steps "
                    "WHERE bench = :bench AND state = 'measured' AND NOT drifted)",
                    {"bench": reference.bench},
                )
            retaken = database.execute(
                "UPDATE steps SET state = 'pending', retakes = retakes + 1, measurement = NULL, "
                "measurement_uid = NULL WHERE bench = ? AND state = 'measured' AND retakes < ?",
                (reference.bench, max_retakes),
            )
            _settle_points(database, reference.bench, drifted=True)
            database.execute(
                "UPDATE benches SET epoch = epoch + 1, recalibration = ? WHERE name = ?",
                ("due" if recalibrate else "", reference.bench),
            )
            return retaken.rowcount

    def end_without_reference(self, bench: str) -> None:
        """Marks the points that await a reference as unsteady, because `bench` has none that can be read."""
        with self._writing() as database:
            _settle_points(database, bench, drifted=True)

    def _write(self, statement: str, *values: object) -> None:
        with self._writing() as database:
            database.execute(statement, values)

    def _writing(self) -> AbstractContextManager[sqlite3.Connection]:
        return writing(self.path, JOURNAL_FORMAT)


def moved_paths(value: Any, old_file: str, new_file: Path) -> Any:
    """Returns the JSON `value` with each path in the folder of `old_file` moved to that of `new_file`.

    `old_file` may come from another operating system, so either kind of slash separates its parts.
    """
    if isinstance(value, dict):
        return {key: moved_paths(each, old_file, new_file) for key, each in value.items()}
    if isinstance(value, list):
        return [moved_paths(each, old_file, new_file) for each in value]
    old_folder = re.sub(r"[^/\\]*$", "", old_file, count=1)
    if isinstance(value, str) and value.startswith(old_folder):
        parts = re.split(r"[/\\]", value.removeprefix(old_folder))
        return str(new_file.absolute().parent.joinpath(*parts))
    return value


def _add_check(
    database: sqlite3.Connection,
    reference: CampaignPoint,
    measurement: "Measurement",
    seconds: float,
    change: float | None,
    *,
    drifted: bool,
) -> None:
    database.execute(
        "INSERT INTO checks (bench, epoch, mask, measurement, measurement_uid, change, drifted, seconds) "
        "SELECT name, epoch, ?, ?, ?, ?, ?, ? FROM benches WHERE name = ?",
        (reference.mask, measurement.id, measurement.uid, change, drifted, seconds, reference.bench),
    )
    _drop_batches(database, reference_batch_key(reference.bench))


def _settle_points(database: sqlite3.Connection, bench: str, *, drifted: bool) -> None:
    query = "UPDATE steps SET state = 'done', drifted = ? WHERE bench = ? AND state = 'measured'"
    database.execute(query, (drifted, bench))


def _drop_batches(database: sqlite3.Connection, batch_key: str) -> None:
    database.execute("DELETE FROM batches WHERE owner = ?", (batch_key,))


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
