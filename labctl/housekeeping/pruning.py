"""Deleting what nothing refers to."""

from labctl.files import home
from labctl.housekeeping.deletion import Confirm, Deletion, PlannedDeletion, carry_out
from labctl.housekeeping.in_use import is_measuring
from labctl.housekeeping.own_files import remove_file, remove_if_empty, size_of
from labctl.housekeeping.unused import find_unused
from labctl.store.measurement_rows import compact, free_bytes
from labctl.wording import file_size


def prune(*, confirm: Confirm = None) -> Deletion:
    """Deletes the files of labctl's own that nothing refers to, and shrinks the file of measurements.

    Those are replaced calibration results, held-out images and frames whose masks and measurements are gone,
    and pictures, checkpoints and half-written files that are over an hour old. It never deletes a mask, a
    measurement, a campaign, a dataset, or a file that labctl did not write.

    Args:
        confirm: Is shown what would go, and answers whether to go on. With None, nothing is asked.

    Raises:
        LabctlError: The file of measurements is damaged, or the workspace cannot be written.
    """
    return carry_out(plan_pruning, confirm)


def plan_pruning() -> PlannedDeletion:
    """Works out what `prune` would delete, and changes nothing."""
    kinds, passed_over = find_unused()
    files = [path for kind in kinds for path in kind.files]
    items = [f"{kind.description} ({file_size(size_of(kind.files))})" for kind in kinds]
    empty_bytes = free_bytes()
    if empty_bytes and is_measuring():
        # Nothing can be stored while the file is rewritten, which can take longer than a writer waits.
        passed_over.append("The file of measurements keeps its size for now, because a bench is at work.")
        empty_bytes = 0
    if empty_bytes:
        items.append(f"the room that deleted measurements have left ({file_size(empty_bytes)})")

    def make() -> None:
        for path in files:
            remove_file(path)
            if path.parent.parent == home() / "checkpoints":
                remove_if_empty(path.parent)
        if empty_bytes:
            compact()

    deletion = Deletion(tuple(items), tuple(passed_over), size_of(files) + empty_bytes)
    return PlannedDeletion(deletion, make, identity=files)
