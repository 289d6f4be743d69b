"""Choosing what each of a report's figures shows."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

import numpy as np
from matplotlib.figure import Figure

from labctl.analysis.recipes import Variant, described, sweeps_of, telling_settings
from labctl.analysis.results import Group, grouped, summaries
from labctl.campaign.file import RECIPE_SETTINGS
from labctl.campaign.journal import Journal
from labctl.plots import campaign as plots
from labctl.store.masks import load_mask
from labctl.store.measurements import load_measurements

MAX_PANELS = 12
MAX_GALLERY = 8

Item = TypeVar("Item")


@dataclass(frozen=True)
class Plate:
    name: str
    heading: str
    caption: str
    # None if the campaign has nothing for it, which the caption then says.
    figure: Figure | None


def plates(journal: Journal, groups: list[Group], variants: list[Variant], limit: float) -> Iterator[Plate]:
    measured = [group for group in groups if group.masks]
    by_conditions = grouped(measured, lambda group: group.conditions)
    shown, cut = _first(list(by_conditions))
    panels = {conditions: list(map(_series, by_conditions[conditions])) for conditions in shown}
    caption = "One point a mask, with its 95 % interval. Adapted masks are left out."
    yield Plate("gap", "Gap against roughness", caption + cut, plots.gap_figure(panels) if panels else None)
    caption = "Each line joins the masks that no smoother mask beats, in the model or on one bench."
    yield Plate(
        "pareto", "Accuracy against roughness", caption + cut, plots.pareto_figure(panels) if panels else None
    )
    yield _sweeps(variants)
    yield _gallery(variants)
    yield _confusions(measured)
    yield _drift(journal, limit)


def _series(group: Group) -> plots.Series:
    keys = ("roughness", "gap", "sim_accuracy", "bench_accuracy")
    roughness, gap, in_model, on_bench = (np.array([mask.mean(key) for mask in group.masks]) for key in keys)
    intervals = np.array([mask.gap_interval for mask in group.masks])
    return plots.Series(group.bench_title, roughness, gap, intervals, in_model, on_bench)


def _sweeps(variants: list[Variant]) -> Plate:
    runs = [(key, run) for key in RECIPE_SETTINGS for run in sweeps_of(variants, key)]
    # Pairs are mostly where two longer sweeps cross.
    runs = [each for each in runs if len(each[1]) > 2] or runs
    if not runs:
        return Plate(
            "sweeps", "Sweeps", "No numeric setting of a recipe has been measured at two values.", None
        )
    runs, cut = _first(sorted(runs, key=lambda each: -len(each[1])))
    telling, sweeps = telling_settings(variants), []
    for key, run in runs:
        others = described({name: value for name, value in telling[run[0]].items() if name != key})
        groups = sorted({group for each in run for group in each.by_group}, key=lambda group: group.title)
        on_benches = {
            f"{group.bench_title}, corrections: {group.corrections}": [
                each.mean("bench_accuracy", group) for each in run
            ]
            for group in groups
        }
        sweeps.append(
            plots.Sweep(
                "\n".join([f"{run[0].recipe} on {run[0].dataset}", *others]),
                key,
                [each.settings[key] for each in run],
                [each.mean("roughness") for each in run],
                [each.mean("sim_accuracy") for each in run],
                on_benches,
            )
        )
    caption = "Accuracy and roughness as one setting changes, averaged over seeds. Values are evenly spaced."
    return Plate("sweeps", "Sweeps", caption + cut, plots.sweep_figure(sweeps))


def _gallery(variants: list[Variant]) -> Plate:
    if not variants:
        return Plate("masks", "Masks", "No mask has been measured yet.", None)
    by_recipe = grouped(
        (each for each in variants if each.dataset == variants[-1].dataset), lambda e: e.recipe
    )
    telling = telling_settings(variants)
    chosen = [min(own, key=lambda each: len(telling[each])) for own in by_recipe.values()]
    if len(chosen) == 1:
        ordered = sorted(by_recipe[chosen[0].recipe], key=lambda each: -each.mean("roughness"))
        chosen = [ordered[round(at)] for at in np.linspace(0, len(ordered) - 1, min(5, len(ordered)))]
    chosen, cut = _first(chosen, MAX_GALLERY)
    layers = []
    for each in chosen:
        first = min(each.masks, key=lambda mask: mask.name)
        phase_rad = load_mask(first.name).phase_rad
        title = "\n".join(
            [each.recipe, *described(telling[each]), f"roughness {first.mean('roughness'):,.0f}"]
        )
        layers.append((title, phase_rad[min(1, len(phase_rad) - 1)]))
    caption = (
        f"The second layer of masks for {chosen[0].dataset}: within one turn, where sparse blocks are black, "
        "and with the whole turns that the 2π step added."
    )
    return Plate("masks", "Masks", caption + cut, plots.gallery_figure(layers))


def _confusions(groups: list[Group]) -> Plate:
    groups, cut = _first(groups, MAX_PANELS // 2)
    rows = []
    for group in groups:
        ends = dict.fromkeys(pick(group.masks, key=lambda mask: mask.mean("gap")) for pick in (min, max))
        rows.append(
            (group.title, list(load_measurements(mask.repeats[0].measurement.id or 0 for mask in ends)))
        )
    caption = "For the masks of the smallest and the largest gap. Exports have them for every measurement."
    return Plate(
        "confusion", "Confusion matrices", caption + cut, plots.confusion_figure(rows) if rows else None
    )


def _drift(journal: Journal, limit: float) -> Plate:
    checks = journal.rows("SELECT * FROM checks ORDER BY id")
    if not checks:
        return Plate("drift", "Drift over time", "The reference has not been measured yet.", None)
    taken = list(zip(checks, summaries(check["measurement"] for check in checks), strict=True))
    start = datetime.fromisoformat(taken[0][1].taken_at)
    benches, cut = _first(list(grouped(taken, lambda pair: pair[1].bench).values()))
    tracks = [
        plots.Track(
            own[0][1].bench + " (simulated)" * own[0][1].simulated,
            np.array([(datetime.fromisoformat(each.taken_at) - start).total_seconds() for _, each in own]),
            np.array([each.bench_accuracy for _, each in own]),
            np.array([check["change"] for check, _ in own], float),
            np.array([check["drifted"] for check, _ in own], bool),
        )
        for own in benches
    ]
    caption = (
        "The reference mask on validation images: its accuracy, and how far its readings are from their "
        "baseline, beyond noise. A vertical line marks a drift, after which the baseline is taken anew."
    )
    return Plate("drift", "Drift over time", caption + cut, plots.drift_figure(tracks, limit))


def _first(items: list[Item], most: int = MAX_PANELS) -> tuple[list[Item], str]:
    """As many as can be drawn, and a sentence that says if some are not."""
    return items[:most], f" Only {most} of {len(items):,} are drawn." * (len(items) > most)
