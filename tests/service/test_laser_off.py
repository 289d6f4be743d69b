"""`labctl laser off` is obeyed whatever the lease, the bench file and the other devices are doing."""

import threading

import pytest

from labctl.devices.protocols import DeviceError, SwitchedOff
from labctl.devices.served import ServiceSlot
from labctl.errors import LabctlError
from labctl.service.connection import connect
from labctl.service.hosting import serve_bench, serve_device
from labctl.service.keys import Keys
from labctl.service.switch_off import switch_off
from tests.service.fakes import Table, wait_until

PATIENT = ("service.timeout_s = 30", "camera.timeout_s = 100")


def is_dark(table):
    return not table.shutter_open and not table.laser_on


def in_background(work):
    """Returns a function that waits for `work`, and returns the message that it failed with."""
    errors = []

    def run():
        try:
            work()
        except LabctlError as error:
            errors.append(str(error))

    thread = threading.Thread(target=run)
    thread.start()

    def finish():
        thread.join()
        return "".join(errors)

    return finish


def test_it_does_not_wait_for_an_exposure_and_the_holder_is_told(table, serve_blocked, run_labctl):
    with serve_blocked(table.write(*PATIENT)):
        with connect(table.file) as bench:
            bench.shutter.set_open(True)
            table.spoil("camera.capture", "hang")
            finish = in_background(lambda: list(bench.acquire([None], 0.001)))
            wait_until(lambda: table.calls("camera.capture"))
            assert "table: the shutter is closed and the laser is off" in run_labctl("laser", "off").stdout
            assert is_dark(table)
            table.mend("camera.capture")
            assert "was switched off by labctl laser (process" in finish()
            for switch in (bench.shutter.set_open, bench.laser.set_emission):
                with pytest.raises(SwitchedOff):
                    switch(True)
            assert is_dark(table)
        with connect(table.file) as bench:
            bench.laser.set_emission(True)
        assert table.laser_on


@pytest.mark.parametrize("mishap", ["edited", "renamed inside", "broken", "deleted", "moved and edited"])
def test_it_needs_no_sound_bench_file(table, mishap):
    with serve_bench(table.write(*PATIENT)), connect(table.file) as bench:
        bench.shutter.set_open(True)
        path = table.file
        if mishap == "deleted":
            path.unlink()
        elif mishap == "broken":
            path.write_bytes(b"\xff = [")
        elif mishap == "renamed inside":
            path.write_text(path.read_text().replace('"table"', '"other"'))
        else:
            table.write("wavelength_nm = 633")
        if mishap == "moved and edited":
            path = path.rename(path.with_name("moved.toml"))
        assert [result.bench for result in switch_off(str(path))] == ["table"]
        assert is_dark(table)


def test_it_darkens_the_chosen_bench_or_else_all(table, tmp_path, stack):
    tables = [table, Table(tmp_path / "b"), Table(tmp_path / "c")]
    for each in tables:
        stack.enter_context(serve_bench(each.write(*PATIENT)))
    switch_off(str(tables[1].file))
    assert [each.laser_on for each in tables] == [True, False, True]
    switch_off()
    assert not any(each.laser_on for each in tables)


def test_it_works_with_no_service_and_opens_no_other_device(table):
    table.write()
    (table.folder / "open").touch()
    assert switch_off(str(table.file))[0].darkened == ("shutter", "laser")
    assert is_dark(table)
    assert not table.calls("panel.open") + table.calls("camera.open")


def test_a_laser_that_does_not_obey_is_reported(table, run_labctl):
    with serve_bench(table.write(*PATIENT)), connect(table.file) as bench:
        bench.shutter.set_open(True)
        table.spoil("laser.set_emission", "fail")
        assert "The laser may be on" in run_labctl("laser", "off", check=False).stderr
        assert not table.shutter_open


def test_a_laser_that_was_starting_does_not_stay_on(table):
    with serve_bench(table.write(*PATIENT)), connect(table.file) as bench:
        bench.shutter.set_open(True)
        table.spoil("laser.set_emission", "hang")
        starting = in_background(lambda: bench.laser.set_emission(True))
        wait_until(lambda: table.calls("laser.set_emission"))
        switching_off = in_background(switch_off)
        wait_until(lambda: not table.shutter_open)
        table.mend("laser.set_emission")
        assert (switching_off(), "switched off" in starting(), table.laser_on) == ("", True, False)


def test_another_pc_needs_its_key_but_not_its_bench_file(table, stack, free_port, monkeypatch, tmp_path):
    server = Keys()
    address = f'service.address = "localhost:{free_port()}"'
    config = table.write(*PATIENT, address, f'service.server_key = "{server.own().public.hex()}"')
    stack.enter_context(serve_bench(config))
    monkeypatch.setenv("LABCTL_HOME", str(tmp_path / "another PC"))
    assert "does not know this PC's key" in switch_off(str(table.file))[0].problem
    assert table.laser_on
    server.allow("trainer", Keys().own().public.hex())
    copy = table.folder / "copy.toml"
    copy.write_text(table.file.read_text())
    with connect(copy) as bench:
        with pytest.raises(DeviceError, match=r"--power-mw 5 --bench .*copy\.toml"):
            bench.laser.set_power(1)
        copy.write_text("[")
        switch_off(str(copy))
    assert not table.laser_on


def test_on_the_lasers_own_pc_the_coordinator_hears_of_it(
    home, table, stack, free_port, monkeypatch, tmp_path
):
    config = table.write(*PATIENT, f'laser.address = "localhost:{free_port()}"')
    with monkeypatch.context() as on_its_pc:
        on_its_pc.setenv("LABCTL_HOME", str(tmp_path / "laser PC"))
        stack.enter_context(serve_device(config, "laser"))
    with serve_bench(config), connect(config) as bench:
        bench.shutter.set_open(True)
        monkeypatch.setenv("LABCTL_HOME", str(tmp_path / "laser PC"))
        switch_off()
        wait_until(lambda: is_dark(table))
        with pytest.raises(SwitchedOff):
            next(bench.acquire([None], 0.001))
        with pytest.raises(SwitchedOff):
            bench.shutter.set_open(True)
        assert "another of its PCs" in bench.status().last_switch_off
        monkeypatch.setenv("LABCTL_HOME", str(home))


def test_a_service_that_was_still_opening_obeys_once_it_is_open(table, stack):
    config = table.write("service.timeout_s = 1")
    table.spoil("camera.open", "hang")
    (table.folder / "log").touch()
    opening = in_background(lambda: stack.enter_context(serve_bench(config)))
    wait_until(lambda: table.calls("camera.open"))
    assert "does not answer" in switch_off()[0].problem
    assert table.laser_on
    table.mend("camera.open")
    assert (opening(), table.laser_on) == ("", False)


def test_it_reaches_a_service_whose_workspace_it_may_only_read(table, serve_blocked, monkeypatch):
    def refuse(slot):
        raise PermissionError

    with serve_blocked(table.write(*PATIENT)):
        monkeypatch.setattr(ServiceSlot, "turn", refuse)
        (result,) = switch_off()
    assert (result.simulated, result.problem, set(result.darkened)) == (False, None, {"shutter", "laser"})
