"""What a campaign has not measured, bench by bench, and why."""

from dataclasses import dataclass

from labctl.analysis.results import grouped
from labctl.bench_labels import bench_label
from labctl.campaign.journal import Journal, campaign_command
from labctl.campaign.status import BenchProgress, CampaignStatus


@dataclass(frozen=True)
class MissingPoints:
    """The points of one bench that have no measurement.

    Attributes:
        title: The bench's name, marked if it is simulated.
        planned: How many points the bench has in all.
        measured: How many of them have a measurement.
        waiting: How many have not been tried yet.
        why_waiting: A sentence that says why, or "" if none waits.
        failures: For each cause of failure, the mask of each point that it ended.
    """

    title: str
    planned: int
    measured: int
    waiting: int
    why_waiting: str
    failures: dict[str, list[str]]


def missing_points(journal: Journal, status: CampaignStatus) -> list[MissingPoints]:
    """Returns an entry for each bench that lacks a measurement, in the order of the campaign's file."""
    by_bench = grouped(journal.failures(status.failed), lambda failure: failure[0].bench)
    missing = []
    for bench in status.benches:
        steps = bench.steps
        if steps.done == steps.total:
            continue
        failures: dict[str, list[str]] = {}
        for point, cause in by_bench.get(bench.name, []):
            failures.setdefault(cause, []).append(point.mask)
        waiting = steps.total - steps.done - steps.failed
        entry = MissingPoints(
            title=bench_label(bench.name, bench.simulated),
            planned=steps.total,
            measured=steps.done,
            waiting=waiting,
            why_waiting=_why_waiting(bench, status) if waiting else "",
            failures=failures,
        )
        missing.append(entry)
    return missing


def _why_waiting(bench: BenchProgress, status: CampaignStatus) -> str:
    resume = campaign_command("resume", status.name)
    if status.state == "stopped":
        cause = f"The bench stopped: {bench.trouble}" if bench.trouble else "The campaign was stopped first."
        return f"{cause} To go on, run: {resume}"
    if bench.trouble:
        return f"The bench is paused: {bench.trouble}"
    trainings = status.trainings
    untrained = trainings.total - trainings.done - trainings.failed
    if untrained:
        return f"The campaign is still running, and {untrained:,} of its masks have yet to be trained."
    return "The campaign is still running."
