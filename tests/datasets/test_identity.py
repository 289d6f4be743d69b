"""Images and classes keep their identity when a dataset grows, or is renamed or reordered."""

import hashlib
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import labctl
from labctl.api.adaptation_images import held_out_for, with_training_images
from labctl.errors import LabctlError
from labctl.learning.datasets import Split, load_dataset
from labctl.learning.datasets.loading import load_with_former_split
from labctl.measuring.images import draw_sample
from labctl.optics.encoding import input_amplitude
from labctl.store.mask import HeldOut, Mask
from tests.released.archive import unpack_released

GEOMETRY = labctl.geometry_for(3, shape=(32, 32), distances_m=(0.03, 0.03))
NAMES = ("ant", "bee", "cat")
LABELS = np.arange(300) % 3
FRAMES = np.random.default_rng(0).integers(0, 3000, (300, 8, 8), np.uint16)
PICTURES = (FRAMES // 12).astype(np.uint8)


def saved(tmp_path, images, labels=LABELS, **more):
    np.savez(tmp_path / "set.npz", images=images, labels=labels[: len(images)], **more)
    return tmp_path / "set.npz"


def filled(root, images, first=0):
    for index, image in enumerate(images, first):
        (root / NAMES[index % 3]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / NAMES[index % 3] / f"{index}.png")
    return root


def mask_of(held_out, geometry=GEOMETRY):
    return Mask("m", np.zeros((1, 32, 32), np.float32), geometry, held_out=held_out)


def released_mask(levels, class_names=("0", "1", "2")):
    """A mask as labctl 0.1.0 stored it, trained on the first 105 of 150 images."""
    digests = [hashlib.blake2b(image.tobytes(), digest_size=8).digest() for image in levels[:105]]
    trained_on = np.frombuffer(b"".join(digests), "<u8")
    validation = Split(levels[105:120], LABELS[105:120])
    test = Split(levels[120:150], LABELS[120:150])
    return mask_of(HeldOut("set.npz#123abc", class_names, validation, test, trained_on))


def pixels(split):
    return {image.tobytes() for image in split.images}


def positions(images, among):
    """Finds each image by its correlation, which no change of grey scale affects."""
    correlation = np.corrcoef(images.reshape(len(images), -1), among.reshape(len(among), -1))
    return correlation[: len(images), len(images) :].argmax(axis=1)


@pytest.mark.parametrize("frames", [FRAMES, FRAMES / 7000, FRAMES - 900.0, PICTURES])
def test_grey_levels_and_splits_do_not_depend_on_the_other_images(tmp_path, frames):
    before = load_dataset(saved(tmp_path, frames[:150]))
    grown = frames.copy()
    grown[-1, 0, 0] = 255 if frames.dtype == np.uint8 else 60_000
    after = load_dataset(saved(tmp_path, grown[::-1], LABELS[::-1]))
    for role in ("train", "validation", "test"):
        assert pixels(getattr(before, role)) < pixels(getattr(after, role))


def test_pictures_of_another_size_change_no_identity(tmp_path):
    root = filled(tmp_path / "set", PICTURES[:90])
    before = load_dataset(root)
    mask = mask_of(HeldOut.of(before))
    filled(root, np.tile(PICTURES[90:], (1, 2, 3)), first=90)
    after = load_dataset(root)
    assert after.test.images.shape[1:] == (16, 24)
    assert set(before.train.fingerprints()) < set(after.train.fingerprints())
    sample = draw_sample(mask, after, "test", None, 0)
    assert pixels(before.test) < pixels(sample.split)
    assert not pixels(sample.split) & (pixels(before.train) | pixels(before.validation))


def test_adaptation_records_the_images_of_a_grown_folder(tmp_path):
    root = filled(tmp_path / "set", PICTURES[:60])
    before = load_dataset(root)
    filled(root, PICTURES[60:120], first=60)
    adapted, train = with_training_images(mask_of(HeldOut.of(before)), None)
    assert pixels(before.train) < pixels(train)
    assert not pixels(train) & (pixels(before.test) | pixels(before.validation))
    assert sorted(adapted.held_out.trained_on) == sorted(train.fingerprints())


def uses(mask, dataset):
    return (
        lambda: draw_sample(mask, dataset, "test", None, 0).split,
        lambda: draw_sample(mask, dataset, "validation", None, 0).split,
        lambda: with_training_images(mask, dataset)[1],
        lambda: held_out_for(dataset, mask.held_out, "m").test,
    )


def test_classes_in_another_order_are_matched_by_name(tmp_path):
    mask = mask_of(HeldOut.of(load_dataset(saved(tmp_path, PICTURES[:150], class_names=NAMES))))
    reordered = saved(tmp_path, PICTURES, (LABELS + 1) % 3, class_names=["Cat", "ant", "bee"])
    for use in uses(mask, reordered):
        split = use()
        assert (split.labels == LABELS[positions(split.images, PICTURES)]).all()


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["wasp", "bee", "cat"], "has 'wasp' where the mask has 'ant'"),
        (["bee", "ant", "cat"], "knows as 'ant' are called 'bee'"),
    ],
)
def test_renamed_classes_are_refused(tmp_path, names, cause):
    mask = mask_of(HeldOut.of(load_dataset(saved(tmp_path, PICTURES, class_names=NAMES))))
    for use in uses(mask, saved(tmp_path, PICTURES, class_names=names)):
        with pytest.raises(LabctlError, match=cause):
            use()


