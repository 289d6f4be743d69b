"""Chooses what each of a report's figures shows. A panel never holds more than one group of results."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

import numpy as np
from matplotlib.figure import Figure

from labctl.analysis.labels import labelled_variants
from labctl.analysis.results import MaskResult, ResultGroup, grouped, with_readings
from labctl.analysis.variants import RecipeVariant, sweeps_of, variants_of
from labctl.bench_labels import bench_label
from labctl.campaign.file import RECIPE_SETTINGS
from labctl.campaign.journal import Journal
from labctl.campaign.links import linked_measurements
from labctl.errors import LabctlError
from labctl.plots import campaign as plots
from labctl.plots.confusion import confusion_figure
from labctl.plots.masks import layer_title
from labctl.store.masks import load_mask

MAX_PANELS = 12
MAX_ROWS_OF_PICTURES = 6
MAX_MASKS_IN_A_ROW = 8
MASKS_OF_ONE_RECIPE = 5
NOTHING_YET = "No mask that can be compared has been measured yet."

Drawn = TypeVar("Drawn")


@dataclass(frozen=True)
class ReportFigure:
    """One figure of a report. Its files are called `name`."""

    name: str
    heading: str
    caption: str
    # None if the campaign has nothing for it, which the caption then says.
    figure: Figure | None = None


def report_figures(journal: Journal, groups: list[ResultGroup]) -> Iterator[ReportFigure]:
    """Yields the figures of the campaign in `journal`, whose results are `groups`."""
    groups = [group for group in groups if group.masks]
    benches = [bench.name for bench in journal.benches()]
    benches += [_bench_of(group) for group in groups if _bench_of(group) not in benches]
    yield _gaps([group for group in groups if group.rankable], benches)
    yield _fronts(groups, benches)
    yield _sweeps(groups, benches)
    yield _gallery(groups)
    yield _confusions(groups)
    yield _drift(journal, benches)


def _bench_of(group: ResultGroup) -> str:
    return group.results[0].measurement.bench


def _gaps(groups: list[ResultGroup], benches: list[str]) -> ReportFigure:
    heading = "Gap against roughness"
    if not groups:
        return ReportFigure("gap", heading, "No mask that can be correlated has been measured yet.")
    groups, cut = _first(groups, MAX_PANELS)
    caption = (
        "One point a mask, with its 95 % interval. Unsteady points, masks at chance in the model and adapted "
        "masks are left out."
    )
    panels = [_mask_panel(group, group.rankable, benches) for group in groups]
    return ReportFigure("gap", heading, caption + cut, plots.gap_figure(panels))


def _fronts(groups: list[ResultGroup], benches: list[str]) -> ReportFigure:
    heading = "Accuracy against roughness"
    if not groups:
        return ReportFigure("pareto", heading, NOTHING_YET)
    groups, cut = _first(groups, MAX_PANELS)
    caption = "Each line joins the masks that no smoother mask beats, in the model or on the bench."
    panels = [_mask_panel(group, group.masks, benches) for group in groups]
    return ReportFigure("pareto", heading, caption + cut, plots.pareto_figure(panels))


def _mask_panel(group: ResultGroup, masks: list[MaskResult], benches: list[str]) -> plots.MaskPanel:
    return plots.MaskPanel(
        title=group.title,
        bench_number=benches.index(_bench_of(group)),
        roughness=np.array([mask.mean("roughness") for mask in masks]),
        gap=np.array([mask.mean("gap") for mask in masks]),
        gap_intervals=np.array([mask.gap_interval for mask in masks]),
        sim_accuracy=np.array([mask.mean("sim_accuracy") for mask in masks]),
        bench_accuracy=np.array([mask.mean("bench_accuracy") for mask in masks]),
    )


def _sweeps(groups: list[ResultGroup], benches: list[str]) -> ReportFigure:
    panels = []
    for group in groups:
        variants = labelled_variants(group)
        for key in RECIPE_SETTINGS:
            panels += [_sweep_panel(group, key, run, benches) for run in sweeps_of(variants, key)]
    if not panels:
        return ReportFigure("sweeps", "Sweeps", "No numeric setting has been measured at two values.")
    # Pairs are mostly where two longer sweeps cross.
    panels = [panel for panel in panels if len(panel.values) > 2] or panels
    panels.sort(key=lambda panel: -len(panel.values))
    panels, cut = _first(panels, MAX_PANELS)
    caption = "Accuracy and roughness as one setting changes, averaged over seeds. Values are evenly spaced."
    return ReportFigure("sweeps", "Sweeps", caption + cut, plots.sweep_figure(panels))


def _sweep_panel(
    group: ResultGroup, key: str, run: list[RecipeVariant], benches: list[str]
) -> plots.SweepPanel:
    return plots.SweepPanel(
        title="\n".join([group.title, run[0].recipe, *run[0].described_changes(without=key)]),
        bench_number=benches.index(_bench_of(group)),
        setting=key,
        values=[variant.settings[key] for variant in run],
        roughness=np.array([variant.mean("roughness") for variant in run]),
        sim_accuracy=np.array([variant.mean("sim_accuracy") for variant in run]),
        bench_accuracy=np.array([variant.mean("bench_accuracy") for variant in run]),
    )


def _gallery(groups: list[ResultGroup]) -> ReportFigure:
    caption = (
        "One layer of some of the masks: within one turn, where sparse blocks are black, and with the whole "
        "turns that the 2π step added."
    )
    # Groups with the same masks, such as two levels of correction, would show the same pictures.
    alike = grouped(groups, lambda group: frozenset(mask.name for mask in group.masks))
    shown, cut = _first(list(alike.values()), MAX_ROWS_OF_PICTURES)
    rows = []
    for same in shown:
        pictures = []
        for variant in _gallery_variants(same[0]):
            mask = min(variant.masks, key=lambda each: each.name)
            try:
                stored = load_mask(mask.name)
            except LabctlError:
                stored = None
            if stored is None or stored.content_hash != mask.repeats[0].measurement.mask_hash:
                caption += f" Mask {mask.name} can no longer be read from the workspace."
                continue
            layer = min(2, len(stored.phase_rad))
            title = layer_title(layer - 1, stored.geometry.passes, len(stored.phase_rad))
            lines = [variant.recipe, *variant.described_changes(), f"roughness {mask.mean('roughness'):,.0f}"]
            pictures.append(("\n".join([*lines, title.lower()]), stored.phase_rad[layer - 1]))
        if pictures:
            rows.append(("\n".join(group.title for group in same[:MAX_ROWS_OF_PICTURES]), pictures))
    if not groups:
        caption = NOTHING_YET
    return ReportFigure("masks", "Masks", caption + cut, plots.gallery_figure(rows) if rows else None)


def _gallery_variants(group: ResultGroup) -> list[RecipeVariant]:
    """Picks each recipe's plainest variant, or for a single recipe, a few from rough to smooth."""
    variants = labelled_variants(group)
    by_recipe = grouped(zip(variants_of(group), variants, strict=True), lambda pair: pair[0].recipe)
    if len(by_recipe) > 1:
        plainest = [min(own, key=lambda pair: len(pair[0].changes))[1] for own in by_recipe.values()]
        return plainest[:MAX_MASKS_IN_A_ROW]
    variants.sort(key=lambda variant: -variant.mean("roughness"))
    places = np.linspace(0, len(variants) - 1, min(MASKS_OF_ONE_RECIPE, len(variants)))
    return [variants[round(place)] for place in places]


