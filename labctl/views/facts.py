"""Each kind of result as headings, labelled lines and tables. Nothing here imports numpy."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from labctl.bench_labels import bench_label
from labctl.class_labels import keyed_names, short_labels
from labctl.progress import duration
from labctl.views.networks import (
    electronics_lines,
    network_kind,
    optics_lines,
    signal_place,
    typical_gap_lines,
)

if TYPE_CHECKING:
    from labctl.api.adapting import Adapted
    from labctl.api.calibrating import Calibrated
    from labctl.api.training import Trained
    from labctl.campaign.status import CampaignStatus
    from labctl.store.mask import Mask
    from labctl.store.measurement import Measurement, MeasurementSummary

# A wider confusion matrix does not fit a terminal.
MAX_TABULATED_CLASSES = 12
BALANCED = "with every class counted alike"
# A listing leaves these columns out unless a row has something in them.
OPTIONAL_COLUMNS = ("Balanced", "Network", "Head size", "Flat masks")
# What a measurement's `sim` figures are called, by what the bench was compared with.
MODEL_NAMES = {"model": "the model", "twin": "its twin", "parent": "its parent's model"}


class TextTable(NamedTuple):
    """Rows of text under one row of headings."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    @classmethod
    def of(cls, rows: Sequence[dict[str, str]]) -> "TextTable":
        """Returns the table of one or more rows that map the same headings to their cells."""
        return cls(list(rows[0]), [list(row.values()) for row in rows])


# A line of text, labelled lines, or a table.
Block = str | dict[str, str] | TextTable


def trained(result: "Trained") -> list[Block]:
    """Returns what `labctl train` prints."""
    heading = f"Mask {result.name}: {result.recipe} on {result.dataset}"
    if result.bench:
        heading += f", for bench {result.bench}"
    heading += f", in {result.seconds:.0f} s"
    if result.resumed_at_step:
        heading += f", resumed at step {result.resumed_at_step}"
    lines = {"Accuracy": f"{result.accuracy:.2%} of {result.test_images:,} test images, in the model"}
    if result.balanced_accuracy is not None:
        lines["Balanced accuracy"] = f"{result.balanced_accuracy:.2%}, {BALANCED}"
    lines |= electronics_lines(result.head, result.head_size, result.flat_accuracy, result.passes)
    if result.levels:
        lines["Levels"] = str(result.levels)
    lines["Roughness"] = (
        f"{result.roughness:,.0f} ({result.roughness_before_two_pi:,.0f} before the 2π step, "
        f"{result.displayed_roughness:,.0f} as displayed)"
    )
    lines["Efficiency"] = f"{result.efficiency:.2%} of the input light reaches {signal_place(result.head)}"
    lines |= typical_gap_lines(result.typical_gap)
    return [heading, lines]


def mask(mask: "Mask") -> list[Block]:
    """Returns what `labctl masks show` prints."""
    origin = mask.origin.document()
    recipe = origin.get("recipe", "imported")
    if mask.adapted:
        recipe = f"{origin['parent']} adapted to bench {bench_label(origin['bench'], origin['simulated'])}"
    lines = {
        "Recipe": recipe,
        "Seed": str(origin.get("seed", "-")),
        "Dataset": mask.held_out.dataset if mask.held_out else "-",
        **mask_figures(mask),
        **optics_lines(mask),
        "Layer hashes": ", ".join(map(mask.layer_hash, range(len(mask.phase_rad)))),
        "Content hash": mask.content_hash,
    }
    return [f"Mask {mask.name}", lines]


def mask_figures(mask: "Mask") -> dict[str, str]:
    """Returns a mask's accuracies, roughness and efficiency as labelled lines that say whose each is."""
    scores = mask.scores
    where = " in its twin" if mask.adapted else ""
    lines = {"Accuracy": _share(scores["accuracy"], 2, where)}
    if mask.balanced_accuracy is not None:
        lines["Balanced accuracy"] = f"{mask.balanced_accuracy:.2%}{where}, {BALANCED}"
    if mask.parent_accuracy is not None:
        lines["Parent's accuracy"] = f"{mask.parent_accuracy:.2%} in the model"
    geometry = mask.geometry
    lines |= electronics_lines(geometry.head, mask.electronics_size, mask.flat_accuracy, geometry.passes)
    lines["Roughness"] = f"{scores['roughness']:,.0f} ({scores['displayed_roughness']:,.0f} as displayed)"
    lines["Efficiency"] = _share(scores["efficiency"], 2, where)
    lines |= typical_gap_lines(mask.typical_gap)
    return lines


