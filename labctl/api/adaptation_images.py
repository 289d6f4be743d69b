"""The images that an existing mask is given: to be adapted on, or to be judged on after an import."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from labctl.api.scoring import scored_mask, with_flat_accuracy
from labctl.errors import LabctlError
from labctl.learning.datasets import Dataset, Split, load_dataset
from labctl.learning.datasets.loading import as_dataset
from labctl.measuring.matching import match_dataset, require_detectors
from labctl.store.mask import HeldOut, Mask


def with_training_images(mask: Mask, dataset: str | Path | Dataset | None) -> tuple[Mask, Split]:
    """Returns the mask with held-out images, and images to adapt it on that are not among them.

    The images come from `dataset`, or else from the mask's own dataset as it is now. Their labels are the
    mask's, and the returned mask records them all as training images.

    Raises:
        LabctlError: The dataset cannot be found, its classes are not the mask's, or no image is left.
    """
    data = _own_dataset(mask) if dataset is None else as_dataset(dataset)
    require_detectors(data, mask.geometry.classes, mask.name)
    held_out = mask.held_out
    if held_out is None:
        held_out = HeldOut.of(data)
        mask = scored_mask(
            mask.name, mask.phase_rad, mask.geometry, mask.origin, held_out, electronics=mask.electronics
        )
        mask = with_flat_accuracy(mask, data.train)
    matched = match_dataset(data, held_out, mask.name)["train"]
    usable = ~(matched.validated | matched.tested)
    if not usable.any():
        raise LabctlError(f"Every training image of {data.name} is one that mask {mask.name} is judged on.")
    new_images = matched.split.where(usable & ~matched.trained)
    trained_on = np.concatenate([held_out.trained_on, new_images.fingerprints()])
    return replace(mask, held_out=replace(held_out, trained_on=trained_on)), matched.split.where(usable)


def held_out_for(dataset: str | Path | Dataset, before: HeldOut | None, mask_name: str) -> HeldOut:
    """Returns the images of `dataset` that an imported mask may be judged on.

    `before` is what the mask's file says of its classes and images, if anything. Classes are then matched by
    name, and no image that trained the mask is held out.

    Raises:
        LabctlError: The classes are not the mask's, or it was trained on all the held-out images.
    """
    data = as_dataset(dataset)
    if before is None:
        return HeldOut.of(data)
    splits = match_dataset(data, before, mask_name)
    validation = splits["validation"].split.where(~splits["validation"].trained)
    test = splits["test"].split.where(~(splits["test"].trained | splits["test"].validated))
    if not (validation and test):
        raise LabctlError(f"The mask was trained on the held-out images of {data.name}.")
    return replace(before, dataset=data.name, validation=validation, test=test, path=data.path)


def _own_dataset(mask: Mask) -> Dataset:
    if mask.held_out is None:
        raise LabctlError(f"Mask {mask.name} came without images. Say which to train on with --dataset.")
    try:
        return load_dataset(mask.held_out.source)
    except LabctlError as error:
        raise LabctlError(
            f"Adapting needs the training images; --dataset says where they are. {error}"
        ) from error
