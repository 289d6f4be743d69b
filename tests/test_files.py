"""Files are written whole or not at all, and a failure is one line with its cause."""

import errno
import os
import sqlite3
from types import SimpleNamespace

import pytest

from labctl import files
from labctl.errors import LabctlError, did_you_mean
from labctl.learning.recipes import Recipe


@pytest.fixture
def path(tmp_path):
    folder = tmp_path / "results"
    folder.mkdir()
    (folder / "results.csv").write_bytes(b"old")
    return folder / "results.csv"


def write(path):
    with files.write_atomically(path) as file:
        file.write(b"new")


def refuse_replacing(monkeypatch, times):
    refusals = [PermissionError(errno.EACCES, "Access is denied")] * times
    replace = os.replace

    def as_on_windows(source, target):
        if refusals:
            raise refusals.pop()
        replace(source, target)

    monkeypatch.setattr(os, "replace", as_on_windows)
    monkeypatch.setattr(files, "REPLACE_PAUSES_S", [0] * len(files.REPLACE_PAUSES_S))


def test_a_passing_refusal_to_replace_is_waited_out(path, monkeypatch):
    refuse_replacing(monkeypatch, times=2)
    write(path)
    assert path.read_bytes() == b"new"


def test_a_file_that_stays_open_elsewhere_is_named_and_kept(path, monkeypatch):
    refuse_replacing(monkeypatch, times=100)
    with pytest.raises(LabctlError, match=r"results\.csv is open in another program"):
        write(path)
    assert [each.read_bytes() for each in path.parent.iterdir()] == [b"old"]


def test_a_full_disk_is_named_and_the_old_file_kept(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(LabctlError, match=r"results\.csv: the disk is full"):
        write(path)
    assert [each.read_bytes() for each in path.parent.iterdir()] == [b"old"]


def test_a_librarys_own_words_for_a_full_disk_are_replaced(tmp_path, monkeypatch):
    error = sqlite3.OperationalError("disk I/O error")
    assert files.cause_of_failed_write(error, tmp_path) == "disk I/O error"
    monkeypatch.setattr("shutil.disk_usage", lambda folder: SimpleNamespace(free=4096))
    assert "the disk is full" in files.cause_of_failed_write(error, tmp_path)


def test_every_key_is_listed_and_a_longer_list_says_how_many_are_left_out():
    listed = did_you_mean("???", Recipe.model_fields).removeprefix(" Known: ").removesuffix(".")
    assert listed.split(", ") == sorted(Recipe.model_fields)
    assert did_you_mean("???", map(str, range(5000))).endswith(" and 4,940 more.")
