"""Datasets by name or path. Nothing here imports torch."""

from labctl.learning.datasets.dataset import Dataset, Split
from labctl.learning.datasets.loading import load_dataset

__all__ = ["Dataset", "Split", "load_dataset"]
