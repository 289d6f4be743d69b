"""The page for each kind of table, followed on a small simulated table of that kind and with short fits."""

import re
import shlex
from itertools import pairwise
from pathlib import Path

import pytest
from typer.testing import CliRunner

import labctl
from labctl.cli.main import app

PAGES = sorted((Path(__file__).parents[2] / "docs" / "tables").glob("*.md"))
SMALLER = {
    "init": "--neurons 32",
    "train": "--steps 10 --set basis_size=16,16 --set batch_size=32 --set two_pi=none",
    "measure": "--images 20",
    "calibrate": "--effort 0.3",
    "adapt": "--effort 0.01",
}
# What each command must print, by its first word. {--name} stands for that option's value.
PATTERNS = {
    "init": r"Wrote \w+\.toml",
    "doctor": r" 0 failed",
    "train": r"Mask {--name}: ",
    "masks": r"fixed = ",
    "measure": r"(?s)mask {--mask} on bench \w+ \(SIMULATED\).*Gap +-?\d",
    "calibrate": r"-twin-\w+ .* yes",
    "adapt": r"Mask {--mask}-adapted: ",
    "measurements": r"readings\.csv",
}


def fill_in_as_the_model_reads(path, mask):
    title, header, *rows = path.read_text("utf-8-sig").splitlines()
    images = [int(row.split(",")[0]) for row in rows]
    rows = [",".join(map(str, [image, *mask.readings["test"][image]])) for image in images]
    path.write_text("\n".join([title, header, *rows]), "utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_commands_lead_to_a_gap(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    for line in "".join(blocks).splitlines():
        _, *words = shlex.split(line.replace("mnist", "demo"), comments=True)
        options = dict(pairwise(words))
        if words[:2] == ["measurements", "import"]:
            fill_in_as_the_model_reads(Path(words[2]), labctl.load_mask(options["--mask"]))
        result = CliRunner().invoke(app, words + SMALLER.get(words[0], "").split(), catch_exceptions=False)
        assert result.exit_code == 0, f"{line}\n{result.output}"
        pattern = PATTERNS[words[0]]
        for option, value in options.items():
            pattern = pattern.replace(f"{{{option}}}", re.escape(value))
        assert re.search(pattern, result.stdout), f"{line}\n{result.output}"
    assert labctl.list_measurements()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([^)#]+)", page.read_text("utf-8"))
    assert not [link for link in links if not (page.parent / link).exists()]
    assert any(link.endswith(".svg") for link in links)
    assert any(link.startswith("../../config/") for link in links)
