import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from labctl.devices.bench import Bench
from labctl.service.connection import connect
from labctl.service.hosting import serve_bench
from tests.service.fakes import Table


@pytest.fixture
def table(tmp_path, monkeypatch):
    # Other processes load the fakes too, and none of them should ask the desktop to stay awake.
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
    monkeypatch.setenv("WAKEPY_FAKE_SUCCESS", "1")
    monkeypatch.setattr("labctl.devices.rack.WATCH_PERIOD_S", 0.03)
    return Table(tmp_path / "täble")


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture(params=["local", "wire"])
def open_bench(request, table, stack):
    """Opens the fake table with more lines in its bench file, in this process or through a service."""

    def open_with(*lines, **options):
        config = table.write("service.timeout_s = 30", *lines, **options)
        if request.param == "local":
            return stack.enter_context(Bench(config))
        stack.enter_context(serve_bench(config))
        return stack.enter_context(connect(config))

    return open_with


@pytest.fixture
def start(stack):
    """Starts Python in another process, and returns once that has printed its first line."""

    def start_python(*arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = stack.enter_context(subprocess.Popen([sys.executable, *map(str, arguments)], **pipes))
        stack.callback(process.kill)
        process.first_line = process.stdout.readline()
        assert process.first_line, process.stderr.read()
        return process

    return start_python


@pytest.fixture
def free_port():
    def find():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            return listener.getsockname()[1]

    return find
