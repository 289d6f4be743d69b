import threading
from contextlib import closing

import pytest

from labctl.devices.protocols import BenchContext, DeviceError, DeviceSetup, InterlockTripped
from labctl.devices.registry import driver_for
from labctl.testing import bench_around
from tests.instruments import fakes

COBOLTS = (fakes.FakeCobolt, fakes.FakeCoboltDpl, fakes.FakeCoboltScpi)


@pytest.fixture(params=fakes.LASERS)
def fake(request):
    return request.param()


def test_nothing_but_set_emission_starts_it(connect, fake):
    fake.constant_power = False
    laser = connect(fake)
    laser.check()
    laser.set_power(0.02)
    laser.power_setpoint_w()
    laser.close()
    assert (fake.starts, fake.lit, fake.constant_power) == (0, False, False)


def test_power_reaches_the_laser_in_its_own_unit(connect, fake):
    laser = connect(fake)
    laser.set_power(0.0123)
    assert fake.power_w == pytest.approx(0.0123)
    with pytest.raises(DeviceError, match=r"out of range|1 to 110 mW"):
        laser.set_power(12.3)
    assert laser.power_setpoint_w() == pytest.approx(0.0123)


def test_a_start_returns_with_light_in_constant_power_and_is_not_repeated(connect, fake):
    fake.constant_power, fake.paused, fake.warm_up_polls = False, True, 6
    laser = connect(fake)
    for _ in range(2):
        laser.set_emission(True)
        assert (fake.starts, fake.lit, fake.constant_power) == (1, True, True)
    laser.close()
    assert fake.lit


def test_a_start_that_takes_too_long_is_cancelled(connect, fake):
    fake.warm_up_polls = 10**9
    laser = connect(fake, timeout_s=0.1)
    with pytest.raises(DeviceError, match=r"cancelled.*timeout_s"):
        laser.set_emission(True)
    fake.warm_up_polls = 0
    laser.check()
    assert not fake.lit


def test_a_start_whose_reply_is_lost_is_cancelled(connect, fake):
    fake.warm_up_polls = 0
    fake.fail("@cob1|SOUR:AM:STAT ON", "hang up")
    laser = connect(fake)
    with pytest.raises(DeviceError, match="Lost the link"):
        laser.set_emission(True)
    laser.check()
    assert (fake.starts, fake.lit) == (1, False)


@pytest.mark.parametrize(("trip", "cause"), [("open_interlock", "interlock"), ("turn_key_off", "key")])
def test_a_trip_is_reported_and_blocks_a_start_but_not_a_stop(connect, fake, trip, cause):
    laser = connect(fake)
    laser.set_emission(True)
    getattr(fake, trip)()
    for call in (laser.check, laser.check, lambda: laser.set_emission(True)):
        with pytest.raises(InterlockTripped, match=cause):
            call()
    laser.set_emission(False)
    fake.interlock_open, fake.key_on = False, True
    laser.check()
    assert (fake.starts, fake.lit) == (1, False)
    laser.set_emission(True)
    assert fake.lit


def test_a_fault_is_named_and_is_no_trip(connect, fake):
    fake.overheat()
    laser = connect(fake)
    with pytest.raises(DeviceError, match=r"\([a-zO ]*temperature\)") as caught:
        laser.set_emission(True)
    assert not isinstance(caught.value, InterlockTripped)
    assert fake.starts == 0


def test_the_set_point_is_not_trusted_in_another_mode(connect, fake):
    laser = connect(fake)
    laser.set_emission(True)
    fake.constant_power = False
    for call in (laser.power_setpoint_w, lambda: laser.set_power(0.01)):
        with pytest.raises(DeviceError, match="not in constant-power mode"):
            call()


@pytest.mark.parametrize("instrument", COBOLTS)
def test_cobolt_reports_a_trip_that_came_and_went_between_checks(connect, instrument):
    fake = instrument()
    laser = connect(fake)
    for _ in range(2):
        laser.set_emission(True)
        fake.open_interlock()
        fake.interlock_open = False
        with pytest.raises(InterlockTripped, match="was opened"):
            laser.check()
        laser.check()


@pytest.mark.parametrize("instrument", COBOLTS)
def test_cobolt_says_when_the_key_must_be_turned(connect, instrument):
    fake = instrument()
    fake.waits_for_key = True
    with pytest.raises(DeviceError, match="turned off and on"):
        connect(fake, timeout_s=0.1).set_emission(True)
    assert fake.state == "aborted"


def test_cobolt_without_autostart_needs_no_key(connect):
    fake = fakes.FakeCobolt()
    fake.autostart, fake.key_on = False, False
    laser = connect(fake)
    laser.check()
    laser.set_emission(False)
    assert "l0" in fake.commands


def test_cobolt_of_another_series_is_refused(connect):
    fake = fakes.FakeCobolt()
    fake.model = "0532-04-01-0100-500"
    with pytest.raises(DeviceError, match="0532-04-01-0100-500 is not a 06"):
        connect(fake)


def test_obis_in_a_box_of_several(connect):
    fake = fakes.FakeObis()
    fake.channel = "3"
    connect(fake, channel=3).set_power(0.01)
    assert fake.commands[-1] == "SOUR3:POW:LEV:IMM:AMPL 0.01000"


def test_obis_safety_settings_are_recorded_and_left_alone(connect):
    fake = fakes.FakeObis()
    laser = connect(fake)
    laser.set_emission(True)
    assert laser.identity()["emission_delay"] == "ON"
    assert [command for command in fake.commands if "CDRH" in command or "AUT" in command] == [
        "SYST:CDRH?",
        "SYST:AUT?",
    ]


@pytest.mark.parametrize(
    ("channel", "answers_for_head", "model", "serial"),
    [
        (None, True, "OBIS 532-100 LS", "L170215"),
        (2, True, "OBIS 532-100 LS", "L170215"),
        (None, False, "Coherent OBIS", None),
    ],
)
def test_obis_never_takes_its_remote_for_the_laser(connect, channel, answers_for_head, model, serial):
    fake = fakes.FakeObis()
    fake.channel = channel or ""
    fake.answers_for_head = answers_for_head
    identity = connect(fake, channel=channel).identity()
    assert (identity["model"], identity.get("serial"), identity["wavelength_nm"]) == (model, serial, "532")
    assert "MINI-CONTROLLER" in identity["controller"]


def test_a_start_stops_waiting_when_the_bench_asks_to_switch_off(plug_in, fake, tmp_path):
    fake.warm_up_polls = 10**9
    bench = bench_around("laser", plug_in(fake))
    context = BenchContext(bench, clock=None, state_dir=tmp_path)
    with closing(driver_for(bench, "laser")(DeviceSetup("laser", bench.laser, context))) as laser:
        threading.Timer(0.05, context.switch_off_asked.set).start()
        laser.set_emission(True)
        laser.set_emission(False)
        fake.warm_up_polls = 0
        laser.check()
    assert (fake.starts, fake.lit) == (1, False)
