"""The page for each kind of table, followed on a small simulated table of that kind.

Fitting a twin takes too long here, so tests/soak/soak_table_pages.py calibrates and adapts.
"""

import re
from contextlib import ExitStack

import pytest

import labctl
from labctl.devices.bench_file import load_bench
from labctl.errors import LabctlError
from labctl.service.hosting import serve_bench
from tests.manual.table_pages import PAGES, commands, run

SMALLER = {
    "init": "--neurons 32",
    "train": "--steps 5 --set basis_size=16,16 --set batch_size=32 --set two_pi=none",
    "measure": "--images 20",
    "calibrate": "camera",
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_commands_lead_to_a_gap(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ExitStack() as services:
        for words in commands(page):
            if words[0] == "adapt":
                with pytest.raises(LabctlError, match="twin"):
                    run(words, SMALLER)
            elif not any(word.endswith("-adapted") for word in words):
                run(words, SMALLER)
            if words[0] == "init":
                # Otherwise each command would start a process of its own for the table.
                services.enter_context(serve_bench(load_bench(words[1])))
    assert labctl.list_measurements()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_has_its_drawing_and_its_bench_file(page):
    links = re.findall(r"\]\(([^)#]+)", page.read_text("utf-8"))
    assert any(link.endswith(".svg") for link in links)
    assert any(link.startswith("../../../config/") for link in links)
