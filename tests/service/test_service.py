import json
import os
import re
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import zmq

from labctl.devices.bench import Bench
from labctl.devices.protocols import DeviceError
from labctl.errors import LabctlError
from labctl.service import messages, wire
from labctl.service.client import RemoteBench
from labctl.service.connection import connect, find_service, observe
from labctl.service.hosting import serve_bench, serve_device
from labctl.service.keys import Keys
from labctl.service.link import ServiceLink
from labctl.service.messages import BenchBusy, ServiceError, ServiceLost, ServiceRestarted
from tests.service.cycles import run_cycles
from tests.service.fakes import mask, number_in, numbered, wait_until
from tests.service.relay import relay


@pytest.fixture
def config(table):
    return table.write("service.timeout_s = 30")


@pytest.fixture
def address(config, stack):
    return stack.enter_context(serve_bench(config))


def test_masks_stay_up_for_the_next_client_but_the_shutter_closes(address, table):
    assert address.startswith("tcp://127.0.0.1:")
    with connect(table.file) as bench:
        bench.show([bench.upload(mask())], "run42")
        bench.shutter.set_open(True)
    assert not table.shutter_open
    with connect(table.file) as bench:
        assert bench.status().label == "run42"
        assert next(bench.acquire([None], 0.001)).counts[0, 16] == 7


def test_others_are_told_who_holds_the_bench_and_may_watch(address, config, table):
    with connect(config) as bench, observe(config) as observer:
        with pytest.raises(BenchBusy, match=f"in use by .*process {os.getpid()}"), connect(config):
            pass
        assert observer.new_frame() is None
        list(bench.acquire([numbered(9)], 0.001, regions=[(0, 0, 1, 1)]))
        assert number_in(observer.new_frame()) == 9
        assert observer.new_frame() is None
        assert str(os.getpid()) in observer.status()[1].name
        with closing(ServiceLink(find_service(config))) as link, pytest.raises(messages.LeaseLost):
            link.ask(messages.Call(device="shutter", method="set_open", argument=True))
        assert not table.shutter_open


def test_a_hung_camera_stops_neither_answers_nor_the_shutter(address, config, table):
    with connect(config) as bench, observe(config) as observer:
        bench.shutter.set_open(True)
        table.spoil("camera.capture", "hang")
        bench._session.submit(messages.Call(device="camera", method="capture"))
        bench._session.submit(messages.Call(device="shutter", method="set_open", argument=True))
        wait_until(lambda: table.calls("camera.capture"))
        assert observer.status()[1]
        leaving = threading.Thread(target=bench.close)
        leaving.start()
        wait_until(lambda: not table.shutter_open)
        assert not table.calls("camera.close")
        table.mend("camera.capture")
        leaving.join()
    assert len(table.calls("shutter.open_up")) == 1


@pytest.mark.parametrize("fault", ["lose", "double", "delay"])
@pytest.mark.parametrize("side", ["op", "kind"], ids=["request", "reply"])
def test_a_request_runs_once_and_gets_its_own_reply_whatever_the_network(address, config, table, side, fault):
    faults = [fault]

    def fate(header):
        return faults.pop() if faults and header["body"].get(side) in ("call", "value") else None

    with relay(address, fate) as target, closing(RemoteBench(config, target)) as bench:
        assert [bench.camera.set_exposure(value) for value in (0.1, 0.2)] == [0.1, 0.2]
    assert not faults
    assert table.calls("camera.set_exposure") == [[0.1], [0.2]]


def test_faulty_cycles_keep_every_frame_with_its_pattern(table):
    faults = run_cycles(table, 1500, 0.005)
    assert faults["camera"] > 0 < faults["panel"]


def test_a_client_outlives_a_restart_and_must_show_its_masks_again(config, stack):
    stack.enter_context(serve_bench(config))
    with connect(config) as bench:
        bench.show([bench.upload(mask())])
        stack.close()
        with serve_bench(config):
            for _ in range(2):
                with pytest.raises(ServiceRestarted, match="masks must be shown again"):
                    next(bench.acquire([None], 0.001))
            bench.show([bench.upload(mask())])
            assert next(bench.acquire([None], 0.001)).counts[0, 16] == 7
            bench.close()


def test_a_request_given_up_on_never_reaches_a_later_service(table, stack):
    config = table.write("service.timeout_s = 30")
    stack.enter_context(serve_bench(config))
    with connect(config) as bench:
        stack.close()
        with pytest.raises(ServiceLost, match=r"does not answer.*labctl serve --bench .*my table"):
            bench.shutter.set_open(True)
        with serve_bench(config):
            with pytest.raises(ServiceRestarted):
                bench.status()
            assert not bench.shutter.is_open()
            bench.close()
    assert not table.calls("shutter.open_up")


def test_a_real_bench_needs_its_service_and_has_only_one(config, table):
    with pytest.raises(LabctlError, match=r"labctl serve --bench ['\"].*my table\.toml"), connect(table.file):
        pass
    with serve_bench(config), pytest.raises(LabctlError, match="running already"), serve_bench(config):
        pass
    assert len(table.calls("camera.open")) == 1


def test_a_service_whose_bench_file_has_changed_is_noticed(address, config, table):
    table.write("slms.panel.settle_ms = 5")
    with pytest.raises(LabctlError, match=r"another `slms\.panel\.settle_ms`"), connect(table.file):
        pass
    with observe(config) as observer:
        assert observer.status()[1] is None


