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

from labctl.devices.bench_file import load_bench
from labctl.devices.config import BenchConfig
from labctl.displayed import Displayed
from labctl.errors import LabctlError
from labctl.files import home
from labctl.learning.datasets import Dataset, load_dataset
from labctl.learning.recipes import Recipe, get_recipe
from labctl.learning.roughness import roughness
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


@dataclass(frozen=True)
class Trained(Displayed):
    """Accuracy and efficiency are the exact model's, on the test images."""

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


def train(
    dataset: str | Path | Dataset = "mnist",
    recipe: str | Recipe = "robust",
    *,
    name: str,
    seed: int = 0,
    bench: str | Path | BenchConfig | None = None,
    geometry: Geometry | None = None,
    device: str = "auto",
    progress: Progress = no_progress,
    **settings: Any,
) -> Trained:
    """Trains a network and stores it as the mask `name`. `settings` change the recipe's.

    The geometry is the one given, or the bench's, or the default. The same call after an interruption goes
    on from the last checkpoint, and ends with the same mask.
    """
    started = time.perf_counter()
    require_free_name(name)
    if seed < 0:
        raise LabctlError(f"The seed must be 0 or more, not {seed}.")
    recipe = get_recipe(recipe, **settings) if isinstance(recipe, str) else recipe.changed(**settings)
    data = dataset if isinstance(dataset, Dataset) else load_dataset(dataset)
    if geometry is not None and bench is not None:
        raise LabctlError("Give a bench or a geometry, not both.")
    geometry = geometry or geometry_for(len(data.class_names), bench)
    with trained_mask(name, data, recipe, geometry, seed, device, progress) as mask:
        save_mask(mask)
    right = mask.readings["validation"].argmax(axis=1) == data.validation.labels
    assert isinstance(mask.origin, TrainedOrigin)
    return Trained(
        name=name,
        **mask.scores,
        seconds=time.perf_counter() - started,
        test_images=len(data.test),
        validation_accuracy=float(right.mean()),
        roughness_before_two_pi=mask.origin.roughness_before_two_pi,
        dataset=data.name,
        recipe=recipe.name,
        seed=seed,
        resumed_at_step=mask.origin.resumed_at_step,
    )


@contextmanager
def trained_mask(
    name: str, data: Dataset, recipe: Recipe, geometry: Geometry, seed: int, device: str, progress: Progress
) -> Iterator[Mask]:
    """The checkpoint stays until the block ends, so a failure to store the mask costs no training."""
    _require_detectors(data, geometry)

    from labctl.learning.fitting import choose_device, fit
    from labctl.learning.tables import NominalTable
    from labctl.learning.two_pi import two_pi_step, wrap_where_smoother

    device = choose_device(device)
    held_out = HeldOut.of(data)
    key = training_key(data.content_hash(), recipe, geometry, seed)
    digest = hashlib.sha256(repr((__version__, name, key)).encode()).hexdigest()
    checkpoint = home() / "checkpoints" / f"{digest[:32]}.pt"
    table = NominalTable(geometry, data.train.images.shape[1:], recipe, device)
    fitted = fit(table, data.train, recipe, seed, checkpoint, progress)

    finishing = f"Finishing {recipe.name}"
    progress(finishing, 0, 2)
    before = wrap_where_smoother(fitted.phase_rad, recipe.neighbours)
    phase = two_pi_step(before, recipe.two_pi, recipe.neighbours, seed)
    progress(finishing, 1, 2)
    origin = TrainedOrigin(
        recipe=recipe.name,
        settings=recipe.model_dump(mode="json", exclude={"name"}),
        seed=seed,
        training_key=key,
        method=fitted.method,
        device=device,
        resumed_at_step=fitted.resumed_at_step,
        roughness_before_two_pi=float(roughness(before)),
    )
    mask = scored_mask(name, phase, geometry, origin, held_out, device)
    progress(finishing, 2, 2)
    yield mask
    checkpoint.unlink(missing_ok=True)


def save_network(network: "Network", name: str, dataset: str | Path | Dataset | None = None) -> Mask:
    """Stores a network from a training loop of one's own. `dataset` gives it images to be measured on."""
    require_free_name(name)
    data = dataset if dataset is None or isinstance(dataset, Dataset) else load_dataset(dataset)
    if data:
        _require_detectors(data, network.geometry)
    phase_rad, held_out = network.phase_rad.detach().cpu().numpy(), HeldOut.of(data) if data else None
    save_mask(mask := scored_mask(name, phase_rad, network.geometry, Origin(recipe="own"), held_out))
    return mask


def _require_detectors(data: Dataset, geometry: Geometry) -> None:
    if geometry.classes != (classes := len(data.class_names)):
        raise LabctlError(f"{data.name} has {classes} classes, but there are {geometry.classes} detectors.")


def geometry_for(classes: int, bench: str | Path | BenchConfig | None = None, **changes: Any) -> Geometry:
    """A bench's geometry, or the default, with any fields changed. Detectors follow the size unless given."""
    if bench is None:
        base = Geometry()
    else:
        base = (bench if isinstance(bench, BenchConfig) else load_bench(bench)).geometry()
    corners = ((0, 0, 1, 1), (0, 1, 1, 1))
    shape = base.changed("geometry", **{**changes, "detectors": corners}).shape
    return base.changed("geometry", **{"detectors": default_detectors(shape, classes), **changes})


def scored_mask(
    name: str,
    phase_rad: NDArray[np.float32],
    geometry: Geometry,
    origin: Origin,
    held_out: HeldOut | None,
    device: str = "cpu",
) -> Mask:
    """A mask with the exact model's readings of its held-out images."""
    mask = Mask(name, phase_rad, geometry, origin, held_out)
    if held_out:
        from labctl.learning.scoring import read_detectors

        images = np.concatenate([held_out.validation.images, held_out.test.images])
        readings = read_detectors(mask.phase_rad, geometry, images, device)
        mask.readings["validation"], mask.readings["test"] = np.split(readings, [len(held_out.validation)])
    return mask
