"""`labctl deploy`, `labctl measure` and `labctl measurements`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from labctl.cli.common import BenchOption, JsonOption, MaskOption, print_blocks, print_json, print_table
from labctl.errors import LabctlError
from labctl.progress import progress_bar
from labctl.shell import labctl_command
from labctl.views import answers, facts

if TYPE_CHECKING:
    from labctl.devices.config import BenchConfig
    from labctl.store.measurement import Measurement

app = typer.Typer()
measurements = typer.Typer(no_args_is_help=True, help="Look at past measurements, or import readings.")

# Apart from 1 and 2, which mean that nothing could be measured.
LIMIT_MISSED = 3

DatasetOption = Annotated[
    str | None, typer.Option(help="A dataset's name, file or folder, in place of the mask's own images.")
]
CorrectionsOption = Annotated[
    str, typer.Option(help="none, registration, response, or all that is calibrated.")
]
ExposureOption = Annotated[float | None, typer.Option(help="Use this exposure and do not search for one.")]
SeedOption = Annotated[int, typer.Option(help="Draws the sample of images.")]


@app.command()
def deploy(
    mask: MaskOption,
    bench: BenchOption = None,
    dataset: DatasetOption = None,
    images: Annotated[str | None, typer.Option(help="How many validation images (100), or all.")] = None,
    corrections: CorrectionsOption = "all",
    exposure_ms: ExposureOption = None,
    seed: SeedOption = 0,
    json: JsonOption = False,
) -> None:
    """Show a mask, check it on a few images, and leave it up."""
    from labctl.api import measuring
    from labctl.devices.choice import chosen_bench

    config = chosen_bench(bench)
    with progress_bar() as progress:
        options = _options(images, corrections, exposure_ms, seed)
        result = measuring.deploy(mask, config, dataset, progress=progress, **options)
    _print_notes(result, config)
    if json:
        print_json(result.report())
        return
    print_blocks(facts.measurement(result))
    print(f"The mask stays up for as long as the bench is served, by: {config.command('serve')}")


@app.command()
def measure(
    mask: MaskOption,
    bench: BenchOption = None,
    dataset: DatasetOption = None,
    images: Annotated[str | None, typer.Option(help="How many test images (1000), or all.")] = None,
    corrections: CorrectionsOption = "all",
    exposure_ms: ExposureOption = None,
    seed: SeedOption = 0,
    explain: Annotated[bool, typer.Option("--explain", help="Split the gap among its causes.")] = False,
    save_frames: Annotated[
        str | None, typer.Option(metavar="wrong|all", help="Keep the camera's frames of these images.")
    ] = None,
    max_gap: Annotated[
        float | None, typer.Option(help="Exit with 3 if the gap is over this fraction.")
    ] = None,
    min_accuracy: Annotated[
        float | None, typer.Option(help="Exit with 3 if the bench's accuracy is under this fraction.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """Measure the gap between a mask's accuracy in the model and on a bench."""
    from labctl.api import measuring
    from labctl.devices.choice import chosen_bench

    for option, limit, lowest in (("--max-gap", max_gap, -1), ("--min-accuracy", min_accuracy, 0)):
        if limit is not None and not lowest <= limit <= 1:
            raise LabctlError(f"{option} takes a fraction, such as 0.05 for 5%, not {limit:g}.")
    config = chosen_bench(bench)
    causes: dict[str, float] = {}
    with progress_bar() as progress:
        options = _options(images, corrections, exposure_ms, seed)
        options["save_frames"] = save_frames
        if explain:
            from labctl.api.explaining import measure_and_explain

            result, causes = measure_and_explain(mask, config, dataset, progress=progress, **options)
        else:
            result = measuring.measure(mask, config, dataset, progress=progress, **options)
    _print_notes(result, config)
    if json:
        print_json(result.report() | ({"causes": causes} if explain else {}))
    else:
        print_blocks(facts.measurement(result))
        if explain:
            print("\nThe gap by cause, each on top of those above it")
            print_table(("Cause", "Points"), ((cause, f"{100 * part:.1f}") for cause, part in causes.items()))
        print_blocks(facts.confusion(result))
        if save_frames:
            print_blocks(answers.saved_frames(result))
    _require_within(result, max_gap, min_accuracy)


app.add_typer(measurements, name="measurements")


@measurements.command("list")
def list_measurements(
    mask: Annotated[str | None, typer.Option(help="Only this mask's.")] = None,
    bench: Annotated[str | None, typer.Option(help="Only this bench's: its name or its file.")] = None,
    last: Annotated[int, typer.Option(min=0, help="How many of the newest; 0 lists all.")] = 50,
    json: JsonOption = False,
) -> None:
    """List measurements, oldest first."""
    from labctl.store import measurements as store

    if bench and bench.lower().endswith(".toml"):
        from labctl.devices.choice import chosen_bench

        bench = chosen_bench(bench).name
    found = store.list_measurements(mask, bench, last or None)
    if json:
        print_json({"measurements": [entry.summary() for entry in found]})
    elif not found:
        print(
            "No measurement matches."
            if mask or bench
            else "No measurements yet: see `labctl measure --help`."
        )
    else:
        print_table(*facts.listing(list(map(facts.measurement_row, found))))
        if len(found) == last:
            print(f"These are the newest {last}; --last 0 lists all.")