def test_bad_messages_are_refused_and_the_service_goes_on(address, config, stack):
    client = stack.enter_context(stack.enter_context(zmq.Context()).socket(zmq.DEALER))
    client.linger, client.rcvtimeo = 0, 30_000
    client.connect(address)

    def ask(*parts):
        client.send_multipart(parts)
        return json.loads(client.recv_multipart()[0])["body"]

    def header(body, **more):
        return json.dumps({"version": 1, "id": 1, "lease": "mine", "body": body} | more).encode()

    assert ask(header({"op": "lease", "holder": "a\nb"}))["holder"]["name"] == "a?b"
    status = {"op": "status"}
    for message, parts in {
        "Invalid JSON": [b"\x80\x04N."],
        "at most": [b" " * (wire.MAX_HEADER_BYTES + 1)],
        "Protocol 2 met protocol 1": [header(status, version=2)],
        "does not match any": [header({"op": "load"})],
        "Extra inputs": [header(status | {"driver": "tests.service.fakes:Slm"})],
        "0 arrays were announced": [header(status), b"x"],
        "do not match": [header(status, arrays=[["|u1", [4, 4]]]), b"x"],
        "arrays.0.0": [header(status, arrays=[["|O", [1]]]), bytes(8)],
        "no operation 'close'": [header({"op": "call", "device": "camera", "method": "close"})],
        "no operation 'enter'": [header({"op": "call", "device": "camera", "method": "enter"}, turn=1)],
        "cannot take": [header({"op": "call", "device": "shutter", "method": "set_open"}, turn=2)],
        "needs 1 arrays": [
            header({"op": "upload", "at": {"slm": "panel", "top_px": 0, "left_px": 0}}, turn=3)
        ],
    }.items():
        assert message in ask(*parts)["message"]
    assert ask(header({"op": "release"}))["kind"] == "value"
    with client.get_monitor_socket(zmq.EVENT_DISCONNECTED) as events:
        client.send(np.zeros(wire.MAX_PART_BYTES + 1, np.uint8), copy=False)
        assert events.poll(30_000)
        client.disable_monitor()
    with connect(config) as bench:
        assert number_in(next(bench.acquire([numbered(3)], 0.001))) == 3


def test_only_listed_keys_get_in(table, stack, free_port, monkeypatch, tmp_path):
    server = Keys()
    lines = [f'service.address = "localhost:{free_port()}"', "service.timeout_s = 30"]
    config = table.write(*lines, f'service.server_key = "{server.own().public.hex()}"')
    stack.enter_context(serve_bench(config))
    monkeypatch.setenv("LABCTL_HOME", str(tmp_path / "another PC"))
    key = Keys().own().public.hex()
    with pytest.raises(ServiceError, match=f"labctl keys allow NAME {key}"), connect(config):
        pass
    server.allow("trainer", key.upper())
    with pytest.raises(ServiceError, match="Check that server_key"):
        stack.enter_context(connect(table.write(*lines, f'service.server_key = "{key}"')))
    with pytest.raises(ServiceLost), connect(table.write(lines[0], "service.timeout_s = 0.5")):
        pass
    with connect(config) as bench:
        assert number_in(next(bench.acquire([numbered(3)], 0.001))) == 3
    server.revoke("trainer")
    with pytest.raises(ServiceError, match="does not know"), connect(config):
        pass


def test_a_service_refuses_a_key_that_is_not_its_own(table):
    config = table.write(f'service.server_key = "{"1" * 64}"')
    with pytest.raises(LabctlError, match=Keys().own().public.hex()), serve_bench(config):
        pass


def test_devices_on_other_pcs_make_one_bench(table, stack, free_port):
    key = Keys().own().public.hex()
    remote = {"slms.panel": "panel", "camera": "camera", "shutter": "shutter"}
    config = table.write(
        *(f'{device}.address = "127.0.0.1:{free_port()}"' for device in remote),
        *(f"{device}.options.through_file = true" for device in remote),
        f'camera.server_key = "{key}"',
        "slms.panel.settle_ms = 20",
        "service.timeout_s = 30",
    )
    with pytest.raises(LabctlError, match="needs `labctl serve --bench"):
        Bench(config)
    for name in remote.values():
        stack.enter_context(serve_device(config, name))
    with serve_bench(config), connect(config) as bench:
        bench.shutter.set_open(True)
        assert [number_in(frame) for frame in bench.acquire(map(numbered, range(3)), 0.001)] == [0, 1, 2]
        times_s = {call: at_s for call, at_s, *_ in table.log()}
        assert times_s["camera.capture"] - times_s["panel.show"] >= 0.020
        table.spoil("camera.capture", "fail")
        with pytest.raises(DeviceError, match=r"^camera: it met a fail"):
            next(bench.acquire([None], 0.001))
        assert not table.shutter_open
        table.mend("camera.capture")
        assert number_in(next(bench.acquire([None], 0.001))) == 2
        table.spoil("shutter.check", "trip")
        wait_until(lambda: bench.status().interlock)
        table.mend("shutter.check")
        bench.clear_interlock()
        assert bench.status().interlock is None


def test_the_manuals_example_runs(capsys):
    manual = (Path(__file__).parents[2] / "docs" / "how-to" / "service.md").read_text("utf-8")
    exec(manual.split("```python")[1].split("```")[0], {})
    sums = [int(count) for count in re.findall(r"\[(\d+)\]", capsys.readouterr().out)]
    assert sums[0] < sums[1] < sums[2]
