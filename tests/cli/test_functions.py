"""Every command is in a group of the help, and is a function of `labctl`."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from urllib.request import urlopen

import pytest
import typer
from typer.testing import CliRunner

import labctl
from labctl import LabctlError
from labctl.cli.main import GROUPS, app
from tests.measuring.tables import mask_for

REFERENCE = (Path(__file__).parents[2] / "docs/reference/python.md").read_text("utf-8")
FUNCTIONS = dict(re.findall(r"^\| `labctl ([^`]+)` \| `(\w+)`", REFERENCE, re.MULTILINE))


def commands_below(group, words=()):
    """Yields each command that does something, as the words that are typed for it."""
    for name, command in group.commands.items():
        if not hasattr(command, "commands") or command.invoke_without_command:
            yield " ".join((*words, name))
        if hasattr(command, "commands"):
            yield from commands_below(command, (*words, name))


def test_every_command_has_a_function_that_the_manual_names():
    commands = set(commands_below(typer.main.get_command(app)))
    assert {"demo", "bench", "keys allow", "masks import"} < commands
    assert commands - FUNCTIONS.keys() == set()
    for words, function in FUNCTIONS.items():
        assert words in commands or words.rsplit(" ", 1)[0] in commands
        assert getattr(labctl, function).__doc__


def test_the_manual_names_all_that_labctl_offers():
    assert [name for name in labctl.__all__ if f"`{name}`" not in REFERENCE] == ["__version__"]


def test_the_help_lists_every_command_under_its_task():
    grouped = [name for names in GROUPS.values() for name in names]
    assert sorted(grouped) == sorted(typer.main.get_command(app).commands)
    text = CliRunner().invoke(app, ["--help"]).output
    places = [text.index(f" {heading} ─") for heading in GROUPS]
    assert places == sorted(places)
    assert "Commands" not in text


def test_a_table_is_set_up_served_and_darkened_from_python(tmp_path):
    file = str(tmp_path / "table.toml")
    labctl.write_bench_file(file, simulated=True, neurons=32, layers=1)
    labctl.use_bench(file)
    assert labctl.chosen_bench().neurons == (32, 32)
    with labctl.serve() as addresses:
        assert labctl.bench_status().address == addresses["bench"]
        assert labctl.laser(switch_on=True, power_w=2e-4).power_w == pytest.approx(2e-4)
        with labctl.connect() as bench, closing(labctl.watch()) as watched, ThreadPoolExecutor() as pool:
            assert labctl.bench_status().holder
            newest = pool.submit(next, watched)
            while not newest.done():
                list(bench.acquire([None], 1e-3))
            assert newest.result().exposure_s == pytest.approx(1e-3)
            (darkened,) = labctl.laser_off()
        assert "laser" in darkened.darkened
        assert not labctl.laser().is_on
        assert labctl.clear_interlock() is None
        with labctl.serve_ui() as address, urlopen(address) as page:
            assert b"<html" in page.read()
    with pytest.raises(LabctlError, match="No service"):
        labctl.bench_status()
    labctl.forget_bench()
    assert labctl.chosen_bench().name == "sim"


def test_keys_recipes_and_pictures_from_python(tmp_path):
    labctl.allow_client("office", "ab" * 32)
    assert labctl.list_clients() == {"office": "ab" * 32}
    assert labctl.revoke_client("office") == ["office"]
    assert CliRunner().invoke(app, ["keys"]).output.strip() == labctl.public_key()
    assert labctl.list_recipes()["roughness"].roughness_weight > 0
    assert labctl.list_calibrations() == []
    mask = mask_for(labctl.geometry_for(10, shape=(32, 32)))
    assert labctl.draw_mask(mask, str(tmp_path / "mask.png")).read_bytes().startswith(b"\x89PNG")
