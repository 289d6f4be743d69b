import dataclasses
import functools
import gzip
import hashlib
import struct
import threading
import zipfile
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from labctl.api.training import train
from labctl.errors import LabctlError
from labctl.learning.datasets import load_dataset
from labctl.learning.datasets.catalogue import RELEASES
from labctl.optics.geometry import Geometry, default_detectors
from labctl.store.masks import load_mask


def idx(array):
    return struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape) + array.tobytes()


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("LABCTL_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("LABCTL_OFFLINE", "1")
    return tmp_path / "data"


@pytest.fixture
def miniature(monkeypatch):
    """Writes a small edition of a release, whose images carry their label at row 0, column 1 as stored."""

    def write(name, folder, url="http://127.0.0.1:1/"):
        release = RELEASES[name]
        folder.mkdir(parents=True, exist_ok=True)
        classes, rng, arrays = len(release.class_names), np.random.default_rng(0), []
        for each in (10, 2):
            labels = np.tile(np.arange(classes, dtype=np.uint8), each)
            images = rng.integers(100, 256, (len(labels), 4, 4), np.uint8)
            images[:, 0, 1] = labels
            arrays += [images, labels + release.first_label]
        paths = [folder / file for file in release.files]
        for path, array in zip(paths, arrays, strict=True):
            path.write_bytes(gzip.compress(idx(array)))
        if url.endswith(".zip"):
            with zipfile.ZipFile(folder / "gzip.zip", "w") as archive:
                for path in paths:
                    archive.write(path, f"gzip/{path.name}")
            paths = [folder / "gzip.zip"]
        md5s = tuple(hashlib.md5(path.read_bytes()).hexdigest() for path in paths)
        changes = {"train_count": 10 * classes, "test_count": 2 * classes, "test_labels_crc": None}
        monkeypatch.setitem(RELEASES, name, dataclasses.replace(release, url=url, md5s=md5s, **changes))
        return paths

    return write


@pytest.fixture
def server(tmp_path, data, monkeypatch):
    """A loopback server, and the only address that a download can reach."""
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with HTTPServer(("127.0.0.1", 0), handler) as http:
        url = f"http://127.0.0.1:{http.server_port}/"
        for name, release in RELEASES.items():
            monkeypatch.setitem(RELEASES, name, dataclasses.replace(release, url=url))
        monkeypatch.delenv("LABCTL_OFFLINE")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        thread = threading.Thread(target=http.serve_forever, args=(0.01,))
        thread.start()
        yield url, tmp_path / "served"
        http.shutdown()
        thread.join()


def test_downloads_once_into_the_workspace(server, miniature, data, home, monkeypatch):
    url, served = server
    miniature("mnist", served, url)
    first = load_dataset("MNIST")
    assert (len(first.train), len(first.validation), len(first.test)) == (90, 10, 20)
    assert (first.train.images[:, 0, 1] == first.train.labels).all()
    assert not data.exists()
    monkeypatch.setenv("LABCTL_OFFLINE", "1")
    assert (load_dataset("mnist").validation.images == first.validation.images).all()


def test_emnist_comes_out_of_its_archive_upright_and_numbered_from_zero(server, miniature):
    url, served = server
    miniature("emnist-letters", served, url + "gzip.zip")
    letters = load_dataset("emnist-letters")
    assert letters.class_names[0] == "A"
    assert (letters.test.images[:, 1, 0] == letters.test.labels).all()


@pytest.mark.parametrize(("fault", "cause"), [("altered", "wrong checksum"), ("absent", "HTTP 404")])
def test_a_bad_download_is_not_kept(server, miniature, home, fault, cause):
    url, served = server
    first = miniature("mnist", served, url)[0]
    first.write_bytes(b"<html>Please sign in</html>") if fault == "altered" else first.unlink()
    with pytest.raises(LabctlError, match=cause):
        load_dataset("mnist")
    assert not list((home / "data" / "mnist").iterdir())


def test_offline_says_which_files_go_where(data):
    with pytest.raises(LabctlError) as refusal:
        load_dataset("fashion-mnist")
    for wanted in (*RELEASES["fashion-mnist"].files, str(data / "fashion-mnist")):
        assert wanted in str(refusal.value)


def test_a_to_j_are_ten_classes(data, miniature):
    miniature("emnist-balanced", data / "emnist")
    letters = load_dataset("emnist-a-j")
    assert "".join(letters.class_names) == "ABCDEFGHIJ"
    assert (letters.train.images[:, 1, 0] == letters.train.labels + 10).all()


def test_shortened_files_go_only_by_a_name_that_says_so(data, miniature, monkeypatch):
    whole = RELEASES["emnist-balanced"]
    miniature("emnist-balanced", data / "emnist-balanced-subset")
    monkeypatch.setitem(RELEASES, "emnist-balanced", whole)
    with pytest.raises(LabctlError, match="ask for emnist-balanced-subset"):
        load_dataset("emnist-balanced")
    assert "do not compare" in load_dataset("emnist-balanced-subset").notes[0]
    (data / "emnist-balanced-subset").rename(data / "emnist")
    with pytest.raises(LabctlError, match="published file has 18,800"):
        load_dataset("emnist-balanced")


def test_test_files_alone_are_split_afresh(data, miniature):
    for path in miniature("kmnist", data / "kmnist")[:2]:
        path.unlink()
    with pytest.raises(LabctlError, match="ask for kmnist-test-only"):
        load_dataset("kmnist")
    part = load_dataset("kmnist-test-only")
    seen = np.concatenate([split.fingerprints() for split in (part.train, part.validation, part.test)])
    assert (part.name, len(seen), len(set(seen))) == ("kmnist-test-only", 20, 20)


def test_unpacked_files_and_torchvision_folders_are_found(data, miniature):
    for path in miniature("fashion-mnist", data / "FashionMNIST" / "raw"):
        path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
        path.unlink()
    assert len(load_dataset("fashion-mnist").test) == 20


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-9], lambda b: b"", lambda b: gzip.compress(b"<html>" * 300)]
)
def test_a_damaged_file_is_named(data, miniature, damage):
    path = miniature("mnist", data / "mnist")[0]
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(LabctlError, match=r"train-images.* is damaged"):
        load_dataset("mnist")


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(LabctlError, match="Did you mean fashion-mnist"):
        load_dataset("fashion_mnist")


