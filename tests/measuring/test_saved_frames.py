"""Saved frames are the ones that gave the readings."""

import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest

import labctl
from labctl.devices.bench import Bench
from labctl.errors import LabctlError
from labctl.learning.datasets import Split
from labctl.store import frames as store
from tests.measuring.kinds import network_for, table
from tests.measuring.tables import NOISY_CAMERA, mask_for, small_bench


def sums_by_hand(frames, position, geometry):
    """On these tables a neuron is one pixel, and the plane starts at pixel (4, 4)."""
    frame = frames.frame(position)
    sensor = np.zeros((48, 48))
    sensor[frames.record.crop.slices] = frame.counts - frame.dark_counts
    plane = sensor[4:44, 4:44]
    return np.array([plane[box.slices].sum() for box in geometry.detectors]) / frame.exposure_s


def with_test_images(mask, images, labels):
    return replace(mask, held_out=replace(mask.held_out, test=Split(images, labels)), readings={})


def test_every_reading_follows_from_its_frame_also_after_retakes(tmp_path):
    config = small_bench(tmp_path, simulation={"camera": NOISY_CAMERA})
    mask = mask_for(labctl.geometry_for(10, config), images=300)
    # The exposure is set on dim images, so the few bright ones saturate and are taken again.
    validation = mask.held_out.validation
    mask = replace(
        mask, held_out=replace(mask.held_out, validation=replace(validation, images=validation.images // 3))
    )
    images = mask.held_out.test.images // 3
    images[::10] *= 3
    mask = with_test_images(mask, images, mask.held_out.test.labels)
    with Bench(config) as bench:
        plain = labctl.measure(mask, bench, acquisition_id="same")
    with Bench(config) as bench:
        result = labctl.measure(mask, bench, acquisition_id="same", save_frames="all")

    assert result.retaken_images > 0
    assert result.frames == plain.frames
    np.testing.assert_allclose(result.bench_readings, plain.bench_readings, rtol=1e-5)
    with labctl.load_frames(result.id) as frames:
        assert list(frames) == list(range(300))
        by_hand = [sums_by_hand(frames, position, mask.geometry) for position in frames]
        np.testing.assert_allclose(by_hand, result.bench_readings, rtol=1e-4)
        np.testing.assert_array_equal(frames.input(299), images[result.image_indices[299]])
    assert [path.name for path in store.frames_folder().iterdir()] == [f"{result.uid}.npz"]


@pytest.mark.parametrize(("head", "passes", "bits"), [("differential", 1, 8), ("linear", 3, 12)])
def test_wrong_answers_keep_their_frames_of_every_pass(tmp_path, head, passes, bits):
    config = table(
        tmp_path, "single", simulation={"camera": NOISY_CAMERA | {"bits": bits, "dark_level": 2**bits // 64}}
    )
    mask = network_for(labctl.geometry_for(10, config, head=head, passes=passes))
    labels = mask.held_out.test.labels.copy()
    labels[::7] = (labels[::7] + 1) % 10
    mask = with_test_images(mask, mask.held_out.test.images, labels)
    with Bench(config) as bench:
        result = labctl.measure(mask, bench, save_frames="wrong")

    wrong = np.flatnonzero(result.bench_predictions != result.labels).tolist()
    assert 0 < len(wrong) < result.images
    with labctl.load_frames(result) as frames:
        assert list(frames) == wrong
        by_hand = [sums_by_hand(frames, position, mask.geometry) for position in wrong]
        np.testing.assert_allclose(by_hand, result.bench_readings[wrong], rtol=1e-4, atol=1)
        with pytest.raises(LabctlError, match="No frame was saved"):
            frames.frame(min(set(range(result.images)) - set(wrong)))
        if mask.geometry.passes == 1:
            return
        # The first pass's frame is of that very image: it is most like the same image's on a second run.
        firsts = np.array([frames.frame(position, 0).counts.ravel() for position in wrong], float)
    with Bench(config) as bench, labctl.load_frames(labctl.measure(mask, bench, save_frames="all")) as frames:
        again = np.array([frames.frame(position, 0).counts.ravel() for position in frames], float)
        model = mask.held_out.test.images[result.image_indices].reshape(result.images, -1) ** 2.0
    assert np.corrcoef(firsts, again)[: len(wrong), len(wrong) :].argmax(axis=1).tolist() == wrong
    assert np.corrcoef(again.sum(axis=1), model.sum(axis=1))[0, 1] > 0.9


def test_the_limit_refuses_all_at_once_and_cuts_wrong_answers_short(tmp_path, monkeypatch):
    config = small_bench(tmp_path)
    mask = mask_for(labctl.geometry_for(10, config), images=300)
    mask = with_test_images(mask, mask.held_out.test.images, (mask.held_out.test.labels + 1) % 10)
    monkeypatch.setattr(store, "MAX_FRAME_BYTES", 10 * 2 * 42 * 42)
    with Bench(config) as bench:
        with pytest.raises(LabctlError, match=r"over the limit.*at most 10 images"):
            labctl.measure(mask, bench, images=30, save_frames="all")
        with pytest.raises(LabctlError, match='"wrong" or "all"'):
            labctl.measure(mask, bench, save_frames="some")
        assert bench.latest is None
        assert not labctl.list_measurements()
        result = labctl.measure(mask, bench, images=30, save_frames="wrong")
    with labctl.load_frames(result) as frames:
        assert len(frames) == 10
        assert frames.record.left_out == (result.bench_predictions != result.labels).sum() - 10


def test_a_failed_measurement_leaves_no_file_and_a_newer_or_damaged_one_is_named(tmp_path):
    config = small_bench(tmp_path)
    mask = mask_for(labctl.geometry_for(10, config), images=300)

    def interrupt(stage, done, total):
        if done > 5:
            raise KeyboardInterrupt

    with Bench(config) as bench:
        with pytest.raises(KeyboardInterrupt):
            labctl.measure(mask, bench, images=10, save_frames="all", progress=interrupt)
        assert not list(store.frames_folder().iterdir())
        with pytest.raises(LabctlError, match="has no saved frames"):
            labctl.load_frames(labctl.measure(mask, bench, images=10))
        result = labctl.measure(mask, bench, images=10, save_frames="all")
    path = store.frames_path(result.uid)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(LabctlError, match=path.name):
        labctl.load_frames(result)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(store.RECORD, json.dumps({"format_version": 2}))
    with pytest.raises(LabctlError, match="newer"):
        labctl.load_frames(result)
