import os
import time
from collections import deque
from contextlib import suppress

import pytest
import pyvisa
from hypothesis import example, given, settings
from hypothesis import strategies as st

from labctl.devices.protocols import DeviceError
from labctl.testing import bench_around, open_locally
from labctl_drivers.links.link import Framing, Link, LinkOptions
from tests.instruments import fakes
from tests.instruments.wire import TerminalCable

# For each instrument: a query, the call that sends it, and two states of the fake with the call's results.
POWER = (lambda laser: laser.power_setpoint_w(), "power_w", {0.01: 0.01, 0.02: 0.02})
PROBES = {
    fakes.FakeCobolt: (r"p\?", *POWER),
    fakes.FakeCoboltScpi: (r".*setpoint\?", *POWER),
    fakes.FakeObis: (r".*AMPL\?", *POWER),
    fakes.FakeSc10: (r"closed\?", lambda shutter: shutter.is_open(), "enabled", {True: True, False: False}),
    fakes.FakeSmc100: ("1TP", lambda stage: stage.position_m(), "position_mm", {1: 0.001, 2: 0.002}),
    fakes.FakePowerMeter: (r"MEAS:POW\?", lambda meter: meter.read_w(), "power_w", {0.01: 0.01, 0.02: 0.02}),
}
posix = pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")


def ready(instrument):
    fake = instrument()
    if fake.kind == "stage":
        fake.state = "32"
    return fake


@pytest.mark.parametrize("fault", ["late", "late tail", "lost tail", "noise", "refused", "hang up"])
@pytest.mark.parametrize("instrument", PROBES)
def test_a_spoilt_reply_is_an_error_and_never_answers_the_next_query(connect, instrument, fault):
    query, call, attribute, results = PROBES[instrument]
    (old, _), (new, expected) = results.items()
    fake = ready(instrument)
    driver = connect(fake, reply_timeout_s=0.4)
    setattr(fake, attribute, old)
    fake.fail(query, fault)
    with pytest.raises(DeviceError, match=r"(Cobolt|OBIS|SC10|SMC100|PM100D).* on .*127\.0\.0\.1") as caught:
        call(driver)
    assert str(caught.value).isprintable()
    setattr(fake, attribute, new)
    assert call(driver) == pytest.approx(expected)


@pytest.mark.parametrize("instrument", fakes.ALL)
def test_opens_after_another_program_left_half_a_command(connect, instrument):
    fake = instrument()
    fake.pending = b"\x00jun"
    connect(fake).check()
    assert fake.commands[0].startswith("\x00jun")


@posix
@pytest.mark.parametrize("instrument", PROBES)
def test_a_late_reply_on_a_serial_port(connect, instrument):
    query, call, attribute, results = PROBES[instrument]
    fake = ready(instrument)
    driver = connect(fake, cable=TerminalCable, reply_timeout_s=0.4)
    fake.fail(query, "late")
    with pytest.raises(DeviceError, match="No complete reply"):
        call(driver)
    for value, expected in results.items():
        setattr(fake, attribute, value)
        assert call(driver) == pytest.approx(expected)


@posix
@pytest.mark.parametrize(
    ("instrument", "baud", "xon_xoff"),
    [
        (fakes.FakeCobolt, 115200, False),
        (fakes.FakeObis, 115200, False),
        (fakes.FakeSc10, 9600, False),
        (fakes.FakeSmc100, 57600, True),
    ],
)
def test_line_settings(connect, instrument, baud, xon_xoff):
    import termios

    fake = instrument()
    connect(fake, cable=TerminalCable)
    input_flags, _, control_flags, _, _, speed, _ = termios.tcgetattr(fake.cable.terminal)
    assert speed == getattr(termios, f"B{baud}")
    assert control_flags & (termios.CSIZE | termios.PARENB | termios.CSTOPB) == termios.CS8
    assert bool(input_flags & termios.IXON) == xon_xoff


@posix
def test_replugging_works_unless_another_instrument_took_the_port(connect, plug_in, tmp_path):
    port = tmp_path / "ttyUSB0"

    def replug(fake):
        plug_in(fake, cable=TerminalCable)
        port.unlink(missing_ok=True)
        port.symlink_to(fake.cable.port)
        return fake

    first = replug(fakes.FakeCobolt())
    laser = connect(fakes.FakeCobolt(), port=str(port))
    other, again = fakes.FakeCoboltScpi(), fakes.FakeCobolt()
    first.fail(r"l\?", "hang up")
    replug(other)
    with pytest.raises(DeviceError, match="Lost the link to the Cobolt laser"):
        laser.is_emitting()
    with pytest.raises(DeviceError, match=f"but it is '{other.model}'"):
        laser.set_power(0.01)
    assert other.commands == ["?", "glm?"]
    replug(again)
    laser.set_power(0.01)
    assert again.power_w == 0.01


