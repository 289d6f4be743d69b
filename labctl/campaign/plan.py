"""From a checked file to the masks to train and the points to measure, without touching a bench."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from labctl.acquire.corrections import level_called
from labctl.api.geometries import geometry_for
from labctl.api.trained_layers import given_layers
from labctl.campaign.benches import load_benches
from labctl.campaign.entries import CampaignPoint
from labctl.campaign.file import CampaignFile, Combination, blaming, require_few_enough
from labctl.devices.config import BenchConfig
from labctl.errors import LabctlError
from labctl.learning.datasets import load_dataset
from labctl.learning.datasets.catalogue import RELEASES, SELECTIONS
from labctl.learning.datasets.download import DownloadError
from labctl.learning.datasets.public import is_public
from labctl.learning.recipes import Recipe, get_recipe
from labctl.measuring.deploy import require_fit, why_geometry_does_not_fit
from labctl.measuring.images import draw_sample
from labctl.optics.feasibility import require_working_geometry
from labctl.optics.geometry import Geometry
from labctl.settings import Settings
from labctl.store.calibrations import list_results
from labctl.store.catalogue import free_name, list_masks, mask_paths
from labctl.store.identity import training_key
from labctl.store.masks import load_mask

# If the first cannot be trained or read, the next takes its place.
REFERENCE_CANDIDATES = 3
PUBLIC_IMAGE_SHAPE = (28, 28)


class PlannedTraining(Settings):
    """All that is needed to train the mask named `mask`. `key` is its `training_key`."""

    mask: str
    key: str
    dataset: str
    recipe: Recipe
    geometry: Geometry
    seed: int


@dataclass(frozen=True)
class DatasetOutline:
    """What planning needs to know of a dataset, whose images it does not keep."""

    name: str
    classes: int
    test_images: int
    # The rest is needed only to train on it.
    content_hash: str = ""
    image_shape: tuple[int, ...] = PUBLIC_IMAGE_SHAPE
    held_out_bytes: int = 0


@dataclass
class CampaignPlan:
    """What a campaign will train and measure. Benches and masks are keyed by their names."""

    file: CampaignFile
    benches: dict[str, BenchConfig]
    # The preset or bench file of the sweeps that name none.
    default_bench: str | None
    # In the order of measuring.
    points: list[CampaignPoint] = field(default_factory=list)
    # In the order of need.
    trainings: dict[str, PlannedTraining] = field(default_factory=dict)
    reference_candidates: dict[str, list[CampaignPoint]] = field(default_factory=dict)
    reused_masks: set[str] = field(default_factory=set)
    datasets_by_mask: dict[str, DatasetOutline] = field(default_factory=dict)
    geometries_by_mask: dict[str, Geometry] = field(default_factory=dict)
    # Why each public dataset that is not on this PC could not be fetched. A dry run goes on without it.
    missing: list[str] = field(default_factory=list)


def make_plan(file: CampaignFile) -> CampaignPlan:
    """Returns the plan of `file`. It opens the file's datasets and masks, but no bench.

    Raises LabctlError, naming the sweep, for anything that could not be trained or measured.
    """
    return _Planner(file).plan()


class _Planner:
    def __init__(self, file: CampaignFile) -> None:
        self._file = file
        self._benches = load_benches(file)
        by_name = {config.name: config for config in self._benches.values()}
        default = self._benches.get(None)
        self._plan = CampaignPlan(file, by_name, default.argument if default else None)
        self._mask_paths = mask_paths()
        self._masks_by_key: dict[str, str] = {}
        for record in list_masks():
            if key := record.get("origin", {}).get("training_key"):
                self._masks_by_key[key] = record["name"]
        # Thousands of points may ask each of these the same question.
        self._outline = cache(self._load_outline)
        self._geometry = cache(self._make_geometry)
        self._existing_mask = cache(self._check_existing_mask)
        self._require_calibration = cache(self._check_calibration)

    def plan(self) -> CampaignPlan:
        plan = self._plan
        options = self._file.options
        points: list[CampaignPoint] = []
        for combination in self._file.combinations():
            with blaming(combination.where):
                points += self._points(combination)
        points = list(dict.fromkeys(points))
        with blaming(f"{self._file.path}: reference"):
            for bench in plan.benches:
                plan.reference_candidates[bench] = self._reference_candidates(bench, points)
        require_few_enough(len(points) * options.repeats, self._file.path)
        for repeat in range(options.repeats):
            plan.points += [replace(point, repeat=repeat) for point in points]
        plan.points = _shuffled(plan.points, options.order_seed)
        references = [candidates[0] for candidates in plan.reference_candidates.values() if candidates]
        needed = [point.mask for point in (*references, *plan.points)]
        plan.trainings = {mask: plan.trainings[mask] for mask in needed if mask in plan.trainings}
        return plan

    def _points(self, combination: Combination) -> Iterator[CampaignPoint]:
        values = combination.values
        bench = self._benches[values.bench].name
        level = level_called(values.corrections)
        source = None if values.dataset is None else self._source(values.dataset)
        if values.mask is None:
            source = source or "mnist"
            recipe = get_recipe(values.recipe, **combination.recipe_settings)
            geometry = self._geometry(bench, source, json.dumps(combination.geometry_settings, default=str))
            name = self._mask_to_train(source, recipe, geometry, values.seed)
            point = CampaignPoint(bench, name, level, training_data=source)
        else:
            name, adapted = self._existing_mask(values.mask, bench, source)
            if adapted and level != "all":
                raise LabctlError(f'Mask {name} is adapted, so it works only with corrections = "all".')
            point = CampaignPoint(bench, name, level, dataset=source, training_data=source)
        if level in ("registration", "response"):
            self._require_calibration(bench, level, f'corrections = "{level}"')
        yield point
        if values.adapt:
            self._require_calibration(bench, "twin", "adapt")
            yield replace(point, corrections="all", adapt=True)

    def _source(self, typed: str) -> str:
        if typed.lower() == "demo" or is_public(typed.lower()):
            return typed.lower()
        return str(self._file.beside(typed))

    def _mask_to_train(self, source: str, recipe: Recipe, geometry: Geometry, seed: int) -> str:
        """Returns the name of the mask with these settings, and plans its training if it does not exist."""
        outline = self._outline(source)
        key = training_key(outline.content_hash, recipe, geometry, seed)
        if key not in self._masks_by_key:
            # It refuses a print that the workspace lacks, and a network with nothing left to train.
            given_layers(geometry, recipe)
            name = free_name(f"{_name_stem(outline.name)}-{recipe.name}-{key[:8]}", self._mask_paths)
            self._masks_by_key[key] = name
            self._plan.trainings[name] = PlannedTraining(
                mask=name, key=key, dataset=source, recipe=recipe, geometry=geometry, seed=seed
            )
        name = self._masks_by_key[key]
        if name not in self._plan.trainings:
            self._plan.reused_masks.add(name)
        self._plan.datasets_by_mask[name] = outline
        self._plan.geometries_by_mask[name] = geometry
        return name

    def _make_geometry(self, bench: str, source: str, settings_json: str) -> Geometry:
        config = self._plan.benches[bench]
        outline = self._outline(source)
        settings = json.loads(settings_json)
        geometry = geometry_for(outline.classes, config, image_shape=outline.image_shape, **settings)
        require_working_geometry(geometry)
        if geometry.classes != outline.classes:
            raise LabctlError(
                f"The detectors are for {geometry.classes} classes, but {outline.name} has {outline.classes}."
            )
        if cause := why_geometry_does_not_fit(geometry, config):
            raise LabctlError(f"A network with these settings does not fit bench {bench}: {cause}.")
        return geometry

    def _load_outline(self, source: str) -> DatasetOutline:
        try:
            data = load_dataset(source)
        except LabctlError as error:
            release_name, selected = SELECTIONS.get(source, (source, ()))
            if not isinstance(error.__cause__, DownloadError) or release_name not in RELEASES:
                raise
            self._plan.missing.append(str(error))
            release = RELEASES[release_name]
            classes = len(selected or release.class_names)
            images = release.test_count * classes // len(release.class_names)
            return DatasetOutline(source, classes, images, content_hash=source, held_out_bytes=images * 28**2)
        return DatasetOutline(
            data.name,
            classes=len(data.class_names),
            test_images=len(data.test),
            content_hash=data.content_hash(),
            image_shape=data.train.images.shape[1:],
            held_out_bytes=data.validation.images.nbytes + data.test.images.nbytes + 8 * len(data.train),
        )

    def _check_existing_mask(self, typed: str, bench: str, source: str | None) -> tuple[str, bool]:
        """Returns the mask's name as it is stored, and whether it is adapted."""
        mask = load_mask(typed)
        require_fit(mask, self._plan.benches[bench])
        if source is None and mask.held_out is None:
            raise LabctlError(f'Mask {mask.name} came without images. Give its sweep some: dataset = "mnist"')
        sample = draw_sample(mask, source, "test", count=1, seed=0)
        outline = DatasetOutline(sample.dataset, mask.geometry.classes, sample.available)
        self._plan.datasets_by_mask.setdefault(mask.name, outline)
        self._plan.geometries_by_mask[mask.name] = mask.geometry
        return mask.name, mask.adapted

    def _check_calibration(self, bench: str, step: str, purpose: str) -> None:
        config = self._plan.benches[bench]
        # A service at an address may have been calibrated from another workspace.
        if self._file.options.calibrate or config.service.address:
            return
        if not any(result.step == step and result.adopted for result in list_results(bench)):
            raise LabctlError(
                f"{purpose} needs bench {bench} to be calibrated. Add calibrate = true, or run: "
                f"{config.command('calibrate')}"
            )

    def _reference_candidates(self, bench: str, points: list[CampaignPoint]) -> list[CampaignPoint]:
        own = [point for point in points if point.bench == bench]
        level = "none" if all(point.corrections == "none" for point in own) else "all"
        if typed := self._file.options.reference.mask:
            name, _ = self._existing_mask(typed, bench, None)
            return [CampaignPoint(bench, name, level)]
        candidates = dict.fromkeys(CampaignPoint(bench, point.mask, level, point.dataset) for point in own)
        return list(candidates)[:REFERENCE_CANDIDATES]


def _name_stem(dataset: str) -> str:
    without_hash = dataset.partition("#")[0]
    stem = "".join(character if character.isalnum() else "-" for character in without_hash[:40])
    return stem.strip("-") or "own"


def _shuffled(points: list[CampaignPoint], seed: int) -> list[CampaignPoint]:
    """Benches take their masks in one order, so that all can start on the first that is trained."""
    kinds = list(dict.fromkeys(replace(point, bench="") for point in points))
    places = dict(zip(kinds, np.random.default_rng(seed).permutation(len(kinds)), strict=True))
    return sorted(points, key=lambda point: places[replace(point, bench="")])
