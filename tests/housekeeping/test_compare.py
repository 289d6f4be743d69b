import hashlib
import json
from dataclasses import replace

import numpy as np
import pytest

import labctl
from labctl import LabctlError
from labctl.learning.datasets import Split
from labctl.store.mask import HeldOut, Mask
from labctl.store.masks import save_mask
from labctl.store.measurements import save_measurement
from tests.housekeeping.workspaces import command
from tests.measuring.records import record

GEOMETRY = labctl.geometry_for(10, shape=(20, 20), distances_m=(0.02,) * 2)
IMAGES = np.random.default_rng(0).integers(0, 256, (300, 4, 4), np.uint8)
LABELS = np.arange(300) % 10


def readings(images, wrong):
    """Readings of these images, which give the right class for all but the `wrong` ones."""
    answers = (LABELS[images] + np.isin(images, wrong)) % 10
    return np.eye(10, dtype=np.float32)[answers]


def stored(name, images, wrong):
    images = np.array(images)
    test = Split(IMAGES[images], LABELS[images])
    held_out = HeldOut("digits", tuple("0123456789"), test, test, np.zeros(1, np.uint64))
    phase_rad = np.full((1, 20, 20), len(name), np.float32)
    mask = Mask(name, phase_rad, GEOMETRY, held_out=held_out, readings={"test": readings(images, wrong)})
    save_mask(mask)
    return mask


def measured(mask, images, wrong, **changes):
    images = np.array(images)
    values = {"bench": "table", "corrections": "all", "dataset": "digits", "image_indices": images}
    values["provenance"] = {"images_sha256": hashlib.sha256(IMAGES[images].tobytes()).hexdigest()}
    taken = record(images=len(images), mask=mask.name, mask_hash=mask.content_hash, **values | changes)
    return save_measurement(replace(taken, labels=LABELS[images], bench_readings=readings(images, wrong)))


def test_the_interval_is_that_of_paired_images():
    stored("a", range(300), wrong=range(100))
    stored("bb", range(300), wrong=range(5, 120))
    (result,) = json.loads(command("masks", "compare", "A", "bb", "--json").stdout)["differences"]
    assert (result["only_first_right"], result["only_second_right"], result["images"]) == (20, 5, 300)
    assert (result["first_accuracy"], result["difference"]) == pytest.approx((2 / 3, 0.05))
    # The normal approximation for pairs. That for two separate samples would be ±0.077, and include zero.
    half_width = 1.96 * np.sqrt(25 - 15**2 / 300) / 300
    assert result["interval"] == pytest.approx([0.05 - half_width, 0.05 + half_width], abs=0.006)
    printed = command("masks", "compare", "bb", "a").stdout
    assert "-5.00 points" in printed
    assert "a is better" in printed


def test_images_are_paired_by_their_pixels_and_not_by_their_order():
    stored("a", range(200), wrong=[0, 150])
    stored("bb", range(299, 99, -1), wrong=[150, 151, 299])
    (result,) = labctl.compare_masks("a", "bb").differences
    assert (result.images, result.only_first_right, result.only_second_right) == (100, 1, 0)
    assert result.interval[0] < 0 < result.interval[1]


def test_on_a_bench_only_like_measurements_are_paired():
    first = stored("a", range(300), wrong=[])
    second = stored("bb", range(300), wrong=[])
    measured(first, range(100), wrong=range(100))
    newest = measured(first, range(100), wrong=[1, 99])
    other = measured(second, range(59, -1, -1), wrong=[1, 2, 3])
    for changes in ({"corrections": "none"}, {"bench": "sim"}, {"split": "validation"}):
        measured(second, range(100), wrong=range(100), **changes)
    _, result = labctl.compare_masks("a", "bb").differences
    assert (result.bench, result.measurements) == ("table", (newest.id, other.id))
    assert (result.images, result.only_first_right, result.only_second_right) == (60, 2, 0)

    measured(second, range(100), wrong=[], provenance={"images_sha256": "of another file"})
    comparison = labctl.compare_masks("a", "bb")
    assert len(comparison.differences) == 1
    assert "of different images" in comparison.notes[0]


def test_masks_with_no_image_in_common_are_refused():
    stored("a", range(100), wrong=[])
    stored("bb", range(100, 200), wrong=[])
    for second, cause in (("bb", "none in common"), ("A", "Give two masks")):
        with pytest.raises(LabctlError, match=cause):
            labctl.compare_masks("a", second)