@pytest.mark.parametrize(
    ("name", "test_images", "classes"),
    [("mnist", 10_000, 10), ("fashion-mnist", 10_000, 10), ("kmnist-test-only", 2000, 10)],
)
def test_published_files(real_data, monkeypatch, name, test_images, classes):
    monkeypatch.setenv("LABCTL_OFFLINE", "1")
    if not (real_data / name.removesuffix("-test-only")).is_dir():
        pytest.skip(f"LABCTL_DATA has no {name}")
    dataset = load_dataset(name)
    assert (dataset.test.images.shape, len(dataset.class_names)) == ((test_images, 28, 28), classes)


def test_another_dataset_under_the_same_file_names_is_refused(real_data, data):
    (data / "kmnist").mkdir(parents=True)
    for name in RELEASES["mnist"].files[2:]:
        (data / "kmnist" / name).write_bytes((real_data / "mnist" / name).read_bytes())
    with pytest.raises(LabctlError, match="is not kmnist's"):
        load_dataset("kmnist-test-only")


@pytest.mark.parametrize(
    ("name", "folder"), [("kmnist-test-only", "kmnist"), ("emnist-a-j-subset", "emnist-balanced-subset")]
)
def test_a_short_training_on_a_part_beats_chance(real_data, name, folder):
    if not (real_data / folder).is_dir():
        pytest.skip(f"LABCTL_DATA has no {folder}")
    geometry = Geometry(shape=(40, 40), distances_m=(0.05,) * 3, detectors=default_detectors((40, 40), 10))
    train(name, "baseline", name="part", geometry=geometry, steps=20)
    mask = load_mask("part")
    assert mask.held_out.dataset == name
    assert mask.scores["accuracy"] > 0.4
