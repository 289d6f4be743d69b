"""The images that a mask is adapted on."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from labctl.api.training import scored_mask
from labctl.errors import LabctlError
from labctl.learning.datasets import Dataset, Split, load_dataset
from labctl.store.mask import HeldOut, Mask


def with_training_images(mask: Mask, dataset: str | Path | Dataset | None) -> tuple[Mask, Split]:
    """The mask with held-out images, and training images that are not among them."""
    if dataset is None and mask.held_out is None:
        raise LabctlError(f"Mask {mask.name} came without images. Say which to train on with --dataset.")
    try:
        source = dataset or (mask.held_out.source if mask.held_out else "")
        data = source if isinstance(source, Dataset) else load_dataset(source)
    except LabctlError as error:
        if dataset:
            raise
        raise LabctlError(
            f"Adapting needs the training images; --dataset says where they are. {error}"
        ) from error
    if len(data.class_names) != mask.geometry.classes:
        raise LabctlError(
            f"{data.name} has {len(data.class_names)} classes, but mask {mask.name} has "
            f"{mask.geometry.classes} detectors."
        )
    if mask.held_out is None:
        mask = scored_mask(mask.name, mask.phase_rad, mask.geometry, mask.origin, HeldOut.of(data))
    assert mask.held_out
    held = np.concatenate([split.fingerprints() for split in (mask.held_out.validation, mask.held_out.test)])
    train = data.train.take(np.flatnonzero(~np.isin(data.train.fingerprints(), held)))
    if not len(train):
        raise LabctlError(f"Every training image of {data.name} is one that mask {mask.name} is judged on.")
    if dataset:
        trained_on = np.union1d(mask.held_out.trained_on, train.fingerprints())
        mask = replace(mask, held_out=replace(mask.held_out, trained_on=trained_on))
    return mask, train
