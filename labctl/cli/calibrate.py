"""`labctl calibrate`, `labctl adapt` and `labctl calibrations`."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from labctl.cli.common import BenchOption, JsonOption, MaskOption, print_json, print_table, progress_bar
from labctl.errors import LabctlError

if TYPE_CHECKING:
    from labctl.devices.config import BenchConfig
    from labctl.store.calibrations import StepResult
    from labctl_calibration.calibration import Calibration

app = typer.Typer()
calibrations = typer.Typer(no_args_is_help=True, help="Look at past calibrations, and choose among them.")

ResultArgument = Annotated[str, typer.Argument(metavar="ID", help="From `labctl calibrations list`.")]


@app.command()
def calibrate(
    steps: Annotated[
        list[str] | None, typer.Argument(help="Any of camera, timing, registration, response and twin (all).")
    ] = None,
    bench: BenchOption = "sim",
    refresh: Annotated[bool, typer.Option("--refresh", help="Follow a drift, in a few frames.")] = False,
    refit: Annotated[bool, typer.Option("--refit", help="Fit the twin again to its stored frames.")] = False,
    response_table: Annotated[
        list[str] | None,
        typer.Option(metavar="SLM=FILE", help="Your own CSV of phase against level. Repeatable."),
    ] = None,
    units: Annotated[str | None, typer.Option(help="Of such a table: radians, degrees, waves or pi.")] = None,
    effort: Annotated[float, typer.Option(help="Scales the steps of each fit.")] = 1,
    json: JsonOption = False,
) -> None:
    """Measure the camera, the timing, where each plane lies and its response, and fit a twin of the table."""
    from labctl.api import calibrating
    from labctl.devices.bench_file import load_bench

    config, tables = load_bench(bench), {}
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
            effort=effort,
            progress=progress,
        )
    if json:
        results = [result.model_dump() | {"picture": str(result.picture)} for result in done.results]
        print_json({**vars(done), "calibration": done.calibration.id, "results": results})
        return
    print(
        f"Bench {done.bench}{' (SIMULATED)' * done.simulated}: calibration {done.calibration.id}, from "
        f"{done.frames} frames ({done.flushed_frames} more flushed) in {done.seconds:.0f} s"
    )
    _print_results(done.results)
    _print_findings(done.calibration, config)
    print(f"Pictures: {done.results[-1].picture.parent}")


@app.command()
def adapt(
    mask: MaskOption,
    name: Annotated[str | None, typer.Option(help="What to call the new mask (MASK-adapted).")] = None,
    bench: BenchOption = "sim",
    dataset: Annotated[
        str | None, typer.Option(help="Where the training images are, if not by name.")
    ] = None,
    in_loop: Annotated[bool, typer.Option("--in-loop", help="Go on with the bench in the loop.")] = False,
    effort: Annotated[float, typer.Option(help="Scales the training steps.")] = 1,
    seed: int = 0,
    json: JsonOption = False,
) -> None:
    """Retrain a mask through the bench's twin, and store it as a new mask."""
    from labctl.api import adapting
    from labctl.shell import labctl_command
    from labctl.store.catalogue import free_name, mask_path

    name = name or free_name(f"{mask_path(mask).stem}-adapted")
    with progress_bar() as progress:
        done = adapting.adapt(
            mask,
            bench,
            name=name,
            dataset=dataset,
            in_loop=in_loop,
            effort=effort,
            seed=seed,
            progress=progress,
        )
    if json:
        print_json(asdict(done))
        return
    print(
        f"Mask {done.name}: {done.parent} adapted to bench {done.bench}{' (SIMULATED)' * done.simulated}, "
        f"with {done.frames} frames in {done.seconds:.0f} s\nThe twin predicts "
        f"{done.predicted_accuracy:.1%}. Next: "
        f"{labctl_command('measure', '--mask', done.name, '--bench', bench)}"
    )


app.add_typer(calibrations, name="calibrations")


@calibrations.command("list")
def list_(json: JsonOption = False) -> None:
    """List the results of every step, oldest first."""
    from labctl.store.calibrations import list_results

    results = list_results()
    if json:
        print_json({"results": [result.model_dump() for result in results]})
    elif results:
        _print_results(results, with_bench=True)
    else:
        print("No calibrations yet: run `labctl calibrate`.")


@calibrations.command()
def show(result_id: ResultArgument, json: JsonOption = False) -> None:
    """Show one result, and what it depends on."""
    from labctl.api.calibrating import draw_result
    from labctl.store.calibrations import load_document, load_result
    from labctl_calibration.calibration import Calibration

    result = load_result(result_id)
    picture, calibration = draw_result(result), Calibration.from_document(load_document(result.id))
    if json:
        values = calibration.model_dump(mode="json", exclude={"reference"})
        print_json({**result.model_dump(), "picture": str(picture), "values": values})
        return
    _print_results([result], with_bench=True)
    print(
        f"Before and after: {result.quality}\nDepends on: {', '.join(result.depends_on) or 'no other step'}"
    )
    print(
        f"Holds for: {result.table['wavelength_nm']:g} nm and these devices (see --json)\nPicture: {picture}"
    )


@calibrations.command()
def use(result_id: ResultArgument, bench: BenchOption = "sim") -> None:
    """Give the bench the calibration that it had with this result."""
    from labctl.api.calibrating import use_calibration

    use_calibration(bench, result_id)
    print(f"The bench now uses {result_id}.")


@calibrations.command()
def clear(bench: BenchOption = "sim") -> None:
    """Go back to the bench file as it is typed. Stored results stay."""
    from labctl.api.calibrating import use_calibration

    use_calibration(bench, None)
    print("The bench now has no calibration.")


def _print_results(results: Sequence["StepResult"], with_bench: bool = False) -> None:
    rows = (
        (
            result.id,
            *[result.bench + " (simulated)" * result.simulated] * with_bench,
            f"{result.before:.3g}",
            f"{result.after:.3g}",
            str(result.frames),
            "yes" if result.adopted else "no: it is worse",
        )
        for result in results
    )
    print_table(("Result", *["Bench"] * with_bench, "Before", "After", "Frames", "Adopted"), rows)


def _print_findings(calibration: "Calibration", config: "BenchConfig") -> None:
    import math

    if not calibration.timing:
        return
    header, rows = ["Plane", "Settles (ms)"], []
    for index, region in enumerate(config.regions()):
        row = [
            f"{f'layer {index}' if index else 'input'} on {region.slm}",
            f"{calibration.timing.settle_ms[region.slm]:g}",
        ]
        if calibration.layout:
            plane, curve = calibration.layout.planes[index], index and calibration.responses.get(region.slm)
            turns = [word for word in ("flip_rows", "flip_columns", "transposed") if getattr(plane, word)]
            row += [
                "{:+.2f}, {:+.2f}".format(*plane.position_px(config, region)),
                f"{plane.rotation_deg:+.2f}°",
                ", ".join(turns) or "as typed",
                f"{curve.phase_rad[-1] / math.pi:+.2f}π" if curve else "",
            ]
        rows.append(row)
    header += ["Offset (px)", "Rotation", "Orientation", "Stroke"] * bool(calibration.layout)
    print()
    print_table(header, rows)
    print(f"The camera lags by {calibration.timing.discard_frames} frames.")
