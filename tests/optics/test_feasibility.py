import pytest

from labctl import LabctlError, geometry_for, list_masks, train
from labctl.devices.bench_file import load_bench, preset_names
from labctl.optics.feasibility import why_geometry_cannot_work


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"distances_m": (67, 67, 67)}, "too long"),
        ({"distances_m": (0.28, 280, 0.28)}, "a hop of 280 m"),
        ({"wavelength_m": 532e-6}, "too long"),
        ({"pitch_m": 36e-9}, "too long"),
        ({"pitch_m": 36}, "too short"),
        ({"pitch_m": 36e-3}, "too short"),
        ({"shape": (48, 48), "distances_m": (0.002,) * 3}, "too short"),
        ({"distances_m": (0.28, 0)}, "lies on the detectors"),
    ],
)
def test_a_geometry_that_cannot_classify_is_not_trained(changes, cause):
    with pytest.raises(LabctlError, match=cause):
        train("demo", name="m", geometry=geometry_for(10, **changes))
    assert list_masks() == []


@pytest.mark.parametrize(
    "changes",
    [
        {"wavelength_m": 0.75e-3, "pitch_m": 0.4e-3, "distances_m": (0.03,) * 6},
        {"wavelength_m": 0.75e-3, "pitch_m": 0.3e-3, "distances_m": (0.003,) * 6},
        {"distances_m": (0, 0.28, 0, 0.28, 0)},
        {"pitch_m": 1e-3, "distances_m": (50,) * 4},
        {"pitch_m": 0.55e-6, "distances_m": (50e-6,) * 4},
        {"propagation": "fraunhofer", "distances_m": (0, 0.5)},
    ],
)
def test_sound_geometries_pass(changes):
    assert why_geometry_cannot_work(geometry_for(10, **changes)) is None


@pytest.mark.parametrize("preset", preset_names())
@pytest.mark.parametrize("classes", [2, 10, 47])
def test_every_preset_passes(preset, classes):
    assert why_geometry_cannot_work(load_bench(preset).geometry(classes)) is None
