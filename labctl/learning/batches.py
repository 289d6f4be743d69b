"""The two ways to get the readings of a batch of training images, and the choice between them."""

import math
from functools import partial
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from labctl.errors import LabctlError
from labctl.learning.datasets import Split
from labctl.learning.distortion import distorted
from labctl.learning.network_path import NetworkPath
from labctl.learning.quadratic import detector_powers, quadratic_forms
from labctl.learning.recipes import Recipe
from labctl.optics.heads import Electronics
from labctl.optics.image_source import ImageSource, as_pixels, as_vectors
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
# Drawing fresh noise for each batch would take as long as the step, so batches take it from this much.
NOISE_POOL = 4_000_000
# A dark detector is as noisy as one that reads this share of the mean.
DARK_SHARE = 0.1
# The bins of a frame between passes are far smaller than detectors, and so many times noisier.
FRAME_NOISE_FACTOR = 4


class Batches(Protocol):
    """A source of random batches of training images, already carried to the detectors.

    Attributes:
        method: "basis" or "direct".
    """

    method: str

    def read(
        self, transmission: Tensor, electronics: Electronics, progress: float, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Returns the (images, detectors) readings, up to a common scale, and the labels of a random batch.

        Args:
            transmission: The layers' transmissions, in which the readings are differentiable.
            electronics: The network's, in which they are too.
            progress: The share of the training that is done, from 0 to 1.
            rng: Draws the batch.
        """


class _Noise:
    """Standard normal numbers on a torch `device`, taken from a random place in a fixed pool."""

    def __init__(self, device: torch.device | str) -> None:
        self._device = device
        self._pool = torch.empty(0)

    def like(self, values: Tensor, rng: np.random.Generator) -> Tensor:
        if len(self._pool) < values.numel() + NOISE_POOL:
            drawn = np.random.default_rng(0).standard_normal(2 * values.numel() + NOISE_POOL, np.float32)
            self._pool = torch.from_numpy(drawn).to(self._device)
        start = rng.integers(NOISE_POOL)
        return self._pool[start : start + values.numel()].view(values.shape)

    def on_readings(self, share: float, rng: np.random.Generator, readings: Tensor) -> Tensor:
        """Returns each image's readings with noise, of which a reading of average size gets this `share`.

        It grows with the root of a reading, as shot noise does and as an error of the field does.
        """
        if not share:
            return readings
        mean = readings.mean(dim=tuple(range(1, readings.ndim)), keepdim=True)
        spread = ((readings + DARK_SHARE * mean) * mean + 1e-30).sqrt()
        return (readings + share * spread * self.like(readings, rng)).clamp_min(0)


class DirectBatches:
    """Propagates each image of a batch along `path`. `recipe` gives the batch's size and its variations."""

    method = "direct"

    def __init__(self, path: NetworkPath, train: Split, recipe: Recipe, device: str) -> None:
        self._path = path
        self._train = train
        self._recipe = recipe
        self._noise = _Noise(device)
        self._size = min(len(train), recipe.batch_size or DIRECT_BATCH_SIZE)

    def read(
        self, transmission: Tensor, electronics: Electronics, progress: float, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Returns the readings and the labels of a random batch, as `Batches.read` says."""
        recipe = self._recipe
        source = self._path.first.source
        batch = self._train.take(rng.choice(len(self._train), self._size, replace=False))
        images = torch.from_numpy(batch.images).to(transmission.device) / 255
        pixels = source.encode(distorted(images, recipe, rng, maps=len(images)))
        if recipe.input_noise:
            vectors = as_vectors(pixels)
            rms = vectors.square().mean(dim=1, keepdim=True).sqrt()
            pixels = as_pixels(vectors + recipe.input_noise * rms * self._noise.like(vectors, rng), source)
        through_camera = partial(self._noise.on_readings, FRAME_NOISE_FACTOR * recipe.reading_noise, rng)
        readings = self._path.readings(transmission, pixels, electronics, through_camera)
        noisy = self._noise.on_readings(recipe.reading_noise, rng, readings)
        return noisy, torch.from_numpy(batch.labels).to(transmission.device)


class BasisBatches:
    """Reads thousands of images a step, for the price of propagating a basis along `path`.

    Args:
        path: Carries images to detectors that sum intensity.
        train: The training images and their labels.
        recipe: Gives the sizes of the basis and of a batch, and the batch's variations.
        basis: Orthonormal rows in the space of `as_vectors`, the most important first.
    """

    method = "basis"

    def __init__(self, path: LightPath, train: Split, recipe: Recipe, basis: Tensor) -> None:
        self._path = path
        self._recipe = recipe
        self._images = train.images
        self._basis = basis
        self._noise = _Noise(basis.device)
        coefficients = _coefficients(train.images, path.source, basis, recipe)
        self._coefficients = coefficients.flatten(0, 1)
        self._labels = torch.tensor(train.labels, device=basis.device).repeat(len(coefficients))
        self._noise_rms = recipe.input_noise / basis.shape[1] ** 0.5
        # The first few vectors hold most of the light and would drown the others' gradients. Scaling each
        # field's gradient by its inverse amplitude, with the mean over the light kept at 1, evens them out.
        light = coefficients[0].square().mean(0) + self._noise_rms**2 + 1e-6
        self._gradient_scale = light.rsqrt()[:, None, None] / light.sqrt().sum()

    def read(
        self, transmission: Tensor, electronics: Electronics, progress: float, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Returns the readings and the labels of a random batch, as `Batches.read` says."""
        source = self._path.source
        first, last = self._recipe.basis_size
        growth = min(1, progress / BASIS_GROWS_UNTIL)
        size = min(len(self._basis), round(first + (last - first) * growth))
        count = min(len(self._labels), self._recipe.batch_size or IMAGES_PER_BASIS_FIELD * size)
        batch = torch.from_numpy(rng.choice(len(self._labels), count, replace=False)).to(transmission.device)
        basis = self._basis[:size]

        # What the basis leaves out of an image still lights the detectors. Random mixtures of what it leaves
        # out of a few images stand in for that, so the network learns to ignore it.
        some = self._images[rng.choice(len(self._images), REMAINDERS)]
        unit = functional.normalize(as_vectors(source.encode(basis.new_tensor(some) / 255)))
        remainders = unit - unit @ basis.T @ basis
        mixtures = basis.new_tensor(rng.standard_normal((count, REMAINDERS)) / REMAINDERS**0.5)
        of_images = self._coefficients[:, :size].index_select(0, batch)
        if self._noise_rms:
            of_images.add_(self._noise.like(of_images, rng), alpha=self._noise_rms)
        coefficients = torch.cat([of_images, mixtures], dim=1)

        inputs = as_pixels(torch.cat([basis, remainders]), source)
        fields = self._path.detector_fields(transmission, inputs)
        scale = self._gradient_scale[torch.arange(len(inputs)).clamp_max(size - 1)]
        fields.register_hook(scale.mul)  # type: ignore[no-untyped-call]
        readings = detector_powers(quadratic_forms(fields), coefficients)
        return self._noise.on_readings(self._recipe.reading_noise, rng, readings), self._labels[batch]


def choose_batches(path: NetworkPath, train: Split, recipe: Recipe, device: str) -> Batches:
    """Returns batches of `train` on the torch `device`, by the recipe's method or else the one that suits.

    Raises:
        LabctlError: The recipe asks for the basis method, but the readings are not quadratic in the input.
    """
    quadratic = path.system.has_quadratic_readings
    if recipe.method == "basis" and not quadratic:
        raise LabctlError(
            "The basis method needs one pass, and detectors that sum intensity. Use method=direct."
        )
    if recipe.method == "direct" or not quadratic:
        return DirectBatches(path, train, recipe, device)
    source = path.first.source
    size = max(*recipe.basis_size, TRIAL_BASIS_SIZE)
    count = max(5 * size, BASIS_SAMPLE_PIXELS // math.prod(source.pixel_shape))
    images = torch.tensor(train.images[train.sample_indices(count)], device=device) / 255
    sample = as_vectors(source.encode(images))
    trial, rest = sample.tensor_split([len(sample) // 10])
    basis = _singular_vectors(rest, size)
    light_held = (trial @ basis[:TRIAL_BASIS_SIZE].T).square().sum()
    if light_held > MIN_SHARE_IN_BASIS * trial.square().sum() or recipe.method == "basis":
        return BasisBatches(path.first, train, recipe, basis[: max(recipe.basis_size)])
    return DirectBatches(path, train, recipe, device)


def _singular_vectors(images: Tensor, count: int) -> Tensor:
    """Returns the leading ones, as rows, from the Gram matrix of whichever side is shorter."""
    tall = len(images) >= images.shape[1]
    _, vectors = torch.linalg.eigh(images.T @ images if tall else images @ images.T)
    leading = vectors.flip(1)[:, :count]
    basis: Tensor = leading if tall else torch.linalg.qr(images.T @ leading).Q
    return basis.T.contiguous()


def _coefficients(images: NDArray[np.uint8], source: ImageSource, basis: Tensor, recipe: Recipe) -> Tensor:
    """Returns the (copies, images, fields) unit vectors of the images, and then of any distorted copies."""
    copies = 1
    if recipe.distortion or recipe.warp:
        copies = min(MAX_DISTORTED_COPIES, max(2, DISTORTED_ROWS // len(images)))
        # A short training would never draw them all.
        drawn = recipe.steps * (recipe.batch_size or IMAGES_PER_BASIS_FIELD * len(basis))
        copies = min(copies, 1 + math.ceil(drawn / len(images)))
    coefficients = basis.new_empty(copies, len(images), len(basis))
    size = max(64, CHUNK_PIXELS // max(images[0].size, basis.shape[1]))
    rng = np.random.default_rng(0)
    for start in range(0, len(images), size):
        chunk = torch.tensor(images[start : start + size], device=basis.device) / 255
        for copy in range(copies):
            seen = distorted(chunk, recipe, rng, maps=1) if copy else chunk
            vectors = as_vectors(source.encode(seen))
            coefficients[copy, start : start + size] = functional.normalize(vectors @ basis.T)
    return coefficients
