"""A measurement's wrong answers and saved frames, in words."""

from typing import TYPE_CHECKING

from labctl.shell import labctl_command
from labctl.views.facts import Block, TextTable

if TYPE_CHECKING:
    from labctl.store.measurement import Measurement


def wrong_answers(result: "Measurement", most: int) -> list[Block]:
    """Returns a sentence that counts the bench's wrong answers, and a table of at `most` so many of them."""
    positions = result.wrong_positions
    if not len(positions):
        return ["\nThe bench got every image right."]
    in_model = result.sim_predictions
    on_bench = result.bench_predictions
    right_in_model = int((in_model == result.labels)[positions].sum())
    heading = (
        f"\nThe bench got {len(positions):,} of {result.images:,} images wrong, and the "
        f"{result.compared_with} gets {right_in_model:,} of those right."
    )
    names = result.class_names
    rows = []
    for position in positions[:most].tolist():
        row = {
            "Image": result.image_name(position),
            "True class": names[result.labels[position]],
            result.compared_with.capitalize(): names[in_model[position]],
            "Bench": names[on_bench[position]],
        }
        rows.append(row)
    if not rows:
        return [heading]
    if len(rows) < len(positions):
        heading += f" These are the first {len(rows):,}."
    return [heading, TextTable.of(rows)]


def drawing_hint(result: "Measurement") -> str:
    """Returns the sentence that says how to get a measurement's figures."""
    command = labctl_command("measurements", "show", str(result.id), "--out", f"measurement-{result.id}")
    return f"For figures and CSV files, run: {command}"


def saved_frames(result: "Measurement") -> list[Block]:
    """Returns what `labctl measure --save-frames` says of the frames. Raises LabctlError without any."""
    from labctl.store.frames import MAX_FRAME_BYTES, load_frames

    with load_frames(result) as frames:
        megabytes = frames.path.stat().st_size / 1e6
        sentence = f"\nSaved the frames of {len(frames):,} images ({megabytes:,.1f} MB) in {frames.path}."
        if frames.record.left_out:
            sentence += (
                f" Those of {frames.record.left_out:,} more wrong answers were over the limit of "
                f"{MAX_FRAME_BYTES / 1e9:g} GB."
            )
    return [sentence, drawing_hint(result)]
