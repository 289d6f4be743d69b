"""A trained network as the workspace keeps it."""

import hashlib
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
from labctl.optics.printing import layer_hash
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

    @classmethod
    def of(cls, dataset: Dataset) -> "HeldOut":
        trained_on = dataset.train.fingerprints()
        return cls(
            dataset.name, dataset.class_names, dataset.validation, dataset.test, trained_on, dataset.path
        )

    @property
    def source(self) -> str:
        """What --dataset takes to load it again."""
        return self.path or self.dataset


@dataclass(frozen=True, eq=False)
class Mask(Displayed):
    name: str
    phase_rad: NDArray[np.float32]  # (layers, rows, columns)
    geometry: Geometry
    origin: Origin = field(default_factory=Origin)
    held_out: HeldOut | None = None
    # For "validation" and "test", the exact model's (images, classes) readings, as shares of the input light.
    readings: dict[str, NDArray[np.float32]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        expected = (self.geometry.layers, *self.geometry.shape)
        if self.phase_rad.shape != expected:
            raise LabctlError(
                f"Mask {self.name} has phases of {self.phase_rad.shape}, but its geometry needs {expected}."
            )
        if bad := np.count_nonzero(~np.isfinite(self.phase_rad)):
            raise LabctlError(f"Mask {self.name} has NaN or infinite phases ({bad:,} of them).")
        phase = self.phase_rad.astype("<f4", order="C")
        phase.flags.writeable = False
        object.__setattr__(self, "phase_rad", phase)

    @cached_property
    def content_hash(self) -> str:
        """Of the phases and the geometry. Defaults are left out, so a new setting changes no old hash."""
        geometry = self.geometry.model_dump_json(exclude_defaults=True)
        return hashlib.sha256(geometry.encode() + self.phase_rad.tobytes()).hexdigest()

    @cached_property
    def scores(self) -> dict[str, Any]:
        """Accuracy, and the share of the input light on the right detector, are for the test images."""
        accuracy = efficiency = None
        if self.held_out and "test" in self.readings:
            readings, labels = self.readings["test"], self.held_out.test.labels
            accuracy = float(np.mean(readings.argmax(axis=1) == labels))
            efficiency = float(readings[np.arange(len(labels)), labels].mean())
        return {
            "accuracy": accuracy,
            "roughness": float(roughness(self.phase_rad)),
            "displayed_roughness": displayed_roughness(self.phase_rad),
            "efficiency": efficiency,
        }

    @property
    def adapted(self) -> bool:
        """Whether it was made for one table. Its `readings`, and so its accuracy, are then its parent's."""
        return isinstance(self.origin, AdaptedOrigin)

    def layer_hash(self, layer: int) -> str:
        return layer_hash(self.phase_rad[layer])
