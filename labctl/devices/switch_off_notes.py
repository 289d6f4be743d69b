"""The workspace's memory of `labctl laser off`, for programs that did not hold the bench at that moment."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path

from labctl.files import write_file

# In a bench's folder. The command leaves the first, even if it reaches no service, and a service the second.
ASKED = "laser-off-asked"
OBEYED = "laser-off-obeyed"


def new_note(asker: str) -> str:
    """Returns who switched off and when. No two notes are alike, so a changed note means a new switch-off."""
    return f"{asker} at {datetime.now().isoformat(' ', 'milliseconds')}"


def leave_note(path: Path, note: str) -> None:
    """Replaces the note at `path`. A disk that cannot be written is no reason to fail a switch-off."""
    with suppress(OSError):
        write_file(path, note)


def read_note(path: Path) -> str | None:
    """Returns the note at `path`, or None if there is none."""
    with suppress(FileNotFoundError):
        return path.read_text("utf-8", "replace")
    return None
