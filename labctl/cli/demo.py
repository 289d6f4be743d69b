"""`labctl demo`."""

from pathlib import Path
from typing import Annotated

import typer

from labctl.cli.common import JsonOption, print_json, print_table
from labctl.cli.masks import OverwritePictureOption
from labctl.progress import progress_bar
from labctl.shell import labctl_command

app = typer.Typer()


@app.command()
def demo(
    picture: Annotated[Path, typer.Option(help="Where to draw masks and frames.")] = Path("labctl-demo.png"),
    effort: Annotated[float, typer.Option(min=0.01, max=10, help="Scales the steps and images.")] = 1,
    overwrite: OverwritePictureOption = False,
    json: JsonOption = False,
) -> None:
    """Train a rough and a smooth network, and measure both on the simulated bench."""
    from labctl.api.demo import demo as run_demo

    with progress_bar() as progress:
        result = run_demo(picture, effort, progress, overwrite=overwrite)
    if json:
        reports = [measurement.report() for measurement in result.measurements]
        print_json({**vars(result), "measurements": reports, "picture": str(result.picture)})
        return
    rows = (
        (
            row.mask,
            f"{row.roughness:,.0f}",
            f"{row.sim_accuracy:.1%}",
            f"{row.bench_accuracy:.1%}",
            f"{100 * row.gap:.1f} points",
        )
        for row in result.measurements
    )
    first = result.measurements[0]
    print(f"\n{first.images:,} test digits on the SIMULATED bench {first.bench}")
    print_table(("Mask", "Roughness", "Model accuracy", "Bench accuracy", "Gap"), rows)
    print(f"\n{result.better} did better on the validation digits, and is stored as {result.stored_as}.")
    if result.stored_as != "run42":
        print("The mask run42 that was already here is unchanged.")
    print(f"Masks and camera frames: {result.picture}")
    print(f"Next: {labctl_command('deploy', '--mask', result.stored_as, '--bench', first.bench)}")
