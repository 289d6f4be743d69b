"""Finds the dataset that a name or a path means."""

from importlib.resources import files
from pathlib import Path

import numpy as np

from labctl.errors import LabctlError, did_you_mean
from labctl.learning.datasets.dataset import Dataset, Split
from labctl.learning.datasets.folder import read_folder
from labctl.learning.datasets.npz import read_npz
from labctl.learning.datasets.own import Splitter, assemble
from labctl.learning.datasets.public import WHOLE_NAMES, is_public, load_public
from labctl.learning.datasets.splitting import split_by_fingerprint, split_by_position

DEMO = "demo"


def load_dataset(source: str | Path) -> Dataset:
    """Loads labelled images, split into training, validation and test images.

    Args:
        source: The name of a public dataset, such as "mnist", "fashion-mnist", "kmnist" or
            "emnist-balanced", which is downloaded if it is missing; "demo", for 5,000 digits that come with
            labctl; a folder with a subfolder of pictures for each class; or an npz file with arrays called
            `images` and `labels`. A name wins over a folder of that name, which "./mnist" or a Path reaches.

    Returns:
        A Dataset. Its `train`, `validation` and `test` each have `images`, as (count, height, width) grey
        levels from 0 to 255, and `labels`, which index its `class_names`. Its `notes` say what was changed
        or left out. The splits are the same on every run.

    Raises:
        LabctlError: The source is missing, damaged, ambiguous or too large, or a class has too few images
            to appear in every split.

    Example:
        >>> load_dataset("demo").train.images.shape
        (3500, 28, 28)
    """
    return _load(source, split_by_fingerprint)


def load_with_former_split(source: str | Path) -> Dataset:
    """Loads a dataset as `load_dataset` does, but splits a user's images as labctl 0.1.0 did.

    A campaign that was started by that version goes on with the split that it began with.
    """
    return _load(source, split_by_position)


def as_dataset(source: str | Path | Dataset) -> Dataset:
    """Returns `source` if it is a Dataset, and otherwise loads it with `load_dataset`."""
    if isinstance(source, Dataset):
        return source
    return load_dataset(source)


def _load(source: str | Path, splitter: Splitter) -> Dataset:
    name = source.lower() if isinstance(source, str) else ""
    if name == DEMO:
        return _demo_digits()
    if is_public(name):
        return load_public(name)
    path = Path(source).expanduser()
    if source and path.is_dir():
        return assemble(read_folder(path.resolve()), splitter)
    if path.is_file():
        return assemble(read_npz(path.resolve()), splitter)
    suggestion = did_you_mean(str(source), [DEMO, *WHOLE_NAMES])
    raise LabctlError(f"No dataset, npz file or folder is called {str(source)!r}.{suggestion}")


def _demo_digits() -> Dataset:
    splits = []
    with (files(__package__) / "demo_digits.npz").open("rb") as file, np.load(file) as arrays:
        for role in ("train", "validation", "test"):
            splits.append(Split(arrays[f"{role}_images"], arrays[f"{role}_labels"].astype(np.int64)))
    train, validation, test = splits
    return Dataset(DEMO, tuple("0123456789"), train, validation, test)
