"""The commands that rename, annotate, compare, delete and prune, and `labctl disk`."""

import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from labctl.cli.common import JsonOption, print_blocks, print_json
from labctl.errors import LabctlError
from labctl.views import housekeeping as words

if TYPE_CHECKING:
    from labctl.housekeeping.deletion import Confirm, Deletion

app = typer.Typer()
masks = typer.Typer()
measurements = typer.Typer()
calibrations = typer.Typer()
campaigns = typer.Typer()

YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Delete without asking.")]


@masks.command()
def rename(
    old: Annotated[str, typer.Argument(help="The mask's name now.")],
    new: Annotated[str, typer.Argument(help="A name that no mask has.")],
) -> None:
    """Give a mask another name. Its measurements and adapted masks follow."""
    from labctl.housekeeping.masks import rename_mask

    rename_mask(old, new)
    print(f"Mask {old} is now called {new}.")


@masks.command()
def note(
    name: Annotated[str, typer.Argument(help="The mask's name.")],
    text: Annotated[list[str], typer.Argument(help='The note, which replaces any other. "" removes it.')],
) -> None:
    """Keep a note with a mask, which `masks list` and `masks show` print."""
    from labctl.housekeeping.masks import note_mask

    sentence = " ".join(text)
    note_mask(name, sentence)
    print(f"The note is kept with mask {name}." if sentence.strip() else f"Mask {name} has no note now.")


@masks.command()
def compare(
    first: Annotated[str, typer.Argument(metavar="A", help="A mask's name.")],
    second: Annotated[str, typer.Argument(metavar="B", help="The mask to subtract from it.")],
    json: JsonOption = False,
) -> None:
    """Give the difference between two masks' accuracies on the same images, with its interval."""
    from labctl.api.comparing import compare_masks

    comparison = compare_masks(first, second)
    if json:
        print_json(asdict(comparison))
    else:
        print_blocks(words.comparison(comparison))


@masks.command("delete")
def delete_mask(
    name: Annotated[str, typer.Argument(help="The mask's name.")],
    yes: YesOption = False,
    json: JsonOption = False,
) -> None:
    """Delete a mask, after saying what depends on it. Its measurements stay."""
    from labctl.housekeeping import masks as keeping

    _report(keeping.delete_mask(name, confirm=_question(yes)), yes, json)


@measurements.command("delete")
def delete_measurements(
    ids: Annotated[
        list[int] | None, typer.Argument(metavar="[ID]...", help="From `labctl measurements list`.")
    ] = None,
    mask: Annotated[str | None, typer.Option(help="Instead of ids, all that have this mask's name.")] = None,
    frames_only: Annotated[
        bool, typer.Option("--frames-only", help="Delete only the camera frames that they saved.")
    ] = False,
    yes: YesOption = False,
    json: JsonOption = False,
) -> None:
    """Delete measurements, with their saved frames."""
    from labctl.housekeeping import measurements as keeping

    deletion = keeping.delete_measurements(
        ids or (), mask=mask, frames_only=frames_only, confirm=_question(yes)
    )
    _report(deletion, yes, json)


@calibrations.command("delete")
def delete_calibrations(
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="From `labctl calibrations list`.")],
    yes: YesOption = False,
    json: JsonOption = False,
) -> None:
    """Delete results that no bench is using, after saying what depends on them."""
    from labctl.housekeeping import calibrations as keeping

    _report(keeping.delete_calibrations(ids, confirm=_question(yes)), yes, json)


@campaigns.command("delete")
def delete_campaign(
    name: Annotated[str, typer.Argument(help="From `labctl campaign status`.")],
    with_measurements: Annotated[
        bool, typer.Option("--with-measurements", help="Delete the measurements that it took, too.")
    ] = False,
    yes: YesOption = False,
    json: JsonOption = False,
) -> None:
    """Delete a campaign's journal and report. Its masks and its file stay."""
    from labctl.housekeeping import campaigns as keeping

    _report(
        keeping.delete_campaign(name, with_measurements=with_measurements, confirm=_question(yes)), yes, json
    )


@app.command()
def disk(json: JsonOption = False) -> None:
    """Say what takes the workspace's room on the disk."""
    from labctl.housekeeping.disk import disk_usage

    usage = disk_usage()
    if json:
        print_json(asdict(usage))
    else:
        print_blocks(words.disk_usage(usage))


@app.command()
def prune(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be deleted.")] = False,
    yes: YesOption = False,
    json: JsonOption = False,
) -> None:
    """Delete labctl's own files that nothing refers to. Masks, measurements and datasets stay."""
    from labctl.housekeeping import pruning

    if not dry_run:
        _report(pruning.prune(confirm=_question(yes)), yes, json)
        return
    deletion = pruning.prune(confirm=lambda _: False)
    if json:
        print_json(asdict(deletion))
    else:
        print("\n".join(words.deletion(deletion)))


def _question(yes: bool) -> "Confirm":
    return None if yes else _ask


def _ask(deletion: "Deletion") -> bool:
    print("\n".join(words.deletion(deletion)), file=sys.stderr)
    try:
        return typer.confirm("Go on?", default=False, err=True)
    except typer.Abort:
        print(file=sys.stderr)
        raise LabctlError("No answer came, so nothing was deleted. In a script, add --yes.") from None


def _report(deletion: "Deletion", yes: bool, json: bool) -> None:
    if json:
        print_json(asdict(deletion))
    elif yes or not deletion.items:
        print("\n".join(words.deletion(deletion)))
    else:
        print("Deleted." if deletion.done else "Nothing was deleted.")
    if deletion.items and not deletion.done:
        raise typer.Exit(1)
