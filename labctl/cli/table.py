"""`labctl init`, `labctl doctor` and `labctl focus`."""

from pathlib import Path
from typing import Annotated

import typer

from labctl.bench_labels import bench_label
from labctl.cli.bench import app as bench_commands
from labctl.cli.common import BenchOption, JsonOption, print_json
from labctl.errors import LabctlError
from labctl.progress import progress_bar

app = typer.Typer()
app.add_typer(bench_commands, name="bench")


@app.command()
def init(
    file: Annotated[Path, typer.Argument(help="The bench file to write.")] = Path("bench.toml"),
    layout: Annotated[
        str | None, typer.Option(help="row (the default), folded, single, 2f, 4f, fourier-layer or printed.")
    ] = None,
    folded: Annotated[bool, typer.Option("--folded", help="Short for --layout folded.")] = False,
    simulated: Annotated[bool, typer.Option("--simulated", help="Use simulated devices.")] = False,
    input_kind: Annotated[
        str | None, typer.Option("--input", help="What shows the images: amplitude, dmd or phase.")
    ] = None,
    layers: Annotated[int | None, typer.Option(help="How many layers, in a row, folded or printed.")] = None,
    wavelength_nm: Annotated[float | None, typer.Option(help="The source's wavelength.")] = None,
    neurons: Annotated[int | None, typer.Option(help="The neurons along a side of a layer.")] = None,
    neuron_pitch_um: Annotated[float | None, typer.Option(help="A neuron's width.")] = None,
    distance_mm: Annotated[float | None, typer.Option(help="The length of each free hop.")] = None,
    focal_length_mm: Annotated[float | None, typer.Option(help="The focal length of each lens.")] = None,
    incidence_deg: Annotated[
        float | None, typer.Option(help="The beam's angle to the normal of each layer's SLM.")
    ] = None,
    like: Annotated[
        str | None,
        typer.Option(help="Write a simulated copy of this bench, with the simulator's default faults."),
    ] = None,
) -> None:
    """Write a commented bench file. Distances and lenses that you leave out will suit the neurons."""
    from labctl.devices.new_bench import write_bench_file
    from labctl.shell import labctl_command

    if folded and layout is not None and layout.lower() != "folded":
        raise LabctlError(f"--folded is a layout of its own, so it does not go with --layout {layout}.")
    given = {
        "layout": "folded" if folded else layout,
        "simulated": simulated or None,
        "input": input_kind,
        "layers": layers,
        "wavelength_nm": wavelength_nm,
        "neurons": neurons,
        "neuron_pitch_um": neuron_pitch_um,
        "distance_mm": distance_mm,
        "focal_length_mm": focal_length_mm,
        "incidence_deg": incidence_deg,
    }
    config = write_bench_file(file, like, **{key: value for key, value in given.items() if value is not None})
    first = "It is simulated. Try" if config.simulated else "Fill in your devices, then run"
    print(f"Wrote {file}. {first}: {labctl_command('doctor', '--bench', str(file))}")


@app.command()
def doctor(bench: BenchOption = None, json: JsonOption = False) -> None:
    """Check each device, then the light: every SLM, the lag of frames, and the exposure."""
    from dataclasses import asdict

    from labctl.api import table

    with progress_bar() as progress:
        checkup = table.doctor(bench, progress=progress)
    failed = checkup.count("failed")
    skipped = checkup.count("skipped")
    if json:
        print_json({**asdict(checkup), "failed": failed, "skipped": skipped})
    else:
        print(f"Bench {bench_label(checkup.bench, checkup.simulated, loud=True)}")
        width = max(len(finding.subject) for finding in checkup.findings)
        for finding in checkup.findings:
            verdict = finding.verdict.upper() if finding.verdict == "failed" else finding.verdict
            print(f"  {verdict:<8} {finding.subject:<{width}}  {finding.text}")
        print(f"{checkup.count('ok')} passed, {failed} failed, {skipped} skipped.")
    if failed:
        raise typer.Exit(1)


@app.command()
def focus(
    bench: BenchOption = None,
    from_mm: Annotated[float | None, typer.Option(help="Start here, not at the start of the travel.")] = None,
    to_mm: Annotated[float | None, typer.Option(help="Stop here, not at the end of the travel.")] = None,
    home: Annotated[bool, typer.Option("--home", help="Home the stage first, as after power-up.")] = False,
    json: JsonOption = False,
) -> None:
    """Move the camera's stage to the detector plane."""
    from labctl.api import table
    from labctl.devices.choice import chosen_bench

    config = chosen_bench(bench)
    from_m = None if from_mm is None else from_mm / 1e3
    to_m = None if to_mm is None else to_mm / 1e3
    with progress_bar() as progress:
        found = table.focus(config, from_m, to_m, home=home, progress=progress)
    if json:
        print_json({"bench": config.name, "simulated": config.simulated, **vars(found)})
    else:
        print(
            f"Bench {bench_label(config.name, config.simulated, loud=True)}: the detector plane is at "
            f"{found.position_m * 1e3:.2f} mm. The stage has moved there from {found.start_m * 1e3:.2f} mm."
        )
