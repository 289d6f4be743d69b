from contextlib import closing
from itertools import islice

import pytest

import labctl
from labctl.devices.bench import Bench
from tests.campaign.rig import store_masks, table
from tests.sim.tables import small


@pytest.mark.parametrize(("pattern", "plane"), [("beam", None), ("Cross", 0), ("cross", 3), ("spot", 0)])
def test_it_ends_with_the_shutter_closed_and_the_mask_back(tmp_path, pattern, plane):
    config = table(tmp_path)
    with Bench(config) as bench:
        labctl.deploy(store_masks(config, 1)[0], bench, images=10)
        with closing(labctl.align(bench, pattern, plane, exposure_s=0.01)) as frames:
            assert next(frames).counts.max() > 200
            assert pattern.lower() in bench.status().label
        assert not bench.shutter.is_open()
        assert bench.status().label == "m0"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"pattern": "spto"}, "Did you mean spot"),
        ({"plane": 4}, "1 to 3"),
        ({"plane": 1, "mask": "m0"}, "not both"),
        ({"exposure_s": 0}, "above zero"),
    ],
)
def test_mistakes_are_named(tmp_path, options, cause):
    with Bench(table(tmp_path)) as bench, pytest.raises(labctl.LabctlError, match=cause):
        next(labctl.align(bench, **options))


def test_it_never_switches_the_laser_on(tmp_path):
    with Bench(table(tmp_path)) as bench:
        bench.laser.set_emission(False)
        with pytest.raises(labctl.LabctlError, match="labctl laser on"):
            next(labctl.align(bench))


@pytest.mark.parametrize("queued_frames", [0, 4])
def test_the_spot_is_steady_and_unsaturated_even_if_the_camera_lags(queued_frames):
    config = small(simulation={"camera": {"queued_frames": queued_frames, "hot_pixel_share": 0.001}})
    with Bench(config) as bench, closing(labctl.align(bench)) as stream:
        frames = list(islice(stream, 12))
    assert len({frame.exposure_s for frame in frames}) == 1
    assert all(0.25 < frame.counts.max() / frame.saturation_level < 0.8 for frame in frames)
