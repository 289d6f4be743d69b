"""Encodes images in torch, as pixels in which the light on the input plane is linear."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from labctl.optics.encoding import resize_matrices
from labctl.optics.system import InputPlane


class ImageSource:
    """Turns images of one (height, width) into what `field_on` gives, in two steps.

    `encode` is the step that may be nonlinear. It keeps as few pixels as it can.

    Attributes:
        matrices: The linear step: the field is `matrices[0] @ pixels @ matrices[1].T`.
        is_complex: Whether the pixels are.
    """

    def __init__(self, plane: InputPlane, image_shape: tuple[int, ...]) -> None:
        self._plane = plane
        self._resize = resize_matrices(plane, image_shape)
        self.is_complex = plane.white_phase_rad is not None
        self.matrices: list[NDArray[np.float32]] = self._resize
        if not self.is_complex:
            return
        if plane.resize == "nearest":
            # One more black pixel stands for the plane around the image, which is lit too.
            matrices = [np.column_stack([matrix, 1 - matrix.sum(axis=1)]) for matrix in self._resize]
        else:
            # A panel shows interpolated phases, which is not the interpolated field.
            matrices = [np.eye(side, dtype=np.float32) for side in plane.shape]
        self.matrices = []
        for matrix, own in zip(matrices, plane.own_shape, strict=True):
            is_open = np.pad(np.ones(own, np.float32), (len(matrix) - own) // 2)
            self.matrices.append(matrix * is_open[:, None])

    @property
    def pixel_shape(self) -> tuple[int, int]:
        """The height and width of what `encode` returns."""
        return self.matrices[0].shape[1], self.matrices[1].shape[1]

    def encode(self, images: Tensor) -> Tensor:
        """Returns the pixels for (count, height, width) images whose values run from 0 to 1."""
        plane = self._plane
        if plane.exponent != 1:
            images = images.clamp_min(0) ** plane.exponent
        if plane.white_phase_rad is None:
            return images
        if plane.resize == "nearest":
            images = functional.pad(images, (0, 1, 0, 1))
        else:
            images = images.new_tensor(self._resize[0]) @ images @ images.new_tensor(self._resize[1]).T
        phase_rad = plane.white_phase_rad * images
        return torch.complex(phase_rad.cos(), phase_rad.sin())


def as_vectors(pixels: Tensor) -> Tensor:
    """Returns (count, height, width) pixels as real rows. A complex pixel gives two numbers."""
    return (torch.view_as_real(pixels) if pixels.is_complex() else pixels).flatten(1)


def as_pixels(vectors: Tensor, source: ImageSource) -> Tensor:
    """Undoes `as_vectors` for the pixels of `source`."""
    if source.is_complex:
        return torch.view_as_complex(vectors.reshape(-1, *source.pixel_shape, 2))
    return vectors.reshape(-1, *source.pixel_shape)
