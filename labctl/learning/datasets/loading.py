"""Finds the dataset that a name or a path means."""

from importlib.resources import files
from pathlib import Path

import numpy as np

from labctl.errors import LabctlError, did_you_mean
from labctl.learning.datasets.dataset import Dataset, Split
from labctl.learning.datasets.public import WHOLE_NAMES, is_public, load_public


def load_dataset(source: str | Path) -> Dataset:
    if source == "demo":
        return _demo_digits()
    if isinstance(source, str) and is_public(source.lower()):
        return load_public(source.lower())
    raise LabctlError(
        f"No dataset is called {str(source)!r}.{did_you_mean(str(source), ['demo', *WHOLE_NAMES])}"
    )


def _demo_digits() -> Dataset:
    with (files(__package__) / "demo_digits.npz").open("rb") as file, np.load(file) as arrays:
        splits = [
            Split(arrays[f"{split}_images"], arrays[f"{split}_labels"].astype(np.int64))
            for split in ("train", "validation", "test")
        ]
    return Dataset("demo", tuple("0123456789"), *splits)
