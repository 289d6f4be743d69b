"""`labctl bench`: the bench that commands act on when they are given no --bench."""

import os
from typing import Annotated

import typer

app = typer.Typer()


@app.callback(invoke_without_command=True)
def bench(context: typer.Context) -> None:
    """Say which bench commands act on, or choose one."""
    if context.invoked_subcommand is not None:
        return
    from labctl.devices.choice import VARIABLE, standing_choice
    from labctl.devices.served import running_services

    choice = standing_choice()
    if choice is None:
        print("No bench is chosen. Commands use sim, unless a real bench is being served.")
    elif os.environ.get(VARIABLE):
        print(f"{VARIABLE} chooses {choice}")
    else:
        print(f"The workspace's choice is {choice}")
    for record in running_services():
        print(f"Bench {record.name} ({record.argument}) is being served at {record.service.address}")


@app.command()
def use(file: Annotated[str, typer.Argument(help="A bench file, or a preset's name.")]) -> None:
    """Choose the bench for every later command in this workspace."""
    from labctl.devices.choice import VARIABLE, use_bench

    config = use_bench(file)
    print(f"Commands with no --bench now act on {config.title}: {config.argument}")
    if named := os.environ.get(VARIABLE):
        print(f"In this terminal, {VARIABLE} still comes first. It names {named}")


@app.command()
def forget() -> None:
    """End the choice that `labctl bench use` made."""
    from labctl.devices.choice import forget_bench

    forget_bench()
    print("The workspace has no chosen bench now.")
