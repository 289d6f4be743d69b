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

POLL_S = 0.1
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
    from contextlib import ExitStack

    from labctl.devices.choice import chosen_bench
    from labctl.service.awake import keep_awake
    from labctl.service.console import StopRequests, unblocked_output
    from labctl.service.hosting import serve_bench, serve_device

    config = chosen_bench(bench)
    for name in only or ():
        if name in config.devices() and not config.devices()[name].address:
            raise LabctlError(f"{name} has no address in the bench file, so no other PC could reach it.")
    with unblocked_output(), StopRequests() as stop_requests, ExitStack() as services:
        if not config.simulated:
            services.enter_context(keep_awake())
        # The shutter and the laser start last, so that they are the first to be stopped.
        for name in sorted(only or (), key=lambda name: name in ("shutter", "laser")):
            address = services.enter_context(serve_device(config, name))
            print(f"Serving {name} of {config.title} at {address}")
        if not only:
            address = services.enter_context(serve_bench(config))
            print(f"Serving {config.title} at {address}")
        stop_requests.wait()


@app.command()
def status(bench: BenchOption = None, as_json: JsonOption = False) -> None:
    """Say who holds a running bench, and what it shows."""
    from labctl.service.connection import observe

    with observe(bench) as observer:
        state, holder = observer.status()
    config = state.config
    if as_json:
        known = state.model_dump(mode="json", include={"label", "shown", "interlock", "identities"})
        about = {"bench": config.name, "simulated": config.simulated, "address": observer.address}
        print_json(about | {"holder": holder.name if holder else None} | known)
        return
    held_by = f"{holder.name}, for {holder.held_s:.0f} s" if holder else "nobody"
    interlock = f"LATCHED ({state.interlock})" if state.interlock else "clear"
    print(f"Bench      {bench_label(config.name, config.simulated)} at {observer.address}")
    print(f"Held by    {held_by}")
    print(f"Showing    {state.label or 'no named mask'}")
    print(f"Interlock  {interlock}")
    if state.interlock:
        print(f"Make the table safe, then run: {config.command('clear-interlock')}")


@app.command()
def watch(
    bench: BenchOption = None,
    frames: Annotated[int | None, typer.Option(min=1, help="Stop after this many.")] = None,
    image: Annotated[Path | None, typer.Option(help="Keep the newest frame's counts in this PNG.")] = None,
) -> None:
    """Follow the frames that another client takes, without disturbing it."""
    import time

    import cv2

    from labctl.files import write_file
    from labctl.service.connection import observe

    if image and image.suffix.lower() != ".png":
        raise LabctlError(f"{image} does not end in .png.")
    with observe(bench) as observer:
        simulated = observer.status()[0].config.simulated
        seen = 0
        while frames is None or seen < frames:
            if frame := observer.new_frame():
                seen += 1
                if image:
                    write_file(image, cv2.imencode(".png", frame.counts)[1].tobytes())
                title = bench_label(f"Frame {frame.sequence}", simulated)
                print(
                    f"{title}: {frame.exposure_s * 1e3:.3g} ms, mean "
                    f"{frame.counts.mean():.1f}, peak {frame.counts.max()} of {frame.saturation_level}",
                    flush=True,
                )
            time.sleep(POLL_S)


@app.command()
def laser(
    switch: Annotated[Switch | None, typer.Argument(case_sensitive=False, show_default=False)] = None,
    bench: BenchOption = None,
    power_mw: Annotated[float | None, typer.Option(help="Up to the bench file's max_power_mw.")] = None,
) -> None:
    """Switch the laser, set its power, or read both. Nothing else ever switches it on.

    `off` is always obeyed, whoever holds the bench. With no bench chosen it darkens every one being served.
    """
    from labctl.service.connection import connect

    if switch is Switch.OFF:
        _switch_off(bench)
        if power_mw is None:
            return
    with connect(bench) as table:
        if table.laser is None:
            raise LabctlError(f"Bench {table.config.name} has no [laser].")
        if power_mw is not None:
            table.laser.set_power(power_mw / 1e3)
        if switch is Switch.ON:
            table.laser.set_emission(True)
        state = "on" if table.laser.is_emitting() else "off"
        setpoint_mw = table.laser.power_setpoint_w() * 1e3
    print(f"The laser of {table.config.title} is {state}, set to {setpoint_mw:g} mW.")


def _switch_off(bench: str | None) -> None:
    from labctl.devices.served import running_services
    from labctl.service.switch_off import switch_off

    results = switch_off(bench)
    problems = [f"Bench {result.bench}: {result.problem}" for result in results if result.problem]
    darkened = {result.bench for result in results if result.darkened}
    for result in results:
        subject = f"Bench {bench_label(result.bench, result.simulated)}"
        if result.darkened:
            print(f"{subject}: {' and '.join(DARK[device] for device in result.darkened)}.")
        elif not result.problem and result.bench not in darkened:
            nothing = f"{subject} has no [laser] or [shutter] that labctl could switch."
            if result.simulated:
                print(nothing)
            else:
                problems.append(f"{nothing} Switch its light off by hand.")
    tried = {result.bench for result in results}
    others = {each.name: each.argument for each in running_services() if not each.simulated}
    for name in sorted(others.keys() - tried):
        command = labctl_command("laser", "off", "--bench", others[name])
        print(f"Bench {name} is being served too, and was left as it is. To darken it: {command}")
    if problems:
        raise LabctlError(" ".join(problems))


@app.command()
def clear_interlock(bench: BenchOption = None) -> None:
    """End the latch of an interlock or key trip, once you have made the table safe."""
    from labctl.service.connection import connect

    with connect(bench) as table:
        tripped = table.status().interlock
        table.clear_interlock()
    if not tripped:
        print(f"No trip was latched on {table.config.title}.")
        return
    print(f"Cleared: {tripped}")
    if table.laser:
        print(f"The laser stays off until `{table.config.command('laser', 'on')}`.")


@keys_app.callback(invoke_without_command=True)
def keys(context: typer.Context) -> None:
    """Print this PC's public key, or say which clients its services let in."""
    if context.invoked_subcommand is None:
        from labctl.service.keys import Keys

        print(Keys().own().public.hex())


@keys_app.command()
def allow(name: str, key: str) -> None:
    """Let in the PC on which `labctl keys` printed KEY."""
    from labctl.service.keys import Keys

    Keys().allow(name, key)
    print(f"{name} may connect.")


@keys_app.command()
def revoke(name: str) -> None:
    """Take a client off the list."""
    from labctl.service.keys import Keys

    own_key = Keys().own().public.hex()
    is_this_pc = Keys().key_of(name) == own_key
    _, *aliases = Keys().revoke(name)
    if is_this_pc:
        print(f"{name} is off the list, but its key is this PC's own, which may always connect.")
    else:
        print(f"{name} may no longer connect. A connection that is open lasts until it ends.")
    if aliases:
        print(f"The same key was also listed as {', '.join(aliases)}, and is revoked there too.")


@keys_app.command("list")
def list_clients() -> None:
    """List the clients that may connect, besides this PC."""
    from labctl.service.keys import Keys

    print_table(("Client", "Key"), Keys().clients().items())
