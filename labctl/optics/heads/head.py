"""What every head offers."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray


class Head(ABC):
    """Turns (images, detectors) readings, in any unit, into classes. Nothing else makes that decision."""

    # As it is stored.
    name: ClassVar[str]

    @abstractmethod
    def classify(self, readings: NDArray[np.floating]) -> NDArray[np.intp]:
        """Returns each image's class."""

    def is_right(self, readings: NDArray[np.floating], labels: NDArray[np.integer]) -> NDArray[np.bool_]:
        """Returns whether each image is put in the class that its label names."""
        return np.asarray(self.classify(readings) == labels)

    def accuracy(self, readings: NDArray[np.floating], labels: NDArray[np.integer]) -> float:
        """Returns the share of the images that are put in the right class."""
        return float(self.is_right(readings, labels).mean())

    def balanced_accuracy(self, readings: NDArray[np.floating], labels: NDArray[np.integer]) -> float | None:
        """Returns the mean of the classes' own accuracies, or None if the classes are even.

        Classes are even when their numbers of images differ by at most one, and the plain accuracy then says
        the same. A class with no image is left out.
        """
        classes = readings.shape[1]
        images = np.bincount(labels, minlength=classes)
        if images.max() - images.min() <= 1:
            return None
        right = np.bincount(labels[self.is_right(readings, labels)], minlength=classes)
        present = images > 0
        return float(np.mean(right[present] / images[present]))
