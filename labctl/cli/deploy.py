"""`labctl deploy`, `labctl measure` and `labctl measurements`."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from labctl.cli.common import BenchOption, JsonOption, MaskOption, print_json, print_table, progress_bar
from labctl.errors import LabctlError

if TYPE_CHECKING:
    from labctl.store.measurement import Measurement

app = typer.Typer()
measurements = typer.Typer(no_args_is_help=True, help="Look at past measurements.")

# A wider confusion matrix does not fit a terminal; --json has it at any size.
MAX_PRINTED_CLASSES = 12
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
    bench: BenchOption = "sim",
    dataset: DatasetOption = None,
    images: Annotated[str | None, typer.Option(help="How many validation images (100), or all.")] = None,
    corrections: CorrectionsOption = "all",
    exposure_ms: ExposureOption = None,
    seed: SeedOption = 0,
    json: JsonOption = False,
) -> None:
    """Show a mask, check it on a few images, and leave it up."""
    from labctl.api import measuring

    with progress_bar() as progress:
        options = _options(images, corrections, exposure_ms, seed)
        result = measuring.deploy(mask, bench, dataset, progress=progress, **options)
    _print_notes(result)
    if json:
        print_json(result.report())
        return
    _print_result(result)
    print("The mask stays up for as long as `labctl serve` runs this bench.")


@app.command()
def measure(
    mask: MaskOption,
    bench: BenchOption = "sim",
    dataset: DatasetOption = None,
    images: Annotated[str | None, typer.Option(help="How many test images (1000), or all.")] = None,
    corrections: CorrectionsOption = "all",
    exposure_ms: ExposureOption = None,
    seed: SeedOption = 0,
    explain: Annotated[bool, typer.Option("--explain", help="Split the gap among its causes.")] = False,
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

    for option, limit, lowest in (("--max-gap", max_gap, -1), ("--min-accuracy", min_accuracy, 0)):
        if limit is not None and not lowest <= limit <= 1:
            raise LabctlError(f"{option} takes a fraction, such as 0.05 for 5%, not {limit:g}.")
    with progress_bar() as progress:
        options = _options(images, corrections, exposure_ms, seed)
        if explain:
            from labctl.api.adapting import measure_and_explain

            result, causes = measure_and_explain(mask, bench, dataset, progress=progress, **options)
        else:
            result, causes = measuring.measure(mask, bench, dataset, progress=progress, **options), {}
    _print_notes(result)
    if json:
        print_json(result.report() | ({"causes": causes} if explain else {}))
    else:
        _print_result(result)
        if explain:
            print("\nThe gap by cause, each on top of those above it")
            print_table(("Cause", "Points"), ((cause, f"{100 * part:.1f}") for cause, part in causes.items()))
        _print_confusion(result)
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
        from labctl.devices.bench_file import load_bench

        bench = load_bench(bench).name
    found = store.list_measurements(mask, bench, last or None)
    if json:
        print_json({"measurements": [entry.summary() for entry in found]})
    elif not found:
        print("No measurement matches." if mask or bench else "No measurements yet: run `labctl measure`.")
    else:
        rows = (
            (
                str(entry.id),
                entry.taken_at[:16].replace("T", " "),
                entry.mask,
                entry.bench + " (simulated)" * entry.simulated,
                f"{entry.images:,} {entry.dataset} {entry.split}",
                f"{entry.sim_accuracy:.1%}",
                f"{entry.bench_accuracy:.1%}",
                f"{100 * entry.gap:.1f}",
            )
            for entry in found
        )
        print_table(("Id", "Taken (UTC)", "Mask", "Bench", "Images", "In model", "On bench", "Gap"), rows)
        if len(found) == last:
            print(f"These are the newest {last}; --last 0 lists all.")


@measurements.command()
def show(
    measurement_id: Annotated[int, typer.Argument(metavar="ID", help="From `labctl measurements list`.")],
    json: JsonOption = False,
) -> None:
    """Show one measurement. --json adds its provenance."""
    from labctl.store.measurements import load_measurement

    result = load_measurement(measurement_id)
    if json:
        print_json({**result.report(), "provenance": result.provenance})
        return
    _print_result(result)
    _print_confusion(result)


def _options(images: str | None, corrections: str, exposure_ms: float | None, seed: int) -> dict[str, Any]:
    return {
        "images": images and (int(images) if images.isdecimal() else images.lower()),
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


def _print_notes(result: "Measurement") -> None:
    for note in result.provenance["dataset_notes"]:
        print(note, file=sys.stderr)
    if result.provenance["camera_lagged"]:
        print(
            "The camera lags, so frames were flushed. `labctl calibrate` measures by how much.",
            file=sys.stderr,
        )
    if result.drifted:
        print(
            "The table has drifted since its calibration. Run `labctl calibrate --refresh` on it.",
            file=sys.stderr,
        )


def _print_result(result: "Measurement") -> None:
    low, high = result.gap_interval
    lines = {
        "Images": f"{result.images:,} {result.split} images of the dataset {result.dataset}",
        "Model accuracy": f"{result.sim_accuracy:.1%}" + " (its parent's)" * result.adapted,
        "Bench accuracy": f"{result.bench_accuracy:.1%}",
        "Gap": f"{100 * result.gap:.1f} points (95% interval {100 * low:.1f} to {100 * high:.1f})",
        "Same prediction": f"{result.agreement:.1%} of images",
        "Roughness": f"{result.roughness:,.0f} ({result.displayed_roughness:,.0f} as displayed)",
        "Efficiency": f"{result.efficiency:.2%} of the input light reaches the right detector, in the model",
        "Contrast": f"{result.sim_contrast:.1%} in the model, {result.bench_contrast:.1%} on the bench",
        "Exposure": f"{result.exposure_s * 1e3:.3g} ms",
        "Corrections": result.corrections + f" (calibration {result.calibration})" * bool(result.calibration),
    }
    if result.drift is not None:
        lines["Drift"] = f"reference frames have changed by {result.drift:.0%} since the calibration"
    counted = {
        "Retaken": (result.retaken_images, "saturated or dark at first"),
        "Too dark": (result.dark_images, "too faint to read, and scored as they fell"),
        "Left out": (result.excluded_images, "that the mask has seen in training"),
    }
    lines |= {name: f"{count:,} {what}" for name, (count, what) in counted.items() if count}
    simulated = " (SIMULATED)" * result.simulated
    print(f"Measurement {result.id}: mask {result.mask} on bench {result.bench}{simulated}")
    for name, text in lines.items():
        print(f"  {name:<17}{text}")


def _print_confusion(result: "Measurement") -> None:
    if len(result.class_names) > MAX_PRINTED_CLASSES:
        print("--json gives the confusion matrices.")
        return
    # Long names would not fit as headings, so the rows say which number is which.
    headings = [name if len(name) <= 3 else str(label) for label, name in enumerate(result.class_names)]
    rows = (
        (name if name == heading else f"{heading} {name}", *(str(count or ".") for count in counts))
        for name, heading, counts in zip(result.class_names, headings, result.bench_confusion, strict=True)
    )
    print(f"\nPredictions on the {'simulated ' * result.simulated}bench")
    print_table(("True class", *headings), rows)