@posix
def test_a_port_has_one_owner(connect):
    fake = fakes.FakeSc10()
    connect(fake, cable=TerminalCable)
    with pytest.raises(DeviceError, match="held by another program"):
        connect(fakes.FakeSc10(), port=fake.cable.port)


def test_a_missing_port_lists_the_others(connect, tmp_path):
    with pytest.raises(DeviceError, match=r"Cannot open .*COM99.* Ports here: "):
        connect(fakes.FakeObis(), port=str(tmp_path / "COM99"))


def test_the_wrong_instrument_is_quoted_and_gets_no_setter(plug_in):
    fake = fakes.FakeCobolt()
    table = plug_in(fake, reply_timeout_s=0.4) | {"driver": "sc10"}
    del table["max_power_mw"]
    with (
        pytest.raises(DeviceError, match=r"Expected the Thorlabs SC10 .*Syntax error"),
        open_locally(bench_around("shutter", table), "shutter"),
    ):
        pass
    assert all(command.endswith("?") for command in fake.commands)


def test_commands_keep_their_gap(connect):
    laser = connect(fakes.FakeCobolt(), command_gap_ms=30)
    start_s = time.monotonic()
    for _ in range(4):
        laser.is_emitting()
    assert time.monotonic() - start_s >= 0.08


def test_a_closed_driver_stays_closed(connect):
    shutter = connect(fakes.FakeSc10())
    shutter.close()
    with pytest.raises(DeviceError, match="closed"):
        shutter.set_open(True)


def test_a_meter_that_is_not_found_explains_driver_binding_without_searching(connect, monkeypatch):
    def not_found(*arguments, **keywords):
        raise pyvisa.VisaIOError(pyvisa.constants.StatusCode.error_resource_not_found)

    monkeypatch.setattr(pyvisa.ResourceManager, "open_resource", not_found)
    monkeypatch.setattr(pyvisa.ResourceManager, "list_resources", lambda *_: pytest.fail("it searched"))
    with pytest.raises(DeviceError, match=r"Cannot open USB0.*Driver Switcher"):
        connect(fakes.FakePowerMeter(), resource="USB0::0x1313::0x8078::P0027168::INSTR")


def test_a_name_that_is_no_visa_resource(connect):
    with pytest.raises(DeviceError, match="Cannot open PM100D: a VISA resource's name looks like USB0::"):
        connect(fakes.FakePowerMeter(), resource="PM100D")


def test_a_meter_that_is_switched_off_is_reported_in_one_line(plug_in):
    fake = fakes.FakePowerMeter()
    bench = bench_around("meter", plug_in(fake, reply_timeout_s=0.1))
    fake.answer = lambda command: ""
    with pytest.raises(DeviceError, match=r"No complete reply to '\*IDN\?'"), open_locally(bench, "meter"):
        pass


class ScriptedPort:
    """Answers in order, with the command in capitals. The script loses a reply, or delays it by timeouts."""

    def __init__(self, script):
        self.script, self.stream, self.commands = deque(script), deque(), []

    def write(self, data):
        self.commands.append(data)
        fate = self.script.popleft() if self.script else 0
        reply = data.upper()
        if fate != "lost":
            self.stream.extend([*[TimeoutError] * fate, reply[:2], reply[2:]])

    def read(self, deadline_s):
        if not self.stream or (chunk := self.stream.popleft()) is TimeoutError:
            raise TimeoutError
        return chunk

    def close(self):
        pass


@settings(max_examples=150)
@given(st.lists(st.sampled_from([0, 0, 1, 1, 2, 3, "lost"]), max_size=16))
# The reply to an overdue marker must not vouch for a later one.
@example([1, 1, 2, 1])
def test_no_pattern_of_delays_and_losses_mixes_up_replies(script):
    port = ScriptedPort([0, *script])
    framing = Framing("echo", "\n", reply_end="\n", marker="who", marker_reply="WHO")
    link = Link(framing, "a script", lambda: port, LinkOptions(reply_timeout_s=60))
    answers = {}
    for index in range(60):
        with suppress(DeviceError):
            answers[index] = link.ask(f"query {index}", str)
    assert all(answer == f"QUERY {index}" for index, answer in answers.items())
    assert 59 in answers
    queries = [command for command in port.commands if command != b"who\n"]
    assert len(queries) == len(set(queries))


def test_endless_noise_is_cut_off():
    port = ScriptedPort([])
    port.read = lambda deadline_s: b"\xfe" * 100
    with pytest.raises(DeviceError, match="without end"):
        Link(
            Framing("echo", "\n", "\n", "WHO", "who"), "noise", lambda: port, LinkOptions(reply_timeout_s=60)
        )
