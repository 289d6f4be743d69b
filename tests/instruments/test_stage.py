import pytest

from labctl.devices.protocols import DeviceError
from tests.instruments.fakes import FakeSmc100


@pytest.fixture
def fake():
    return FakeSmc100()


def test_it_moves_only_once_homed_and_in_millimetres(connect, fake):
    fake.address, fake.last_error = "12", "C"
    stage = connect(fake, controller=12)
    stage.check()
    assert (stage.travel_m, fake.state) == ((0, 0.025), "0A")
    for call in (stage.position_m, lambda: stage.move_to(0.01)):
        with pytest.raises(DeviceError, match=r"not homed.*Home it first"):
            call()
    stage.home()
    stage.move_to(0.0125)
    assert (fake.position_mm, fake.state) == (12.5, "33")
    stage.home()
    assert (fake.position_mm, fake.commands.count("12OR")) == (0, 1)


def test_a_stall_is_named_and_homing_recovers(connect, fake):
    stage = connect(fake)
    stage.home()
    fake.ends_in, fake.stops_at_mm = "3D", 3
    status = fake.status
    fake.status = lambda: "0020" + status()[4:] if fake.state == "28" else status()
    with pytest.raises(DeviceError, match=r"did not arrive: it is disabled \(following error\)"):
        stage.move_to(0.02)
    fake.ends_in, fake.stops_at_mm, fake.status = None, None, status
    stage.home()
    stage.move_to(0.02)
    assert fake.position_mm == 20


def test_stopping_short_is_an_error(connect, fake):
    stage = connect(fake)
    stage.home()
    fake.stops_at_mm = 9.9
    with pytest.raises(DeviceError, match=r"stopped at 9\.9 mm, not at 10 mm"):
        stage.move_to(0.01)


def test_a_move_that_takes_too_long_is_stopped(connect, fake):
    fake.state, fake.move_polls = "32", 10**9
    with pytest.raises(DeviceError, match="still moving"):
        connect(fake, timeout_s=0.1).move_to(0.01)
    assert fake.state == "33"


def test_a_silent_refusal_is_reported(connect, fake):
    fake.state = "32"
    stage = connect(fake)
    fake.act = lambda name, argument: "G"
    with pytest.raises(DeviceError, match=r"refused 'PA10\.000000': beyond the limits"):
        stage.move_to(0.01)


def test_a_link_lost_during_a_move_stops_the_stage_and_repeats_nothing(connect, fake):
    fake.state = "32"
    stage = connect(fake)
    fake.fail("1PA.*", "hang up")
    with pytest.raises(DeviceError, match="Lost the link to the Newport SMC100"):
        stage.move_to(0.01)
    assert [command for command in fake.commands if command[1:3] in ("PA", "PR", "ST")] == [
        "1PA10.000000",
        "1ST",
    ]
    stage.move_to(0.01)
    assert fake.position_mm == 10


def test_a_hardware_error_fails_the_check_but_a_limit_switch_does_not(connect, fake):
    stage = connect(fake)
    fake.errors = 0b1
    stage.check()
    fake.errors = 1 << 8
    with pytest.raises(DeviceError, match="low voltage"):
        stage.check()