def mask_row(record: dict[str, Any]) -> dict[str, str]:
    """Returns the row of `labctl masks list` for one record of `list_masks`."""
    geometry = record["geometry"]
    origin = record["origin"]
    recipe = origin.get("recipe", "imported")
    where = ""
    if recipe == "adapted":
        recipe = f"adapted to {origin['bench']}"
        where = " (twin)"
    return {
        "Name": record["name"],
        "Recipe": recipe,
        "Dataset": record["data"]["dataset"] if record["data"] else "-",
        "Layers": "x".join(map(str, (len(geometry["distances_m"]) - 1, *geometry["shape"]))),
        "Network": network_kind(geometry) or "-",
        "Head size": f"{record['head_size']:,}" if record["head_size"] else "-",
        "Accuracy": _share(record["accuracy"], 2, where),
        "Flat masks": _share(record["flat_accuracy"], 2),
        "Balanced": _share(record["balanced_accuracy"], 2, where),
        "Roughness": f"{record['roughness']:,.0f}",
        "Efficiency": _share(record["efficiency"], 1, where),
        "Created (UTC)": _minute(record["created"]),
    }


def listing(rows: Sequence[dict[str, str]]) -> TextTable:
    """Returns the table of one or more masks' or measurements' rows."""
    return TextTable.of(without_empty_columns(rows))


def without_empty_columns(rows: Sequence[dict[str, str]]) -> list[dict[str, str]]:
    """Returns masks' or measurements' rows without the `OPTIONAL_COLUMNS` that say nothing of any of them."""
    empty = {heading for heading in OPTIONAL_COLUMNS if all(row.get(heading) == "-" for row in rows)}
    return [{heading: row[heading] for heading in row if heading not in empty} for row in rows]


def measurement(result: "Measurement") -> list[Block]:
    """Returns what `labctl deploy` and `labctl measure` print above the confusion matrix."""
    model = MODEL_NAMES[result.compared_with]
    head = result.head.name
    title = f"Measurement {result.id}"
    images = f"{result.images:,} {result.split} images of the dataset {result.dataset}"
    if result.id is None:
        title = "Check, not stored"
        images = f"{result.images:,} images of the dataset {result.dataset}, not known to be held out"
    lines = {
        "Images": images,
        **_accuracies(result),
        **electronics_lines(head, result.head_size, result.flat_accuracy, result.passes),
        "Same prediction": f"{result.agreement:.1%} of images",
        "Roughness": f"{result.roughness:,.0f} ({result.displayed_roughness:,.0f} as displayed)",
        "Efficiency": f"{result.efficiency:.2%} of the input light reaches {signal_place(head)}, in {model}",
    }
    if result.sim_contrast is not None and result.bench_contrast is not None:
        lines["Contrast"] = f"{result.sim_contrast:.1%} in {model}, {result.bench_contrast:.1%} on the bench"
    lines |= _how_taken(result)
    if result.drift is not None:
        lines["Drift"] = f"reference frames have changed by {result.drift:.0%} since the calibration"
    counted = {
        "Retaken": (result.retaken_images, "saturated or dark at first"),
        "Taken again": (result.table_checks.get("doubted_images"), "that no check of the table vouched for"),
        "Too dark": (result.dark_images, "too faint to read, and scored as they fell"),
        "Left out": (result.excluded_images, "that the mask has seen in training"),
    }
    for name, (count, what) in counted.items():
        if count:
            lines[name] = f"{count:,} {what}"
    return [f"{title}: mask {result.mask} on bench {loud_bench(result)}", lines]


def confusion(result: "Measurement") -> list[Block]:
    """Returns the bench's confusion matrix, or a pointer to `--json` if it is too wide."""
    if len(result.class_names) > MAX_TABULATED_CLASSES:
        return ["--json gives the confusion matrices."]
    headings = short_labels(result.class_names)
    rows = []
    for title, counts in zip(keyed_names(result.class_names), result.bench_confusion, strict=True):
        rows.append((title, *(str(count or ".") for count in counts)))
    bench = "simulated bench" if result.simulated else "bench"
    return [f"\nPredictions on the {bench}", TextTable(("True class", *headings), rows)]


