import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from labctl import LabctlError
from labctl.store.measurements import (
    database_path,
    list_measurements,
    load_measurement,
    require_writable,
    save_measurement,
)
from tests.measuring.records import record


def execute(statement):
    with closing(sqlite3.connect(database_path())) as database, database:
        return database.execute(statement).fetchall()


def test_a_measurement_comes_back_as_it_was_saved():
    saved = save_measurement(record(mask="x'); DROP TABLE measurements; --"))
    loaded = load_measurement(saved.id)
    np.testing.assert_equal(vars(loaded), vars(saved))
    assert loaded.simulated is True
    assert loaded.bench_readings.dtype == np.float32
    assert execute("PRAGMA journal_mode") == [("wal",)]


def test_confusion_has_a_row_for_each_true_class():
    readings = np.eye(10, dtype=np.float32)[[3, 3, 1]]
    confusion = record(images=3, labels=np.array([0, 0, 1]), bench_readings=readings).bench_confusion
    assert (confusion[0, 3], confusion[1, 1], confusion.sum()) == (2, 1, 3)


def test_listing_filters_and_keeps_the_newest():
    assert list_measurements() == []
    for mask, bench in [("a", "one"), ("b", "one"), ("a", "two"), ("a", "one")]:
        save_measurement(record(mask=mask, bench=bench))
    assert [entry.id for entry in list_measurements(mask="A")] == [1, 3, 4]
    assert [entry.id for entry in list_measurements(bench="one", last=2)] == [2, 4]


def test_what_measurements_share_is_stored_once():
    for seed in range(30):
        save_measurement(record(seed, images=1000))
    assert database_path().stat().st_size < 30 * 55_000


def test_a_failed_save_leaves_nothing_behind():
    save_measurement(record())
    execute("CREATE TRIGGER full BEFORE INSERT ON parts BEGIN SELECT RAISE(ABORT, 'disk is full'); END")
    with pytest.raises(LabctlError, match="disk is full"):
        save_measurement(record(1))
    assert len(list_measurements()) == 1


def test_processes_may_create_and_write_it_at_once():
    script = (
        "from tests.measuring.records import record; from labctl.store.measurements import save_measurement\n"
        "print(flush=True); input()\n"
        "for seed in range(10): save_measurement(record(seed))"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": Path(__file__).parents[2]}
    writers = [subprocess.Popen([sys.executable, "-c", script], bufsize=0, **pipes) for _ in range(3)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
    for writer in writers:
        writer.communicate(timeout=120)
    assert [writer.returncode for writer in writers] == [0, 0, 0]
    assert [load_measurement(entry.id).id for entry in list_measurements()] == list(range(1, 31))


def test_a_newer_format_is_refused_and_left_alone():
    save_measurement(record())
    execute("PRAGMA user_version = 3")
    for use in (require_writable, list_measurements):
        with pytest.raises(LabctlError, match="newer labctl"):
            use()
    assert execute("PRAGMA user_version") == [(3,)]


def test_damage_is_named():
    save_measurement(record())
    execute("UPDATE blobs SET content = zeroblob(length(content)) WHERE id = 6")
    with pytest.raises(LabctlError, match="damaged bench_readings"):
        load_measurement(1)
    with pytest.raises(LabctlError, match="no measurement"):
        load_measurement(10**30)
    database_path().write_bytes(database_path().read_bytes()[:5000])
    with pytest.raises(LabctlError, match=r"measurements\.sqlite"):
        list_measurements()


def test_the_commands_list_and_show(run_labctl):
    save_measurement(record(mask="[red]m", bench="table"))
    assert "[red]m   table (simulated)" in run_labctl("measurements", "list").stdout
    assert "(SIMULATED)" in run_labctl("measurements", "show", 1).stdout
    assert json.loads(run_labctl("measurements", "list", "--json").stdout)["measurements"][0]["simulated"]
