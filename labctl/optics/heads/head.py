"""What every head offers. A head's arithmetic works on NumPy arrays and on torch tensors alike."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

# The numbers, by name, that a network applies after its camera: NumPy arrays, or tensors while it trains.
Electronics = Mapping[str, Any]
TINY = 1e-20


@dataclass(frozen=True, eq=False)
class Head(ABC):
    """Turns (images, detectors) readings, in any unit, into classes. Nothing else makes that decision.

    Attributes:
        parameters: Its trained numbers, with the names and shapes of `parameter_shapes`.
    """

    # As it is stored and typed.
    name: ClassVar[str]
    # None if the number of detectors does not depend on that of the classes.
    detectors_a_class: ClassVar[int | None]
    # Whether the scores are powers of light, whose ratios matter. Otherwise their differences do.
    scores_are_powers: ClassVar[bool] = False

    parameters: Electronics = field(default_factory=dict)

    @staticmethod
    def parameter_shapes(classes: int, detectors: int) -> dict[str, tuple[int, ...]]:
        """Returns the shape of each trained parameter, by its name."""
        return {}

    @abstractmethod
    def scores(self, readings: Any) -> Any:
        """Returns (images, classes) scores, of which each image's highest names its class."""

    def signal(self, readings: Any, labels: Any) -> Any:
        """Returns, for each image, the light that speaks for the class of its label."""
        return readings[np.arange(len(labels)), labels]

    def contrast(self, readings: NDArray[np.floating], labels: NDArray[np.integer]) -> float | None:
        """Returns the right detector's mean share of the detected light, or None if no detector is right."""
        if self.detectors_a_class is None:
            return None
        # Noise can take a reading below the dark level, and a blank image has no light to share.
        lit = np.maximum(readings, np.finfo(np.float32).tiny)
        return float((self.signal(lit, labels) / lit.sum(axis=1)).mean())

    @property
    def size(self) -> int:
        """How many trained numbers it has."""
        return sum(int(np.prod(values.shape)) for values in self.parameters.values())

    def classify(self, readings: NDArray[np.floating]) -> NDArray[np.intp]:
        """Returns each image's class."""
        return np.asarray(self.scores(readings).argmax(axis=1))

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
        classes = self.scores(readings[:1]).shape[1]
        images = np.bincount(labels, minlength=classes)
        if images.max() - images.min() <= 1:
            return None
        right = np.bincount(labels[self.is_right(readings, labels)], minlength=classes)
        present = images > 0
        return float(np.mean(right[present] / images[present]))


def relative_amplitudes(readings: Any) -> Any:
    """Returns the root of each of (images, detectors) readings over its image's mean.

    A small floor keeps a dark detector's noise, and its gradient, from being magnified.
    """
    lit = readings.clip(min=0)
    return (lit * (1 / (lit.mean(1)[:, None] + TINY)) + 0.01) ** 0.5
