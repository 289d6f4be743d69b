"""Running the service, and looking after a bench that it drives."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from labctl.cli.common import BenchOption, JsonOption, print_json, print_table
from labctl.errors import LabctlError

app = typer.Typer()
keys_app = typer.Typer()
app.add_typer(keys_app, name="keys")

POLL_S = 0.1


class Switch(StrEnum):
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
    import logging
    import signal
    import time
    from contextlib import ExitStack

    from labctl.devices.choice import chosen_bench
    from labctl.service.awake import keep_awake
    from labctl.service.hosting import serve_bench, serve_device

    config = chosen_bench(bench)
    for name in only or ():
        if name in config.devices() and not config.devices()[name].address:
            raise LabctlError(f"{name} has no address in the bench file, so no other PC could reach it.")
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.getLogger("labctl").addHandler(handler)
    logging.getLogger("labctl").setLevel(logging.INFO)
    # A signal only leaves a note, so that a second one cannot cut the closing of the shutter short.
    signals: list[int] = []
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda number, _: signals.append(number))
    with ExitStack() as stack:
        if not config.simulated:
            stack.enter_context(keep_awake())
        title = f"{'the simulated ' * config.simulated}bench {config.name}"
        for name in only or ():
            print(
                f"Serving {name} of {title} at {stack.enter_context(serve_device(config, name))}", flush=True
            )
        if not only:
            print(f"Serving {title} at {stack.enter_context(serve_bench(config))}", flush=True)
        while not signals:
            time.sleep(POLL_S)


@app.command()
def status(bench: BenchOption = None, as_json: JsonOption = False) -> None:
    """Say who holds a running bench, and what it shows."""
    from labctl.service.connection import observe

    with observe(bench) as observer:
        state, holder = observer.status()
    if as_json:
        known = state.model_dump(mode="json", include={"label", "shown", "interlock", "identities"})
        about = {"bench": state.config.name, "simulated": state.config.simulated, "address": observer.address}
        return print_json(about | {"holder": holder and holder.name} | known)
    print(f"Bench      {state.config.name}{' (simulated)' * state.config.simulated} at {observer.address}")
    print(f"Held by    {f'{holder.name}, for {holder.held_s:.0f} s' if holder else 'nobody'}")
    print(f"Showing    {state.label or 'no named mask'}")
    print(f"Interlock  {f'LATCHED ({state.interlock})' if state.interlock else 'clear'}")
    return None


@app.command()
def watch(
    bench: BenchOption = None,
    frames: Annotated[int | None, typer.Option(min=1, help="Stop after this many.")] = None,
    image: Annotated[Path | None, typer.Option(help="Keep the newest frame's counts in this PNG.")] = None,
) -> None:
    """Follow the frames that another client takes, without disturbing it."""
    import time

    import cv2

    from labctl.files import write_atomically
    from labctl.service.connection import observe

    if image and image.suffix.lower() != ".png":
        raise LabctlError(f"{image} does not end in .png.")
    with observe(bench) as observer:
        note = " (simulated)" * observer.status()[0].config.simulated
        seen = 0
        while frames is None or seen < frames:
            if frame := observer.new_frame():
                seen += 1
                if image:
                    with write_atomically(image) as file:
                        file.write(cv2.imencode(".png", frame.counts)[1].tobytes())
                print(
                    f"Frame {frame.sequence}{note}: {frame.exposure_s * 1e3:.3g} ms, mean "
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
    """Switch the laser, set its power, or read both. Nothing else ever switches it on."""
    from labctl.service.connection import connect

    with connect(bench) as table:
        if table.laser is None:
            raise LabctlError(f"Bench {table.config.name} has no [laser].")
        if switch is Switch.OFF:
            table.laser.set_emission(False)
        if power_mw is not None:
            table.laser.set_power(power_mw / 1e3)
        if switch is Switch.ON:
            table.laser.set_emission(True)
        state = "on" if table.laser.is_emitting() else "off"
        setpoint_mw = table.laser.power_setpoint_w() * 1e3
    print(f"The {'simulated ' * table.config.simulated}laser is {state}, set to {setpoint_mw:g} mW.")


@app.command()
def clear_interlock(bench: BenchOption = None) -> None:
    """End the latch of an interlock or key trip, once you have made the table safe."""
    from labctl.service.connection import connect

    with connect(bench) as table:
        tripped = table.status().interlock
        table.clear_interlock()
    if not tripped:
        print("No trip was latched.")
    else:
        print(f"Cleared: {tripped}" + "\nThe laser stays off until `labctl laser on`." * bool(table.laser))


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
