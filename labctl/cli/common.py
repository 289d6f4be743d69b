"""Options and output that commands share. Results go to standard output, progress to standard error."""

import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import starmap
from typing import Annotated, Any

import typer

from labctl.views.facts import Block, TextTable

BENCH_HELP = "A bench file or a preset. By default LABCTL_BENCH, else that of `labctl bench use`, else sim."
BenchOption = Annotated[str | None, typer.Option("--bench", help=BENCH_HELP)]
MaskOption = Annotated[str, typer.Option("--mask", help="A mask's name.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def bench_words(bench: str | None) -> list[str]:
    """Returns the words by which a suggested command gets the same bench as this one."""
    return ["--bench", bench] if bench else []


def print_json(result: Mapping[str, Any]) -> None:
    """Prints a result as one line of JSON. Raises `ValueError` if a number in it is not finite."""
    print(json.dumps(result, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], numbers: bool = True) -> None:
    """Prints rows in aligned columns. With `numbers`, all columns but the first are set to the right.

    It does not use rich's tables, which take a millisecond a row.
    """
    from rich.cells import cell_len

    lines = [header, *rows]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def padded(index: int, cell: str) -> str:
        space = " " * (widths[index] - cell_len(cell))
        return space + cell if index and numbers else cell + space

    heading, *body = ("   ".join(starmap(padded, enumerate(line))).rstrip() for line in lines)
    print("\n".join([heading, "-" * cell_len(heading), *body]))


def print_blocks(blocks: Iterable[Block]) -> None:
    """Prints sentences, tables and lists of named values, in order."""
    for block in blocks:
        if isinstance(block, TextTable):
            print_table(*block)
        elif isinstance(block, dict):
            width = max(map(len, block))
            print("\n".join(f"  {name:<{width}}  {text}" for name, text in block.items()))
        else:
            print(block)
