import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from labctl.devices.bench import Bench
from labctl.service.connection import connect, observe
from labctl.service.hosting import serve_bench
from labctl.service.messages import ServiceLost
from tests.service.fakes import Table, wait_until


@pytest.fixture
def table(tmp_path, monkeypatch):
    # Other processes load the fakes too, and none of them should ask the desktop to stay awake.
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
    monkeypatch.setenv("WAKEPY_FAKE_SUCCESS", "1")
    monkeypatch.setattr("labctl.devices.safety.WATCH_PERIOD_S", 0.03)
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
def full_pipe(stack):
    """The writing end of a pipe that is full and that nobody reads, like a paused terminal."""
    read_end, write_end = os.pipe()
    stack.callback(os.close, read_end)
    stack.callback(os.close, write_end)
    os.set_blocking(write_end, False)
    for size in (4096, 1):
        with suppress(BlockingIOError):
            while os.write(write_end, bytes(size)):
                pass
    os.set_blocking(write_end, True)
    return write_end


@pytest.fixture
def serve_blocked(full_pipe):
    """Runs `labctl serve` in another process, with drivers that print and both of its outputs blocked."""

    def answers(config):
        with suppress(ServiceLost), observe(config) as observer:
            return observer.status()
        return None

    @contextmanager
    def serve(config, output=full_pipe, **options):
        command = [sys.executable, "-m", "labctl", "serve", "--bench", config.file]
        environment = os.environ | {"FAKES_CHATTER": "1"}
        with subprocess.Popen(command, stdout=output, stderr=output, env=environment, **options) as server:
            try:
                wait_until(lambda: server.poll() is not None or answers(config))
                assert server.poll() is None
                yield server
            finally:
                server.kill()

    return serve


@pytest.fixture
def free_port():
    def find():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            return listener.getsockname()[1]

    return find
