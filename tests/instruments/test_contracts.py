import pytest

from labctl import testing
from tests.instruments import fakes


class OnAFake:
    @pytest.fixture
    def table(self, plug_in):
        return plug_in(self.instrument())


class TestCobolt(OnAFake, testing.LaserContract):
    instrument, may_emit = fakes.FakeCobolt, True


class TestCoboltDpl(TestCobolt):
    instrument = fakes.FakeCoboltDpl


class TestCoboltScpi(TestCobolt):
    instrument = fakes.FakeCoboltScpi


class TestObis(OnAFake, testing.LaserContract):
    instrument, may_emit = fakes.FakeObis, True


class TestSc10(OnAFake, testing.ShutterContract):
    instrument = fakes.FakeSc10


class TestSmc100(OnAFake, testing.StageContract):
    instrument = fakes.FakeSmc100


class TestPm100d(OnAFake, testing.PowerMeterContract):
    instrument = fakes.FakePowerMeter


class TestPm400(TestPm100d):
    instrument = fakes.FakePm400
