"""`labctl campaign`."""

import sys
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from labctl.cli.common import JsonOption, print_blocks, print_json, print_table
from labctl.errors import LabctlError
from labctl.progress import duration, progress_bar
from labctl.shell import labctl_command
from labctl.views import facts

if TYPE_CHECKING:
    from labctl.campaign.estimate import Estimate
    from labctl.campaign.status import Status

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
    from labctl.campaign.runner import plan_campaign, run_campaign

    if not dry_run:
        options = {"scheduler": scheduler, "device": device, "benches_at_once": benches_at_once}
        return _attend(partial(run_campaign, file, name=name), options, json)
    estimate = plan_campaign(file)
    for warning in estimate.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    return print_json(asdict(estimate) | {"seconds": estimate.seconds}) if json else _print_estimate(estimate)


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

    options = {"scheduler": scheduler, "device": device, "benches_at_once": benches_at_once}
    _attend(partial(resume_campaign, name, as_started=as_started), options, json)


@app.command()
def status(
    name: Annotated[str | None, typer.Argument(help="Leave it out to list them all.")] = None,
    json: JsonOption = False,
) -> None:
    """Say how far campaigns have come."""
    from labctl.campaign.journal import Journal
    from labctl.campaign.status import campaign_status, status_of

    if name is not None:
        found = campaign_status(name)
        return print_json(asdict(found)) if json else print_blocks(facts.campaign(found))
    campaigns = [status_of(journal) for journal in Journal.all()]
    if json:
        return print_json({"campaigns": list(map(asdict, campaigns))})
    if not campaigns:
        return print("No campaigns yet: run `labctl campaign run FILE`.")
    return print_table(*facts.Table.of(list(map(facts.campaign_row, campaigns))))


@app.command()
def report(
    name: NameArgument,
    out: Annotated[Path | None, typer.Option(help="A folder. By default, one in the workspace.")] = None,
    json: JsonOption = False,
) -> None:
    """Write one HTML page with the results so far, and its figures as PNG and PDF."""
    from labctl.analysis.report import report_campaign

    written = report_campaign(name, out)
    if json:
        files = {"page": str(written.page), "figures": list(map(str, written.figures))}
        return print_json(files | {"rankings": list(map(asdict, written.rankings))})
    for ranking in written.rankings:
        print(f"{ranking.title}\n  {ranking.verdict}")
    return print(f"Wrote {written.page}, and its figures beside it.")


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
        return print_json({"file": str(file), "measurements": rows})
    return print(f"Wrote {rows:,} measurements to {file}.")


def _attend(work: Callable[..., "Status"], options: dict[str, str | int | None], json: bool) -> None:
    try:
        with progress_bar() as progress:
            ended = work(progress=progress, log=lambda text: print(text, file=sys.stderr), **options)
    except KeyboardInterrupt:
        print("Stopped, with nothing lost. `labctl campaign resume NAME` goes on.", file=sys.stderr)
        raise typer.Exit(130) from None
    if json:
        print_json(asdict(ended))
    else:
        print_blocks(facts.campaign(ended))
    again = labctl_command("campaign", "resume", ended.name)
    for bench in ended.benches:
        if bench.trouble:
            raise LabctlError(f"Bench {bench.name} stopped. {bench.trouble} Then go on with: {again}")
    if ended.failed:
        raise LabctlError(
            f"{ended.failed:,} of {ended.measurements:,} steps failed. To try them again: {again}"
        )
    if not json:
        print(f"For the results: {labctl_command('campaign', 'report', ended.name)}")


def _print_estimate(estimate: "Estimate") -> None:
    lines = {
        "Trainings": f"{estimate.trainings:,}, and {estimate.reused_masks:,} masks reused",
        "Calibrations": f"up to {estimate.calibrations:,}" * bool(estimate.calibrations),
        "Adaptations": f"{estimate.adaptations:,}" * bool(estimate.adaptations),
        "Measurements": f"{estimate.measurements:,}, and {estimate.references:,} of the reference",
        "Frames": f"about {estimate.frames:,}",
        "Time": f"about {duration(estimate.seconds)}",
        "Disk": f"about {estimate.disk_bytes / 1e6:,.1f} MB",
    }
    for name, text in lines.items():
        if text:
            print(f"{name:<14}{text}")
    print(f"Of that time, training on one core takes {duration(estimate.training_seconds)}, and")
    for name, seconds in estimate.bench_seconds.items():
        print(f"  bench {name}{' (simulated)' * (name in estimate.simulated_benches)} {duration(seconds)}")
