"""A lab's folder as labctl 0.1.0 left it, brought to another PC. write_workspace.py made it."""

import zipfile
from pathlib import Path

ARCHIVE = Path(__file__).with_name("workspace-0.1.0.zip")


def unpack_released(folder: Path, monkeypatch) -> Path:
    """Unpacks it into `folder`, works there, and makes its workspace the test's. Returns `folder`."""
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(folder)
    monkeypatch.setenv("LABCTL_HOME", str(folder / "workspace"))
    monkeypatch.chdir(folder)
    return folder
