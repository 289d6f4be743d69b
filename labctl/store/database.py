"""SQLite files that several processes may read and write at once, and that carry their format's version."""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from labctl.errors import LabctlError
from labctl.files import cause_of_failed_write

LOCK_WAIT_S = 30
# Even a reader of a file in WAL mode writes beside it. These are SQLite's ways of saying that it cannot.
CANNOT_WRITE = (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_FULL)

Migration = Callable[[sqlite3.Connection], None]


class StorageError(LabctlError):
    """The workspace cannot be used, so trying the same again is of no use."""


@dataclass(frozen=True)
class Format:
    """One kind of SQLite file.

    Attributes:
        contents: What the file holds, for messages.
        version: The present version, which is stored as `PRAGMA user_version`.
        schema: The SQL script that creates a file of the present version.
        migrations: For each older version, the function that changes a file from it to the next. It runs
            inside a transaction, so it must use `execute` and not `executescript`, which commits.
    """

    contents: str
    version: int
    schema: str
    migrations: Mapping[int, Migration] = field(default_factory=dict)


@contextmanager
def writing(path: Path, file_format: Format) -> Iterator[sqlite3.Connection]:
    """Yields a transaction: all that is written in it is kept, or none. The file is created or migrated.

    Raises:
        StorageError: The file is damaged, read-only or from a newer labctl, or the disk is full.
    """
    with _reporting(path, file_format), closing(_connect(path, file_format)) as database, database:
        yield database


@contextmanager
def reading(path: Path, file_format: Format) -> Iterator[sqlite3.Connection]:
    """Yields a connection for queries to an existing file, as the present version has it.

    It also works in a read-only workspace and on a full disk. The file is then left as it is.

    Raises:
        StorageError: The file is missing, damaged or from a newer labctl.
    """
    with _reporting(path, file_format), ExitStack() as stack:
        database = _connect_if_writable(path, file_format)
        if database is None:
            database = stack.enter_context(_without_writing(path, file_format))
        else:
            stack.enter_context(closing(database))
        database.execute("PRAGMA query_only = ON")
        yield database


def _connect(path: Path, file_format: Format) -> sqlite3.Connection:
    """Opens the file at the present version."""
    with ExitStack() as on_failure:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            database = on_failure.enter_context(closing(sqlite3.connect(path, timeout=LOCK_WAIT_S)))
            database.row_factory = sqlite3.Row
            if _version(database) == 0:
                _create(database, path, file_format)
        except OSError as error:
            raise _unusable(path, file_format, error) from error
        _require_known_version(database, path, file_format)
        if _version(database) < file_format.version:
            _migrate(database, file_format)
        on_failure.pop_all()
    return database


def _create(database: sqlite3.Connection, path: Path, file_format: Format) -> None:
    # SQLite does not wait its turn when two processes switch a new file to WAL.
    with FileLock(path.with_name(f".{path.stem}.lock")):
        if _version(database) == 0:
            database.execute("PRAGMA journal_mode = WAL")
            database.executescript(
                f"BEGIN; {file_format.schema} PRAGMA user_version = {file_format.version}; COMMIT;"
            )


def _migrate(database: sqlite3.Connection, file_format: Format) -> None:
    with database:
        database.execute("BEGIN IMMEDIATE")
        # Another process may have done it while this one waited for the lock.
        for version in range(_version(database), file_format.version):
            file_format.migrations[version](database)
            database.execute(f"PRAGMA user_version = {version + 1}")


def _connect_if_writable(path: Path, file_format: Format) -> sqlite3.Connection | None:
    if not os.access(path, os.W_OK):
        return None
    try:
        return _connect(path, file_format)
    except sqlite3.OperationalError as error:
        if _primary_code(error) in CANNOT_WRITE:
            return None
        raise


@contextmanager
def _without_writing(path: Path, file_format: Format) -> Iterator[sqlite3.Connection]:
    """Reads the file where it lies if it is whole and up to date, and otherwise a temporary copy of it."""
    # After a crash, or while a writer is at work, the newest rows are in the write-ahead log.
    log = path.with_name(f"{path.name}-wal")
    has_log = log.exists() and log.stat().st_size > 0
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as database:
        database.row_factory = sqlite3.Row
        if not has_log:
            _require_known_version(database, path, file_format)
            if _version(database) == file_format.version:
                yield database
                return
    with tempfile.TemporaryDirectory(prefix="labctl-") as folder:
        copy = Path(folder, path.name)
        try:
            shutil.copyfile(path, copy)
            if has_log:
                shutil.copyfile(log, Path(folder, log.name))
        except OSError as error:
            raise _unusable(copy, file_format, error) from error
        with closing(_connect(copy, file_format)) as database:
            yield database


def _require_known_version(database: sqlite3.Connection, path: Path, file_format: Format) -> None:
    found = _version(database)
    if found > file_format.version:
        raise StorageError(
            f"{path} has format {found}, from a newer labctl; this one reads up to {file_format.version}. "
            "Upgrade labctl."
        )


@contextmanager
def _reporting(path: Path, file_format: Format) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise _unusable(path, file_format, error) from error


def _unusable(path: Path, file_format: Format, error: Exception) -> StorageError:
    code = _primary_code(error)
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        cause = "the file is truncated or damaged. Restore it from a copy"
    elif code == sqlite3.SQLITE_READONLY or (code in CANNOT_WRITE and _is_read_only(path.parent)):
        cause = "the workspace is read-only. Copy it, and set LABCTL_HOME to the copy"
    elif code in CANNOT_WRITE or isinstance(error, OSError):
        cause = cause_of_failed_write(error, path.parent)
    else:
        cause = str(error)
    return StorageError(f"Cannot use the {file_format.contents} in {path}: {cause}.")


def _is_read_only(folder: Path) -> bool:
    return folder.exists() and not os.access(folder, os.W_OK)


def _primary_code(error: Exception) -> int:
    """Returns SQLite's result code without its extension, which is in the upper bits; 0 if it has none."""
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])
