"""What takes the workspace's room on the disk."""

import os
import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from labctl.devices.names import IMPORTED_FOLDER
from labctl.files import home
from labctl.housekeeping.own_files import size_of
from labctl.housekeeping.pruning import plan_pruning

OTHER = "Other files"
# By the first part of a file's path in the workspace.
KINDS = {
    "masks": "Masks",
    "held-out": "Held-out images",
    "measurements.sqlite": "Measurements",
    "measurements.sqlite-wal": "Measurements",
    "measurements.sqlite-shm": "Measurements",
    "frames": "Saved frames",
    "calibrations": "Calibration results",
    "campaigns": "Campaigns",
    "benches": "Benches",
    IMPORTED_FOLDER: "Benches",
    "checkpoints": "Checkpoints",
    "pictures": "Pictures",
    "data": "Datasets",
}
LARGEST_FILES = 5


@dataclass(frozen=True)
class DiskUsage:
    """The sizes of a workspace's files, in bytes.

    Attributes:
        folder: The workspace.
        bytes_by_kind: The size of each kind of thing that it holds, such as "Masks", largest first.
        largest_files: The size of each of its five largest files, by its path in the workspace.
        total_bytes: The size of all its files.
        prunable_bytes: What `prune` would free.
        free_bytes: The room that is left on its disk.
    """

    folder: str
    bytes_by_kind: dict[str, int]
    largest_files: dict[str, int]
    total_bytes: int
    prunable_bytes: int
    free_bytes: int


def disk_usage() -> DiskUsage:
    """Returns what takes the workspace's room. It changes nothing, and follows no links.

    Raises:
        LabctlError: The file of measurements is damaged.
    """
    workspace = home().absolute()
    by_file: Counter[str] = Counter()
    by_kind: Counter[str] = Counter()
    for folder, _, names in os.walk(workspace):
        inside = Path(folder).relative_to(workspace)
        for name in names:
            path = inside / name
            size = size_of([workspace / path])
            by_file[path.as_posix()] = size
            by_kind[KINDS.get(path.parts[0], OTHER)] += size
    existing = next(folder for folder in (workspace, *workspace.parents) if folder.exists())
    return DiskUsage(
        folder=str(workspace),
        bytes_by_kind=dict((+by_kind).most_common()),
        largest_files=dict((+by_file).most_common(LARGEST_FILES)),
        total_bytes=by_kind.total(),
        prunable_bytes=plan_pruning().deletion.freed_bytes,
        free_bytes=shutil.disk_usage(existing).free,
    )
