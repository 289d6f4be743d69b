"""`labctl calibrate`, `labctl adapt` and `labctl calibrations`."""

import os
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from labctl.cli.common import (
    BenchOption,
    JsonOption,
    MaskOption,
    bench_words,
    print_blocks,
    print_json,
    print_table,
)
from labctl.errors import LabctlError
from labctl.progress import progress_bar
from labctl.shell import labctl_command
from labctl.views import calibration_facts

if TYPE_CHECKING:
    from labctl.api.adapting import Adapted

app = typer.Typer()
calibrations = typer.Typer(no_args_is_help=True, help="Look at past calibrations, and choose among them.")

TorchDeviceOption = Annotated[str, typer.Option(help="What to compute on: auto, cpu or cuda.")]
ResultArgument = Annotated[str, typer.Argument(metavar="ID", help="From `labctl calibrations list`.")]


@app.command()
def calibrate(
    steps: Annotated[
        list[str] | None, typer.Argument(help="Any of camera, timing, registration, response and twin (all).")
    ] = None,
    bench: BenchOption = None,
    refresh: Annotated[bool, typer.Option("--refresh", help="Follow a drift, in a few frames.")] = False,
    refit: Annotated[bool, typer.Option("--refit", help="Fit the twin again to its stored frames.")] = False,
    response_table: Annotated[
        list[str] | None,
        typer.Option(metavar="SLM=FILE", help="Your own CSV of phase against level. Repeatable."),
    ] = None,
    units: Annotated[str | None, typer.Option(help="Of such a table: radians, degrees, waves or pi.")] = None,
    column: Annotated[
        str | None, typer.Option(help="Of such a table: the name or number of its phase column.")
    ] = None,
    effort: Annotated[float, typer.Option(help="Scales the steps of each fit.")] = 1,
    device: TorchDeviceOption = "auto",
    json: JsonOption = False,
) -> None:
    """Measure the camera, the timing, where each plane lies and its response, and fit a twin of the table."""
    from labctl.api import calibrating
    from labctl.devices.choice import chosen_bench

    config = chosen_bench(bench)
    tables = {}
    for entry in response_table or ():
        slm, equals, path = entry.partition("=")
        if not equals:
            raise LabctlError(f"--response-table takes SLM=FILE, such as slm1=phase.csv, not {entry!r}.")
        tables[slm.strip()] = path.strip()
    with progress_bar() as progress:
        done = calibrating.calibrate(
            config,
            steps or (),
            refresh=refresh,
            refit=refit,
            response_tables=tables,
            units=units,
            column=column,
            effort=effort,
            device=device,
            progress=progress,
        )
    if json:
        results = [result.model_dump() | {"picture": str(result.picture)} for result in done.results]
        totals = {key: value for key, value in vars(done).items() if key != "config"}
        own_tables = done.calibration.model_dump(include={"own_tables"})
        print_json({**totals, "calibration": done.calibration.id, "results": results, **own_tables})
        return
    print_blocks(calibration_facts.calibrated(done))
    for slm, table in done.calibration.own_tables.items():
        print(
            f"{slm} keeps your response table, whose stroke is {table.stroke_rad:.2f} rad. The frames give "
            f"{table.fitted_stroke_rad:.2f} rad, and differ from it by {table.disagreement_rad:.2f} rad rms."
        )
    print(f"Pictures: {done.results[-1].picture.parent}")


