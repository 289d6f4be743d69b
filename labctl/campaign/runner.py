"""Planning, starting and resuming a campaign."""

from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path

from labctl.campaign.bench_runner import BenchRunner
from labctl.campaign.changes import changes_since_start, contents_of
from labctl.campaign.cluster import MAX_TRAININGS_AT_ONCE, scheduler_at
from labctl.campaign.context import JOURNAL, Log, RunContext
from labctl.campaign.entries import BenchEntry
from labctl.campaign.estimate import CampaignEstimate, CostModel
from labctl.campaign.file import CampaignFile, read_campaign
from labctl.campaign.journal import Journal, campaign_command, moved_paths
from labctl.campaign.links import require_measurements
from labctl.campaign.plan import CampaignPlan, make_plan
from labctl.campaign.status import CampaignStatus, status_of
from labctl.campaign.training import SchedulerLost, TrainingQueue
from labctl.devices.config import BenchConfig
from labctl.errors import LabctlError
from labctl.progress import Progress, no_progress
from labctl.service.awake import keep_awake
from labctl.service.connection import connect, find_service
from labctl.store.database import StorageError
from labctl.store.measurements import require_writable

# On Windows, Ctrl-C does not interrupt a wait without an end.
WAKE_S = 0.25


def _quiet(text: str) -> None:
    pass


def plan_campaign(file: str | Path) -> CampaignEstimate:
    """Checks a campaign's TOML `file`, and returns what it needs. It starts nothing and touches no bench.

    Raises:
        LabctlError: The file, or a bench, dataset or mask that it names, has a mistake.
    """
    campaign = read_campaign(Path(file).expanduser())
    # This refuses a name that a run would refuse.
    Journal.called(campaign.name)
    return CostModel(make_plan(campaign)).estimate()


def run_campaign(
    file: str | Path,
    *,
    name: str | None = None,
    scheduler: str | None = None,
    device: str = "auto",
    benches_at_once: int | None = None,
    progress: Progress = no_progress,
    log: Log = _quiet,
) -> CampaignStatus:
    """Trains and measures every point of a campaign file, and returns how far it came.

    It returns once each point is done or has failed, or its bench has stopped. A campaign of this name that
    was started from the same settings goes on where it stopped, on the benches that it started with.

    Args:
        file: The campaign's TOML file.
        name: What to call the campaign, in place of the name in the file or the file's own.
        scheduler: The address of a Dask scheduler whose workers train the masks. None trains them here.
        device: What to train on: "auto", "cpu" or "cuda".
        benches_at_once: The most benches that work at one time. None is all of them.
        progress: Called with a stage's name, the parts of it that are done, and their total.
        log: Called with a line of text for each result and event, such as `print`.

    Raises:
        LabctlError: The file has a mistake, a real bench is not being served, the campaign is running
            already or was started from other settings, or the workspace cannot be written.
    """
    campaign = read_campaign(Path(file).expanduser())
    if name is None:
        name = campaign.name
    journal = Journal.called(name)
    plan = None
    if not journal.exists():
        plan = make_plan(campaign)
        _require_ready(plan)
    require_writable()
    with journal.locked(name):
        if plan is not None and not journal.exists():
            start(journal, name, plan)
        else:
            _require_same_campaign(journal, campaign)
        _work(RunContext(journal, progress, log), scheduler, device, benches_at_once)
    return status_of(journal)


def resume_campaign(
    name: str,
    *,
    as_started: bool = False,
    scheduler: str | None = None,
    device: str = "auto",
    benches_at_once: int | None = None,
    progress: Progress = no_progress,
    log: Log = _quiet,
) -> CampaignStatus:
    """Goes on at the batch where the campaign `name` stopped, and tries again what had failed.

    With `as_started` it follows the settings that it began with, even if its file or a bench file has
    changed since. The other arguments and the result are those of `run_campaign`.

    Raises:
        LabctlError: There is no such campaign, it is running already, its files have changed, its
            measurements are gone, or the workspace cannot be written.
    """
    journal = Journal.existing(name)
    started = journal.campaign()
    require_writable()
    with journal.locked(started.name):
        if not Path(started.file).exists():
            log(f"{started.file} is gone, so it goes on as it was started. If it has moved, run it there.")
        elif not as_started:
            _require_unchanged_file(journal)
        _work(RunContext(journal, progress, log), scheduler, device, benches_at_once)
    return status_of(journal)


