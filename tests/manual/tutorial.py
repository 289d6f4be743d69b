"""Following the tutorial, and comparing what each command prints with what the page shows."""

import re
import shlex
from pathlib import Path

from typer.testing import CliRunner

from labctl.cli.main import app

TEXT = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text("utf-8")
NUMBER = r"[-+]?\d[\d,]*(?:\.\d+)?(?<!,)"


def steps():
    """Each block of commands, with the block of output that follows it, or with no text if none does."""
    return re.findall(r"^```sh\n([^`]*)```\n(?:\n```text\n([^`]*)```)?", TEXT, re.MULTILINE)


def run(commands, smaller):
    """Returns what a block of commands prints. `smaller` has further options, by a command's first word."""
    printed = ""
    for line in commands.splitlines():
        words = shlex.split(line)[1:]
        result = CliRunner().invoke(app, words + smaller.get(words[0], "").split(), catch_exceptions=False)
        expected_status = 1 if "FAILED" in result.stdout else 0
        assert result.exit_code == expected_status, f"{line}\n{result.output}"
        printed += result.stdout
    return printed


def figures_printed(shown_line, printed):
    """Finds a line of the page in the output, whatever its figures and spacing, and returns those figures."""
    words = shown_line.removesuffix("...").split()
    wording = re.split(NUMBER, " ".join(words))
    pattern = f"({NUMBER})".join(map(re.escape, wording))
    match = re.search(pattern, " ".join(printed.split()))
    assert match, f"The tutorial shows {shown_line!r}, but the command prints:\n{printed}"
    return [float(figure.replace(",", "")) for figure in match.groups()]
