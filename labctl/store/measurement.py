"""One run of a mask on a bench, as the workspace keeps it."""

from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from labctl.displayed import Displayed
from labctl.optics.heads import DEFAULT_HEAD, Head, head_with

# At this relative change of the reference frames, a layer has moved by about a tenth of a neuron.
DRIFT_LIMIT = 0.06
# The `corrections` of a measurement whose readings came from a file, so that it is never grouped with others.
IMPORTED = "imported"

ComparedWith = Literal["model", "twin", "parent"]


@dataclass(frozen=True, eq=False, kw_only=True)
class MeasurementSummary:
    """The figures of one measurement. Accuracies and shares are fractions, and `sim` means in the model."""

    # Both are None until it is stored. An id is a number in one file. A uid never recurs, in any workspace.
    id: int | None = None
    uid: str | None = None
    taken_at: str  # ISO 8601, UTC
    mask: str
    mask_hash: str
    bench: str
    simulated: bool
    # The calibrated corrections that were in use. Gaps at different levels are different quantities.
    corrections: str
    # The id of the bench's calibration, and how far reference frames had moved from that calibration's.
    calibration: str | None
    drift: float | None
    # An adapted mask was made for this table's faults, so its roughness says nothing of its gap.
    adapted: bool
    # Whose the `sim` figures are. An adapted mask's model is its twin; labctl 0.1.0 used its parent.
    compared_with: ComparedWith = "model"
    dataset: str
    # "validation" marks the check that a deploy makes.
    split: Literal["validation", "test"]
    images: int
    sim_accuracy: float
    bench_accuracy: float
    gap: float
    gap_interval: tuple[float, float]
    # For an adapted mask, the accuracy in the nominal model of the mask that it was made from, if known.
    parent_accuracy: float | None = None
    # The mean of the classes' own accuracies. None where the classes are even.
    sim_balanced_accuracy: float | None = None
    bench_balanced_accuracy: float | None = None
    roughness: float
    displayed_roughness: float
    # In the model, the share of the input light that reaches the right detector.
    efficiency: float
    # The right detector's share of the light on all detectors, which a camera can measure too. A
    # linear head has no right detector, so it has None here, and all its bins count in the two beside.
    sim_contrast: float | None
    bench_contrast: float | None
    # The right detector's mean reading. It compares masks on one bench at one laser power.
    # Imported readings have neither this nor an exposure. With passes, both are the last one's.
    bench_signal_counts_per_s: float | None
    exposure_s: float | None
    # Images that were saturated or dark at first, that stayed dark, and that the mask was trained on.
    retaken_images: int
    dark_images: int
    excluded_images: int
    frames: int
    seconds: float

    @property
    def drifted(self) -> bool:
        """Whether the table had moved from its calibration by enough to need a refresh."""
        return (self.drift or 0) > DRIFT_LIMIT

    @property
    def imported(self) -> bool:
        """Whether its readings were taken elsewhere, and came from a file."""
        return self.corrections == IMPORTED

    def summary(self) -> dict[str, Any]:
        """Returns the figures by name, as `measurements list --json` prints them."""
        return {field.name: getattr(self, field.name) for field in fields(MeasurementSummary)}


