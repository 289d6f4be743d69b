"""MNIST and its relatives, from LABCTL_DATA or downloaded. A part of one never goes by the whole's name."""

import os
import zlib
from pathlib import Path

import numpy as np

from labctl.errors import LabctlError
from labctl.files import home
from labctl.learning.datasets.catalogue import RELEASES, SELECTIONS, Release
from labctl.learning.datasets.dataset import Dataset, Split
from labctl.learning.datasets.download import DownloadError, download
from labctl.learning.datasets.idx import read_idx

# Shortened files, in a folder named after the release with this ending.
SUBSET = "-subset"
# The test files alone, split afresh.
TEST_ONLY = "-test-only"
WHOLE_NAMES = (*RELEASES, *SELECTIONS)


def is_public(name: str) -> bool:
    return any(name.removesuffix(part) in WHOLE_NAMES for part in (SUBSET, TEST_ONLY))


def load_public(name: str) -> Dataset:
    whole = name.removesuffix(SUBSET).removesuffix(TEST_ONLY)
    release_name, selected = SELECTIONS.get(whole, (whole, None))
    release = RELEASES[release_name]
    if name.endswith(SUBSET):
        paths = _subset_files(release_name)
        train, test = _read(release, paths[:2]), _read(release, paths[2:])
    elif name.endswith(TEST_ONLY):
        train, test = _read_test(release, _obtain(whole, release_name, release.files[2:])).with_test()
    else:
        paths = _obtain(whole, release_name, release.files)
        test = _read_test(release, paths[2:])
        train = _read(release, paths[:2], release.train_count)
    if selected:
        labels = [release.class_names.index(class_name) for class_name in selected]
        train, test = train.only(labels), test.only(labels)
    class_names = selected or release.class_names
    notes = (
        () if name == whole else (f"{name} is part of {whole}: do not compare with published accuracies.",)
    )
    return Dataset(name, class_names, *train.with_validation(len(class_names)), test, notes)


def _roots() -> list[Path]:
    """Where to look. Downloads go to the last, so that LABCTL_DATA may be shared or read-only."""
    given = os.environ.get("LABCTL_DATA")
    return [*([Path(given).expanduser()] if given else []), home() / "data"]


def _find(folder: str, name: str) -> Path | None:
    """The file as it is published or unpacked, in our layout or in torchvision's."""
    layouts = (folder, folder.upper().replace("FASHION-", "Fashion") + "/raw")
    forms = (name.removesuffix(".gz"), name)
    paths = (root / layout / form for root in _roots() for layout in layouts for form in forms)
    return next((path for path in paths if path.is_file()), None)


def _subset_files(release_name: str) -> list[Path]:
    folder, names = release_name + SUBSET, RELEASES[release_name].files
    if missing := [name for name in names if not _find(folder, name)]:
        raise LabctlError(f"{_roots()[0] / folder} lacks {', '.join(missing)}. A subset is never downloaded.")
    return [path for name in names if (path := _find(folder, name))]


def _obtain(dataset: str, release_name: str, names: list[str]) -> list[Path]:
    release = RELEASES[release_name]
    downloads = _roots()[-1] / release.folder
    if missing := [name for name in names if not _find(release.folder, name)]:
        try:
            download(release, missing, downloads)
        except DownloadError as error:
            advice = (
                f"Get {', '.join(missing)} from {release.url} and put them in {_roots()[0] / release.folder}"
            )
            advice += (
                "."
                if len(_roots()) > 1
                else f", or in {release.folder} under a folder that LABCTL_DATA names."
            )
            if all(_find(release_name + SUBSET, name) for name in release.files):
                advice += f" To use the shortened files at hand instead, ask for {dataset}{SUBSET}."
            elif all(_find(release.folder, name) for name in release.files[2:]):
                advice += f" To split the test files at hand instead, ask for {dataset}{TEST_ONLY}."
            raise LabctlError(
                f"Dataset {dataset} is missing and was not downloaded ({error}). {advice}"
            ) from error
    return [_find(release.folder, name) or downloads / name for name in names]


def _read_test(release: Release, paths: list[Path]) -> Split:
    test = _read(release, paths, release.test_count)
    if release.test_labels_crc not in (None, zlib.crc32(test.labels.astype(np.uint8).tobytes())):
        raise LabctlError(f"{paths[1]} is not {release.folder}'s: other datasets use the same file names.")
    return test


def _read(release: Release, paths: list[Path], count: int | None = None) -> Split:
    images, labels = read_idx(paths[0]), read_idx(paths[1]).astype(np.int64) - release.first_label
    known = np.isin(labels, range(len(release.class_names))).all()
    if images.ndim != 3 or labels.shape != images.shape[:1] or not known:
        raise LabctlError(f"{paths[1]} does not hold the labels of {paths[0].name}.")
    if count not in (None, len(images)):
        raise LabctlError(
            f"{paths[0]} holds {len(images):,} images, but the published file has {count:,}. Put shortened "
            f"files in a folder named after the dataset with {SUBSET} added, and ask for that name."
        )
    return Split(np.ascontiguousarray(images.swapaxes(1, 2)) if release.transposed else images, labels)
