"""The two ways to get the readings of a batch of training images, and the choice between them."""

from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from labctl.errors import LabctlError
from labctl.learning.datasets import Split
from labctl.learning.quadratic import detector_powers, quadratic_forms
from labctl.learning.recipes import Recipe
from labctl.optics.light_path import LightPath

DIRECT_BATCH_SIZE = 64
IMAGES_PER_BASIS_FIELD = 64
# The basis comes from a sample of the images, of about this many pixels in all.
BASIS_SAMPLE_PIXELS = 8_000_000
# It is used if one of the trial size holds this share of the light of images that it was not made from.
TRIAL_BASIS_SIZE = 128
MIN_SHARE_IN_BASIS = 0.9
BASIS_GROWS_UNTIL = 0.8
REMAINDERS = 6
# With distortion, this many rows of coefficients are prepared: the images, then distorted copies of them.
DISTORTED_ROWS = 450_000
MAX_DISTORTED_COPIES = 32
CHUNK_PIXELS = 400_000


class Batches(Protocol):
    """A source of random batches of training images, already carried to the detectors.

    Attributes:
        method: "basis" or "direct".
    """

    method: str

    def read(self, transmission: Tensor, progress: float, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Returns the (images, classes) readings, up to a common scale, and the labels of a random batch.

        Args:
            transmission: The layers' transmissions, in which the readings are differentiable.
            progress: The share of the training that is done, from 0 to 1.
            rng: Draws the batch.
        """


class DirectBatches:
    """Propagates each image of a batch along `path`. `recipe` gives the batch's size and the distortion."""

    method = "direct"

    def __init__(self, path: LightPath, train: Split, recipe: Recipe) -> None:
        self._path = path
        self._train = train
        self._distortion = recipe.distortion
        self._size = min(len(train), recipe.batch_size or DIRECT_BATCH_SIZE)

    def read(self, transmission: Tensor, progress: float, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Returns the readings and the labels of a random batch, as `Batches.read` says."""
        batch = self._train.take(rng.choice(len(self._train), self._size, replace=False))
        images = torch.from_numpy(batch.images).to(transmission.device) / 255
        labels = torch.from_numpy(batch.labels).to(transmission.device)
        return self._path.readings(transmission, _distorted(images, self._distortion, rng)), labels


class BasisBatches:
    """Reads thousands of images a step, for the price of propagating a basis along `path`.

    Args:
        path: Carries images to detectors that sum intensity.
        train: The training images and their labels.
        recipe: Gives the sizes of the basis and of a batch, and the distortion.
        basis: Orthonormal (fields, pixels) images, the most important first.
    """

    method = "basis"

    def __init__(self, path: LightPath, train: Split, recipe: Recipe, basis: Tensor) -> None:
        self._path = path
        self._recipe = recipe
        self._images = train.images
        self._basis = basis.view(-1, *train.images.shape[1:])
        coefficients = _coefficients(train.images, self._basis, recipe.distortion)
        self._coefficients = coefficients.flatten(0, 1)
        self._labels = torch.tensor(train.labels, device=basis.device).repeat(len(coefficients))
        # The first few vectors hold most of the light and would drown the others' gradients. Scaling each
        # field's gradient by its inverse amplitude, with the mean over the light kept at 1, evens them out.
        light = coefficients[0].square().mean(0) + 1e-6
        self._gradient_scale = light.rsqrt()[:, None, None] / light.sqrt().sum()

    def read(self, transmission: Tensor, progress: float, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Returns the readings and the labels of a random batch, as `Batches.read` says."""
        first, last = self._recipe.basis_size
        growth = min(1, progress / BASIS_GROWS_UNTIL)
        size = min(len(self._basis), round(first + (last - first) * growth))
        count = min(len(self._labels), self._recipe.batch_size or IMAGES_PER_BASIS_FIELD * size)
        batch = torch.from_numpy(rng.choice(len(self._labels), count, replace=False)).to(transmission.device)
        basis = self._basis[:size].flatten(1)
        # What the basis leaves out of an image still lights the detectors. Random mixtures of what it leaves
        # out of a few images stand in for that, so the network learns to ignore it.
        some = self._images[rng.choice(len(self._images), REMAINDERS)]
        unit = functional.normalize(basis.new_tensor(some).flatten(1))
        remainders = unit - unit @ basis.T @ basis
        mixtures = basis.new_tensor(rng.standard_normal((count, REMAINDERS)) / REMAINDERS**0.5)
        of_images = self._coefficients[:, :size].index_select(0, batch)
        coefficients = torch.cat([of_images, mixtures], dim=1)
        inputs = torch.cat([basis, remainders]).view(-1, *self._basis.shape[1:])
        fields = self._path.detector_fields(transmission, inputs)
        scale = self._gradient_scale[torch.arange(len(inputs)).clamp_max(size - 1)]
        fields.register_hook(scale.mul)  # type: ignore[no-untyped-call]
        return detector_powers(quadratic_forms(fields), coefficients), self._labels[batch]


def choose_batches(path: LightPath, train: Split, recipe: Recipe, device: str) -> Batches:
    """Returns batches of `train` on the torch `device`, by the recipe's method or else the one that suits.

    Raises:
        LabctlError: The recipe asks for the basis method, but the detectors do not sum intensity.
    """
    quadratic = path.system.has_quadratic_readings
    if recipe.method == "basis" and not quadratic:
        raise LabctlError("The basis method needs detectors that sum intensity. Use method=direct.")
    if recipe.method == "direct" or not quadratic:
        return DirectBatches(path, train, recipe)
    size = max(*recipe.basis_size, TRIAL_BASIS_SIZE)
    count = max(5 * size, BASIS_SAMPLE_PIXELS // train.images[0].size)
    sample = torch.tensor(train.images[train.sample_indices(count)], device=device).flatten(1).float()
    trial, rest = sample.tensor_split([len(sample) // 10])
    basis = _singular_vectors(rest, size)
    light_held = (trial @ basis[:TRIAL_BASIS_SIZE].T).square().sum()
    if light_held > MIN_SHARE_IN_BASIS * trial.square().sum() or recipe.method == "basis":
        return BasisBatches(path, train, recipe, basis[: max(recipe.basis_size)])
    return DirectBatches(path, train, recipe)


def _singular_vectors(images: Tensor, count: int) -> Tensor:
    """Returns the leading ones, as rows, from the Gram matrix of whichever side is shorter."""
    tall = len(images) >= images.shape[1]
    _, vectors = torch.linalg.eigh(images.T @ images if tall else images @ images.T)
    leading = vectors.flip(1)[:, :count]
    basis: Tensor = leading if tall else torch.linalg.qr(images.T @ leading).Q
    return basis.T.contiguous()


def _coefficients(images: NDArray[np.uint8], basis: Tensor, distortion: float) -> Tensor:
    """Returns the (copies, images, fields) unit vectors of the images, and then of any distorted copies."""
    copies = 1
    if distortion:
        copies = min(MAX_DISTORTED_COPIES, max(2, DISTORTED_ROWS // len(images)))
    coefficients = basis.new_empty(copies, len(images), len(basis))
    size = max(64, CHUNK_PIXELS // images[0].size)
    rng = np.random.default_rng(0)
    for start in range(0, len(images), size):
        chunk = torch.tensor(images[start : start + size], device=basis.device).flatten(1).float()
        for copy in range(copies):
            # Distorting the few basis images stands for distorting the many images the other way.
            seen_by = _distorted(basis, distortion, rng) if copy else basis
            coefficients[copy, start : start + size] = functional.normalize(chunk @ seen_by.flatten(1).T)
    return coefficients


def _distorted(images: Tensor, amount: float, rng: np.random.Generator) -> Tensor:
    """Returns the images under one random affine map, whose entries are off by `amount` rms."""
    if not amount:
        return images
    affine = images.new_tensor(np.eye(2, 3) + amount * rng.standard_normal((1, 2, 3)))
    grid = functional.affine_grid(affine, [1, *images.shape], align_corners=False)
    return functional.grid_sample(images[None], grid, mode="bicubic", align_corners=False)[0]
