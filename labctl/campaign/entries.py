"""What a campaign's journal holds, as typed values."""

from dataclasses import dataclass
from typing import Any, Literal

# "steady" once a reference has shown that the table did not drift, "unconfirmed" until then, and "unsteady"
# if it kept drifting or no reference could be read.
Steadiness = Literal["steady", "unconfirmed", "unsteady"]


@dataclass(frozen=True)
class CampaignPoint:
    """One measurement that a campaign wants: a mask on a bench, at one level of correction."""

    bench: str
    mask: str
    corrections: str
    # What to measure on, if not the mask's own held-out images.
    dataset: str | None = None
    # What to adapt the mask on.
    training_data: str | None = None
    adapt: bool = False
    repeat: int = 0


@dataclass(frozen=True)
class CampaignEntry:
    """What a campaign was started from."""

    # Unlike the name, this never recurs.
    id: str
    name: str
    file: str
    created: str
    # The settings of its file and of its bench files, as JSON.
    contents: dict[str, Any]
    benches_at_once: int | None
    # The preset or bench file of the sweeps that name none. None if every sweep names one.
    default_bench: str | None


@dataclass(frozen=True)
class BenchEntry:
    """A bench of a campaign, and what it needs next."""

    name: str
    simulated: bool
    # The settings that the campaign started with, as JSON.
    config: dict[str, Any]
    # The first of these that can be read is the reference.
    reference_candidates: list[CampaignPoint]
    # "due" after a drift that a calibration can follow, and then "done" until the next drift.
    recalibration: Literal["", "due", "done"] = ""
    # Why it is paused, or why it stopped.
    trouble: str | None = None


@dataclass(frozen=True)
class PendingPoint:
    """A point that has yet to be measured. Messages and exports call its `number` the step."""

    number: int
    point: CampaignPoint
    retakes: int

    @property
    def batch_key(self) -> str:
        """The key under which the journal keeps this point's finished batches."""
        return f"step {self.number}"


@dataclass(frozen=True)
class MeasurementLink:
    """Where a measurement lies in the workspace, and how to tell that it is still the same one."""

    # Ids start again from 1 if the workspace's measurements are deleted, so an id proves nothing.
    id: int
    # None for a measurement that labctl 0.1.0 took, which is recognised by `key_prefix` instead.
    uid: str | None
    key_prefix: str


@dataclass(frozen=True)
class MeasuredPoint:
    """A point that has been measured."""

    number: int
    repeat: int
    retakes: int
    steadiness: Steadiness
    # See `predictors.mask_facts`.
    facts: dict[str, Any]
    link: MeasurementLink


@dataclass(frozen=True)
class ReferenceCheck:
    """One measurement of a bench's reference mask."""

    # The relative change of its readings from their baseline. None if there was no baseline yet.
    change: float | None
    drifted: bool
    link: MeasurementLink


@dataclass(frozen=True)
class WorkDone:
    """How many trainings or points there are in each state, and their planned and real durations."""

    total: int
    pending: int
    failed: int
    pending_planned_s: float
    ended_planned_s: float
    spent_s: float


def reference_batch_key(bench: str) -> str:
    """Returns the key under which the journal keeps the finished batches of the reference on `bench`."""
    return f"reference on {bench}"


def point_label(number: int, retakes: int) -> str:
    """Returns what a measurement's provenance calls step `number`, after that many `retakes`."""
    return f"step {number}.{retakes}"


def reference_label(earlier_checks: int) -> str:
    """Returns what a measurement's provenance calls the reference that follows `earlier_checks` others."""
    return f"reference {earlier_checks}"


def key_prefix(campaign_id: str, bench: str, label: str) -> str:
    """Returns the start of the key under which a campaign saves the measurement of this `label`."""
    return f"{campaign_id}/{bench}/{label}/"
