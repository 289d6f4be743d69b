"""From a checked file to the masks to train and the steps to take, without touching a bench."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from labctl.acquire.corrections import calibrate_command, level_called
from labctl.api.training import geometry_for
from labctl.campaign.file import CampaignFile, Choice, require_few_enough
from labctl.campaign.journal import Point
from labctl.devices.bench_file import load_bench, preset_names
from labctl.devices.config import BenchConfig, FixedLayer
from labctl.errors import LabctlError
from labctl.learning.datasets import load_dataset
from labctl.learning.datasets.catalogue import RELEASES, SELECTIONS
from labctl.learning.datasets.download import DownloadError
from labctl.learning.datasets.public import is_public
from labctl.learning.recipes import Recipe, get_recipe
from labctl.measuring.deploy import require_fit
from labctl.measuring.images import draw_sample
from labctl.optics.geometry import Geometry
from labctl.settings import Settings
from labctl.store.calibrations import list_results
from labctl.store.catalogue import free_name, list_masks, mask_paths
from labctl.store.identity import training_key
from labctl.store.masks import load_mask

# If the first cannot be trained or read, the next takes its place.
REFERENCE_CANDIDATES = 3


class Training(Settings):
    mask: str
    key: str
    dataset: str
    recipe: Recipe
    geometry: Geometry
    seed: int


@dataclass(frozen=True)
class Data:
    """What planning needs of a dataset, whose images it does not keep."""

    name: str
    key: str
    classes: int
    test_images: int
    held_out_bytes: int


@dataclass
class Plan:
    file: CampaignFile
    benches: dict[str, BenchConfig]
    # In the order of measuring, and of need.
    points: list[Point] = field(default_factory=list)
    trainings: dict[str, Training] = field(default_factory=dict)
    references: dict[str, list[Point]] = field(default_factory=dict)
    reused: set[str] = field(default_factory=set)
    # By mask.
    data: dict[str, Data] = field(default_factory=dict)
    # Why each public dataset that is not on this PC could not be fetched. A dry run goes on without it.
    missing: list[str] = field(default_factory=list)


def load_benches(file: CampaignFile) -> dict[str, BenchConfig]:
    """By the words that name them in the file."""
    benches: dict[str, BenchConfig] = {}
    for sweep in file.sweeps:
        for typed in map(str, sweep.get("bench", [Choice().bench])):
            if typed not in benches:
                with _blaming(str(file.path)):
                    benches[typed] = load_bench(
                        typed if typed.lower() in preset_names() else _beside(file, typed)
                    )
    by_name: dict[str, BenchConfig] = {}
    for config in benches.values():
        if by_name.setdefault(config.name.casefold(), config).portable() != config.portable():
            raise LabctlError(f"{file.path}: two benches are called {config.name}. Give each its own name.")
    return benches


def make_plan(file: CampaignFile) -> Plan:
    return _Planner(file).plan()


class _Planner:
    def __init__(self, file: CampaignFile) -> None:
        self._file, self._benches = file, load_benches(file)
        self._plan = Plan(file, {config.name: config for config in self._benches.values()})
        self._trained: dict[str, str] = {
            key: record["name"]
            for record in list_masks()
            if (key := record.get("origin", {}).get("training_key"))
        }
        self._mask_paths = mask_paths()
        self._data: dict[str, Data] = {}
        self._geometries: dict[tuple[str, int], Geometry] = {}
        self._existing: dict[tuple[str, str, str | None], tuple[str, bool]] = {}
        self._calibrated: set[tuple[str, str]] = set()

    def plan(self) -> Plan:
        plan, options = self._plan, self._file.options
        points: dict[Point, None] = {}
        for where, choice, settings in self._file.choices():
            with _blaming(where):
                points |= dict.fromkeys(self._points(choice, settings))
        with _blaming(f"{self._file.path}: reference"):
            plan.references = {name: self._references(name, list(points)) for name in plan.benches}
        require_few_enough(len(points) * options.repeats, self._file.path)
        repeated = [replace(point, repeat=repeat) for repeat in range(options.repeats) for point in points]
        plan.points = _shuffled(repeated, options.order_seed)
        needed = [*(candidates[0] for candidates in plan.references.values() if candidates), *plan.points]
        plan.trainings = {
            point.mask: plan.trainings[point.mask] for point in needed if point.mask in plan.trainings
        }
        return plan

    def _points(self, choice: Choice, settings: dict[str, Any]) -> Iterator[Point]:
        config, level = self._benches[choice.bench], level_called(choice.corrections)
        source = None if choice.dataset is None else self._source(choice.dataset)
        if choice.mask is None:
            source = source or "mnist"
            name = self._training(source, get_recipe(choice.recipe, **settings), choice.seed, config)
            point = Point(config.name, name, level, training_data=source)
        else:
            name, adapted = self._existing_mask(choice.mask, config, source)
            if adapted and level != "all":
                raise LabctlError(f'Mask {name} is adapted, so it works only with corrections = "all".')
            point = Point(config.name, name, level, source, source)
        if level in ("registration", "response"):
            self._require_calibration(config, level, f'corrections = "{level}"')
        yield point
        if choice.adapt:
            self._require_calibration(config, "twin", "adapt")
            yield replace(point, corrections="all", adapt=True)

    def _source(self, typed: str) -> str:
        return (
            typed.lower()
            if typed.lower() == "demo" or is_public(typed.lower())
            else str(_beside(self._file, typed))
        )

    def _training(self, source: str, recipe: Recipe, seed: int, config: BenchConfig) -> str:
        if any(isinstance(layer, FixedLayer) for layer in config.layers):
            raise LabctlError(f"Bench {config.name} has a printed layer, so it can only measure that mask.")
        data = self._data[source] = self._data.get(source) or self._load(source)
        if (config.name, data.classes) not in self._geometries:
            self._geometries[config.name, data.classes] = geometry_for(data.classes, config)
        geometry = self._geometries[config.name, data.classes]
        key = training_key(data.key, recipe, geometry, seed)
        if key not in self._trained:
            without_hash = data.name.partition("#")[0]
            stem = "".join(each if each.isalnum() else "-" for each in without_hash[:40]).strip("-") or "own"
            name = self._trained[key] = free_name(f"{stem}-{recipe.name}-{key[:8]}", self._mask_paths)
            self._plan.trainings[name] = Training(
                mask=name, key=key, dataset=source, recipe=recipe, geometry=geometry, seed=seed
            )
        name = self._trained[key]
        if name not in self._plan.trainings:
            self._plan.reused.add(name)
        self._plan.data[name] = data
        return name

    def _load(self, source: str) -> Data:
        try:
            data = load_dataset(source)
        except LabctlError as error:
            release, selected = SELECTIONS.get(source, (source, ()))
            if not isinstance(error.__cause__, DownloadError) or release not in RELEASES:
                raise
            self._plan.missing.append(str(error))
            classes, all_classes = (
                len(selected or RELEASES[release].class_names),
                RELEASES[release].class_names,
            )
            images = RELEASES[release].test_count * classes // len(all_classes)
            return Data(source, source, classes, images, images * 28 * 28)
        held_out_bytes = data.validation.images.nbytes + data.test.images.nbytes + 8 * len(data.train)
        return Data(data.name, data.content_hash(), len(data.class_names), len(data.test), held_out_bytes)

    def _existing_mask(self, typed: str, config: BenchConfig, source: str | None) -> tuple[str, bool]:
        if (typed, config.name, source) not in self._existing:
            mask = load_mask(typed)
            require_fit(mask, config)
            if source is None and mask.held_out is None:
                raise LabctlError(
                    f'Mask {mask.name} came without images. Give its sweep some: dataset = "mnist"'
                )
            sample = draw_sample(mask, source, "test", 1, 0)
            images = len(mask.held_out.test) if mask.held_out and source is None else None
            images = images or (self._data.get(str(source)) or self._load(str(source))).test_images
            self._plan.data.setdefault(mask.name, Data(sample.dataset, "", mask.geometry.classes, images, 0))
            self._existing[typed, config.name, source] = mask.name, mask.adapted
        return self._existing[typed, config.name, source]

    def _require_calibration(self, config: BenchConfig, step: str, purpose: str) -> None:
        # A service at an address may have been calibrated from another workspace.
        if self._file.options.calibrate or config.service.address or (config.name, step) in self._calibrated:
            return
        if not any(result.step == step and result.adopted for result in list_results(config.name)):
            raise LabctlError(
                f"{purpose} needs bench {config.name} to be calibrated. Add calibrate = true, or run: "
                f"{calibrate_command(config)}"
            )
        self._calibrated.add((config.name, step))

    def _references(self, bench: str, points: list[Point]) -> list[Point]:
        own = [point for point in points if point.bench == bench]
        level = "none" if all(point.corrections == "none" for point in own) else "all"
        if typed := self._file.options.reference.mask:
            name = self._existing_mask(typed, self._plan.benches[bench], None)[0]
            return [Point(bench, name, level)]
        candidates = dict.fromkeys(Point(bench, point.mask, level, point.dataset) for point in own)
        return list(candidates)[:REFERENCE_CANDIDATES]


def _shuffled(points: list[Point], seed: int) -> list[Point]:
    """Benches take their masks in one order, so that all can start on the first that is trained."""
    kinds = list(dict.fromkeys(replace(point, bench="") for point in points))
    places = dict(zip(kinds, np.random.default_rng(seed).permutation(len(kinds)), strict=True))
    return sorted(points, key=lambda point: places[replace(point, bench="")])


def _beside(file: CampaignFile, typed: str) -> Path:
    return file.path.absolute().parent / Path(typed).expanduser()


@contextmanager
def _blaming(where: str) -> Iterator[None]:
    try:
        yield
    except LabctlError as error:
        raise LabctlError(f"{where}: {error}") from error
