import pytest

from labctl import testing
from labctl.devices.bench_file import load_bench


class OnTheSimulatedBench:
    @pytest.fixture
    def bench(self):
        """As `sim`, on a small grid that is quick to build."""
        sim = load_bench("sim")
        camera = sim.camera.changed(registration=None).model_dump()
        return sim.changed(neurons=(32, 32), distances_mm=[40] * 4, camera=camera)


class TestSlm(OnTheSimulatedBench, testing.SlmContract):
    @pytest.fixture
    def name(self):
        return "slm1"


class TestCamera(OnTheSimulatedBench, testing.CameraContract):
    pass


class TestShutter(OnTheSimulatedBench, testing.ShutterContract):
    pass


class TestLaser(OnTheSimulatedBench, testing.LaserContract):
    may_emit = True


class TestStage(OnTheSimulatedBench, testing.StageContract):
    pass


class TestMeter(OnTheSimulatedBench, testing.PowerMeterContract):
    pass
