"""MNIST and its relatives, from LABCTL_DATA or downloaded. A part of one never goes by the whole's name."""

import itertools
import os
import zlib
from pathlib import Path

import numpy as np

from labctl.errors import LabctlError
from labctl.files import home
from labctl.learning.datasets.catalogue import RELEASES, SELECTIONS, PublishedDataset
from labctl.learning.datasets.dataset import Dataset, Split
from labctl.learning.datasets.download import DownloadError, download
from labctl.learning.datasets.idx import read_idx

# Shortened files, in a folder named after the release with this ending.
SUBSET = "-subset"
# The test files alone, split afresh.
TEST_ONLY = "-test-only"
WHOLE_NAMES = (*RELEASES, *SELECTIONS)


def is_public(name: str) -> bool:
    """Returns whether `name`, in lower case, means a public dataset or a part of one."""
    return any(name.removesuffix(part) in WHOLE_NAMES for part in (SUBSET, TEST_ONLY))


def load_public(name: str) -> Dataset:
    """Loads the dataset of a name that `is_public`, and downloads its files if they are missing.

    Raises LabctlError if a file cannot be obtained, is damaged, or belongs to another dataset.
    """
    whole = name.removesuffix(SUBSET).removesuffix(TEST_ONLY)
    release_name, selected = SELECTIONS.get(whole, (whole, None))
    release = RELEASES[release_name]
    if name.endswith(SUBSET):
        paths = _subset_files(release_name)
        train = _read(release, paths[:2])
        test = _read(release, paths[2:])
    elif name.endswith(TEST_ONLY):
        paths = _obtain(whole, release_name, release.files[2:])
        train, test = _read_test(release, paths).with_test()
    else:
        paths = _obtain(whole, release_name, release.files)
        test = _read_test(release, paths[2:])
        train = _read(release, paths[:2], release.train_count)
    if selected:
        labels = [release.class_names.index(class_name) for class_name in selected]
        train = train.only(labels)
        test = test.only(labels)
    class_names = selected or release.class_names
    notes: tuple[str, ...] = ()
    if name != whole:
        notes = (f"{name} is part of {whole}: do not compare with published accuracies.",)
    train, validation = train.with_validation(len(class_names))
    return Dataset(name, class_names, train, validation, test, notes)


def _roots() -> list[Path]:
    """Returns where to look. Downloads go to the last, so that LABCTL_DATA may be shared or read-only."""
    given = os.environ.get("LABCTL_DATA")
    if given:
        return [Path(given).expanduser(), home() / "data"]
    return [home() / "data"]


def _find(folder: str, name: str) -> Path | None:
    """Returns the file as it is published or unpacked, in labctl's layout or in torchvision's."""
    layouts = (folder, folder.upper().replace("FASHION-", "Fashion") + "/raw")
    forms = (name.removesuffix(".gz"), name)
    for root, layout, form in itertools.product(_roots(), layouts, forms):
        path = root / layout / form
        if path.is_file():
            return path
    return None


def _missing(folder: str, names: list[str]) -> list[str]:
    return [name for name in names if not _find(folder, name)]


def _subset_files(release_name: str) -> list[Path]:
    folder = release_name + SUBSET
    names = RELEASES[release_name].files
    if missing := _missing(folder, names):
        raise LabctlError(f"{_roots()[0] / folder} lacks {', '.join(missing)}. A subset is never downloaded.")
    return [path for name in names if (path := _find(folder, name))]


def _obtain(dataset: str, release_name: str, names: list[str]) -> list[Path]:
    """Returns the paths of a release's files, after downloading those that are missing."""
    release = RELEASES[release_name]
    downloads = _roots()[-1] / release.folder
    if missing := _missing(release.folder, names):
        try:
            download(release, missing, downloads)
        except DownloadError as error:
            advice = _advice_without_download(dataset, release_name, missing)
            raise LabctlError(
                f"Dataset {dataset} is missing and was not downloaded ({error}). {advice}"
            ) from error
    return [_find(release.folder, name) or downloads / name for name in names]


def _advice_without_download(dataset: str, release_name: str, missing: list[str]) -> str:
    release = RELEASES[release_name]
    advice = f"Get {', '.join(missing)} from {release.url} and put them in {_roots()[0] / release.folder}"
    if not os.environ.get("LABCTL_DATA"):
        advice += f", or in {release.folder} under a folder that LABCTL_DATA names"
    advice += "."
    if not _missing(release_name + SUBSET, release.files):
        advice += f" To use the shortened files at hand instead, ask for {dataset}{SUBSET}."
    elif not _missing(release.folder, release.files[2:]):
        advice += f" To split the test files at hand instead, ask for {dataset}{TEST_ONLY}."
    return advice


def _read_test(release: PublishedDataset, paths: list[Path]) -> Split:
    test = _read(release, paths, release.test_count)
    if release.test_labels_crc not in (None, zlib.crc32(test.labels.astype(np.uint8).tobytes())):
        raise LabctlError(f"{paths[1]} is not {release.folder}'s: other datasets use the same file names.")
    return test


def _read(release: PublishedDataset, paths: list[Path], count: int | None = None) -> Split:
    images = read_idx(paths[0])
    labels = read_idx(paths[1]).astype(np.int64) - release.first_label
    known = np.isin(labels, range(len(release.class_names))).all()
    if images.ndim != 3 or labels.shape != images.shape[:1] or not known:
        raise LabctlError(f"{paths[1]} does not hold the labels of {paths[0].name}.")
    if count not in (None, len(images)):
        raise LabctlError(
            f"{paths[0]} holds {len(images):,} images, but the published file has {count:,}. Put shortened "
            f"files in a folder named after the dataset with {SUBSET} added, and ask for that name."
        )
    if release.transposed:
        images = np.ascontiguousarray(images.swapaxes(1, 2))
    return Split(images, labels)
