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

from labctl.api.benches import BenchLike
from labctl.api.geometries import geometry_for, training_bench, with_smaller_detectors, without_distortion
from labctl.api.scoring import scored_mask, with_flat_accuracy
from labctl.api.trained_layers import finished_layers, given_layers
from labctl.displayed import Displayed
from labctl.errors import LabctlError, reporting_memory
from labctl.files import home
from labctl.learning.datasets import Dataset
from labctl.learning.datasets.loading import DEMO, as_dataset
from labctl.learning.recipes import Recipe, get_recipe
from labctl.learning.roughness import roughness
from labctl.measuring.matching import require_detectors
from labctl.optics.feasibility import require_working_geometry
from labctl.optics.geometry import Geometry
from labctl.progress import Progress, no_progress
from labctl.store.catalogue import require_free_name
from labctl.store.identity import training_key
from labctl.store.mask import HeldOut, Mask
from labctl.store.masks import load_mask, save_mask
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
        passes: How many times the table is used.
        levels: How many phases a layer may take, or None for any.
        head: The kind of head.
        head_size: How many trained numbers are applied behind the camera.
        flat_accuracy: The test accuracy of the same kind of head behind flat masks. None for `head=max`.
        typical_gap: The validation accuracy that it loses on simulated tables with typical faults and no
            calibration. It predicts the gap better than roughness does.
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
    passes: int = 1
    levels: int | None = None
    head: str = "max"
    head_size: int = 0
    flat_accuracy: float | None = None
    typical_gap: float | None = None


def train(
    dataset: str | Path | Dataset = "mnist",
    recipe: str | Recipe = "robust",
    *,
    name: str,
    seed: int = 0,
    bench: BenchLike = None,
    geometry: Geometry | None = None,
    start_from: Mask | str | None = None,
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
        start_from: A mask of the same size, or its name, whose phases the training starts from. With the
            setting `frozen_layers`, some of them stay as they are.
        device: "auto", "cpu" or "cuda".
        progress: Called with the stage's name, the steps done and the steps in all.
        **settings: Changes to the recipe's settings, such as `steps=100`. With no `geometry`, they may
            also change the bench's, such as `head="linear"`.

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
    of_geometry = {key: settings.pop(key) for key in Geometry.model_fields if key in settings}
    if of_geometry and geometry is not None:
        raise LabctlError(f"Give {', '.join(of_geometry)} to geometry_for, since a geometry is given.")
    recipe = get_recipe(recipe, **settings) if isinstance(recipe, str) else recipe.changed(**settings)
    data = as_dataset(dataset)
    if geometry is not None and bench is not None:
        raise LabctlError("Give a bench or a geometry, not both.")
    config = None
    if geometry is None:
        config = training_bench(bench)
        geometry = geometry_for(len(data.class_names), config, **of_geometry)
    geometry = without_distortion(geometry, data.train.images.shape[1:])
    start = load_mask(start_from) if isinstance(start_from, str) else start_from
    with trained_mask(name, data, recipe, geometry, seed, device, progress, start) as mask:
        save_mask(mask)
    assert isinstance(mask.origin, TrainedOrigin)
    return Trained(
        name=name,
        **mask.scores,
        seconds=time.perf_counter() - started_s,
        test_images=len(data.test),
        validation_accuracy=mask.head.accuracy(mask.readings["validation"], data.validation.labels),
        roughness_before_two_pi=mask.origin.roughness_before_two_pi,
        dataset=data.name,
        recipe=recipe.name,
        seed=seed,
        resumed_at_step=mask.origin.resumed_at_step,
        balanced_accuracy=mask.balanced_accuracy,
        bench=config.name if config else None,
        passes=geometry.passes,
        levels=geometry.levels,
        head=geometry.head,
        head_size=mask.electronics_size,
        flat_accuracy=mask.flat_accuracy,
        typical_gap=mask.typical_gap,
    )


@contextmanager
def trained_mask(
    name: str,
    data: Dataset,
    recipe: Recipe,
    geometry: Geometry,
    seed: int,
    device: str,
    progress: Progress,
    start: Mask | None = None,
    given_rad: dict[int, NDArray[np.float32]] | None = None,
) -> Iterator[Mask]:
    """Trains a mask for this geometry, and yields it to be stored. The arguments are `train`'s.

    The checkpoint stays until the block ends, so a failure to store the mask costs no training.
    `given_rad` is what `given_layers` returned on another PC, for a worker that lacks the workspace's prints.
    """
    require_working_geometry(geometry)
    require_detectors(data, geometry.classes, name)

    if given_rad is None:
        given_rad = given_layers(geometry, recipe, start)
    from labctl.learning.fitting import choose_device, fit, load_loops
    from labctl.learning.training_optics import NominalOptics

    device = choose_device(device)
    load_loops(recipe, device, progress)
    held_out = HeldOut.of(data)
    key = training_key(data.content_hash() + (start.content_hash if start else ""), recipe, geometry, seed)
    geometry = with_smaller_detectors(geometry, recipe.detector_scale)
    digest = hashlib.sha256(repr((__version__, name, key)).encode()).hexdigest()
    checkpoint = home() / "checkpoints" / f"{digest[:32]}.pt"
    finishing = f"Finishing {recipe.name}"
    with reporting_memory("Lower shape, basis_size or batch_size, or close other programs."):
        optics = NominalOptics(geometry, data.train.images.shape[1:], recipe, device, given_rad)
        has_same_electronics = start and start.geometry.electronics_shapes == geometry.electronics_shapes
        electronics = start.electronics if start and has_same_electronics else None
        fitted = fit(optics, data.train, recipe, seed, checkpoint, progress, electronics)
        progress(finishing, 0, 2)
        wrapped_rad, phase_rad = finished_layers(fitted.phase_rad, geometry, recipe, seed)
        for layer in recipe.kept_layers(optics.frozen_layers):
            # To the last bit, since a print is known by its hash.
            phase_rad[layer] = given_rad.get(layer, fitted.phase_rad[layer])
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
            started_from=start.name if start else None,
        )
        mask = scored_mask(name, phase_rad, geometry, origin, held_out, device, fitted.electronics)
        mask = with_flat_accuracy(mask, data.train, device, recipe.class_weights == "balanced")
    progress(finishing, 2, 2)
    yield mask
    checkpoint.unlink(missing_ok=True)


def save_network(network: "Network", name: str, dataset: str | Path | Dataset | None = None) -> Mask:
    """Stores a network from a training loop of one's own as a mask, and returns the mask.

    Args:
        network: A `labctl.Network`. A subclass is stored only if its phases, electronics and geometry are
            all of it.
        name: The name of the new mask.
        dataset: The dataset that it was trained on, whose held-out images it will be measured on.

    Raises:
        LabctlError: The name is taken; the dataset has another number of classes; or the network has other
            parameters or buffers than those, or gives other outputs than they do.
    """
    from labctl.learning.network import storable_parts

    require_free_name(name)
    data = as_dataset(DEMO if dataset is None else dataset)
    compared = data.validation.take(data.validation.sample_indices(COMPARED_IMAGES))
    phase_rad, electronics = storable_parts(network, compared.images)
    held_out = None
    if dataset is not None:
        require_detectors(data, network.geometry.classes, name)
        held_out = HeldOut.of(data)
    mask = scored_mask(
        name, phase_rad, network.geometry, Origin(recipe="own"), held_out, electronics=electronics
    )
    if held_out:
        mask = with_flat_accuracy(mask, data.train)
    save_mask(mask)
    return mask
