"""What a bench gave for a sample of images, and the form in which a campaign keeps it between batches."""

import io
import json
from dataclasses import asdict, dataclass

import numpy as np
from numpy.typing import NDArray

from labctl.acquire.references import Reading, References
from labctl.devices.control import Timing
from labctl.measuring.preparation import Baseline
from labctl.measuring.readout import ImageReadings

BATCH_VERSION = 2


@dataclass(frozen=True, eq=False)
class Run:
    """The readings of a sample, or of one batch of it, and how they were taken.

    Attributes:
        taken_at: When the first batch began, in ISO 8601 and UTC.
        acquisition_id: What seeded a simulated bench's noise.
        drift: How much the calibration's reference frames had changed, if a calibration was in use.
        timing: What the table proved to need.
        camera_lagged: Whether that flushes more frames than labctl had believed to be enough.
        notes: What the user should know of the table, in sentences.
        baseline: The exposure, and the references as they stood after the last image.
        readout: The readings.
        frames: All that were used, checks and dark frames included.
        seconds: The time on the bench.
        pass_index: The pass, counted from 0, that the readings are of.
        next_images: In any pass but the last, the (images, rows, columns) grey levels that the readings give
            the next. They are kept in place of the readings, whose `counts_per_s` then has no columns.
        earlier_exposures_s: In a whole run, the exposure of each pass before the last.
    """

    taken_at: str
    acquisition_id: str
    drift: float | None
    timing: Timing
    camera_lagged: bool
    notes: tuple[str, ...]
    baseline: Baseline
    readout: ImageReadings
    frames: int
    seconds: float
    pass_index: int = 0
    next_images: NDArray[np.uint8] | None = None
    earlier_exposures_s: tuple[float, ...] = ()

    @property
    def exposure_s(self) -> float:
        """The exposure that the camera achieved for all but the retaken images."""
        return self.baseline.references.first[0].exposure_s

    @property
    def reference_power_w(self) -> float | None:
        """The meter's reading at the start, if the bench has a meter."""
        return self.baseline.power_w

    @property
    def checks(self) -> dict[str, object]:
        """What the checks of the table found, for a measurement's provenance."""
        return {
            "timing": self.timing.model_dump(mode="json"),
            "notes": list(self.notes),
            "tolerance": self.baseline.references.tolerance,
            "doubted_images": self.readout.doubted,
            "pass_exposures_s": [*self.earlier_exposures_s, self.exposure_s],
        }


def packed(run: Run) -> bytes:
    """Returns a batch as an npz file's bytes. Every number comes back from it to the last bit."""
    facts = asdict(run)
    facts["timing"] = run.timing.model_dump(mode="json")
    arrays = {name: facts["readout"].pop(name) for name in ("counts_per_s", "exposures_s", "powers_w")}
    arrays["reference_images"] = facts["baseline"]["references"].pop("images")
    del facts["earlier_exposures_s"]
    if facts.pop("next_images") is not None:
        arrays["next_images"] = run.next_images
    content = io.BytesIO()
    text = json.dumps(facts, default=np.ndarray.tolist)
    np.savez(content, version=BATCH_VERSION, facts=text.encode(), **arrays)
    return content.getvalue()


def unpacked(content: bytes) -> Run | None:
    """Returns the batch, or None for one from before references vouched for batches, which is taken again."""
    with np.load(io.BytesIO(content)) as file:
        arrays = dict(file)
    if arrays.pop("version", None) != BATCH_VERSION:
        return None
    facts = json.loads(arrays.pop("facts").item())
    references = facts["baseline"]["references"]
    for name in ("first", "latest"):
        references[name] = [Reading(np.array(each.pop("counts")), **each) for each in references[name]]
    references = References(arrays.pop("reference_images"), **references)
    facts["baseline"] = Baseline(
        facts["baseline"]["exposure_s"], references, tuple(facts["baseline"]["notes"])
    )
    facts["next_images"] = arrays.pop("next_images", None)
    facts["readout"] = ImageReadings(**arrays, **facts["readout"])
    facts["timing"] = Timing.parse(facts["timing"], "a campaign's batch")
    facts["notes"] = tuple(facts["notes"])
    return Run(**facts)
