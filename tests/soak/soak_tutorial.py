"""The tutorial at full size. Each accuracy that it shows must be close to the one that is printed."""

import re

import pytest

from tests.manual.tutorial import NUMBER, figures_printed, run, steps

# Training rounds differently on another processor.
TOLERANCE_POINTS = 4


def test_the_figures_are_todays(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for commands, shown in steps():
        printed = run(commands, smaller={})
        print(printed)
        for line in shown.splitlines():
            figures = figures_printed(line, printed)
            if "%" in line:
                on_the_page = float(re.search(NUMBER, line)[0])
                assert figures[0] == pytest.approx(on_the_page, abs=TOLERANCE_POINTS), line