def _confusions(groups: list[ResultGroup]) -> ReportFigure:
    heading = "Confusion matrices"
    if not groups:
        return ReportFigure("confusion", heading, NOTHING_YET)
    groups, cut = _first(groups, MAX_ROWS_OF_PICTURES)
    rows = []
    for group in groups:
        masks = sorted(group.rankable or group.masks, key=lambda mask: mask.mean("gap"))
        ends = [masks[0], masks[-1]] if len(masks) > 1 else masks
        rows.append((group.title, list(with_readings(mask.repeats[0] for mask in ends))))
    caption = "For the masks of the smallest and the largest gap. Exports have them for every measurement."
    return ReportFigure("confusion", heading, caption + cut, confusion_figure(rows))


def _drift(journal: Journal, benches: list[str]) -> ReportFigure:
    heading = "Drift over time"
    checks = journal.reference_checks()
    if not checks:
        return ReportFigure("drift", heading, "The reference has not been measured yet.")
    measurements = linked_measurements(journal, [check.link for check in checks])
    start = datetime.fromisoformat(measurements[0].taken_at)
    pairs = zip(checks, measurements, strict=True)
    by_bench = grouped(pairs, lambda pair: bench_label(pair[1].bench, pair[1].simulated))
    tracks = []
    for bench, own in by_bench.items():
        times = [datetime.fromisoformat(measurement.taken_at) for _, measurement in own]
        track = plots.ReferenceTrack(
            bench=bench,
            bench_number=benches.index(own[0][1].bench),
            seconds=np.array([(time - start).total_seconds() for time in times]),
            accuracy=np.array([measurement.bench_accuracy for _, measurement in own]),
            change=np.array([check.change for check, _ in own], float),
            drifted=np.array([check.drifted for check, _ in own], bool),
        )
        tracks.append(track)
    tracks, cut = _first(tracks, MAX_PANELS)
    caption = (
        "The reference mask on validation images: its accuracy, and how far its readings are from their "
        "baseline, beyond noise. A vertical line marks a drift, after which the baseline is taken anew."
    )
    limit = journal.campaign().contents["options"]["reference"]["limit"]
    return ReportFigure("drift", heading, caption + cut, plots.drift_figure(tracks, limit))


def _first(items: list[Drawn], most: int) -> tuple[list[Drawn], str]:
    """Returns as many as can be drawn, and a sentence for the caption if some cannot."""
    if len(items) <= most:
        return items, ""
    return items[:most], f" Only {most} of {len(items):,} are drawn."
