"""Deletions, disk usage, comparisons and bundles, in words."""

from typing import TYPE_CHECKING

from labctl.bench_labels import bench_label
from labctl.shell import labctl_command
from labctl.views.facts import Block, TextTable
from labctl.wording import counted, file_size

if TYPE_CHECKING:
    from labctl.api.comparing import MaskComparison, PairedDifference
    from labctl.exchange.bundles.exporting import ExportedBundle
    from labctl.exchange.bundles.importing import ImportedBundle
    from labctl.housekeeping.deletion import Deletion
    from labctl.housekeeping.disk import DiskUsage

MOST_ITEMS = 20


def deletion(result: "Deletion") -> list[str]:
    """Returns the lines that say what a deletion would take, or has taken, and what depends on that."""
    if not result.items:
        return ["There is nothing to delete.", *result.consequences]
    lines = ["Deleted:" if result.done else "This would delete:"]
    lines += [f"  {item}" for item in result.items[:MOST_ITEMS]]
    if len(result.items) > MOST_ITEMS:
        lines.append(f"  and {len(result.items) - MOST_ITEMS:,} more")
    lines += result.consequences
    if result.freed_bytes:
        lines.append(f"That {'freed' if result.done else 'frees'} {file_size(result.freed_bytes)}.")
    return lines


def disk_usage(usage: "DiskUsage") -> list[Block]:
    """Returns what `labctl disk` prints."""
    blocks: list[Block] = [
        f"The workspace {usage.folder} takes {file_size(usage.total_bytes)}. "
        f"Its disk has {file_size(usage.free_bytes)} free."
    ]
    for heading, sizes in (("Kind", usage.bytes_by_kind), ("Largest files", usage.largest_files)):
        if sizes:
            rows = [(name, file_size(size_bytes)) for name, size_bytes in sizes.items()]
            blocks += ["", TextTable((heading, "Size"), rows)]
    if usage.prunable_bytes:
        return [*blocks, f"\n`labctl prune` would free {file_size(usage.prunable_bytes)}."]
    return [*blocks, "\nThere is nothing to prune."]


def comparison(result: "MaskComparison") -> list[Block]:
    """Returns what `labctl masks compare` prints."""
    blocks: list[Block] = [f"Mask {result.first} against mask {result.second}, on the same test images"]
    for each in result.differences:
        low, high = each.interval
        lines = {
            "Accuracy": (
                f"{each.first_accuracy:.2%} for {result.first} and {each.second_accuracy:.2%} for "
                f"{result.second}, of {each.images:,} {each.dataset} images"
            ),
            "Difference": (
                f"{100 * each.difference:+.2f} points (95% interval {100 * low:+.2f} to {100 * high:+.2f})"
            ),
            "Disagreements": (
                f"only {result.first} is right on {counted(each.only_first_right, 'image')}, and only "
                f"{result.second} on {each.only_second_right:,}"
            ),
            "Verdict": _verdict(result, each),
        }
        blocks += ["", _place(each), lines]
    if result.notes:
        blocks += ["", *result.notes]
    return blocks


def _place(difference: "PairedDifference") -> str:
    if difference.bench is None or difference.measurements is None:
        return "In the model"
    first, second = difference.measurements
    bench = bench_label(difference.bench, difference.simulated)
    return f"On {bench}, with corrections: {difference.corrections} (measurements {first} and {second})"


def _verdict(result: "MaskComparison", difference: "PairedDifference") -> str:
    low, high = difference.interval
    if low > 0:
        return f"{result.first} is better"
    if high < 0:
        return f"{result.second} is better"
    return "these images cannot tell them apart"


def exported_bundle(done: "ExportedBundle") -> list[Block]:
    """Returns what `labctl bundle export` prints."""
    measurements = f"{done.measurements:,}"
    if done.measurements_with_frames:
        measurements += f", {done.measurements_with_frames:,} of them with saved frames"
    lines = {
        "Masks": ", ".join(done.masks),
        "Bench files": ", ".join(done.benches) or "none",
        "Calibration results": f"{done.calibration_results:,}",
        "Measurements": measurements,
    }
    return [f"Wrote {done.file} ({file_size(done.size_bytes)})", lines, *done.notes]


def imported_bundle(done: "ImportedBundle") -> list[Block]:
    """Returns what `labctl bundle import` prints."""
    blocks: list[Block] = [f"The workspace has mask {done.mask} already, with all that the bundle holds."]
    if done.new_masks or done.new_calibration_results or done.new_measurements:
        lines = {
            "New masks": ", ".join(done.new_masks) or "none",
            "New calibration results": f"{done.new_calibration_results:,}",
            "New measurements": f"{done.new_measurements:,}",
        }
        blocks = [f"Imported the bundle of mask {done.mask}", lines]
    blocks += done.notes
    if done.bench:
        blocks.append(f"Next: {labctl_command('deploy', '--mask', done.mask, '--bench', done.bench)}")
    return blocks
