"""Where the workspace is, and how a file gets into it whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_data_path


def home() -> Path:
    return Path(os.environ.get("LABCTL_HOME") or user_data_path("labctl", appauthor=False)).expanduser()


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """Readers see the old file or the complete new one, even after a crash or on a full disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
