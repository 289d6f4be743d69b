import numpy as np
import pytest
from PIL import Image

from labctl.errors import LabctlError
from labctl.learning.datasets import load_dataset

IMAGES = np.random.default_rng(0).integers(0, 256, (60, 6, 6), np.uint8)
# Each image has its own grey scale, which for signed values runs from its darkest to its brightest pixel.
IMAGES[:, 0, :2] = 0, 255
LABELS = np.arange(60) % 3


def contents(*splits):
    return sorted(
        (i.tobytes(), int(label)) for s in splits for i, label in zip(s.images, s.labels, strict=True)
    )


def everything(dataset):
    return contents(dataset.train, dataset.validation, dataset.test)


EXPECTED = sorted((image.tobytes(), int(label)) for image, label in zip(IMAGES, LABELS, strict=True))


@pytest.fixture
def npz(tmp_path):
    def load(**arrays):
        np.savez(tmp_path / "données.npz", **arrays)
        return load_dataset(tmp_path / "données.npz")

    return load


def fill(root, indices=range(60), suffix=".png", convert=Image.fromarray, names=("2", "10", "été")):
    for index in indices:
        path = root / names[LABELS[index]] / f"{index}{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        convert(IMAGES[index]).save(path)
    return root


@pytest.mark.parametrize(
    "images",
    [
        IMAGES.astype(np.int64),
        IMAGES / np.float32(255),
        IMAGES.astype(float),
        IMAGES.astype(np.uint16) * 257,
        np.rint(IMAGES * (4095 / 255)).astype(">u2"),
        (IMAGES / 255 - 0.1307) / 0.3081,
        IMAGES.reshape(60, 36),
        IMAGES[:, None],
        np.stack([IMAGES] * 3, axis=1),
        np.stack([IMAGES] * 3 + [np.full_like(IMAGES, 255)], axis=3),
    ],
)
def test_every_form_of_the_same_images_gives_the_same_dataset(npz, images):
    assert everything(npz(images=images, labels=LABELS)) == EXPECTED


@pytest.mark.parametrize(
    "labels",
    [LABELS + 1, LABELS[:, None], LABELS * 1.0, np.eye(3)[LABELS], np.array([b"a", b"b", b"c"])[LABELS]],
)
def test_every_form_of_labels(npz, labels):
    assert everything(npz(X=IMAGES, Y=labels)) == EXPECTED


@pytest.mark.parametrize("keys", [("x_{}", "y_{}"), ("{}_images", "{}_labels"), ("{}X", "{}Y")])
def test_a_files_own_split_is_kept(npz, keys):
    parts = {"train": slice(45), "test": slice(45, 60)}
    arrays = {
        k.format(r): a[s] for r, s in parts.items() for k, a in zip(keys, (IMAGES, LABELS), strict=True)
    }
    dataset = npz(**arrays, class_names=["z", "y", "x"])
    assert (dataset.test.images == IMAGES[45:]).all()
    assert dataset.class_names == ("z", "y", "x")


def test_no_image_is_in_two_splits(npz):
    labels = LABELS.copy()
    labels[59] = 0
    dataset = npz(
        x_train=np.tile(IMAGES, (2, 1, 1)), y_train=np.tile(labels, 2), x_test=IMAGES[45:], y_test=LABELS[45:]
    )
    assert (dataset.test.images == IMAGES[45:59]).all()
    assert len(dataset.train) + len(dataset.validation) == 45
    assert "(73)" in dataset.notes[0]
    assert "several classes" in dataset.notes[1]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"a": IMAGES}, "needs arrays called"),
        ({"x": IMAGES, "images": IMAGES, "y": LABELS}, "ambiguous"),
        ({"x": IMAGES, "y": LABELS[1:]}, "60 images in x, but 59"),
        ({"x": IMAGES * np.nan, "y": LABELS}, "NaN"),
        ({"x": IMAGES, "y": LABELS / 7}, "one class"),
        ({"x": IMAGES, "y": LABELS * 0}, "from 2 to"),
        ({"x": IMAGES[:4], "y": LABELS[:4]}, "no image left"),
        ({"x": IMAGES[:, 0], "y": LABELS}, "height, width"),
        ({"x": IMAGES.astype(object), "y": LABELS}, "Python objects"),
        ({"x_train": IMAGES, "y_train": LABELS, "x_test": IMAGES, "y_test": LABELS}, "no training images"),
    ],
)
def test_bad_arrays_are_refused(npz, arrays, cause):
    with pytest.raises(LabctlError, match=cause):
        npz(**arrays)


@pytest.mark.parametrize(
    ("suffix", "convert"),
    [
        (".PNG", Image.fromarray),
        (".bmp", lambda image: Image.fromarray(image).convert("RGB")),
        (".gif", Image.fromarray),
        (".png", lambda image: Image.fromarray(image.astype(np.uint16) * 257)),
        (".tif", lambda image: Image.fromarray(np.rint(image * (4095 / 255)).astype(">u2"))),
        (".tiff", lambda image: Image.fromarray(image / np.float32(255))),
        (".png", lambda image: Image.fromarray(np.dstack([0 * image] * 3 + [image]))),
    ],
)
def test_every_kind_of_picture(tmp_path, suffix, convert):
    dataset = load_dataset(fill(tmp_path / "set", suffix=suffix, convert=convert))
    assert everything(dataset) == EXPECTED
    assert dataset.class_names == ("2", "10", "été")


def test_split_folders_with_strays(tmp_path):
    root = tmp_path / "set" / "unpacked"
    fill(root / "Train", range(45))
    fill(root / "test_set", range(45, 60), names=("2", "10", "E\u0301te\u0301"))
    fill(root / "Train" / ".ipynb_checkpoints", [0])
    for stray in ("README.txt", "Train/2/Thumbs.db", "Train/2/._0.png", "Train/overview.png", "../cover.png"):
        (root / stray).write_text("stray")
    dataset = load_dataset(str(tmp_path / "set"))
    assert everything(dataset) == EXPECTED
    assert {image.tobytes() for image in dataset.test.images} == {image.tobytes() for image in IMAGES[45:]}
    assert "skipped (4)" in dataset.notes[0]


def test_validation_is_the_test_where_there_is_no_other(tmp_path):
    fill(tmp_path / "set" / "train", range(45))
    fill(tmp_path / "set" / "val", range(45, 60))
    dataset = load_dataset(tmp_path / "set")
    assert (len(dataset.test), everything(dataset)) == (15, EXPECTED)


def test_a_photo_is_turned_upright_and_fitted_without_distortion(tmp_path):
    root = fill(tmp_path / "set")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (1800, 600), "white").save(root / "2" / "photo.jpg", exif=exif)
    upright = np.tile(np.array([0, 0, 255, 255, 0, 0], np.uint8), (6, 1))
    assert (upright.tobytes(), 0) in everything(load_dataset(root))


def test_a_truncated_picture_is_named(tmp_path):
    path = fill(tmp_path / "set") / "2" / "0.png"
    path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(LabctlError, match=r"0\.png is cut short"):
        load_dataset(tmp_path / "set")


@pytest.mark.parametrize("folders", [("train", "other"), ("monday", "tuesday")])
def test_folders_that_may_be_splits_or_classes_are_refused(tmp_path, folders):
    for folder in folders:
        fill(tmp_path / "set" / folder)
    with pytest.raises(LabctlError, match="ambiguous"):
        load_dataset(tmp_path / "set")


def test_a_class_may_be_called_train(tmp_path):
    assert everything(load_dataset(fill(tmp_path / "set", names=("bus", "car", "train")))) == EXPECTED
