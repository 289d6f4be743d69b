"""Real processes are killed, frozen and interrupted. After each, the table is safe and the next run works.

In every drill the service's output is blocked, as by a paused terminal.
"""

import json
import os
import shlex
import signal
from contextlib import closing

import psutil
import pytest

from labctl.devices.protocols import DeviceError
from labctl.service.connection import connect
from tests.instruments.fakes import FakeSc10
from tests.instruments.wire import SocketCable
from tests.service.fakes import mask, number_in, numbered, wait_until

posix_only = pytest.mark.skipif(os.name == "nt", reason="Windows cannot send Ctrl-C to one process")
CLIENT = """
import itertools, sys
from labctl.errors import LabctlError
from labctl.service.connection import connect
try:
    with connect(sys.argv[1]) as bench:
        bench.shutter.set_open(True)
        print("lit", flush=True)
        for frame in bench.acquire(itertools.repeat(None), 0.001):
            pass
except LabctlError as error:
    sys.exit(str(error))
"""


def assert_next_run_works(table):
    with connect(table.file) as bench:
        bench.shutter.set_open(True)
        assert [number_in(frame) for frame in bench.acquire(map(numbered, (4, 2)), 0.001)] == [4, 2]
    assert not table.shutter_open


def test_killed_client(table, serve_blocked, start):
    with serve_blocked(table.write("service.timeout_s = 1.5")):
        start("-c", CLIENT, table.file).kill()
        with connect(table.file) as bench:
            assert not bench.shutter.is_open()
        assert_next_run_works(table)


def test_frozen_client(table, serve_blocked, start):
    with serve_blocked(table.write("service.timeout_s = 1.5")):
        client = start("-c", CLIENT, table.file)
        psutil.Process(client.pid).suspend()
        wait_until(lambda: not table.shutter_open)
        assert_next_run_works(table)
        psutil.Process(client.pid).resume()
        assert "ended the lease and closed the shutter" in client.communicate(timeout=30)[1]


@posix_only
def test_client_interrupted_twice(table, serve_blocked, start):
    with serve_blocked(table.write("service.timeout_s = 1.5")):
        client = start("-c", CLIENT, table.file)
        table.spoil("shutter.shut", "hang")
        client.send_signal(signal.SIGINT)
        wait_until(lambda: len(table.calls("shutter.shut")) > 1)
        client.send_signal(signal.SIGINT)
        assert client.wait(30) != 0
        table.mend("shutter.shut")
        wait_until(lambda: not table.shutter_open)
        assert_next_run_works(table)


@pytest.mark.parametrize("devices", [("shutter", "laser"), ("laser",)], ids=["shutter", "laser alone"])
def test_killed_server_is_made_safe_as_it_restarts(table, serve_blocked, start, devices):
    config = table.write("service.timeout_s = 1.5", devices=devices)
    with serve_blocked(config):
        client = start("-c", CLIENT, table.file) if config.shutter else None
    if client:
        [line] = client.communicate(timeout=30)[1].splitlines()
        assert line.startswith("The service of bench table at tcp://127.0.0.1:")
        assert (client.returncode, table.shutter_open) == (1, True)
    with serve_blocked(config):
        assert (table.shutter_open, table.laser_on) == (False, bool(config.shutter))
        if client:
            assert_next_run_works(table)


@posix_only
def test_server_interrupted_twice_while_its_camera_hangs(table, serve_blocked, start):
    config = table.write("camera.timeout_s = 100")
    with serve_blocked(config) as server:
        table.spoil("camera.capture", "hang")
        start("-c", CLIENT, table.file)
        wait_until(lambda: table.calls("camera.capture"))
        table.spoil("shutter.shut", "hang")
        server.send_signal(signal.SIGINT)
        wait_until(lambda: len(table.calls("shutter.shut")) > 1)
        server.send_signal(signal.SIGINT)
        table.mend("shutter.shut")
        assert (server.wait(30), table.shutter_open) == (0, False)
    table.mend("camera.capture")
    with serve_blocked(config):
        assert_next_run_works(table)


