"""Accuracy from detector readings, plain and balanced over the classes."""

import numpy as np
from numpy.typing import NDArray


def accuracy(readings: NDArray[np.floating], labels: NDArray[np.integer]) -> float:
    """Returns the share of images whose brightest detector is their label's.

    `readings` is (images, classes), in any unit, and `labels` is (images,).
    """
    return float(np.mean(readings.argmax(axis=1) == labels))


def balanced_accuracy(readings: NDArray[np.floating], labels: NDArray[np.integer]) -> float | None:
    """Returns the mean of the classes' own accuracies, or None if the classes are even.

    `readings` is (images, classes) and `labels` is (images,). Classes are even when their numbers of images
    differ by at most one, and the plain accuracy then says the same. A class with no image is left out.
    """
    classes = readings.shape[1]
    images = np.bincount(labels, minlength=classes)
    if images.max() - images.min() <= 1:
        return None
    right = np.bincount(labels[readings.argmax(axis=1) == labels], minlength=classes)
    present = images > 0
    return float(np.mean(right[present] / images[present]))
