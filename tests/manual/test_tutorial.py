"""The tutorial on `sim-single` itself, with less effort. tests/soak/soak_tutorial.py checks its figures."""

import re

import labctl
from labctl.devices.bench_file import PRESETS
from tests.manual.tutorial import TEXT, figures_printed, run, steps

SMALLER = {
    "train": "--steps 30 --set two_pi=none",
    "measure": "--images 60",
    "calibrate": "--effort 0.3",
    "adapt": "--effort 0.15",
}


def test_the_commands_print_what_the_page_shows(services_in_this_process, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for commands, shown in steps():
        printed = run(commands, SMALLER)
        assert ("FAILED" in printed) == ("FAILED" in shown), printed
        for line in shown.splitlines():
            figures_printed(line, printed)
    as_assembled, _, adapted = labctl.list_measurements()
    assert as_assembled.bench_accuracy < 0.3
    assert adapted.bench_accuracy > 0.5


def test_the_bench_file_that_it_quotes_is_the_presets():
    (quoted,) = re.findall(r"```toml\n([^`]*)```", TEXT)
    preset = (PRESETS / "sim-single.toml").read_text("utf-8")
    assert set(quoted.splitlines()) <= set(preset.splitlines())
