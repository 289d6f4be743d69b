"""Options and output that commands share. Results go to standard output, progress to standard error."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

import typer

from labctl.views.facts import Block, Table

BenchOption = Annotated[str, typer.Option("--bench", help="A preset's name or a bench file.")]
MaskOption = Annotated[str, typer.Option("--mask", help="A mask's name.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def print_json(result: Mapping[str, Any]) -> None:
    print(json.dumps(result, allow_nan=False))


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], title: str | None = None, numbers: bool = True
) -> None:
    """With `numbers`, all columns but the first are set to the right."""
    from rich.box import SIMPLE_HEAD
    from rich.console import Console
    from rich.table import Table as Grid

    table = Grid(box=SIMPLE_HEAD, title=title, title_justify="left", show_edge=False, pad_edge=False)
    for index, heading in enumerate(header):
        table.add_column(heading, justify="right" if index and numbers else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    # Names are users' text, so brackets and colons in them are not markup.
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    console.print(table)


def print_blocks(blocks: Iterable[Block]) -> None:
    for block in blocks:
        if isinstance(block, Table):
            print_table(*block)
        elif isinstance(block, dict):
            width = max(map(len, block))
            print("\n".join(f"  {name:<{width}}  {text}" for name, text in block.items()))
        else:
            print(block)
