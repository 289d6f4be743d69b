"""`labctl campaign`."""

import sys
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from labctl.bench_labels import bench_label
from labctl.cli.common import JsonOption, print_blocks, print_json, print_table
from labctl.errors import LabctlError
from labctl.progress import duration, progress_bar
from labctl.views import facts

if TYPE_CHECKING:
    from labctl.campaign.estimate import CampaignEstimate
    from labctl.campaign.status import CampaignStatus

app = typer.Typer(no_args_is_help=True, help="Train and measure many masks, unattended.")

NameArgument = Annotated[str, typer.Argument(help="From `labctl campaign status`.")]
SchedulerOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Train on the workers of this Dask scheduler.")
]
DeviceOption = Annotated[str, typer.Option(help="For training: auto, cpu or cuda.")]
AtOnceOption = Annotated[
    int | None, typer.Option(min=1, help="Use only this many benches at a time, to spare a small PC.")
]


@app.command()
def run(
    file: Annotated[Path, typer.Argument(help="A campaign's TOML file.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check it, and say what it needs.")] = False,
    name: Annotated[str | None, typer.Option(help="Call it this, whatever the file says.")] = None,
    scheduler: SchedulerOption = None,
    device: DeviceOption = "auto",
    benches_at_once: AtOnceOption = None,
    json: JsonOption = False,
) -> None:
    """Train, deploy and measure every point of a campaign file."""
    from labctl.campaign.file import read_campaign
    from labctl.campaign.runner import plan_campaign, run_campaign

    if not dry_run:
        if name is None:
            name = read_campaign(file.expanduser()).name
        work = partial(run_campaign, file, name=name, scheduler=scheduler, device=device)
        _run_and_print(work, name, benches_at_once, json)
        return
    estimate = plan_campaign(file)
    for warning in estimate.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    if json:
        print_json(asdict(estimate) | {"seconds": estimate.seconds})
    else:
        _print_estimate(estimate)


@app.command()
def resume(
    name: NameArgument,
    as_started: Annotated[bool, typer.Option("--as-started", help="Ignore changes to its file.")] = False,
    scheduler: SchedulerOption = None,
    device: DeviceOption = "auto",
    benches_at_once: AtOnceOption = None,
    json: JsonOption = False,
) -> None:
    """Go on at the batch where a campaign stopped, and try its failed steps again."""
    from labctl.campaign.runner import resume_campaign

    work = partial(resume_campaign, name, as_started=as_started, scheduler=scheduler, device=device)
    _run_and_print(work, name, benches_at_once, json)


@app.command()
def status(
    name: Annotated[str | None, typer.Argument(help="Leave it out to list them all.")] = None,
    json: JsonOption = False,
) -> None:
    """Say how far campaigns have come."""
    from labctl.campaign.status import campaign_status, list_campaigns

    if name is not None:
        _print_status(campaign_status(name), json)
        return
    listing = list_campaigns()
    for problem in listing.unreadable:
        print(f"Warning: {problem}", file=sys.stderr)
    if json:
        print_json(asdict(listing))
    elif listing.campaigns:
        print_table(*facts.TextTable.of([facts.campaign_row(campaign) for campaign in listing.campaigns]))
    elif not listing.unreadable:
        print("No campaigns yet. To start one, see: labctl campaign run --help")


@app.command()
def report(
    name: NameArgument,
    out: Annotated[Path | None, typer.Option(help="A folder. By default, one in the workspace.")] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace files there that labctl did not write.")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Write one HTML page with the results so far, and its figures as PNG and PDF."""
    from labctl.analysis.report import report_campaign

    written = report_campaign(name, out, overwrite=overwrite)
    if json:
        files = {"page": str(written.page), "figures": list(map(str, written.figures))}
        print_json(asdict(written) | files)
        return
    for ranking in written.rankings:
        print(f"{ranking.title}\n  {ranking.verdict}")
        for change in written.paired_changes:
            if change.title == ranking.title:
                print(f"  {change.sentence}")
    print(f"Wrote {written.page}, and its figures beside it.")


@app.command()
def export(
    name: NameArgument,
    file: Annotated[Path, typer.Argument(help="Ending in .csv or .nc.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")] = False,
    json: JsonOption = False,
) -> None:
    """Write the measurements so far as CSV or netCDF."""
    from labctl.analysis.export import export_campaign

    rows = export_campaign(name, file, overwrite=overwrite)
    if json:
        print_json({"file": str(file), "measurements": rows})
    else:
        print(f"Wrote {rows:,} measurements to {file}.")


def _run_and_print(work: Callable[..., "CampaignStatus"], name: str, at_once: int | None, json: bool) -> None:
    from labctl.campaign.journal import Journal, campaign_command

    again = campaign_command("resume", name)
    try:
        with progress_bar() as progress:
            ended = work(
                benches_at_once=at_once, progress=progress, log=lambda text: print(text, file=sys.stderr)
            )
    except KeyboardInterrupt:
        if Journal.called(name).exists():
            print(f"Stopped, with nothing lost. To go on: {again}", file=sys.stderr)
        else:
            print("Stopped, with nothing lost. To go on, run the same command again.", file=sys.stderr)
        raise typer.Exit(130) from None
    _print_status(ended, json)
    for bench in ended.benches:
        if bench.trouble:
            raise LabctlError(f"Bench {bench.name} stopped. {bench.trouble} Then go on with: {again}")
    if ended.failed:
        failed = f"{ended.failed:,} of {ended.measurements:,} steps failed"
        raise LabctlError(f"{failed}. To try them again: {again}")
    if not json:
        print(f"For the results: {campaign_command('report', ended.name)}")


def _print_status(status: "CampaignStatus", json: bool) -> None:
    if json:
        print_json(asdict(status))
    else:
        print_blocks(facts.campaign(status))


def _print_estimate(estimate: "CampaignEstimate") -> None:
    lines = {"Trainings": f"{estimate.trainings:,}, and {estimate.reused_masks:,} masks reused"}
    if estimate.calibrations:
        lines["Calibrations"] = f"up to {estimate.calibrations:,}"
    if estimate.adaptations:
        lines["Adaptations"] = f"{estimate.adaptations:,}"
    lines["Measurements"] = f"{estimate.measurements:,}, and {estimate.references:,} of the reference"
    lines["Frames"] = f"about {estimate.frames:,}"
    lines["Time"] = f"about {duration(estimate.seconds)}"
    lines["Disk"] = f"about {estimate.disk_bytes / 1e6:,.1f} MB"
    for name, text in lines.items():
        print(f"{name:<14}{text}")
    print(f"Of that time, training on one core takes {duration(estimate.training_seconds)}, and")
    for name, seconds in estimate.bench_seconds.items():
        print(f"  bench {bench_label(name, name in estimate.simulated_benches)} {duration(seconds)}")
