"""Where the workspace is, and how a file gets into it whole or not at all."""

import errno
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_data_path

from labctl.errors import LabctlError

# Windows refuses to replace a file that any program has open. A virus scanner lets go within a second or two.
REPLACE_PAUSES_S = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
# A failed write can leave a few blocks free.
FULL_DISK_BYTES = 1_000_000


class WriteError(LabctlError, OSError):
    """A file could not be written. The message names the file and the cause.

    Where the operating system gave the cause, `errno` and `strerror` are its own.
    """

    def __str__(self) -> str:
        return str(self.args[0])


def home() -> Path:
    """Returns the workspace's folder: `LABCTL_HOME` if it is set, else the user's data folder."""
    return Path(os.environ.get("LABCTL_HOME") or user_data_path("labctl", appauthor=False)).expanduser()


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yields a binary file that becomes `path` when the block ends, and creates missing folders.

    Readers see the old file or the complete new one, even after a crash or on a full disk.

    Raises:
        WriteError: The disk is full, the folder cannot be written, or `path` is open in another program.
    """
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        replace_file(partial, path)
    except LabctlError:
        raise
    except OSError as error:
        failure = WriteError(f"Cannot write {path}: {cause_of_failed_write(error, path.parent)}.")
        failure.errno = error.errno
        failure.strerror = error.strerror
        raise failure from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_file(path: Path, content: bytes | str) -> None:
    """Writes bytes, or text in UTF-8, as `write_atomically` does. Raises `WriteError`."""
    with write_atomically(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def require_free_path(path: Path, *, overwrite: bool) -> None:
    """Raises `LabctlError` if `path` is a folder, or is a file and the user has not asked to `overwrite`."""
    if path.is_dir():
        raise LabctlError(f"{path} is a folder. Choose another name.")
    if path.exists() and not overwrite:
        raise LabctlError(f"{path} exists. Choose another name, or add --overwrite.")


def read_text(path: Path, max_bytes: int, kind: str, save_as: str) -> str:
    """Returns the text of a user's file in UTF-8, with or without a byte-order mark.

    Raises:
        LabctlError: It cannot be read, is over `max_bytes`, or is in another encoding. The message says what
            `kind` of file it should be, and what to `save_as`.
    """
    try:
        if path.stat().st_size > max_bytes:
            raise LabctlError(f"{path} is over {max_bytes:,} bytes, too large for {kind}.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise LabctlError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise LabctlError(f"{path} is not UTF-8 text. Save it again {save_as}.") from error


def replace_file(source: Path, target: Path) -> None:
    """Renames `source` to `target`, and tries again for about 3 s if that is refused.

    Raises:
        WriteError: The refusal lasts, as it does on Windows while another program has `target` open.
    """
    for pause_s in (0, *REPLACE_PAUSES_S):
        time.sleep(pause_s)
        with suppress(PermissionError):
            source.replace(target)
            return
    raise WriteError(f"{target} is open in another program, or is read-only. Close it there and try again.")


def cause_of_failed_write(error: Exception, folder: Path) -> str:
    """Returns a phrase that says why writing in `folder` failed with `error`.

    SQLite, NumPy and HDF5 each have their own words for a full disk, so the disk itself is asked.
    """
    is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
    with suppress(OSError):
        is_full = is_full or shutil.disk_usage(folder).free < FULL_DISK_BYTES
    cause = getattr(error, "strerror", None) or str(error)
    return f"the disk is full ({cause})" if is_full else cause
