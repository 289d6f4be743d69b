import logging
import signal
import threading

import pytest

from labctl.devices.bench import Bench
from labctl.devices.protocols import DeviceError, DisplayChanged, InterlockTripped
from labctl.service.connection import connect
from labctl.service.console import CTRL_CLOSE_EVENT, StopRequests
from labctl.service.hosting import serve_bench
from tests.service.fakes import mask, number_in, numbered, wait_until


def test_nothing_lets_light_through_unasked(open_bench, table):
    (table.folder / "off").touch()
    (table.folder / "open").touch()
    bench = open_bench()
    list(bench.acquire([numbered(1), None], 0.001))
    assert not table.shutter_open
    bench.shutter.set_open(True)
    assert (table.shutter_open, table.calls("laser.set_emission")) == (True, [])


def test_closing_shuts_the_shutter_before_the_slm_goes_and_leaves_the_laser(table):
    with Bench(table.write()) as bench:
        bench.shutter.set_open(True)
    calls = [call for call, *_ in table.log() if not call.endswith("check")]
    assert calls[calls.index("shutter.open_up") + 1] == "shutter.shut"
    assert (table.shutter_open, table.laser_on, calls.count("panel.close")) == (False, True, 1)


def test_the_power_ceiling_holds_even_for_a_power_set_by_hand(open_bench, table):
    bench = open_bench("laser.options.power_w = 0.02")
    for call in (
        lambda: bench.laser.set_power(0.0051),
        lambda: bench.laser.set_power(-1),
        lambda: bench.laser.set_emission(True),
        lambda: bench.shutter.set_open(True),
    ):
        with pytest.raises(DeviceError, match="max_power_mw = 5"):
            call()
    with pytest.raises(DeviceError, match="nan"):
        bench.laser.set_power(float("nan"))
    bench.laser.set_power(0.005)
    bench.shutter.set_open(True)
    assert table.calls("laser.set_power") == [[0.005]]


@pytest.mark.parametrize(
    ("call", "fault", "message"),
    [
        ("camera.capture", "hang", "camera: no answer in"),
        ("camera.capture", "bug", "camera: ZeroDivisionError"),
        ("panel.show", "fail", "panel: it met a fail"),
        ("meter.read_w", "fail", "meter: it met a fail"),
    ],
)
def test_a_failure_names_its_device_closes_the_shutter_and_passes(open_bench, table, call, fault, message):
    timeout_s = 0.5 if fault == "hang" else 30
    bench = open_bench(f"camera.timeout_s = {timeout_s}", devices=["shutter", "meter"])
    bench.show([bench.upload(mask())])
    bench.shutter.set_open(True)
    table.spoil(call, fault)
    with pytest.raises(DeviceError, match=f"^{message}"):
        list(bench.acquire(map(numbered, range(9)), 0.001))
    assert not table.shutter_open
    bench.camera.check()
    assert len(table.calls("camera.capture")) <= 1
    table.mend(call)
    [frame] = bench.acquire([numbered(5)], 0.001)
    assert (number_in(frame), frame.counts[0, 16]) == (5, 7)


def test_a_display_change_while_idle_closes_the_shutter_and_is_reported(open_bench, table):
    bench = open_bench()
    bench.show([bench.upload(mask())], "run42")
    bench.shutter.set_open(True)
    table.spoil("panel.check", "display")
    wait_until(lambda: not table.shutter_open)
    assert (bench.status().label, bench.status().shown) == (None, {"panel": ()})
    table.mend("panel.check")
    with pytest.raises(DisplayChanged):
        next(bench.acquire([None], 0.001))


def test_a_trip_latches_through_a_restart_until_it_is_cleared(open_bench, table, stack):
    bench = open_bench()
    bench.shutter.set_open(True)
    table.spoil("laser.check", "trip")
    wait_until(lambda: not table.shutter_open and not table.laser_on)
    with pytest.raises(InterlockTripped, match=r"^laser: "):
        bench.clear_interlock()
    table.mend("laser.check")
    stack.close()
    bench = open_bench()
    assert bench.status().interlock == "laser: it met a trip"
    for call in (
        lambda: bench.shutter.set_open(True),
        lambda: bench.laser.set_emission(True),
        lambda: next(bench.acquire([None], 0.001)),
    ):
        with pytest.raises(InterlockTripped, match=r"laser: it met a trip.*labctl clear-interlock"):
            call()
    bench.clear_interlock()
    stack.close()
    open_bench().shutter.set_open(True)
    assert (table.shutter_open, table.laser_on) == (True, False)


def test_a_trip_in_a_batchs_last_moment_voids_it(open_bench, table, monkeypatch):
    monkeypatch.setattr("labctl.devices.safety.WATCH_PERIOD_S", 1000)
    bench = open_bench()
    table.spoil("shutter.check", "trip")
    with pytest.raises(InterlockTripped, match=r"^shutter: "):
        list(bench.acquire([None] * 3, 0.001))