def measurement_row(entry: "MeasurementSummary") -> dict[str, str]:
    """Returns a measurement's row of `labctl measurements list`."""
    in_model = f"{entry.sim_accuracy:.1%}"
    if entry.compared_with != "model":
        in_model += f" ({entry.compared_with})"
    return {
        "Id": str(entry.id),
        "Taken (UTC)": _minute(entry.taken_at),
        "Mask": entry.mask,
        "Bench": bench_label(entry.bench, entry.simulated),
        "Corrections": entry.corrections,
        "Images": f"{entry.images:,} {entry.dataset} {entry.split}",
        "In model": in_model,
        "On bench": f"{entry.bench_accuracy:.1%}",
        "Balanced": _share(entry.bench_balanced_accuracy, 1),
        "Gap": f"{100 * entry.gap:.1f}",
    }


def campaign(status: "CampaignStatus") -> list[Block]:
    """Returns what `labctl campaign status NAME` prints."""
    heading = f"Campaign {status.name} is {status.state}"
    if status.state != "finished":
        heading += f", with about {duration(status.seconds_left)} left"
    parts = []
    if status.trainings.total:
        parts.append(("Trainings", status.trainings, ""))
    for bench in status.benches:
        parts.append((bench_label(bench.name, bench.simulated, loud=True), bench.steps, str(bench.drifts)))
    rows = [
        (name, f"{tally.done:,} of {tally.total:,}", f"{tally.failed:,}", drifts)
        for name, tally, drifts in parts
    ]
    return [
        heading,
        TextTable(("", "Done", "Failed", "Drifts"), rows),
        *(f"Bench {bench.name}: {bench.trouble}" for bench in status.benches if bench.trouble),
        *(f"Failed: {failure}" for failure in status.failures),
        *_unlisted_failures(status),
    ]


def _unlisted_failures(status: "CampaignStatus") -> list[str]:
    unlisted = status.failed - len(status.failures)
    return [f"{unlisted:,} more failed. The campaign's report gives every cause."] if unlisted else []


def campaign_row(status: "CampaignStatus") -> dict[str, str]:
    """Returns a campaign's row of `labctl campaign status`."""
    simulated = any(bench.simulated for bench in status.benches)
    return {
        "Campaign": bench_label(status.name, simulated),
        "State": status.state,
        "Measured": f"{status.done:,} of {status.measurements:,}",
        "Failed": f"{status.failed:,}",
        "Time left": "" if status.state == "finished" else duration(status.seconds_left),
    }


def _accuracies(result: "Measurement") -> dict[str, str]:
    model = MODEL_NAMES[result.compared_with]
    low, high = result.gap_interval
    lines = {
        "Model accuracy": f"{result.sim_accuracy:.1%}",
        "Bench accuracy": f"{result.bench_accuracy:.1%}",
        "Gap": f"{100 * result.gap:.1f} points (95% interval {100 * low:.1f} to {100 * high:.1f})",
    }
    if result.compared_with == "twin":
        lines["Model accuracy"] += " (its twin's)"
        lines["Parent's accuracy"] = _share(result.parent_accuracy, 1, " in the model")
    elif result.compared_with == "parent":
        lines["Model accuracy"] += " (its parent's)"
        lines["Gap"] += ", compared with its parent"
    if result.bench_balanced_accuracy is not None:
        lines["Balanced accuracy"] = (
            f"{result.sim_balanced_accuracy:.1%} in {model}, "
            f"{result.bench_balanced_accuracy:.1%} on the bench"
        )
    return lines


def _how_taken(result: "Measurement") -> dict[str, str]:
    if result.exposure_s is None:
        return {"Readings": f"imported from {result.provenance['imported']['file']}, not taken by labctl"}
    corrections = result.corrections
    if result.calibration:
        corrections += f" (calibration {result.calibration})"
    return {"Exposure": f"{result.exposure_s * 1e3:.3g} ms", "Corrections": corrections}


def loud_bench(result: "Measurement | Calibrated | Adapted") -> str:
    """Returns the name of a result's bench, marked in capitals if it is simulated."""
    return bench_label(result.bench, result.simulated, loud=True)


def _share(value: float | None, digits: int, remark: str = "") -> str:
    return "-" if value is None else f"{value:.{digits}%}{remark}"


def _minute(timestamp: str) -> str:
    return timestamp[:16].replace("T", " ")
