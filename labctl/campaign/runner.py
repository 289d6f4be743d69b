"""Starting and resuming a campaign."""

import json
import shutil
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from labctl.campaign.attendant import Attendant
from labctl.campaign.changes import changes, contents_of
from labctl.campaign.cluster import MAX_TRAININGS_AT_ONCE, scheduler_at
from labctl.campaign.estimate import Costs, Estimate
from labctl.campaign.file import CampaignFile, read_campaign
from labctl.campaign.journal import Journal
from labctl.campaign.plan import Plan, make_plan
from labctl.campaign.shift import Log, Shift
from labctl.campaign.status import Status, status_of
from labctl.campaign.training import SchedulerLost, Trainings
from labctl.devices.config import BenchConfig
from labctl.errors import LabctlError
from labctl.files import home
from labctl.progress import Progress, no_progress
from labctl.service.awake import keep_awake
from labctl.service.connection import connect, find_service
from labctl.shell import labctl_command
from labctl.store.database import StorageError
from labctl.store.measurements import require_writable

# On Windows, Ctrl-C does not interrupt a wait without an end.
WAKE_S = 0.25


def _quiet(text: str) -> None:
    pass


def plan_campaign(file: str | Path) -> Estimate:
    """Checks the whole file, and says what it needs. It starts nothing and touches no bench."""
    campaign = read_campaign(Path(file).expanduser())
    Journal.called(campaign_name(campaign))
    estimate = Costs(make_plan(campaign)).total()
    return replace(estimate, warnings=[*estimate.warnings, *_lack_of_space(estimate)])


def run_campaign(
    file: str | Path,
    *,
    name: str | None = None,
    scheduler: str | None = None,
    device: str = "auto",
    benches_at_once: int | None = None,
    progress: Progress = no_progress,
    log: Log = _quiet,
) -> Status:
    """Runs until every step is done or has failed, or its bench has stopped.

    A campaign of this name that was started from the same settings goes on where it stopped.
    """
    campaign = read_campaign(Path(file).expanduser())
    name = campaign_name(campaign) if name is None else name
    journal = Journal.called(name)
    plan = None if journal.exists() else make_plan(campaign)
    if plan:
        _require_ready(plan)
    with journal.held(name):
        if plan and not journal.exists():
            start(journal, name, plan)
        elif changed := changes(journal.about()["contents"], contents_of(campaign)):
            raise LabctlError(
                f"Campaign {name} exists, and was started from other settings: {changed}. To start another, "
                "add --name. It reuses the masks that are trained."
            )
        elif not Path(journal.about()["file"]).exists():
            journal.follow_file(campaign.path)
        _work(Shift(journal, progress, log), scheduler, device, benches_at_once)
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
) -> Status:
    """Goes on at the batch where it stopped, and tries again what had failed.

    If its file has changed, it refuses, unless `as_started` says to follow the settings that it began with.
    """
    journal = Journal.existing(name)
    about = journal.about()
    with journal.held(about["name"]):
        path = Path(about["file"])
        if not path.exists():
            log(f"{path} is gone, so it goes on as it was started. If it has moved, run it there.")
        elif not as_started:
            try:
                changed = changes(about["contents"], contents_of(read_campaign(path)))
            except LabctlError as error:
                changed = str(error).rstrip(".")
            if changed:
                raise LabctlError(
                    f"{path} or a bench file has changed since the campaign started: {changed}. Undo that, "
                    "or add --as-started to go on with the old settings."
                )
        _work(Shift(journal, progress, log), scheduler, device, benches_at_once)
    return status_of(journal)


def campaign_name(file: CampaignFile) -> str:
    return file.path.stem if file.options.name is None else file.options.name


def start(journal: Journal, name: str, plan: Plan) -> None:
    costs = Costs(plan)
    journal.create(
        name,
        plan.file.path,
        contents_of(plan.file),
        [
            (bench, config.model_dump_json(), config.simulated, plan.references[bench])
            for bench, config in plan.benches.items()
        ],
        [(each.mask, each.model_dump_json(), costs.of_training(each)) for each in plan.trainings.values()],
        [(point, costs.of_point(point)) for point in plan.points],
    )


def _require_ready(plan: Plan) -> None:
    for problem in (*plan.missing, *_lack_of_space(Costs(plan).total())):
        raise LabctlError(problem)
    for config in plan.benches.values():
        if not config.simulated and find_service(config) is None:
            # It refuses, with the command that starts the service.
            with connect(config):
                pass


def _lack_of_space(estimate: Estimate) -> list[str]:
    folder = next(path for path in (home().absolute(), *home().absolute().parents) if path.exists())
    if (free := shutil.disk_usage(folder).free) >= estimate.disk_bytes:
        return []
    return [
        f"It needs about {estimate.disk_bytes / 1e6:,.0f} MB, but {folder} has {free / 1e6:,.0f} MB free."
    ]


def _work(shift: Shift, scheduler: str | None, device: str, benches_at_once: int | None) -> None:
    journal = shift.journal
    try:
        require_writable()
        journal.reopen(benches_at_once)
        rows = journal.rows("SELECT config FROM benches")
        configs = [BenchConfig.parse(json.loads(row[0]), "the campaign's journal") for row in rows]
        with ExitStack() as stack:
            if not all(config.simulated for config in configs):
                stack.enter_context(keep_awake())
            remote = stack.enter_context(scheduler_at(scheduler, shift, device)) if scheduler else None
            trainings = Trainings(shift, device, remote)
            trainers = stack.enter_context(ThreadPoolExecutor(MAX_TRAININGS_AT_ONCE if remote else 1))
            attendants = stack.enter_context(ThreadPoolExecutor(benches_at_once or len(configs)))
            # Whatever ends this, the threads stop at their next frame and leave their shutters closed.
            stack.callback(shift.stop.set)
            jobs = {trainers.submit(trainings.train, training) for training in trainings.pending}
            jobs |= {attendants.submit(Attendant(shift, config, trainings).run) for config in configs}
            while jobs:
                ended, jobs = wait(jobs, WAKE_S, FIRST_EXCEPTION)
                for job in ended:
                    job.result()
    except (StorageError, SchedulerLost, OSError) as error:
        resume = labctl_command("campaign", "resume", shift.about["name"])
        raise LabctlError(
            f"{str(error).rstrip('.')}. Nothing is lost. Once that is mended: {resume}"
        ) from error
