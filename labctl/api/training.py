"""Training a network and storing it."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from labctl.api.benches import BenchLike, config_of
from labctl.devices.choice import named_bench
from labctl.devices.config import BenchConfig
from labctl.displayed import Displayed
from labctl.errors import LabctlError, reporting_memory
from labctl.files import home
from labctl.learning.datasets import Dataset
from labctl.learning.datasets.loading import DEMO, as_dataset
from labctl.learning.recipes import Recipe, get_recipe
from labctl.learning.roughness import roughness
from labctl.measuring.matching import require_detectors
from labctl.optics.feasibility import require_working_geometry
from labctl.optics.geometry import Geometry, default_detectors
from labctl.progress import Progress, no_progress
from labctl.store.catalogue import require_free_name
from labctl.store.identity import training_key
from labctl.store.mask import HeldOut, Mask
from labctl.store.masks import save_mask
from labctl.store.origin import Origin, TrainedOrigin
from labctl.version import __version__

if TYPE_CHECKING:
    from labctl.learning.network import Network

# On this many images, a network that is to be stored is compared with its bare phases.
COMPARED_IMAGES = 16


@dataclass(frozen=True)
class Trained(Displayed):
    """The result of `train`. Accuracies and the efficiency are the exact model's, as shares from 0 to 1.

    Attributes:
        name: The name of the stored mask.
        accuracy: The share of the test images that are classified rightly.
        roughness: The mask's `labctl.roughness`, in radians.
        displayed_roughness: The same, once the phases are fitted into 256 levels over one turn.
        efficiency: The mean share of a test image's light that reaches the right detector.
        seconds: How long this call took.
        test_images: The number of test images.
        validation_accuracy: The accuracy on the validation images. Choose settings by this one.
        roughness_before_two_pi: The roughness before whole turns were added to smooth the mask.
        dataset: The name of the dataset.
        recipe: The name of the recipe.
        seed: The seed.
        resumed_at_step: The step at which an interrupted training went on, or 0.
        balanced_accuracy: The mean of the classes' own test accuracies, or None if the classes are even.
        bench: The name of the bench whose geometry was used, if any.
    """

    name: str
    accuracy: float
    roughness: float
    displayed_roughness: float
    efficiency: float
    seconds: float
    test_images: int
    validation_accuracy: float
    roughness_before_two_pi: float
    dataset: str
    recipe: str
    seed: int
    resumed_at_step: int
    balanced_accuracy: float | None = None
    bench: str | None = None


def train(
    dataset: str | Path | Dataset = "mnist",
    recipe: str | Recipe = "robust",
    *,
    name: str,
    seed: int = 0,
    bench: BenchLike = None,
    geometry: Geometry | None = None,
    device: str = "auto",
    progress: Progress = no_progress,
    **settings: Any,
) -> Trained:
    """Trains a network in the model, and stores it in the workspace as a mask.

    The same call after an interruption goes on from the last checkpoint, and ends with the same mask.

    Args:
        dataset: A Dataset, or a name, a folder or an npz file as `labctl.load_dataset` takes them.
        recipe: A Recipe or the name of one. The command `labctl recipes` lists them with their settings.
        name: The name of the new mask.
        seed: The seed of every random choice, 0 or more.
        bench: The bench whose geometry is used: a preset's name, a file, its settings or an open bench.
            With neither this nor `geometry`, it is the bench chosen by LABCTL_BENCH or `labctl bench use`,
            and with none chosen the default `Geometry()` is used.
        geometry: The optics and detectors, in place of a bench's; see `labctl.geometry_for`. If it has no
            `input_shape`, the images are shown as large as fits without distortion.
        device: "auto", "cpu" or "cuda".
        progress: Called with the stage's name, the steps done and the steps in all.
        **settings: Changes to the recipe's settings, such as `steps=100`.

    Returns:
        The mask's name, accuracy, efficiency and roughness. `labctl.load_mask(name)` gives its phases.

    Raises:
        LabctlError: The name is taken, a setting is unknown or out of range, the dataset cannot be loaded,
            both `bench` and `geometry` are given, or the geometry does not suit the dataset.

    Example:
        >>> result = labctl.train("demo", "robust", name="first", bench="sim", steps=100)
        >>> labctl.measure(result.name, "sim")
    """
    started_s = time.perf_counter()
    require_free_name(name)
    if seed < 0:
        raise LabctlError(f"The seed must be 0 or more, not {seed}.")
    recipe = get_recipe(recipe, **settings) if isinstance(recipe, str) else recipe.changed(**settings)
    data = as_dataset(dataset)
    if geometry is not None and bench is not None:
        raise LabctlError("Give a bench or a geometry, not both.")
    config = None
    if geometry is None:
        config = _bench_config(bench)
        geometry = geometry_for(len(data.class_names), config)
    geometry = _without_distortion(geometry, data.train.images.shape[1:])
    with trained_mask(name, data, recipe, geometry, seed, device, progress) as mask:
        save_mask(mask)
    assert isinstance(mask.origin, TrainedOrigin)
    return Trained(
        name=name,
        **mask.scores,
        seconds=time.perf_counter() - started_s,
        test_images=len(data.test),
        validation_accuracy=geometry.head.accuracy(mask.readings["validation"], data.validation.labels),
        roughness_before_two_pi=mask.origin.roughness_before_two_pi,
        dataset=data.name,
        recipe=recipe.name,
        seed=seed,
        resumed_at_step=mask.origin.resumed_at_step,
        balanced_accuracy=mask.balanced_accuracy,
        bench=config.name if config else None,
    )


@contextmanager
def trained_mask(
    name: str, data: Dataset, recipe: Recipe, geometry: Geometry, seed: int, device: str, progress: Progress
) -> Iterator[Mask]:
    """Trains a mask for exactly this geometry, and yields it to be stored. The arguments are `train`'s.

    The checkpoint stays until the block ends, so a failure to store the mask costs no training.
    """
    require_working_geometry(geometry)
    require_detectors(data, geometry.classes, name)

    from labctl.learning.fitting import choose_device, fit, load_loops
    from labctl.learning.training_optics import NominalOptics
    from labctl.learning.two_pi import two_pi_step, wrap_where_smoother

    device = choose_device(device)
    load_loops(recipe, device, progress)
    held_out = HeldOut.of(data)
    key = training_key(data.content_hash(), recipe, geometry, seed)
    digest = hashlib.sha256(repr((__version__, name, key)).encode()).hexdigest()
    checkpoint = home() / "checkpoints" / f"{digest[:32]}.pt"
    finishing = f"Finishing {recipe.name}"
    with reporting_memory("Lower shape, basis_size or batch_size, or close other programs."):
        optics = NominalOptics(geometry, data.train.images.shape[1:], recipe, device)
        fitted = fit(optics, data.train, recipe, seed, checkpoint, progress)
        progress(finishing, 0, 2)
        wrapped_rad = wrap_where_smoother(fitted.phase_rad, recipe.neighbours)
        phase_rad = two_pi_step(wrapped_rad, recipe.two_pi, recipe.neighbours, seed)
        progress(finishing, 1, 2)
        origin = TrainedOrigin(
            recipe=recipe.name,
            settings=recipe.model_dump(mode="json", exclude={"name"}),
            seed=seed,
            training_key=key,
            method=fitted.method,
            device=device,
            resumed_at_step=fitted.resumed_at_step,
            roughness_before_two_pi=float(roughness(wrapped_rad)),
        )
        mask = scored_mask(name, phase_rad, geometry, origin, held_out, device)
    progress(finishing, 2, 2)
    yield mask
    checkpoint.unlink(missing_ok=True)


def save_network(network: "Network", name: str, dataset: str | Path | Dataset | None = None) -> Mask:
    """Stores a network from a training loop of one's own as a mask, and returns the mask.

    Args:
        network: A `labctl.Network`. A subclass is stored only if its phases and geometry are all of it.
        name: The name of the new mask.
        dataset: The dataset that it was trained on, whose held-out images it will be measured on.

    Raises:
        LabctlError: The name is taken; the dataset has another number of classes; or the network has other
            parameters or buffers than its phases, or gives other outputs than they do.
    """
    from labctl.learning.network import storable_phases

    require_free_name(name)
    data = as_dataset(DEMO if dataset is None else dataset)
    compared = data.validation.take(data.validation.sample_indices(COMPARED_IMAGES))
    phase_rad = storable_phases(network, compared.images)
    held_out = None
    if dataset is not None:
        require_detectors(data, network.geometry.classes, name)
        held_out = HeldOut.of(data)
    mask = scored_mask(name, phase_rad, network.geometry, Origin(recipe="own"), held_out)
    save_mask(mask)
    return mask


def geometry_for(
    classes: int, bench: BenchLike = None, *, image_shape: tuple[int, ...] | None = None, **changes: Any
) -> Geometry:
    """Returns a geometry with one detector for each class.

    Args:
        classes: The number of classes.
        bench: The bench whose optics are used: a preset's name, a file, its settings or an open bench. None
            is the bench chosen by LABCTL_BENCH or `labctl bench use`, or else the default `Geometry()`.
        image_shape: The (height, width) of the images in pixels. If it is given and `input_shape` is not,
            the images are shown as large as fits without distortion.
        **changes: Fields of `Geometry` to change, such as `shape=(64, 64)` or `distances_m=(0.09, 0.09)`.
            The detectors are scaled to the shape unless they are given.

    Raises:
        LabctlError: The bench cannot be read, or a field is unknown or out of range.
    """
    config = _bench_config(bench)
    base = config.geometry() if config else Geometry()
    # Two detectors that fit almost any plane stand in, until the plane's shape has been checked.
    placeholders = ((0, 0, 1, 1), (0, 1, 1, 1))
    shape = base.changed("geometry", **{**changes, "detectors": placeholders}).shape
    geometry = base.changed("geometry", **{"detectors": default_detectors(shape, classes), **changes})
    if image_shape is None:
        return geometry
    return _without_distortion(geometry, image_shape)


def _bench_config(bench: BenchLike) -> BenchConfig | None:
    if bench is None:
        return named_bench(None)
    return config_of(bench)


def _without_distortion(geometry: Geometry, image_shape: tuple[int, ...]) -> Geometry:
    """Returns the geometry with an `input_shape` in the images' proportions, unless it states one."""
    if geometry.input_shape is not None:
        return geometry
    height, width = image_shape
    scale = min(geometry.shape[0] / height, geometry.shape[1] / width)
    input_shape = (max(1, round(height * scale)), max(1, round(width * scale)))
    if input_shape == geometry.shape:
        return geometry
    return geometry.changed(input_shape=input_shape)


def scored_mask(
    name: str,
    phase_rad: NDArray[np.float32],
    geometry: Geometry,
    origin: Origin,
    held_out: HeldOut | None,
    device: str = "cpu",
) -> Mask:
    """Returns a Mask of these fields, with the exact model's readings of its held-out images, if it has any.

    `phase_rad` is (layers, rows, columns), and `device` is the torch device that computes the readings.
    """
    mask = Mask(name, phase_rad, geometry, origin, held_out)
    if held_out:
        from labctl.learning.scoring import read_detectors

        images = np.concatenate([held_out.validation.images, held_out.test.images])
        readings = read_detectors(mask.phase_rad, geometry, images, device)
        mask.readings["validation"] = readings[: len(held_out.validation)]
        mask.readings["test"] = readings[len(held_out.validation) :]
    return mask
