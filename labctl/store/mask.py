"""A trained network as the workspace keeps it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labctl.displayed import Displayed
from labctl.errors import LabctlError
from labctl.learning.datasets import Dataset, Split
from labctl.learning.roughness import displayed_roughness, roughness
from labctl.optics.geometry import Geometry
from labctl.optics.heads import Head, head_with
from labctl.optics.printing import layer_hash
from labctl.store.identity import mask_hash
from labctl.store.origin import AdaptedOrigin, Origin


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The images that a mask may be judged on, kept so that a lab PC needs no copy of the dataset."""

    dataset: str
    class_names: tuple[str, ...]
    validation: Split
    test: Split
    # Fingerprints of the training images, to refuse them in a measurement.
    trained_on: NDArray[np.uint64]
    # Where a user's own images lay. It stays in this workspace.
    path: str | None = None
    # 1 if labctl 0.1.0 took the fingerprints, having scaled a user's images by the whole dataset's range.
    # 2 if each image was scaled on its own.
    fingerprint_version: int = 1

    @classmethod
    def of(cls, dataset: Dataset) -> "HeldOut":
        """Returns what a mask that is trained on `dataset` keeps of it."""
        return cls(
            dataset=dataset.name,
            class_names=dataset.class_names,
            validation=dataset.validation,
            test=dataset.test,
            trained_on=dataset.train.fingerprints(),
            path=dataset.path,
            fingerprint_version=2,
        )

    def arrays(self) -> dict[str, Any]:
        """Returns the fingerprints, images and labels, by the names that they have in an npz file."""
        return {
            "trained_on": self.trained_on,
            "validation_images": self.validation.images,
            "validation_labels": self.validation.labels,
            "test_images": self.test.images,
            "test_labels": self.test.labels,
        }

    @property
    def source(self) -> str:
        """What `--dataset` takes to load the whole dataset again."""
        return self.path or self.dataset