def test_numbers_are_sorted_as_numbers(tmp_path):
    labels = np.array([10, -1, -2])[LABELS]
    assert load_dataset(saved(tmp_path, PICTURES, labels)).class_names == ("-2", "-1", "10")
    test = load_dataset(saved(tmp_path, PICTURES, labels, class_names=NAMES)).test
    assert (test.labels == 2 - LABELS[positions(test.images, PICTURES)]).all()


@pytest.mark.parametrize("count", [150, 300])
@pytest.mark.parametrize("brightest", [2999, 60_000])
def test_a_released_mask_is_never_tested_on_its_training_images(tmp_path, count, brightest):
    mask = released_mask(np.rint(FRAMES * (255 / 4095)).astype(np.uint8))
    frames = FRAMES.copy()
    frames[-1, 0, 0] = brightest
    path = saved(tmp_path, frames[:count])
    tested = positions(draw_sample(mask, path, "test", None, 0).split.images, frames)
    assert sorted(tested[tested < 150]) == list(range(120, 150))
    trained = positions(with_training_images(mask, path)[1].images, frames)
    assert sorted(trained[trained < 150]) == list(range(105))


def test_a_released_mask_whose_grey_scale_is_lost_is_refused(tmp_path):
    frames = FRAMES // 2
    mask = released_mask(np.rint(frames * (255 / frames[:150].max())).astype(np.uint8))
    assert len(draw_sample(mask, saved(tmp_path, frames[:150]), "test", None, 0).split) == 30
    frames[-1, 0, 0] = 1700
    with pytest.raises(LabctlError, match="cannot all be recognised"):
        draw_sample(mask, saved(tmp_path, frames), "test", None, 0)


def test_a_released_order_of_negative_labels_shifts_no_label(tmp_path):
    path = saved(tmp_path, PICTURES, np.array([0, 1, -1])[LABELS])
    train = with_training_images(released_mask(PICTURES, ("0", "1", "-1")), path)[1]
    assert (train.labels == LABELS[positions(train.images, PICTURES)]).all()
    path = saved(tmp_path, PICTURES, np.array([0, 1, -1])[LABELS], class_names=NAMES)
    with pytest.raises(LabctlError, match="knows as 'ant' are called 'bee'"):
        with_training_images(released_mask(PICTURES, NAMES), path)


@pytest.mark.parametrize("smallest", [3, 4, 10])
def test_every_class_is_in_every_split(tmp_path, smallest):
    labels = np.repeat([0, 1, 2, 3], [200, 70, 30 - smallest, smallest])
    data = load_dataset(saved(tmp_path, PICTURES, labels))
    for split in (data.train, data.validation, data.test):
        assert set(split.labels) == {0, 1, 2, 3}


def test_a_class_that_misses_a_split_is_named(tmp_path):
    with pytest.raises(LabctlError, match=r"Class 'cat' .* no image left"):
        load_dataset(saved(tmp_path, PICTURES, np.repeat([0, 1, 2], [200, 98, 2]), class_names=NAMES))
    path = saved(tmp_path, PICTURES[:200], x_test=PICTURES[200:], y_test=LABELS[200:] % 2, class_names=NAMES)
    with pytest.raises(LabctlError, match=r"Class 'cat' .* no image in the test split"):
        load_dataset(path)


@pytest.mark.parametrize("split_name", ["validation", "test"])
def test_the_demo_digits_never_pass_as_held_out_from_mnist(split_name):
    geometry = labctl.geometry_for(10, shape=(32, 32), distances_m=(0.03, 0.03))
    of_mnist = mask_of(replace(HeldOut.of(load_dataset("demo")), dataset="mnist"), geometry)
    with pytest.raises(LabctlError, match="MNIST's training set"):
        draw_sample(of_mnist, "demo", split_name, 5, 0)
    assert not draw_sample(mask_of(None, geometry), "demo", split_name, 5, 0).held_out


def test_oblong_pictures_keep_their_shape_and_uneven_classes_get_a_balanced_accuracy(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (300, 9, 16), np.uint8)
    path = saved(tmp_path, images, np.repeat([0, 1, 2], [220, 60, 20]))
    result = labctl.train(path, "baseline", name="m", geometry=GEOMETRY, steps=2, method="direct")
    mask = labctl.load_mask("m")
    lit = input_amplitude(np.full((9, 16), 255, np.uint8), mask.geometry) > 0
    assert (lit.any(axis=1).sum(), lit.any(axis=0).sum()) == (18, 32)
    labels = mask.held_out.test.labels
    predicted = mask.readings["test"].argmax(axis=1)
    recalls = [np.mean(predicted[labels == label] == label) for label in range(3)]
    assert result.balanced_accuracy == pytest.approx(np.mean(recalls))


def test_a_released_workspace_recognises_its_dataset(tmp_path, monkeypatch):
    unpack_released(tmp_path, monkeypatch)
    for name in ("trained", "imported", "adapted"):
        mask = labctl.load_mask(name)
        assert pixels(draw_sample(mask, "shapes.npz", "test", None, 0).split) == pixels(mask.held_out.test)
    assert load_with_former_split("shapes.npz").name == mask.held_out.dataset
    with np.load("shapes.npz") as arrays:
        images = np.concatenate([arrays["images"], arrays["images"] + 1])
        grown = saved(tmp_path, images, np.tile(arrays["labels"], 2))
    with pytest.raises(LabctlError, match="did not record every image"):
        draw_sample(labctl.load_mask("adapted"), grown, "test", None, 0)
