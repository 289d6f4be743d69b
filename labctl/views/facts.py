"""Each kind of result as headings, labelled lines and tables. Nothing here imports numpy."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from labctl.progress import duration

if TYPE_CHECKING:
    from labctl.api.adapting import Adapted
    from labctl.api.calibrating import Calibrated
    from labctl.api.training import Trained
    from labctl.campaign.status import Status
    from labctl.optics.geometry import Geometry
    from labctl.store.calibrations import StepResult
    from labctl.store.mask import Mask
    from labctl.store.measurement import Measurement, MeasurementSummary

# A wider confusion matrix does not fit a terminal.
MAX_TABULATED_CLASSES = 12


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    @classmethod
    def of(cls, rows: Sequence[dict[str, str]]) -> "Table":
        return cls(list(rows[0]), [list(row.values()) for row in rows])


Block = str | dict[str, str] | Table


def trained(result: "Trained") -> list[Block]:
    resumed = f", resumed at step {result.resumed_at_step}" * bool(result.resumed_at_step)
    return [
        f"Mask {result.name}: {result.recipe} on {result.dataset}, in {result.seconds:.0f} s{resumed}",
        {
            "Accuracy": f"{result.accuracy:.2%} of {result.test_images:,} test images, in the model",
            "Roughness": f"{result.roughness:,.0f} ({result.roughness_before_two_pi:,.0f} before the 2π "
            f"step, {result.displayed_roughness:,.0f} as displayed)",
            "Efficiency": f"{result.efficiency:.2%} of the input light reaches the right detector",
        },
    ]


def mask(mask: "Mask") -> list[Block]:
    scores, geometry = mask.scores, mask.geometry
    origin = mask.origin.document()
    lines = {
        "Recipe": origin.get("recipe", "imported"),
        "Seed": str(origin.get("seed", "-")),
        "Dataset": mask.held_out.dataset if mask.held_out else "-",
        "Accuracy": _share(scores["accuracy"], 2) + " (its parent's)" * mask.adapted,
        "Roughness": f"{scores['roughness']:,.0f} ({scores['displayed_roughness']:,.0f} as displayed)",
        "Efficiency": _share(scores["efficiency"], 2),
        "Layers": " x ".join(map(str, mask.phase_rad.shape)),
        "Optics": _optics(geometry),
        "Distances": ", ".join(f"{distance * 1e3:g}" for distance in geometry.distances_m) + " mm",
        "Content hash": mask.content_hash,
    }
    if mask.adapted:
        bench = origin["bench"] + " (simulated)" * origin["simulated"]
        lines["Recipe"] = f"{origin['parent']} adapted to bench {bench}"
    return [f"Mask {mask.name}", lines]


def mask_row(record: dict[str, Any]) -> dict[str, str]:
    geometry = record["geometry"]
    return {
        "Name": record["name"],
        "Recipe": record["origin"].get("recipe", "imported"),
        "Dataset": record["data"]["dataset"] if record["data"] else "-",
        "Layers": "x".join(map(str, (len(geometry["distances_m"]) - 1, *geometry["shape"]))),
        "Accuracy": _share(record["accuracy"], 2),
        "Roughness": f"{record['roughness']:,.0f}",
        "Efficiency": _share(record["efficiency"], 1),
        "Created (UTC)": _minute(record["created"]),
    }


def measurement(result: "Measurement") -> list[Block]:
    low, high = result.gap_interval
    lines = {
        "Images": f"{result.images:,} {result.split} images of the dataset {result.dataset}",
        "Model accuracy": f"{result.sim_accuracy:.1%}" + " (its parent's)" * result.adapted,
        "Bench accuracy": f"{result.bench_accuracy:.1%}",
        "Gap": f"{100 * result.gap:.1f} points (95% interval {100 * low:.1f} to {100 * high:.1f})",
        "Same prediction": f"{result.agreement:.1%} of images",
        "Roughness": f"{result.roughness:,.0f} ({result.displayed_roughness:,.0f} as displayed)",
        "Efficiency": f"{result.efficiency:.2%} of the input light reaches the right detector, in the model",
        "Contrast": f"{result.sim_contrast:.1%} in the model, {result.bench_contrast:.1%} on the bench",
        "Exposure": f"{result.exposure_s * 1e3:.3g} ms",
        "Corrections": result.corrections + f" (calibration {result.calibration})" * bool(result.calibration),
    }
    if result.drift is not None:
        lines["Drift"] = f"reference frames have changed by {result.drift:.0%} since the calibration"
    counted = {
        "Retaken": (result.retaken_images, "saturated or dark at first"),
        "Too dark": (result.dark_images, "too faint to read, and scored as they fell"),
        "Left out": (result.excluded_images, "that the mask has seen in training"),
    }
    lines |= {name: f"{count:,} {what}" for name, (count, what) in counted.items() if count}
    return [f"Measurement {result.id}: mask {result.mask} on bench {_bench(result)}", lines]


def confusion(result: "Measurement") -> list[Block]:
    if len(result.class_names) > MAX_TABULATED_CLASSES:
        return ["--json gives the confusion matrices."]
    # Long names would not fit as headings, so the rows say which number is which.
    headings = [name if len(name) <= 3 else str(label) for label, name in enumerate(result.class_names)]
    rows = [
        (name if name == heading else f"{heading} {name}", *(str(count or ".") for count in counts))
        for name, heading, counts in zip(result.class_names, headings, result.bench_confusion, strict=True)
    ]
    return [
        f"\nPredictions on the {'simulated ' * result.simulated}bench",
        Table(("True class", *headings), rows),
    ]


def measurement_row(entry: "MeasurementSummary") -> dict[str, str]:
    return {
        "Id": str(entry.id),
        "Taken (UTC)": _minute(entry.taken_at),
        "Mask": entry.mask,
        "Bench": entry.bench + " (simulated)" * entry.simulated,
        "Images": f"{entry.images:,} {entry.dataset} {entry.split}",
        "In model": f"{entry.sim_accuracy:.1%}",
        "On bench": f"{entry.bench_accuracy:.1%}",
        "Gap": f"{100 * entry.gap:.1f}",
    }


def calibrated(done: "Calibrated") -> list[Block]:
    blocks: list[Block] = [
        f"Bench {_bench(done)}: calibration {done.calibration.id}, from {done.frames} frames "
        f"({done.flushed_frames} more flushed) in {done.seconds:.0f} s",
        step_results(done.results),
    ]
    if timing := done.calibration.timing:
        blocks += ["", Table.of(list(_planes(done))), f"The camera lags by {timing.discard_frames} frames."]
    return blocks


def step_results(results: Sequence["StepResult"], with_bench: bool = False) -> Table:
    return Table.of(
        [
            {
                "Result": result.id,
                **({"Bench": result.bench + " (simulated)" * result.simulated} if with_bench else {}),
                "Before": f"{result.before:.3g}",
                "After": f"{result.after:.3g}",
                "Frames": str(result.frames),
                "Adopted": "yes" if result.adopted else "no: it is worse",
            }
            for result in results
        ]
    )


def adapted(done: "Adapted") -> list[Block]:
    return [
        f"Mask {done.name}: {done.parent} adapted to bench {_bench(done)}, with {done.frames} frames in "
        f"{done.seconds:.0f} s",
        {"The twin predicts": f"{done.predicted_accuracy:.1%}", "Calibration": done.calibration},
    ]


def campaign(status: "Status") -> list[Block]:
    left = f", with about {duration(status.seconds_left)} left" * (status.state != "finished")
    parts = [("Trainings", status.trainings, "")] * bool(status.trainings.total)
    parts += [
        (each.name + " (SIMULATED)" * each.simulated, each.steps, str(each.drifts)) for each in status.benches
    ]
    rows = [
        (name, f"{tally.done:,} of {tally.total:,}", f"{tally.failed:,}", drifts)
        for name, tally, drifts in parts
    ]
    return [
        f"Campaign {status.name} is {status.state}{left}",
        Table(("", "Done", "Failed", "Drifts"), rows),
        *(f"Bench {bench.name}: {bench.trouble}" for bench in status.benches if bench.trouble),
        *(f"Failed: {failure}" for failure in status.failures),
    ]


def campaign_row(status: "Status") -> dict[str, str]:
    return {
        "Campaign": status.name + " (simulated)" * any(bench.simulated for bench in status.benches),
        "State": status.state,
        "Measured": f"{status.done:,} of {status.measurements:,}",
        "Failed": f"{status.failed:,}",
        "Time left": "" if status.state == "finished" else duration(status.seconds_left),
    }


def _planes(done: "Calibrated") -> Iterable[dict[str, str]]:
    calibration, config = done.calibration, done.config
    assert calibration.timing
    for index, region in enumerate(config.regions()):
        row = {
            "Plane": f"{f'layer {index}' if index else 'input'} on {region.slm}",
            "Settles (ms)": f"{calibration.timing.settle_ms[region.slm]:g}",
        }
        if calibration.layout:
            plane, curve = calibration.layout.planes[index], index and calibration.responses.get(region.slm)
            turns = [word for word in ("flip_rows", "flip_columns", "transposed") if getattr(plane, word)]
            row |= {
                "Offset (px)": "{:+.2f}, {:+.2f}".format(*plane.position_px(config, region)),
                "Rotation": f"{plane.rotation_deg:+.2f}°",
                "Orientation": ", ".join(turns) or "as typed",
                "Stroke": f"{curve.phase_rad[-1] / math.pi:+.2f}π" if curve else "",
            }
        yield row


def _bench(result: "Measurement | Calibrated | Adapted") -> str:
    return result.bench + " (SIMULATED)" * result.simulated


def _optics(geometry: "Geometry") -> str:
    return (
        f"{geometry.wavelength_m * 1e9:g} nm, {geometry.pitch_m * 1e6:g} µm pitch, {geometry.propagation}, "
        f"{geometry.classes} detectors"
    )


def _share(value: float | None, digits: int) -> str:
    return "-" if value is None else f"{value:.{digits}%}"


def _minute(timestamp: str) -> str:
    return timestamp[:16].replace("T", " ")