@dataclass(frozen=True, eq=False)
class Mask(Displayed):
    """A network's phases and geometry, where it came from, and what its model reads for held-out images."""

    name: str
    phase_rad: NDArray[np.float32]  # (layers, rows, columns), with the layers of each pass in turn
    geometry: Geometry
    origin: Origin = field(default_factory=Origin)
    held_out: HeldOut | None = None
    # For "validation" and "test", the exact model's (images, detectors) readings, as shares of the input
    # light. An adapted mask carries those of the trained mask that it was made from.
    readings: dict[str, NDArray[np.float32]] = field(default_factory=dict)
    # The same for an adapted mask itself, in the twin that it was adapted through. 0.1.0 stored none.
    twin_readings: dict[str, NDArray[np.float32]] = field(default_factory=dict)
    # The head's and the nonlinearity's parameters, as `Geometry.electronics_shapes` lists them.
    electronics: dict[str, NDArray[np.float32]] = field(default_factory=dict)
    # The test accuracy that the same kind of head reaches behind flat masks. None for `head=max`.
    flat_accuracy: float | None = None
    # The validation accuracy that it loses on random tables with typical faults and no calibration. None if
    # it has no held-out images, is adapted, or was stored by labctl 0.1.0.
    typical_gap: float | None = None

    def __post_init__(self) -> None:
        expected = self.geometry.phase_shape
        if self.phase_rad.shape != expected:
            raise LabctlError(
                f"Mask {self.name} has phases of {self.phase_rad.shape}, but its geometry needs {expected}."
            )
        if bad := np.count_nonzero(~np.isfinite(self.phase_rad)):
            raise LabctlError(f"Mask {self.name} has NaN or infinite phases ({bad:,} of them).")
        phase = self.phase_rad.astype("<f4", order="C")
        phase.flags.writeable = False
        object.__setattr__(self, "phase_rad", phase)
        shapes = {name: values.shape for name, values in self.electronics.items()}
        if shapes != self.geometry.electronics_shapes:
            raise LabctlError(
                f"Mask {self.name} has the electronics {shapes or 'none'}, but head={self.geometry.head} and "
                f"passes={self.geometry.passes} need {self.geometry.electronics_shapes or 'none'}."
            )
        electronics = {name: values.astype("<f4", order="C") for name, values in self.electronics.items()}
        for name, values in electronics.items():
            if not np.isfinite(values).all():
                raise LabctlError(f"Mask {self.name} has NaN or infinite values in {name}.")
            values.flags.writeable = False
        object.__setattr__(self, "electronics", electronics)
        if self.adapted:
            # It starts as a copy of its parent, but it is made for one table.
            object.__setattr__(self, "typical_gap", None)

    @property
    def head(self) -> Head:
        """What turns the detectors' readings into a class."""
        return head_with(self.geometry.head, self.electronics)

    @property
    def electronics_size(self) -> int:
        """How many trained numbers the network applies behind its camera."""
        return sum(values.size for values in self.electronics.values())

    @cached_property
    def content_hash(self) -> str:
        """The SHA-256 of the phases, the geometry and the electronics, in hexadecimal."""
        return mask_hash(self.phase_rad, self.geometry, self.electronics)

    @cached_property
    def scores(self) -> dict[str, Any]:
        """The `accuracy`, `roughness`, `displayed_roughness` and `efficiency`, each None if it is not known.

        Accuracy, and efficiency, the share of the input light on the right detector, are for the test images
        in the mask's model. An adapted mask's model is its twin.
        """
        scores: dict[str, Any] = {
            "accuracy": None,
            "roughness": float(roughness(self.phase_rad)),
            "displayed_roughness": displayed_roughness(self.phase_rad),
            "efficiency": None,
        }
        readings = self._test_readings
        if self.held_out and readings is not None:
            labels = self.held_out.test.labels
            scores["accuracy"] = self.head.accuracy(readings, labels)
            scores["efficiency"] = float(self.head.signal(readings, labels).mean())
        elif isinstance(self.origin, AdaptedOrigin):
            scores["accuracy"] = self.origin.predicted_accuracy
        return scores

    @property
    def balanced_accuracy(self) -> float | None:
        """The mean of the classes' own accuracies on the test images. None if unknown or they are even."""
        if self.held_out is None or self._test_readings is None:
            return None
        return self.head.balanced_accuracy(self._test_readings, self.held_out.test.labels)

    @property
    def parent_accuracy(self) -> float | None:
        """For an adapted mask, the test accuracy in the nominal model of the mask that it was made from."""
        if not self.adapted or self.held_out is None or "test" not in self.readings:
            return None
        return self.parent_head.accuracy(self.readings["test"], self.held_out.test.labels)

    @property
    def parent_head(self) -> Head:
        """The head that goes with `readings`. Adapting retrains the head, so its origin keeps this one."""
        if isinstance(self.origin, AdaptedOrigin) and self.origin.parent_head:
            return head_with(
                self.geometry.head,
                {name: np.array(values) for name, values in self.origin.parent_head.items()},
            )
        return self.head

    @property
    def figures(self) -> dict[str, Any]:
        """The `scores` with the other accuracies, the head's size and the typical gap, for `--json`."""
        return {
            **self.scores,
            "balanced_accuracy": self.balanced_accuracy,
            "parent_accuracy": self.parent_accuracy,
            "head_size": self.electronics_size,
            "flat_accuracy": self.flat_accuracy,
            "typical_gap": self.typical_gap,
        }

    @property
    def adapted(self) -> bool:
        """Whether it was retrained through the twin of one table, and works only there."""
        return isinstance(self.origin, AdaptedOrigin)

    def arrays(self) -> dict[str, Any]:
        """Returns the phases, the electronics and the readings, by their names in an npz file."""
        arrays = {"phase": self.phase_rad, **self.electronics}
        arrays |= {f"{split}_readings": each for split, each in self.readings.items()}
        return arrays | {f"{split}_twin_readings": each for split, each in self.twin_readings.items()}

    def layer_hash(self, layer: int) -> str:
        """Returns the hash by which a bench file names a print of this layer, counted from 0."""
        return layer_hash(self.phase_rad[layer])

    @property
    def _test_readings(self) -> NDArray[np.float32] | None:
        readings = self.twin_readings if self.adapted else self.readings
        return readings.get("test")
