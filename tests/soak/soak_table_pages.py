"""The page for each kind of table, followed to its end on a simulated table of the size that it gives."""

import pytest

import labctl
from tests.manual.table_pages import PAGES, commands, run

SHORTER = {"train": "--steps 150", "measure": "--images 200", "adapt": "--effort 0.2"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_commands_close_the_gap(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for words in commands(page):
        run(words, SHORTER)
    for measured in labctl.list_measurements():
        print(f"{measured.mask}: {measured.sim_accuracy:.1%}, and {measured.bench_accuracy:.1%} measured")
        if measured.adapted:
            assert abs(measured.gap) < 0.05
