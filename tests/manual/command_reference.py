"""Writes the manual's list of commands from their own help. Run: python -m tests.manual.command_reference"""

import inspect
from pathlib import Path

import typer

from labctl.cli.main import GROUPS, app

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "commands.md"
TOP = typer.main.get_command(app)
OPENING = """\
<!-- Written by `python -m tests.manual.command_reference`. To change it, change the commands' help. -->
# Commands

This page lists every command with its options, as `labctl COMMAND --help` does. A word in capitals stands for
a value of yours, and square brackets mark what you may leave out.

Many commands share two options. `--bench` names a bench file or a preset, and without it the command acts on
[the chosen bench](../how-to/service.md#which-bench). `--json` prints the result as one JSON object.
"""
# The options that the opening describes, with the way in which their usual help begins.
SHARED_OPTIONS = {"--bench": "A bench file or a preset. By default", "--json": "Print one JSON object."}


def subcommands(command):
    return getattr(command, "commands", {})


def reference_text():
    """The whole page, with the commands grouped as `labctl --help` groups them."""
    lines = [OPENING]
    for heading, names in GROUPS.items():
        lines += [f"## {heading}", ""]
        for name in names:
            if name in TOP.commands:
                lines += _describe(TOP.commands[name], f"labctl {name}")
    return "\n".join(lines)


def _describe(command, words):
    lines = []
    if not subcommands(command) or command.invoke_without_command:
        lines += [f"### {words}", "", inspect.cleandoc(command.help), "", *_parameters(command)]
    for name, subcommand in subcommands(command).items():
        lines += _describe(subcommand, f"{words} {name}")
    return lines


def _parameters(command):
    rows = []
    shared = []
    for parameter in command.params:
        name = parameter.opts[0]
        if name in SHARED_OPTIONS and (parameter.help or "").startswith(SHARED_OPTIONS[name]):
            shared.append(f"`{name}`")
        elif not parameter.hidden:
            rows.append(_row(parameter))
    lines = []
    if rows:
        lines += ["| Argument | Default | Meaning |", "|---|---|---|", *rows, ""]
    if shared:
        lines += [f"It takes {' and '.join(shared)}.", ""]
    return lines


def _row(parameter):
    cells = [f"`{_spelling(parameter)}`", _default(parameter), parameter.help or ""]
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _spelling(parameter):
    value = parameter.metavar or parameter.name.upper()
    if parameter.param_type_name == "option":
        flags = " / ".join(parameter.opts + parameter.secondary_opts)
        if parameter.is_flag:
            return flags
        return f"{flags} {value}"
    if parameter.nargs == -1:
        value += "..."
    if parameter.required:
        return value
    return f"[{value}]"


def _default(parameter):
    if parameter.required:
        return "Required"
    if parameter.default is None or parameter.default is False:
        return ""
    return f"`{parameter.default}`"


if __name__ == "__main__":
    PAGE.write_text(reference_text(), "utf-8", newline="\n")
