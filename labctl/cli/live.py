"""`labctl ui` and `labctl align`."""

import sys
import time
from contextlib import closing, suppress
from typing import Annotated

import typer

from labctl.cli.common import BenchOption, bench_words
from labctl.cli.deploy import CorrectionsOption
from labctl.errors import LabctlError
from labctl.shell import labctl_command

app = typer.Typer()


@app.command()
def ui(
    bench: BenchOption = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="On loopback. 0 takes a free one.")] = 8642,
    browser: Annotated[bool, typer.Option(help="Open the page in the default browser.")] = True,
) -> None:
    """Watch the camera, the SLMs, the devices and the workspace in a browser."""
    import webbrowser

    from labctl.devices.choice import watched_bench
    from labctl.web.app import serve_page

    with serve_page(watched_bench(bench), port) as address, suppress(KeyboardInterrupt):
        print(f"The page is at {address} until Ctrl-C.", flush=True)
        if browser:
            webbrowser.open(address)
        while True:
            time.sleep(1)


@app.command()
def align(
    pattern: Annotated[str | None, typer.Argument(help="spot (the default), cross or beam.")] = None,
    plane: Annotated[int | None, typer.Option(help="0 for the input, or a layer's number (1).")] = None,
    mask: Annotated[str | None, typer.Option(help="Show this mask and one image, not a pattern.")] = None,
    bench: BenchOption = None,
    corrections: CorrectionsOption = "all",
    exposure_ms: Annotated[float | None, typer.Option(help="Keep this, and do not follow the light.")] = None,
    seconds: Annotated[float | None, typer.Option(help="Stop after this long, not at Ctrl-C.")] = None,
) -> None:
    """Show an alignment pattern with the shutter open, and stream frames to `labctl ui`."""
    from labctl.api import aligning

    if seconds is not None and not seconds > 0:
        raise LabctlError("--seconds must be above zero.")
    exposure_s = None if exposure_ms is None else exposure_ms / 1e3
    count = 0
    frames = aligning.align(bench, pattern, plane, mask=mask, corrections=corrections, exposure_s=exposure_s)
    with suppress(KeyboardInterrupt), closing(frames):
        for count, _ in enumerate(frames, 1):
            if count == 1:
                started_s = time.monotonic()
                watch = labctl_command("ui", *bench_words(bench))
                print(f"The light is on. Ctrl-C stops. Watch with: {watch}", file=sys.stderr, flush=True)
                if mask:
                    _name_the_right_class(mask)
            if seconds and time.monotonic() - started_s > seconds:
                break
    print(f"Stopped after {count:,} frames.")


def _name_the_right_class(mask_name: str) -> None:
    from labctl.diagnostics.alignment import alignment_image
    from labctl.store.masks import load_mask

    mask = load_mask(mask_name)
    if mask.held_out and (image := alignment_image(mask)):
        name = mask.held_out.class_names[image.labels[0]]
        print(f"The input shows an image of class {name}.", file=sys.stderr, flush=True)
