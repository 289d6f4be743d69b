"""Whether one mask classifies better than another, judged on the same images."""

import hashlib
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from labctl.bench_labels import bench_label
from labctl.errors import LabctlError
from labctl.learning.datasets.dataset import fingerprints_of
from labctl.measuring.gap import paired_interval
from labctl.store.mask import Mask
from labctl.store.masks import load_mask
from labctl.store.measurement import Measurement
from labctl.store.measurements import load_measurement, measurements_of


@dataclass(frozen=True, kw_only=True)
class PairedDifference:
    """Two masks' accuracies on the same test images, as fractions.

    Attributes:
        bench: The bench that both were measured on. None stands for their models.
        simulated: Whether the figures come from a model or a simulated bench.
        corrections: The level of correction of both measurements, or None.
        measurements: The ids of the two measurements, or None.
        dataset: Where the images come from.
        images: How many images both masks were judged on.
        first_accuracy: The first mask's accuracy on them.
        second_accuracy: The second mask's.
        difference: The first accuracy minus the second.
        interval: The 95 % interval of the difference, for the draw of the images.
        only_first_right: How many images the first mask got right and the second wrong.
        only_second_right: The reverse.
    """

    bench: str | None = None
    simulated: bool = True
    corrections: str | None = None
    measurements: tuple[int | None, int | None] | None = None
    dataset: str
    images: int
    first_accuracy: float
    second_accuracy: float
    difference: float
    interval: tuple[float, float]
    only_first_right: int
    only_second_right: int


@dataclass(frozen=True)
class MaskComparison:
    """The names of two masks, their difference wherever both were judged, and what a reader should know."""

    first: str
    second: str
    differences: list[PairedDifference]
    notes: list[str]


class _Answers(NamedTuple):
    """For each image: a number that identifies it, its class's name, and whether a mask got it right."""

    images: NDArray[np.uint64]
    classes: NDArray[np.str_]
    right: NDArray[np.bool_]


def compare_masks(first: str, second: str) -> MaskComparison:
    """Compares two stored masks image by image, from what is stored. It uses no bench, and no torch.

    They are compared in their models, on the test images that both hold out. An adapted mask's model is its
    twin. They are also compared on each bench, dataset and level of correction at which both were measured,
    by the newest measurement of each.

    Raises:
        LabctlError: A mask is unknown, both names are one mask's, or the two share no test image.

    Example:
        >>> labctl.compare_masks("smooth", "plain").differences[0].interval
    """
    masks = (load_mask(first), load_mask(second))
    if masks[0].name == masks[1].name:
        raise LabctlError(f"Both names are those of mask {masks[0].name}. Give two masks to compare.")
    comparison = MaskComparison(masks[0].name, masks[1].name, differences=[], notes=[])
    _compare_in_models(*masks, comparison)
    _compare_on_benches(*masks, comparison)
    if not comparison.differences:
        raise LabctlError(
            f"Masks {masks[0].name} and {masks[1].name} cannot be compared. {' '.join(comparison.notes)}"
        )
    return comparison


def _compare_in_models(first: Mask, second: Mask, comparison: MaskComparison) -> None:
    answers = []
    for mask in (first, second):
        readings = (mask.twin_readings if mask.adapted else mask.readings).get("test")
        if mask.held_out is None or readings is None:
            comparison.notes.append(f"Mask {mask.name} has no test images with readings of its own model.")
            return
        test = mask.held_out.test
        images = fingerprints_of(test.images)
        classes = np.array(mask.held_out.class_names)[test.labels]
        right = mask.head.is_right(readings, test.labels)
        unseen = ~np.isin(images, mask.held_out.trained_on)
        answers.append(_Answers(images[unseen], classes[unseen], right[unseen]))
        dataset = mask.held_out.dataset
    difference = _paired(answers[0], answers[1], dataset)
    if difference is None:
        comparison.notes.append("Their test images have none in common.")
        return
    comparison.differences.append(difference)
    for mask in (first, second):
        if mask.adapted:
            comparison.notes.append(f"Mask {mask.name} is adapted, so its model is the twin of its table.")


