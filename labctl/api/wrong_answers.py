"""Tracing a measurement's wrong answers back to their images, the model's light and the camera's frames."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from labctl.api.output_planes import output_planes
from labctl.devices.config import BenchConfig
from labctl.errors import LabctlError
from labctl.learning.datasets import Dataset
from labctl.measuring.images import draw_sample
from labctl.measuring.wrong_answer import WrongAnswer
from labctl.store.catalogue import list_masks
from labctl.store.frames import SavedFrames, has_frames, load_frames
from labctl.store.mask import Mask
from labctl.store.masks import load_mask
from labctl.store.measurement import Measurement
from labctl.store.measurements import load_measurement

# The model's light is computed for this many images at a time.
ANSWERS_AT_ONCE = 120


def wrong_answers(
    measurement: Measurement | int | str,
    most: int | None = None,
    *,
    dataset: str | Path | Dataset | None = None,
) -> Iterator[WrongAnswer]:
    """Yields the images that the bench got wrong, beginning with those that the model gets right.

    Each has its input, the model's output plane, and the camera's frame if the measurement saved it. No bench
    is opened. The model's light is computed again, which loads torch.

    Args:
        measurement: A measurement, or the `id` or `uid` of a stored one.
        most: How many to yield at most. None means all.
        dataset: Where the dataset that was given to `measure` is now, if it has moved.

    Raises:
        LabctlError: There is no such measurement, its frames are damaged, or `dataset` has other images.

    Example:
        >>> [answer.name for answer in labctl.wrong_answers(7, 2)]
        ['test/cat/0412.png', 'test/dog/0077.png']
    """
    if not isinstance(measurement, Measurement):
        measurement = load_measurement(measurement)
    if most is not None and most < 0:
        raise LabctlError(f"The number of wrong answers must be 0 or more, not {most}.")
    positions = measurement.wrong_positions[:most].tolist()
    with ExitStack() as stack:
        frames = stack.enter_context(load_frames(measurement)) if has_frames(measurement) else None
        tracer = _Tracer(measurement, frames, dataset)
        for start in range(0, len(positions), ANSWERS_AT_ONCE):
            yield from tracer.answers(positions[start : start + ANSWERS_AT_ONCE])


class _Tracer:
    """Gathers the pictures of one measurement's wrong answers, and a note for each kind that is missing."""

    def __init__(
        self, measurement: Measurement, frames: SavedFrames | None, dataset: str | Path | Dataset | None
    ) -> None:
        self._measurement = measurement
        self._frames = frames
        self._dataset = dataset
        self._notes: list[str] = []

    def answers(self, positions: Sequence[int]) -> Iterator[WrongAnswer]:
        measurement = self._measurement
        images = self._images(positions)
        planes = None if images is None else self._planes(images)
        in_model = measurement.sim_predictions
        on_bench = measurement.bench_predictions
        for index, position in enumerate(positions):
            notes = list(dict.fromkeys(self._notes))
            frame = None
            if self._frames is not None and position in self._frames:
                frame = self._frames.frame(position)
            else:
                notes.append(self._why_no_frame())
            yield WrongAnswer(
                position=position,
                name=measurement.image_name(position),
                label=int(measurement.labels[position]),
                sim_prediction=int(in_model[position]),
                bench_prediction=int(on_bench[position]),
                image=None if images is None else images[index],
                model_plane=None if planes is None else planes[index],
                frame=frame,
                notes=tuple(notes),
            )

    def _why_no_frame(self) -> str:
        if self._frames is not None:
            return "Some of the camera's frames were over the limit, and were not saved."
        if self._measurement.imported:
            return "The readings were imported, so there are no camera frames."
        return "The camera's frames were not saved. To see them, measure with --save-frames wrong."

    @cached_property
    def _mask(self) -> Mask | None:
        try:
            return _mask_of(self._measurement)
        except LabctlError as error:
            self._notes.append(f"The model's light cannot be drawn. {error}")
            return None

    def _images(self, positions: Sequence[int]) -> NDArray[np.uint8] | None:
        frames = self._frames
        if frames is not None and all(position in frames for position in positions):
            return np.array([frames.input(position) for position in positions])
        return None if self._all_images is None else self._all_images[list(positions)]

    @cached_property
    def _all_images(self) -> NDArray[np.uint8] | None:
        if self._mask is None:
            self._notes.append("The inputs cannot be drawn either, because they are found through the mask.")
            return None
        try:
            return _images_of(self._measurement, self._mask, self._dataset)
        except LabctlError as error:
            if self._dataset is not None:
                raise
            self._notes.append(f"The inputs cannot be drawn. {error} Say where they are with --dataset.")
            return None

    def _planes(self, images: NDArray[np.uint8]) -> NDArray[np.float32] | None:
        if self._mask is None:
            return None
        try:
            return _model_planes(self._measurement, self._mask, images)
        except LabctlError as error:
            self._notes.append(f"The model's light cannot be drawn. {error}")
            return None


def _mask_of(measurement: Measurement) -> Mask:
    """Finds the mask by its hash, since its name may have passed to another."""
    records = [record for record in list_masks() if record.get("content_hash") == measurement.mask_hash]
    if not records:
        raise LabctlError(f"Mask {measurement.mask} is not in this workspace.")
    # Masks with the same phases may carry different images.
    names = [record["name"] for record in records]
    return load_mask(measurement.mask if measurement.mask in names else names[0])


def _images_of(
    measurement: Measurement, mask: Mask, dataset: str | Path | Dataset | None
) -> NDArray[np.uint8]:
    """Returns the measurement's images in their order, once their hash has shown that they are the same."""
    provenance = measurement.provenance
    if dataset is None and mask.held_out and mask.held_out.dataset == measurement.dataset:
        own = getattr(mask.held_out, measurement.split).images
        if measurement.image_indices.max() < len(own) and _are_its_images(
            own[measurement.image_indices], measurement
        ):
            return np.asarray(own[measurement.image_indices])
    source = dataset or provenance.get("dataset_path") or measurement.dataset
    images = draw_sample(
        mask, source, measurement.split, measurement.images, provenance["sample_seed"]
    ).split.images
    if not _are_its_images(images, measurement):
        raise LabctlError(f"The dataset no longer holds just the images of measurement {measurement.id}.")
    return images


def _are_its_images(images: NDArray[np.uint8], measurement: Measurement) -> bool:
    return bool(hashlib.sha256(images.tobytes()).hexdigest() == measurement.provenance["images_sha256"])


def _model_planes(measurement: Measurement, mask: Mask, images: NDArray[np.uint8]) -> NDArray[np.float32]:
    if measurement.compared_with == "parent":
        raise LabctlError("labctl 0.1.0 compared this adapted mask with its parent. Measure it again.")
    config = None
    if mask.adapted and "bench" in measurement.provenance:
        config = BenchConfig.parse(measurement.provenance["bench"], f"measurement {measurement.id}")
    return output_planes(mask, images, config)
