import os
import shutil

import pytest
from filelock import FileLock

import labctl
from labctl.devices.bench import Bench
from tests.calibration.tables import small


@pytest.fixture(scope="session")
def calibrated_home(tmp_path_factory):
    """A workspace with a mask `m` and a calibrated harsh table, made once for all the test processes."""
    base = tmp_path_factory.getbasetemp()
    path = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "calibrated"
    with FileLock(path.with_suffix(".lock")), pytest.MonkeyPatch.context() as patch:
        if not (path / "ready").exists():
            patch.setenv("LABCTL_HOME", str(path))
            labctl.train("demo", "robust", name="m", bench=small(), steps=60, basis_size=(24, 40))
            with Bench(small()) as bench:
                labctl.calibrate(bench)
            (path / "ready").touch()
    return path


@pytest.fixture
def calibrated(calibrated_home, home):
    """That workspace as this test's own. Returns the bench's settings."""
    shutil.copytree(calibrated_home, home)
    return small()
