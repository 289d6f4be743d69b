"""SQLite files that several processes may read and write at once, and that carry their format's version."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from filelock import FileLock

from labctl.errors import LabctlError

LOCK_WAIT_S = 30


class StorageError(LabctlError):
    """The workspace cannot be used, so trying the same again is of no use."""


@contextmanager
def transaction(path: Path, schema: str, version: int, contents: str) -> Iterator[sqlite3.Connection]:
    """All that is written in it is kept, or none. `contents` says what the file holds, for a message."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=LOCK_WAIT_S)) as database:
            database.row_factory = sqlite3.Row
            if _version(database) == 0:
                # SQLite does not wait its turn when two processes switch a new file to WAL.
                with FileLock(path.with_name(f".{path.stem}.lock")):
                    if _version(database) == 0:
                        database.execute("PRAGMA journal_mode = WAL")
                        database.executescript(f"BEGIN; {schema} PRAGMA user_version = {version}; COMMIT;")
            if (found := _version(database)) > version:
                raise StorageError(
                    f"{path} has format {found}, from a newer labctl; this one reads up to {version}. "
                    "Upgrade labctl."
                )
            with database:
                yield database
    except sqlite3.Error as error:
        raise StorageError(f"Cannot use the {contents} in {path}: {error}.") from error


def _version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])
