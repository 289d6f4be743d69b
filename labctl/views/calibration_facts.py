"""The results of calibrating and adapting, as headings, labelled lines and tables."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from labctl.bench_labels import bench_label
from labctl.views.facts import Block, TextTable, loud_bench
from labctl.views.in_loop import in_loop_lines
from labctl.views.networks import electronics_lines, plane_name

if TYPE_CHECKING:
    from labctl.api.adapting import Adapted
    from labctl.api.calibrating import Calibrated
    from labctl.store.calibrations import StepResult


def calibrated(done: "Calibrated") -> list[Block]:
    """Returns what `labctl calibrate` prints."""
    blocks: list[Block] = [
        f"Bench {loud_bench(done)}: calibration {done.calibration.id}, from {done.frames} frames "
        f"({done.flushed_frames} more flushed) in {done.seconds:.0f} s",
        step_results(done.results),
        "Before and after are, for each step:",
        {result.step: result.quality for result in done.results},
    ]
    if timing := done.calibration.timing:
        blocks += [
            "",
            TextTable.of(list(_planes(done))),
            f"The camera lags by {timing.discard_frames} frames.",
        ]
    blocks += _prints(done)
    model = done.calibration.model
    if "twin" in done.calibration.results and model and model.reading_error is not None:
        blocks.append(
            f"On probes that it was not fitted to, the twin misses a detector's reading by "
            f"{model.reading_error:.1%} rms."
        )
    if done.advice:
        blocks += ["", "What is left to mend at the table, the most important first:"]
        blocks += [f"{number}. {advice}" for number, advice in enumerate(done.advice, start=1)]
        blocks += [
            f"After a small move of a plane, run: {done.config.command('calibrate', '--refresh')}",
            f"After any other change, run: {done.config.command('calibrate')}",
        ]
    return blocks


def step_results(results: Sequence["StepResult"], with_bench: bool = False) -> TextTable:
    """Returns a table of one or more calibration results, with a column for their benches if asked."""
    rows = []
    for result in results:
        row = {"Result": result.id}
        if with_bench:
            row["Bench"] = bench_label(result.bench, result.simulated)
        row["Before"] = _with_unit(result.before, result.quality)
        row["After"] = _with_unit(result.after, result.quality)
        row["Frames"] = str(result.frames)
        row["Adopted"] = "yes" if result.adopted else "no: it is worse"
        rows.append(row)
    return TextTable.of(rows)


def adapted(done: "Adapted") -> list[Block]:
    """Returns what `labctl adapt` prints."""
    frames = f", with {done.frames} frames," if done.frames else ""
    low, high = done.predicted_interval
    bench = loud_bench(done)
    return [
        f"Mask {done.name}: {done.parent} adapted to bench {bench}{frames} in {done.seconds:.0f} s",
        {
            "The twin predicts": f"{done.predicted_accuracy:.1%} (95% interval {low:.1%} to {high:.1%})",
            **in_loop_lines(done.in_loop),
            **electronics_lines(done.head, done.head_size, done.flat_accuracy),
            "Calibration": done.calibration,
        },
    ]


def _with_unit(value: float, quality: str) -> str:
    """A step's figure is in counts if its description starts so, and is otherwise a fraction."""
    return f"{value:.3g} counts" if quality.startswith("counts") else f"{value:.2%}"


def _planes(done: "Calibrated") -> Iterable[dict[str, str]]:
    calibration = done.calibration
    assert calibration.timing
    for index, region in done.config.panel_planes.items():
        row = {
            "Plane": f"{plane_name(index)} on {region.slm}",
            "Settles (ms)": f"{calibration.timing.settle_ms[region.slm]:g}",
        }
        if calibration.layout:
            plane = calibration.layout.planes[index]
            curve = calibration.responses.get(region.slm) if index else None
            turns = [word for word in ("flip_rows", "flip_columns", "transposed") if getattr(plane, word)]
            row |= {
                "Offset (px)": "{:+.2f}, {:+.2f}".format(*plane.position_px(done.config, region)),
                "Rotation": f"{plane.rotation_deg:+.2f}°",
                "Orientation": ", ".join(turns) or "as typed",
                "Stroke": f"{curve.phase_rad[-1] / math.pi:+.2f}π" if curve else "",
            }
        yield row


def _prints(done: "Calibrated") -> list[Block]:
    """Returns the table of where each print was found, or nothing if there is none."""
    layout = done.calibration.layout
    rows = []
    for index, placement in enumerate(layout.planes if layout else ()):
        if index not in done.config.panel_planes:
            row = {
                "Print": plane_name(index),
                "Offset (neurons)": "{:+.2f}, {:+.2f}".format(*placement.position),
                "Rotation": f"{placement.rotation_deg:+.2f}°",
            }
            rows.append(row)
    return ["", TextTable.of(rows)] if rows else []
