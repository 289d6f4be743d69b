"""Removing files, and telling labctl's own from those that a user has put in the workspace."""

import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from labctl.files import REPLACE_PAUSES_S, WriteError, home


def remove_file(path: Path) -> None:
    """Deletes a file if it exists, and tries again for about 3 s if that is refused.

    Raises:
        WriteError: The refusal lasts, as it does on Windows while another program has the file open.
    """
    for pause_s in (0, *REPLACE_PAUSES_S):
        time.sleep(pause_s)
        with suppress(PermissionError):
            path.unlink(missing_ok=True)
            return
    raise WriteError(f"{path} is open in another program, or is read-only. Close it there and try again.")


def remove_if_empty(folder: Path) -> None:
    """Deletes a folder only if nothing is left in it."""
    with suppress(OSError):
        folder.rmdir()


def size_of(paths: Iterable[Path]) -> int:
    """Returns the bytes that these files take. One that is missing takes none."""
    total = 0
    for path in paths:
        with suppress(FileNotFoundError):
            total += path.lstat().st_size
    return total


def pictures_folder() -> Path:
    """Returns the folder where labctl draws a picture for which the user has named no place."""
    return home() / "pictures"


def own_pictures(paths: Iterable[Path]) -> list[Path]:
    """Returns those of `paths` that exist, and are exactly as labctl drew them."""
    pictures = [path for path in paths if path.is_file() and not path.is_symlink()]
    if not pictures:
        return []
    from labctl.plots.saving import is_own_figure

    return [path for path in pictures if is_own_figure(path)]
