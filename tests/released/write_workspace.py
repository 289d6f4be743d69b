"""Writes workspace-0.1.0.zip. It must run on labctl 0.1.0, which is the point of the archive.

    git worktree add ../released b8522b9
    PYTHONPATH=../released:../released/drivers:../released/calibration python write_workspace.py

Ids hold the time and random parts, so a new archive needs new pinned values in the tests.
"""

import hashlib
import io
import os
import sqlite3
import tempfile
import zipfile
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

import labctl
from labctl.campaign.journal import Journal

ARCHIVE = Path(__file__).absolute().with_name("workspace-0.1.0.zip")
# Where the files seem to have been. It exists on no PC, as after a move to another one.
NEUTRAL_FOLDER = b"/former-pc/lab"
# Drawings can be made again, and the rest belongs to one PC.
LEFT_OUT = ("*.png", "*.lock", "keys/*", "private/*")

BENCH = """\
extends = "sim"
neurons = [32, 32]
distances_mm = [45, 45, 45]
layers = [{ slm = "slm1" }, { slm = "slm2" }]

[slms]
input = { shape_px = [64, 80] }
slm1 = { shape_px = [64, 80] }
slm2 = { shape_px = [64, 80] }

[camera]
registration = { centre_px = [21.5, 21.5], pixels_per_neuron = 1 }

[simulation]
camera = { shape_px = [44, 44] }
"""
CAMPAIGN = """\
bench = "table.toml"
dataset = "shapes.npz"
images = 30
batch_images = 10
steps = 20
basis_size = [12, 16]
effort = 0.2

[reference]
every = 2
images = 10

[[sweep]]
recipe = "baseline"
seed = [0, 1]

[[sweep]]
recipe = "baseline"
adapt = true
"""


def write_shapes() -> None:
    """Writes four uneven classes of noisy 12 x 12 pictures, each with a bar along one side."""
    random = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2, 3], [160, 100, 80, 60])
    bar = np.zeros((12, 12))
    bar[1:4, 2:10] = 70
    images = random.integers(0, 12, (len(labels), 12, 12)) * 16.0
    for image, label in zip(images, labels, strict=True):
        image += np.rot90(bar, label)
    np.savez_compressed("shapes.npz", images=images.astype(np.uint8), labels=labels)


def write_masks_and_measurements() -> None:
    quick = {"bench": "table.toml", "steps": 40, "basis_size": (12, 24)}
    trained = labctl.train("shapes.npz", "robust", name="trained", **quick)
    mask = labctl.load_mask(trained.name)
    np.save("phases.npy", mask.phase_rad[:, ::-1])
    labctl.import_mask("phases.npy", "imported", bench="table.toml", units="radians", dataset="shapes.npz")
    labctl.import_mask("phases.npy", "bare", bench="table.toml", units="radians")
    labctl.save_network(labctl.Network(mask.geometry, mask.phase_rad / 2), "own", dataset="shapes.npz")

    labctl.deploy("trained", "table.toml", images=20)
    labctl.measure("imported", "table.toml", images=30)
    labctl.calibrate("table.toml")
    labctl.measure("trained", "table.toml", images=40)
    labctl.adapt("trained", "table.toml", name="adapted", effort=0.2)
    labctl.measure("adapted", "table.toml", images=40)
    labctl.export_mask("trained", "trained.npz")
    labctl.export_mask("adapted", "adapted.npz")


def write_campaigns() -> None:
    Path("finished.toml").write_text(CAMPAIGN, "utf-8")
    labctl.run_campaign("finished.toml")

    def interrupt_second_step(*_: object) -> None:
        journal = Journal.called("interrupted")
        measured = journal.rows("SELECT 1 FROM steps WHERE state != 'pending'")
        batches = journal.rows("SELECT 1 FROM batches WHERE owner LIKE 'step %'")
        if measured and len(batches) == 2:
            raise KeyboardInterrupt

    Path("interrupted.toml").write_text(CAMPAIGN.replace("[0, 1]", "[0, 1, 2]"), "utf-8")
    with suppress(KeyboardInterrupt):
        labctl.run_campaign("interrupted.toml", progress=interrupt_second_step)


def neutral_database(path: Path, folder: bytes) -> bytes:
    """Returns a SQLite file with `folder` replaced in every cell, and no trace of it in free pages."""
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            for _, column, *_ in database.execute(f"PRAGMA table_info({table})").fetchall():
                database.execute(
                    f"UPDATE {table} SET {column} = replace({column}, ?, ?) WHERE typeof({column}) = 'text'",
                    (folder.decode(), NEUTRAL_FOLDER.decode()),
                )
        if path.name == "measurements.sqlite":
            for blob_id, content in database.execute("SELECT id, content FROM blobs").fetchall():
                neutral = content.replace(folder, NEUTRAL_FOLDER)
                values = (hashlib.sha256(neutral).digest(), neutral, blob_id)
                database.execute("UPDATE blobs SET sha256 = ?, content = ? WHERE id = ?", values)
        database.execute("VACUUM")
    return path.read_bytes()


def neutral_npz(path: Path, folder: bytes) -> bytes:
    """Returns an npz file with `folder` replaced in its JSON members."""
    content = io.BytesIO()
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(content, "w") as new:
        for member in old.infolist():
            data = old.read(member)
            if member.filename.endswith(".json"):
                data = data.replace(folder, NEUTRAL_FOLDER)
            new.writestr(member, data)
    return content.getvalue()


def pack(lab: Path) -> None:
    folder = str(lab).encode()
    with zipfile.ZipFile(ARCHIVE, "w", zipfile.ZIP_DEFLATED, compresslevel=9) as archive:
        for path in sorted(lab.rglob("*")):
            if not path.is_file() or any(path.match(pattern) for pattern in LEFT_OUT):
                continue
            if path.suffix == ".sqlite":
                content = neutral_database(path, folder)
            elif path.suffix == ".npz":
                content = neutral_npz(path, folder)
            else:
                content = path.read_bytes().replace(folder, NEUTRAL_FOLDER)
            archive.writestr(path.relative_to(lab).as_posix(), content)


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        lab = Path(temporary).resolve()
        os.chdir(lab)
        os.environ["LABCTL_HOME"] = str(lab / "workspace")
        Path("table.toml").write_text(BENCH, "utf-8")
        write_shapes()
        write_masks_and_measurements()
        write_campaigns()
        pack(lab)
        os.chdir(ARCHIVE.parent)


if __name__ == "__main__":
    main()
