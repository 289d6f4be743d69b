"""Finds the dataset that a name or a path means."""

from importlib.resources import files
from pathlib import Path

import numpy as np

from labctl.errors import LabctlError, did_you_mean
from labctl.learning.datasets.dataset import Dataset, Split
from labctl.learning.datasets.folder import load_folder
from labctl.learning.datasets.npz import load_npz
from labctl.learning.datasets.public import WHOLE_NAMES, is_public, load_public


def load_dataset(source: str | Path) -> Dataset:
    """A name wins over a folder of that name, which "./mnist" or a Path reaches."""
    name = source.lower() if isinstance(source, str) else ""
    if name == "demo":
        return _demo_digits()
    if is_public(name):
        return load_public(name)
    path = Path(source).expanduser()
    if source and path.is_dir():
        return load_folder(path.resolve())
    if path.is_file():
        return load_npz(path.resolve())
    suggestion = did_you_mean(str(source), ["demo", *WHOLE_NAMES])
    raise LabctlError(f"No dataset, npz file or folder is called {str(source)!r}.{suggestion}")


def _demo_digits() -> Dataset:
    with (files(__package__) / "demo_digits.npz").open("rb") as file, np.load(file) as arrays:
        train, validation, test = [
            Split(arrays[f"{split}_images"], arrays[f"{split}_labels"].astype(np.int64))
            for split in ("train", "validation", "test")
        ]
    return Dataset("demo", tuple("0123456789"), train, validation, test)