def test_trip_of_the_interlock(table, serve_blocked):
    with serve_blocked(table.write("service.timeout_s = 30")), connect(table.file) as bench:
        bench.shutter.set_open(True)
        table.spoil("laser.check", "trip")
        wait_until(lambda: not table.shutter_open and not table.laser_on, timeout_s=5)
        assert bench.status().interlock == "laser: it met a trip"


@posix_only
@pytest.mark.parametrize("output", ["dead", "closed"])
def test_output_that_is_gone_does_not_end_the_service(table, serve_blocked, output):
    def close_output():
        if output == "closed":
            os.closerange(1, 3)

    read_end, write_end = os.pipe()
    os.close(read_end)
    with serve_blocked(table.write("service.timeout_s = 30"), write_end, preexec_fn=close_output) as server:
        os.close(write_end)
        server.send_signal(signal.SIGTSTP)
        assert_next_run_works(table)
        server.terminate()
        assert server.wait(30) == 0


@posix_only
def test_a_service_logs_its_clients_and_imports_no_torch(table, start):
    table.write("service.timeout_s = 30")
    script = "import sys; from labctl.cli.main import main\ntry: main()\nfinally: print(*sys.modules)"
    server = start("-c", script, "serve", "--bench", table.file)
    assert server.first_line.startswith("Serving bench table at tcp://127.0.0.1:")
    assert_next_run_works(table)
    server.terminate()
    modules, log = server.communicate(timeout=30)
    assert "holds the bench" in log
    assert "released the bench" in log
    assert set(modules.split()) & {"zmq", "wakepy", "torch"} == {"zmq", "wakepy"}


def test_serial_link_dropped_in_mid_reply(table, serve_blocked):
    shutter = FakeSc10()
    with closing(SocketCable(shutter)) as cable:
        options = f'{{ port = "{cable.port}", command_gap_ms = 0, reply_timeout_s = 5 }}'
        config = table.write(
            f'shutter = {{ driver = "sc10", options = {options} }}', "service.timeout_s = 30"
        )
        with serve_blocked(config):
            with connect(config) as bench:
                shutter.fail("ens", "hang up")
                with pytest.raises(DeviceError, match=r"^shutter: "):
                    bench.shutter.set_open(True)
                assert (shutter.ever_open, shutter.is_open) == (True, False)
            assert_next_run_works(table)
    assert table.laser_on


def test_private_services_run_side_by_side_and_die_with_their_parents(start):
    script = "import time; from labctl.service.connection import connect\n"
    script += "with connect('sim-ideal'): print('up', flush=True); time.sleep(100)"
    parent = start("-c", script)
    children = psutil.Process(parent.pid).children(recursive=True)
    with connect("sim-ideal") as bench:
        assert next(bench.acquire([None], 0.001)).sequence == 1
    assert children
    parent.kill()

    def gone(child):
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(gone, children)))


def test_commands_look_after_a_running_bench(table, serve_blocked, run_labctl):
    bench_option = ("--bench", table.file)
    with serve_blocked(table.write("service.timeout_s = 30")):
        with connect(table.file) as bench:
            bench.show([bench.upload(mask())], "run42")
            list(bench.acquire([None], 0.001))
            table.spoil("laser.check", "trip")
            wait_until(lambda: not table.laser_on)
            table.mend("laser.check")
            status = json.loads(run_labctl("status", *bench_option, "--json").stdout)
            assert (status["label"], status["interlock"]) == ("run42", "laser: it met a trip")
            assert str(os.getpid()) in status["holder"]
            hint = run_labctl("status").stdout.split("then run: labctl ")[1]
            assert "peak 7 of 4095" in run_labctl("watch", *bench_option, "--frames", 1).stdout
        assert "Cleared: laser" in run_labctl(*shlex.split(hint)).stdout
        assert "is on, set to 2 mW" in run_labctl("laser", "on", "--power-mw", 2, *bench_option).stdout
        assert table.laser_on
