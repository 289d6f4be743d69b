"""Measurements whose readings were taken without labctl, as with a scanned detector."""

import hashlib
import math
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from labctl.api.measuring import ImageCount, image_count
from labctl.devices.bench_file import load_bench, preset_names
from labctl.devices.config import Name
from labctl.errors import LabctlError
from labctl.exchange.readings_file import ReadingsFile, read_readings
from labctl.exchange.readings_template import write_template
from labctl.learning.roughness import roughness
from labctl.measuring.deploy import require_fit
from labctl.measuring.images import Sample, draw_sample
from labctl.measuring.scoring import compared, network_provenance
from labctl.settings import Settings
from labctl.store.mask import Mask
from labctl.store.masks import load_mask
from labctl.store.measurement import IMPORTED, Measurement
from labctl.store.measurements import load_measurement, save_measurement

TEMPLATE_IMAGES = 100
MAX_TEMPLATE_IMAGES = 10_000


class _Table(Settings):
    bench: Name


def readings_template(
    mask: Mask | str, folder: str | Path, images: ImageCount = None, *, seed: int = 0
) -> Path:
    """Writes what is needed to measure a mask by other means, and returns the CSV file to fill in.

    The folder gets a PNG for each test image, as it lies on the input plane, `detectors.csv` with the
    detectors' places, and `readings.csv`. Its rows keep the classes mixed, so one may stop at any row.

    Args:
        mask: A mask, or the name of one in the workspace.
        folder: A new or empty folder.
        images: How many: 100 by default, or "all". The limit is 10,000.
        seed: Draws the sample. The same seed gives the images that `measure` shows.

    Raises:
        LabctlError: The mask has passes, is adapted or has no test images; there are too many images; or
            the folder is not empty or cannot be written.
    """
    count = image_count(images, TEMPLATE_IMAGES)
    if seed < 0:
        raise LabctlError(f"The seed must be 0 or more, not {seed}.")
    mask = _readable_elsewhere(mask)
    path = Path(folder).expanduser()
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise LabctlError(f"{path} exists and is not an empty folder. Choose another name.")
    sample = draw_sample(mask, None, "test", count, seed)
    if len(sample.split) > MAX_TEMPLATE_IMAGES:
        raise LabctlError(
            f"A template has at most {MAX_TEMPLATE_IMAGES:,} images, not {len(sample.split):,}."
        )
    return write_template(mask, sample, path)


def import_readings(file: str | Path, mask: Mask | str, bench: str | Path) -> Measurement:
    """Stores detector readings from a CSV file as a measurement of a mask, with its gap.

    The file has a column `image`, which numbers the mask's test images from 0, and the columns `detector_0`,
    `detector_1` and so on. Readings are proportional to the power on each detector, less the dark level, in
    any one unit. Rows without readings, and images that the mask was trained on, are left out.

    Args:
        file: The file, such as one that `readings_template` wrote.
        mask: The mask that was in the beam, or its name.
        bench: A name for the table that gave the readings, or its bench file. There is no default.

    Returns:
        The stored measurement, whose `corrections` is "imported". Its `provenance["imported"]["notes"]` say
        what was left out. Readings that are stored already, for this mask and bench, give that measurement.

    Raises:
        LabctlError: The mask has passes, is adapted or has no test images; the bench is simulated or does
            not fit the mask; or the file is wrong. The message names the line, and nothing is stored.
    """
    mask = _readable_elsewhere(mask)
    bench_name = _bench_name(bench, mask)
    path = Path(file).expanduser()
    found = read_readings(path, mask)
    sample, readings = _unseen_images(mask, found, path)
    unknown = np.full(len(readings), math.nan, np.float32)
    measurement = Measurement(
        **compared(mask, sample, readings),
        taken_at=datetime.now(UTC).isoformat(timespec="seconds"),
        bench=bench_name,
        simulated=False,
        corrections=IMPORTED,
        calibration=None,
        drift=None,
        displayed_roughness=float(roughness(mask.phase_rad)),
        bench_signal_counts_per_s=None,
        exposure_s=None,
        retaken_images=0,
        dark_images=0,
        frames=0,
        seconds=0,
        provenance=network_provenance(mask, sample),
        exposures_s=unknown,
        powers_w=unknown,
    )
    measurement.provenance["imported"] = {
        "file": path.name,
        "sha256": hashlib.sha256(path.read_bytes()).hexdigest(),
        "notes": [*found.notes, *_doubts(measurement)],
    }
    measurement.provenance["sample_seed"] = None
    stored = save_measurement(measurement, key=_key(measurement))
    return load_measurement(str(stored.uid))


