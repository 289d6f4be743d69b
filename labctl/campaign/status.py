"""How far campaigns have come, from their journals alone. Nothing here imports numpy."""

from dataclasses import dataclass
from typing import Literal

from labctl.campaign.entries import WorkDone
from labctl.campaign.journal import Journal
from labctl.displayed import Displayed
from labctl.store.database import StorageError

MAX_FAILURES_LISTED = 20

CampaignState = Literal["running", "paused", "stopped", "finished"]


@dataclass(frozen=True)
class Tally:
    """How many trainings or points there are, and how many of them are done or have failed."""

    total: int
    done: int
    failed: int
    # The plan's estimate, scaled by how the finished part compared with it.
    seconds_left: float


@dataclass(frozen=True)
class BenchProgress:
    """How far one bench of a campaign has come."""

    name: str
    simulated: bool
    steps: Tally
    # Points that have been measured, but still await a reference.
    unconfirmed: int
    drifts: int
    # Why it is paused, or why it stopped.
    trouble: str | None


@dataclass(frozen=True)
class CampaignStatus(Displayed):
    """How far a campaign has come. `measurements`, `done` and `failed` count the points of all benches."""

    name: str
    file: str
    state: CampaignState
    trainings: Tally
    benches: list[BenchProgress]
    measurements: int
    done: int
    failed: int
    seconds_left: float
    # The causes of the first 20 failed points.
    failures: list[str]


@dataclass(frozen=True)
class CampaignListing:
    """The campaigns of a workspace, oldest first, and one line for each journal that cannot be read."""

    campaigns: list[CampaignStatus]
    unreadable: list[str]


def campaign_status(name: str) -> CampaignStatus:
    """Returns how far the campaign `name` has come. It may be running in another process.

    Raises LabctlError if there is no such campaign, or if its journal is damaged.
    """
    return status_of(Journal.existing(name))


def list_campaigns(last: int | None = None) -> CampaignListing:
    """Returns the workspace's campaigns, or only the `last` few. A damaged journal hides no other."""
    started = []
    unreadable = []
    for journal in Journal.in_workspace():
        try:
            if journal.is_readable_campaign():
                started.append((journal.campaign().created, journal))
        except StorageError as error:
            unreadable.append(str(error))
    started.sort(key=lambda pair: pair[0])
    campaigns = []
    for _, journal in started[-last:] if last else started:
        try:
            campaigns.append(status_of(journal))
        except StorageError as error:
            unreadable.append(str(error))
    return CampaignListing(campaigns, unreadable)


def status_of(journal: Journal) -> CampaignStatus:
    """Returns how far the campaign in `journal` has come, and raises StorageError if that is damaged."""
    campaign = journal.campaign()
    running = journal.is_locked()
    trainings = _tally(journal.training_work())
    benches = []
    for bench in journal.benches():
        progress = BenchProgress(
            name=bench.name,
            simulated=bench.simulated,
            steps=_tally(journal.bench_work(bench.name)),
            unconfirmed=journal.unconfirmed_points(bench.name),
            drifts=journal.drifts(bench.name),
            trouble=bench.trouble,
        )
        benches.append(progress)
    benches_left_s = [bench.steps.seconds_left for bench in benches]
    in_turns_s = sum(benches_left_s) / (campaign.benches_at_once or len(benches))
    failures = journal.failures(MAX_FAILURES_LISTED)
    return CampaignStatus(
        name=campaign.name,
        file=campaign.file,
        state=_state(benches, running),
        trainings=trainings,
        benches=benches,
        measurements=sum(bench.steps.total for bench in benches),
        done=sum(bench.steps.done for bench in benches),
        failed=sum(bench.steps.failed for bench in benches),
        seconds_left=max(trainings.seconds_left, in_turns_s, *benches_left_s),
        failures=[f"{point.mask} on {point.bench}: {cause}" for point, cause in failures],
    )


def _state(benches: list[BenchProgress], running: bool) -> CampaignState:
    if running:
        return "paused" if any(bench.trouble for bench in benches) else "running"
    for bench in benches:
        if bench.unconfirmed or bench.steps.done + bench.steps.failed < bench.steps.total:
            return "stopped"
    return "finished"


def _tally(work: WorkDone) -> Tally:
    pace = work.spent_s / work.ended_planned_s if work.ended_planned_s else 1
    done = work.total - work.pending - work.failed
    return Tally(work.total, done, work.failed, work.pending_planned_s * pace)
