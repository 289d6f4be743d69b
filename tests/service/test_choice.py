"""Which bench a command acts on, and which state a bench file has in the workspace."""

import re
import shlex
import shutil
import unicodedata

import pytest

from labctl.devices.bench import Bench
from labctl.devices.bench_file import load_bench
from labctl.devices.choice import chosen_bench, forget_bench, use_bench
from labctl.errors import LabctlError
from labctl.service.connection import connect, observe
from labctl.service.hosting import serve_bench
from labctl.service.keys import Keys
from tests.service.fakes import BENCH_FILE, Table


def adopt(path, calibration_id):
    with Bench(load_bench(path)) as bench:
        bench.adopt(calibration_id, document=b"{}")


def calibration_of(path):
    with Bench(load_bench(path)) as bench:
        return bench.status().calibration


def unnamed_file(folder, name="table.toml", text=BENCH_FILE):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(text.replace('name = "table"', ""))
    return folder / name


def test_the_option_comes_before_the_variable_and_that_before_the_workspaces_choice(table, monkeypatch):
    table.write()
    assert chosen_bench(None).name == "sim"
    monkeypatch.chdir(table.folder)
    use_bench(table.file.name)
    monkeypatch.chdir(table.folder.parent)
    assert chosen_bench(None).name == "table"
    monkeypatch.setenv("LABCTL_BENCH", "sim-folded")
    assert chosen_bench(None).name == "sim-folded"
    assert chosen_bench("sim-ideal").name == "sim-ideal"
    monkeypatch.delenv("LABCTL_BENCH")
    table.file.unlink()
    with pytest.raises(LabctlError, match=r"labctl bench use.* cannot be read"):
        chosen_bench(None)
    forget_bench()
    assert chosen_bench(None).name == "sim"


def test_with_a_real_bench_served_and_none_chosen_both_choices_are_printed(table, run_labctl):
    with serve_bench(table.write("service.timeout_s = 30")):
        refusal = run_labctl("clear-interlock", check=False).stderr
        assert "--bench sim" in refusal
        with observe() as observer:
            assert observer.status()[0].config.name == "table"
        run_labctl(*shlex.split(re.search("`labctl (.*?)`", refusal)[1]))
        with connect() as bench:
            assert bench.config.name == "table"
    forget_bench()
    assert chosen_bench(None).name == "sim"


def test_two_files_of_one_name_are_two_benches(tmp_path):
    first, second = (Table(tmp_path / name) for name in "ab")
    configs = [each.write("service.timeout_s = 30") for each in (first, second)]
    with serve_bench(configs[0]), serve_bench(configs[1]), connect(first.file) as bench:
        bench.shutter.set_open(True)
        bench.adopt("of a", document=b"{}")
        assert (first.shutter_open, second.shutter_open) == (True, False)
    assert [calibration_of(each.file) for each in (second, first)] == [None, "of a"]
    assert [chosen_bench(each.file).name for each in (second, first)] == ["table-2", "table"]


def test_moving_or_renaming_a_bench_file_loses_nothing(tmp_path):
    first = unnamed_file(tmp_path / "a")
    second = unnamed_file(tmp_path / "b", text=BENCH_FILE.replace("532", "633"))
    adopt(first, "of a")
    adopt(second, "of b")
    read_before = chosen_bench(second)
    shutil.move(first.parent, tmp_path / "c")
    second = second.rename(second.with_name("red.toml"))
    second.write_text(second.read_text().replace("settle_ms = 0", "settle_ms = 1"))
    # Another table that turns up meanwhile takes over neither.
    assert calibration_of(unnamed_file(tmp_path / "d", text=BENCH_FILE.replace("532", "780"))) is None
    assert calibration_of(second) == "of b"
    assert calibration_of(tmp_path / "c" / "table.toml") == "of a"
    assert read_before.state_dir == load_bench(second).state_dir


def test_state_from_before_files_were_told_apart_goes_to_its_file(tmp_path, home):
    (home / "benches" / "bench-table").mkdir(parents=True)
    (home / "benches" / "bench-table" / "interlock").write_text("laser: the door is open")
    with Bench(load_bench(unnamed_file(tmp_path / "a"))) as bench:
        assert bench.status().interlock == "laser: the door is open"


@pytest.mark.parametrize(
    ("stem", "name"),
    [
        ("table (1)", "table (1)"),
        (unicodedata.normalize("NFD", "tablé"), "tablé"),
        ("#2, Jo's & mine", "_2_ Jo_s _ mine"),
        ("x" * 100, "x" * 64),
        ("sim", "sim-2"),
    ],
)
def test_any_file_name_gives_a_bench_name_of_its_own(tmp_path, stem, name):
    assert chosen_bench(unnamed_file(tmp_path, f"{stem}.toml")).name == name


def test_a_key_is_revoked_under_all_its_names(run_labctl):
    keys = Keys()
    for name, key in {"gpu": "ab" * 32, "trainer": "AB" * 32, "other": "cd" * 32}.items():
        keys.allow(name, key)
    assert "also listed as trainer" in run_labctl("keys", "revoke", "gpu").stdout
    assert keys.clients() == {"other": "cd" * 32}