def _readable_elsewhere(mask: Mask | str) -> Mask:
    if isinstance(mask, str):
        mask = load_mask(mask)
    if mask.geometry.passes > 1:
        raise LabctlError(
            f"Mask {mask.name} has passes={mask.geometry.passes}. Each later pass shows the camera's "
            "frame of the one before, so only `labctl measure` can measure it."
        )
    if mask.adapted:
        raise LabctlError(
            f"Mask {mask.name} is adapted, and its model is the twin of one table with that table's camera, "
            "so only `labctl measure` can measure it."
        )
    if mask.held_out is None or "test" not in mask.readings:
        raise LabctlError(
            f"Mask {mask.name} has no test images for the rows to number. Import it again with --dataset."
        )
    return mask


def _bench_name(bench: str | Path, mask: Mask) -> str:
    is_name = isinstance(bench, str) and not bench.lower().endswith(".toml")
    if is_name and str(bench).lower() not in preset_names():
        return _Table.parse({"bench": bench}, "").bench
    config = load_bench(bench)
    if config.simulated:
        raise LabctlError(
            f"Bench {config.name} is simulated, so it gave no such readings. Give a name for the real table."
        )
    require_fit(mask, config)
    return config.in_workspace().name


def _unseen_images(mask: Mask, found: ReadingsFile, path: Path) -> tuple[Sample, NDArray[np.float32]]:
    """Returns the file's images that did not train the mask, in the file's order, and their readings."""
    assert mask.held_out
    every_unseen = draw_sample(mask, None, "test", count=None, seed=0)
    is_unseen = np.isin(found.indices, every_unseen.indices)
    if not is_unseen.any():
        raise LabctlError(f"Mask {mask.name} was trained on every image in {path}, so they cannot judge it.")
    indices = found.indices[is_unseen]
    sample = replace(
        every_unseen,
        indices=indices,
        split=mask.held_out.test.take(indices),
        sim_readings=mask.readings["test"][indices],
        excluded=int(np.count_nonzero(~is_unseen)),
    )
    return sample, found.readings[is_unseen]


def _doubts(measurement: Measurement) -> list[str]:
    """Returns sentences on what may be a table's fault, but is more often the file's."""
    doubts = []
    scores = np.sort(measurement.head.scores(measurement.bench_readings), axis=1)
    ties = np.count_nonzero(scores[:, -1] == scores[:, -2])
    if ties:
        doubts.append(f"In {ties:,} of the rows, classes tie for first place. The first of them was taken.")
    chance = 1 / len(measurement.class_names)
    if measurement.agreement < chance + (1 - chance) / 5:
        doubts.append(
            "The readings hardly agree with the model. Check that images and detectors are counted from 0, "
            "and that the images and the output plane were not mirrored."
        )
    return doubts


def _key(measurement: Measurement) -> str:
    """The same readings have the same key, however the file was saved or its rows were sorted."""
    order = np.argsort(measurement.image_indices)
    digest = hashlib.sha256(f"{measurement.mask_hash} {measurement.bench.casefold()}".encode())
    for values in (measurement.image_indices, measurement.labels, measurement.bench_readings):
        digest.update(values[order].tobytes())
    return f"{IMPORTED}/{digest.hexdigest()}"
