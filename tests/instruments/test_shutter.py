import pytest

from labctl.devices.protocols import DeviceError, InterlockTripped
from tests.instruments.fakes import FakeSc10


@pytest.fixture
def fake():
    return FakeSc10()


@pytest.mark.parametrize("fault", ["late", "lost tail", "noise", "hang up"])
def test_a_toggle_whose_reply_is_spoilt_is_not_sent_again(connect, fake, fault):
    fake.enabled = True
    shutter = connect(fake, reply_timeout_s=0.4)
    fake.fail("ens", fault)
    with pytest.raises(DeviceError, match="SC10"):
        shutter.set_open(False)
    shutter.set_open(False)
    assert (fake.commands.count("ens"), fake.is_open) == (1, False)


def test_a_toggle_that_never_arrived_is_sent_after_asking(connect, fake):
    fake.enabled = True
    shutter = connect(fake, reply_timeout_s=0.4)
    fake.fail("ens", "unheard")
    with pytest.raises(DeviceError, match="No complete reply to 'ens'"):
        shutter.set_open(False)
    shutter.set_open(False)
    assert fake.commands[-6:] == ["ens?", "ens", "id?", "ens?", "ens", "closed?"]
    assert not fake.is_open


def test_an_opening_that_fails_leaves_it_closed(connect, fake):
    shutter = connect(fake)
    fake.fail("ens", "hang up")
    with pytest.raises(DeviceError, match="Lost the link"):
        shutter.set_open(True)
    assert fake.ever_open
    assert not fake.enabled


def test_a_trip_blocks_opening_and_closing_disarms_it(connect, fake):
    shutter = connect(fake)
    shutter.set_open(True)
    fake.interlock_open = True
    for call in (shutter.check, lambda: shutter.set_open(True)):
        with pytest.raises(InterlockTripped, match="interlock"):
            call()
    shutter.set_open(False)
    fake.interlock_open = False
    assert not fake.is_open


def test_the_key(connect, fake):
    fake.key_on = False
    with pytest.raises(InterlockTripped, match="key"):
        connect(fake, timeout_s=0.1).set_open(True)
    assert fake.commands.count("ens") == 1


@pytest.mark.parametrize("stuck_open", [True, False])
def test_a_jammed_blade_is_reported(connect, fake, stuck_open):
    fake.jammed_open = stuck_open
    with pytest.raises(DeviceError, match="did not close" if stuck_open else "did not open"):
        connect(fake, timeout_s=0.1).set_open(not stuck_open)
    assert not fake.enabled


def test_found_armed_in_a_gated_mode_it_opens_only_when_asked(connect, fake):
    fake.mode, fake.enabled = 5, True
    shutter = connect(fake)
    shutter.set_open(False)
    assert (fake.ever_open, fake.enabled) == (False, False)
    shutter.set_open(True)
    assert fake.is_open
