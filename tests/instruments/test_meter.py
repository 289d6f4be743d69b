import pytest

from labctl.devices.protocols import DeviceError
from labctl_drivers import thorlabs_pm
from tests.instruments.fakes import FakePowerMeter


@pytest.fixture
def fake():
    return FakePowerMeter()


def test_opening_sets_the_unit_and_the_wavelength(connect, fake):
    meter = connect(fake, averages=30)
    assert (fake.unit, fake.wavelength_nm, fake.averages) == ("W", 532, 30)
    assert meter.read_w() == pytest.approx(2e-7)
    assert meter.identity()["serial"] == "P0027168"


@pytest.mark.parametrize("model", ["PM100USB", "PM100A", "PM101", "PM101A"])
def test_the_other_meters_with_this_command_set_are_read(connect, fake, model):
    fake.identity = f"Thorlabs,{model},P2001234,1.4.0"
    meter = connect(fake)
    assert meter.identity()["model"] == f"Thorlabs {model}"
    assert meter.read_w() == pytest.approx(2e-7)


def test_a_thermometer_is_not_taken_for_a_meter(connect, fake):
    fake.identity, fake.raw_reading = "Thorlabs,TSP01,M00412345,1.2.0", "23.4"
    with pytest.raises(DeviceError, match=r"Expected the Thorlabs PM100D.*TSP01.*another instrument\?$"):
        connect(fake, reply_timeout_s=0.4)


@pytest.mark.parametrize(
    ("sensor", "cause"),
    [
        ('"no sensor","","",0,0,0', "no sensor is plugged in"),
        ('"ES120C","1","2-JUN-2021",3,18,34', "ES120C, does not measure power"),
    ],
)
def test_the_sensor_is_checked_on_opening(connect, fake, sensor, cause):
    fake.sensor = sensor
    with pytest.raises(DeviceError, match=cause):
        connect(fake)


def test_a_sensor_for_other_wavelengths_is_refused(connect, fake):
    answer = fake.answer
    fake.answer = lambda command: "7.000000E+02\n" if command.endswith("MIN") else answer(command)
    with pytest.raises(DeviceError, match="covers 700 to 1100 nm, not the bench's 532 nm"):
        connect(fake)


def test_a_setter_that_fails_silently_is_reported(connect, fake):
    fake.averages = None
    with pytest.raises(DeviceError, match=r"refused 'SENS:AVER 10'.*Undefined header"):
        connect(fake)


def test_overrange_is_no_reading(connect, fake):
    meter = connect(fake)
    for fake.raw_reading in ("9.9E37", "-9.9E+37", "inf", "-INF", "nan"):
        with pytest.raises(DeviceError, match="beyond the sensor's range"):
            meter.read_w()
    fake.raw_reading = "-3.2E-10"
    assert meter.read_w() == -3.2e-10


@pytest.mark.parametrize(
    ("setting", "value", "cause"),
    [
        ("unit", "DBM", "set to DBM"),
        ("delta_mode", True, "delta mode"),
        ("wavelength_nm", 633, "set to 633 nm"),
        ("sensor", '"S121C","2","2-JUN-2021",1,18,33', "sensor was changed"),
    ],
)
def test_a_change_at_the_meter_stops_the_readings(connect, monkeypatch, fake, setting, value, cause):
    meter = connect(fake)
    monkeypatch.setattr(thorlabs_pm, "RECHECK_S", 0)
    setattr(fake, setting, value)
    with pytest.raises(DeviceError, match=cause):
        meter.read_w()


def test_zeroing_waits_until_done_and_fails_in_the_light(connect, fake):
    meter = connect(fake)
    meter.zero()
    assert meter.read_w() == 0
    fake.power_w = 1e-3
    with pytest.raises(DeviceError, match="Is the beam blocked"):
        meter.zero()
