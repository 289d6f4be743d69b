import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

REAL_DATA = Path(os.environ.get("LABCTL_DATA") or Path(__file__).parents[2] / "shared" / "data")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test has a workspace of its own, and no datasets unless it asks for them."""
    path = tmp_path / "wörk space"
    monkeypatch.setenv("LABCTL_HOME", str(path))
    monkeypatch.setenv("LABCTL_DATA", str(tmp_path / "no data"))
    monkeypatch.setenv("LABCTL_OFFLINE", "1")
    monkeypatch.delenv("LABCTL_BENCH", raising=False)
    return path


@pytest.fixture
def real_data(monkeypatch):
    if not (REAL_DATA / "mnist").is_dir():
        pytest.skip("set LABCTL_DATA to a folder with the public datasets")
    monkeypatch.setenv("LABCTL_DATA", str(REAL_DATA))
    return REAL_DATA


@pytest.fixture
def run_labctl(tmp_path):
    """Runs the command in another process, as a user would."""

    def run(*arguments, check=True, timeout=180):
        command = [sys.executable, "-m", "labctl", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=timeout)
        assert "Traceback" not in result.stderr, result.stderr
        assert (result.returncode == 0) == check, result.stdout + result.stderr
        return result

    return run