@dataclass(frozen=True, eq=False, kw_only=True)
class Measurement(MeasurementSummary, Displayed):
    """A measurement's figures, with every image's readings in the model and on the bench."""

    class_names: tuple[str, ...]
    # The bench's settings, its devices' identities, seeds and versions.
    provenance: dict[str, Any]
    # One row for each image, in the order shown.
    image_indices: NDArray[np.int64]
    labels: NDArray[np.int64]
    sim_readings: NDArray[np.float32]  # shares of the input light
    bench_readings: NDArray[np.float32]  # counts a second above dark, at a steady laser power
    exposures_s: NDArray[np.float32]
    powers_w: NDArray[np.float32]  # NaN without a meter

    @property
    def table_checks(self) -> dict[str, Any]:
        """What the checks of the table found during the run. Empty for a measurement of labctl 0.1.0."""
        return dict(self.provenance.get("checks", {}))

    @property
    def head(self) -> Head:
        """What turned the readings into classes."""
        stored = self.provenance.get("head_parameters", {})
        parameters = {name: np.array(values, np.float32) for name, values in stored.items()}
        return head_with(self.provenance.get("head", DEFAULT_HEAD.name), parameters)

    @property
    def passes(self) -> int:
        """How many times each image went through the table."""
        return int(self.provenance.get("geometry", {}).get("passes", 1))

    @property
    def head_size(self) -> int:
        """How many trained numbers the network applied behind its camera."""
        return int(self.provenance.get("head_size", 0))

    @property
    def flat_accuracy(self) -> float | None:
        """The test accuracy, in the model, of the same kind of head behind flat masks, if that is known."""
        accuracy: float | None = self.provenance.get("flat_accuracy")
        return accuracy

    @property
    def image_files(self) -> list[str] | None:
        """Each image's file, below its dataset's folder. None if the images did not come from a folder."""
        files: list[str] | None = self.provenance.get("image_files")
        return files

    @property
    def wrong_positions(self) -> NDArray[np.intp]:
        """The positions of the bench's wrong answers. Images that the model gets right come first."""
        wrong = np.flatnonzero(self.bench_predictions != self.labels)
        is_wrong_in_model = (self.sim_predictions != self.labels)[wrong]
        return wrong[np.argsort(is_wrong_in_model, kind="stable")]

    @property
    def sim_predictions(self) -> NDArray[np.intp]:
        """The (images,) classes that the model gives."""
        return self.head.classify(self.sim_readings)

    @property
    def bench_predictions(self) -> NDArray[np.intp]:
        """The (images,) classes that the bench gives."""
        return self.head.classify(self.bench_readings)

    @property
    def agreement(self) -> float:
        """The share of images that the bench classes as the model does, rightly or not."""
        return float(np.mean(self.sim_predictions == self.bench_predictions))

    @property
    def sim_confusion(self) -> NDArray[np.intp]:
        """Counts of images in the model, laid out as `bench_confusion` is."""
        return self._confusion(self.sim_predictions)

    @property
    def bench_confusion(self) -> NDArray[np.intp]:
        """Counts of images: a row for each true class, a column for each prediction."""
        return self._confusion(self.bench_predictions)

    def image_name(self, position: int) -> str:
        """Returns the file of the image at a position in the measurement, or else its place in its split."""
        if self.image_files:
            return self.image_files[position]
        return f"{self.split} image {self.image_indices[position]}"

    def report(self) -> dict[str, Any]:
        """Returns the figures and the confusion matrices by name, as `measure --json` prints them."""
        return {
            **self.summary(),
            "agreement": self.agreement,
            "passes": self.passes,
            "head": self.head.name,
            "head_size": self.head_size,
            "flat_accuracy": self.flat_accuracy,
            "class_names": self.class_names,
            "sim_confusion": self.sim_confusion.tolist(),
            "bench_confusion": self.bench_confusion.tolist(),
        }

    def _confusion(self, predictions: NDArray[np.intp]) -> NDArray[np.intp]:
        classes = len(self.class_names)
        return np.bincount(self.labels * classes + predictions, minlength=classes**2).reshape(
            classes, classes
        )


@dataclass(frozen=True, eq=False)
class Example:
    """One of the checked images, and the whole camera frame that it gave."""

    image: NDArray[np.uint8]
    label: int
    counts: NDArray[Any]
    saturation_level: int
    # (detectors, 4, 2): the (row, column) of each detector's corners on the sensor, in order around it.
    detector_corners_px: NDArray[np.float64]


@dataclass(frozen=True, eq=False, kw_only=True)
class Deployment(Measurement):
    """The check that follows a deploy, with what the panels show and one whole camera frame."""

    # (layers, rows, columns), after offset, wrapping and quantisation, with the layers of each pass in turn.
    displayed_phase_rad: NDArray[np.float32]
    example: Example
