"""SQLite files that are old, read-only or on a full disk. The old one is what labctl 0.1.0 wrote."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from labctl.store.database import Format, StorageError, reading, writing
from labctl.store.measurement_format import MEASUREMENTS
from labctl.store.measurements import (
    database_path,
    list_measurements,
    load_measurement,
    measurement_keys,
    save_measurement,
)
from tests.measuring.records import record
from tests.released.archive import unpack_released

LABCTL = [sys.executable, "-m", "labctl"]


@pytest.fixture
def lab(tmp_path, monkeypatch):
    return unpack_released(tmp_path, monkeypatch)


def rows(query, path=None):
    with closing(sqlite3.connect(path or database_path())) as database, database:
        return database.execute(query).fetchall()


def in_own_mounts(mounting, folder, *command):
    """Runs a command that alone sees `folder` as the shell line `mounting` leaves it. It binds root too."""
    prefix = ["unshare", "--mount", "--map-root-user", "sh", "-c"]
    if not shutil.which("unshare") or subprocess.run([*prefix, mounting, folder]).returncode:
        pytest.skip("needs Linux's mount namespaces")
    line = [*prefix, f'{mounting} && exec "$@"', folder, *command]
    return subprocess.run(line, capture_output=True, text=True, timeout=120)


def run_read_only(*arguments):
    mounting = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0"'
    result = in_own_mounts(mounting, os.environ["LABCTL_HOME"], *LABCTL, *arguments)
    assert "Traceback" not in result.stderr, result.stderr
    return result


def test_the_migration_keeps_every_figure_and_gives_the_present_tables(lab):
    before = rows("SELECT * FROM measurements")
    with ThreadPoolExecutor(4) as pool:
        listings = list(pool.map(lambda _: [entry.uid for entry in list_measurements()], range(4)))
    assert listings[1:] == listings[:-1]
    assert len(set(listings[0])) == len(before)
    assert [row[: len(before[0])] for row in rows("SELECT * FROM measurements")] == before
    assert rows("PRAGMA user_version") == [(2,)]
    assert measurement_keys()[14].endswith("/8210c2944a17")

    with writing(lab / "new.sqlite", MEASUREMENTS):
        pass
    for query in ("PRAGMA table_info(measurements)", "SELECT type, name FROM sqlite_master"):
        assert sorted(rows(query)) == sorted(rows(query, lab / "new.sqlite"))


def test_old_records_get_balanced_accuracies_and_are_marked_as_compared_with_the_parent(lab):
    assert [entry.compared_with for entry in list_measurements()[2:4]] == ["model", "parent"]
    assert [entry.parent_accuracy for entry in list_measurements()[2:4]] == [None, 0.975]
    uneven = load_measurement(2)
    recalls = np.diag(uneven.bench_confusion) / uneven.bench_confusion.sum(axis=1)
    assert uneven.bench_balanced_accuracy == pytest.approx(recalls.mean())
    assert uneven.bench_balanced_accuracy != uneven.bench_accuracy


def test_a_migration_that_fails_changes_nothing(tmp_path):
    def fail_halfway(database):
        database.execute("ALTER TABLE notes ADD COLUMN author")
        database.execute("SELECT nonsense")

    path = tmp_path / "notes.sqlite"
    with writing(path, Format("notes", 1, "CREATE TABLE notes (text);")) as database:
        database.execute("INSERT INTO notes VALUES ('kept')")
    with (
        pytest.raises(StorageError, match="nonsense"),
        reading(path, Format("notes", 2, "", {1: fail_halfway})),
    ):
        pass
    assert rows("SELECT * FROM notes", path) == [("kept",)]
    assert rows("PRAGMA user_version", path) == [(1,)]


def test_a_uid_does_not_recur_when_the_ids_do():
    first = save_measurement(record(), key="once")
    again = save_measurement(record(1), key="once")
    assert (again.id, again.uid) == (first.id, first.uid)
    assert load_measurement(first.uid).id == first.id
    database_path().unlink()
    second = save_measurement(record())
    assert second.id == first.id
    assert second.uid != first.uid


def test_a_read_only_released_workspace_is_listed_shown_and_exported(lab):
    listed = json.loads(run_read_only("measurements", "list", "--json").stdout)["measurements"]
    assert "compared with its parent" in run_read_only("measurements", "show", "4").stdout
    assert "97.50%" in run_read_only("masks", "show", "trained").stdout
    assert run_read_only("masks", "export", "trained", "copy.npz").returncode == 0
    assert run_read_only("campaign", "export", "finished", "rows.csv").returncode == 0
    assert len((lab / "rows.csv").read_text("utf-8").splitlines()) == 4
    (refusal,) = run_read_only("measure", "--mask", "trained", "--bench", "table.toml").stderr.splitlines()
    assert "read-only" in refusal.lower()
    assert rows("PRAGMA user_version") == [(1,)]
    assert [entry["uid"] for entry in listed] == [entry.uid for entry in list_measurements()]


def test_a_read_only_workspace_shows_rows_that_are_still_in_the_log():
    save_measurement(record())
    assert len(json.loads(run_read_only("measurements", "list", "--json").stdout)["measurements"]) == 1
    with closing(sqlite3.connect(database_path())) as other:
        # While any connection is open, SQLite leaves new rows in the write-ahead log.
        other.execute("SELECT * FROM measurements").fetchall()
        save_measurement(record(1))
        assert len(json.loads(run_read_only("measurements", "list", "--json").stdout)["measurements"]) == 2


def test_a_full_disk_is_named_and_what_is_stored_can_still_be_listed(home, monkeypatch):
    home.mkdir()
    monkeypatch.chdir(Path(__file__).parents[2])
    script = (
        "from contextlib import suppress\n"
        "from labctl import LabctlError\n"
        "from labctl.store.measurements import *\n"
        "from tests.measuring.records import record\n"
        "save_measurement(record())\n"
        "with suppress(OSError): (home() / 'filler').write_bytes(bytes(2_000_000))\n"
        "try: save_measurement(record(1))\n"
        "except LabctlError as error: print(error)\n"
        "print(len(list_measurements()))"
    )
    result = in_own_mounts('mount -t tmpfs -o size=1m tmpfs "$0"', home, sys.executable, "-c", script)
    refusal, stored = result.stdout.splitlines()
    assert "the disk is full" in refusal
    assert stored == "1"