def _compare_on_benches(first: Mask, second: Mask, comparison: MaskComparison) -> None:
    newest_of_first = _newest_measurements(first)
    newest_of_second = _newest_measurements(second)
    shared = [conditions for conditions in newest_of_first if conditions in newest_of_second]
    if not shared:
        comparison.notes.append(
            "They have not both been measured on one bench, with the same dataset and corrections."
        )
    for conditions in shared:
        one = load_measurement(newest_of_first[conditions])
        other = load_measurement(newest_of_second[conditions])
        both = f"Measurements {one.id} and {other.id}, on {bench_label(one.bench, one.simulated)},"
        difference = _paired_measurements(first, one, second, other)
        if difference is None:
            comparison.notes.append(f"{both} are of different images. Measure both with the same options.")
            continue
        comparison.differences.append(difference)
        if one.calibration != other.calibration and one.corrections != "none":
            comparison.notes.append(f"{both} had different calibrations, which adds to their difference.")
        if one.drifted or other.drifted:
            comparison.notes.append(f"{both} may differ because the table had drifted.")


def _newest_measurements(mask: Mask) -> dict[tuple[str, bool, str, str], str]:
    """Returns the uid of the newest test measurement for each bench, level of correction and dataset."""
    newest = {}
    for each in sorted(measurements_of(mask.name, mask.content_hash), key=lambda each: each.taken_at):
        if each.split == "test":
            newest[each.bench.casefold(), each.simulated, each.corrections, each.dataset] = str(each.uid)
    return newest


def _paired_measurements(
    first: Mask, one: Measurement, second: Mask, other: Measurement
) -> PairedDifference | None:
    images_hash = one.provenance.get("images_sha256")
    is_same_sample = images_hash is not None and images_hash == other.provenance.get("images_sha256")
    answers = []
    for mask, measurement in ((first, one), (second, other)):
        images = np.arange(measurement.images, dtype=np.uint64)
        known = images if is_same_sample else _fingerprints(mask, measurement)
        if known is None:
            return None
        classes = np.array(measurement.class_names)[measurement.labels]
        right = measurement.head.is_right(measurement.bench_readings, measurement.labels)
        answers.append(_Answers(known, classes, right))
    difference = _paired(answers[0], answers[1], one.dataset)
    if difference is None:
        return None
    return replace(
        difference,
        bench=one.bench,
        simulated=one.simulated,
        corrections=one.corrections,
        measurements=(one.id, other.id),
    )


def _fingerprints(mask: Mask, measurement: Measurement) -> NDArray[np.uint64] | None:
    """Returns a hash of each measured image, if they are the mask's own. No other images are stored."""
    if mask.held_out is None or measurement.image_indices.max() >= len(mask.held_out.test):
        return None
    images = mask.held_out.test.images[measurement.image_indices]
    if hashlib.sha256(images.tobytes()).hexdigest() != measurement.provenance.get("images_sha256"):
        return None
    return fingerprints_of(images)


def _paired(first: _Answers, second: _Answers, dataset: str) -> PairedDifference | None:
    """Compares the answers for the images that both have, under the same class. None if there are none."""
    in_first = np.arange(len(first.images))
    in_second = in_first
    if not np.array_equal(first.images, second.images):
        _, in_first, in_second = np.intersect1d(first.images, second.images, return_indices=True)
    same_class = first.classes[in_first] == second.classes[in_second]
    first_right = first.right[in_first[same_class]]
    second_right = second.right[in_second[same_class]]
    if not len(first_right):
        return None
    only_first = int(np.count_nonzero(first_right & ~second_right))
    only_second = int(np.count_nonzero(second_right & ~first_right))
    return PairedDifference(
        dataset=dataset,
        images=len(first_right),
        first_accuracy=float(first_right.mean()),
        second_accuracy=float(second_right.mean()),
        difference=(only_first - only_second) / len(first_right),
        interval=paired_interval(first_right, second_right),
        only_first_right=only_first,
        only_second_right=only_second,
    )