def start(journal: Journal, name: str, plan: CampaignPlan) -> None:
    """Writes `plan` into the empty `journal`, as the campaign `name`. Nothing is trained or measured yet."""
    costs = CostModel(plan)
    benches = []
    for bench, config in plan.benches.items():
        settings = config.model_dump(mode="json")
        benches.append(BenchEntry(bench, config.simulated, settings, plan.reference_candidates[bench]))
    trainings = plan.trainings.values()
    journal.create(
        name=name,
        file=plan.file.path,
        contents=contents_of(plan.file, plan.benches.values()),
        default_bench=plan.default_bench,
        benches=benches,
        trainings=[(each.mask, each.model_dump_json(), costs.training_seconds(each)) for each in trainings],
        points=[(point, costs.point_seconds(point)) for point in plan.points],
    )


def _require_ready(plan: CampaignPlan) -> None:
    warnings = CostModel(plan).estimate().warnings
    if warnings:
        raise LabctlError(warnings[0])
    for config in plan.benches.values():
        if not config.simulated and find_service(config) is None:
            # It refuses, with the command that starts the service.
            with connect(config):
                pass


def _require_same_campaign(journal: Journal, file: CampaignFile) -> None:
    """Refuses a file with other settings than the journal's, and follows one that has only moved."""
    started = journal.campaign()
    has_moved = not Path(started.file).exists()
    default_bench = started.default_bench
    if has_moved:
        default_bench = moved_paths(default_bench, started.file, file.path)
    if changes := changes_since_start(journal, file, default_bench):
        raise LabctlError(
            f"Campaign {started.name} exists, and was started from other settings: {changes}. To start "
            "another, add --name. It reuses the masks that are trained."
        )
    if has_moved:
        journal.follow_file(file.path)


def _require_unchanged_file(journal: Journal) -> None:
    started = journal.campaign()
    try:
        changes = changes_since_start(journal, read_campaign(Path(started.file)), started.default_bench)
    except LabctlError as error:
        changes = str(error).rstrip(".")
    if changes:
        raise LabctlError(
            f"{started.file} or a bench file has changed since the campaign started: {changes}. Undo that, "
            f"or go on with the old settings: {campaign_command('resume', started.name, '--as-started')}"
        )


def _work(context: RunContext, scheduler: str | None, device: str, benches_at_once: int | None) -> None:
    journal = context.journal
    require_measurements(journal)
    try:
        journal.reopen(benches_at_once)
        configs = [BenchConfig.parse(bench.config, JOURNAL) for bench in journal.benches()]
        with ExitStack() as stack:
            if not all(config.simulated for config in configs):
                stack.enter_context(keep_awake())
            remote = stack.enter_context(scheduler_at(scheduler, context, device)) if scheduler else None
            trainings = TrainingQueue(context, device, remote)
            training_threads = stack.enter_context(ThreadPoolExecutor(MAX_TRAININGS_AT_ONCE if remote else 1))
            bench_threads = stack.enter_context(ThreadPoolExecutor(benches_at_once or len(configs)))
            # Whatever ends this, the threads stop at their next frame and leave their shutters closed.
            stack.callback(context.stop.set)
            running = {training_threads.submit(trainings.train, training) for training in trainings.pending}
            for config in configs:
                running.add(bench_threads.submit(BenchRunner(context, config, trainings).run))
            while running:
                ended, running = wait(running, WAKE_S, FIRST_EXCEPTION)
                for future in ended:
                    future.result()
    except (StorageError, SchedulerLost, OSError) as error:
        cause = str(error).rstrip(".")
        resume = campaign_command("resume", context.campaign.name)
        raise LabctlError(f"{cause}. Nothing is lost. Once that is mended: {resume}") from error
