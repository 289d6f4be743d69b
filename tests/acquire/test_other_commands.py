"""A silent fault while calibrating or focusing."""

import pytest

import labctl
from labctl import LabctlError
from labctl.devices.bench import Bench
from tests.acquire.silent_faults import fresh_schedule, with_faulty_devices
from tests.sim.tables import small


def when(stage_name, done_then, *fault):
    schedule = fresh_schedule()

    def progress(stage, done, total):
        if stage.startswith(stage_name) and done == done_then and schedule.fault is None:
            schedule.begin(*fault)

    return progress


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (("slm2", "frozen"), "gave another frame when it was shown again"),
        (("camera", "frozen", 3), "gave the same frame"),
        (("input", "frozen", 4), "gave the same frame"),
    ],
)
def test_probes_that_a_fault_has_spoilt_are_not_fitted(fault, cause):
    config = small(neurons=(48, 48), distances_mm=[67] * 4)
    with Bench(with_faulty_devices(config)) as bench, pytest.raises(LabctlError, match=cause):
        labctl.calibrate(bench, ["registration"], progress=when("Probing", 4, *fault))


def test_a_lens_that_is_lost_during_the_search_gives_no_focus():
    with Bench(with_faulty_devices(small())) as bench:
        with pytest.raises(LabctlError, match="spot changed during the search"):
            labctl.focus(bench, progress=when("Scan 1", 10, "slm3", "blank"))
        assert bench.stage.position_m() == 0.025


def test_the_focus_is_found_behind_a_camera_that_lags():
    found = []
    for lag in (0, 3):
        with Bench(small(simulation={"camera": {"queued_frames": lag}})) as bench:
            found.append(labctl.focus(bench).position_m)
    assert found[1] == pytest.approx(found[0], abs=5e-4)
