"""Running the service, and looking after a bench that it drives."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from labctl.bench_labels import bench_label
from labctl.cli.common import BenchOption, JsonOption, print_json, print_table
from labctl.errors import LabctlError
from labctl.shell import labctl_command

app = typer.Typer()
keys_app = typer.Typer()
app.add_typer(keys_app, name="keys")

DARK = {"shutter": "the shutter is closed", "laser": "the laser is off"}


class Switch(StrEnum):
    """What `labctl laser` is asked to do."""

    ON = "on"
    OFF = "off"


@app.command()
def serve(
    bench: BenchOption = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="DEVICE", help="Serve just this device, at its own address. May be repeated."),
    ] = None,
) -> None:
    """Open a bench's devices and serve them until Ctrl-C."""
    from labctl.api import serving
    from labctl.devices.choice import chosen_bench
    from labctl.service.console import StopRequests, unblocked_output

    config = chosen_bench(bench)
    with unblocked_output(), StopRequests() as stop_requests, serving.serve(config, only or ()) as addresses:
        for name, address in addresses.items():
            subject = f"{name} of {config.title}" if only else config.title
            print(f"Serving {subject} at {address}")
        stop_requests.wait()


@app.command()
def status(bench: BenchOption = None, as_json: JsonOption = False) -> None:
    """Say who holds a running bench, and what it shows."""
    from labctl.api.serving import bench_status

    state = bench_status(bench)
    if as_json:
        print_json({key: value for key, value in vars(state).items() if key != "config"})
        return
    held_by = f"{state.holder}, for {state.held_s:.0f} s" if state.holder else "nobody"
    interlock = f"LATCHED ({state.interlock})" if state.interlock else "clear"
    print(f"Bench      {bench_label(state.bench, state.simulated)} at {state.address}")
    print(f"Held by    {held_by}")
    print(f"Showing    {state.label or 'no named mask'}")
    print(f"Interlock  {interlock}")
    if state.interlock:
        print(f"Make the table safe, then run: {state.config.command('clear-interlock')}")


@app.command()
def watch(
    bench: BenchOption = None,
    frames: Annotated[int | None, typer.Option(min=1, help="Stop after this many.")] = None,
    image: Annotated[Path | None, typer.Option(help="Keep the newest frame's counts in this PNG.")] = None,
) -> None:
    """Follow the frames that another client takes, without disturbing it."""
    from contextlib import closing
    from itertools import islice

    import cv2

    from labctl.api import serving
    from labctl.files import write_file

    if image and image.suffix.lower() != ".png":
        raise LabctlError(f"{image} does not end in .png.")
    simulated = serving.bench_status(bench).simulated
    with closing(serving.watch(bench)) as watched:
        for frame in islice(watched, frames):
            if image:
                write_file(image, cv2.imencode(".png", frame.counts)[1].tobytes())
            title = bench_label(f"Frame {frame.sequence}", simulated)
            print(
                f"{title}: {frame.exposure_s * 1e3:.3g} ms, mean "
                f"{frame.counts.mean():.1f}, peak {frame.counts.max()} of {frame.saturation_level}",
                flush=True,
            )


@app.command()
def laser(
    switch: Annotated[
        Switch | None,
        typer.Argument(
            case_sensitive=False,
            show_default=False,
            help="on or off. Leave it out to read the laser's state.",
        ),
    ] = None,
    bench: BenchOption = None,
    power_mw: Annotated[float | None, typer.Option(help="Up to the bench file's max_power_mw.")] = None,
) -> None:
    """Switch the laser, set its power, or read both. Nothing else ever switches it on.

    `off` is always obeyed, whoever holds the bench. With no bench chosen it darkens every one being served.
    """
    from labctl.api import laser as lasers
    from labctl.devices.choice import chosen_bench

    if switch is Switch.OFF:
        _switch_off(bench)
        if power_mw is None:
            return
    config = chosen_bench(bench)
    power_w = None if power_mw is None else power_mw / 1e3
    state = lasers.laser(config, switch_on=switch is Switch.ON, power_w=power_w)
    emission = "on" if state.is_on else "off"
    print(f"The laser of {config.title} is {emission}, set to {state.power_w * 1e3:g} mW.")


def _switch_off(bench: str | None) -> None:
    from labctl.api.laser import no_switch_note, require_dark, without_switches
    from labctl.devices.served import running_services
    from labctl.service.switch_off import switch_off

    results = switch_off(bench)
    for result in results:
        if result.darkened:
            subject = f"Bench {bench_label(result.bench, result.simulated)}"
            print(f"{subject}: {' and '.join(DARK[device] for device in result.darkened)}.")
    for result in without_switches(results):
        if result.simulated:
            print(no_switch_note(result))
    tried = {result.bench for result in results}
    others = {each.name: each.argument for each in running_services() if not each.simulated}
    for name in sorted(others.keys() - tried):
        command = labctl_command("laser", "off", "--bench", others[name])
        print(f"Bench {name} is being served too, and was left as it is. To darken it: {command}")
    require_dark(results)


@app.command()
def clear_interlock(bench: BenchOption = None) -> None:
    """End the latch of an interlock or key trip, once you have made the table safe."""
    from labctl.api import laser as lasers
    from labctl.devices.choice import chosen_bench

    config = chosen_bench(bench)
    tripped = lasers.clear_interlock(config)
    if not tripped:
        print(f"No trip was latched on {config.title}.")
        return
    print(f"Cleared: {tripped}")
    if config.laser:
        print(f"The laser stays off until `{config.command('laser', 'on')}`.")


@keys_app.callback(invoke_without_command=True)
def keys(context: typer.Context) -> None:
    """Print this PC's public key, or say which clients its services let in."""
    if context.invoked_subcommand is None:
        from labctl.api.keys import public_key

        print(public_key())


@keys_app.command()
def allow(
    name: Annotated[str, typer.Argument(help="What to call that PC here.")],
    key: Annotated[str, typer.Argument(help="Its public key.")],
) -> None:
    """Let in the PC on which `labctl keys` printed KEY."""
    from labctl.api.keys import allow_client

    allow_client(name, key)
    print(f"{name} may connect.")


@keys_app.command()
def revoke(name: Annotated[str, typer.Argument(help="From `labctl keys list`.")]) -> None:
    """Take a client off the list."""
    from labctl.api.keys import public_key, revoke_client
    from labctl.service.keys import Keys

    is_this_pc = Keys().key_of(name) == public_key()
    _, *aliases = revoke_client(name)
    if is_this_pc:
        print(f"{name} is off the list, but its key is this PC's own, which may always connect.")
    else:
        print(f"{name} may no longer connect. A connection that is open lasts until it ends.")
    if aliases:
        print(f"The same key was also listed as {', '.join(aliases)}, and is revoked there too.")


@keys_app.command("list")
def list_clients() -> None:
    """List the clients that may connect, besides this PC."""
    from labctl.api import keys as listed

    print_table(("Client", "Key"), listed.list_clients().items())