@measurements.command()
def show(
    measurement_id: Annotated[int, typer.Argument(metavar="ID", help="From `labctl measurements list`.")],
    out: Annotated[
        Path | None,
        typer.Option(
            help="A folder for figures and CSV files of the confusion matrix and the wrong answers."
        ),
    ] = None,
    wrong: Annotated[int, typer.Option(min=0, help="How many wrong answers to list and to draw.")] = 12,
    dataset: Annotated[
        str | None, typer.Option(help="Where the measurement's own --dataset is now, if it has moved.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace files in that folder that labctl did not write.")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Show one measurement with its wrong answers, and with --out draw them. --json adds its provenance."""
    from labctl.store.measurements import load_measurement

    if out is None and (dataset or overwrite):
        raise LabctlError("--dataset and --overwrite are for the figures, so they need --out FOLDER.")
    result = load_measurement(measurement_id)
    files: list[Path] = []
    if out is not None:
        from labctl.analysis.measurement_report import report_measurement

        report = report_measurement(result, out, wrong=wrong, dataset=dataset, overwrite=overwrite)
        files = report.files
        for note in report.notes:
            print(note, file=sys.stderr)
    if json:
        written = {"files": list(map(str, files))} if files else {}
        print_json({**result.report(), "provenance": result.provenance, **written})
        return
    print_blocks(facts.measurement(result))
    print_blocks(facts.confusion(result))
    print_blocks(answers.wrong_answers(result, wrong))
    if files:
        print(f"\nWrote {len(files)} files in {files[0].parent}: {', '.join(file.name for file in files)}")
    else:
        print(f"\n{answers.drawing_hint(result)}")


@measurements.command()
def template(
    folder: Annotated[Path, typer.Argument(help="A new folder for the images and the CSV file.")],
    mask: MaskOption,
    images: Annotated[str | None, typer.Option(help="How many test images (100), or all.")] = None,
    seed: SeedOption = 0,
    json: JsonOption = False,
) -> None:
    """Write test images to show, and a CSV file for readings taken without labctl."""
    from labctl.api.readings import readings_template

    file = readings_template(mask, folder, _image_count(images), seed=seed)
    if json:
        print_json({"mask": mask, "file": str(file)})
        return
    command = labctl_command("measurements", "import", str(file), "--mask", mask, "--bench", "NAME")
    print(f"Wrote the images to show, and the detectors' places, in {file.parent}.")
    print(f"Fill in {file.name} with each detector's power, less its dark level. Then run: {command}")


@measurements.command("import")
def import_readings(
    file: Annotated[Path, typer.Argument(help="A CSV file: one row an image, one column a detector.")],
    mask: MaskOption,
    bench: Annotated[str, typer.Option(help="A name for the table that gave them, or its bench file.")],
    json: JsonOption = False,
) -> None:
    """Store readings taken without labctl as a measurement, with its gap."""
    from labctl.api import readings
    from labctl.store import measurements as store

    newest_before = [entry.id or 0 for entry in store.list_measurements(last=1)]
    result = readings.import_readings(file, mask, bench)
    if (result.id or 0) <= max(newest_before, default=0):
        print(f"These readings are stored already, as measurement {result.id}.", file=sys.stderr)
    for note in result.provenance["imported"]["notes"]:
        print(note, file=sys.stderr)
    if json:
        print_json(result.report())
        return
    print_blocks(facts.measurement(result))
    print_blocks(facts.confusion(result))


def _image_count(images: str | None) -> Any:
    return images and (int(images) if images.isdecimal() else images.lower())


def _options(images: str | None, corrections: str, exposure_ms: float | None, seed: int) -> dict[str, Any]:
    return {
        "images": _image_count(images),
        "corrections": corrections,
        "exposure_s": exposure_ms and exposure_ms / 1e3,
        "seed": seed,
    }


def _require_within(result: "Measurement", max_gap: float | None, min_accuracy: float | None) -> None:
    missed = []
    # The gap is a difference of two floats, so one that is just at the limit may seem to be over it.
    if max_gap is not None and round(result.gap, 12) > max_gap:
        missed.append(f"The gap, {result.gap:.4g}, is over --max-gap {max_gap:g}.")
    if min_accuracy is not None and result.bench_accuracy < min_accuracy:
        missed.append(f"The accuracy, {result.bench_accuracy:.4g}, is under --min-accuracy {min_accuracy:g}.")
    if missed:
        print(" ".join(missed), file=sys.stderr)
        raise typer.Exit(LIMIT_MISSED)


def _print_notes(result: "Measurement", config: "BenchConfig") -> None:
    for note in result.provenance["dataset_notes"]:
        print(note, file=sys.stderr)
    for note in result.table_checks.get("notes", []):
        print(note, file=sys.stderr)
    if result.drifted:
        command = config.command("calibrate", "--refresh")
        print(f"The table has drifted since its calibration. Run: {command}", file=sys.stderr)
