"""How far a campaign has come, from its journal alone. Nothing here imports numpy."""

import json
from dataclasses import dataclass

from labctl.campaign.journal import Journal
from labctl.displayed import Displayed

MAX_FAILURES_LISTED = 20


@dataclass(frozen=True)
class Tally:
    total: int
    done: int
    failed: int
    # The plan's estimate, scaled by how the finished part compared with it.
    seconds_left: float


@dataclass(frozen=True)
class BenchState:
    name: str
    simulated: bool
    steps: Tally
    # Measured, but no reference has vouched for them yet.
    unconfirmed: int
    drifts: int
    # Why it is paused, or why it stopped.
    trouble: str | None


@dataclass(frozen=True)
class Status(Displayed):
    name: str
    file: str
    # "running", "paused", "stopped" or "finished".
    state: str
    trainings: Tally
    benches: list[BenchState]
    measurements: int
    done: int
    failed: int
    seconds_left: float
    failures: list[str]


def campaign_status(name: str) -> Status:
    return status_of(Journal.existing(name))


def status_of(journal: Journal) -> Status:
    about, running = journal.about(), journal.is_held()
    trainings = _tally(journal, "trainings")
    benches = []
    for row in journal.rows("SELECT name, simulated, trouble FROM benches"):
        query = "SELECT total(seconds), total(drifted) FROM checks WHERE bench = ?"
        ((checking_s, drifts),) = journal.rows(query, row["name"])
        steps = _tally(journal, "steps WHERE bench = ?", row["name"], extra_s=checking_s)
        unconfirmed = len(journal.unconfirmed(row["name"]))
        benches.append(
            BenchState(row["name"], bool(row["simulated"]), steps, unconfirmed, int(drifts), row["trouble"])
        )
    total = sum(bench.steps.total for bench in benches)
    done, failed = sum(bench.steps.done for bench in benches), sum(bench.steps.failed for bench in benches)
    if running:
        state = "paused" if any(bench.trouble for bench in benches) else "running"
    else:
        unfinished = done + failed < total or any(bench.unconfirmed for bench in benches)
        state = "stopped" if unfinished else "finished"
    each_s = [bench.steps.seconds_left for bench in benches]
    left_s = max(trainings.seconds_left, *each_s, sum(each_s) / (about["benches_at_once"] or len(benches)))
    failures = [
        f"{json.loads(row['point'])['mask']} on {row['bench']}: {row['error']}"
        for row in journal.rows("SELECT * FROM steps WHERE state = 'failed' LIMIT ?", MAX_FAILURES_LISTED)
    ]
    return Status(
        about["name"], about["file"], state, trainings, benches, total, done, failed, left_s, failures
    )


def _tally(journal: Journal, rows: str, *values: str, extra_s: float = 0) -> Tally:
    ((total, pending, failed, left_s, planned_s, taken_s),) = journal.rows(
        "SELECT count(*), total(state = 'pending'), total(state = 'failed'), "
        "total(planned_s * (state = 'pending')), total(planned_s * (seconds NOTNULL)), total(seconds) "
        f"FROM {rows}",
        *values,
    )
    pace = (taken_s + extra_s) / planned_s if planned_s else 1
    return Tally(total, int(total - pending - failed), int(failed), left_s * pace)
