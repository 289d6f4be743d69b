"""The command's own plumbing: its help, its output streams and its last line on a failure."""

import errno
import io
import os
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from labctl.cli import main


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Runs a function as the whole command, with its output piped as on Windows, and returns the bytes."""

    def run(command, file_type=io.FileIO):
        path = tmp_path / "output"
        with (
            io.TextIOWrapper(io.BufferedWriter(file_type(path, "w")), "cp1252") as pipe,
            monkeypatch.context() as patch,
        ):
            patch.setattr(sys, "stdout", pipe)
            patch.setattr(sys, "stderr", None)
            patch.setattr(main, "app", lambda prog_name: command())
            try:
                main.main()
            finally:
                sys.stderr.close()
        return path.read_bytes()

    return run


@pytest.mark.parametrize("command", [[], ["train"], ["masks", "export"], ["ui"]])
def test_flags_are_shown_without_a_type(command):
    text = CliRunner().invoke(main.app, [*command, "--help"]).output
    assert "--help" in text
    assert "bool" not in text.lower()


def test_piped_output_keeps_its_symbols(run):
    assert run(lambda: print("2π, 8 µm", end="")).decode() == "2π, 8 µm"


def test_a_reader_that_has_left_ends_the_command_quietly_on_windows_too(run):
    class DeadPipe(io.FileIO):
        def write(self, data):
            if os.path.samestat(os.fstat(self.fileno()), self.name.stat()):
                raise OSError(errno.EINVAL, "Invalid argument")
            return super().write(data)

    def fail():
        raise OSError(errno.EINVAL, "Invalid argument")

    with pytest.raises(SystemExit, match=r"^1$"):
        run(lambda: print("masks"), DeadPipe)
    with pytest.raises(SystemExit, match="Invalid argument"):
        run(fail)


def test_memory_running_out_is_one_line(run):
    with pytest.raises(SystemExit, match=r"^Error: There is not enough memory\. [^\n]*$"):
        run(lambda: np.empty(2**60, np.uint8))