@app.command()
def adapt(
    mask: MaskOption,
    name: Annotated[str | None, typer.Option(help="What to call the new mask (MASK-adapted).")] = None,
    bench: BenchOption = None,
    dataset: Annotated[
        str | None, typer.Option(help="Where the training images are, if not by name.")
    ] = None,
    in_loop: Annotated[bool, typer.Option("--in-loop", help="Go on with the bench in the loop.")] = False,
    next_print: Annotated[
        bool, typer.Option("--next-print", help="Train the printed layers too, to be printed again.")
    ] = False,
    effort: Annotated[float, typer.Option(help="Scales the training steps.")] = 1,
    device: TorchDeviceOption = "auto",
    seed: Annotated[int, typer.Option(help="Draws the batches of training images.")] = 0,
    json: JsonOption = False,
) -> None:
    """Retrain a mask through the bench's twin, and store it as a new mask."""
    from labctl.api import adapting
    from labctl.store.catalogue import free_name, mask_path

    name = name or free_name(f"{mask_path(mask).stem}-adapted")
    with progress_bar() as progress:
        done = adapting.adapt(
            mask,
            bench,
            name=name,
            dataset=dataset,
            in_loop=in_loop,
            next_print=next_print,
            effort=effort,
            device=device,
            seed=seed,
            progress=progress,
        )
    if json:
        print_json(asdict(done))
        return
    print_blocks(calibration_facts.adapted(done))
    if done.new_prints:
        _print_how_to_mount(done, bench)
    print(f"Next: {labctl_command('measure', '--mask', done.name, *bench_words(bench))}")


def _print_how_to_mount(done: "Adapted", bench: str | None) -> None:
    from labctl.devices.choice import chosen_bench
    from labctl.devices.plane_config import FixedLayer

    config = chosen_bench(bench)
    for number, print_name in done.new_prints.items():
        print(f'Layer {number}: fixed = "{print_name}"')
    index = f"{config.material.refractive_index:g}" if config.material else "INDEX"
    export = labctl_command("masks", "export", done.name, f"{done.name}.stl", "--refractive-index", index)
    print(f"To print them: {export}")
    if any(isinstance(layer, FixedLayer) and not layer.takes_any_print for layer in config.layers):
        calibrate_again = labctl_command("calibrate", *bench_words(bench))
        print(f"Mount them, put those lines in the bench file, and run: {calibrate_again}")


app.add_typer(calibrations, name="calibrations")


@calibrations.command("list")
def list_(json: JsonOption = False) -> None:
    """List the results of every step, oldest first."""
    from labctl.store.calibrations import read_results

    results, errors = read_results()
    if json:
        print_json({"results": [result.model_dump() for result in results], "unreadable": errors})
        return
    if results:
        print_table(*calibration_facts.step_results(results, with_bench=True))
    elif not errors:
        print("No calibrations yet. `labctl calibrate --help` says how to make one.")
    for error in errors:
        print(error)


@calibrations.command()
def show(result_id: ResultArgument, json: JsonOption = False) -> None:
    """Show one result, and what it depends on."""
    from labctl.api.calibrating import draw_result
    from labctl.store.calibrations import load_calibration, load_result

    result = load_result(result_id)
    calibration = load_calibration(result.id)
    picture = None
    if result.picture.exists() or os.access(result.picture.parent, os.W_OK):
        picture = str(draw_result(result))
    if json:
        values = calibration.model_dump(mode="json", exclude={"reference"})
        print_json({**result.model_dump(), "picture": picture, "values": values})
        return
    print_table(*calibration_facts.step_results([result], with_bench=True))
    print(
        f"Before and after: {result.quality}\nDepends on: {', '.join(result.depends_on) or 'no other step'}"
    )
    print(f"Holds for: {result.table['wavelength_nm']:g} nm and these devices (see --json)")
    print(f"Picture: {picture or 'none, since the workspace is read-only'}")


@calibrations.command()
def use(result_id: ResultArgument, bench: BenchOption = None) -> None:
    """Give the bench the calibration that it had with this result."""
    from labctl.api.calibrating import use_calibration
    from labctl.devices.choice import chosen_bench

    config = chosen_bench(bench)
    use_calibration(config, result_id)
    print(f"Calibration {result_id} is now in use on {config.title}.")


@calibrations.command()
def clear(bench: BenchOption = None) -> None:
    """Go back to the bench file as it is typed. Stored results stay."""
    from labctl.api.calibrating import use_calibration
    from labctl.devices.choice import chosen_bench

    config = chosen_bench(bench)
    use_calibration(config, None)
    print(f"No calibration is now in use on {config.title}.")
