"""Following the page for a kind of table, command by command."""

import re
import shlex
from itertools import pairwise
from pathlib import Path

from typer.testing import CliRunner

import labctl
from labctl.cli.main import app

PAGES = sorted((Path(__file__).parents[2] / "docs" / "how-to" / "tables").glob("*.md"))
# What each command must print, by its first word. {--name} stands for that option's value.
PATTERNS = {
    "init": r"Wrote \w+\.toml",
    "doctor": r" 0 failed",
    "train": r"Mask {--name}: ",
    "masks": r"fixed = ",
    "measure": r"(?s)mask {--mask} on bench \w+ \(SIMULATED\).*Gap +-?\d",
    "calibrate": r"-camera-\w+ .* yes",
    "adapt": r"Mask {--mask}-adapted: ",
    "measurements": r"readings\.csv",
}


def fill_in_as_the_model_reads(path, mask):
    """Does the reader's part between `measurements template` and `measurements import`."""
    title, header, *rows = path.read_text("utf-8-sig").splitlines()
    images = [int(row.split(",")[0]) for row in rows]
    rows = [",".join(map(str, [image, *mask.readings["test"][image]])) for image in images]
    path.write_text("\n".join([title, header, *rows]), "utf-8")


def commands(page):
    """The words after `labctl` on each of a page's command lines, with the demo digits for MNIST."""
    blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    lines = "".join(blocks).replace("mnist", "demo").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines]


def run(words, smaller):
    """Runs a command in the current folder, with the options that `smaller` has for its first word."""
    options = dict(pairwise(words))
    if words[:2] == ["measurements", "import"]:
        fill_in_as_the_model_reads(Path(words[2]), labctl.load_mask(options["--mask"]))
    result = CliRunner().invoke(app, words + smaller.get(words[0], "").split(), catch_exceptions=False)
    assert result.exit_code == 0, f"{words}\n{result.output}"
    pattern = PATTERNS[words[0]]
    for option, value in options.items():
        pattern = pattern.replace(f"{{{option}}}", re.escape(value))
    assert re.search(pattern, result.stdout), f"{words}\n{result.output}"