def test_a_trip_reported_once_is_latched_though_the_device_was_recovering(table, monkeypatch):
    monkeypatch.setattr("labctl.devices.safety.WATCH_PERIOD_S", 1000)
    with Bench(table.write()) as bench:
        table.spoil("laser.set_power", "fail")
        with pytest.raises(DeviceError):
            bench.laser.set_power(0.001)
        table.spoil("laser.check", "trip once")
        with pytest.raises(InterlockTripped):
            bench.shutter.set_open(True)
        assert bench.status().interlock


def test_a_stuck_shutter_takes_the_laser_off_and_is_closed_when_it_can_be(table):
    with Bench(table.write()) as bench:
        bench.shutter.set_open(True)
        table.spoil("shutter.shut", "fail")
        with pytest.raises(DeviceError, match=r"^shutter: "):
            bench.shutter.set_open(False)
        assert not table.laser_on
        table.mend("shutter.shut")
        wait_until(lambda: not table.shutter_open)


def test_a_shutter_that_opens_after_its_deadline_closes_again(table):
    with Bench(table.write("shutter.timeout_s = 0.5")) as bench:
        table.spoil("shutter.open_up", "hang")
        with pytest.raises(DeviceError, match="shutter: no answer"):
            bench.shutter.set_open(True)
        table.mend("shutter.open_up")
        wait_until(lambda: table.calls("shutter.close"))
        assert not table.shutter_open


def test_without_a_shutter_a_failure_switches_the_laser_off(table):
    with Bench(table.write(devices=["laser"])):
        pass
    with Bench(table.write(devices=["laser"])) as bench:
        assert table.laser_on
        table.spoil("camera.capture", "fail")
        with pytest.raises(DeviceError):
            bench.camera.capture()
        assert not table.laser_on


def test_a_bench_that_fails_to_open_leaves_nothing_open(table):
    before = set(threading.enumerate())
    table.spoil("camera.open", "fail")
    with pytest.raises(DeviceError, match=r"^camera: "):
        Bench(table.write())
    assert table.calls("shutter.close") == table.calls("laser.close") == [[]]
    wait_until(lambda: set(threading.enumerate()) <= before)


def test_a_blocked_log_and_a_blocked_disk_delay_neither_darkness_nor_answers(table, stack, monkeypatch):
    unblocked = threading.Event()

    class Paused(logging.Handler):
        def emit(self, record):
            unblocked.wait()

    def write_slowly(path, text):
        unblocked.wait()
        path.write_text(text, "utf-8")

    monkeypatch.setattr(logging.getLogger("labctl"), "handlers", [Paused()])
    monkeypatch.setattr("labctl.devices.safety.write_file", write_slowly)
    stack.enter_context(serve_bench(table.write("service.timeout_s = 30")))
    bench = stack.enter_context(connect(table.file))
    stack.callback(unblocked.set)
    for call, fault in (("panel.check", "display"), ("laser.check", "trip")):
        bench.shutter.set_open(True)
        table.spoil(call, fault)
        wait_until(lambda: not table.shutter_open, timeout_s=5)
        table.mend(call)
        wait_until(lambda: "panel" not in bench.status().faults)
    wait_until(lambda: not table.laser_on, timeout_s=5)
    assert bench.status().interlock


def test_a_trip_stops_the_laser_while_the_shutter_hangs(table):
    with Bench(table.write("shutter.timeout_s = 100")):
        table.spoil("shutter.shut", "hang")
        table.spoil("laser.check", "trip")
        wait_until(lambda: not table.laser_on, timeout_s=5)
        table.mend("shutter.shut")


def test_closing_a_windows_console_is_held_up_until_the_table_is_dark(table):
    class Kernel32:
        """Calls the handler on a thread of its own, and would end the process when that returns."""

        def SetConsoleCtrlHandler(self, handler, add):
            if add:
                self.handler = handler

        def close_window(self):
            self.handled = self.handler(CTRL_CLOSE_EVENT)
            self.open_at_the_end = table.shutter_open

    kernel32 = Kernel32()
    closing = threading.Thread(target=kernel32.close_window)
    on_interrupt = signal.getsignal(signal.SIGINT)
    with StopRequests(kernel32) as stop_requests, Bench(table.write()) as bench:
        bench.shutter.set_open(True)
        assert not kernel32.handler(0), "Ctrl-C is left to Python"
        closing.start()
        stop_requests.wait()
        closing.join(0.1)
        assert closing.is_alive()
    closing.join()
    assert (kernel32.handled, kernel32.open_at_the_end) == (True, False)
    assert signal.getsignal(signal.SIGINT) is on_interrupt
